//! The shared journal: a copy of small appends, so that one sync covers any number of logs.
//!
//! Its files are preallocated and recycled. It is only ever a shortcut: whenever it cannot take a
//! round, because it is full or the disk failed it, the round syncs the segments themselves.

mod codec;
mod replay;

use std::io::IoSlice;
use std::sync::Arc;

use bytes::Bytes;
use klamm_protocol::batch::BatchHeader;
use klamm_protocol::{Offset, PartitionId};
use serde::{Deserialize, Serialize};

use self::codec::{EntryHeader, FileHeader};
pub(crate) use self::replay::Replayed;
use crate::disk::{DiskFile, OpenMode};
use crate::error::{Context, Result};
use crate::layout::Branch;
use crate::segment::Files;

/// Bounds the disk that the journal takes, and what a start has to replay.
const MAX_FILES: usize = 16;
/// This many files in use call for a checkpoint.
const CHECKPOINT_FILES: usize = 5;
/// How many files are kept once the load is gone.
const SPARE_FILES: usize = 2;
const BUFFER_BYTES: usize = 512 << 10;

/// Batches that were written together, as they lie in their segment.
pub(crate) struct Entry {
    pub(crate) branch: Branch,
    pub(crate) segment_base: Offset,
    pub(crate) position: u64,
    /// The log's end before them and after them.
    pub(crate) from: Offset,
    pub(crate) end: Offset,
    /// Comes before `body`, where a header has been made apart from it.
    pub(crate) head: Option<[u8; BatchHeader::BYTES]>,
    pub(crate) body: Bytes,
}

impl Entry {
    pub(crate) fn bytes(&self) -> usize {
        self.parts().iter().map(|part| part.len()).sum()
    }

    fn parts(&self) -> [&[u8]; 2] {
        [self.head.as_slice().as_flattened(), &self.body]
    }
}

/// A place in the journal. Each use of a file has a generation of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    generation: u64,
    position: u64,
}

pub(crate) struct Journal {
    files: Arc<Files>,
    file_bytes: u64,
    /// Each file's number, with its generation while a replay could need it.
    slots: Vec<(u32, Option<u64>)>,
    active: Option<Active>,
    next_generation: u64,
    /// The end of what is durable.
    synced: Mark,
    buffer: Vec<u8>,
    /// No new file is begun until the next checkpoint.
    failed: bool,
}

struct Active {
    slot: u32,
    file: Arc<dyn DiskFile>,
    header: FileHeader,
    written: u64,
}

impl Journal {
    /// Writes and syncs the entries. False if they may not be durable.
    pub(crate) fn commit<'a>(
        &mut self,
        entries: impl Iterator<Item = (PartitionId, &'a Entry)>,
    ) -> bool {
        self.attempt(|journal| {
            for (partition, entry) in entries {
                let header = EntryHeader {
                    partition,
                    branch: entry.branch,
                    end: entry.end,
                    segment_base: entry.segment_base,
                    position: entry.position,
                };
                if !journal.put(header, entry.parts())? {
                    return Ok(false);
                }
            }
            journal.sync().map(|()| true)
        })
    }

    /// Notes that logs are synced in their own segments, so that recovery can tell damage there
    /// from a torn write. The notes are worth no sync of their own.
    pub(crate) fn vouch(&mut self, logs: impl Iterator<Item = (PartitionId, Branch, Offset)>) {
        self.attempt(|journal| {
            for (partition, branch, end) in logs {
                let note =
                    EntryHeader { partition, branch, end, segment_base: Offset::ZERO, position: 0 };
                journal.put(note, [&[], &[]])?;
            }
            journal.write_buffer().map(|()| true)
        });
    }

    /// Where a replay may start once all that has been appended so far is checkpointed.
    pub(crate) fn mark(&mut self) -> Mark {
        self.attempt(|journal| journal.sync().map(|()| true));
        match self.active {
            Some(_) => self.synced,
            None => Mark { generation: self.next_generation, position: 0 },
        }
    }

    /// Ends the current file. Returns a mark that lies after everything.
    pub(crate) fn seal(&mut self) -> Mark {
        self.mark();
        self.active = None;
        self.mark()
    }

    /// A checkpoint has recorded `mark`, so earlier files can be used again.
    pub(crate) fn release_before(&mut self, mark: Mark) {
        let was_busy = self.in_use() > SPARE_FILES;
        for (_, generation) in &mut self.slots {
            generation.take_if(|generation| *generation < mark.generation);
        }
        self.failed = false;
        if !was_busy {
            self.shrink_to(SPARE_FILES);
        }
    }

