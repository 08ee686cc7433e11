//! Which of a log's transactions are undecided, and which were aborted.

use std::collections::{BTreeSet, HashMap, VecDeque};

use klamm_protocol::batch::{BatchHeader, Verdict};
use klamm_protocol::{Offset, ProducerId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction that ends later begins before this, so a search can stop here.
    stable_after: Offset,
}

#[derive(Default)]
pub(super) struct Transactions {
    /// The first offset of each that has no marker yet.
    open: BTreeSet<Offset>,
    /// Markers that are not committed yet, in order, each with the stable offset until it is.
    ending: VecDeque<(Offset, Offset)>,
    /// In order of marker.
    aborted: VecDeque<Aborted>,
    /// The records of those that were aborted before this are gone.
    floor: Offset,
    /// The manifest knows of those that were aborted before this.
    recorded: Offset,
}

/// What a checkpoint records. Of the aborts it has only the new ones: the whole list would make
/// each checkpoint cost more than the last.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct TransactionNews {
    floor: Offset,
    ending: VecDeque<(Offset, Offset)>,
    since: Offset,
    pub(super) aborted: Vec<Aborted>,
}

impl TransactionNews {
    pub(super) fn follow(&mut self, earlier: Self) {
        let mut all = earlier.aborted;
        all.truncate(all.partition_point(|aborted| aborted.marker < self.since));
        all.drain(..all.partition_point(|aborted| aborted.marker < self.floor));
        all.append(&mut self.aborted);
        (self.aborted, self.since) = (all, earlier.since);
    }
}

impl Transactions {
    pub(super) fn restore(
        open: impl Iterator<Item = Offset>,
        all: &TransactionNews,
        end: Offset,
    ) -> Self {
        Self {
            open: open.collect(),
            ending: all.ending.clone(),
            aborted: all.aborted.clone().into(),
            floor: all.floor,
            recorded: end,
        }
    }

    pub(super) fn begin(&mut self, first: Offset) {
        self.open.insert(first);
    }

    pub(super) fn end(
        &mut self,
        producer: ProducerId,
        first: Offset,
        marker: Offset,
        verdict: Verdict,
    ) {
        self.ending.push_back((marker, *self.open.first().unwrap_or(&first)));
        self.open.remove(&first);
        if verdict == Verdict::Abort {
            let stable_after = self.open.first().copied().unwrap_or(marker + 1);
            self.aborted.push_back(Aborted { producer, first, marker, stable_after });
        }
    }

    /// The last stable offset: a marker that could still be lost decides nothing.
    pub(super) fn stable(&mut self, committed: Offset) -> Offset {
        while self.ending.pop_front_if(|(marker, _)| *marker < committed).is_some() {}
        let held = self.ending.front().map(|(_, stable)| stable).or(self.open.first());
        held.map_or(committed, |&first| first.min(committed))
    }

    /// The aborted transactions that reach into a range of offsets.
    pub(super) fn aborted_within(&self, from: Offset, until: Offset) -> Vec<Aborted> {
        let mut found = Vec::new();
        for aborted in self.aborted.range(self.count_before(from)..) {
            found.extend((aborted.first < until).then_some(*aborted));
            if aborted.stable_after >= until {
                break;
            }
        }
        found
    }

    pub(super) fn floor(&self) -> Offset {
        self.floor
    }

    pub(super) fn forget_before(&mut self, offset: Offset) {
        self.aborted.drain(..self.count_before(offset));
        if self.aborted.len() < self.aborted.capacity() / 4 {
            self.aborted.shrink_to_fit();
        }
        self.floor = self.floor.max(offset);
    }

    /// Forgets the markers from `end` on. `open` is what was open there.
    pub(super) fn rewind(&mut self, end: Offset, open: impl Iterator<Item = Offset>) {
        self.open = open.collect();
        self.ending.retain(|&(marker, _)| marker < end);
        self.aborted.truncate(self.count_before(end));
        (self.floor, self.recorded) = (self.floor.min(end), self.recorded.min(end));
    }

    pub(super) fn news(&self) -> TransactionNews {
        let aborted = self.aborted.range(self.count_before(self.recorded)..).copied().collect();
        TransactionNews {
            floor: self.floor,
            ending: self.ending.clone(),
            since: self.recorded,
            aborted,
        }
    }

    pub(super) fn recorded_before(&mut self, end: Offset) {
        self.recorded = end;
    }

    fn count_before(&self, marker: Offset) -> usize {
        self.aborted.partition_point(|aborted| aborted.marker < marker)
    }
}

/// Tells whether a batch belongs to one of some aborted transactions.
pub(super) struct AbortedBatches(HashMap<ProducerId, Vec<Aborted>>);

impl AbortedBatches {
    pub(super) fn new(all: Vec<Aborted>) -> Self {
        let mut by_producer = HashMap::<_, Vec<_>>::new();
        all.into_iter()
            .for_each(|aborted| by_producer.entry(aborted.producer).or_default().push(aborted));
        Self(by_producer)
    }

    pub(super) fn contains(&self, header: &BatchHeader) -> bool {
        let at = header.base_offset;
        let own = header.producer().and_then(|stamp| self.0.get(&stamp.id));
        let next = own.and_then(|own| own.get(own.partition_point(|aborted| aborted.marker <= at)));
        next.is_some_and(|aborted| aborted.first <= at)
    }
}
