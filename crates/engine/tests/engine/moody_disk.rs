//! The real disk, behind two switches.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use klamm_storage::disk::{Disk, DiskFile, OpenMode, OsDisk, OsDiskOptions};
use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct Mood {
    pub(crate) refuses_writes: AtomicBool,
    /// Counts the syncs that have begun.
    pub(crate) syncs: AtomicUsize,
    pub(crate) synced: Mutex<Vec<PathBuf>>,
    is_stalled: Mutex<bool>,
    resumed: Condvar,
}

impl Mood {
    /// Syncs hang until the result is dropped.
    pub(crate) fn stall(&self) -> Stall<'_> {
        *self.is_stalled.lock() = true;
        Stall(self)
    }
}

pub(crate) struct Stall<'a>(&'a Mood);

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        *self.0.is_stalled.lock() = false;
        self.0.resumed.notify_all();
    }
}

pub(crate) struct Moody<T>(T, Arc<Mood>, PathBuf);

impl Moody<OsDisk> {
    pub(crate) fn new(root: &Path, mood: &Arc<Mood>) -> Self {
        let options = OsDiskOptions { portable: true, skip_syncs: true };
        Self(OsDisk::new(root, options).unwrap(), Arc::clone(mood), root.into())
    }
}

impl Disk for Moody<OsDisk> {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>> {
        Ok(Arc::new(Moody(self.0.open(path, mode)?, Arc::clone(&self.1), path.into())))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.create_dir(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.0.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.0.remove_dir_all(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.0.sync_dir(path)
    }

    fn sync_everything(&self) -> Option<io::Result<()>> {
        None
    }

    fn free_bytes(&self) -> io::Result<u64> {
        self.0.free_bytes()
    }
}

impl DiskFile for Moody<Arc<dyn DiskFile>> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_exact_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, at)
    }

    fn write_all_at(&self, parts: &mut [IoSlice<'_>], at: u64) -> io::Result<()> {
        if self.1.refuses_writes.load(SeqCst) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write_all_at(parts, at)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.0.allocate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.1.syncs.fetch_add(1, SeqCst);
        self.1.resumed.wait_while(&mut self.1.is_stalled.lock(), |is_stalled| *is_stalled);
        self.1.synced.lock().push(self.2.clone());
        self.0.sync()
    }
}
