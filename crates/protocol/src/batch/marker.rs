//! The control batch that ends a transaction in a partition.

use super::{Batch, BatchBuilder, BatchError, CheckedBatch};
use crate::ProducerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Verdict {
    Abort,
    Commit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: i16,
    pub verdict: Verdict,
    /// Fences a coordinator that has been replaced.
    pub coordinator_epoch: i32,
}

impl Marker {
    pub fn to_batch(self, now_ms: i64) -> CheckedBatch {
        // Both open with their version.
        let key = [0, 0, 0, self.verdict as u8];
        let value = [&[0, 0][..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut builder = BatchBuilder::default();
        builder.push(now_ms, Some(&key), Some(&value), &[]);
        let mut header = builder.own_header(Some((self.producer, self.epoch)));
        header.set_control();
        CheckedBatch::sealed(header, builder.encoded_records())
    }

    /// `None` for a batch of data, or of another kind of control.
    pub fn of(batch: &Batch<'_>) -> Result<Option<Self>, BatchError> {
        const MALFORMED: BatchError = BatchError::Invalid("a marker is malformed");
        let Some(stamp) = batch.header.producer().filter(|_| batch.header.is_control()) else {
            return Ok(None);
        };
        let records = batch.records(batch.header.size)?;
        let Some(record) = records.iter().next().transpose()? else { return Ok(None) };
        let verdict = match record.key.ok_or(MALFORMED)? {
            [_, _, 0, 0, ..] => Verdict::Abort,
            [_, _, 0, 1, ..] => Verdict::Commit,
            _ => return Ok(None),
        };
        let epoch = record.value.and_then(|value| value.get(2..)?.first_chunk());
        let coordinator_epoch = i32::from_be_bytes(*epoch.ok_or(MALFORMED)?);
        Ok(Some(Self { producer: stamp.id, epoch: stamp.epoch, verdict, coordinator_epoch }))
    }
}
