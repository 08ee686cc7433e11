//! The real disk.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::linux::Linux;
use super::{Disk, DiskFile, OpenMode};

#[derive(Clone, Copy, Debug, Default)]
pub struct OsDiskOptions {
    /// Use only the calls that macOS has too.
    pub portable: bool,
    /// For data that nobody needs after a power cut.
    pub skip_syncs: bool,
}

pub struct OsDisk {
    /// Open from the start, since `syncfs` reports only the failures that came after the open.
    root: File,
    linux: Linux,
    skip_syncs: bool,
}

impl OsDisk {
    /// The disk that holds the existing folder `root`.
    pub fn new(root: &Path, options: OsDiskOptions) -> io::Result<Self> {
        let linux = Linux { enabled: !options.portable };
        Ok(Self { root: File::open(root)?, linux, skip_syncs: options.skip_syncs })
    }
}

impl Disk for OsDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(mode != OpenMode::Existing)
            .truncate(mode == OpenMode::Replace)
            .open(path)?;
        Ok(Arc::new(OsFile { file, linux: self.linux, skip_syncs: self.skip_syncs }))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        if self.skip_syncs { Ok(()) } else { File::open(path)?.sync_all() }
    }

    fn sync_everything(&self) -> Option<io::Result<()>> {
        if self.skip_syncs { Some(Ok(())) } else { self.linux.sync_file_system(&self.root) }
    }

    fn free_bytes(&self) -> io::Result<u64> {
        let space = rustix::fs::fstatvfs(&self.root)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }
}

pub(crate) struct OsFile {
    file: File,
    linux: Linux,
    skip_syncs: bool,
}

impl OsFile {
    pub(crate) fn read_only(path: &Path) -> io::Result<Self> {
        Ok(Self { file: File::open(path)?, linux: Linux { enabled: false }, skip_syncs: true })
    }
}

impl DiskFile for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_exact_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, at)
    }

    fn write_all_at(&self, mut parts: &mut [IoSlice<'_>], mut at: u64) -> io::Result<()> {
        if let Some(written) = self.linux.write_vectored(&self.file, parts, at).transpose()? {
            IoSlice::advance_slices(&mut parts, written);
            at += written as u64;
        }
        for part in parts {
            self.file.write_all_at(part, at)?;
            at += part.len() as u64;
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match self.linux.allocate(&self.file, size) {
            Some(Err(error)) if error.kind() == io::ErrorKind::Unsupported => {}
            Some(outcome) => return outcome,
            None => {}
        }
        let zeros = vec![0; 256 << 10];
        for at in (self.size()?..size).step_by(zeros.len()) {
            self.file.write_all_at(&zeros[..zeros.len().min((size - at) as usize)], at)?;
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.skip_syncs {
            return Ok(());
        }
        // Linux keeps pages that it failed to write, marked clean. The next recovery must not
        // take them for what the disk holds.
        self.file.sync_data().inspect_err(|_| drop(self.linux.drop_cached_pages(&self.file)))
    }

    fn send(&self, to: BorrowedFd<'_>, at: u64, len: usize) -> Option<io::Result<usize>> {
        self.linux.send_file(&self.file, to, at, len)
    }
}
