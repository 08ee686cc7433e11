//! A segment's sparse index, by offset and by time at once.
//!
//! New entries wait in memory, and reach the file only once the batches they point at are synced.
//! So any entry whose checksum holds is true, and a missing one merely lengthens a walk.

use std::io::IoSlice;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use klamm_protocol::{Offset, crc32c};
use serde::{Deserialize, Serialize};

use super::{Cursor, Extent, Segment};
use crate::error::{Context, Result, StorageError};
use crate::format::{self, HEADER_BYTES};
use crate::layout::Part;

const ENTRY_BYTES: usize = 28;
/// Entries are written once they cover this much, so a small partition has no index file.
const FLUSH_AFTER_BYTES: u64 = 256 << 10;
/// Bounds the entries that wait in memory, whatever `index.interval.bytes` says.
const MIN_INTERVAL_BYTES: u64 = 1024;
/// A search that has narrowed to this many entries reads them all at once.
const ENTRIES_PER_READ: u32 = 64;

/// Points at the start of a batch. Each field only grows from one entry to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct IndexEntry {
    pub(crate) offset: Offset,
    pub(crate) position: u64,
    pub(crate) max_timestamp_before: i64,
}

/// What the index file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredIndex {
    entries: u32,
    last_position: u64,
}

pub(super) struct Index {
    stored: StoredIndex,
    fresh: Vec<IndexEntry>,
    rebuilds: u32,
}

/// Entries that a checkpoint has written, and that leave memory once they are synced.
pub(crate) struct IndexFlush {
    pub(crate) segment: Arc<Segment>,
    after: StoredIndex,
    rebuilds: u32,
}

impl IndexEntry {
    /// The interval of indexes that recovery and repair build: Kafka's default.
    pub(crate) const USUAL_INTERVAL_BYTES: u64 = 4096;

    fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_i64(self.offset.get());
        out.put_u64(self.position);
        out.put_i64(self.max_timestamp_before);
        out.put_u32(crc32c(&[&out[start..]]));
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        let checksum = crc32c(&[&bytes[..ENTRY_BYTES - 4]]);
        let entry = Self {
            offset: Offset::new(bytes.get_i64())?,
            position: bytes.get_u64(),
            max_timestamp_before: bytes.get_i64(),
        };
        (bytes.get_u32() == checksum).then_some(entry)
    }
}

impl Index {
    pub(super) fn new(stored: StoredIndex) -> Self {
        Self { stored, fresh: Vec::new(), rebuilds: 0 }
    }

    pub(super) fn offer(&mut self, entry: IndexEntry, interval_bytes: u64) {
        let last = self.fresh.last().map_or(self.stored.last_position, |last| last.position);
        if entry.position.saturating_sub(last) >= interval_bytes.max(MIN_INTERVAL_BYTES) {
            self.fresh.push(entry);
        }
    }
}

impl IndexFlush {
    pub(crate) fn complete(self) {
        let mut index = self.segment.index.lock();
        if index.rebuilds == self.rebuilds {
            index.stored = self.after;
            index.fresh.retain(|entry| entry.position > self.after.last_position);
            index.fresh.shrink_to_fit();
        }
    }
}

impl Extent {
    /// A cursor at the last indexed batch that `not_past` accepts, or at the first batch.
    /// `not_past` must hold for a leading run of the entries.
    pub(crate) fn seek(&self, not_past: impl Fn(&IndexEntry) -> bool) -> Result<Cursor> {
        Ok(self.seek_entry(not_past)?.0)
    }

    /// Also gives the entry, unless the cursor is at the first batch.
    pub(crate) fn seek_entry(
        &self,
        not_past: impl Fn(&IndexEntry) -> bool,
    ) -> Result<(Cursor, Option<IndexEntry>)> {
        let not_past = |entry: &IndexEntry| entry.position < self.span.size && not_past(entry);
        let entry = self.search(&not_past).or_else(|error| {
            tracing::warn!("rebuilding an index: {error}");
            self.rebuild_index()?;
            self.search(&not_past)
        })?;
        let position = entry.map_or(HEADER_BYTES, |entry| entry.position);
        let cursor = self.segment.cursor(position, self.span.size, Cursor::SEEKING)?;
        Ok((cursor, entry))
    }

