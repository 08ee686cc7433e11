//! A topic and its partitions, as the image holds them.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::{LeaderEpoch, NodeId, TopicId};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::TopicName;

/// The settings that somebody chose for a topic or a broker, by key.
pub type Overrides = BTreeMap<String, String>;

pub(crate) fn size_bytes(overrides: &Overrides) -> usize {
    overrides.iter().map(|(key, value)| key.len() + value.len()).sum()
}

/// The usual number of replicas needs no allocation.
pub type Replicas = SmallVec<[NodeId; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: TopicName,
    pub overrides: Overrides,
    pub(crate) partitions: Arc<[Partition]>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn partition_count(&self) -> i32 {
        i32::try_from(self.partitions.len()).expect("the controller limits a topic's partitions")
    }

    /// Each partition with its index.
    pub fn partitions(&self) -> impl Iterator<Item = (i32, &Partition)> {
        (0..).zip(self.partitions.iter())
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions.first().map_or(0, |partition| partition.replicas.len())
    }
}

/// Its leader epoch is [`Image::leader_epoch`](crate::Image::leader_epoch).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// The preferred leader comes first.
    pub replicas: Replicas,
    pub in_sync: Replicas,
    pub leader: Option<NodeId>,
    /// The epoch in which the leader was chosen.
    pub(crate) elected_epoch: LeaderEpoch,
    /// The leader's incarnation at that time. Each later one adds an epoch, so that a restart
    /// raises the epoch of every partition that the broker leads without touching any.
    pub(crate) elected_incarnation: u32,
}
