//! Locks on records. Those that were taken or renewed together share one deadline.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use klamm_protocol::Offset;

use super::Taker;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LeaseId(u64);

#[derive(Debug)]
struct Lease {
    holder: Taker,
    deadline: Instant,
    /// All that it was opened with, including those that have since left it.
    offsets: Vec<Offset>,
    /// How many of them it still holds.
    held: usize,
}

#[derive(Debug, Default)]
pub(super) struct Leases {
    by_id: BTreeMap<LeaseId, Lease>,
    by_deadline: BTreeSet<(Instant, LeaseId)>,
    locks: BTreeMap<Taker, usize>,
    last: LeaseId,
}

impl Leases {
    /// It exists from [`Self::open`] on.
    pub(super) fn next_id(&mut self) -> LeaseId {
        self.last.0 += 1;
        self.last
    }

    pub(super) fn open(
        &mut self,
        id: LeaseId,
        holder: Taker,
        until: Instant,
        offsets: Vec<Offset>,
    ) {
        if !offsets.is_empty() {
            *self.locks.entry(holder).or_default() += offsets.len();
            self.by_deadline.insert((until, id));
            self.by_id.insert(id, Lease { holder, deadline: until, held: offsets.len(), offsets });
        }
    }

    /// One of its records has left it.
    pub(super) fn shrink(&mut self, id: LeaseId) {
        let Entry::Occupied(mut entry) = self.by_id.entry(id) else { return };
        let lease = entry.get_mut();
        lease.held -= 1;
        if let Entry::Occupied(mut locks) = self.locks.entry(lease.holder) {
            *locks.get_mut() -= 1;
            if *locks.get() == 0 {
                locks.remove();
            }
        }
        if lease.held == 0 {
            self.by_deadline.remove(&(entry.remove().deadline, id));
        }
    }

    pub(super) fn holder(&self, id: LeaseId) -> Option<Taker> {
        self.by_id.get(&id).map(|lease| lease.holder)
    }

    pub(super) fn locks_of(&self, taker: Taker) -> usize {
        self.locks.get(&taker).copied().unwrap_or(0)
    }

    pub(super) fn of(&self, taker: Taker) -> Vec<LeaseId> {
        let all = self.by_deadline.iter().map(|&(_, id)| id);
        all.filter(|&id| self.holder(id) == Some(taker)).collect()
    }

    pub(super) fn earliest(&self) -> Option<(Instant, LeaseId)> {
        self.by_deadline.first().copied()
    }

    /// For a lease that is about to lose all its records.
    pub(super) fn take_offsets(&mut self, id: LeaseId) -> Vec<Offset> {
        self.by_id.get_mut(&id).map(|lease| std::mem::take(&mut lease.offsets)).unwrap_or_default()
    }
}
