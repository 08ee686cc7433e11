//! A node's part in the cluster: it follows the metadata, copies what others lead, and keeps the
//! controller informed about what it leads itself.

mod copying;
mod fetcher;
pub(crate) mod identity;
mod in_sync;
pub(crate) mod peers;
pub(crate) mod registration;
mod roles;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use klamm_metadata::NodeSettings;
use klamm_metadata::settings::ReplicationSettings;
use klamm_protocol::{NodeId, PartitionId};
use klamm_quorum::Quorum;
use klamm_replication::Throttle;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub(crate) use self::roles::Roles;

/// What all replicas of a node share.
pub(crate) struct Membership {
    pub(crate) node: NodeId,
    /// Negative on a node that is only a controller.
    pub(crate) broker_epoch: i64,
    pub(crate) quorum: Arc<Quorum>,
    pub(crate) settings: ReplicationSettings,
    /// Partitions that wait for a follower.
    pub(crate) reviews: Pending,
    /// Partitions that have something to ask of the controller.
    pub(crate) proposals: Pending,
    /// When the metadata last changed.
    pub(crate) reshuffled: watch::Sender<Instant>,
    pub(crate) leader_throttle: Mutex<Throttle>,
    follower_throttle: Mutex<Throttle>,
    is_leaving: AtomicBool,
    pub(crate) counts: ReplicationCounts,
}

/// They count from the node's start.
#[derive(Default)]
pub struct ReplicationCounts {
    pub takeovers: AtomicU64,
    pub shrinks: AtomicU64,
    pub expansions: AtomicU64,
    pub copied_bytes: AtomicU64,
}

/// Partitions that a task has yet to look at.
#[derive(Default)]
pub(crate) struct Pending {
    partitions: Mutex<HashSet<PartitionId>>,
    wakeup: Notify,
}

impl Pending {
    pub(crate) fn add(&self, id: PartitionId) {
        if self.partitions.lock().insert(id) {
            self.wakeup.notify_one();
        }
    }

    pub(crate) async fn take(&self) -> HashSet<PartitionId> {
        self.wakeup.notified().await;
        std::mem::take(&mut self.partitions.lock())
    }
}

impl Membership {
    pub(crate) fn new(node: &NodeSettings, quorum: Arc<Quorum>, broker_epoch: i64) -> Self {
        let (reviews, proposals, leader_throttle, follower_throttle, is_leaving, counts) =
            Default::default();
        Self {
            node: node.node_id,
            broker_epoch,
            quorum,
            settings: node.replication.clone(),
            reviews,
            proposals,
            reshuffled: watch::Sender::new(Instant::now()),
            leader_throttle,
            follower_throttle,
            is_leaving,
            counts,
        }
    }
}
