//! Finds batches by offset, time and epoch. No lock is held while the disk is read.

use std::cmp::Reverse;

use klamm_protocol::batch::{BatchHeader, Record};
use klamm_protocol::{LeaderEpoch, Offset};

use super::{Aborted, ActiveProducer, Bounds, Log, Period};
use crate::error::{ReadError, Result};
use crate::segment::{Cursor, Extent, Slice};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Reads up to the high watermark.
    Uncommitted,
    /// Reads up to the last stable offset, and learns what was aborted.
    Committed,
    /// Reads all that has been written, as a follower does.
    Replica,
}

/// Whole batches from one segment.
pub struct Piece {
    /// Empty if nothing can be read at the offset, or the first batch does not fit.
    pub slice: Option<Slice>,
    /// Where the slice's first batch begins.
    pub base: Offset,
    /// More can be read than the slice holds.
    pub has_more: bool,
    pub aborted: Vec<Aborted>,
    /// When the batches were appended. Only a replica is told.
    pub times: Vec<Period>,
    /// The log as it was when the slice was chosen.
    pub bounds: Bounds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: Option<LeaderEpoch>,
}

impl Log {
    /// Locates up to `max_bytes` of batches, from the one that holds `from` or else the next one.
    /// With `at_least_one`, the first batch is included whatever its size.
    pub fn read(
        &self,
        from: Offset,
        max_bytes: usize,
        at_least_one: bool,
        isolation: Isolation,
    ) -> Result<Piece, ReadError> {
        let state = self.online()?;
        let (bounds, branch, floor) = (state.bounds, state.branch, state.transactions.floor());
        bounds.check(from)?;
        let limit = bounds.readable(isolation);
        let holder = state.extents.partition_point(|extent| extent.span.end <= from);
        let Some(extent) = state.extents.get(holder).filter(|_| from < limit).cloned() else {
            let (aborted, times) = Default::default();
            return Ok(Piece { slice: None, base: from, has_more: false, aborted, times, bounds });
        };
        drop(state);

        let (position, first) = extent.locate(from)?;
        let (mut stop, mut until) = (extent.span.size, limit.min(extent.span.end));
        if limit < extent.span.end {
            stop = extent.locate(limit)?.0;
        }
        let mut has_more = limit > extent.span.end;
        if stop - position > max_bytes as u64 {
            let fitting;
            (fitting, until) = if first.size <= max_bytes {
                extent.boundary_at_or_before(position + max_bytes as u64)?
            } else {
                (position + if at_least_one { first.size as u64 } else { 0 }, first.next_offset())
            };
            has_more |= fitting < stop;
            stop = stop.min(fitting);
        }
        let len = (stop - position) as usize;
        let mut aborted = Vec::new();
        if isolation == Isolation::Committed && len > 0 {
            let state = self.online()?;
            // The segment may have been replaced or cut, and what was aborted in it forgotten.
            if state.branch != branch || state.transactions.floor() > floor.max(from) {
                drop(state);
                return self.read(from, max_bytes, at_least_one, isolation);
            }
            aborted = state.transactions.aborted_within(from, until);
        }
        let mut times = Vec::new();
        if isolation == Isolation::Replica && len > 0 {
            times.extend(self.online()?.timeline.between(from, until));
        }
        let slice = (len > 0).then_some(Slice { segment: extent.segment, position, len });
        Ok(Piece { slice, base: first.base_offset, has_more, aborted, times, bounds })
    }

    /// When its leader appended the batch that holds `offset`. Where that batch has a time to live,
    /// the answer is never late, and early by at most 10 ms or a 64th of the batch's age.
    pub fn appended_ms(&self, offset: Offset, now_ms: i64) -> Result<i64, ReadError> {
        let state = self.online()?;
        let Bounds { start, end, .. } = state.bounds;
        let found = state.timeline.appended_ms(offset, now_ms);
        found.ok_or(ReadError::OutOfRange { offset, start, end })
    }

    /// The producers that the log remembers.
    pub fn producers(&self) -> Result<Vec<ActiveProducer>> {
        Ok(self.online()?.producers.describe())
    }

    /// The first record, committed or not, that lies at or after `from` and whose timestamp is
    /// `target` or later.
    pub fn first_record(&self, from: Offset, target: i64) -> Result<Option<Found>> {
        self.first_in(from, target, |_| true)
    }

    /// The first record at or after `from` that has a timestamp and is not a marker.
    pub fn first_data_record(&self, from: Offset) -> Result<Option<Found>> {
        self.first_in(from, 0, |header| !header.is_control())
    }

    fn first_in(
        &self,
        from: Offset,
        target: i64,
        wanted: fn(&BatchHeader) -> bool,
    ) -> Result<Option<Found>> {
        let (start, extents) = self.extents_where(|extent| {
            extent.span.end > from && extent.span.max_timestamp >= target
        })?;
        let from = from.max(start);
        let may_hold = |header: &BatchHeader, _| {
            header.max_timestamp >= target && header.last_offset() >= from && wanted(header)
        };
        for extent in extents {
            let mut cursor =
                extent.seek(|entry| entry.max_timestamp_before < target || entry.offset <= from)?;
            while let Some(header) = cursor.find(may_hold)? {
                let mut first = None;
                each_record(&mut cursor, &header, |record| {
                    if record.timestamp >= target && record.offset >= from {
                        first.get_or_insert(Found::of(record, &header));
                    }
                })?;
                if first.is_some() {
                    return Ok(first);
                }
                cursor.skip(&header);
            }
        }
        Ok(None)
    }

