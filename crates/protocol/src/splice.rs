//! Encodes a response with holes where its records belong, so that they can go from file to socket
//! without passing through the encoder.

use std::ops::Range;
use std::sync::LazyLock;

use bytes::buf::UninitSlice;
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::Request;
use kafka_protocol::protocol::buf::ByteBufMut;

use crate::message::{EncodeError, framed, put_response};

/// Only its address and length are ever looked at, so its pages never become resident.
static PLACEHOLDER: LazyLock<&'static [u8]> = LazyLock::new(|| vec![0; Hole::MAX_BYTES].leak());

/// A run of bytes that the encoder left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    /// Where in the output the bytes belong.
    pub at: usize,
    pub len: usize,
}

impl Hole {
    pub const MAX_BYTES: usize = 256 << 20;

    /// A value for a `records` field that becomes a hole; `None` above [`Self::MAX_BYTES`].
    pub fn placeholder(len: usize) -> Option<Bytes> {
        PLACEHOLDER.get(..len).map(Bytes::from_static)
    }
}

/// Like `encode_response`, and returns one hole for each non-empty placeholder, in order.
pub fn encode_response_with_holes<R: Request>(
    out: &mut BytesMut,
    correlation_id: i32,
    version: i16,
    response: &R::Response,
) -> Result<Vec<Hole>, EncodeError> {
    let mut holes = Vec::new();
    framed(out, |out| {
        let mut splicer = Splicer { out, holes: &mut holes, placeholder: &PLACEHOLDER };
        put_response::<R>(&mut splicer, correlation_id, version, response)?;
        Ok(holes.iter().map(|hole| hole.len).sum())
    })?;
    Ok(holes)
}

/// Relies on the encoder handing each byte field to `put_slice` whole; a test pins that.
struct Splicer<'a> {
    out: &'a mut BytesMut,
    holes: &'a mut Vec<Hole>,
    placeholder: &'static [u8],
}

#[expect(unsafe_code, reason = "BufMut is an unsafe trait")]
// SAFETY: every method that the contract covers is forwarded to `BytesMut`, which keeps it.
unsafe impl BufMut for Splicer<'_> {
    fn remaining_mut(&self) -> usize {
        self.out.remaining_mut()
    }

    unsafe fn advance_mut(&mut self, count: usize) {
        // SAFETY: the caller initialised that much of the chunk, which is `out`'s own.
        unsafe { self.out.advance_mut(count) }
    }

    fn chunk_mut(&mut self) -> &mut UninitSlice {
        self.out.chunk_mut()
    }

    fn put_slice(&mut self, bytes: &[u8]) {
        if bytes.as_ptr() == self.placeholder.as_ptr() && !bytes.is_empty() {
            self.holes.push(Hole { at: self.out.len(), len: bytes.len() });
        } else {
            self.out.put_slice(bytes);
        }
    }
}

impl ByteBufMut for Splicer<'_> {
    fn offset(&self) -> usize {
        self.out.offset()
    }

    fn seek(&mut self, offset: usize) {
        self.out.seek(offset);
    }

    fn range(&mut self, range: Range<usize>) -> &mut [u8] {
        self.out.range(range)
    }
}
