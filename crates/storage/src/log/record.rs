//! A log as the manifest stores it: all that is needed to open it without reading its segments.

use std::sync::Arc;

use klamm_protocol::{LeaderEpoch, Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::compaction::Cleaned;
use super::epochs::Epochs;
use super::producers::Producers;
use super::timeline::Timeline;
use super::transactions::{TransactionNews, Transactions};
use super::{Aborted, Bounds, Log, State, Unsynced};
use crate::graveyard::Graveyard;
use crate::layout::{Branch, SegmentName};
use crate::segment::{Extent, Files, Segment, Span, StoredIndex};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LogRecord {
    pub(crate) branch: Branch,
    pub(crate) start: Offset,
    committed: Offset,
    /// Everything below this is synced in the segments listed here.
    pub(crate) end: Offset,
    /// Records up to here are known to have been synced, so their absence is damage and not a torn
    /// write. Beyond `end` only in the record of a damaged log.
    pub(crate) vouched: Offset,
    segments: Vec<SegmentRecord>,
    sealed: bool,
    epochs: Epochs,
    timeline: Timeline,
    producers: Producers,
    transactions: TransactionNews,
    cleaned: Cleaned,
}

#[derive(Clone, Serialize, Deserialize)]
struct SegmentRecord {
    base: Offset,
    revision: u32,
    branch: Branch,
    span: Span,
    index: StoredIndex,
}

/// A log at the moment that a checkpoint looked at it.
pub(crate) struct Capture {
    pub(crate) unsynced: Unsynced,
    pub(crate) extents: Vec<Extent>,
    /// Lacks the segments, whose indexes are still to be written.
    record: LogRecord,
    retired: usize,
    shortened: usize,
}

impl Log {
    /// `None` if the log is offline.
    pub(crate) fn capture(self: &Arc<Self>) -> Option<Capture> {
        let mut state = self.state.lock();
        state.dirty = false;
        if state.offline.is_some() {
            return None;
        }
        Some(Capture {
            unsynced: self.unsynced_in(&state),
            extents: state.extents.clone(),
            record: state.record(),
            retired: state.retired.len(),
            shortened: state.shortened.len(),
        })
    }
}

impl State {
    /// Lacks the segments.
    pub(super) fn record(&self) -> LogRecord {
        LogRecord {
            branch: self.branch,
            start: self.bounds.start,
            committed: self.bounds.committed,
            end: self.bounds.end,
            vouched: self.bounds.end,
            segments: Vec::new(),
            sealed: self.sealed,
            epochs: self.epochs.clone(),
            timeline: self.timeline.clone(),
            producers: self.producers.clone(),
            transactions: self.transactions.news(),
            cleaned: self.cleaned.clone(),
        }
    }
}

impl Capture {
    pub(crate) fn take_record(&mut self) -> (PartitionId, LogRecord) {
        let segments = self.extents.iter().map(|extent| SegmentRecord {
            base: extent.base(),
            revision: extent.segment.name.revision,
            branch: extent.segment.name.branch,
            span: extent.span,
            index: extent.stored_index(),
        });
        let record = LogRecord { segments: segments.collect(), ..std::mem::take(&mut self.record) };
        (self.unsynced.log.id, record)
    }

    /// The manifest holds the record, so what it no longer lists can go.
    pub(crate) fn recorded(self, graveyard: &Graveyard, now_ms: i64) {
        let Ok(mut state) = self.unsynced.log.online() else { return };
        if state.branch == self.unsynced.branch {
            state.transactions.recorded_before(self.unsynced.end);
        }
        let take = |list: &mut Vec<Extent>, count| {
            let later = list.split_off(count);
            std::mem::replace(list, later).into_iter()
        };
        take(&mut state.shortened, self.shortened).for_each(|e| graveyard.trim_later(&e, now_ms));
        let retired = take(&mut state.retired, self.retired).map(|extent| extent.segment);
        graveyard.bury(retired.collect(), None, now_ms);
    }

    /// The manifest could not be written, so the next checkpoint has to look again.
    pub(crate) fn abandon(self) {
        let log = &self.unsynced.log;
        log.changed(&mut log.state.lock());
    }
}

impl LogRecord {
    /// Takes the place of this record, keeping what `later` does not repeat.
    pub(crate) fn update(&mut self, later: Self) {
        // A cut may have overtaken the checkpoint that made `later`.
        if later.branch >= self.branch {
            let earlier = std::mem::replace(self, later);
            self.transactions.follow(earlier.transactions);
        }
    }

    pub(crate) fn segment_names(&self, id: PartitionId) -> impl Iterator<Item = SegmentName> {
        self.segments.iter().map(move |segment| segment.name(id))
    }

    pub(crate) fn spans(&self, id: PartitionId) -> impl Iterator<Item = (SegmentName, Span)> {
        self.segments.iter().map(move |segment| (segment.name(id), segment.span))
    }

    /// The segment that may have grown since.
    pub(crate) fn active(&self, id: PartitionId) -> Option<(SegmentName, Span)> {
        self.spans(id).last().filter(|(name, _)| !self.sealed && name.revision == 0)
    }

    pub(crate) fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        self.epochs.at(offset).unwrap_or_default()
    }

    pub(crate) fn aborted(&self) -> &[Aborted] {
        &self.transactions.aborted
    }

    /// Puts a new revision in the place of the segment that has its base.
    pub(crate) fn replace(&mut self, new: &Extent) {
        for old in self.segments.iter_mut().filter(|old| old.base == new.base()) {
            (old.revision, old.index) = (new.segment.name.revision, new.stored_index());
            old.span = Span { size: new.span.size, is_overlong: false, ..old.span };
        }
    }

    /// Makes a start disregard all that was written after this record, and go on with the next branch.
    pub(crate) fn branch_off(&mut self, id: PartitionId, vouched: Offset) {
        if let (Some(_), Some(active)) = (self.active(id), self.segments.last_mut()) {
            active.span.is_overlong = true;
        }
        (self.branch, self.sealed, self.vouched) = (self.branch.next(), true, vouched);
    }

    pub(super) fn restore(&self, id: PartitionId, files: &Arc<Files>) -> State {
        let extents = self.segments.iter().map(|stored| Extent {
            segment: Segment::new(files, stored.name(id), stored.index),
            span: stored.span,
        });
        let extents: Vec<Extent> = extents.collect();
        let bytes = extents.iter().map(Extent::bytes).sum();
        State {
            bounds: Bounds {
                start: self.start,
                stable: self.start,
                committed: self.committed,
                durable: self.end,
                end: self.end,
                bytes,
            },
            branch: self.branch,
            extents,
            sealed: self.sealed,
            epochs: self.epochs.clone(),
            timeline: self.timeline.clone(),
            producers: self.producers.clone(),
            transactions: Transactions::restore(
                self.producers.open_transactions(),
                &self.transactions,
                self.end,
            ),
            cleaned: self.cleaned.clone(),
            claimed: self.end,
            synced: self.end,
            ..State::default()
        }
    }
}

impl SegmentRecord {
    fn name(&self, partition: PartitionId) -> SegmentName {
        SegmentName { partition, base: self.base, revision: self.revision, branch: self.branch }
    }
}
