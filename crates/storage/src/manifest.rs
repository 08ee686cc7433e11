//! The manifest: every log's state as of its last checkpoint, in one file.
//!
//! A checkpoint appends one frame with the logs that changed, so it costs one sync however many
//! they are, and a start reads one file. The file is rewritten once it is mostly outdated frames.
//! Cuts, gaps and the offsets of memory logs add frames between the checkpoints, and may
//! overtake one that is running.

use std::collections::{HashMap, HashSet};
use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use klamm_protocol::{Offset, PartitionId, TopicId, crc32c};
use serde::{Deserialize, Serialize};

use crate::disk::{DiskFile, OpenMode, OsFile};
use crate::error::{Context, Result, StorageError};
use crate::format::{self, HEADER_BYTES};
use crate::journal::Mark;
use crate::log::{Log, LogRecord};
use crate::notes::Notes;
use crate::segment::Files;
use crate::store::Shared;

const FRAME_MAGIC: &[u8; 4] = b"\xf5CKP";
const FRAME_HEAD_BYTES: usize = 12;

/// What one checkpoint changes. Folded together, the frames have the same shape.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub(crate) journal_start: Mark,
    pub(crate) logs: HashMap<PartitionId, LogRecord>,
    pub(crate) notes: HashMap<PartitionId, Notes>,
    /// Each memory log has given out only offsets below this.
    pub(crate) reserved: HashMap<PartitionId, Offset>,
    pub(crate) dropped_topics: Vec<TopicId>,
}

pub(crate) struct Manifest {
    files: Arc<Files>,
    file: Arc<dyn DiskFile>,
    /// The end of the last durable frame.
    size: u64,
    rewrite_at: u64,
    min_rewrite_bytes: u64,
    pub(crate) journal_start: Mark,
}

impl Frame {
    fn absorb(&mut self, later: Self) {
        self.journal_start = later.journal_start;
        for (id, notes) in later.notes {
            self.notes.entry(id).or_default().extend(notes);
        }
        for (id, record) in later.logs {
            let newest = self.logs.entry(id).or_default();
            newest.update(record);
            if self.notes.get_mut(&id).is_some_and(|n| !n.keep_beyond(newest.branch, newest.end)) {
                self.notes.remove(&id);
            }
        }
        for (id, reserved) in later.reserved {
            let highest = self.reserved.entry(id).or_default();
            *highest = reserved.max(*highest);
        }
        if !later.dropped_topics.is_empty() {
            let dropped: HashSet<_> = later.dropped_topics.into_iter().collect();
            self.logs.retain(|id, _| !dropped.contains(&id.topic));
            self.notes.retain(|id, _| !dropped.contains(&id.topic));
            self.reserved.retain(|id, _| !dropped.contains(&id.topic));
        }
    }

    fn encode(&self) -> Vec<u8> {
        let payload = postcard::to_stdvec(self).expect("plain data always serializes");
        let mut bytes = FRAME_MAGIC.to_vec();
        bytes.put_u32(payload.len() as u32);
        bytes.put_u32(crc32c(&[&bytes, &payload]));
        bytes.extend(payload);
        bytes
    }
}

impl Shared {
    /// Makes a frame about `logs` durable, without waiting for a checkpoint to sync its data.
    pub(crate) fn amend_manifest(&self, mut frame: Frame, logs: &[&Log]) -> Result<()> {
        if frame.logs.is_empty() && frame.notes.is_empty() && frame.reserved.is_empty() {
            return Ok(());
        }
        let mut manifest = self.manifest.lock();
        // The manifest may have dropped a deleted topic already, and must not list it again.
        for log in logs.iter().filter(|log| matches!(log.bounds(), Err(StorageError::Deleted))) {
            frame.logs.remove(&log.id());
            frame.notes.remove(&log.id());
            frame.reserved.remove(&log.id());
        }
        frame.journal_start = manifest.journal_start;
        self.reserve.insist(|| manifest.commit(&frame))
    }
}

impl Manifest {
    /// Makes the manifest of an empty store.
    pub(crate) fn create(files: &Files) -> Result<()> {
        write_anew(files, &Frame::default().encode()).map(drop)
    }

    /// Changes nothing, so a broker may be running.
    pub(crate) fn read(files: &Files) -> Result<Frame> {
        let path = files.layout.manifest();
        let file = OsFile::read_only(&path).context("open", &path)?;
        format::MANIFEST.check(&file, || path.clone())?;
        Ok(fold(&file, &path, file.size().context("measure", &path)?)?.whole)
    }

