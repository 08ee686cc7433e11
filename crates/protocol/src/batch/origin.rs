//! What a `merge` link makes of a batch.
//!
//! The link's position travels in the batch's producer fields: the id names the source's topic, and
//! the epoch and the sequence hold the offset to go on from. So one write stores data and position,
//! every replica learns both, and no offset is spent on bookkeeping.

use twox_hash::XxHash64;

use super::{
    Batch, BatchBuilder, BatchError, BatchHeader, CheckedBatch, Header, ProducerStamp, Timing,
};
use crate::{Offset, ProducerId};

/// Names the cluster at which a record was written, on every other.
pub const ORIGIN_HEADER: &str = "klamm-origin";

/// The top byte of the ids. Brokers count theirs up from zero.
const PREFIX: i64 = 0x4b;
const HASH_BITS: u32 = 56;
const SEQUENCE_BITS: u32 = 31;

/// One topic of one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(ProducerId);

pub(super) fn is_origin_header((name, _): Header<'_>) -> bool {
    name == ORIGIN_HEADER.as_bytes()
}

impl Origin {
    pub fn named(name: &[u8]) -> Self {
        let hash = (XxHash64::oneshot(0, name) >> (u64::BITS - HASH_BITS)).cast_signed();
        Self(ProducerId::new(PREFIX << HASH_BITS | hash).expect("the prefix is positive"))
    }

    /// `None` unless a link has appended the batch.
    pub fn of(header: &BatchHeader) -> Option<Self> {
        Self::with_id(header.producer()?.id)
    }

    pub fn with_id(id: ProducerId) -> Option<Self> {
        (id.get() >> HASH_BITS == PREFIX).then_some(Self(id))
    }

    pub fn id(self) -> ProducerId {
        self.0
    }

    /// The source's next offset, from the fields of the last batch.
    pub fn position(epoch: i16, base_sequence: i32) -> Option<Offset> {
        Offset::new(i64::from(epoch) << SEQUENCE_BITS | i64::from(base_sequence))
    }

    fn stamp(self, position: Offset) -> Option<ProducerStamp> {
        let epoch = (position.get() >> SEQUENCE_BITS).try_into().ok()?;
        Some(ProducerStamp { id: self.0, epoch, base_sequence: position.get() as i32 & i32::MAX })
    }

    /// The records from `from` on that were written at the source itself, each with the header that
    /// says so. `None` if there are none.
    pub fn adopt(
        self,
        batch: &Batch<'_>,
        from: Offset,
        label: &str,
        max_bytes: usize,
    ) -> Result<Option<CheckedBatch>, BatchError> {
        if batch.header.is_control() || Self::of(&batch.header).is_some() {
            return Ok(None);
        }
        let (mut builder, mut timing) = (BatchBuilder::default(), Timing::default());
        let (records, mut headers) = (batch.records(max_bytes)?, Vec::new());
        for record in records.iter() {
            let record = record?;
            if record.offset >= from && !record.headers().any(is_origin_header) {
                headers.clear();
                headers.extend(record.headers());
                headers.push((ORIGIN_HEADER.as_bytes(), Some(label.as_bytes())));
                builder.push(record.timestamp, record.key, record.value, &headers);
                timing = timing.max(record.timing().unwrap_or_default());
            }
        }
        if builder.is_empty() {
            return Ok(None);
        }
        let stamp = self.stamp(batch.header.next_offset());
        let stamp = stamp.ok_or(BatchError::Invalid("its offsets are too high to be merged"))?;
        let mut header = builder.header(batch.header.compression, Some(stamp));
        if batch.header.has_append_time() {
            header.set_append_time(batch.header.max_timestamp);
        }
        let mut body = Vec::new();
        header.compression.compress(builder.encoded_records(), &mut body);
        header.seal(&body);
        Ok(Some(CheckedBatch { header, body: body.into(), timing, has_roots: false }))
    }
}
