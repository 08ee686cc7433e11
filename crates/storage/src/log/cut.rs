//! Takes the newest batches out of a log.
//!
//! A cut overwrites nothing and syncs no data. It shortens the log in memory and starts a new
//! [`Branch`](crate::layout::Branch), whose appends go to new files. So a slice still reads the
//! old bytes, and a journal entry says by its branch whether it still counts.

use std::collections::HashSet;
use std::sync::Arc;

use klamm_protocol::batch::{Marker, NO_TIMESTAMP};
use klamm_protocol::{Offset, ProducerId};

use super::producers::Producers;
use super::ring::BLOCK_OFFSETS;
use super::{Bounds, Log, State};
use crate::error::{Result, StorageError};
use crate::manifest::Frame;
use crate::notes::Fork;
use crate::segment::{Extent, Span};
use crate::store::Store;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Drops every batch that holds this offset or a later one. At or below the log's start, it
    /// leaves an empty log at this offset.
    From(Offset),
    /// Leaves an empty log at this offset, which knows no producer and no epoch. That brings an
    /// offline log back.
    RestartAt(Offset),
}

/// What a cut leaves, worked out while the log is unlocked.
pub(super) struct Remains {
    /// The last segment that stays, as far as it stays.
    last: Option<Extent>,
    end: Offset,
    producers: Producers,
}

impl Store {
    /// Makes the cuts, and makes them durable with one sync. No append or copy may run on these
    /// logs meanwhile. A log whose cut cannot be made durable goes offline.
    pub fn cut(&self, cuts: &[(Arc<Log>, Cut)], now_ms: i64) -> Vec<Result<()>> {
        let mut frame = Frame::default();
        let made: Vec<_> =
            cuts.iter().map(|(log, cut)| log.cut(*cut, &mut frame, now_ms)).collect();
        let logs: Vec<&Log> = cuts.iter().map(|(log, _)| &**log).collect();
        let recorded = self.shared.amend_manifest(frame, &logs);
        let settle = |(log, made): (&Log, Result<bool>)| {
            if !made? {
                return Ok(());
            }
            let mut state = log.online()?;
            recorded.clone().inspect_err(|error| log.take_offline(&mut state, error.clone()))?;
            self.shared.offline.remove(log.id);
            Ok(())
        };
        logs.into_iter().zip(made).map(settle).collect()
    }
}

impl Log {
    /// Cuts in memory, and adds to `frame` what makes that last. False if there is nothing to cut.
    fn cut(&self, cut: Cut, frame: &mut Frame, now_ms: i64) -> Result<bool> {
        let mut state = match cut {
            Cut::RestartAt(offset) => {
                let mut state = self.state.lock();
                match state.offline.as_deref() {
                    Some(StorageError::Deleted) => return Err(StorageError::Deleted),
                    None if offset.max(state.bounds.end) == Offset::ZERO => return Ok(false),
                    _ => state.offline = None,
                }
                state.restart_at(offset);
                state
            }
            Cut::From(offset) => loop {
                let state = self.online()?;
                if offset >= state.bounds.end {
                    return Ok(false);
                }
                let (start, extents) = (state.bounds.start, state.extents.clone());
                let producers = state.producers.clone();
                drop(state);
                let remains = Remains::before(offset, start, &extents, producers, now_ms)?;
                // Retention or compaction may have come between.
                let mut state = self.online()?;
                let holds = |last: &Extent| state.extents.iter().any(|e| e.shares_file_with(last));
                if state.bounds.start == start && remains.last.as_ref().is_none_or(holds) {
                    state.keep(remains);
                    break state;
                }
            },
        };
        state.branch = state.branch.next();
        self.changed(&mut state);
        let has_garbage = matches!(cut, Cut::RestartAt(_)) && !state.retired.is_empty();
        self.shared.checkpoints.hurry_if(has_garbage);
        if self.is_in_memory() {
            let end = state.bounds.end;
            frame.reserved.extend((end > state.reserved).then_some((self.id, end + BLOCK_OFFSETS)));
        } else if state.extents.is_empty() {
            // With no data to sync, the whole record can be written at once.
            frame.logs.insert(self.id, state.record());
        } else {
            let fork = Fork { branch: state.branch, at: state.bounds.end };
            frame.notes.entry(self.id).or_default().forks.push(fork);
        }
        Ok(true)
    }
}

