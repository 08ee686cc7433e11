//! The bytes of a journal file: a header, then entries.

use bytes::{Buf, BufMut};
use klamm_protocol::{Offset, PartitionId, TopicId, crc32c};
use uuid::Uuid;

use super::Mark;
use crate::format;
use crate::layout::Branch;

#[derive(Clone, Copy)]
pub(super) struct FileHeader {
    pub(super) generation: u64,
    /// Opens every entry. A recycled file is full of old entries and of users' bytes, and none of
    /// them can hold a number that was drawn afterwards.
    pub(super) salt: [u8; 8],
    /// Where the durable part of the journal ended when this file was begun.
    pub(super) previous: Mark,
}

/// With a payload it repeats batches; without one it vouches for a log up to `end`.
#[derive(Clone, Copy)]
pub(super) struct EntryHeader {
    pub(super) partition: PartitionId,
    pub(super) branch: Branch,
    pub(super) end: Offset,
    pub(super) segment_base: Offset,
    pub(super) position: u64,
}

pub(super) struct Decoded<'a> {
    pub(super) header: EntryHeader,
    /// How much of this file was durable when the entry was written.
    pub(super) synced_before: u64,
    pub(super) payload: &'a [u8],
}

impl FileHeader {
    pub(super) const BYTES: u64 = format::HEADER_BYTES + 36;

    pub(super) fn new(generation: u64, previous: Mark) -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self { generation, salt: (high ^ low).to_be_bytes(), previous }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_slice(&format::JOURNAL.header());
        out.put_u64(self.generation);
        out.put_slice(&self.salt);
        out.put_u64(self.previous.generation);
        out.put_u64(self.previous.position);
        out.put_u32(crc32c(&[&out[start..]]));
    }

    pub(super) fn decode(bytes: &[u8; Self::BYTES as usize]) -> Option<Self> {
        let checksum = crc32c(&[&bytes[..bytes.len() - 4]]);
        let mut fields = &bytes[format::HEADER_BYTES as usize..];
        let header = Self {
            generation: fields.get_u64(),
            salt: fields.get_u64().to_be_bytes(),
            previous: Mark { generation: fields.get_u64(), position: fields.get_u64() },
        };
        (fields.get_u32() == checksum).then_some(header)
    }
}

impl EntryHeader {
    pub(super) const BYTES: usize = 68;
    /// The salt and the checksum come first.
    const CHECKED_FROM: usize = 12;

    pub(super) fn encode(
        &self,
        file: &FileHeader,
        synced_before: u64,
        payload: [&[u8]; 2],
        out: &mut Vec<u8>,
    ) {
        out.put_slice(&file.salt);
        out.put_u32(0);
        let checked = out.len();
        out.put_u32((payload[0].len() + payload[1].len()) as u32);
        out.put_u32(synced_before as u32);
        out.put_u128(self.partition.topic.uuid().as_u128());
        out.put_i32(self.partition.index);
        out.put_u32(self.branch.0);
        out.put_i64(self.end.get());
        out.put_i64(self.segment_base.get());
        out.put_u64(self.position);
        payload.iter().for_each(|part| out.extend_from_slice(part));
        let checksum = entry_checksum(file, &out[checked..]);
        out[checked - 4..checked].copy_from_slice(&checksum.to_be_bytes());
    }

    /// The entry that `bytes` start with, if it is whole and of this generation.
    pub(super) fn decode<'a>(file: &FileHeader, bytes: &'a [u8]) -> Option<Decoded<'a>> {
        let mut fields = bytes.get(..Self::BYTES)?.strip_prefix(&file.salt)?;
        let checksum = fields.get_u32();
        let entry = bytes.get(..Self::BYTES + fields.get_u32() as usize)?;
        let synced_before = fields.get_u32().into();
        let topic = TopicId::new(Uuid::from_u128(fields.get_u128()))?;
        let header = Self {
            partition: PartitionId { topic, index: fields.get_i32() },
            branch: Branch(fields.get_u32()),
            end: Offset::new(fields.get_i64())?,
            segment_base: Offset::new(fields.get_i64())?,
            position: fields.get_u64(),
        };
        (checksum == entry_checksum(file, &entry[Self::CHECKED_FROM..])).then_some(Decoded {
            header,
            synced_before,
            payload: &entry[Self::BYTES..],
        })
    }
}

fn entry_checksum(file: &FileHeader, checked: &[u8]) -> u32 {
    crc32c(&[checked]) ^ file.generation as u32
}
