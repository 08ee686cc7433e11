//! A partition as one request sees it, and waiting for it.

use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::{Namespace, Phase, TopicSettings};
use klamm_protocol::{LeaderEpoch, Offset, PartitionId};
use klamm_replication::Leadership;
use klamm_storage::Bounds;

use crate::replica::{Gate, Replica};
use crate::topics::TopicState;
use crate::{PartitionError, now_ms};

/// How long a lookup waits for a new leader to hear from its followers.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(1);

/// It holds for one leader epoch. Its methods never wait for the disk, unless they say so.
#[derive(Clone)]
pub struct Partition {
    pub(crate) replica: Arc<Replica>,
    pub(crate) topic: Arc<TopicState>,
    pub(crate) topic_name: Arc<str>,
    pub(crate) settings: Arc<TopicSettings>,
    pub(crate) leader_epoch: LeaderEpoch,
    pub(crate) is_internal: bool,
    /// While it is a mirror, only its link may append.
    pub(crate) read_only: Option<Phase>,
    /// The first epoch in which it was no mirror.
    pub(crate) own_since: LeaderEpoch,
    /// The namespace whose disk quota it counts against, and how many times.
    pub(crate) account: Option<(Namespace, u64)>,
}

impl Partition {
    /// `committed` is the high watermark.
    pub fn bounds(&self) -> Result<Bounds, PartitionError> {
        Ok(self.replica.log.bounds()?)
    }

    pub fn id(&self) -> PartitionId {
        self.replica.log.id()
    }

    pub fn settings(&self) -> &TopicSettings {
        &self.settings
    }

    /// When its leader appended the batch that holds `offset`. This may wait for the disk.
    pub(crate) fn appended_ms(&self, offset: Offset) -> Result<i64, PartitionError> {
        Ok(self.replica.log.appended_ms(offset, now_ms())?)
    }

    /// Refuses a client whose idea of the leader is not this one (KIP-320).
    pub fn at_epoch(self, claimed: Option<LeaderEpoch>) -> Result<Self, PartitionError> {
        match claimed {
            Some(epoch) if epoch < self.leader_epoch => Err(PartitionError::FencedEpoch),
            Some(epoch) if epoch > self.leader_epoch => Err(PartitionError::UnknownEpoch),
            _ => Ok(self),
        }
    }

    /// Refuses a write that could not be committed.
    pub fn with_enough_in_sync(self) -> Result<Self, PartitionError> {
        let has_enough = self.as_leader(|leadership| leadership.has_enough_in_sync())?;
        if has_enough { Ok(self) } else { Err(PartitionError::TooFewInSync) }
    }

    /// An error unless this node still leads in the same epoch, and is in touch with the quorum.
    pub(crate) fn as_leader<T>(
        &self,
        work: impl FnOnce(&mut Leadership) -> T,
    ) -> Result<T, PartitionError> {
        // A memory log that was restarted leads only once it has passed the gate.
        if !self.replica.membership.quorum.is_in_touch() || self.replica.log.has_lost_records() {
            return Err(PartitionError::NotLeader);
        }
        self.replica.role().leading(self.leader_epoch).map(work).ok_or(PartitionError::NotLeader)
    }

    /// This may wait for the disk.
    pub(crate) fn enter_as_leader(&self) -> Result<Gate<'_>, PartitionError> {
        let gate = self.replica.enter();
        // A deleted topic has its own error.
        self.bounds()?;
        self.as_leader(|_| ())?;
        self.disown_producers()?;
        Ok(gate)
    }

    /// This may wait for the disk.
    pub(crate) fn disown_producers(&self) -> Result<(), PartitionError> {
        if self.own_since > LeaderEpoch::ZERO {
            self.replica.log.disown_producers(self.own_since, self.leader_epoch)?;
        }
        Ok(())
    }

    pub(crate) fn check_takes_writes(&self) -> Result<(), PartitionError> {
        match self.read_only {
            Some(phase) => Err(PartitionError::Mirror { opens_soon: phase != Phase::Copying }),
            None => Ok(()),
        }
    }

    /// Whether the high watermark has reached `offset`, or an error if it is not going to.
    pub(crate) fn has_committed(&self, offset: Offset) -> Result<bool, PartitionError> {
        // The role comes second: only if it still holds were these bounds a leader's.
        let is_committed = self.bounds()?.committed >= offset;
        let can_commit = self.as_leader(|leadership| leadership.has_enough_in_sync())?;
        if is_committed || can_commit {
            Ok(is_committed)
        } else {
            Err(PartitionError::FellOutOfSync)
        }
    }

    pub(crate) async fn committed(&self, offset: Offset) -> Result<Bounds, PartitionError> {
        self.until(|| self.has_committed(offset)).await
    }

    /// Waits until the appends so far are durable here. With no followers they are then committed,
    /// so that a client finds what it wrote with `acks=1`.
    pub(crate) async fn caught_up(&self) -> Result<Bounds, PartitionError> {
        let end = self.bounds()?.end;
        self.until(|| self.bounds().map(|bounds| bounds.durable >= end.min(bounds.end))).await
    }

    /// For an answer that no follower confirms. It waits while this broker may have been fenced.
    pub(crate) async fn still_led(&self) -> Result<(), PartitionError> {
        let quorum = &self.replica.membership.quorum;
        if quorum.is_in_doubt() {
            quorum.resolve_doubt().await;
            self.replica.adopt(&quorum.image());
        }
        self.as_leader(|_| ())
    }

    /// Bounds that are behind none that an earlier leader gave out.
    pub(crate) async fn current_bounds(&self) -> Result<Bounds, PartitionError> {
        self.still_led().await?;
        let end = self.caught_up().await?.end;
        let floor = self.as_leader(|leadership| leadership.epoch_start())?.unwrap_or(end);
        match tokio::time::timeout(CATCH_UP_PATIENCE, self.committed(floor)).await {
            Err(_) | Ok(Err(PartitionError::FellOutOfSync)) => Err(PartitionError::CatchingUp),
            Ok(result) => result,
        }
    }

    pub(crate) async fn until(
        &self,
        is_done: impl Fn() -> Result<bool, PartitionError>,
    ) -> Result<Bounds, PartitionError> {
        loop {
            let changed = self.replica.changed.notified();
            if is_done()? {
                return self.bounds();
            }
            changed.await;
        }
    }
}
