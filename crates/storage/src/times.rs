//! Notes of when batches were appended, for those whose life depends on it, until a checkpoint has
//! put that in the manifest.
//!
//! They are never synced, so they outlast a killed process and perhaps not a power cut. A batch
//! without a note counts from a later time, and so is never lost early.

use std::collections::HashMap;
use std::io::{ErrorKind, IoSlice};
use std::sync::Arc;

use bytes::{Buf, BufMut};
use klamm_protocol::{Offset, PartitionId, TopicId, crc32c};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::disk::{DiskFile, OpenMode};
use crate::error::{Context, Result, StorageError};
use crate::format::{self, HEADER_BYTES};
use crate::layout::Branch;
use crate::log::Period;
use crate::segment::Files;

const NOTE_BYTES: usize = 52;

/// Each log's, in the order of its appends.
pub(crate) type Noted = HashMap<PartitionId, Vec<(Branch, Period)>>;

/// Two files take turns, so that a checkpoint can empty one while appends go on in the other.
pub(crate) struct Times {
    files: Arc<Files>,
    slots: Mutex<Slots>,
}

#[derive(Default)]
struct Slots {
    active: usize,
    /// Each file that is in use, with its size.
    open: [Option<(Arc<dyn DiskFile>, u64)>; 2],
}

impl Times {
    pub(crate) fn open(files: &Arc<Files>) -> Result<(Self, Noted)> {
        let (mut slots, mut noted) = (Slots::default(), Noted::new());
        for (slot, open) in slots.open.iter_mut().enumerate() {
            let path = files.layout.times(slot);
            let file = match files.disk.open(&path, OpenMode::Existing) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened.context("open", &path)?,
            };
            let size = file.size().context("measure", &path)?;
            let mut bytes = match format::TIMES.check(&*file, || path.clone()) {
                Err(StorageError::Damaged { .. }) => Vec::new(),
                checked => checked.map(|()| vec![0; (size - HEADER_BYTES) as usize])?,
            };
            if !bytes.is_empty() {
                file.read_exact_at(&mut bytes, HEADER_BYTES).context("read", &path)?;
            }
            for (id, branch, period) in bytes.chunks_exact(NOTE_BYTES).filter_map(decode) {
                noted.entry(id).or_default().push((branch, period));
            }
            *open = Some((file, size));
        }
        for notes in noted.values_mut() {
            notes.sort_unstable_by_key(|(branch, period)| (*branch, period.end));
        }
        Ok((Self { files: Arc::clone(files), slots: Mutex::new(slots) }, noted))
    }

    pub(crate) fn note(&self, id: PartitionId, branch: Branch, period: Period) {
        let note = encode(id, branch, period);
        let written = self
            .claim_place()
            .and_then(|(file, at)| file.write_all_at(&mut [IoSlice::new(&note)], at));
        if let Err(error) = written {
            tracing::debug!(partition = %id, "cannot note the time of an append: {error}");
        }
    }

    fn claim_place(&self) -> std::io::Result<(Arc<dyn DiskFile>, u64)> {
        let Slots { active, open } = &mut *self.slots.lock();
        let (file, size) = match &mut open[*active] {
            Some(open) => open,
            closed => {
                let path = self.files.layout.times(*active);
                let file = self.files.disk.open(&path, OpenMode::Create)?;
                file.write_all_at(&mut [IoSlice::new(&format::TIMES.header())], 0)?;
                closed.insert((file, HEADER_BYTES))
            }
        };
        *size += NOTE_BYTES as u64;
        Ok((Arc::clone(file), *size - NOTE_BYTES as u64))
    }

    /// A checkpoint begins. After one that failed, the other file is still in use.
    pub(crate) fn turn(&self) {
        let mut slots = self.slots.lock();
        if slots.open[1 - slots.active].is_none() {
            slots.active = 1 - slots.active;
        }
    }

    /// The checkpoint has recorded all that was noted before it began. A note that stays
    /// nevertheless tells the next start nothing new.
    pub(crate) fn release(&self) {
        let mut slots = self.slots.lock();
        let idle = 1 - slots.active;
        let released = slots.open[idle].take();
        drop(slots);
        if let Some(Err(error)) = released.map(|(file, _)| file.truncate(0)) {
            tracing::warn!("cannot empty {}: {error}", self.files.layout.times(idle).display());
        }
    }

    /// Empties the files for good. After a start, other records may get the offsets that a note
    /// speaks of, and must not be taken for as old.
    pub(crate) fn clear(&self) -> Result<()> {
        *self.slots.lock() = Slots::default();
        (0..2).map(|slot| self.files.layout.times(slot)).try_for_each(|path| {
            match self.files.disk.open(&path, OpenMode::Existing) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                opened => opened.and_then(|file| file.truncate(0).and_then(|()| file.sync())),
            }
            .context("empty", &path)
        })
    }
}

fn encode(id: PartitionId, branch: Branch, period: Period) -> [u8; NOTE_BYTES] {
    let mut note = [0; NOTE_BYTES];
    let mut out = &mut note[..];
    out.put_u128(id.topic.uuid().as_u128());
    out.put_i32(id.index);
    out.put_u32(branch.0);
    out.put_i64(period.end.get());
    out.put_i64(period.first_ms);
    out.put_i64(period.last_ms);
    let checksum = crc32c(&[&note[..NOTE_BYTES - 4]]);
    note[NOTE_BYTES - 4..].copy_from_slice(&checksum.to_be_bytes());
    note
}

fn decode(mut note: &[u8]) -> Option<(PartitionId, Branch, Period)> {
    let checksum = crc32c(&[&note[..NOTE_BYTES - 4]]);
    let topic = TopicId::new(Uuid::from_u128(note.get_u128()))?;
    let (id, branch) = (PartitionId { topic, index: note.get_i32() }, Branch(note.get_u32()));
    let end = Offset::new(note.get_i64())?;
    let period = Period { end, first_ms: note.get_i64(), last_ms: note.get_i64(), is_fine: true };
    (note.get_u32() == checksum).then_some((id, branch, period))
}