impl Remains {
    pub(super) fn before(
        offset: Offset,
        start: Offset,
        extents: &[Extent],
        mut producers: Producers,
        now_ms: i64,
    ) -> Result<Self> {
        let mut kept = extents[..extents.partition_point(|e| e.span.end <= offset)].to_vec();
        if let Some(holder) = extents.get(kept.len()).filter(|e| e.base().max(start) < offset) {
            kept.extend(holder.before(offset)?);
        }
        let last = kept.last().filter(|last| last.span.end > start).cloned();
        let end = last.as_ref().map_or(offset.min(start), |last| last.span.end);
        let lost = producers.rewind(end);
        if !lost.is_empty() {
            relearn(&mut producers, &lost, &kept, now_ms)?;
        }
        Ok(Self { last, end, producers })
    }
}

/// Reads the whole log, for the producers whose dropped batches could not be undone.
fn relearn(
    producers: &mut Producers,
    lost: &HashSet<ProducerId>,
    extents: &[Extent],
    now_ms: i64,
) -> Result<()> {
    for extent in extents {
        let mut cursor = extent.scan()?;
        while let Some(header) =
            cursor.find(|header, _| header.producer().is_some_and(|p| lost.contains(&p.id)))?
        {
            match cursor.with_batch(&header, |batch| Marker::of(&batch))? {
                Some(marker) => _ = producers.observe_marker(&header, &marker, now_ms),
                None => _ = producers.observe(&header, now_ms),
            }
            cursor.skip(&header);
        }
    }
    Ok(())
}

impl State {
    pub(super) fn restart_at(&mut self, offset: Offset) {
        self.keep(Remains { last: None, end: offset, producers: Producers::default() });
    }

    pub(super) fn keep(&mut self, Remains { last, end, producers }: Remains) {
        let is_last = |extent: &Extent| last.as_ref().is_some_and(|l| l.shares_file_with(extent));
        let kept = self.extents.iter().position(is_last).map_or(0, |at| at + 1);
        // No recovery reads through what is cut, so it needs no sync.
        let needed_until = if kept == 0 { Offset::ZERO } else { end };
        self.retired.iter_mut().for_each(|old| old.span.end = old.span.end.min(needed_until));
        self.retired.extend(self.extents.drain(kept..).map(Extent::void));

        let bounds = &mut self.bounds;
        if let Some(last) = last {
            self.shortened.extend(last.span.is_overlong.then(|| last.clone()));
            self.extents[kept - 1] = last;
            bounds.bytes = self.extents.iter().map(Extent::bytes).sum();
            (bounds.end, bounds.durable) = (end, bounds.durable.min(end));
            bounds.committed = bounds.committed.min(end);
            (self.claimed, self.synced) = (self.claimed.min(end), self.synced.min(end));
        } else {
            *bounds =
                Bounds { start: end, stable: end, committed: end, durable: end, end, bytes: 0 };
            (self.claimed, self.synced) = (end, end);
        }
        self.sealed = true;
        self.waiting.retain(|entry| entry.from < needed_until);
        self.waiting.iter_mut().for_each(|entry| entry.end = entry.end.min(end));
        self.epochs.forget_from(needed_until);
        self.timeline.forget_from(needed_until);
        self.cleaned.forget_from(needed_until);
        self.transactions.rewind(needed_until, producers.open_transactions());
        self.producers = producers;
    }
}

impl Extent {
    /// What is left without the batches that hold `offset`, which it must reach, or a later one.
    fn before(&self, offset: Offset) -> Result<Option<Self>> {
        let (size, _) = self.locate(offset)?;
        let (mut cursor, entry) = self.seek_entry(|entry| entry.position < size)?;
        let max_timestamp = entry.map_or(NO_TIMESTAMP, |entry| entry.max_timestamp_before);
        let span = Span { size, max_timestamp, is_overlong: true, ..self.span };
        let mut left = Self { span, ..self.clone() };
        // No checksum covers a base offset, and a wrong one must not decide what is dropped. So the
        // batches on both sides of the cut have to fit their neighbours.
        let mut reached = entry.map(|entry| entry.offset);
        while let Some(header) = cursor.header()? {
            let (position, next) = (cursor.position(), header.next_offset());
            let ends_file = position + header.size as u64 == self.span.size;
            if Some(header.base_offset) < reached
                || next <= self.base()
                || ends_file != (next == self.span.end)
            {
                return Err(cursor.damaged("the batch's offsets are out of order"));
            }
            if position > size {
                break;
            }
            if position < size {
                left.span.end = next;
                left.span.max_timestamp = left.span.max_timestamp.max(header.max_timestamp);
            }
            reached = Some(next);
            cursor.skip(&header);
        }
        Ok((left.bytes() > 0).then_some(left))
    }

    /// The same files, to be deleted and never synced.
    pub(super) fn void(mut self) -> Self {
        self.span.end = Offset::ZERO;
        self
    }
}
