//! What a leader checks before it stores a producer's batch: one pass, with no allocation for each
//! record. The bytes stay as they came unless the topic's settings need others.

use bytes::Bytes;

use super::origin::is_origin_header;
use super::{
    Batch, BatchBuilder, BatchError, BatchHeader, NO_TIMESTAMP, Origin, ProducerStamp, Publisher,
    Records, Timing,
};
use crate::compression::Plain;
use crate::{Compression, Offset};

#[derive(Clone, Copy, Debug)]
pub enum Timestamps {
    /// The producer's, which must lie in this range.
    Create { earliest: i64, latest: i64 },
    /// The broker's.
    Append { now_ms: i64 },
}

/// What a topic demands of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub max_batch_bytes: usize,
    pub max_decompressed_bytes: usize,
    pub needs_keys: bool,
    pub timestamps: Timestamps,
    /// `None` keeps the producer's codec.
    pub compression: Option<Compression>,
}

impl Rules {
    /// Accepts every well-formed batch.
    pub const LENIENT: Self = Self {
        max_batch_bytes: usize::MAX,
        max_decompressed_bytes: usize::MAX,
        needs_keys: false,
        timestamps: Timestamps::Create { earliest: i64::MIN, latest: i64::MAX },
        compression: None,
    };
}

/// A batch that is fit to be stored once it has its base offset and leader epoch.
#[derive(Clone, Debug)]
pub struct CheckedBatch {
    pub(super) header: BatchHeader,
    pub(super) body: Bytes,
    pub(super) timing: Timing,
    pub(super) has_roots: bool,
}

impl CheckedBatch {
    /// Checks that `bytes` are exactly one batch, as a client may write it under `rules`.
    pub fn new(bytes: Bytes, rules: &Rules) -> Result<Self, BatchError> {
        Self::within(bytes, rules, &mut { usize::MAX })
    }

    /// Like [`Self::new`], and takes what it decompresses out of a budget that batches share.
    pub fn within(bytes: Bytes, rules: &Rules, budget: &mut usize) -> Result<Self, BatchError> {
        let batch = Batch::first(&bytes)?;
        if batch.header.size != bytes.len() {
            return Err(BatchError::Invalid("a partition's records must be exactly one batch"));
        }
        check_size(&batch.header, rules)?;
        batch.verify_checksum()?;
        check_header(&batch.header)?;
        // Only the topic decides whose time counts, whatever the producer has marked.
        let mut header = batch.header;
        header.clear_append_time();
        let limit = rules.max_decompressed_bytes.min(*budget);
        // How far a broken stream got is not known, so it is charged in full.
        let records = Batch { header, ..batch }.records(limit).inspect_err(|_| *budget -= limit)?;
        *budget -= records.inflated_bytes();
        let survey = survey(&records, rules)?;

        let mut body = bytes.slice(BatchHeader::BYTES..);
        // Some producers leave this unset, and time lookups and retention depend on it.
        header.max_timestamp = survey.max_timestamp;
        header.compression = rules.compression.unwrap_or(header.compression);
        let reencode = header.compression != batch.header.compression || survey.needs_rewrite;
        if reencode {
            body = reencoded(&records, &mut header)?;
        }
        if let Timestamps::Append { now_ms } = rules.timestamps {
            header.set_append_time(now_ms);
        }
        if reencode || header != batch.header {
            header.seal(&body);
            check_size(&header, rules)?;
        }
        Ok(Self { header, body, timing: survey.timing, has_roots: survey.has_roots })
    }

    /// Checks records that are already apart, and makes a batch of them.
    pub fn built(
        builder: BatchBuilder,
        compression: Compression,
        producer: Option<ProducerStamp>,
        rules: &Rules,
    ) -> Result<Self, BatchError> {
        let mut header = builder.header(rules.compression.unwrap_or(compression), producer);
        let records = Records::new(header, Plain::Borrowed(builder.encoded_records()));
        let Survey { timing, has_roots, needs_rewrite, .. } = survey(&records, rules)?;
        let body = if needs_rewrite {
            reencoded(&records, &mut header)?
        } else {
            drop(records);
            builder.into_body(header.compression)
        };
        if let Timestamps::Append { now_ms } = rules.timestamps {
            header.set_append_time(now_ms);
        }
        header.seal(&body);
        check_size(&header, rules)?;
        Ok(Self { header, body, timing, has_roots })
    }

