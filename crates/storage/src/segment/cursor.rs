//! Walks the batches of a file through a window, so that small batches share a read.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use klamm_protocol::batch::{Batch, BatchError, BatchHeader};

use super::{Segment, padding};
use crate::disk::{DiskFile, OsFile};
use crate::error::{Context, Result, StorageError};
use crate::layout::Part;

/// Names the file in errors. A segment's path is worked out only then.
pub(super) enum Origin {
    Segment(Arc<Segment>),
    Path(PathBuf),
}

pub(crate) struct Cursor {
    file: Arc<dyn DiskFile>,
    origin: Origin,
    position: u64,
    /// No batch begins at or after this.
    stop: u64,
    /// No batch ends after this.
    limit: u64,
    window: Vec<u8>,
    window_at: u64,
    read_ahead: usize,
}

impl Segment {
    /// A cursor at the batch that starts at `position`, which stops at `limit`.
    pub(crate) fn cursor(
        self: &Arc<Self>,
        position: u64,
        limit: u64,
        read_ahead: usize,
    ) -> Result<Cursor> {
        let origin = Origin::Segment(Arc::clone(self));
        Ok(Cursor::new(self.open(Part::Data)?, origin, position, limit, read_ahead))
    }

    /// A cursor over whatever the file holds from `position` on.
    pub(crate) fn rest_from(self: &Arc<Self>, position: u64) -> Result<Cursor> {
        self.cursor(position, self.file_size()?, Cursor::SCANNING)?.without_padding()
    }
}

impl Cursor {
    /// Opens the file for reading only, and stops at `limit` or at its end.
    pub(crate) fn over(path: &Path, position: u64, limit: u64) -> Result<Self> {
        let file = OsFile::read_only(path).context("open", path)?;
        let (size, origin) = (file.size().context("measure", path)?, Origin::Path(path.into()));
        let cursor = Self::new(Arc::new(file), origin, position, limit.min(size), Self::SCANNING);
        if limit > size { cursor.without_padding() } else { Ok(cursor) }
    }

    /// Moves on to the next byte at which a batch could begin.
    pub(crate) fn seek_magic(&mut self) -> Result<()> {
        self.position += 1;
        while self.position + BatchHeader::BYTES as u64 <= self.limit {
            self.load(BatchHeader::BYTES)?;
            let rest = &self.loaded()[BatchHeader::MAGIC_AT..];
            let found = memchr::memchr(BatchHeader::MAGIC, rest);
            self.position += found.unwrap_or(rest.len()) as u64;
            if found.is_some() {
                return Ok(());
            }
        }
        self.finish();
        Ok(())
    }

    /// Covers the headers between two index entries in one read.
    pub(crate) const SEEKING: usize = 4096 + BatchHeader::BYTES;
    pub(crate) const SCANNING: usize = 256 << 10;

    pub(super) fn new(
        file: Arc<dyn DiskFile>,
        origin: Origin,
        position: u64,
        limit: u64,
        read_ahead: usize,
    ) -> Self {
        let (stop, window) = (limit, Vec::new());
        Self { file, origin, position, stop, limit, window, window_at: 0, read_ahead }
    }

    /// For a cursor whose limit is the end of its file. Where the padding starts is settled now, since
    /// a running broker goes on to overwrite it with batches that end past the limit.
    pub(super) fn without_padding(self) -> Result<Self> {
        let start = padding::start(&*self.file, self.position, self.limit);
        Ok(Self { stop: start.context_with("read", || self.path())?, ..self })
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// The header of the batch at the cursor, which lies wholly within the limit.
    pub(crate) fn header(&mut self) -> Result<Option<BatchHeader>> {
        if self.position >= self.stop {
            return Ok(None);
        }
        let left = self.limit - self.position;
        self.load(BatchHeader::BYTES.min(left as usize))?;
        match BatchHeader::parse(self.loaded()) {
            Ok(header) if header.size as u64 <= left => Ok(Some(header)),
            Ok(_) => Err(self.damaged(BatchError::Truncated)),
            Err(error) => Err(self.damaged(error)),
        }
    }

    /// Hands the batch at the cursor, its checksum verified, to `read`.
    pub(crate) fn with_batch<T>(
        &mut self,
        header: &BatchHeader,
        read: impl FnOnce(Batch<'_>) -> Result<T, BatchError>,
    ) -> Result<T> {
        self.load(header.size)?;
        Batch::first(self.loaded())
            .and_then(|batch| batch.verify_checksum().and_then(|()| read(batch)))
            .map_err(|error| self.damaged(error))
    }

    pub(crate) fn skip(&mut self, header: &BatchHeader) {
        self.position += header.size as u64;
    }

    pub(super) fn finish(&mut self) {
        self.position = self.limit;
    }

    /// Moves on to the first batch that `wanted` accepts, given its header and position.
    pub(crate) fn find(
        &mut self,
        mut wanted: impl FnMut(&BatchHeader, u64) -> bool,
    ) -> Result<Option<BatchHeader>> {
        while let Some(header) = self.header()? {
            if wanted(&header, self.position) {
                return Ok(Some(header));
            }
            self.skip(&header);
        }
        Ok(None)
    }

    pub(crate) fn damaged(&self, cause: impl ToString) -> StorageError {
        StorageError::damaged(self.path(), self.position, cause)
    }

    fn loaded(&self) -> &[u8] {
        self.window.get((self.position - self.window_at) as usize..).unwrap_or_default()
    }

    fn load(&mut self, bytes: usize) -> Result<()> {
        if self.loaded().len() >= bytes {
            return Ok(());
        }
        let wanted = (bytes.max(self.read_ahead) as u64).min(self.limit - self.position);
        self.window.resize(wanted as usize, 0);
        self.window_at = self.position;
        let read = self.file.read_exact_at(&mut self.window, self.position);
        read.inspect_err(|_| self.window.clear()).context_with("read", || self.path())
    }

    fn path(&self) -> PathBuf {
        match &self.origin {
            Origin::Segment(segment) => segment.path(Part::Data),
            Origin::Path(path) => path.clone(),
        }
    }
}
