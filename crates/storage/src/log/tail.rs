//! Opens a log: takes its record on trust, and checks every byte that was written after it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use klamm_protocol::batch::Marker;
use klamm_protocol::{Offset, PartitionId};

use super::cut::Remains;
use super::{Log, LogRecord, Period, State};
use crate::error::{Result, StorageError};
use crate::format::HEADER_BYTES;
use crate::layout::{Branch, Part, SegmentName};
use crate::notes::{Gap, Notes};
use crate::segment::{Extent, Files, IndexEntry, Segment, StoredIndex};
use crate::store::Shared;

/// The high watermark is stale at a start, so a whole tail may lie above it. Only its newest batches
/// are likely to be cut.
const UNDO_AT_START: usize = 512;

impl Log {
    /// `found` names the segments whose data files exist. A torn tail is cut. Damage is an error,
    /// and then no record is removed.
    pub(crate) fn recover(
        id: PartitionId,
        shared: &Arc<Shared>,
        record: &LogRecord,
        notes: &Notes,
        times: &[(Branch, Period)],
        mut found: BTreeSet<SegmentName>,
        now_ms: i64,
    ) -> Result<Self> {
        let path = |name| shared.files.layout.segment(name, Part::Data);
        if let Some(missing) = record.segment_names(id).find(|name| !found.remove(name)) {
            return Err(StorageError::damaged(path(missing), 0, "the file is missing"));
        }
        let mut state = record.restore(id, &shared.files);
        let trimmed = state.trim_cut_files()?;
        if let Some(active) = state.active() {
            let size = active.segment.file_size()?;
            if size < active.span.size {
                let cause = format!("the file ends here, but had {} bytes", active.span.size);
                return Err(StorageError::damaged(path(active.segment.name), size, cause));
            }
        }
        let ceiling = notes.ceiling(record.branch);
        if ceiling < record.end {
            let (start, producers) = (state.bounds.start, std::mem::take(&mut state.producers));
            state.keep(Remains::before(ceiling, start, &state.extents, producers, now_ms)?);
        }
        let mut tail = Tail {
            state: &mut state,
            now_ms,
            ceiling,
            gaps: notes.gaps.iter().copied().collect(),
            overlong: Vec::new(),
            first_flaw: None,
        };
        if tail.state.active().is_some() {
            tail.read_last_segment()?;
        }
        tail.read_new_segments(id, &shared.files, &mut found)?;
        for fork in &notes.forks {
            tail.state.fork(fork.branch);
            tail.ceiling = notes.ceiling(fork.branch);
            tail.read_new_segments(id, &shared.files, &mut found)?;
        }

        let Tail { overlong, first_flaw, .. } = tail;
        let end = state.bounds.end;
        if end < record.vouched {
            let lost = format!("offsets {end} to {} were synced", record.vouched.get() - 1);
            return Err(match first_flaw {
                Some(StorageError::Damaged { path, position, cause }) => {
                    StorageError::damaged(path, position, format!("{cause}, and {lost}"))
                }
                _ => StorageError::damaged(
                    path(SegmentName::original(id, end, state.branch)),
                    0,
                    format!(
                        "{lost}; this file is missing or empty, or the one before it ends early"
                    ),
                ),
            });
        }
        if let Some(flaw) = first_flaw {
            tracing::warn!(partition = %id, %end, "cutting a write that a crash tore: {flaw}");
        }
        for extent in &overlong {
            extent.segment.truncate(extent.span.size)?;
            extent.segment.sync(Part::Data)?;
        }
        shared.files.remove_leftovers(id, found)?;

        let uncut = |&(branch, period): &(Branch, Period)| {
            let end = period.end.min(notes.ceiling(branch));
            (branch >= record.branch).then_some(Period { end, ..period })
        };
        if !state.extents.is_empty() {
            let times: Vec<_> = times.iter().filter_map(uncut).collect();
            state.timeline.extend(end, &times, now_ms, |_| {});
        }
        state.bounds.durable = end;
        let log = Self::with_state(id, shared, state);
        if end > record.end || trimmed || !notes.forks.is_empty() {
            log.changed(&mut log.state.lock());
        }
        Ok(log)
    }

