//! A piece of a log with its records found, and the pages that one feed keeps.
//!
//! Several consumers take records from the same batches, so each is read and inflated once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use klamm_coordinator::queue::{Anchor, Key, Sighting};
use klamm_protocol::batch::{Batch, BatchHeader, Origin, Record};
use klamm_protocol::{Compression, Offset};
use klamm_storage::{Aborted, Isolation};

use crate::memory_share::MemoryShare;
use crate::{Partition, PartitionError, now_ms};

/// A page ends once its records and their entries take this much, in mid-batch if need be. So even
/// a page of a huge batch is small enough to be kept.
const MAX_RECORD_BYTES: usize = 4 << 20;
/// The most that one feed keeps, and all of a node together.
const MAX_FEED_BYTES: usize = 32 << 20;
const MAX_NODE_BYTES: usize = 128 << 20;

pub(crate) struct Page {
    /// It has every record within this that is to be delivered.
    pub(crate) span: Range<Offset>,
    pub(super) batches: Vec<PageBatch>,
    /// In order of offset.
    pub(super) records: Vec<PageRecord>,
    /// By their place there, what the records that belong to trees derive from.
    pub(super) anchors: BTreeMap<usize, Arc<[Anchor]>>,
    pub(crate) size_bytes: usize,
}

/// Finds the trees that wait for a record.
pub(crate) type Anchoring<'a> = dyn FnMut(&Record<'_>) -> Option<Arc<[Anchor]>> + 'a;

pub(super) struct PageBatch {
    pub(super) header: BatchHeader,
    pub(super) stored: Bytes,
    /// Holds its records that are in the page.
    plain: Bytes,
}

pub(super) struct PageRecord {
    pub(super) sighting: Sighting,
    pub(super) batch: usize,
    pub(super) place: Range<usize>,
}

impl Page {
    /// This waits for the disk.
    pub(crate) fn read(
        partition: &Partition,
        from: Offset,
        max_bytes: usize,
        isolation: Isolation,
        anchoring: &mut Anchoring<'_>,
    ) -> Result<Self, PartitionError> {
        let piece = partition.replica.log.read(from, max_bytes, true, isolation)?;
        let mut bytes = Vec::new();
        piece.slice.map(|mut slice| slice.read_into(&mut bytes, usize::MAX)).transpose()?;
        let (bytes, mut room) = (Bytes::from(bytes), MAX_RECORD_BYTES);
        // With no batch, all that could be read has been compacted away.
        let end = if bytes.is_empty() { piece.bounds.readable(isolation).max(from) } else { from };
        let (batches, records, size_bytes) = (Vec::new(), Vec::new(), bytes.len());
        let mut page =
            Self { span: from..end, batches, records, anchors: BTreeMap::new(), size_bytes };
        for batch in Batch::split(&bytes) {
            let batch = batch?;
            page.span.end = batch.header.next_offset();
            if !batch.header.is_control() && !is_aborted(&batch.header, &piece.aborted) {
                page.add(partition, &batch, bytes.slice_ref(batch.bytes()), &mut room, anchoring)?;
            }
            if room == 0 {
                break;
            }
        }
        page.size_bytes += page.records.capacity() * size_of::<PageRecord>();
        Ok(page)
    }

