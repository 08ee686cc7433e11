//! Where a consumer's view of a partition begins, if records die before it reads them.
//!
//! Below that floor it is moved on, as over a gap that compaction has left. OFFSET_OUT_OF_RANGE would
//! send it to the end, past live records.

use bytes::Bytes;
use klamm_protocol::Offset;
use klamm_protocol::batch::gap_until;
use klamm_storage::{Isolation, Piece, ReadError};

use crate::{Partition, PartitionError, now_ms};

impl Partition {
    pub(crate) fn has_floor(&self) -> bool {
        self.settings.ttl_ms.is_some() || self.settings.ring_bytes.is_some()
    }

    /// The first offset that a consumer can be sent. This may wait for the disk.
    pub(crate) fn floor(&self) -> Result<Offset, PartitionError> {
        match self.settings.ttl_ms {
            Some(ttl_ms) => Ok(self.replica.log.first_alive(ttl_ms, now_ms())?),
            None => Ok(self.bounds()?.start),
        }
    }

    /// Reads from `from`, or from the floor if that is higher, and tells which. This may wait for
    /// the disk.
    pub(crate) fn read_alive(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
        isolation: Isolation,
    ) -> Result<(Offset, Piece), PartitionError> {
        loop {
            let from = if self.has_floor() { from.max(self.floor()?) } else { from };
            match self.replica.log.read(from, max_bytes, at_least_one, isolation) {
                // A segment has gone meanwhile.
                Err(ReadError::OutOfRange { start, .. }) if from < start && self.has_floor() => {}
                read => return Ok((from, read?)),
            }
        }
    }

    /// A batch that moves a consumer on to `next`. This may wait for the disk.
    pub(crate) fn gap_until(&self, next: Offset) -> Result<Bytes, PartitionError> {
        let last = Offset::new(next.get() - 1).unwrap_or_default();
        Ok(gap_until(next, self.replica.log.epoch_at(last)?.unwrap_or(self.leader_epoch)))
    }
}