    /// A log that answers everything with `cause`. Its files stay unless it is restarted.
    pub(crate) fn offline(
        id: PartitionId,
        shared: &Arc<Shared>,
        cause: StorageError,
        branch: Branch,
        found: BTreeSet<SegmentName>,
    ) -> Self {
        let retired = found.into_iter().map(|name| Extent::empty(&shared.files, name, 0).void());
        let (retired, offline) = (retired.collect(), Some(Box::new(cause)));
        Self::with_state(id, shared, State { branch, retired, offline, ..State::default() })
    }
}

impl State {
    /// Takes off the ends of files what the manifest knows to be cut. False if there are none.
    fn trim_cut_files(&mut self) -> Result<bool> {
        let mut any = false;
        for extent in self.extents.iter_mut().filter(|extent| extent.span.is_overlong) {
            if extent.segment.trim(extent.span.size)? {
                extent.segment.sync(Part::Data)?;
            }
            (extent.span.is_overlong, any) = (false, true);
        }
        Ok(any)
    }

    /// Goes over to the branch that a cut began.
    fn fork(&mut self, branch: Branch) {
        (self.branch, self.sealed) = (branch, true);
        if let Some(last) = self.extents.last_mut() {
            last.span.is_overlong = true;
            self.shortened.push(last.clone());
        }
    }
}

impl Files {
    /// Removes, for good, segments that a crash left unfinished or undeleted.
    fn remove_leftovers(
        self: &Arc<Self>,
        id: PartitionId,
        names: BTreeSet<SegmentName>,
    ) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        for name in names {
            Segment::new(self, name, StoredIndex::default()).remove()?;
        }
        // Were one to come back after another crash, it could pass for the log's continuation.
        self.sync_dir(&self.layout.topic_dir(id.topic))
    }
}

struct Tail<'a> {
    state: &'a mut State,
    now_ms: i64,
    /// Where a cut ended the branch that is being read.
    ceiling: Offset,
    gaps: HashSet<Gap>,
    /// Segments with bytes after their last whole batch.
    overlong: Vec<Extent>,
    /// What stopped the log from going on.
    first_flaw: Option<StorageError>,
}

impl Tail<'_> {
    /// A segment that continues the log is taken even after a flaw, which then was a failed write
    /// and hides no record.
    fn read_new_segments(
        &mut self,
        id: PartitionId,
        files: &Arc<Files>,
        found: &mut BTreeSet<SegmentName>,
    ) -> Result<()> {
        while let name = SegmentName::original(id, self.state.bounds.end, self.state.branch)
            && name.base < self.ceiling
            && found.contains(&name)
        {
            self.state.push(Extent::empty(files, name, self.now_ms));
            self.read_last_segment()?;
            if self.state.bounds.end == name.base {
                self.state.extents.pop();
                // The manifest may call the segment before it sealed.
                self.state.sealed = true;
                break;
            }
            found.remove(&name);
        }
        Ok(())
    }

    fn read_last_segment(&mut self) -> Result<()> {
        let end_before = self.state.bounds.end;
        let outcome = self.read_batches();
        if self.state.bounds.end > end_before {
            self.first_flaw = None;
        }
        match outcome {
            Err(flaw @ StorageError::Damaged { .. }) => {
                self.first_flaw.get_or_insert(flaw);
                let last = self.state.extents.last().filter(|last| last.span.size > HEADER_BYTES);
                self.overlong.extend(last.cloned());
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn read_batches(&mut self) -> Result<()> {
        let Some(Extent { segment, span }) = self.state.extents.last() else { return Ok(()) };
        let mut cursor = segment.rest_from(span.size)?;
        while self.state.bounds.end < self.ceiling
            && let Some(header) = cursor.header()?
        {
            let (expected, found) = (self.state.bounds.end, header.base_offset);
            let gap = Gap { branch: self.state.branch, from: expected, to: found };
            if found != expected && !self.gaps.contains(&gap) {
                return Err(
                    cursor.damaged(format!("offset {found} stands where {expected} belongs"))
                );
            }
            let marker = cursor.with_batch(&header, |batch| Marker::of(&batch))?;
            self.state.producers.prepare_undo(&header);
            self.state.take_in(
                &header,
                marker,
                None,
                IndexEntry::USUAL_INTERVAL_BYTES,
                self.now_ms,
            );
            self.state.producers.limit_undo(UNDO_AT_START);
            cursor.skip(&header);
        }
        Ok(())
    }
}
