//! The quorum as one node sees it. Only the leader knows how far the others are.

use std::time::Duration;

use klamm_metadata::{DirectoryId, Endpoint};
use klamm_protocol::NodeId;
use openraft::Instant;
use openraft::async_runtime::WatchReceiver;
use serde::{Deserialize, Serialize};

use crate::node::Node;
use crate::stored::{Member, Peer};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub leader: Option<NodeId>,
    pub term: u64,
    /// The index after the last committed entry.
    pub committed_end: u64,
    pub members: Vec<MemberStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberStatus {
    pub node: NodeId,
    pub directory: DirectoryId,
    pub endpoint: Option<Endpoint>,
    pub votes: bool,
    /// The index after its last entry, or 0 if that is not known.
    pub log_end: u64,
    /// Since it last answered the leader.
    pub silence: Option<Duration>,
    pub is_in_touch: bool,
}

impl MemberStatus {
    pub(crate) fn is(&self, member: Member) -> bool {
        (self.node, self.directory) == (member.node, member.directory)
    }
}

impl Node {
    pub(crate) fn status(&self) -> Status {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let members = &metrics.membership_config;
        let describe = |(&member, peer): (&Member, &Peer)| {
            let (last, silence) = if member == self.me {
                (metrics.last_log_index, Some(Duration::ZERO))
            } else {
                let matched = metrics.replication.as_ref().and_then(|all| *all.get(&member)?);
                let answered = metrics.heartbeat.as_ref().and_then(|all| *all.get(&member)?);
                (matched.map(|id| id.index), answered.map(|time| time.elapsed()))
            };
            MemberStatus {
                node: member.node,
                directory: member.directory,
                endpoint: peer.endpoint.clone(),
                votes: members.voter_ids().any(|voter| voter == member),
                log_end: last.map_or(0, |index| index + 1),
                silence,
                is_in_touch: silence.is_some_and(|it| it < self.settings.election_timeout),
            }
        };
        Status {
            leader: metrics.current_leader.map(|leader| leader.node),
            term: metrics.current_term,
            committed_end: metrics.last_applied.map_or(0, |id| id.index + 1),
            members: members.nodes().map(describe).collect(),
        }
    }
}
