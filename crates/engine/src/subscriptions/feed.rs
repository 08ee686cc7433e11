//! One partition of a subscription, for as long as this node leads it and its claim lasts.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use klamm_coordinator::queue::{Cursor, Look, Queue, Taker};
use klamm_coordinator::{Claim, CursorError, Now};
use klamm_metadata::GroupName;
use klamm_metadata::settings::SubscriptionType;
use klamm_protocol::{LeaderEpoch, Offset};
use klamm_storage::Isolation;
use tokio::sync::watch;

use super::basket::Basket;
use super::page::{Page, Pages};
use super::state::State;
use super::trees::Lineage;
use super::{ShareError, Subscriptions};
use crate::memory_share::MemoryShare;
use crate::{Engine, Partition, PartitionError};

/// A feed outlives its last consumer by this long, so that a restart of that reads nothing again.
const LINGER: Duration = Duration::from_mins(1);
/// A queue below this size may grow although the node's memory for them is used up, so that one
/// group cannot stop the others.
const SMALL_QUEUE_BYTES: usize = 256 << 10;
/// How much is read to find new records, and to get at one that has been seen before.
const SCAN_BYTES: usize = 512 << 10;
const REREAD_BYTES: usize = 64 << 10;
/// Above a failover of the coordinator, and below a client's request timeout.
const STORE_PATIENCE: Duration = Duration::from_secs(15);

/// A move of followers raises the leader epoch by one, and must not give held records to others.
/// Another leader in between would have raised it by two.
pub(super) fn is_same_reign(earlier: LeaderEpoch, later: LeaderEpoch) -> bool {
    later <= earlier + 1
}

/// Dropping it fails every acknowledgement that waits to be stored.
pub(super) struct Feed {
    pub(super) partition: Partition,
    pub(super) queue: Queue,
    /// The type of the subscribers that its queue was set up for.
    pub(super) kind: Option<SubscriptionType>,
    pub(super) isolation: Isolation,
    /// With the number of the last update that was taken.
    pub(super) claim: Claim,
    /// The number of the last update that is durable, or why no more will be.
    pub(super) stored: watch::Sender<Result<u64, CursorError>>,
    pages: Pages,
    pub(super) memory: MemoryShare,
    /// Alive while a fetch reads on for the queue.
    scan: Weak<()>,
    /// The sessions that are fetching it.
    pub(super) takers: HashSet<Taker>,
    /// Those that have found nothing, and wait to be told of more.
    pub(super) hungry: VecDeque<Taker>,
    pub(super) deserted_at: Instant,
    /// Its entries in the subscription's timers and watches.
    pub(super) timer: Option<Instant>,
    pub(super) watch: Option<usize>,
}

/// A page that a fetch has to read before it can go on.
pub(super) struct Errand {
    pub(super) partition: Partition,
    from: Offset,
    pub(super) max_bytes: usize,
    isolation: Isolation,
    _scan: Option<Arc<()>>,
}

/// What an errand has brought.
pub(super) type Fresh = (Result<Page, PartitionError>, Errand);

impl Errand {
    /// The job that waits for the disk. The errand stays with its fetch, so that when that is
    /// dropped, another can take the scan over at once.
    pub(super) fn reading(
        &self,
        engine: &Engine,
        group: &GroupName,
    ) -> impl FnOnce() -> Result<Page, PartitionError> + use<> {
        let (partition, &Self { from, max_bytes, isolation, .. }) = (self.partition.clone(), self);
        let (mut lineage, group) =
            (Lineage::new(engine, &group.namespace, &partition), group.name.clone());
        move || {
            Page::read(&partition, from, max_bytes, isolation, &mut |it| {
                lineage.anchors(it, &group)
            })
        }
    }
}

/// Says when what has been acknowledged is durable.
pub(super) struct Receipt {
    sequence: u64,
    stored: watch::Receiver<Result<u64, CursorError>>,
    deadline: Instant,
}

impl Receipt {
    pub(super) async fn stored(mut self) -> Result<(), ShareError> {
        let is_stored = self.stored.wait_for(|stored| !stored.is_ok_and(|it| it < self.sequence));
        match tokio::time::timeout_at(self.deadline.into(), is_stored).await {
            Ok(Ok(stored)) => Ok(stored.map(drop)?),
            Ok(Err(_retired)) => Err(PartitionError::NotLeader.into()),
            Err(_) => Err(ShareError::Unconfirmed),
        }
    }
}

impl Feed {
    /// It is for the partition's subscribers, if there are any.
    pub(super) fn new(
        node: &Subscriptions,
        state: &State,
        partition: Partition,
        (cursor, claim): (Cursor, Claim),
    ) -> Result<Self, PartitionError> {
        let kind = state.parties.get(&partition.id()).map(|party| party.kind);
        Ok(Self {
            queue: Queue::restore(state.rules_for(kind), &cursor, partition.bounds()?.end),
            partition,
            kind,
            isolation: Isolation::Uncommitted,
            claim,
            stored: watch::Sender::new(Ok(claim.sequence)),
            pages: Pages::new(MemoryShare::of(&node.page_bytes)),
            memory: MemoryShare::of(&node.queue_bytes),
            scan: Weak::new(),
            takers: HashSet::new(),
            hungry: VecDeque::new(),
            deserted_at: Instant::now(),
            timer: None,
            watch: None,
        })
    }

