//! What a `merge` link makes of a batch.
//!
//! The link is a [named](super::named) producer: its name is the source's topic, and its number the
//! offset to go on from.

use super::named::Prefix;
use super::{
    Batch, BatchBuilder, BatchError, BatchHeader, CheckedBatch, Header, ProducerStamp, Timing,
};
use crate::{Offset, ProducerId};

/// Names the cluster at which a record was written, on every other.
pub const ORIGIN_HEADER: &str = "klamm-origin";

/// One topic of one source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(ProducerId);

pub(super) fn is_origin_header((name, _): Header<'_>) -> bool {
    name == ORIGIN_HEADER.as_bytes()
}

impl Origin {
    pub fn named(name: &[u8]) -> Self {
        Self(Prefix::Origin.id_for(name))
    }

    /// `None` unless a link has appended the batch.
    pub fn of(header: &BatchHeader) -> Option<Self> {
        Self::with_id(header.producer()?.id)
    }

    pub fn with_id(id: ProducerId) -> Option<Self> {
        Prefix::Origin.begins(id).then_some(Self(id))
    }

    pub fn id(self) -> ProducerId {
        self.0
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
        let stamp =
            ProducerStamp::carrying(self.0, batch.header.next_offset().get().cast_unsigned());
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
