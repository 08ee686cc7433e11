//! The records that one fetch has acquired. It has their bytes before it takes their locks, since
//! a consumer drops an acquired offset that has no record in the reply.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use klamm_coordinator::queue::{Anchor, Grant, Look};
use klamm_protocol::batch::{BatchHeader, Record};
use klamm_protocol::{Offset, PartitionId};

use super::page::{Page, PageRecord};

/// How much a consumer wants.
#[derive(Clone, Copy, Debug)]
pub struct Appetite {
    pub max_records: usize,
    pub max_bytes: usize,
    /// Otherwise it also gets the rest of the last batch, which then goes out as it is stored.
    pub is_strict: bool,
}

/// The records of one partition.
#[derive(Default)]
pub struct Delivery {
    /// Whole batches, which may hold other records too.
    pub batches: Bytes,
    /// The first and the last offset of each run, and its delivery count. They ascend.
    pub acquired: Vec<(Offset, Offset, u16)>,
}

pub(super) struct Basket {
    appetite: Appetite,
    picks: BTreeMap<PartitionId, Vec<Pick>>,
    /// Those that have been looked at, and are about to be granted.
    in_hand: Vec<(Arc<Page>, usize)>,
    records: usize,
    bytes: usize,
    is_closed: bool,
}

pub(super) struct Pick {
    page: Arc<Page>,
    index: usize,
    pub(super) deliveries: u16,
}

impl Pick {
    pub(super) fn read(&self) -> (Record<'_>, &BatchHeader) {
        let header = &self.page.batches[self.record().batch].header;
        let record = Record::decode(self.page.encoded(self.record()), header);
        (record.expect("it was read when the page was"), header)
    }

    fn record(&self) -> &PageRecord {
        &self.page.records[self.index]
    }

    fn offset(&self) -> Offset {
        self.record().sighting.offset
    }

    fn batch_start(&self) -> Offset {
        self.page.batches[self.record().batch].header.base_offset
    }
}

impl Basket {
    pub(super) fn new(appetite: Appetite) -> Self {
        let is_closed = appetite.max_records == 0 || appetite.max_bytes == 0;
        Self {
            appetite,
            picks: BTreeMap::new(),
            in_hand: Vec::new(),
            records: 0,
            bytes: 0,
            is_closed,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.records == 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.is_closed || self.records >= self.appetite.max_records
    }

    /// Decides on a record within a page's span. Its last chance it gets alone.
    pub(super) fn look(
        &mut self,
        page: &Arc<Page>,
        offset: Offset,
        is_last_chance: bool,
        now_ms: i64,
    ) -> Look {
        let Some(index) = page.find(offset) else { return Look::Gone };
        let record = &page.records[index];
        if record.sighting.expires_ms <= now_ms {
            return Look::Expired;
        }
        let size = record.place.len();
        let is_same_batch = |(last_page, last): &(Arc<Page>, usize)| {
            Arc::ptr_eq(last_page, page) && page.records[*last].batch == record.batch
        };
        let rounds_up = !self.appetite.is_strict && self.in_hand.last().is_some_and(is_same_batch);
        let fits = !self.is_full() && self.bytes + size <= self.appetite.max_bytes;
        if self.is_closed || !self.is_empty() && (is_last_chance || !fits && !rounds_up) {
            self.is_closed = true;
            return Look::Stop;
        }
        (self.records, self.bytes, self.is_closed) =
            (self.records + 1, self.bytes + size, is_last_chance);
        self.in_hand.push((Arc::clone(page), index));
        Look::Deliver
    }

    /// Those of the last looks that belong to trees.
    pub(super) fn anchored(&self) -> impl Iterator<Item = (Offset, Arc<[Anchor]>)> {
        self.in_hand.iter().filter_map(|(page, index)| {
            let offset = page.records[*index].sighting.offset;
            Some((offset, Arc::clone(page.anchors.get(index)?)))
        })
    }

    /// Takes what the queue has made of the last looks.
    pub(super) fn keep(&mut self, partition: PartitionId, grants: Vec<Grant>) {
        if !grants.is_empty() {
            let picks = self.in_hand.drain(..).zip(grants);
            let pick = |((page, index), Grant { deliveries, .. })| Pick { page, index, deliveries };
            self.picks.entry(partition).or_default().extend(picks.map(pick));
        }
    }

    /// For a basket of one partition. With the size of their records.
    pub(super) fn into_picks(mut self) -> (Vec<Pick>, usize) {
        (self.picks.pop_first().map(|(_, picks)| picks).unwrap_or_default(), self.bytes)
    }

    pub(super) fn into_deliveries(self) -> impl Iterator<Item = (PartitionId, Delivery)> {
        self.picks.into_iter().map(|(partition, picks)| (partition, pack(picks)))
    }
}

fn pack(mut picks: Vec<Pick>) -> Delivery {
    // Records may have been released while the fetch was reading, its own too after a long stall.
    picks.sort_by_key(|pick| (pick.offset(), u16::MAX - pick.deliveries));
    picks.dedup_by_key(|pick| pick.offset());
    let mut acquired = Vec::<(Offset, Offset, u16)>::new();
    for pick in &picks {
        match acquired.last_mut() {
            Some((_, last, count)) if *last + 1 == pick.offset() && *count == pick.deliveries => {
                *last = pick.offset();
            }
            _ => acquired.push((pick.offset(), pick.offset(), pick.deliveries)),
        }
    }
    let sparse_bytes = |some: &[Pick]| {
        BatchHeader::BYTES + some.iter().map(|pick| pick.record().place.len()).sum::<usize>()
    };
    let by_batch = || picks.chunk_by(|a, b| a.batch_start() == b.batch_start());
    let mut out = Vec::with_capacity(by_batch().map(sparse_bytes).sum());
    for some in by_batch() {
        let batch = &some[0].page.batches[some[0].record().batch];
        if some.len() == batch.header.record_count as usize
            || batch.stored.len() <= sparse_bytes(some)
        {
            out.extend_from_slice(&batch.stored);
        } else {
            batch.header.put_sparse(some.iter().map(|it| it.page.encoded(it.record())), &mut out);
        }
    }
    Delivery { batches: out.into(), acquired }
}
