//! A log as the manifest stores it: all that is needed to open it without reading its segments.

use std::sync::Arc;

use klamm_protocol::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use super::compaction::Cleaned;
use super::epochs::Epochs;
use super::producers::Producers;
use super::transactions::{AbortNews, Transactions};
use super::{Bounds, Log, State, Unsynced};
use crate::layout::SegmentName;
use crate::segment::{Extent, Files, Segment, Span, StoredIndex};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct LogRecord {
    start: Offset,
    /// Everything below this is synced in the segments listed here.
    pub(crate) end: Offset,
    /// Records up to here are known to have been synced, so their absence is damage and not a torn
    /// write. Beyond `end` only in the record of a damaged log.
    pub(crate) vouched: Offset,
    segments: Vec<SegmentRecord>,
    sealed: bool,
    epochs: Epochs,
    producers: Producers,
    aborts: AbortNews,
    cleaned: Cleaned,
}

#[derive(Clone, Serialize, Deserialize)]
struct SegmentRecord {
    base: Offset,
    revision: u32,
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
}

impl Log {
    /// `None` if the log is offline.
    pub(crate) fn capture(self: &Arc<Self>) -> Option<Capture> {
        let mut state = self.online().ok()?;
        state.dirty = false;
        let record = LogRecord {
            start: state.bounds.start,
            end: state.bounds.end,
            vouched: state.bounds.end,
            segments: Vec::new(),
            sealed: state.sealed,
            epochs: state.epochs.clone(),
            producers: state.producers.clone(),
            aborts: state.transactions.news(),
            cleaned: state.cleaned.clone(),
        };
        let (extents, retired) = (state.extents.clone(), state.retired.len());
        Some(Capture { unsynced: self.unsynced_in(&state), extents, record, retired })
    }
}

impl Capture {
    pub(crate) fn take_record(&mut self) -> (PartitionId, LogRecord) {
        let segments = self.extents.iter().map(|extent| SegmentRecord {
            base: extent.base(),
            revision: extent.segment.name.revision,
            span: extent.span,
            index: extent.stored_index(),
        });
        let record = LogRecord { segments: segments.collect(), ..std::mem::take(&mut self.record) };
        (self.unsynced.log.id, record)
    }

    /// The manifest holds the record. Returns the segments that nothing lists any more.
    pub(crate) fn recorded(self) -> Vec<Arc<Segment>> {
        let Ok(mut state) = self.unsynced.log.online() else { return Vec::new() };
        state.transactions.recorded_before(self.unsynced.end);
        let later = state.retired.split_off(self.retired);
        std::mem::replace(&mut state.retired, later).into_iter().map(|e| e.segment).collect()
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
        let earlier = std::mem::replace(self, later);
        self.aborts.follow(earlier.aborts);
    }

    pub(crate) fn segment_names(&self, id: PartitionId) -> impl Iterator<Item = SegmentName> {
        self.segments.iter().map(move |segment| segment.name(id))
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
                committed: self.end,
                end: self.end,
                bytes,
            },
            extents,
            sealed: self.sealed,
            epochs: self.epochs.clone(),
            producers: self.producers.clone(),
            transactions: Transactions::restore(
                self.producers.open_transactions(),
                &self.aborts,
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
        SegmentName { partition, base: self.base, revision: self.revision }
    }
}
