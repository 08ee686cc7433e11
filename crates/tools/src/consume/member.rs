//! A member of a classic consumer group, which shares partitions by Kafka's `range` strategy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use klamm_protocol::messages::join_group_response::JoinGroupResponseMember;
use klamm_protocol::messages::leave_group_request::MemberIdentity;
use klamm_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use klamm_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};

use crate::group::commits::{self, Commits, Identity};
use crate::group::consumer_protocol::{
    Assignment, PROTOCOL_TYPE, assign_ranges, decode_assignment, decode_subscription,
    encode_assignment, encode_subscription,
};
use crate::group::wire_id;
use crate::offsets::Offsets;

const STRATEGY: &str = "range";
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
/// Java's default. A join may be held for the longest such timeout among the members.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);

pub(super) struct Member<'a> {
    cluster: &'a Cluster,
    group: &'a str,
    topic: &'a str,
    identity: Identity,
}

/// Whether an error only says that the member must join again.
fn calls_for_rejoin(error: &ClientError) -> bool {
    use ErrorCode::{IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId};
    matches!(
        error.code(),
        Some(RebalanceInProgress | IllegalGeneration | UnknownMemberId | MemberIdRequired)
    )
}

/// Turns a call to rejoin into `false`.
fn still_current(outcome: Result<(), ClientError>) -> Result<bool, ClientError> {
    match outcome {
        Err(error) if calls_for_rejoin(&error) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

impl<'a> Member<'a> {
    pub(super) fn new(cluster: &'a Cluster, group: &'a str, topic: &'a str) -> Self {
        Self { cluster, group, topic, identity: Identity::OUTSIDER }
    }

    /// Takes part in a rebalance, and returns this member's partitions.
    pub(super) async fn join(&mut self) -> Result<Vec<i32>, ClientError> {
        let mut backoff = self.cluster.backoff();
        loop {
            match self.try_join().await {
                Ok(partitions) => return Ok(partitions),
                Err(error) if error.code() == Some(ErrorCode::UnknownMemberId) => {
                    self.identity = Identity::OUTSIDER;
                }
                Err(error) if calls_for_rejoin(&error) => {}
                Err(error) => backoff.after(error).await?,
            }
        }
    }

    async fn try_join(&mut self) -> Result<Vec<i32>, ClientError> {
        let coordinator = self.cluster.coordinator(self.group).await?;
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(STRATEGY.into())
            .with_metadata(encode_subscription(self.topic));
        let join = JoinGroupRequest::default()
            .with_group_id(wire_id(self.group))
            .with_member_id(self.identity.member_id.clone().into())
            .with_session_timeout_ms(SESSION_TIMEOUT.as_millis() as i32)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT.as_millis() as i32)
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(vec![protocol]);
        let version = coordinator.version::<JoinGroupRequest>()?;
        let joined = coordinator.send(version, &join, REBALANCE_TIMEOUT).await?.reply().await?;
        if !joined.member_id.is_empty() {
            let member_id = joined.member_id.to_string();
            self.identity = Identity { member_id, generation: joined.generation_id };
        }
        let hint = match ErrorCode::try_from_code(joined.error_code) {
            Some(ErrorCode::GroupMaxSizeReached) => {
                Some("it is full, or exclusive and has a consumer".into())
            }
            _ => None,
        };
        check(format_args!("group {:?}", self.group), joined.error_code, hint.as_ref())?;

        let sync = SyncGroupRequest::default()
            .with_group_id(wire_id(self.group))
            .with_member_id(joined.member_id)
            .with_generation_id(joined.generation_id)
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(STRATEGY.into()))
            .with_assignments(self.assign(&joined.members).await?);
        let version = coordinator.version::<SyncGroupRequest>()?;
        let synced = coordinator.send(version, &sync, REBALANCE_TIMEOUT).await?.reply().await?;
        self.check(synced.error_code)?;
        let mut assignment = decode_assignment(&synced.assignment).unwrap_or_default();
        Ok(assignment.remove(self.topic).unwrap_or_default())
    }

    /// Only the leader is told of any members. They may subscribe to other topics than ours.
    async fn assign(
        &self,
        members: &[JoinGroupResponseMember],
    ) -> Result<Vec<SyncGroupRequestAssignment>, ClientError> {
        let subscriptions: BTreeMap<_, _> = members
            .iter()
            .map(|m| {
                (m.member_id.to_string(), decode_subscription(&m.metadata).unwrap_or_default())
            })
            .collect();
        let mut partitions = Assignment::new();
        for name in subscriptions.values().flatten().collect::<BTreeSet<_>>() {
            match self.cluster.topic(name).await {
                Ok(topic) => partitions.extend([(name.clone(), topic.indexes())]),
                Err(ClientError::NoSuchTopic(_)) => {}
                Err(error) => return Err(error),
            }
        }
        let shares = assign_ranges(&subscriptions, &partitions).into_iter().map(|(id, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.into())
                .with_assignment(encode_assignment(&share))
        });
        Ok(shares.collect())
    }

    /// Returns false if the member must join again.
    pub(super) async fn heartbeat(&self) -> Result<bool, ClientError> {
        let request = HeartbeatRequest::default()
            .with_group_id(wire_id(self.group))
            .with_member_id(self.identity.member_id.clone().into())
            .with_generation_id(self.identity.generation);
        let attempt = || async {
            self.check(self.cluster.coordinator(self.group).await?.call(&request).await?.error_code)
        };
        still_current(self.cluster.retry(attempt).await)
    }

    pub(super) async fn committed(&self) -> Result<Offsets, ClientError> {
        Ok(commits::fetch(self.cluster, self.group).await?.remove(self.topic).unwrap_or_default())
    }

    /// Returns false if the group has moved on, and the offsets were not taken.
    pub(super) async fn commit(&self, offsets: &Offsets) -> Result<bool, ClientError> {
        let commits = Commits::from([(self.topic.to_owned(), offsets.clone())]);
        still_current(commits::commit(self.cluster, self.group, &self.identity, &commits).await)
    }

    /// Spares the others the wait for our session to end.
    pub(super) async fn leave(&self) -> Result<(), ClientError> {
        let coordinator = self.cluster.coordinator(self.group).await?;
        let version = coordinator.version::<LeaveGroupRequest>()?;
        let member_id = self.identity.member_id.clone().into();
        let request = LeaveGroupRequest::default().with_group_id(wire_id(self.group));
        let request = match version {
            ..3 => request.with_member_id(member_id),
            3.. => request.with_members(vec![MemberIdentity::default().with_member_id(member_id)]),
        };
        self.check(coordinator.call_at(version, &request).await?.error_code)
    }

    fn check(&self, code: i16) -> Result<(), ClientError> {
        check(format_args!("group {:?}", self.group), code, None)
    }
}
