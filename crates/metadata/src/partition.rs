//! Where a partition's replicas are, and which of them can be trusted with leading it.

use klamm_protocol::{LeaderEpoch, NodeId};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The usual number of replicas needs no allocation.
pub type Replicas = SmallVec<[NodeId; 4]>;

/// Its leader epoch is [`Image::leader_epoch`](crate::Image::leader_epoch).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The preferred leader comes first.
    pub replicas: Replicas,
    /// The high watermark waits for each of these. None of them is fenced.
    pub in_sync: Replicas,
    /// Those that left when too few stayed in sync for the high watermark to move, and so still have
    /// every committed record (KIP-966).
    pub eligible: Replicas,
    /// Those that would be eligible, had a crash not put their disks in doubt. The best comes first.
    pub last_known: Replicas,
    pub leader: Option<NodeId>,
    /// Rises with every change (KIP-497).
    pub version: u32,
    /// Batches of earlier epochs came from a link's source, and so did their producers.
    pub own_since: LeaderEpoch,
    pub(crate) moving: Option<Box<Move>>,
    /// The epoch in which the leader was chosen.
    pub(crate) elected_epoch: LeaderEpoch,
    /// The leader's incarnation at that time. Each later one adds an epoch, so that a restart
    /// raises the epoch of every partition that the broker keeps without touching any.
    pub(crate) elected_incarnation: u32,
}

/// A reassignment. Until it ends, the partition has the replicas of both sides.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Move {
    pub(crate) original: Replicas,
    pub(crate) target: Replicas,
}

impl Partition {
    pub fn is_moving(&self) -> bool {
        self.moving.is_some()
    }

    /// The replicas once any reassignment has ended.
    pub fn target(&self) -> &Replicas {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.target)
    }

    /// The replicas if any reassignment is cancelled.
    pub fn original(&self) -> &Replicas {
        self.moving.as_ref().map_or(&self.replicas, |moving| &moving.original)
    }

    pub fn adding(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().copied().filter(|id| !self.original().contains(id))
    }

    pub fn removing(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().copied().filter(|id| !self.target().contains(id))
    }

    /// Whether the controller counts on what this node holds.
    pub fn relies_on(&self, node: NodeId) -> bool {
        [&self.in_sync, &self.eligible, &self.last_known].iter().any(|set| set.contains(&node))
    }
}
