//! Batches that have been located, but not yet read.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::Segment;
use crate::error::{Context, Result};
use crate::layout::Part;

/// A run of bytes in a segment. It holds no open file, but keeps the segment from being deleted.
#[derive(Clone)]
pub struct Slice {
    pub(crate) segment: Arc<Segment>,
    pub(crate) position: u64,
    pub(crate) len: usize,
}

impl Slice {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Moves the first bytes, at most `max_bytes` of them, to the end of `out`.
    pub fn read_into(&mut self, out: &mut Vec<u8>, max_bytes: usize) -> Result<()> {
        let file = self.segment.open(Part::Data)?;
        let (start, bytes) = (out.len(), self.len.min(max_bytes));
        out.resize(start + bytes, 0);
        file.read_exact_at(&mut out[start..], self.position)
            .inspect_err(|_| out.truncate(start))
            .context_with("read", || self.segment.path(Part::Data))?;
        self.advance(bytes);
        Ok(())
    }

    /// Moves as many bytes as the socket takes, without copying them. `None` if the platform
    /// cannot. It may wait for the disk.
    pub fn send(&mut self, socket: BorrowedFd<'_>) -> Option<io::Result<()>> {
        let sent = match self.segment.open(Part::Data) {
            Ok(file) => file.send(socket, self.position, self.len)?,
            Err(error) => Err(io::Error::other(error)),
        };
        Some(sent.and_then(|bytes| {
            self.advance(bytes);
            if bytes == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
        }))
    }

    fn advance(&mut self, bytes: usize) {
        self.position += bytes as u64;
        self.len -= bytes;
    }
}
