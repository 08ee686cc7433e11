//! A log's side of rounds and checkpoints: what has to be synced, and what follows when it is.

use std::sync::Arc;

use klamm_protocol::Offset;

use super::{Log, State};
use crate::error::Result;
use crate::journal::Entry;
use crate::layout::Branch;
use crate::segment::Segment;

/// The appends of one log that a round has taken on.
pub(crate) struct Claim {
    pub(crate) log: Arc<Log>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) bytes: usize,
    pub(crate) end: Offset,
    /// False if earlier appends were made under `os`: journalled records would follow a hole.
    pub(crate) follows_durable_data: bool,
}

/// What a sync of a log's own files has to cover.
pub(crate) struct Unsynced {
    pub(crate) log: Arc<Log>,
    pub(crate) segments: Vec<Arc<Segment>>,
    /// Some segment's name is not durable either.
    pub(crate) has_new_name: bool,
    pub(crate) branch: Branch,
    pub(crate) end: Offset,
}

impl Log {
    /// `None` for an offline log, whose appends may follow a hole.
    pub(crate) fn claim(self: &Arc<Self>) -> Option<Claim> {
        let mut state = self.online().ok()?;
        let entries = std::mem::take(&mut state.waiting);
        let mut reached = state.claimed;
        let mut follows_durable_data = true;
        for entry in &entries {
            follows_durable_data &= entry.from <= reached;
            reached = reached.max(entry.end);
        }
        state.claimed = reached;
        let end = entries.last()?.end;
        let bytes = entries.iter().map(Entry::bytes).sum();
        Some(Claim { log: Arc::clone(self), entries, bytes, end, follows_durable_data })
    }

    /// Makes what has been appended under `os` survive a power cut too. It waits for the disk.
    pub fn sync(self: &Arc<Self>) -> Result<()> {
        if self.is_in_memory() {
            return Ok(());
        }
        self.shared.files.sync_logs(&[&self.unsynced()?]).into_iter().collect()
    }

    /// Everything below `end` is durable.
    pub(crate) fn commit(&self, end: Offset) {
        let mut state = self.state.lock();
        // A cut during the round has lowered the claim.
        state.bounds.durable = state.bounds.durable.max(end.min(state.claimed));
        self.advance(&mut state);
    }

    pub(crate) fn unsynced(self: &Arc<Self>) -> Result<Unsynced> {
        Ok(self.unsynced_in(&*self.online()?))
    }

    pub(super) fn unsynced_in(self: &Arc<Self>, state: &State) -> Unsynced {
        let first = state.extents.partition_point(|extent| extent.span.end <= state.synced);
        // Until the manifest drops a retired segment, recovery reads through it to later ones.
        let retired = state.retired.iter().filter(|extent| extent.span.end > state.synced);
        let extents = || state.extents[first..].iter().chain(retired.clone());
        Unsynced {
            log: Arc::clone(self),
            segments: extents().map(|extent| Arc::clone(&extent.segment)).collect(),
            has_new_name: extents().any(|extent| extent.base() >= state.synced),
            branch: state.branch,
            end: state.bounds.end,
        }
    }
}

impl Unsynced {
    /// Records how the sync went. A log whose sync failed is never synced again.
    pub(crate) fn settle(&self, outcome: Result<()>) -> Result<()> {
        let mut state = self.log.online()?;
        outcome.inspect_err(|error| self.log.take_offline(&mut state, error.clone()))?;
        // After a cut, the same offsets may hold other records.
        if state.branch == self.branch {
            state.synced = state.synced.max(self.end);
            state.claimed = state.claimed.max(self.end);
        }
        Ok(())
    }
}
