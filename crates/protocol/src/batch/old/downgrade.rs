//! Turns batches into messages. As in Kafka 3.9, headers and control batches are left out, and zstd
//! is refused.

use super::{Message, OldFormat, set_lz4_header_checksum};
use crate::batch::{Batch, BatchError, NO_TIMESTAMP, Record};
use crate::{Compression, Offset};

/// A larger batch becomes several wrappers, so that a set can end inside it.
const WRAPPER_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DowngradeError {
    #[error("the message formats from before Kafka 0.11 have no zstd")]
    Zstd,
    #[error(transparent)]
    Batch(#[from] BatchError),
}

/// Whole messages up to a size. The first is taken whatever its size.
pub struct MessageSet {
    format: OldFormat,
    max_bytes: usize,
    bytes: Vec<u8>,
    is_full: bool,
}

/// Messages that wait to be compressed together.
struct Wrapped {
    plain: Vec<u8>,
    first: i64,
    last: i64,
    max_timestamp: i64,
}

impl MessageSet {
    pub fn new(format: OldFormat, max_bytes: usize) -> Self {
        Self { format, max_bytes, bytes: Vec::new(), is_full: false }
    }

    /// Whether a message has been left out for lack of room. No later one is taken.
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }

    /// Adds the records at or after `from`, as far as they fit, in the batch's codec.
    pub fn add(&mut self, batch: &Batch<'_>, from: Offset) -> Result<(), DowngradeError> {
        if batch.header.is_control() || batch.header.record_count == 0 {
            return Ok(());
        }
        if batch.header.compression == Compression::Zstd {
            return Err(DowngradeError::Zstd);
        }
        // Messages get checksums of their own, which would vouch for any damage.
        batch.verify_checksum()?;
        let records = batch.records(usize::MAX)?;
        let wrapper_bytes = WRAPPER_BYTES.min(self.max_bytes / 2);
        let mut wrapped = None;
        for record in records.iter() {
            let record = record?;
            if self.is_full {
                return Ok(());
            } else if record.offset < from {
                continue;
            } else if batch.header.compression == Compression::None {
                self.offer(self.message(batch, &record));
                continue;
            }
            let size = record.encoded.len();
            if let Some(full) =
                wrapped.take_if(|w: &mut Wrapped| w.plain.len() + size > wrapper_bytes)
            {
                self.wrap(batch, full);
            }
            wrapped
                .get_or_insert_with(|| Wrapped::new(record.offset.get()))
                .add(self.message(batch, &record));
        }
        wrapped.into_iter().for_each(|last| self.wrap(batch, last));
        Ok(())
    }

    fn message<'a>(&self, batch: &Batch<'_>, record: &Record<'a>) -> Message<'a> {
        Message {
            offset: record.offset.get(),
            format: self.format,
            compression: Compression::None,
            has_append_time: batch.header.has_append_time(),
            timestamp: record.timestamp,
            key: record.key,
            value: record.value,
        }
    }

    fn wrap(&mut self, batch: &Batch<'_>, wrapped: Wrapped) {
        let (compression, mut packed) = (batch.header.compression, Vec::new());
        compression.compress(&wrapped.plain, &mut packed);
        if compression == Compression::Lz4 {
            set_lz4_header_checksum(&mut packed, self.format);
        }
        self.offer(Message {
            offset: wrapped.last,
            format: self.format,
            compression,
            has_append_time: batch.header.has_append_time(),
            timestamp: wrapped.max_timestamp,
            key: None,
            value: Some(&packed),
        });
    }

    fn offer(&mut self, message: Message<'_>) {
        let before = self.bytes.len();
        message.put(&mut self.bytes);
        self.is_full |= before > 0 && self.bytes.len() > self.max_bytes;
        if self.is_full {
            self.bytes.truncate(before);
        }
    }
}

impl Wrapped {
    fn new(first: i64) -> Self {
        Self { plain: Vec::new(), first, last: first, max_timestamp: NO_TIMESTAMP }
    }

    fn add(&mut self, mut message: Message<'_>) {
        self.last = message.offset;
        self.max_timestamp = self.max_timestamp.max(message.timestamp);
        if message.format == OldFormat::V1 {
            message.offset -= self.first;
        }
        message.put(&mut self.plain);
    }
}