    pub(crate) fn stored_index(&self) -> StoredIndex {
        self.segment.index.lock().stored
    }

    /// Writes the waiting entries, if they are worth a write. The extent must be synced.
    pub(crate) fn flush_index(&self, sealed: bool) -> Result<Option<IndexFlush>> {
        let mut index = self.segment.index.lock();
        let (before, rebuilds) = (index.stored, index.rebuilds);
        let ready = &index.fresh[..index.fresh.partition_point(|e| e.position < self.span.size)];
        let Some(last) = ready.last() else { return Ok(None) };
        if last.position - before.last_position < FLUSH_AFTER_BYTES {
            if sealed {
                index.fresh = Vec::new();
            }
            return Ok(None);
        }
        let after = StoredIndex {
            entries: before.entries + ready.len() as u32,
            last_position: last.position,
        };
        let is_new = before.entries == 0;
        let mut bytes = if is_new { format::INDEX.header().to_vec() } else { Vec::new() };
        ready.iter().for_each(|entry| entry.encode(&mut bytes));
        drop(index);

        let segment = Arc::clone(&self.segment);
        let (file, at) = if is_new {
            (segment.create(Part::Index)?, 0)
        } else {
            (segment.open(Part::Index)?, entry_position(before.entries))
        };
        file.write_all_at(&mut [IoSlice::new(&bytes)], at)
            .context_with("write", || segment.path(Part::Index))?;
        Ok(Some(IndexFlush { segment, after, rebuilds }))
    }

    fn search(&self, not_past: &impl Fn(&IndexEntry) -> bool) -> Result<Option<IndexEntry>> {
        let index = self.segment.index.lock();
        let in_memory = index.fresh[..index.fresh.partition_point(not_past)].last().copied();
        let (mut low, mut high) = (0, index.stored.entries);
        drop(index);
        if in_memory.is_some() {
            return Ok(in_memory);
        }
        let mut best = None;
        while low < high {
            let whole = high - low <= ENTRIES_PER_READ;
            let (first, count) = if whole { (low, high - low) } else { (low.midpoint(high), 1) };
            let entries = self.read_entries(first, count)?;
            match entries.into_iter().rfind(not_past) {
                Some(entry) => (best, low) = (Some(entry), first + count),
                None => high = first,
            }
        }
        Ok(best)
    }

    fn read_entries(&self, first: u32, count: u32) -> Result<Vec<IndexEntry>> {
        let (at, path) = (entry_position(first), || self.segment.path(Part::Index));
        let mut bytes = vec![0; count as usize * ENTRY_BYTES];
        self.segment.open(Part::Index)?.read_exact_at(&mut bytes, at).context_with("read", path)?;
        let entries: Option<_> = bytes.chunks(ENTRY_BYTES).map(IndexEntry::decode).collect();
        entries.ok_or_else(|| StorageError::damaged(path(), at, "an entry fails its checksum"))
    }

    /// Makes the entries again, in memory. The log's next checkpoint writes them.
    fn rebuild_index(&self) -> Result<()> {
        let mut rebuilt = Self::empty(&self.segment.files, self.segment.name, 0);
        self.scan()?.find(|header, _| {
            rebuilt.grow(header, IndexEntry::USUAL_INTERVAL_BYTES);
            false
        })?;
        let mut fresh = std::mem::take(&mut rebuilt.segment.index.lock().fresh);
        let mut index = self.segment.index.lock();
        fresh.extend(index.fresh.iter().filter(|entry| entry.position >= self.span.size));
        *index = Index { stored: StoredIndex::default(), fresh, rebuilds: index.rebuilds + 1 };
        drop(index);
        self.segment.close(Part::Index);
        Ok(())
    }
}

fn entry_position(number: u32) -> u64 {
    HEADER_BYTES + u64::from(number) * ENTRY_BYTES as u64
}
