//! Message formats 0 and 1, which clients from before Kafka 0.11 write and read.
//!
//! A *message set* is messages end to end. A compressed message is a *wrapper*, whose value is a
//! message set. Logs hold only batches, so sets are converted on the way in and on the way out.

mod downgrade;
mod upgrade;

use bytes::{Buf, BufMut};
pub use downgrade::{DowngradeError, MessageSet};
use twox_hash::XxHash32;
pub use upgrade::as_batches;
pub(super) use upgrade::take_as_batch;

use super::{BatchError, BatchHeader, NO_TIMESTAMP};
use crate::Compression;

/// The offset and the size, which does not count them.
const PREFIX_BYTES: usize = 12;
const CODEC_MASK: u8 = 0x07;
const APPEND_TIME: u8 = 0x08;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OldFormat {
    V0,
    /// Adds timestamps (KIP-32), and counts a wrapper's offsets from its first (KIP-31).
    V1,
}

impl OldFormat {
    /// The format of the message that `bytes` start with, unless that is a batch or nothing.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        [Self::V0, Self::V1].get(usize::from(*bytes.get(BatchHeader::MAGIC_AT)?)).copied()
    }

    /// What a Produce or a Fetch of this version carries, given the first version with batches.
    pub fn for_version(version: i16, first_with_batches: i16) -> Option<Self> {
        // Both APIs came to format 1 in version 2.
        (version < first_with_batches).then_some(if version < 2 { Self::V0 } else { Self::V1 })
    }
}

#[derive(Clone, Copy)]
struct Message<'a> {
    offset: i64,
    format: OldFormat,
    compression: Compression,
    has_append_time: bool,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    /// Checks the message that `set` starts with, and takes it off.
    fn take(set: &mut &'a [u8]) -> Result<Self, BatchError> {
        let format = OldFormat::of(set);
        let (mut prefix, rest) = set.split_at_checked(PREFIX_BYTES).ok_or(BatchError::Truncated)?;
        let (offset, size) = (prefix.get_i64(), prefix.get_i32());
        // The smallest message has a checksum, a magic, attributes and two nulls.
        let length = usize::try_from(size).ok().filter(|&length| length >= 14);
        let length = length.ok_or(BatchError::BadSize(size))?;
        let (mut body, rest) = rest.split_at_checked(length).ok_or(BatchError::Truncated)?;
        let format = format.ok_or(BatchError::Invalid("its messages differ in format"))?;
        let (stored, computed) = (body.get_u32(), crc_fast::crc32_iso_hdlc(body));
        if stored != computed {
            return Err(BatchError::Checksum { stored, computed });
        }
        *set = rest;
        Self::parse(offset, format, &body[1..])
    }

    fn parse(offset: i64, format: OldFormat, mut body: &'a [u8]) -> Result<Self, BatchError> {
        const MALFORMED: BatchError = BatchError::Invalid("a message is malformed");
        let attributes = body.get_u8();
        let compression = Compression::ALL.get(usize::from(attributes & CODEC_MASK)).copied();
        let compression = compression.filter(|&codec| codec != Compression::Zstd);
        let compression =
            compression.ok_or(BatchError::Invalid("a codec that its format lacks"))?;
        let (has_append_time, timestamp) = match format {
            OldFormat::V0 => (false, NO_TIMESTAMP),
            OldFormat::V1 => (attributes & APPEND_TIME != 0, body.get_i64()),
        };
        let mut field = || match body.try_get_i32().or(Err(MALFORMED))? {
            -1 => Ok(None),
            length => body.split_off(..length.cast_unsigned() as usize).map(Some).ok_or(MALFORMED),
        };
        let (key, value) = (field()?, field()?);
        let message = Self { offset, format, compression, has_append_time, timestamp, key, value };
        body.is_empty().then_some(message).ok_or(MALFORMED)
    }

    fn put(&self, out: &mut Vec<u8>) {
        out.put_i64(self.offset);
        let size_at = out.len();
        // The size and the checksum, which are known at the end.
        out.put_u64(0);
        let checked_from = out.len();
        out.put_u8(self.format as u8);
        if self.format == OldFormat::V0 {
            out.put_u8(self.compression as u8);
        } else {
            out.put_u8(self.compression as u8 | if self.has_append_time { APPEND_TIME } else { 0 });
            out.put_i64(self.timestamp);
        }
        for field in [self.key, self.value] {
            out.put_i32(field.map_or(-1, |bytes| bytes.len() as i32));
            out.put_slice(field.unwrap_or_default());
        }
        let (head, checked) = out.split_at_mut(checked_from);
        let mut head = &mut head[size_at..];
        head.put_u32(checked.len() as u32 + 4);
        head.put_u32(crc_fast::crc32_iso_hdlc(checked));
    }
}

/// Sets an lz4 frame's header checksum as a format has it. Format 0 counts the frame's magic
/// number in, by a mistake that its readers insist on (KIP-57).
fn set_lz4_header_checksum(frame: &mut [u8], format: OldFormat) {
    const FLAGS_AT: usize = 4;
    const HAS_CONTENT_SIZE: u8 = 0x08;
    let has_size = frame.get(FLAGS_AT).is_some_and(|flags| flags & HAS_CONTENT_SIZE != 0);
    let header_bytes = FLAGS_AT + 2 + if has_size { 8 } else { 0 };
    if let Some((header, [checksum, ..])) = frame.split_at_mut_checked(header_bytes) {
        let covered = if format == OldFormat::V0 { header } else { &header[FLAGS_AT..] };
        *checksum = (XxHash32::oneshot(0, covered) >> 8) as u8;
    }
}
