//! The 16 bytes that open every stored file: what it is, its format version, and their checksum.

use std::path::PathBuf;

use klamm_protocol::crc32c;

use crate::disk::DiskFile;
use crate::error::{Context, Result, StorageError};

pub(crate) const HEADER_BYTES: u64 = 16;

#[derive(Clone, Copy)]
pub(crate) struct Format {
    magic: &'static [u8; 8],
    version: u32,
}

pub(crate) const SEGMENT: Format = Format { magic: b"KLAMMLOG", version: 1 };
pub(crate) const INDEX: Format = Format { magic: b"KLAMMIDX", version: 1 };
pub(crate) const JOURNAL: Format = Format { magic: b"KLAMMJNL", version: 1 };
pub(crate) const TIMES: Format = Format { magic: b"KLAMMTMS", version: 1 };
pub(crate) const MANIFEST: Format = Format { magic: b"KLAMMMFT", version: 1 };

impl Format {
    pub(crate) fn header(self) -> [u8; HEADER_BYTES as usize] {
        let mut header = [0; HEADER_BYTES as usize];
        header[..8].copy_from_slice(self.magic);
        header[8..12].copy_from_slice(&self.version.to_be_bytes());
        let checksum = crc32c(&[&header[..12]]);
        header[12..].copy_from_slice(&checksum.to_be_bytes());
        header
    }

    pub(crate) fn check(self, file: &dyn DiskFile, path: impl Fn() -> PathBuf) -> Result<()> {
        let mut header = [0; HEADER_BYTES as usize];
        match file.read_exact_at(&mut header, 0) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => header.fill(0),
            read => read.context_with("read", &path)?,
        }
        let found = u32::from_be_bytes([header[8], header[9], header[10], header[11]]);
        if header != (Self { version: found, ..self }).header() {
            let magic = self.magic.escape_ascii();
            return Err(StorageError::damaged(path(), 0, format!("it has no {magic} header")));
        }
        if found > self.version {
            return Err(StorageError::NewerFormat { path: path(), found, supported: self.version });
        }
        Ok(())
    }
}
