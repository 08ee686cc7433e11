//! What one broker asks of another, apart from fetches. It travels in an API of Klamm's own, since
//! Kafka's have no room for a namespace.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_client::{ClientError, Connection};
use klamm_coordinator::transactions::{Identity, Participants, TransactionError};
use klamm_coordinator::{Holds, Standing, Steering, SteeringError};
use klamm_metadata::{GroupName, Namespace};
use klamm_protocol::peer::PeerRequest;
use klamm_protocol::{ErrorCode, NodeId, Offset, OpenTrees, PartitionId, TopicId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::backups::{CutCall, CutReply};
use crate::groups::{CursorAnswers, CursorAsk, Followed, Following, HoldsAsk};
use crate::lag::Distance;
use crate::links::{Ending, LinkReport};
use crate::overview::{Answer, Question};
use crate::subscriptions::Tidings;
use crate::transactions::{Marking, MarkingFault, Stamp};
use crate::{Among, Attendee, Engine, Extent, Start, Transactor};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Above the longest that a broker holds a call.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// What is asked of many leaders goes on without one that is slower than this.
const LEADER_PATIENCE: Duration = Duration::from_secs(2);
const MAX_IDLE_PER_BROKER: usize = 32;

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Confirm {
        namespace: Namespace,
        id: String,
        is_implicit: bool,
        caller: Identity,
        partitions: Participants,
    },
    Holds(HoldsAsk),
    Mark(Marking),
    Measure(Vec<(GroupName, PartitionId, Offset)>),
    Cursors(GroupName, Vec<CursorAsk>),
    Forget(GroupName, Vec<PartitionId>),
    /// A batch.
    Append(PartitionId, Vec<u8>),
    Report(NodeId, Vec<crate::quotas::Report>),
    ReportLink(Namespace, u64),
    Endings(Vec<PartitionId>),
    Seal(Vec<PartitionId>),
    Tell(Vec<Tidings>),
    Trees(GroupName, Vec<PartitionId>),
    Follow {
        group: GroupName,
        is_share: bool,
        offsets: Vec<Followed>,
    },
    /// As `Follow`, for topics so new that the coordinator may not know them yet.
    Restore {
        group: GroupName,
        is_share: bool,
        offsets: Vec<Followed>,
    },
    Cut(CutCall),
    Steer(GroupName, Steering),
    Standings(Namespace, TopicId),
    Attendance(Among),
    Survey(Vec<PartitionId>, Start),
    Overview(Question),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Confirmed(Vec<Result<(), TransactionError>>),
    Held(Option<Holds>),
    Marked(Vec<Result<(), MarkingFault>>, Stamp),
    Measured(Vec<Option<Distance>>),
    Cursors(CursorAnswers),
    Appended(Result<Offset, crate::ForwardError>),
    Noted,
    Heard(bool),
    Trees(Vec<OpenTrees>),
    LinkReport(Option<LinkReport>),
    Endings(Vec<Option<Ending>>),
    Followed(Option<Following>),
    Cut(CutReply),
    Steered(Result<(), SteeringError>),
    Standings(Option<Vec<Standing>>),
    Attendance(Vec<Attendee>),
    Surveyed(Option<Vec<Extent>>),
    Overview(Answer),
}

/// A connection carries one call at a time: a call that waits may be waiting for the next.
#[derive(Default)]
pub(crate) struct Peers(Mutex<HashMap<NodeId, Vec<Connection>>>);

impl Engine {
    pub(crate) async fn connect_to(&self, node: NodeId) -> Result<Connection, ClientError> {
        let (image, listener) = (self.image(), &self.membership.settings.listener);
        let endpoint = image.broker(node).and_then(|broker| broker.endpoint(listener));
        let subject =
            || format!("broker {node} has no listener {listener} (inter.broker.listener.name)");
        let endpoint =
            endpoint.ok_or_else(|| ClientError::refused(subject(), ErrorCode::ListenerNotFound))?;
        let options = klamm_client::Options {
            client_id: format!("klamm-broker-{}", self.settings.node_id),
            connect_timeout: CONNECT_TIMEOUT,
            request_timeout: REPLY_TIMEOUT,
            security: self.identity.dialer.clone(),
            ..Default::default()
        };
        Connection::open(&endpoint.address(), &options).await
    }

