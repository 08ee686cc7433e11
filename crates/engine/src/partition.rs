//! A partition that this node leads, and those who wait for it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use klamm_metadata::TopicSettings;
use klamm_protocol::{LeaderEpoch, Offset};
use klamm_storage::{Bounds, Log};
use tokio::sync::Notify;

use crate::PartitionError;
use crate::topics::TopicState;
use crate::watch::Watchers;

/// A partition as one request sees it. Its methods never wait for the disk.
#[derive(Clone)]
pub struct Partition {
    pub(crate) replica: Arc<Replica>,
    pub(crate) topic: Arc<TopicState>,
    pub(crate) topic_name: Arc<str>,
    pub(crate) settings: Arc<TopicSettings>,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) is_internal: bool,
}

/// This node's copy of a partition. It has no task and no timer.
pub(crate) struct Replica {
    pub(crate) log: Arc<Log>,
    pub(crate) watchers: Watchers,
    changed: Notify,
    /// Set while the log is queued for retention or compaction.
    pub(crate) awaits_upkeep: AtomicBool,
}

impl Replica {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self {
            log,
            watchers: Watchers::default(),
            changed: Notify::new(),
            awaits_upkeep: false.into(),
        }
    }

    /// Tells everyone who waits that the bounds have moved, or that the log is gone.
    pub(crate) fn wake(&self) {
        self.changed.notify_waiters();
        self.watchers.wake();
    }
}

impl Partition {
    /// With one replica, `committed` is the high watermark.
    pub fn bounds(&self) -> Result<Bounds, PartitionError> {
        Ok(self.replica.log.bounds()?)
    }

    pub(crate) fn index(&self) -> i32 {
        self.replica.log.id().index
    }

    pub fn settings(&self) -> &TopicSettings {
        &self.settings
    }

    /// Refuses a client whose idea of the leader is not this one (KIP-320).
    pub fn at_epoch(self, claimed: Option<LeaderEpoch>) -> Result<Self, PartitionError> {
        match claimed {
            Some(epoch) if epoch < self.leader_epoch => Err(PartitionError::FencedEpoch),
            Some(epoch) if epoch > self.leader_epoch => Err(PartitionError::UnknownEpoch),
            _ => Ok(self),
        }
    }

    /// Waits until the high watermark has reached `offset`.
    pub(crate) async fn committed(&self, offset: Offset) -> Result<Bounds, PartitionError> {
        loop {
            let changed = self.replica.changed.notified();
            let bounds = self.bounds()?;
            if bounds.committed >= offset {
                return Ok(bounds);
            }
            changed.await;
        }
    }

    /// Waits for the appends so far, so that a client finds what it wrote with `acks=1`.
    pub(crate) async fn caught_up(&self) -> Result<Bounds, PartitionError> {
        self.committed(self.bounds()?.end).await
    }
}