    fn add(
        &mut self,
        partition: &Partition,
        batch: &Batch<'_>,
        stored: Bytes,
        room: &mut usize,
        anchoring: &mut Anchoring<'_>,
    ) -> Result<(), PartitionError> {
        // A sparse batch gets a new checksum, which must not vouch for damage.
        batch.verify_checksum()?;
        let (header, mut inflated, mut at) = (batch.header, Vec::new(), 0);
        let mut known_ms = None;
        let mut appended_ms = || match known_ms {
            Some(time_ms) => Ok(time_ms),
            None => partition.appended_ms(header.base_offset).map(|it| *known_ms.insert(it)),
        };
        for record in batch.records(usize::MAX)?.iter() {
            let record = record?;
            let (size, is_compressed) =
                (record.encoded.len(), header.compression != Compression::None);
            if record.offset < self.span.start {
                at += if is_compressed { 0 } else { size };
                continue;
            } else if *room == 0 {
                self.span.end = record.offset;
                break;
            }
            *room = room.saturating_sub(size + size_of::<PageRecord>());
            let timing = record.timing().unwrap_or_default();
            let due_ms = timing.deliver_at_ms.unwrap_or(0);
            let expires_ms = match timing.ttl_ms.into_iter().chain(partition.settings.ttl_ms).min()
            {
                Some(ttl_ms) => due_ms.max(appended_ms()?).saturating_add(ttl_ms),
                None => i64::MAX,
            };
            let (offset, key) = (record.offset, record.ordering_key().map(Key::of));
            // What a link has brought names the roots of another cluster.
            if record.headers().len() > 0
                && Origin::of(&header).is_none()
                && let Some(anchors) = anchoring(&record)
            {
                self.size_bytes += size_of_val(&*anchors) + size_of::<Anchor>();
                self.anchors.insert(self.records.len(), anchors);
            }
            self.records.push(PageRecord {
                sighting: Sighting { offset, key, due_ms, expires_ms },
                batch: self.batches.len(),
                place: at..at + size,
            });
            at += size;
            if is_compressed {
                inflated.extend_from_slice(record.encoded);
            }
        }
        self.size_bytes += inflated.capacity() + size_of::<PageBatch>();
        let plain = match header.compression {
            Compression::None => stored.slice(BatchHeader::BYTES..),
            _ => inflated.into(),
        };
        self.batches.push(PageBatch { header, stored, plain });
        Ok(())
    }

    /// The records whose time to live has not ended.
    pub(crate) fn alive(&self) -> impl DoubleEndedIterator<Item = Record<'_>> {
        let now_ms = now_ms();
        self.records.iter().filter(move |it| it.sighting.expires_ms > now_ms).filter_map(|it| {
            let PageBatch { header, plain, .. } = &self.batches[it.batch];
            Record::decode(&plain[it.place.clone()], header)
        })
    }

    pub(super) fn find(&self, offset: Offset) -> Option<usize> {
        let offset_of = |record: &PageRecord| record.sighting.offset;
        // Most logs have no gaps.
        let guess = usize::try_from(offset.get() - self.span.start.get()).ok();
        let guess = guess.filter(|&at| self.records.get(at).map(offset_of) == Some(offset));
        guess.or_else(|| self.records.binary_search_by_key(&offset, offset_of).ok())
    }

    pub(super) fn encoded(&self, record: &PageRecord) -> &[u8] {
        &self.batches[record.batch].plain[record.place.clone()]
    }
}

fn is_aborted(header: &BatchHeader, aborted: &[Aborted]) -> bool {
    let producer = header.producer().filter(|_| header.is_transactional()).map(|stamp| stamp.id);
    let holds = |it: &Aborted| (it.first..it.marker).contains(&header.base_offset);
    aborted.iter().any(|it| Some(it.producer) == producer && holds(it))
}

/// The one that was used last comes first.
pub(super) struct Pages {
    pages: VecDeque<Arc<Page>>,
    memory: MemoryShare,
}

impl Pages {
    pub(super) fn new(memory: MemoryShare) -> Self {
        Self { pages: VecDeque::new(), memory }
    }

    pub(super) fn add(&mut self, page: Page) {
        self.memory.resize(self.memory.bytes() + page.size_bytes);
        self.pages.push_front(Arc::new(page));
    }

    pub(super) fn holding(&mut self, offset: Offset) -> Option<&Arc<Page>> {
        let at = self.pages.iter().position(|page| page.span.contains(&offset))?;
        if at > 0 {
            let page = self.pages.remove(at)?;
            self.pages.push_front(page);
        }
        self.pages.front()
    }

    /// Drops those that end at or before an offset, and those that there is no room for.
    pub(super) fn trim(&mut self, start: Offset) {
        self.pages.retain(|page| page.span.end > start);
        self.memory.resize(self.pages.iter().map(|page| page.size_bytes).sum());
        while (self.memory.bytes() > MAX_FEED_BYTES || self.memory.total() > MAX_NODE_BYTES)
            && let Some(page) = self.pages.pop_back()
        {
            self.memory.resize(self.memory.bytes() - page.size_bytes);
        }
    }
}
