//! The 61 bytes that open a batch.

use bytes::{Buf, BufMut};

use super::BatchError;
use crate::{Compression, LeaderEpoch, Offset, ProducerId, crc32c};

/// The base offset and the length, which does not count them.
const PREFIX_BYTES: usize = 12;
/// The base offset and the leader epoch lie before this, so the broker can set them for free.
pub(super) const CHECKSUM_FROM: usize = 21;

const CODEC_MASK: u16 = 0x07;
const APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;

/// Who wrote a batch, for idempotence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerStamp {
    pub id: ProducerId,
    pub epoch: i16,
    pub base_sequence: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, this header included.
    pub size: usize,
    pub leader_epoch: Option<LeaderEpoch>,
    pub checksum: u32,
    pub compression: Compression,
    pub last_offset_delta: u32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub record_count: u32,
    // Kept as they came, so that encoding gives back the bytes that the checksum covers.
    pub(super) flags: u16,
    pub(super) producer: (i64, i16, i32),
}

impl BatchHeader {
    pub const BYTES: usize = 61;
    /// The number of this format, and where every format has its own.
    pub const MAGIC: u8 = 2;
    pub const MAGIC_AT: usize = 16;

    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats have a shorter header, with the magic in the same place.
        let magic = *bytes.get(Self::MAGIC_AT).ok_or(BatchError::Truncated)? as i8;
        if magic != Self::MAGIC as i8 {
            return Err(BatchError::UnsupportedFormat(magic));
        }
        let mut fields = bytes.get(..Self::BYTES).ok_or(BatchError::Truncated)?;
        let base_offset =
            Offset::new(fields.get_i64()).ok_or(BatchError::Invalid("a negative base offset"))?;
        let length = fields.get_i32();
        if length < (Self::BYTES - PREFIX_BYTES) as i32 {
            return Err(BatchError::BadSize(length));
        }
        let leader_epoch = LeaderEpoch::new(fields.get_i32());
        fields.advance(1);
        let checksum = fields.get_u32();
        let attributes = fields.get_u16();
        let compression = Compression::ALL.get(usize::from(attributes & CODEC_MASK));
        let count = |raw: i32| u32::try_from(raw).or(Err(BatchError::Invalid("a negative count")));
        Ok(Self {
            base_offset,
            size: PREFIX_BYTES + length as usize,
            leader_epoch,
            checksum,
            compression: *compression.ok_or(BatchError::Invalid("an unknown codec"))?,
            flags: attributes & !CODEC_MASK,
            last_offset_delta: count(fields.get_i32())?,
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer: (fields.get_i64(), fields.get_i16(), fields.get_i32()),
            record_count: count(fields.get_i32())?,
        })
    }

    pub fn encode(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let mut out = &mut bytes[..];
        out.put_i64(self.base_offset.get());
        out.put_u32((self.size - PREFIX_BYTES) as u32);
        out.put_i32(LeaderEpoch::or_minus_one(self.leader_epoch));
        out.put_u8(Self::MAGIC);
        out.put_u32(self.checksum);
        out.put_u16(self.flags | self.compression as u16);
        out.put_u32(self.last_offset_delta);
        out.put_i64(self.base_timestamp);
        out.put_i64(self.max_timestamp);
        out.put_i64(self.producer.0);
        out.put_i16(self.producer.1);
        out.put_i32(self.producer.2);
        out.put_u32(self.record_count);
        bytes
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + self.last_offset_delta
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    pub fn producer(&self) -> Option<ProducerStamp> {
        let (id, epoch, base_sequence) = self.producer;
        ProducerId::new(id).map(|id| ProducerStamp { id, epoch, base_sequence })
    }

    /// Whether every record has the broker's time, `max_timestamp`, in place of its own.
    pub fn has_append_time(&self) -> bool {
        self.flags & APPEND_TIME != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.flags & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.flags & CONTROL != 0
    }

    pub(super) fn set_transactional(&mut self) {
        self.flags |= TRANSACTIONAL;
    }

    pub(super) fn set_control(&mut self) {
        self.flags |= CONTROL;
    }

    pub(super) fn clear_append_time(&mut self) {
        self.flags &= !APPEND_TIME;
    }

    pub(super) fn set_append_time(&mut self, now_ms: i64) {
        self.flags |= APPEND_TIME;
        self.max_timestamp = now_ms;
    }

    /// Makes the size and the checksum those of this header followed by `body`.
    pub(super) fn seal(&mut self, body: &[u8]) {
        self.size = Self::BYTES + body.len();
        self.checksum = crc32c(&[&self.encode()[CHECKSUM_FROM..], body]);
    }
}
