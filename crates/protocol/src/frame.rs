//! Cuts a byte stream into size-prefixed frames.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::codec::Decoder;

const PREFIX_BYTES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame declares {declared} bytes, and the limit is {limit}")]
    BadSize { declared: i32, limit: usize },
    #[error("the peer seems to speak {0}, not this listener's protocol in plain text")]
    Foreign(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Yields each frame without its prefix. It never reserves memory on the word of a prefix: the
/// buffer grows only as its owner sees fit.
#[derive(Clone, Copy, Debug)]
pub struct FrameCodec {
    limit: usize,
}

impl FrameCodec {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self { limit: max_frame_bytes }
    }

    /// The size, prefix included, of the frame that `buffer` starts with, once that is known.
    pub fn frame_bytes(&self, buffer: &[u8]) -> Result<Option<usize>, FrameError> {
        let Some(prefix) = buffer.first_chunk::<PREFIX_BYTES>() else {
            return Ok(None);
        };
        let declared = i32::from_be_bytes(*prefix);
        match (usize::try_from(declared), prefix) {
            (Ok(size), _) if size <= self.limit => Ok(Some(PREFIX_BYTES + size)),
            (_, [0x15 | 0x16, 3, ..]) => Err(FrameError::Foreign("TLS")),
            (_, b"GET " | b"POST" | b"HEAD" | b"HTTP") => Err(FrameError::Foreign("HTTP")),
            _ => Err(FrameError::BadSize { declared, limit: self.limit }),
        }
    }
}

impl Decoder for FrameCodec {
    type Item = Bytes;
    type Error = FrameError;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Bytes>, FrameError> {
        Ok(self.frame_bytes(buffer)?.filter(|&size| size <= buffer.len()).map(|size| {
            buffer.advance(PREFIX_BYTES);
            buffer.split_to(size - PREFIX_BYTES).freeze()
        }))
    }
}