    pub(super) fn sealed(mut header: BatchHeader, body: &[u8]) -> Self {
        header.seal(body);
        Self {
            header,
            body: Bytes::copy_from_slice(body),
            timing: Timing::default(),
            has_roots: false,
        }
    }

    pub fn header(&self) -> &BatchHeader {
        &self.header
    }

    /// The bytes after the header.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Whether a record says that it derives from a root.
    pub fn has_roots(&self) -> bool {
        self.has_roots
    }

    /// Its records, as they would be at `base_offset`.
    pub fn records_at(&self, base_offset: Offset) -> Result<Records<'_>, BatchError> {
        let plain = self.header.compression.inflate(&self.body, usize::MAX)?;
        Ok(Records::new(BatchHeader { base_offset, ..self.header }, plain))
    }

    /// The highest value that its records have for each header.
    pub fn timing(&self) -> Timing {
        self.timing
    }
}

fn check_size(header: &BatchHeader, rules: &Rules) -> Result<(), BatchError> {
    if header.size > rules.max_batch_bytes {
        return Err(BatchError::TooLarge { size: header.size, limit: rules.max_batch_bytes });
    }
    Ok(())
}

fn check_header(header: &BatchHeader) -> Result<(), BatchError> {
    let fault = if header.base_offset != Offset::ZERO {
        "its base offset must be 0"
    } else if header.record_count != header.last_offset_delta + 1 {
        "its record count does not match its offset range"
    } else if header.is_control() {
        "only a broker may write a control batch"
    } else if header.producer().is_some_and(|stamp| stamp.base_sequence < 0 || stamp.epoch < 0) {
        "it has a producer id, but no epoch or sequence number"
    } else if header.is_transactional() && header.producer().is_none() {
        "it is transactional, but has no producer id"
    } else if Origin::of(header).is_some() {
        "its producer id is one of those that Klamm keeps for links"
    } else if header.producer().is_some_and(|stamp| Publisher::with_id(stamp.id).is_some()) {
        "its producer id is one of those that Klamm keeps for Pulsar's producers"
    } else {
        return Ok(());
    };
    Err(BatchError::Invalid(fault))
}

struct Survey {
    max_timestamp: i64,
    /// A record is out of order, or claims an origin.
    needs_rewrite: bool,
    has_roots: bool,
    timing: Timing,
}

fn survey(records: &Records<'_>, rules: &Rules) -> Result<Survey, BatchError> {
    let mut survey = Survey {
        max_timestamp: NO_TIMESTAMP,
        needs_rewrite: false,
        has_roots: false,
        timing: Timing::default(),
    };
    let mut missing_key = None;
    for (record, index) in records.iter().zip(0..) {
        let record = record?;
        if rules.needs_keys && record.key.is_none() {
            // As in Kafka, a later record's timestamp outranks this.
            missing_key.get_or_insert(BatchError::MissingKey { index });
            continue;
        }
        let timestamp = record.timestamp;
        if let Timestamps::Create { earliest, latest } = rules.timestamps
            && timestamp != NO_TIMESTAMP
            && !(earliest..=latest).contains(&timestamp)
        {
            return Err(BatchError::TimestampOutOfRange { index, timestamp, earliest, latest });
        }
        if record.headers().len() > 0 {
            let timing = record.timing().map_err(|header| BatchError::BadTiming { index, header });
            survey.timing = survey.timing.max(timing?);
            survey.needs_rewrite |= record.headers().any(is_origin_header);
            for root in record.roots() {
                root.ok_or(BatchError::BadRoot { index })?;
                survey.has_roots = true;
            }
        }
        survey.max_timestamp = survey.max_timestamp.max(timestamp);
        survey.needs_rewrite |= record.offset != Offset::ZERO + index;
    }
    missing_key.map_or(Ok(survey), Err)
}

/// The records numbered from zero, in the header's codec. They lose the header of an origin: Streams
/// copies headers to the records that it derives, which no link would then take.
fn reencoded(records: &Records<'_>, header: &mut BatchHeader) -> Result<Bytes, BatchError> {
    let mut builder = BatchBuilder::default();
    let mut headers = Vec::new();
    for record in records.iter() {
        let record = record?;
        if builder.is_empty() {
            header.base_timestamp = record.timestamp;
        }
        headers.clear();
        headers.extend(record.headers().filter(|&header| !is_origin_header(header)));
        builder.push(record.timestamp, record.key, record.value, &headers);
    }
    Ok(builder.into_body(header.compression))
}