    /// Removes free files until only `files` are left.
    pub(crate) fn shrink_to(&mut self, files: usize) {
        while self.slots.len() > files
            && let Some(free) = self.slots.iter().rposition(|(_, used)| used.is_none())
        {
            let path = self.files.layout.journal(self.slots.remove(free).0);
            if let Err(error) = self.files.disk.remove(&path).context("remove", &path) {
                tracing::warn!("{error}");
            }
        }
    }

    pub(crate) fn wants_checkpoint(&self) -> bool {
        self.in_use() >= CHECKPOINT_FILES
    }

    fn in_use(&self) -> usize {
        self.slots.iter().filter(|(_, generation)| generation.is_some()).count()
    }

    /// After a failure nothing is known of the file past its last sync, so it is left for good.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<bool>) -> bool {
        work(self).unwrap_or_else(|error| {
            tracing::warn!("syncing segments in place of the journal: {error}");
            (self.active, self.failed) = (None, true);
            self.buffer.clear();
            false
        })
    }

    /// False if no file has room.
    fn put(&mut self, header: EntryHeader, payload: [&[u8]; 2]) -> Result<bool> {
        let size = (EntryHeader::BYTES + payload[0].len() + payload[1].len()) as u64;
        if FileHeader::BYTES + size > self.file_bytes {
            return Ok(false);
        }
        let end = |active: &Active| active.written + self.buffer.len() as u64 + size;
        if self.active.as_ref().is_none_or(|active| end(active) > self.file_bytes) {
            self.begin_file()?;
        }
        let Some(active) = &self.active else { return Ok(false) };
        let is_current = self.synced.generation == active.header.generation;
        let synced_before = if is_current { self.synced.position } else { 0 };
        header.encode(&active.header, synced_before, payload, &mut self.buffer);
        if self.buffer.len() >= BUFFER_BYTES {
            self.write_buffer()?;
        }
        Ok(true)
    }

    /// Leaves no file active if none is to be had.
    fn begin_file(&mut self) -> Result<()> {
        self.sync()?;
        self.active = None;
        let free = self.slots.iter().position(|(_, generation)| generation.is_none());
        if self.failed || (free.is_none() && self.slots.len() >= MAX_FILES) {
            return Ok(());
        }
        let unused = || (0..).find(|number| self.slots.iter().all(|slot| slot.0 != *number));
        let slot = free.map(|free| self.slots[free].0).or_else(unused).unwrap_or_default();
        let (disk, path) = (&self.files.disk, self.files.layout.journal(slot));
        let file = disk.open(&path, OpenMode::Create).context("open", &path)?;
        if file.size().context("measure", &path)? < self.file_bytes {
            // What a failed allocation did get would leave the disk full for everyone else.
            let allocated = file.allocate(self.file_bytes).inspect_err(|_| drop(file.truncate(0)));
            allocated.context("allocate", &path)?;
        }
        // Even a file that was there at the start may have a name that was never synced.
        self.files.sync_dir(&self.files.layout.journal_dir())?;
        if free.is_none() {
            self.slots.push((slot, None));
        }
        let header = FileHeader::new(self.next_generation, self.synced);
        self.next_generation += 1;
        let index = free.unwrap_or(self.slots.len() - 1);
        self.slots[index].1 = Some(header.generation);
        header.encode(&mut self.buffer);
        self.active = Some(Active { slot, file, header, written: 0 });
        Ok(())
    }

    fn write_buffer(&mut self) -> Result<()> {
        if let Some(active) = self.active.as_mut().filter(|_| !self.buffer.is_empty()) {
            let written =
                active.file.write_all_at(&mut [IoSlice::new(&self.buffer)], active.written);
            written.context_with("write", || self.files.layout.journal(active.slot))?;
            active.written += self.buffer.len() as u64;
            self.buffer.clear();
            self.buffer.shrink_to(2 * BUFFER_BYTES);
        }
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.write_buffer()?;
        let Some(active) = &self.active else { return Ok(()) };
        let end = Mark { generation: active.header.generation, position: active.written };
        if end != self.synced {
            active.file.sync().context_with("sync", || self.files.layout.journal(active.slot))?;
            self.synced = end;
        }
        Ok(())
    }
}
