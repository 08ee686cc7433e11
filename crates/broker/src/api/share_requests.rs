//! What ShareFetch and ShareAcknowledge have in common: the session, and acknowledgements.

use std::collections::BTreeMap;
use std::time::Duration;

use klamm_coordinator::queue::{AcknowledgeError, Acknowledgement, Outcome};
use klamm_engine::{Appetite, Served, ShareAsk, ShareError, ShareReply, ShareTurn, TopicKey};
use klamm_metadata::Operation;
use klamm_protocol::messages::{BrokerId, GroupId};
use klamm_protocol::{ErrorCode, Offset, PartitionId, StrBytes, TopicId};
use klamm_security::Resource;
use uuid::Uuid;

use super::leader_hints::Hints;
use crate::codes::{share_code, share_session_code};
use crate::context::Context;

pub(super) const FIRST_WITH_RENEWAL: i16 = 2;
/// As in Kafka: enough for a UUID in either spelling.
const MAX_MEMBER_ID_CHARS: usize = 36;

/// A code and its message.
pub(super) type Failure = (i16, Option<StrBytes>);
/// The first offset, the last, and their types.
pub(super) type WireRun<'a> = (i64, i64, &'a [i8]);

pub(super) struct ShareRequest<'a> {
    pub(super) group: Option<&'a GroupId>,
    pub(super) member: Option<&'a str>,
    pub(super) epoch: i32,
    pub(super) renews: bool,
    pub(super) partitions: Vec<(Uuid, i32, Vec<WireRun<'a>>)>,
    /// `None` for a ShareAcknowledge. The error is a fault of the request.
    pub(super) fetch: Option<Result<Fetching, &'static str>>,
}

pub(super) struct Fetching {
    pub(super) appetite: Appetite,
    pub(super) max_wait: Duration,
    pub(super) forgotten: Vec<PartitionId>,
}

pub(super) fn check_member_id(id: &str) -> Result<(), &'static str> {
    let is_valid = (1..=MAX_MEMBER_ID_CHARS).contains(&id.chars().count());
    if is_valid { Ok(()) } else { Err("A member id has 1 to 36 characters.") }
}

pub(super) fn partition_id(topic: Uuid, index: i32) -> Option<PartitionId> {
    Some(PartitionId { topic: TopicId::new(topic)?, index })
}

pub(super) async fn serve(cx: &Context, request: ShareRequest<'_>) -> Result<ShareReply, Failure> {
    let failure = |code, message: String| (cx.code(code), Some(message.into()));
    let invalid = |message: &str| failure(ErrorCode::InvalidRequest, message.to_owned());
    let group = request.group.ok_or_else(|| invalid("The group id is null."))?;
    cx.denial(Operation::Read, Resource::Group(group)).map_or(Ok(()), Err)?;
    let member = request.member.unwrap_or_default();
    check_member_id(member).map_err(invalid)?;
    let fetch = request.fetch.transpose().map_err(invalid)?;

    let (mut added, mut acknowledged) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (topic, index, runs) in request.partitions {
        let id = partition_id(topic, index)
            .ok_or_else(|| failure(ErrorCode::UnknownTopicId, "The topic id is zero.".into()))?;
        added.extend(fetch.as_ref().map(|_| id));
        if !runs.is_empty() {
            acknowledged.entry(id).or_default().extend(runs);
        }
    }
    let turn = match request.epoch {
        0 if fetch.is_none() => {
            let message = "Only a fetch can open a share session.".into();
            return Err(failure(ErrorCode::InvalidShareSessionEpoch, message));
        }
        0 if !acknowledged.is_empty() => {
            return Err(invalid("A new session has nothing to acknowledge."));
        }
        0 => ShareTurn::Open,
        -1 => ShareTurn::Close,
        epoch => ShareTurn::Next(epoch),
    };
    let convert =
        |runs: Vec<_>| runs.into_iter().map(|run| acknowledgement(run, request.renews)).collect();
    let wants_records = turn != ShareTurn::Close && !request.renews;
    let listed = if turn == ShareTurn::Open && wants_records { added.clone() } else { Vec::new() };
    let ask = ShareAsk {
        group,
        member,
        turn,
        added,
        acknowledgements: acknowledged.into_iter().map(|(id, runs)| (id, convert(runs))).collect(),
        appetite: fetch.as_ref().filter(|_| wants_records).map(|it| (it.appetite, it.max_wait)),
        forgotten: fetch.map(|fetch| fetch.forgotten).unwrap_or_default(),
    };
    let reply = cx.engine().serve_share(cx.session(), &cx.peer.share_sessions, ask).await;
    let mut reply = reply.map_err(|error| failure(share_session_code(error), error.to_string()))?;
    listed.into_iter().for_each(|id| _ = reply.partitions.entry(id).or_default());
    Ok(reply)
}

fn acknowledgement(run: WireRun<'_>, may_renew: bool) -> Result<Acknowledgement, AcknowledgeError> {
    let outcome = |kind: &i8| match kind {
        // A gap is an offset in which the client has found no record.
        0 | 1 => Ok(Outcome::Accept),
        2 => Ok(Outcome::Release),
        3 => Ok(Outcome::Reject),
        4 if may_renew => Ok(Outcome::Renew),
        4 => Err(AcknowledgeError::Malformed("The request does not say that it renews locks.")),
        _ => Err(AcknowledgeError::Malformed("The type of an acknowledgement is unknown.")),
    };
    let offset =
        |raw| Offset::new(raw).ok_or(AcknowledgeError::Malformed("An offset is negative."));
    let outcomes = run.2.iter().map(outcome).collect::<Result<_, _>>()?;
    Ok(Acknowledgement { first: offset(run.0)?, last: offset(run.1)?, outcomes })
}

pub(super) fn result(cx: &Context, error: Option<&ShareError>) -> Failure {
    match error {
        None => (0, None),
        Some(ShareError::Partition(error)) => {
            (cx.partition_code(error), Some(error.to_string().into()))
        }
        Some(error) => {
            (cx.code(share_code(error, cx.key, cx.version)), Some(error.to_string().into()))
        }
    }
}

/// The partition's leader and its epoch, if the client has asked the wrong broker.
pub(super) fn hint(
    hints: &mut Hints<'_>,
    id: PartitionId,
    served: &Served,
) -> Option<(BrokerId, i32)> {
    match served.fetch_error.as_ref().or(served.acknowledge_error.as_ref())? {
        ShareError::Partition(error) => {
            hints.leader(error, &TopicKey::Id(Some(id.topic)), id.index)
        }
        _ => None,
    }
}

/// Gathers answers, which are in order of partition, by topic.
pub(super) fn by_topic<T>(answers: impl Iterator<Item = (PartitionId, T)>) -> Vec<(Uuid, Vec<T>)> {
    let mut topics = Vec::<(Uuid, Vec<T>)>::new();
    for (id, answer) in answers {
        match topics.last_mut() {
            Some((topic, answers)) if *topic == id.topic.uuid() => answers.push(answer),
            _ => topics.push((id.topic.uuid(), vec![answer])),
        }
    }
    topics
}
