//! Reads one segment file with no store around it.

use std::path::Path;
use std::sync::Arc;

use klamm_protocol::batch::{Batch, BatchError};

use super::cursor::{Cursor, Origin};
use crate::disk::{DiskFile, OsFile};
use crate::error::{Context, Result};
use crate::format::{self, HEADER_BYTES};

pub struct SegmentReader(Cursor);

impl SegmentReader {
    /// Opens the file for reading only, so a broker may be running.
    pub fn open(path: &Path) -> Result<Self> {
        let file = OsFile::read_only(path).context("open", path)?;
        format::SEGMENT.check(&file, || path.to_owned())?;
        let size = file.size().context("measure", path)?;
        let origin = Origin::Path(path.to_owned());
        let cursor = Cursor::new(Arc::new(file), origin, HEADER_BYTES, size, Cursor::SCANNING);
        cursor.without_padding().map(Self)
    }

    /// Hands the next batch, its checksum verified, to `read` with its position in the file.
    /// After an error in a batch whose header could be read, the next call goes on behind it.
    pub fn next_batch<T>(
        &mut self,
        read: impl FnOnce(u64, Batch<'_>) -> Result<T, BatchError>,
    ) -> Option<Result<T>> {
        let header = match self.0.header().transpose()? {
            Ok(header) => header,
            Err(error) => {
                self.0.finish();
                return Some(Err(error));
            }
        };
        let position = self.0.position();
        let outcome = self.0.with_batch(&header, |batch| read(position, batch));
        self.0.skip(&header);
        Some(outcome)
    }
}
