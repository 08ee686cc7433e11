//! What a node is to one partition, as the metadata has it.

use klamm_metadata::Image;
use klamm_protocol::{LeaderEpoch, NodeId, Offset, PartitionId};

use crate::Leadership;

#[derive(Debug, Default)]
pub enum Role {
    /// The partition is gone, or has no replica here.
    #[default]
    None,
    Leader(Leadership),
    Follower(Following),
}

#[derive(Debug)]
pub struct Following {
    pub epoch: LeaderEpoch,
    pub is_in_sync: bool,
    /// How far this log is known to be committed.
    confirmed: Offset,
}

impl Role {
    /// Images must come in order, though any may be skipped. `broker_epoch` is that of this
    /// process: what was given to an earlier or a later one is not ours.
    pub fn adopt(&mut self, image: &Image, id: PartitionId, node: NodeId, broker_epoch: i64) {
        let is_registered = image.broker(node).is_some_and(|own| own.epoch == broker_epoch);
        let found = image.partition(id).filter(|(_, it)| it.replicas.contains(&node));
        let Some((topic, partition)) = found else { return *self = Self::None };
        let epoch = image.leader_epoch(partition);
        let leads = is_registered && partition.leader == Some(node);
        match self {
            Self::Leader(same) if leads && same.epoch() == epoch => {}
            Self::Follower(same) if !leads && same.epoch == epoch => {}
            _ if leads => *self = Self::Leader(Leadership::new(id, node, epoch)),
            _ => {
                *self =
                    Self::Follower(Following { epoch, is_in_sync: false, confirmed: Offset::ZERO })
            }
        }
        match self {
            Self::Leader(leadership) => leadership.update(image, topic, partition),
            Self::Follower(following) => following.is_in_sync = partition.in_sync.contains(&node),
            Self::None => {}
        }
    }

    pub fn leading(&mut self, epoch: LeaderEpoch) -> Option<&mut Leadership> {
        match self {
            Self::Leader(leadership) if leadership.epoch() == epoch => Some(leadership),
            _ => None,
        }
    }

    pub fn following(&mut self, epoch: LeaderEpoch) -> Option<&mut Following> {
        match self {
            Self::Follower(following) if following.epoch == epoch => Some(following),
            _ => None,
        }
    }

    /// The high watermark may go this far, once the records are durable here.
    pub fn commit_limit(&self) -> Offset {
        match self {
            Self::None => Offset::ZERO,
            Self::Leader(leadership) => leadership.commit_limit(),
            Self::Follower(following) => following.confirmed,
        }
    }
}

impl Following {
    /// Takes in an answer in which the leader found no mismatch, after its records were appended.
    pub fn confirm(&mut self, leader_committed: Offset, own_end: Offset) {
        self.confirmed = leader_committed.min(own_end);
    }
}
