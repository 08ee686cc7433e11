//! Chooses each record's partition and gathers records into waves.
//!
//! A wave holds at most one batch for each partition, as a Produce request must.

use std::collections::BTreeMap;

use klamm_protocol::batch::{BatchBuilder, Header};
use klamm_protocol::partition_of_key;

/// The most that a record's framing, or a header's, adds to it.
const FRAMING_BYTES: usize = 21;

#[derive(Clone, Copy, Debug)]
pub(crate) struct NewRecord<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

impl NewRecord<'_> {
    fn size(&self) -> usize {
        let pair = |a: Option<&[u8]>, b: Option<&[u8]>| {
            FRAMING_BYTES + a.map_or(0, <[u8]>::len) + b.map_or(0, <[u8]>::len)
        };
        let headers = self.headers.iter().map(|&(name, value)| pair(Some(name), value));
        pair(self.key, self.value) + headers.sum::<usize>()
    }
}

pub(super) struct Accumulator {
    /// The partitions that may be written.
    partitions: Vec<i32>,
    batch_bytes: usize,
    wave: BTreeMap<i32, BatchBuilder>,
    wave_bytes: usize,
    max_wave_bytes: usize,
    /// Records without keys stay with one partition for a batch's worth, as in KIP-794.
    sticky: usize,
    sticky_bytes: usize,
}

impl Accumulator {
    pub(super) fn new(partitions: Vec<i32>, batch_bytes: usize, max_wave_bytes: usize) -> Self {
        let sticky = fastrand::usize(..partitions.len());
        let wave = BTreeMap::new();
        Self {
            partitions,
            batch_bytes,
            wave,
            wave_bytes: 0,
            max_wave_bytes,
            sticky,
            sticky_bytes: 0,
        }
    }

    /// Returns false if the wave must be taken first. An empty wave accepts any record.
    pub(super) fn try_push(&mut self, record: &NewRecord<'_>) -> bool {
        let size = record.size();
        if record.key.is_none() && self.sticky_bytes + size > self.batch_bytes {
            (self.sticky, self.sticky_bytes) = ((self.sticky + 1) % self.partitions.len(), 0);
        }
        let place =
            record.key.map_or(self.sticky, |key| partition_of_key(key, self.partitions.len()));
        let index = self.partitions[place];
        let overfills_batch = |batch: &BatchBuilder| batch.size() + size > self.batch_bytes;
        let overfills_wave = self.wave_bytes > 0 && self.wave_bytes + size > self.max_wave_bytes;
        if overfills_wave || self.wave.get(&index).is_some_and(overfills_batch) {
            return false;
        }
        let batch = self.wave.entry(index).or_default();
        batch.push(record.timestamp, record.key, record.value, record.headers);
        self.wave_bytes += size;
        if record.key.is_none() {
            // Counted as the batch is, so that the partition changes just as its batch fills.
            self.sticky_bytes = batch.size().max(self.sticky_bytes + size - FRAMING_BYTES);
        }
        true
    }

    pub(super) fn take_wave(&mut self) -> BTreeMap<i32, BatchBuilder> {
        self.wave_bytes = 0;
        std::mem::take(&mut self.wave)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(value: &[u8]) -> NewRecord<'_> {
        NewRecord { timestamp: 0, key: None, value: Some(value), headers: &[] }
    }

    #[test]
    fn records_without_keys_fill_one_batch_for_each_partition() {
        let mut accumulator = Accumulator::new(vec![0, 1, 2], 1000, 5000);
        while accumulator.try_push(&record(&[0; 100])) {}

        let sizes: Vec<_> = accumulator.take_wave().values().map(BatchBuilder::size).collect();
        assert_eq!(sizes.len(), 3);
        assert!(sizes.iter().all(|size| (880..=1000).contains(size)), "{sizes:?}");
    }

    #[test]
    fn a_record_larger_than_any_limit_gets_a_wave_to_itself() {
        let large = vec![0; 5001];
        let mut accumulator = Accumulator::new(vec![0, 1], 1000, 5000);
        assert!(accumulator.try_push(&record(b"small")));
        assert!(!accumulator.try_push(&record(&large)));

        accumulator.take_wave();
        assert!(accumulator.try_push(&record(&large)));
        assert!(!accumulator.try_push(&record(b"small")));
    }
}
