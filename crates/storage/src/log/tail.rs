//! Opens a log: takes its record on trust, and checks every byte that was written after it.

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_protocol::PartitionId;
use klamm_protocol::batch::Marker;

use super::{Log, LogRecord, State};
use crate::error::{Result, StorageError};
use crate::format::HEADER_BYTES;
use crate::layout::{Part, SegmentName};
use crate::segment::{Cursor, Extent, Files, IndexEntry, Segment, StoredIndex};
use crate::store::Shared;

impl Log {
    /// `found` names the segments whose data files exist. A torn tail is cut. Damage is an error,
    /// and then no file is changed.
    pub(crate) fn recover(
        id: PartitionId,
        shared: &Arc<Shared>,
        record: &LogRecord,
        mut found: BTreeSet<SegmentName>,
        now_ms: i64,
    ) -> Result<Self> {
        let path = |name| shared.files.layout.segment(name, Part::Data);
        if let Some(missing) = record.segment_names(id).find(|name| !found.remove(name)) {
            return Err(StorageError::damaged(path(missing), 0, "the file is missing"));
        }
        let mut state = record.restore(id, &shared.files);
        let mut tail = Tail { state: &mut state, now_ms, overlong: Vec::new(), first_flaw: None };
        if let Some(active) = tail.state.active() {
            let size = active.segment.file_size()?;
            if size < active.span.size {
                let cause = format!("the file ends here, but had {} bytes", active.span.size);
                return Err(StorageError::damaged(path(active.segment.name), size, cause));
            }
            tail.read_last_segment()?;
        }
        // A segment that continues the log is taken even after a flaw, which then was a failed
        // write and hides no record.
        while let name = SegmentName::original(id, tail.state.bounds.end)
            && found.contains(&name)
        {
            tail.state.push(Extent::empty(&shared.files, name, now_ms));
            tail.read_last_segment()?;
            if tail.state.bounds.end == name.base {
                tail.state.extents.pop();
                // The manifest may call the segment before it sealed.
                tail.state.sealed = true;
                break;
            }
            found.remove(&name);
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
                    path(SegmentName::original(id, end)),
                    0,
                    format!("{lost}, and are neither here nor in the segment before"),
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

        state.bounds.committed = end;
        let log = Self::with_state(id, shared, state);
        if end > record.end {
            log.changed(&mut log.state.lock());
        }
        Ok(log)
    }

    /// A log that answers everything with `cause`.
    pub(crate) fn offline(id: PartitionId, shared: &Arc<Shared>, cause: StorageError) -> Self {
        Self::with_state(id, shared, State { offline: Some(Box::new(cause)), ..State::default() })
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
    /// Segments with bytes after their last whole batch.
    overlong: Vec<Extent>,
    /// What stopped the log from going on.
    first_flaw: Option<StorageError>,
}

impl Tail<'_> {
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
        let mut cursor = segment.cursor(span.size, segment.file_size()?, Cursor::SCANNING)?;
        while let Some(header) = cursor.header()? {
            let expected = self.state.bounds.end;
            if header.base_offset != expected {
                let found = header.base_offset;
                return Err(
                    cursor.damaged(format!("offset {found} stands where {expected} belongs"))
                );
            }
            let marker = cursor.with_batch(&header, |batch| Marker::of(&batch))?;
            self.state.take_in(&header, marker, IndexEntry::USUAL_INTERVAL_BYTES, self.now_ms);
            cursor.skip(&header);
        }
        Ok(())
    }
}
