//! What a log remembers of idempotent producers, to refuse gaps and to recognise repeats.

use std::collections::HashMap;

use klamm_protocol::batch::BatchHeader;
use klamm_protocol::{Offset, ProducerId};
use serde::{Deserialize, Serialize};

use super::Appended;
use crate::error::AppendError;

/// A producer has at most this many requests in flight.
const REMEMBERED_BATCHES: usize = 5;
/// A client can invent producer ids. Past this many, a log forgets those silent for longest.
const MAX_PRODUCERS: usize = 50_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Producers(HashMap<ProducerId, Producer>);

#[derive(Clone, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// By the broker's clock: a producer that replays old records is not an old producer.
    seen_ms: i64,
    /// Oldest first, and never empty.
    batches: Vec<SeenBatch>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct SeenBatch {
    base_sequence: i32,
    last_offset_delta: u32,
    base_offset: Offset,
    max_timestamp: i64,
}

impl SeenBatch {
    /// Sequences wrap from the largest `i32` to zero.
    fn next_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add_unsigned(self.last_offset_delta + 1) & i32::MAX
    }

    fn appended(&self) -> Appended {
        Appended {
            base_offset: self.base_offset,
            next_offset: self.base_offset + self.last_offset_delta + 1,
            max_timestamp: self.max_timestamp,
        }
    }
}

impl Producer {
    fn newest(&self) -> Option<&SeenBatch> {
        self.batches.last()
    }
}

impl Producers {
    /// `Some` for a repeat of a stored batch, `None` for a batch that may be appended.
    pub(super) fn check(
        &mut self,
        header: &BatchHeader,
        forget_before_ms: i64,
    ) -> Result<Option<Appended>, AppendError> {
        let Some(stamp) = header.producer() else { return Ok(None) };
        // An unknown producer may start anywhere: librdkafka does not recover from a refusal.
        let Some(known) = self.0.get(&stamp.id) else { return Ok(None) };
        if known.seen_ms < forget_before_ms {
            self.0.remove(&stamp.id);
            return Ok(None);
        }
        let (producer, sent) = (stamp.id, stamp.base_sequence);
        if stamp.epoch < known.epoch {
            let (sent, current) = (stamp.epoch, known.epoch);
            return Err(AppendError::StaleProducerEpoch { producer, sent, current });
        }
        let mut expected = 0;
        if stamp.epoch == known.epoch {
            let range = (sent, header.last_offset_delta);
            let same = |seen: &&SeenBatch| (seen.base_sequence, seen.last_offset_delta) == range;
            if let Some(original) = known.batches.iter().rfind(same) {
                return Ok(Some(original.appended()));
            }
            expected = known.newest().map_or(0, SeenBatch::next_sequence);
        }
        if sent != expected {
            return Err(AppendError::OutOfOrder { producer, sent, expected });
        }
        Ok(None)
    }

    pub(super) fn observe(&mut self, header: &BatchHeader, now_ms: i64) {
        let Some(stamp) = header.producer() else { return };
        if self.0.len() >= MAX_PRODUCERS && !self.0.contains_key(&stamp.id) {
            self.forget_oldest(MAX_PRODUCERS / 8);
        }
        let fresh = || Producer { epoch: stamp.epoch, seen_ms: now_ms, batches: Vec::new() };
        let producer = self.0.entry(stamp.id).or_insert_with(fresh);
        let follows = producer.newest().map(SeenBatch::next_sequence) == Some(stamp.base_sequence);
        // A break in the sequence was accepted because the producer had been forgotten.
        if producer.epoch != stamp.epoch || !follows {
            *producer = fresh();
        }
        if producer.batches.len() == REMEMBERED_BATCHES {
            producer.batches.remove(0);
        }
        producer.seen_ms = now_ms;
        producer.batches.reserve_exact(1);
        producer.batches.push(SeenBatch {
            base_sequence: stamp.base_sequence,
            last_offset_delta: header.last_offset_delta,
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
        });
    }

    /// Whether any was forgotten.
    pub(super) fn forget_before(&mut self, time_ms: i64) -> bool {
        let before = self.0.len();
        self.0.retain(|_, producer| producer.seen_ms >= time_ms);
        self.0.shrink_to_fit();
        self.0.len() < before
    }

    pub(super) fn oldest_seen_ms(&self) -> Option<i64> {
        self.0.values().map(|producer| producer.seen_ms).min()
    }

    /// The base offset of each producer's newest batch.
    pub(super) fn newest_batches(&self) -> impl Iterator<Item = Offset> {
        self.0.values().filter_map(Producer::newest).map(|batch| batch.base_offset)
    }

    fn forget_oldest(&mut self, count: usize) {
        let mut offsets: Vec<Offset> = self.newest_batches().collect();
        let (_, &mut oldest_kept, _) = offsets.select_nth_unstable(count);
        self.0.retain(|_, known| known.newest().is_some_and(|b| b.base_offset >= oldest_kept));
    }
}
