//! What a log remembers of its producers, to refuse gaps, recognise repeats and end transactions.

use std::collections::{HashMap, HashSet, VecDeque};

use klamm_protocol::batch::{BatchHeader, Marker, Origin, ProducerStamp, Publisher};
use klamm_protocol::{LeaderEpoch, Offset, ProducerId};
use serde::{Deserialize, Serialize};

use super::Appended;
use crate::error::AppendError;

/// A producer has at most this many requests in flight.
const REMEMBERED_BATCHES: usize = 5;
/// That holds for each leader: a producer may send a new leader any number of batches while it still
/// waits for the old one's answers. So this many leaders' last batches are remembered.
const REMEMBERED_LEADERS: usize = 3;
/// A client can invent producer ids. Past this many, a log forgets those silent for longest.
const MAX_PRODUCERS: usize = 50_000;
/// A cut that goes back further than this many batches of producers has to read the log.
const MAX_UNDO: usize = 8192;

/// What a batch is trusted with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It may go on with a transaction, but not open one, which nobody might ever end.
    Client,
    /// Its coordinator has confirmed its transaction. That holds unless a marker has come since
    /// the log ended `at` an offset.
    Verified { at: Offset, starts_at_zero: bool },
    /// A [`Publisher`]'s, with the lowest of its sequence ids.
    Sequenced { lowest: u64 },
    /// A link's, which its source has checked.
    Link,
    /// The node's own. It is not checked, and goes on in reserved space while the disk is full.
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ActiveProducer {
    pub id: ProducerId,
    pub epoch: i16,
    pub last_sequence: Option<i32>,
    pub last_timestamp: i64,
    pub coordinator_epoch: Option<i32>,
    pub open_since: Option<Offset>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Producers {
    /// Boxed, since most logs have one, and a table has room for four at the least.
    known: HashMap<ProducerId, Box<Producer>>,
    /// For the batches that are not committed, oldest first.
    undo: VecDeque<Undo>,
}

/// A producer as it was before the batch that ends at `end`.
#[derive(Clone, Serialize, Deserialize)]
struct Undo {
    end: Offset,
    id: ProducerId,
    before: Option<Box<Producer>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// By the broker's clock: a producer that replays old records is not an old producer.
    seen_ms: i64,
    /// The base offset, leader epoch and timestamp of its newest batch, be that data or a marker.
    newest: Offset,
    newest_in: Option<LeaderEpoch>,
    timestamp: i64,
    /// This epoch's, oldest first.
    batches: Vec<SeenBatch>,
    /// The first offset of its open transaction.
    open_since: Option<Offset>,
    marker: Option<LastMarker>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct LastMarker {
    offset: Offset,
    coordinator_epoch: i32,
    leader_epoch: Option<LeaderEpoch>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct SeenBatch {
    base_sequence: i32,
    last_offset_delta: u32,
    base_offset: Offset,
    max_timestamp: i64,
    leader_epoch: Option<LeaderEpoch>,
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
    fn new(epoch: i16) -> Self {
        let (newest, newest_in, batches, open_since, marker) = Default::default();
        Self { epoch, seen_ms: 0, newest, newest_in, timestamp: -1, batches, open_since, marker }
    }

    fn next_sequence(&self) -> Option<i32> {
        self.batches.last().map(SeenBatch::next_sequence)
    }

    fn reaches_past(&self, end: Offset) -> bool {
        self.newest >= end || self.batches.last().is_some_and(|b| b.appended().next_offset > end)
    }

    /// One in a transaction must stay, or nothing could end that.
    fn is_silent_since(&self, time_ms: i64) -> bool {
        self.seen_ms < time_ms && self.open_since.is_none()
    }

    fn check_epoch(&self, producer: ProducerId, sent: i16) -> Result<(), AppendError> {
        if sent < self.epoch {
            return Err(AppendError::StaleProducerEpoch { producer, sent, current: self.epoch });
        }
        Ok(())
    }
}

impl Producers {
    /// `Some` for a repeat of a stored batch, `None` for a batch that may be appended.
    pub(super) fn check(
        &mut self,
        header: &BatchHeader,
        admission: Admission,
        forget_before_ms: i64,
    ) -> Result<Option<Appended>, AppendError> {
        let Some(stamp) = header.producer() else { return Ok(None) };
        let (producer, sent) = (stamp.id, stamp.base_sequence);
        let mut known = self.known.get(&producer).map(Box::as_ref);
        if known.is_some_and(|known| known.is_silent_since(forget_before_ms)) {
            self.known.remove(&producer);
            known = None;
        }
        if let Admission::Sequenced { lowest } = admission {
            let last = self.carried(producer).filter(|&last| last >= lowest);
            return last.map_or(Ok(None), |last| Err(AppendError::Repeated { last }));
        }
        known.map_or(Ok(()), |known| known.check_epoch(producer, stamp.epoch))?;
        let same_epoch = known.filter(|known| known.epoch == stamp.epoch);
        let is_open = |known: &Producer| known.open_since.is_some();
        let last_marker = known.and_then(|known| known.marker).map(|marker| marker.offset);
        let is_verified = match admission {
            Admission::Verified { at, .. } => last_marker < Some(at),
            _ => false,
        };
        if header.is_transactional() && !same_epoch.is_some_and(is_open) && !is_verified {
            return Err(AppendError::Unverified);
        }
        let range = (sent, header.last_offset_delta);
        let same = |seen: &&SeenBatch| (seen.base_sequence, seen.last_offset_delta) == range;
        if let Some(original) = same_epoch.and_then(|known| known.batches.iter().rfind(same)) {
            return Ok(Some(original.appended()));
        }

        if !header.is_transactional() && known.is_some_and(is_open) {
            return Err(AppendError::OutsideTransaction(producer));
        }
        let starts_afresh = matches!(admission, Admission::Verified { starts_at_zero: true, .. });
        let expected = same_epoch.and_then(Producer::next_sequence).unwrap_or(0);
        // An unknown producer may start anywhere: librdkafka does not recover from a refusal.
        if sent != expected && (known.is_some() || starts_afresh) {
            return Err(AppendError::OutOfOrder { producer, sent, expected });
        }
        Ok(None)
    }

    pub(super) fn check_marker(&self, marker: &Marker) -> Result<(), AppendError> {
        let Some(known) = self.known.get(&marker.producer) else { return Ok(()) };
        known.check_epoch(marker.producer, marker.epoch)?;
        match known.marker.map(|last| last.coordinator_epoch) {
            Some(current) if marker.coordinator_epoch < current => {
                Err(AppendError::StaleCoordinator { sent: marker.coordinator_epoch, current })
            }
            _ => Ok(()),
        }
    }

    /// Comes before the batch is observed.
    pub(super) fn prepare_undo(&mut self, header: &BatchHeader) {
        if let Some(id) = header.producer().map(|stamp| stamp.id) {
            self.limit_undo(MAX_UNDO - 1);
            let before = self.known.get(&id).cloned();
            self.undo.push_back(Undo { end: header.next_offset(), id, before });
        }
    }

    pub(super) fn limit_undo(&mut self, batches: usize) {
        self.undo.drain(..self.undo.len().saturating_sub(batches));
    }

    pub(super) fn settle_before(&mut self, committed: Offset) {
        while self.undo.pop_front_if(|undo| undo.end <= committed).is_some() {}
    }

    /// Undoes the batches that reach past `end`. Forgets and returns the producers for which it is
    /// too late for that.
    pub(super) fn rewind(&mut self, end: Offset) -> HashSet<ProducerId> {
        while let Some(Undo { id, before, .. }) = self.undo.pop_back_if(|undo| undo.end > end) {
            self.known.remove(&id);
            self.known.extend(before.map(|before| (id, before)));
        }
        self.known.extract_if(|_, known| known.reaches_past(end)).map(|(id, _)| id).collect()
    }

    /// Whether the batch opens a transaction.
    pub(super) fn observe(&mut self, header: &BatchHeader, now_ms: i64) -> bool {
        let Some(stamp) = header.producer() else { return false };
        let producer = self.touch(stamp.id, stamp.epoch, header, now_ms);
        // A marker that compaction has emptied still carries an epoch.
        if header.is_control() {
            return false;
        }
        // A break in the sequence was accepted because the producer had been forgotten.
        if producer.next_sequence() != Some(stamp.base_sequence) {
            producer.batches.clear();
            producer.epoch = stamp.epoch;
        }
        let own = producer.batches.partition_point(|seen| seen.leader_epoch < header.leader_epoch);
        if producer.batches.len() - own == REMEMBERED_BATCHES {
            producer.batches.remove(own);
        } else if producer.batches.len() == REMEMBERED_BATCHES * REMEMBERED_LEADERS {
            producer.batches.remove(0);
        }
        if stamp.base_sequence >= 0 {
            producer.batches.reserve_exact(1);
            producer.batches.push(SeenBatch {
                base_sequence: stamp.base_sequence,
                last_offset_delta: header.last_offset_delta,
                base_offset: header.base_offset,
                max_timestamp: header.max_timestamp,
                leader_epoch: header.leader_epoch,
            });
        }
        let at = header.base_offset;
        header.is_transactional() && *producer.open_since.get_or_insert(at) == at
    }

    /// The first offset of the transaction that the marker ends, if there is one.
    pub(super) fn observe_marker(
        &mut self,
        header: &BatchHeader,
        marker: &Marker,
        now_ms: i64,
    ) -> Option<Offset> {
        let producer = self.touch(marker.producer, marker.epoch, header, now_ms);
        producer.marker = Some(LastMarker {
            offset: header.base_offset,
            coordinator_epoch: marker.coordinator_epoch,
            leader_epoch: header.leader_epoch,
        });
        producer.open_since.take()
    }

    fn touch(
        &mut self,
        id: ProducerId,
        epoch: i16,
        header: &BatchHeader,
        now_ms: i64,
    ) -> &mut Producer {
        if self.known.len() >= MAX_PRODUCERS && !self.known.contains_key(&id) {
            self.forget_oldest(MAX_PRODUCERS / 8);
        }
        let producer = self.known.entry(id).or_insert_with(|| Producer::new(epoch).into());
        if std::mem::replace(&mut producer.epoch, epoch) != epoch {
            producer.batches.clear();
        }
        (producer.seen_ms, producer.newest_in) = (now_ms, header.leader_epoch);
        (producer.newest, producer.timestamp) = (header.base_offset, header.max_timestamp);
        producer
    }

    /// The number that a named producer's last batch carried.
    pub(super) fn carried(&self, id: ProducerId) -> Option<u64> {
        let known = self.known.get(&id)?;
        let base_sequence = known.batches.last()?.base_sequence;
        ProducerStamp { id, epoch: known.epoch, base_sequence }.carried()
    }

    /// Forgets what the batches of earlier leader epochs have told, but for open transactions.
    pub(super) fn forget_epochs_before(&mut self, epoch: LeaderEpoch) {
        let is_kept = |written_in| written_in >= Some(epoch);
        self.known.retain(|_, known| is_kept(known.newest_in) || known.open_since.is_some());
        for known in self.known.values_mut() {
            known.batches.retain(|seen| is_kept(seen.leader_epoch));
            known.marker.take_if(|marker| !is_kept(marker.leader_epoch));
        }
    }

    /// Whether any was forgotten.
    pub(super) fn forget_before(&mut self, time_ms: i64) -> bool {
        let before = self.known.len();
        self.known.retain(|&id, producer| !producer.is_silent_since(time_ms) || is_link(id));
        self.known.shrink_to_fit();
        self.undo.shrink_to_fit();
        self.known.len() < before
    }

    /// Of those that can be forgotten.
    pub(super) fn oldest_seen_ms(&self) -> Option<i64> {
        self.forgettable().map(|producer| producer.seen_ms).min()
    }

    /// The base offsets of the batches that carry each producer's epoch and its sequence, now or
    /// after a cut.
    pub(super) fn newest_batches(&self) -> impl Iterator<Item = Offset> {
        let all = || self.known.values().chain(self.undo.iter().flat_map(|undo| &undo.before));
        let data = all().filter_map(|producer| producer.batches.last());
        data.map(|batch| batch.base_offset).chain(all().map(|producer| producer.newest))
    }

    /// The first offset of each.
    pub(super) fn open_transactions(&self) -> impl Iterator<Item = Offset> {
        self.known.values().filter_map(|producer| producer.open_since)
    }

    pub(super) fn describe(&self) -> Vec<ActiveProducer> {
        let describe = |(id, producer): (ProducerId, &Producer)| ActiveProducer {
            id,
            epoch: producer.epoch,
            last_sequence: producer.next_sequence().map(|next| next.wrapping_sub(1) & i32::MAX),
            last_timestamp: producer.timestamp,
            coordinator_epoch: producer.marker.map(|marker| marker.coordinator_epoch),
            open_since: producer.open_since,
        };
        let is_kafkas = |id| !is_link(id) && Publisher::with_id(id).is_none();
        self.known
            .iter()
            .filter(|(id, _)| is_kafkas(**id))
            .map(|(id, it)| describe((*id, it)))
            .collect()
    }

    fn forgettable(&self) -> impl Iterator<Item = &Producer> {
        self.known.iter().filter(|(id, known)| !must_stay(**id, known)).map(|(_, known)| &**known)
    }

    fn forget_oldest(&mut self, count: usize) {
        let mut offsets: Vec<_> = self.forgettable().map(|known| known.newest).collect();
        if count < offsets.len() {
            let (_, &mut oldest_kept, _) = offsets.select_nth_unstable(count);
            self.known.retain(|&id, known| known.newest >= oldest_kept || must_stay(id, known));
        }
    }
}

/// Such a producer holds a link's position, however long its source is silent.
fn is_link(id: ProducerId) -> bool {
    Origin::with_id(id).is_some()
}

fn must_stay(id: ProducerId, known: &Producer) -> bool {
    known.open_since.is_some() || is_link(id)
}
