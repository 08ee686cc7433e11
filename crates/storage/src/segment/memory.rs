//! What a memory log's segment has in place of a file. It goes with its last reader.

use std::io::{self, IoSlice};

use parking_lot::RwLock;

use crate::disk::DiskFile;

#[derive(Default)]
pub(super) struct MemoryFile(RwLock<Vec<u8>>);

impl MemoryFile {
    pub(super) fn shrink_to_fit(&self) {
        self.0.write().shrink_to_fit();
    }
}

impl DiskFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.read().len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        io::Read::read_exact(&mut self.0.read().get(at as usize..).unwrap_or_default(), buffer)
    }

    /// A segment is only ever written at its end.
    fn write_all_at(&self, parts: &mut [IoSlice<'_>], at: u64) -> io::Result<()> {
        let mut bytes = self.0.write();
        bytes.resize(at as usize, 0);
        bytes.reserve(parts.iter().map(|part| part.len()).sum());
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.write_all_at(&mut [], size)
    }

    fn allocate(&self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
