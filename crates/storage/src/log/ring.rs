//! Logs that keep their newest records in memory, and none on the disk.
//!
//! All that the manifest has of one is a bound on its offsets, raised a block at a time. A start finds
//! it empty. It is then either filled from its leader, or leads and goes on from that bound.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use klamm_protocol::batch::gap_until;
use klamm_protocol::{LeaderEpoch, Offset, PartitionId};
use parking_lot::Mutex;

use super::{Admission, AppendOptions, Durability, Lifespan, Log, State};
use crate::error::{AppendError, Result};
use crate::layout::SegmentName;
use crate::manifest::Frame;
use crate::segment::Extent;
use crate::store::{Shared, Store};

/// One sync reserves this many offsets, and a restart skips at most as many.
pub(super) const BLOCK_OFFSETS: u32 = 1 << 20;

/// What only a memory log has.
pub(super) struct Ring {
    /// No offset from here on had been given out at the start.
    lost_until: Offset,
    has_lost_records: AtomicBool,
}

/// The size of each memory log that holds anything, and of all together.
#[derive(Default)]
pub(crate) struct RingSizes(Mutex<(BTreeSet<(u64, PartitionId)>, u64)>);

impl Store {
    /// What the memory logs hold together.
    pub fn memory_bytes(&self) -> u64 {
        self.shared.ring_sizes.0.lock().1
    }

    /// Drops the oldest segments of the largest memory logs, until `bytes` more fit within `limit`.
    pub fn make_room(&self, bytes: u64, limit: u64) -> Result<(), AppendError> {
        if bytes > limit {
            let setting = "klamm.memory.max.bytes";
            return Err(AppendError::LargerThanMemory { size: bytes, setting, limit });
        }
        // Those from here up have nothing that they could drop.
        let mut stuck = None;
        loop {
            let sizes = self.shared.ring_sizes.0.lock();
            if sizes.1 + bytes <= limit {
                return Ok(());
            }
            let next = stuck.map_or(sizes.0.last(), |stuck| sizes.0.range(..stuck).next_back());
            let largest = *next.ok_or(AppendError::MemoryFull)?;
            drop(sizes);
            let log = self.existing_log(largest.1);
            if !log.is_some_and(|log| log.drop_oldest(&mut log.state.lock())) {
                stuck = Some(largest);
            }
        }
    }
}

impl Log {
    /// `reserved` is what the manifest has.
    pub(crate) fn in_memory(id: PartitionId, shared: &Arc<Shared>, reserved: Offset) -> Self {
        let ring =
            Ring { lost_until: reserved, has_lost_records: (reserved > Offset::ZERO).into() };
        let log = Self::with_state(id, shared, State { reserved, ..State::default() });
        Self { ring: Some(Box::new(ring)), ..log }
    }

    pub fn is_in_memory(&self) -> bool {
        self.ring.is_some()
    }

    /// True from a start until [`Log::note_refilled`] or [`Log::skip_lost_records`]. Meanwhile the
    /// log must not lead, or it would give out offsets again. This never waits.
    pub fn has_lost_records(&self) -> bool {
        self.ring.as_ref().is_some_and(|ring| ring.has_lost_records.load(SeqCst))
    }

    /// The log has been copied from a leader, up to all that is committed.
    pub fn note_refilled(&self) {
        self.ring.iter().for_each(|ring| ring.has_lost_records.store(false, SeqCst));
    }

    /// Moves the log's end past every offset that it may have had before the start. No append, copy
    /// or cut may run meanwhile.
    pub fn skip_lost_records(
        &self,
        leader_epoch: LeaderEpoch,
        now_ms: i64,
    ) -> Result<(), AppendError> {
        let Some(ring) = self.ring.as_ref().filter(|_| self.has_lost_records()) else {
            return Ok(());
        };
        let mut state = self.online()?;
        if state.bounds.end < ring.lost_until && state.extents.is_empty() {
            state.restart_at(ring.lost_until);
            self.changed(&mut state);
        } else if state.bounds.end < ring.lost_until {
            drop(state);
            let options = AppendOptions {
                leader_epoch,
                durability: Durability::Os,
                segment_bytes: u64::MAX,
                segment_ms: i64::MAX,
                index_interval_bytes: u64::MAX,
                admission: Admission::Own,
                lifespan: Lifespan::UNLIMITED,
            };
            self.copy(&gap_until(ring.lost_until, leader_epoch), &[], &options, now_ms)?;
        }
        self.note_refilled();
        Ok(())
    }

    pub(super) fn new_extent(&self, name: SegmentName, now_ms: i64) -> Extent {
        let new = if self.is_in_memory() { Extent::in_memory } else { Extent::empty };
        new(&self.shared.files, name, now_ms)
    }

    /// Drops the oldest segments until `bytes` more fit. False if only uncommitted ones are left.
    pub(super) fn fit_into_ring(
        &self,
        state: &mut State,
        bytes: usize,
        lifespan: Lifespan,
    ) -> bool {
        let Some(limit) = lifespan.ring_bytes else { return true };
        while state.bounds.bytes + bytes as u64 > limit {
            if !self.drop_oldest(state) {
                return false;
            }
        }
        true
    }

    fn drop_oldest(&self, state: &mut State) -> bool {
        let end = state.extents.first().map(|oldest| oldest.span.end);
        let end = end.filter(|&end| end <= state.bounds.committed);
        end.map(|end| self.advance_start(state, end)).is_some()
    }

    /// Makes sure that no later start gives out an offset below `end`.
    pub(super) fn reserve_offsets(&self, state: &mut State, end: Offset) -> Result<()> {
        if end > state.reserved {
            let mut frame = Frame::default();
            frame.reserved.insert(self.id, end + BLOCK_OFFSETS);
            self.shared.amend_manifest(frame, &[self])?;
            state.reserved = end + BLOCK_OFFSETS;
        }
        Ok(())
    }

    /// Takes the place of a checkpoint: lets go of what is no longer part of the log.
    pub(super) fn settle_ring(&self, state: &mut State) {
        (state.retired, state.shortened) = Default::default();
        let bytes = state.bounds.bytes;
        self.recount(std::mem::replace(&mut state.counted_bytes, bytes), bytes);
    }

    pub(super) fn recount(&self, before: u64, now: u64) {
        if before != now {
            let (by_size, total) = &mut *self.shared.ring_sizes.0.lock();
            by_size.remove(&(before, self.id));
            by_size.extend((now > 0).then_some((now, self.id)));
            *total = *total - before + now;
        }
    }
}