    /// Takes on the partition as a request has just found it, in the same reign.
    pub(super) fn follow(&mut self, partition: Partition) -> Result<(), PartitionError> {
        if partition.settings.ttl_ms != self.partition.settings.ttl_ms {
            self.pages.trim(Offset::MAX);
        }
        self.partition = partition;
        self.queue.trim(self.partition.bounds()?.start);
        Ok(())
    }

    /// Whether this node still leads the partition, with no other leader in between.
    pub(super) fn is_still_led(&mut self) -> bool {
        if self.partition.as_leader(|_| ()).is_ok() {
            return true;
        }
        let leader_epoch = self.partition.leader_epoch + 1;
        let next = Partition { leader_epoch, ..self.partition.clone() };
        next.as_leader(|_| ()).map(|()| self.partition = next).is_ok()
    }

    pub(super) fn take_in(
        &mut self,
        (page, errand): Fresh,
        now: Now,
    ) -> Result<(), PartitionError> {
        let page = match page {
            // The log's start has passed it meanwhile, and the queue has followed.
            Err(PartitionError::OutOfRange) if errand.from < self.partition.bounds()?.start => {
                return Ok(());
            }
            page => page?,
        };
        let read_with = &errand.partition;
        if (read_with.leader_epoch, read_with.settings.ttl_ms, errand.isolation)
            == (self.partition.leader_epoch, self.partition.settings.ttl_ms, self.isolation)
        {
            let sightings = page.records.iter().map(|record| record.sighting);
            self.queue.read(page.span.clone(), sightings, now.unix_ms);
            self.pages.add(page);
        }
        Ok(())
    }

    /// Fills the basket as far as the pages at hand allow. Returns whether that gave anything, and
    /// what would have to be read for more.
    pub(super) fn serve(
        &mut self,
        taker: Taker,
        basket: &mut Basket,
        now: Now,
        max_memory_bytes: usize,
    ) -> (bool, Option<Errand>) {
        let mut lacking = None;
        let grants = self.queue.acquire(taker, now, |offset, is_last_chance| {
            match self.pages.holding(offset) {
                Some(page) => basket.look(page, offset, is_last_chance, now.unix_ms),
                None => {
                    lacking = Some(offset);
                    Look::Stop
                }
            }
        });
        let has_given = !grants.is_empty();
        basket.anchored().for_each(|(offset, anchors)| self.queue.anchor(offset, anchors));
        basket.keep(self.partition.id(), grants);
        let wants_more = self.queue.free_locks(taker) > 0 && !self.lacks_memory(max_memory_bytes);
        let (from, max_bytes, scan) = match (lacking, self.next_scan().filter(|_| wants_more)) {
            _ if basket.is_full() => return (has_given, None),
            (Some(offset), _) => (offset, REREAD_BYTES, None),
            (None, Some(from)) => (from, SCAN_BYTES, Some(Arc::new(()))),
            (None, None) => return (has_given, None),
        };
        scan.as_ref().inspect(|scan| self.scan = Arc::downgrade(scan));
        let (partition, isolation) = (self.partition.clone(), self.isolation);
        (has_given, Some(Errand { partition, from, max_bytes, isolation, _scan: scan }))
    }

    /// Where there are records that the queue would take in, and that nobody is reading yet.
    pub(super) fn next_scan(&self) -> Option<Offset> {
        let end = self.partition.bounds().ok()?.readable(self.isolation);
        self.queue.unread().filter(|from| *from < end && self.scan.strong_count() == 0)
    }

    /// The records of a restored cursor have their slots already, which only reading them can free.
    pub(super) fn lacks_memory(&self, max_bytes: usize) -> bool {
        let is_large = self.memory.bytes() >= SMALL_QUEUE_BYTES;
        self.memory.total() >= max_bytes && is_large && self.queue.census().unread == 0
    }

    /// Accounts for its memory, and gives up the pages that are of no more use.
    pub(super) fn tidy(&mut self) {
        self.memory.resize(self.queue.size_bytes());
        let is_drained = self.queue.census().ready == 0 || self.takers.is_empty();
        self.pages.trim(if is_drained { Offset::MAX } else { self.queue.first_wanted() });
    }

    pub(super) fn receipt(&self, now: Now) -> Receipt {
        Receipt {
            sequence: self.claim.sequence + u64::from(self.queue.has_update()),
            stored: self.stored.subscribe(),
            deadline: now.instant + STORE_PATIENCE,
        }
    }

    pub(super) fn has_unwritten(&self) -> bool {
        self.queue.census().dying > 0 || self.queue.notices().next().is_some()
    }

    /// When it may be dropped, if nobody comes back.
    pub(super) fn expiry(&self) -> Option<Instant> {
        let census = self.queue.census();
        let is_stored =
            !self.queue.has_update() && *self.stored.borrow() == Ok(self.claim.sequence);
        let is_busy = census.held + census.awaiting > 0 || self.has_unwritten();
        let is_unused = self.takers.is_empty() && !is_busy;
        (is_stored && is_unused).then(|| self.deserted_at + LINGER)
    }
}
