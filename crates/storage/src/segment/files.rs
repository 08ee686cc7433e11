//! Opens segments' files on demand, and keeps a bounded number of them open.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Segment;
use super::memory::SparePages;
use crate::disk::{Disk, DiskFile, OpenMode};
use crate::error::{Context, Result};
use crate::format;
use crate::layout::{Layout, Part};

type Ring = VecDeque<(Weak<Segment>, Part)>;

pub(crate) struct Files {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) layout: Layout,
    max_open: usize,
    /// The open files, in the order in which a second-chance sweep meets them.
    open: Mutex<Ring>,
    pub(super) spare_pages: Arc<SparePages>,
    /// Set for good once a sync of the whole disk has failed; see `flush`.
    pub(crate) whole_disk_sync_failed: Mutex<bool>,
}

#[derive(Default)]
pub(super) struct Handle {
    file: Option<Arc<dyn DiskFile>>,
    used: bool,
    header_checked: bool,
}

impl Files {
    pub(crate) fn new(disk: Arc<dyn Disk>, layout: Layout, max_open: usize) -> Arc<Self> {
        let (open, spare_pages, whole_disk_sync_failed) = Default::default();
        Arc::new(Self { disk, layout, max_open, open, spare_pages, whole_disk_sync_failed })
    }

    /// Closes the files, and frees the pages, that nobody has used since the last call.
    pub(crate) fn close_idle(&self) {
        let ring = std::mem::take(&mut *self.open.lock());
        let spared: Ring =
            ring.into_iter().filter(|(segment, part)| spare(segment, *part)).collect();
        self.open.lock().extend(spared);
        self.spare_pages.free_idle();
    }

    fn admit(&self, segment: &Arc<Segment>, part: Part) {
        let mut next = Some((Arc::downgrade(segment), part));
        // The ring is unlocked while a file closes, which may wait for the disk.
        while let Some(entry) = next {
            let mut ring = self.open.lock();
            ring.push_back(entry);
            let oldest = (ring.len() > self.max_open).then(|| ring.pop_front()).flatten();
            drop(ring);
            next = oldest.filter(|(segment, part)| spare(segment, *part));
        }
    }
}

/// Gives a file that has been used another chance, and closes any other.
fn spare(segment: &Weak<Segment>, part: Part) -> bool {
    let Some(segment) = segment.upgrade() else { return false };
    let mut handle = segment.handles[part as usize].lock();
    let used = std::mem::take(&mut handle.used);
    let closing = if used { None } else { handle.file.take() };
    drop((handle, closing));
    used
}

impl Segment {
    pub(super) fn open(self: &Arc<Self>, part: Part) -> Result<Arc<dyn DiskFile>> {
        if let Some(memory) = &self.memory {
            return Ok(Arc::clone(memory) as _);
        }
        let mut handle = self.handles[part as usize].lock();
        handle.used = handle.file.is_some();
        if let Some(file) = &handle.file {
            return Ok(Arc::clone(file));
        }
        let header_checked = handle.header_checked;
        drop(handle);
        let path = self.path(part);
        let file = self.files.disk.open(&path, OpenMode::Existing).context("open", &path)?;
        if !header_checked {
            let format = if part == Part::Data { format::SEGMENT } else { format::INDEX };
            format.check(&*file, || path.clone())?;
        }
        Ok(self.keep(part, file))
    }

    /// The caller writes the header.
    pub(super) fn create(self: &Arc<Self>, part: Part) -> Result<Arc<dyn DiskFile>> {
        if self.memory.is_some() {
            return self.open(part);
        }
        let (disk, path) = (&self.files.disk, self.path(part));
        let opened = disk.open(&path, OpenMode::Create).or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                return Err(error);
            }
            disk.create_dir(&self.files.layout.topic_dir(self.name.partition.topic))?;
            disk.open(&path, OpenMode::Create)
        });
        Ok(self.keep(part, opened.context("create", &path)?))
    }

    pub(super) fn close(&self, part: Part) {
        let closing = std::mem::take(&mut *self.handles[part as usize].lock());
        drop(closing);
    }

    fn keep(self: &Arc<Self>, part: Part, file: Arc<dyn DiskFile>) -> Arc<dyn DiskFile> {
        let mut handle = self.handles[part as usize].lock();
        if let Some(opened_meanwhile) = &handle.file {
            return Arc::clone(opened_meanwhile);
        }
        *handle = Handle { file: Some(Arc::clone(&file)), used: true, header_checked: true };
        drop(handle);
        self.files.admit(self, part);
        file
    }
}
