//! What the quorum's tasks share on one node.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use klamm_metadata::settings::QuorumSettings;
use openraft::Raft;
use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::StoredMembershipOf;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};

use crate::lines::Lines;
use crate::log_store::LogStore;
use crate::office::Office;
use crate::presence::Presence;
use crate::proposer::Job;
use crate::state_machine::StateMachine;
use crate::stored::{Member, Peer, Types};

pub(crate) struct Node {
    pub(crate) me: Member,
    pub(crate) peer: Mutex<Peer>,
    pub(crate) settings: QuorumSettings,
    /// The name for a cluster that has none.
    pub(crate) wanted_cluster_id: Option<String>,
    pub(crate) raft: Raft<Types, StateMachine>,
    pub(crate) log: LogStore,
    pub(crate) machine: StateMachine,
    pub(crate) lines: Arc<Lines>,
    pub(crate) jobs: mpsc::Sender<Job>,
    /// Held while this node leads, once its image has everything.
    pub(crate) office: Mutex<Option<Office>>,
    /// Wakes a leader that has been alone.
    pub(crate) visited: Notify,
    /// Held while the members change.
    pub(crate) changing_members: tokio::sync::Mutex<()>,
    pub(crate) presence: Presence,
    /// Where the leader last answered, if that is not here.
    pub(crate) whereabouts: watch::Sender<Option<String>>,
    /// Counts the attempts to reach the leader that have failed in a row.
    pub(crate) misses: AtomicUsize,
}

impl Node {
    pub(crate) fn members(&self) -> Arc<StoredMembershipOf<Types>> {
        Arc::clone(&self.raft.server_metrics().borrow_watched().membership_config)
    }

    pub(crate) fn leader(&self) -> Option<Member> {
        self.raft.server_metrics().borrow_watched().current_leader
    }

    pub(crate) fn address_of(&self, member: Member) -> Option<String> {
        self.lines.address(member, self.members().membership().get_node(&member)?)
    }

    /// Whether it is the only member, and so has nobody to time out.
    pub(crate) fn is_alone(&self) -> bool {
        self.members().nodes().map(|(member, _)| *member).eq([self.me])
    }

    /// Returns once the leader is another than `known`, which may be none.
    pub(crate) async fn leader_changes_from(&self, known: Option<Member>) {
        let mut metrics = self.raft.server_metrics();
        while metrics.borrow_watched().current_leader == known && metrics.changed().await.is_ok() {}
    }

    /// A node that has just started has applied only what it knows to be committed.
    pub(crate) fn stored_cluster_id(&self) -> String {
        match self.machine.image().cluster_id() {
            "" => self.log.cluster_id().unwrap_or_default(),
            id => id.to_owned(),
        }
    }
}
