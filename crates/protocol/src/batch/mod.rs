//! Record batches in message format 2: reading, checking, building and thinning them. The formats
//! before it are in [`old`].

mod aborts;
mod build;
mod check;
mod header;
mod marker;
mod mirrored;
mod named;
pub mod old;
mod origin;
mod record;
mod timing;
mod tree;

pub use aborts::Aborts;
pub use build::{BatchBuilder, gap_until};
pub use check::{CheckedBatch, Rules, Timestamps};
pub use header::{BatchHeader, ProducerStamp};
pub use marker::{Marker, Verdict};
pub use mirrored::{Mirrored, agrees};
pub use named::Publisher;
pub use origin::{ORIGIN_HEADER, Origin};
pub use record::{Header, Record, Records};
pub use timing::{DELIVER_AT_HEADER, ORDERING_KEY_HEADER, Timing};
use tree::ROOT_HEADER;
pub use tree::RootName;

use crate::{Compression, InflateError, crc32c};

/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch declares an impossible size of {0} bytes")]
    BadSize(i32),
    #[error("the batch is in message format {0}, where only format 2 may stand")]
    UnsupportedFormat(i8),
    #[error("the batch's checksum is {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("the batch is invalid: {0}")]
    Invalid(&'static str),
    #[error("the batch has {size} bytes, and the limit (max.message.bytes) is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error(transparent)]
    Inflate(#[from] InflateError),
    #[error("record {index} has no key, which a compacted topic needs")]
    MissingKey { index: u32 },
    #[error("record {index} has timestamp {timestamp}, outside the range {earliest} to {latest}")]
    TimestampOutOfRange { index: u32, timestamp: i64, earliest: i64, latest: i64 },
    #[error("record {index} has a header {header} that is not milliseconds as decimal text")]
    BadTiming { index: u32, header: &'static str },
    #[error(
        "record {index} has a header {ROOT_HEADER} that is not group:topic:partition:offset:delivery count"
    )]
    BadRoot { index: u32 },
}

/// One whole batch, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    bytes: &'a [u8],
}

impl<'a> Batch<'a> {
    /// The batch that `bytes` starts with. Its checksum is not looked at.
    pub fn first(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        Ok(Self { header, bytes: bytes.get(..header.size).ok_or(BatchError::Truncated)? })
    }

    /// Each batch in turn. A partial one at the end is left out, since a fetch may end in one.
    pub fn split(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<Self, BatchError>> {
        std::iter::from_fn(move || match Self::first(bytes) {
            Err(BatchError::Truncated) => None,
            next => {
                bytes = next.as_ref().map_or(&[], |batch| &bytes[batch.header.size..]);
                Some(next)
            }
        })
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn verify_checksum(&self) -> Result<(), BatchError> {
        let computed = crc32c(&[&self.bytes[header::CHECKSUM_FROM..]]);
        match self.header.checksum {
            stored if stored == computed => Ok(()),
            stored => Err(BatchError::Checksum { stored, computed }),
        }
    }

    /// Decompresses the records, to at most `max_bytes`.
    pub fn records(&self, max_bytes: usize) -> Result<Records<'a>, BatchError> {
        let plain =
            self.header.compression.inflate(&self.bytes[BatchHeader::BYTES..], max_bytes)?;
        Ok(Records::new(self.header, plain))
    }

    /// Appends to `out` this batch with only the records that `keep` accepts, and returns its
    /// header. Offsets, sequences and the offset range stay, even if no record does.
    pub fn retain(
        &self,
        max_bytes: usize,
        out: &mut Vec<u8>,
        mut keep: impl FnMut(&Record<'_>) -> bool,
    ) -> Result<BatchHeader, BatchError> {
        let mut header = BatchHeader { record_count: 0, ..self.header };
        let mut kept = Vec::new();
        let mut max_timestamp = None;
        for record in self.records(max_bytes)?.iter() {
            let record = record?;
            if keep(&record) {
                kept.extend_from_slice(record.encoded);
                header.record_count += 1;
                max_timestamp = max_timestamp.max(Some(record.timestamp));
            }
        }
        if header.record_count == self.header.record_count {
            out.extend_from_slice(self.bytes);
            return Ok(self.header);
        }
        match max_timestamp {
            Some(timestamp) => header.max_timestamp = timestamp,
            None => header.compression = Compression::None,
        }
        Ok(build::assemble(header, &kept, out))
    }
}
