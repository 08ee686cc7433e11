//! The leader's append: gives a batch its offsets and writes it.

use klamm_protocol::batch::{BatchHeader, CheckedBatch, Marker};
use klamm_protocol::{LeaderEpoch, Offset};

use super::{Admission, Log, State};
use crate::error::{AppendError, Result, StorageError};
use crate::journal::Entry;
use crate::layout::SegmentName;
use crate::segment::Extent;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Committed by the next round, after which it survives a power cut.
    Sync,
    /// Committed at once. It survives a killed process.
    Os,
}

#[derive(Clone, Copy, Debug)]
pub struct AppendOptions {
    pub leader_epoch: LeaderEpoch,
    pub durability: Durability,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub index_interval_bytes: u64,
    pub admission: Admission,
}

/// Where a batch lies. For a producer's repeat, that is where it was put the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    pub base_offset: Offset,
    /// The batch is safe once the log has committed this far.
    pub next_offset: Offset,
    pub max_timestamp: i64,
}

impl Log {
    /// A failed append leaves the log as it was. It waits while too much is waiting for a round.
    pub fn append(
        &self,
        batch: &CheckedBatch,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.add(batch, None, options, now_ms)
    }

    /// Ends the producer's transaction, if it has one here, and fences its earlier epochs.
    pub fn append_marker(
        &self,
        marker: Marker,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        self.add(&marker.to_batch(now_ms), Some(marker), options, now_ms)
    }

    fn add(
        &self,
        batch: &CheckedBatch,
        marker: Option<Marker>,
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<Appended, AppendError> {
        let mut header = *batch.header();
        let (size, segment_bytes) = (header.size, options.segment_bytes);
        let is_essential = options.admission == Admission::Own || marker.is_some();
        if size as u64 > segment_bytes && !is_essential {
            return Err(AppendError::LargerThanSegment { size, segment_bytes });
        }
        if options.durability == Durability::Sync {
            self.shared.rounds.wait_for_room();
        }
        let mut state = self.online()?;
        let forget_before_ms = self.shared.forget_producers_before(now_ms);
        match (options.admission, marker) {
            (Admission::Own, _) => {}
            (_, Some(marker)) => state.producers.check_marker(&marker)?,
            (admission, None) => {
                if let Some(original) =
                    state.producers.check(&header, admission, forget_before_ms)?
                {
                    return Ok(original);
                }
            }
        }
        header.base_offset = state.bounds.end;
        header.leader_epoch = Some(options.leader_epoch);
        let head = header.encode();

        let mut write = || self.write(&mut state, [&head, batch.body()], options, now_ms);
        let reserve = &self.shared.reserve;
        let written = if is_essential {
            reserve.insist(write)
        } else {
            reserve.admit(now_ms).and_then(|()| write())
        };
        if written.as_ref().is_err_and(StorageError::is_out_of_space) {
            reserve.give_up();
            return Err(StorageError::DiskFull.into());
        }
        let (segment_base, position) = written?;

        state.take_in(&header, marker, options.index_interval_bytes, now_ms);
        match options.durability {
            Durability::Os => state.bounds.committed = state.bounds.end,
            Durability::Sync => {
                let first = state.waiting.is_empty().then_some(self.id);
                let body = batch.body().clone();
                state.waiting.push(Entry { segment_base, position, header, body });
                self.shared.rounds.add(first, size);
            }
        }
        self.changed(&mut state);
        self.shared.checkpoints.count(size as u64);
        Ok(Appended::of(&header))
    }

    /// Writes after the last batch, in a new segment if need be. Returns the segment and position.
    fn write(
        &self,
        state: &mut State,
        parts: [&[u8]; 2],
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<(Offset, u64)> {
        let size = (parts[0].len() + parts[1].len()) as u64;
        let roomy = state.active().filter(|active| {
            active.bytes() + size <= options.segment_bytes
                && now_ms.saturating_sub(active.span.created_ms) <= options.segment_ms
        });
        if let Some(active) = roomy {
            let place = (active.base(), active.span.size);
            let Err(error) = active.segment.write(parts, active.span.size) else {
                return Ok(place);
            };
            // Left there, half a batch would hide all later segments from recovery.
            if active.segment.file_size().is_ok_and(|size| size > active.span.size)
                && let Err(stuck) = active.segment.truncate(active.span.size)
            {
                self.take_offline(state, stuck);
            }
            return Err(error);
        }

        state.sealed = true;
        let name = SegmentName::original(self.id, state.bounds.end);
        let fresh = Extent::empty(&self.shared.files, name, now_ms);
        let place = (fresh.base(), fresh.span.size);
        fresh
            .segment
            .write(parts, fresh.span.size)
            .inspect_err(|_| drop(fresh.segment.remove()))?;
        state.push(fresh);
        Ok(place)
    }
}

impl State {
    pub(super) fn push(&mut self, fresh: Extent) {
        // Most logs never have a second segment, and there may be a hundred thousand of them.
        if self.extents.is_empty() {
            self.extents.reserve_exact(1);
        }
        self.extents.push(fresh);
        self.sealed = false;
    }

    /// Accounts for the batch at the end of the last segment, in live traffic and recovery alike.
    pub(super) fn take_in(
        &mut self,
        header: &BatchHeader,
        marker: Option<Marker>,
        index_interval_bytes: u64,
        now_ms: i64,
    ) {
        let last = self.extents.last_mut().expect("the batch was written to a segment");
        last.grow(header, index_interval_bytes);
        last.span.appended_ms = now_ms;
        self.bounds.end = header.next_offset();
        self.bounds.bytes += header.size as u64;
        self.epochs.observe(header);
        let at = header.base_offset;
        if let Some(marker) = marker {
            if let Some(first) = self.producers.observe_marker(header, &marker, now_ms) {
                self.transactions.end(marker.producer, first, at, marker.verdict);
            }
        } else if self.producers.observe(header, now_ms) {
            self.transactions.begin(at);
        }
    }
}

impl Appended {
    pub(super) fn of(header: &BatchHeader) -> Self {
        Self {
            base_offset: header.base_offset,
            next_offset: header.next_offset(),
            max_timestamp: header.max_timestamp,
        }
    }
}
