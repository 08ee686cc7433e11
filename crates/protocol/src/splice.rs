//! Encodes a response with holes where its records belong, so that they can go from file to socket
//! without passing through the encoder.

use std::ops::Range;
use std::sync::OnceLock;

use bytes::buf::UninitSlice;
use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::Request;
use kafka_protocol::protocol::buf::ByteBufMut;

use crate::message::{EncodeError, framed, put_response};

/// Zeros that stand in for records. Only their address and length are ever looked at, so their
/// pages never become resident. The one at index `n` has `1 << n` bytes, and is made on first use.
static PLACEHOLDERS: [OnceLock<&'static [u8]>; 32] = [const { OnceLock::new() }; 32];

fn size_class(len: usize) -> usize {
    len.max(1 << 20).next_power_of_two().ilog2() as usize
}

/// A run of bytes that the encoder left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    /// Where in the output the bytes belong.
    pub at: usize,
    pub len: usize,
}

impl Hole {
    /// A value for a `records` field that becomes a hole. Like any field, it is at most 2 GiB.
    pub fn placeholder(len: usize) -> Bytes {
        let class = size_class(len);
        Bytes::from_static(&PLACEHOLDERS[class].get_or_init(|| vec![0; 1 << class].leak())[..len])
    }
}

/// Like `encode_response`, and returns one hole for each non-empty placeholder, in order. The
/// versions that Kafka 4 removed cannot have placeholders.
pub fn encode_response_with_holes<R: Request>(
    out: &mut BytesMut,
    correlation_id: i32,
    version: i16,
    response: &R::Response,
) -> Result<Vec<Hole>, EncodeError> {
    let mut holes = Vec::new();
    framed(out, |out| {
        let mut splicer = Splicer { out, holes: &mut holes };
        put_response::<R>(&mut splicer, correlation_id, version, response)?;
        Ok(holes.iter().map(|hole| hole.len).sum())
    })?;
    Ok(holes)
}

/// Relies on the encoder handing each byte field to `put_slice` whole; a test pins that.
struct Splicer<'a> {
    out: &'a mut BytesMut,
    holes: &'a mut Vec<Hole>,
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
        let placeholder = PLACEHOLDERS.get(size_class(bytes.len())).and_then(OnceLock::get);
        if !bytes.is_empty() && placeholder.is_some_and(|zeros| zeros.as_ptr() == bytes.as_ptr()) {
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
