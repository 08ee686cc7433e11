//! Takes old data out of a log. The files go once a checkpoint has recorded that.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use klamm_protocol::Offset;

use super::{Bounds, Compaction, Log, State};
use crate::error::{ReadError, Result};

/// Limits on a log. Only whole segments are deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub ms: Option<i64>,
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Upkeep {
    pub retention: Retention,
    pub compaction: Option<Compaction>,
}

/// A segment, as far as it matters to whoever wants its space.
#[derive(Clone, Copy, Debug)]
pub struct SegmentSize {
    pub end: Offset,
    pub newest_ms: i64,
    pub bytes: u64,
}

impl Log {
    /// The first `count`, oldest first.
    pub fn oldest_segments(&self, count: usize) -> Vec<SegmentSize> {
        let state = self.state.lock();
        let sizes = state.extents.iter().take(count).map(|extent| SegmentSize {
            end: extent.span.end,
            newest_ms: extent.newest_ms(),
            bytes: extent.bytes(),
        });
        sizes.collect()
    }

    /// Makes `offset` the log's start, unless that is later already, and returns the start.
    /// The change is durable after the next checkpoint.
    pub fn delete_before(&self, offset: Offset) -> Result<Offset, ReadError> {
        let mut state = self.online()?;
        let Bounds { start, committed: end, .. } = state.bounds;
        if offset > end {
            return Err(ReadError::OutOfRange { offset, start, end });
        }
        self.advance_start(&mut state, offset);
        Ok(state.bounds.start)
    }

    /// Applies retention, forgets silent producers, and compacts. Returns the time from which there
    /// will be more to do even if nothing is appended. Only one call may run on a log at a time.
    pub fn keep_up(&self, upkeep: &Upkeep, now_ms: i64, stop: &AtomicBool) -> Result<Option<i64>> {
        let mut state = self.online()?;
        let start = state.start_under(&upkeep.retention, now_ms);
        self.advance_start(&mut state, start);
        if state.producers.forget_before(self.shared.forget_producers_before(now_ms)) {
            self.changed(&mut state);
        }
        drop(state);

        if let Some(compaction) = &upkeep.compaction {
            let _turn = self.rewriting.lock();
            self.compact(compaction, now_ms, stop)?;
        }

        let state = self.online()?;
        let after = |time: Option<i64>, wait: Option<i64>| {
            time.zip(wait).map(|(time, wait)| time.saturating_add(wait).saturating_add(1))
        };
        let due = [
            after(state.extents.first().map(|oldest| oldest.newest_ms()), upkeep.retention.ms),
            after(
                state.producers.oldest_seen_ms(),
                Some(self.shared.producer_expiry_ms.load(Relaxed)),
            ),
            upkeep.compaction.and_then(|compaction| state.next_compaction(&compaction, now_ms)),
            // What is still waiting for a round or a follower could not be looked at.
            (state.bounds.committed < state.bounds.end).then_some(now_ms),
        ];
        Ok(due.into_iter().flatten().min())
    }

    pub(super) fn advance_start(&self, state: &mut State, start: Offset) {
        if start > state.bounds.start {
            state.bounds.start = start;
            state.retire(0..state.extents.partition_point(|extent| extent.span.end <= start), None);
            state.epochs.forget_before(start);
            state.timeline.forget_before(start);
            state.transactions.forget_before(start);
            self.changed(state);
            self.shared.checkpoints.hurry_if(!state.retired.is_empty());
        }
    }
}

impl State {
    fn start_under(&self, retention: &Retention, now_ms: i64) -> Offset {
        let (mut start, mut bytes) = (self.bounds.start, self.bounds.bytes);
        for extent in &self.extents {
            bytes -= extent.bytes();
            let too_old =
                retention.ms.is_some_and(|ms| now_ms.saturating_sub(extent.newest_ms()) > ms);
            let surplus = retention.bytes.is_some_and(|limit| bytes >= limit);
            if extent.span.end > self.bounds.committed || !(too_old || surplus) {
                break;
            }
            start = extent.span.end;
        }
        start
    }
}
