//! The seam between logs and the file system. Tests put a disk that fails and forgets behind it.

mod linux;
mod os;

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

pub(crate) use linux::release_free_memory;
pub(crate) use os::OsFile;
pub use os::{OsDisk, OsDiskOptions};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    Existing,
    /// Keeps what the file holds, if it exists.
    Create,
    /// Leaves the file empty.
    Replace,
}

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>>;
    /// Succeeds if the folder exists.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn remove_dir_all(&self, path: &Path) -> io::Result<()>;
    /// Makes the folder's names durable.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// Makes every file and name durable in one call, or `None` where there is no such call.
    fn sync_everything(&self) -> Option<io::Result<()>>;
    fn free_bytes(&self) -> io::Result<u64>;
}

pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_exact_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()>;
    /// Writes the parts one after another. A failure may leave some of them written.
    fn write_all_at(&self, parts: &mut [IoSlice<'_>], at: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Grows the file to `size`, with blocks that later writes cannot run out of.
    fn allocate(&self, size: u64) -> io::Result<()>;
    /// A failure may have dropped the dirty pages: take the log offline rather than retry.
    fn sync(&self) -> io::Result<()>;
    /// Copies bytes to a socket inside the kernel, or `None` where there is no such call.
    fn send(&self, _to: BorrowedFd<'_>, _at: u64, _len: usize) -> Option<io::Result<usize>> {
        None
    }
}

/// Removing what is already gone is a success.
pub(crate) fn or_gone(removal: io::Result<()>) -> io::Result<()> {
    removal
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
