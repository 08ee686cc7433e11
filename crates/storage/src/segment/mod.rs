//! A segment: a file of record batches, end to end, and its sparse index.

mod cursor;
mod files;
mod index;
mod memory;
mod padding;
mod reader;
mod slice;

use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

use klamm_protocol::Offset;
use klamm_protocol::batch::{BatchHeader, NO_TIMESTAMP};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(crate) use cursor::Cursor;
pub(crate) use files::Files;
pub(crate) use index::{IndexEntry, StoredIndex};
pub(crate) use padding::{Gait, MAX_STRIDE_BYTES};
pub use reader::SegmentReader;
pub use slice::Slice;

use crate::disk::or_gone;
use crate::error::{Context, Result, StorageError};
use crate::format::{self, HEADER_BYTES};
use crate::layout::{Part, SegmentName};

/// A segment's files. Whoever holds one keeps them from being deleted.
pub(crate) struct Segment {
    pub(crate) name: SegmentName,
    files: Arc<Files>,
    handles: [Mutex<files::Handle>; 2],
    /// Takes the place of the data file. The index then stays in memory too.
    memory: Option<Arc<memory::MemoryFile>>,
    index: Mutex<index::Index>,
    /// The kernel tells only one caller of a failed sync, so syncs take turns and remember it.
    sync_failure: Mutex<Option<Box<StorageError>>>,
}

/// How far a segment reached at some moment. The bytes within never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span {
    /// Where its last batch ends in the file.
    pub(crate) size: u64,
    pub(crate) end: Offset,
    pub(crate) max_timestamp: i64,
    pub(crate) created_ms: i64,
    pub(crate) appended_ms: i64,
    /// No record is delayed past this. `None` if only reading them would tell.
    pub(crate) due_ms: Option<i64>,
    /// The file may go on with batches that were cut.
    pub(crate) is_overlong: bool,
}

#[derive(Clone)]
pub(crate) struct Extent {
    pub(crate) segment: Arc<Segment>,
    pub(crate) span: Span,
}

impl Segment {
    /// Touches no file.
    pub(crate) fn new(files: &Arc<Files>, name: SegmentName, index: StoredIndex) -> Arc<Self> {
        Arc::new(Self {
            name,
            files: Arc::clone(files),
            handles: Default::default(),
            memory: None,
            index: Mutex::new(index::Index::new(index)),
            sync_failure: Mutex::new(None),
        })
    }

    pub(crate) fn path(&self, part: Part) -> PathBuf {
        self.files.layout.segment(self.name, part)
    }

    /// Writes the parts at `at`, with one call. A write at the start brings the file's header with it.
    pub(crate) fn write<const PARTS: usize>(
        self: &Arc<Self>,
        parts: [&[u8]; PARTS],
        at: u64,
    ) -> Result<()> {
        let mut parts = parts.map(IoSlice::new);
        let written = if at == HEADER_BYTES {
            let header = format::SEGMENT.header();
            let mut all = [&[IoSlice::new(&header)], &parts[..]].concat();
            self.create(Part::Data)?.write_all_at(&mut all, 0)
        } else {
            self.open(Part::Data)?.write_all_at(&mut parts, at)
        };
        written.context_with("write", || self.path(Part::Data))
    }

    pub(crate) fn file_size(self: &Arc<Self>) -> Result<u64> {
        self.open(Part::Data)?.size().context_with("measure", || self.path(Part::Data))
    }

    pub(crate) fn truncate(self: &Arc<Self>, size: u64) -> Result<()> {
        self.open(Part::Data)?.truncate(size).context_with("truncate", || self.path(Part::Data))
    }

    /// Truncates the file if it is longer than `size`. Returns whether it was.
    pub(crate) fn trim(self: &Arc<Self>, size: u64) -> Result<bool> {
        let is_longer = self.file_size()? > size;
        if is_longer {
            self.truncate(size)?;
        }
        Ok(is_longer)
    }

    pub(crate) fn sync(self: &Arc<Self>, part: Part) -> Result<()> {
        let mut failure = self.sync_failure.lock();
        if let Some(error) = failure.as_deref() {
            return Err(error.clone());
        }
        let synced = self.open(part)?.sync().context_with("sync", || self.path(part));
        // An index that the disk lost fails its checksums and is rebuilt.
        if part == Part::Data {
            *failure = synced.clone().err().map(Box::new);
        }
        synced
    }

    pub(crate) fn remove(&self) -> Result<()> {
        if self.memory.is_some() {
            return Ok(());
        }
        Part::BOTH.into_iter().try_for_each(|part| {
            self.close(part);
            let path = self.path(part);
            or_gone(self.files.disk.remove(&path)).context("remove", &path)
        })
    }
}

impl Extent {
    /// A segment that has no file until its first write.
    pub(crate) fn empty(files: &Arc<Files>, name: SegmentName, now_ms: i64) -> Self {
        let span = Span {
            size: HEADER_BYTES,
            end: name.base,
            max_timestamp: NO_TIMESTAMP,
            created_ms: now_ms,
            appended_ms: now_ms,
            due_ms: Some(0),
            is_overlong: false,
        };
        Self { segment: Segment::new(files, name, StoredIndex::default()), span }
    }

    /// An empty segment that never has a file.
    pub(crate) fn in_memory(files: &Arc<Files>, name: SegmentName, now_ms: i64) -> Self {
        let mut extent = Self::empty(files, name, now_ms);
        let memory = Arc::new(memory::MemoryFile::new(&files.spare_pages));
        Arc::get_mut(&mut extent.segment).expect("it is new").memory = Some(memory);
        extent
    }

    pub(crate) fn base(&self) -> Offset {
        self.segment.name.base
    }

    pub(crate) fn shares_file_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.segment, &other.segment)
    }

    /// The size of the batches.
    pub(crate) fn bytes(&self) -> u64 {
        self.span.size - HEADER_BYTES
    }

    /// The time that retention and compaction lag count from.
    pub(crate) fn newest_ms(&self) -> i64 {
        if self.span.max_timestamp >= 0 { self.span.max_timestamp } else { self.span.appended_ms }
    }

    /// Takes in the batch that has been written at the end.
    pub(crate) fn grow(&mut self, batch: &BatchHeader, index_interval_bytes: u64) {
        let entry = IndexEntry {
            offset: batch.base_offset,
            position: self.span.size,
            max_timestamp_before: self.span.max_timestamp,
        };
        self.segment.index.lock().offer(entry, index_interval_bytes);
        self.span.size += batch.size as u64;
        self.span.end = batch.next_offset();
        self.span.max_timestamp = self.span.max_timestamp.max(batch.max_timestamp);
    }

    /// Reads every batch, in large pieces.
    pub(crate) fn scan(&self) -> Result<Cursor> {
        self.segment.cursor(HEADER_BYTES, self.span.size, Cursor::SCANNING)
    }
}