    pub(crate) fn open(files: &Arc<Files>, min_rewrite_bytes: u64) -> Result<(Self, Frame)> {
        let path = files.layout.manifest();
        let file = files.disk.open(&path, OpenMode::Existing).context("open", &path)?;
        format::MANIFEST.check(&*file, || path.clone())?;
        let file_size = file.size().context("measure", &path)?;
        let Folded { whole, first_frame_end, size } = fold(&*file, &path, file_size)?;
        if size < file_size {
            file.truncate(size).context("truncate", &path)?;
        }
        // After a killed process, the last frame or the file's name may be only in memory.
        file.sync().context("sync", &path)?;
        files.sync_dir(files.layout.root())?;
        let manifest = Self {
            files: Arc::clone(files),
            file,
            size,
            rewrite_at: 2 * first_frame_end + min_rewrite_bytes,
            min_rewrite_bytes,
            journal_start: whole.journal_start,
        };
        Ok((manifest, whole))
    }

    /// Makes `frame` durable. After a failure, the frame may or may not be there at the next start.
    pub(crate) fn commit(&mut self, frame: &Frame) -> Result<()> {
        let path = self.files.layout.manifest();
        let bytes = frame.encode();
        if self.size >= self.rewrite_at {
            // Once a rewrite has been tried, the old file may have lost its name.
            self.rewrite_at = 0;
            let mut whole = fold(&*self.file, &path, self.size)?.whole;
            whole.absorb(decode(&bytes[FRAME_HEAD_BYTES..], &path, self.size)?);
            (self.file, self.size) = write_anew(&self.files, &whole.encode())?;
            self.rewrite_at = 2 * self.size + self.min_rewrite_bytes;
        } else {
            self.file
                .write_all_at(&mut [IoSlice::new(&bytes)], self.size)
                .context("write", &path)?;
            // A file whose sync has failed is never trusted with another frame.
            self.file.sync().inspect_err(|_| self.rewrite_at = 0).context("sync", &path)?;
            self.size += bytes.len() as u64;
        }
        self.journal_start = frame.journal_start;
        Ok(())
    }
}

fn write_anew(files: &Files, frame: &[u8]) -> Result<(Arc<dyn DiskFile>, u64)> {
    let path = files.layout.manifest();
    let draft = path.with_extension("new");
    let file = files.disk.open(&draft, OpenMode::Replace).context("create", &draft)?;
    let header = format::MANIFEST.header();
    file.write_all_at(&mut [&header, frame].map(IoSlice::new), 0).context("write", &draft)?;
    file.sync().context("sync", &draft)?;
    files.disk.rename(&draft, &path).context("rename", &draft)?;
    files.sync_dir(files.layout.root())?;
    Ok((file, HEADER_BYTES + frame.len() as u64))
}

struct Folded {
    whole: Frame,
    first_frame_end: u64,
    /// Where the last whole frame ends.
    size: u64,
}

fn fold(file: &dyn DiskFile, path: &Path, file_size: u64) -> Result<Folded> {
    let mut bytes = vec![0; file_size as usize];
    file.read_exact_at(&mut bytes, 0).context("read", path)?;
    let mut folded = Folded { whole: Frame::default(), first_frame_end: 0, size: HEADER_BYTES };
    while let Some(payload) = payload_at(&bytes[folded.size as usize..]) {
        folded.whole.absorb(decode(payload, path, folded.size)?);
        folded.size += (FRAME_HEAD_BYTES + payload.len()) as u64;
        if folded.first_frame_end == 0 {
            folded.first_frame_end = folded.size;
        }
    }
    // Each frame is synced before the next is begun, and the first before the file has its name.
    let rest = &bytes[folded.size as usize..];
    let mut later = memchr::memmem::find_iter(rest, FRAME_MAGIC);
    if folded.first_frame_end == 0 || later.any(|at| payload_at(&rest[at..]).is_some()) {
        let cause = "a checkpoint that was synced fails its checksum";
        return Err(StorageError::damaged(path, folded.size, cause));
    }
    Ok(folded)
}

fn payload_at(bytes: &[u8]) -> Option<&[u8]> {
    let mut head = bytes.get(..FRAME_HEAD_BYTES)?.strip_prefix(FRAME_MAGIC)?;
    let payload = bytes[FRAME_HEAD_BYTES..].get(..head.get_u32() as usize)?;
    (head.get_u32() == crc32c(&[&bytes[..8], payload])).then_some(payload)
}

fn decode(payload: &[u8], path: &Path, position: u64) -> Result<Frame> {
    postcard::from_bytes(payload).map_err(|error| StorageError::damaged(path, position, error))
}
