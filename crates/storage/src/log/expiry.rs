//! Time to live: which records are dead, and deleting the segments that hold no other.

use klamm_protocol::Offset;

use super::Log;
use super::read::each_record;
use crate::error::Result;
use crate::segment::Extent;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expired {
    /// How far the log's start has moved.
    pub offsets: u64,
    /// When there will be more to delete.
    pub next_ms: Option<i64>,
}

impl Log {
    /// Every record below this has expired or is gone. Delays are not looked at.
    pub fn first_alive(&self, ttl_ms: i64, now_ms: i64) -> Result<Offset> {
        let state = self.online()?;
        let expired = state.timeline.end_of_those_until(now_ms.saturating_sub(ttl_ms), now_ms);
        Ok(expired.min(state.bounds.committed).max(state.bounds.start))
    }

    /// Deletes the oldest segments, as far as all their records have expired. The life of a delayed
    /// record starts when it is due.
    pub fn expire(&self, ttl_ms: i64, now_ms: i64) -> Result<Expired> {
        let mut expired = Expired::default();
        loop {
            let mut state = self.online()?;
            let Some(oldest) = state.extents.first().cloned() else { return Ok(expired) };
            let (end, due_ms) = (oldest.span.end, oldest.span.due_ms);
            let appended_ms = state.timeline.reached_ms(end).unwrap_or(oldest.span.appended_ms);
            let dies_ms = appended_ms.max(due_ms.unwrap_or(0)).saturating_add(ttl_ms);
            if dies_ms > now_ms || end > state.bounds.committed {
                return Ok(Expired { next_ms: Some(dies_ms), ..expired });
            }
            if due_ms.is_some() {
                expired.offsets += end.get().abs_diff(state.bounds.start.get());
                self.advance_start(&mut state, end);
                continue;
            }
            drop(state);
            let due_ms = oldest.last_due_ms()?;
            let mut state = self.online()?;
            let is_same = |it: &&mut Extent| it.shares_file_with(&oldest) && it.span == oldest.span;
            if let Some(unchanged) = state.extents.first_mut().filter(is_same) {
                unchanged.span.due_ms = Some(due_ms);
            }
        }
    }
}

impl Extent {
    /// Reads every record.
    fn last_due_ms(&self) -> Result<i64> {
        let (mut cursor, mut due_ms) = (self.scan()?, None);
        while let Some(header) = cursor.header()? {
            each_record(&mut cursor, &header, |record| {
                due_ms = due_ms.max(record.timing().ok().and_then(|it| it.deliver_at_ms));
            })?;
            cursor.skip(&header);
        }
        Ok(due_ms.unwrap_or(0))
    }
}
