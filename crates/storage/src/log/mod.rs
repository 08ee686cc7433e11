//! One partition's log.

mod append;
mod compaction;
mod copy;
mod cut;
mod durability;
mod epochs;
mod expiry;
mod lifespan;
mod producers;
mod read;
mod record;
mod rewrite;
mod ring;
mod shedding;
mod tail;
mod timeline;
mod transactions;
mod upkeep;

use std::sync::Arc;

use klamm_protocol::{LeaderEpoch, Offset, PartitionId};
use parking_lot::{Mutex, MutexGuard};

pub use append::{AppendOptions, Appended, Durability};
pub use compaction::Compaction;
pub use cut::Cut;
pub(crate) use durability::{Claim, Unsynced};
pub use expiry::Expired;
pub use lifespan::Lifespan;
pub use producers::{ActiveProducer, Admission};
pub use read::{Found, Isolation, Piece};
pub(crate) use record::{Capture, LogRecord};
pub(crate) use ring::RingSizes;
pub use timeline::Period;
pub use transactions::Aborted;
pub use upkeep::{Retention, SegmentSize, Upkeep};

use crate::error::{Result, StorageError};
use crate::journal::Entry;
use crate::layout::Branch;
use crate::segment::{Extent, Gait, Segment};
use crate::store::Shared;

/// Every method but [`Log::id`] and [`Log::bounds`] may wait for the disk, unless it says otherwise.
pub struct Log {
    id: PartitionId,
    shared: Arc<Shared>,
    /// Held while an append writes, and never during a read or a sync.
    state: Mutex<State>,
    /// A copy that can be read while a write stalls.
    bounds: Mutex<Result<Bounds, Box<StorageError>>>,
    /// Held by whoever writes a segment's next revision.
    rewriting: Mutex<()>,
    ring: Option<Box<ring::Ring>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub start: Offset,
    /// Every record below this is committed, and in no transaction that is undecided.
    pub stable: Offset,
    /// The high watermark: as far as the log has been both durable and within
    /// [`Log::limit_commits`]. Only a cut takes it back.
    pub committed: Offset,
    /// Every record below this is as safe on this disk as its durability asks.
    pub durable: Offset,
    pub end: Offset,
    pub bytes: u64,
}

#[derive(Default)]
struct State {
    bounds: Bounds,
    commit_limit: Offset,
    branch: Branch,
    /// In order of offset; none is empty.
    extents: Vec<Extent>,
    /// The next append starts a new segment.
    sealed: bool,
    gait: Gait,
    epochs: epochs::Epochs,
    timeline: timeline::Timeline,
    producers: producers::Producers,
    /// The last epoch in which a leader had the producers of a mirror's source forgotten.
    disowned_in: LeaderEpoch,
    transactions: transactions::Transactions,
    cleaned: compaction::Cleaned,

    /// Appends that the next round will make durable.
    waiting: Vec<Entry>,
    /// Everything below this is durable, or will be when the running round ends.
    claimed: Offset,
    /// Everything below this is synced in the segments themselves.
    synced: Offset,
    /// Changed since the last checkpoint looked.
    dirty: bool,
    /// No longer part of the log, but the manifest may still list them.
    retired: Vec<Extent>,
    /// Cut short, but the manifest may still list them at their old size.
    shortened: Vec<Extent>,
    /// Of a memory log: the manifest lets it give out the offsets below this.
    reserved: Offset,
    /// Of a memory log: its size, as the store knows it.
    counted_bytes: u64,
    /// Why the log serves nothing until it or the store is started again.
    offline: Option<Box<StorageError>>,
}

impl Log {
    pub(crate) fn empty(id: PartitionId, shared: &Arc<Shared>) -> Self {
        Self::with_state(id, shared, State::default())
    }

    fn with_state(id: PartitionId, shared: &Arc<Shared>, mut state: State) -> Self {
        let bounds = Mutex::new(state.published());
        Self {
            id,
            shared: Arc::clone(shared),
            state: Mutex::new(state),
            bounds,
            rewriting: Mutex::default(),
            ring: None,
        }
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    /// An error if the log is offline.
    pub fn bounds(&self) -> Result<Bounds> {
        self.bounds.lock().clone().map_err(|error| *error)
    }

    /// Lets the high watermark follow the durable records up to `limit`, which is zero until this
    /// is called and outlasts a cut. `Offset::MAX` suits a log that has no followers.
    pub fn limit_commits(&self, limit: Offset) {
        let mut state = self.state.lock();
        state.commit_limit = limit;
        self.advance(&mut state);
    }

    /// Takes the log offline for good, and gives up its segments.
    pub(crate) fn delete(&self) -> Vec<Arc<Segment>> {
        let mut state = self.state.lock();
        let offline = Some(Box::new(StorageError::Deleted));
        let old = std::mem::replace(&mut *state, State { offline, ..State::default() });
        self.publish(&mut state);
        self.recount(old.counted_bytes, 0);
        self.shared.offline.remove(self.id);
        old.extents.into_iter().chain(old.retired).map(|extent| extent.segment).collect()
    }

    fn take_offline(&self, state: &mut State, cause: StorageError) {
        if state.offline.is_none() {
            tracing::error!(partition = %self.id, "offline until the next start: {cause}");
            self.shared.offline.add(self.id, true);
            state.offline = Some(Box::new(cause));
            state.waiting = Vec::new();
            self.publish(state);
        }
    }

    fn online(&self) -> Result<MutexGuard<'_, State>> {
        let state = self.state.lock();
        match &state.offline {
            Some(cause) => Err((**cause).clone()),
            None => Ok(state),
        }
    }

    fn publish(&self, state: &mut State) {
        *self.bounds.lock() = state.published();
    }

    /// Publishes the bounds, and has a checkpoint record the high watermark if it moves.
    fn advance(&self, state: &mut State) {
        if state.bounds.durable.min(state.commit_limit) > state.bounds.committed {
            self.changed(state);
        } else {
            self.publish(state);
        }
    }

    /// Publishes a change, and makes sure that a checkpoint will record it.
    fn changed(&self, state: &mut State) {
        self.publish(state);
        if self.is_in_memory() {
            self.settle_ring(state);
        } else if !std::mem::replace(&mut state.dirty, true) {
            self.shared.checkpoints.add(self.id);
        }
    }
}

impl State {
    fn published(&mut self) -> Result<Bounds, Box<StorageError>> {
        self.bounds.committed =
            self.bounds.committed.max(self.bounds.durable.min(self.commit_limit));
        self.producers.settle_before(self.bounds.committed);
        self.bounds.stable = self.transactions.stable(self.bounds.committed).max(self.bounds.start);
        self.offline.clone().map_or(Ok(self.bounds), Err)
    }

    /// The segment that takes the next append, unless it is too full or too old.
    fn active(&self) -> Option<&Extent> {
        self.extents.last().filter(|last| !self.sealed && last.segment.name.revision == 0)
    }

    /// Takes a run of segments out of the log, and puts `successor` in their place.
    fn retire(&mut self, run: std::ops::Range<usize>, successor: Option<Extent>) {
        self.bounds.bytes += successor.as_ref().map_or(0, Extent::bytes);
        for extent in self.extents.splice(run, successor) {
            self.bounds.bytes -= extent.bytes();
            self.retired.push(extent);
        }
    }
}
