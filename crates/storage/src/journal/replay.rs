//! Reads the journal after a crash.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use klamm_protocol::{Offset, PartitionId};

use super::codec::{EntryHeader, FileHeader};
use super::{Journal, Mark};
use crate::disk::{DiskFile, OpenMode};
use crate::error::{Context, Result, StorageError};
use crate::format;
use crate::layout::{Branch, SegmentName};
use crate::segment::Files;

/// One entry: the log was durable up to `end`, and `batch`, if any, belongs in its segment.
pub(crate) struct Replayed<'a> {
    pub(crate) partition: PartitionId,
    pub(crate) branch: Branch,
    pub(crate) end: Offset,
    pub(crate) batch: Option<(SegmentName, u64, &'a [u8])>,
}

struct Stored {
    path: PathBuf,
    file: Arc<dyn DiskFile>,
    header: FileHeader,
}

impl Journal {
    /// Hands every entry after `start` to `apply`, oldest first.
    pub(crate) fn replay(
        files: &Arc<Files>,
        file_bytes: u64,
        start: Mark,
        mut apply: impl FnMut(Replayed<'_>) -> Result<()>,
    ) -> Result<Self> {
        let dir = files.layout.journal_dir();
        let names = files.disk.list(&dir).context("list", &dir)?;
        let mut slots = Vec::new();
        let mut live = BTreeMap::new();
        for slot in names.iter().filter_map(|name| name.parse().ok()) {
            let stored = Stored::open(files, slot)?;
            let stored = stored.filter(|stored| stored.header.generation >= start.generation);
            slots.push((slot, stored.as_ref().map(|stored| stored.header.generation)));
            live.extend(stored.map(|stored| (stored.header.generation, stored)));
        }
        let newest = live.last_key_value().map(|(&generation, _)| generation);

        // Each file names the end of the one before it, so only the newest can have a torn end.
        let mut chain = Vec::new();
        let mut link = newest.map(|generation| (generation, None));
        while let Some((generation, end)) = link {
            let stored = live.get(&generation).ok_or_else(|| missing(&dir, generation))?;
            chain.push((stored, end));
            let Mark { generation: earlier, position } = stored.header.previous;
            link = ((start.generation..generation).contains(&earlier) && position > 0)
                .then_some((earlier, Some(position)));
        }
        if start.position > 0 && !live.contains_key(&start.generation) {
            return Err(missing(&dir, start.generation));
        }
        let mut synced = Mark::default();
        for (stored, end) in chain.into_iter().rev() {
            let is_first = stored.header.generation == start.generation;
            synced = stored.replay(if is_first { start.position } else { 0 }, end, &mut apply)?;
        }

        let next_generation = newest.map_or(start.generation, |generation| generation + 1);
        Ok(Self {
            files: Arc::clone(files),
            file_bytes,
            slots,
            active: None,
            next_generation,
            synced,
            buffer: Vec::new(),
            failed: false,
        })
    }
}

impl Stored {
    /// `None` if no generation ever got as far as its header.
    fn open(files: &Files, slot: u32) -> Result<Option<Self>> {
        let path = files.layout.journal(slot);
        let file = files.disk.open(&path, OpenMode::Existing).context("open", &path)?;
        match format::JOURNAL.check(&*file, || path.clone()) {
            Err(StorageError::Damaged { .. }) => return Ok(None),
            checked => checked?,
        }
        let mut bytes = [0; FileHeader::BYTES as usize];
        match file.read_exact_at(&mut bytes, 0) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => return Ok(None),
            read => read.context("read", &path)?,
        }
        Ok(FileHeader::decode(&bytes).map(|header| Self { path, file, header }))
    }

    /// Returns where the entries end. `end` is that place, if a later file has named it.
    fn replay(
        &self,
        from: u64,
        end: Option<u64>,
        apply: &mut impl FnMut(Replayed<'_>) -> Result<()>,
    ) -> Result<Mark> {
        if end.is_none() {
            // The next file will name this one's end, which a killed process may not have synced.
            self.file.sync().context("sync", &self.path)?;
        }
        let from = from.max(FileHeader::BYTES);
        let size = self.file.size().context("measure", &self.path)?;
        let mut bytes = vec![0; end.unwrap_or(size).min(size).saturating_sub(from) as usize];
        self.file.read_exact_at(&mut bytes, from).context("read", &self.path)?;

        let mut rest = &bytes[..];
        while let Some(entry) = EntryHeader::decode(&self.header, rest) {
            let EntryHeader { partition, branch, end, segment_base, position } = entry.header;
            let name = SegmentName::original(partition, segment_base, branch);
            let batch = (!entry.payload.is_empty()).then_some((name, position, entry.payload));
            apply(Replayed { partition, branch, end, batch })?;
            rest = &rest[EntryHeader::BYTES + entry.payload.len()..];
        }

        let stopped = from + (bytes.len() - rest.len()) as u64;
        let synced = end.or_else(|| {
            let later = memchr::memmem::find_iter(rest, &self.header.salt)
                .filter_map(|at| EntryHeader::decode(&self.header, &rest[at..]));
            later.map(|entry| entry.synced_before).max()
        });
        if synced.is_some_and(|synced| synced > stopped) {
            let cause = "an entry that was synced fails its checksum";
            return Err(StorageError::damaged(&self.path, stopped, cause));
        }
        Ok(Mark { generation: self.header.generation, position: stopped })
    }
}

fn missing(dir: &std::path::Path, generation: u64) -> StorageError {
    StorageError::damaged(dir, 0, format!("no file holds generation {generation} of the journal"))
}