    /// `None` if the broker does not answer, or is fenced meanwhile. It may still act on the call.
    pub(crate) async fn call_peer(&self, node: NodeId, call: Call) -> Option<Reply> {
        let mut images = self.quorum.watch();
        let image = Arc::clone(&images.borrow());
        let epoch = image.broker(node)?.epoch;
        let payload = postcard::to_stdvec(&(image.cluster_id(), node, call)).ok()?;
        let ask = async {
            let idle = self.peers.0.lock().get_mut(&node).and_then(|idle| {
                std::iter::from_fn(|| idle.pop()).find(|connection| !connection.is_closed())
            });
            let connection = match idle {
                Some(open) => open,
                None => self.connect_to(node).await.ok()?,
            };
            let response = connection.call_at(0, &PeerRequest { payload }).await.ok()?;
            let mut all = self.peers.0.lock();
            let idle = all.entry(node).or_default();
            idle.extend((idle.len() < MAX_IDLE_PER_BROKER).then_some(connection));
            postcard::from_bytes(&response.payload).ok()
        };
        let is_gone =
            images.wait_for(|it| it.broker(node).is_none_or(|b| b.is_fenced() || b.epoch != epoch));
        let reply = tokio::select! {
            reply = ask => reply,
            _ = is_gone => None,
        };
        if reply.is_none() {
            // The others have probably gone the same way.
            self.peers.0.lock().remove(&node);
        }
        reply
    }

    /// Makes one call to each broker, this one too, about the items whose partitions it leads.
    pub(crate) async fn ask_leaders<T>(
        self: &Arc<Self>,
        items: Vec<T>,
        partition: impl Fn(&T) -> PartitionId,
        call: impl Fn(&[T]) -> Call,
    ) -> Vec<(Vec<T>, Option<Reply>)> {
        let (image, mut by_leader) = (self.image(), BTreeMap::<NodeId, Vec<T>>::new());
        for item in items {
            if let Some(leader) = image.partition(partition(&item)).and_then(|(_, it)| it.leader) {
                by_leader.entry(leader).or_default().push(item);
            }
        }
        let calls: Vec<_> =
            by_leader.iter().map(|(&leader, items)| self.ask(leader, call(items))).collect();
        by_leader.into_values().zip(join_all(calls).await).collect()
    }

    /// Makes a call that should be quick, to this broker or another.
    pub(crate) async fn ask(self: &Arc<Self>, node: NodeId, call: Call) -> Option<Reply> {
        if node == self.settings.node_id {
            return Some(self.answer(call).await);
        }
        tokio::time::timeout(LEADER_PATIENCE, self.call_peer(node, call)).await.ok()?
    }

    /// `None` if the call is malformed, or meant for another cluster or node.
    pub async fn answer_peer(self: &Arc<Self>, payload: &[u8]) -> Option<Vec<u8>> {
        let (cluster, node, call): (&str, NodeId, Call) = postcard::from_bytes(payload).ok()?;
        if cluster != self.image().cluster_id() || node != self.settings.node_id {
            return None;
        }
        postcard::to_stdvec(&self.answer(call).await).ok()
    }

    async fn answer(self: &Arc<Self>, call: Call) -> Reply {
        match call {
            Call::Cursors(group, asks) => Reply::Cursors(self.answer_cursors(&group, asks).await),
            Call::Forget(group, partitions) => {
                self.forget_cursors(&group, &partitions);
                Reply::Noted
            }
            Call::Append(id, batch) => Reply::Appended(self.append_here(id, batch.into()).await),
            Call::Confirm { namespace, id, is_implicit, caller, partitions } => {
                let transactor = Transactor { namespace: &namespace, id: &id, is_implicit };
                Reply::Confirmed(self.confirm_here(transactor, caller, &partitions).await)
            }
            Call::Holds(ask) => Reply::Held(self.holds_here(ask).await),
            Call::Mark(marking) => {
                Reply::Marked(self.mark_here(marking).await, self.recent_markers.now())
            }
            Call::Measure(offsets) => Reply::Measured(self.measure(offsets).await),
            Call::ReportLink(namespace, id) => Reply::LinkReport(self.report_link(&namespace, id)),
            Call::Endings(partitions) => Reply::Endings(self.endings_here(&partitions)),
            Call::Seal(partitions) => Reply::Endings(self.seal_here(partitions).await),
            Call::Follow { group, is_share, offsets } => {
                Reply::Followed(self.follow_here(&group, is_share, offsets).await)
            }
            Call::Restore { group, is_share, offsets } => match self.catch_up_briefly().await {
                true => Reply::Followed(self.follow_here(&group, is_share, offsets).await),
                false => Reply::Followed(None),
            },
            Call::Cut(call) => Reply::Cut(self.answer_for_cut(call).await),
            Call::Steer(group, steering) => {
                Reply::Steered(self.steer_here(&group, &steering).await)
            }
            Call::Standings(namespace, topic) => {
                Reply::Standings(self.standings_here(&namespace, topic).await)
            }
            Call::Attendance(among) => Reply::Attendance(self.attendance_here(&among)),
            Call::Survey(ids, place) => Reply::Surveyed(self.survey_here(&ids, place).await),
            Call::Overview(question) => {
                Reply::Overview(Box::pin(self.answer_for_overview(question)).await)
            }
            Call::Tell(tidings) => Reply::Heard(self.hear(tidings).await),
            Call::Trees(group, partitions) => Reply::Trees(self.trees_here(&group, &partitions)),
            Call::Report(node, reports) => {
                self.disk_quotas.receive(node, reports);
                Reply::Noted
            }
        }
    }
}
