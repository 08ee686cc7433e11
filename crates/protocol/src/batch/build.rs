//! Builds batches out of records.

use bytes::Bytes;

use super::{BatchHeader, CheckedBatch, Header, NO_TIMESTAMP, ProducerStamp};
use crate::{Compression, LeaderEpoch, Offset, ProducerId};

/// Collects records into one batch with base offset 0.
#[derive(Clone, Debug, Default)]
pub struct BatchBuilder {
    records: Vec<u8>,
    count: u32,
    pub(super) base_timestamp: i64,
    max_timestamp: i64,
}

impl BatchBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { records: Vec::with_capacity(bytes), ..Self::default() }
    }

    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        self.push_at(self.count, timestamp, key, value, headers);
    }

    pub(super) fn push_at(
        &mut self,
        offset_delta: u32,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, NO_TIMESTAMP);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        let numbers = [timestamp.wrapping_sub(self.base_timestamp), offset_delta.into()];
        let header_fields = || headers.iter().flat_map(|&(name, value)| [Some(name), value]);
        let length = 1
            + numbers.into_iter().chain([headers.len() as i64]).map(varint_bytes).sum::<usize>()
            + [key, value].into_iter().chain(header_fields()).map(field_bytes).sum::<usize>();

        let out = &mut self.records;
        put_varint(out, length as i64);
        out.push(0);
        numbers.into_iter().for_each(|number| put_varint(out, number));
        put_field(out, key);
        put_field(out, value);
        put_varint(out, headers.len() as i64);
        header_fields().for_each(|field| put_field(out, field));
        self.count += 1;
    }

    pub fn record_count(&self) -> u32 {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The size of the batch before compression.
    pub fn size(&self) -> usize {
        BatchHeader::BYTES + self.records.len()
    }

    /// Encodes the batch. The builder keeps its records, so it can be stamped again.
    pub fn build(&self, compression: Compression, producer: Option<ProducerStamp>) -> Bytes {
        let mut out = Vec::with_capacity(self.size());
        assemble(self.header(compression, producer), &self.records, &mut out);
        out.into()
    }

    /// Like [`Self::build`], as a part of the producer's transaction.
    pub fn build_transactional(&self, compression: Compression, producer: ProducerStamp) -> Bytes {
        let (mut header, mut out) = (self.header(compression, Some(producer)), Vec::new());
        header.set_transactional();
        assemble(header, &self.records, &mut out);
        out.into()
    }

    /// A batch of a broker's own, which may be part of the transaction of a producer in an epoch.
    pub fn build_own(&self, transaction: Option<(ProducerId, i16)>) -> CheckedBatch {
        CheckedBatch::sealed(self.own_header(transaction), &self.records)
    }

    pub(super) fn own_header(&self, transaction: Option<(ProducerId, i16)>) -> BatchHeader {
        let stamp = transaction.map(|(id, epoch)| ProducerStamp { id, epoch, base_sequence: -1 });
        let mut header = self.header(Compression::None, stamp);
        if stamp.is_some() {
            header.set_transactional();
        }
        header
    }

    /// Its size and checksum are yet to be set.
    pub(super) fn header(
        &self,
        compression: Compression,
        producer: Option<ProducerStamp>,
    ) -> BatchHeader {
        BatchHeader {
            base_offset: Offset::ZERO,
            size: BatchHeader::BYTES,
            leader_epoch: None,
            checksum: 0,
            compression,
            last_offset_delta: self.count.saturating_sub(1),
            base_timestamp: self.base_timestamp,
            max_timestamp: self.max_timestamp,
            record_count: self.count,
            flags: 0,
            producer: producer.map_or((-1, -1, -1), |p| (p.id.get(), p.epoch, p.base_sequence)),
        }
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.count = 0;
    }

    pub(super) fn into_body(self, compression: Compression) -> Bytes {
        if compression == Compression::None {
            return self.records.into();
        }
        let mut body = Vec::new();
        compression.compress(&self.records, &mut body);
        body.into()
    }

    pub(super) fn encoded_records(&self) -> &[u8] {
        &self.records
    }
}

/// A batch with no record that takes its reader on to `next`, as one that compaction has emptied does.
pub fn gap_until(next: Offset, leader_epoch: LeaderEpoch) -> Bytes {
    let header = BatchHeader {
        base_offset: Offset::new(next.get() - 1).unwrap_or_default(),
        leader_epoch: Some(leader_epoch),
        base_timestamp: NO_TIMESTAMP,
        max_timestamp: NO_TIMESTAMP,
        ..BatchBuilder::default().header(Compression::None, None)
    };
    let mut out = Vec::new();
    assemble(header, &[], &mut out);
    out.into()
}

impl BatchHeader {
    /// Appends this batch to `out` as compaction would leave it, with only these encoded records,
    /// and uncompressed.
    pub fn put_sparse<'a>(mut self, records: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + Self::BYTES, 0);
        (self.compression, self.record_count) = (Compression::None, 0);
        for record in records {
            out.extend_from_slice(record);
            self.record_count += 1;
        }
        let (head, body) = out[start..].split_at_mut(Self::BYTES);
        self.seal(body);
        head.copy_from_slice(&self.encode());
    }
}

/// Appends a batch of already encoded records to `out`, and returns its finished header.
pub(super) fn assemble(mut header: BatchHeader, records: &[u8], out: &mut Vec<u8>) -> BatchHeader {
    let start = out.len();
    out.resize(start + BatchHeader::BYTES, 0);
    header.compression.compress(records, out);
    let (head, body) = out[start..].split_at_mut(BatchHeader::BYTES);
    header.seal(body);
    head.copy_from_slice(&header.encode());
    header
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn varint_bytes(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn field_bytes(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint_bytes(bytes.len() as i64) + bytes.len())
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut raw = zigzag(value);
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