    /// The first record, committed or not, that has the largest timestamp at or after `from`.
    pub fn with_max_timestamp(&self, from: Offset) -> Result<Option<Found>> {
        let (start, mut extents) = self.extents_where(|extent| extent.span.end > from)?;
        let start = start.max(from);
        extents.sort_by_key(|extent| Reverse(extent.span.max_timestamp));
        let Some(claimed) = extents.first().map(|extent| extent.span.max_timestamp) else {
            return Ok(None);
        };
        if let Some(found) = self.first_record(start, claimed)? {
            return Ok(Some(found));
        }
        // That record lies before the log's start or was compacted, so segments have to be read.
        let mut max = None;
        for extent in &extents {
            if Some(extent.span.max_timestamp) <= max {
                break;
            }
            let mut cursor = extent.seek(|entry| entry.offset <= start)?;
            while let Some(header) = cursor.find(|header, _| Some(header.max_timestamp) > max)? {
                each_record(&mut cursor, &header, |record| {
                    max = max.max((record.offset >= start).then_some(record.timestamp));
                })?;
                cursor.skip(&header);
            }
        }
        max.map_or(Ok(None), |max| self.first_record(start, max))
    }

    /// Each segment's first offset with the time of its last append, oldest first, and the bounds.
    pub fn segment_starts(&self) -> Result<(Vec<(Offset, i64)>, Bounds)> {
        let state = self.online()?;
        let start =
            |extent: &Extent| (extent.base().max(state.bounds.start), extent.span.appended_ms);
        Ok((state.extents.iter().map(start).collect(), state.bounds))
    }

    /// The epoch of the leader that wrote the record at `offset`, or the last one before it.
    pub fn epoch_at(&self, offset: Offset) -> Result<Option<LeaderEpoch>> {
        Ok(self.online()?.epochs.at(offset))
    }

    /// The epoch of the last batch, if the log holds any.
    pub fn last_epoch(&self) -> Result<Option<LeaderEpoch>> {
        let state = self.online()?;
        Ok(state.epochs.last().filter(|_| !state.extents.is_empty()))
    }

    /// The newest epoch up to `epoch` that wrote anything, and the offset where its records end.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Result<(Option<LeaderEpoch>, Offset)> {
        let state = self.online()?;
        let (newest, next_start) = state.epochs.around(epoch);
        Ok((newest, next_start.unwrap_or(state.bounds.end)))
    }

    fn extents_where(&self, wanted: impl Fn(&Extent) -> bool) -> Result<(Offset, Vec<Extent>)> {
        let state = self.online()?;
        Ok((state.bounds.start, state.extents.iter().filter(|e| wanted(e)).cloned().collect()))
    }
}

impl Bounds {
    pub fn readable(&self, isolation: Isolation) -> Offset {
        match isolation {
            Isolation::Committed => self.stable,
            Isolation::Uncommitted => self.committed,
            Isolation::Replica => self.end,
        }
    }

    /// Whether a read may begin at `offset`. One between `committed` and `end` just has to wait.
    pub fn check(&self, offset: Offset) -> Result<(), ReadError> {
        let Self { start, end, .. } = *self;
        if (start..=end).contains(&offset) {
            Ok(())
        } else {
            Err(ReadError::OutOfRange { offset, start, end })
        }
    }
}

impl Found {
    fn of(record: &Record<'_>, header: &BatchHeader) -> Self {
        Self {
            offset: record.offset,
            timestamp: record.timestamp,
            leader_epoch: header.leader_epoch,
        }
    }
}

impl Extent {
    /// The first batch that ends at or after `offset`, which must be below the extent's end.
    pub(super) fn locate(&self, offset: Offset) -> Result<(u64, BatchHeader)> {
        let mut cursor = self.seek(|entry| entry.offset <= offset)?;
        match cursor.find(|header, _| header.last_offset() >= offset)? {
            // No checksum covers a base offset, but the segment's range does.
            Some(header) if header.next_offset() <= self.span.end => {
                Ok((cursor.position(), header))
            }
            _ => Err(cursor.damaged(format!("the batch that holds offset {offset} is missing"))),
        }
    }

    /// The position, and the offset that follows it.
    fn boundary_at_or_before(&self, limit: u64) -> Result<(u64, Offset)> {
        let mut cursor = self.seek(|entry| entry.position <= limit)?;
        let next = cursor.find(|header, position| position + header.size as u64 > limit)?;
        Ok((cursor.position(), next.map_or(self.span.end, |header| header.base_offset)))
    }
}

/// Stored batches have passed the limit on decompression that held when they were written.
pub(super) fn each_record(
    cursor: &mut Cursor,
    header: &BatchHeader,
    mut visit: impl FnMut(&Record<'_>),
) -> Result<()> {
    cursor.with_batch(header, |batch| {
        batch.records(usize::MAX)?.iter().try_for_each(|record| record.map(|r| visit(&r)))
    })
}
