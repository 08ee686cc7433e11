//! One partition as one per-record subscription sees it: each record waits, is held, or is done.
//!
//! A queue lives with the partition's leader, and never holds a record's bytes. The shell reads the
//! log for it, and stores its [`Cursor`] with the group's coordinator. Locks are not stored: under a
//! new leader, whatever was held is delivered again.

mod cursor;
mod delivery;
mod lanes;
mod leases;
mod line;
mod reading;
mod slots;
mod subscribers;
mod trees;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_metadata::settings::DeliveryRules;
use klamm_protocol::Offset;

pub use self::cursor::{Cause, Cursor, Runs};
pub use self::delivery::{AcknowledgeError, Acknowledgement, Grant, Look, Outcome};
use self::lanes::Lanes;
pub use self::lanes::{Key, Taker};
use self::leases::Leases;
pub use self::reading::Sighting;
pub use self::slots::Census;
use self::slots::{Slot, Slots, Stage};
use self::trees::Trees;
pub use self::trees::{Anchor, Ending, Failure, Notice, Tiding, TreeView, Word};
use crate::Now;

/// Reading alone calls for an update once this many chunks have changed, which bounds its size.
const MAX_UNSTORED_CHUNKS: usize = 256;
/// Delays follow the calendar, which may be set. So no wait for one is longer than this.
const LONGEST_SLEEP_MS: i64 = 60_000;

/// What has become of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub delivered: u64,
    pub redelivered: u64,
    pub accepted: u64,
    pub expired: u64,
    pub dead_lettered: u64,
    /// Given up, with no dead-letter topic to go to.
    pub discarded: u64,
    pub failed_trees: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.delivered += more.delivered;
        self.redelivered += more.redelivered;
        self.accepted += more.accepted;
        self.expired += more.expired;
        self.dead_lettered += more.dead_lettered;
        self.discarded += more.discarded;
        self.failed_trees += more.failed_trees;
    }
}

/// A record that is to be written to the dead-letter topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    pub offset: Offset,
    pub deliveries: u16,
    pub cause: Cause,
}

#[derive(Debug)]
pub struct Queue {
    rules: Arc<DeliveryRules>,
    slots: Slots,
    lanes: Lanes,
    leases: Leases,
    trees: Trees,
    dying: BTreeSet<Offset>,
    log_start: Offset,
    /// Every record below this that is not done has a slot.
    frontier: Offset,
    /// Every slot below this has been read.
    unread: Offset,
    /// Whether something has happened that must be stored.
    has_news: bool,
    /// Keys that are held for a record whose end is yet to be stored, and is being stored.
    keys_to_store: Vec<Key>,
    keys_being_stored: Vec<Key>,
    tally: Tally,
}

impl Queue {
    /// A cursor that lies beyond the end of the log, as after an unclean election, is taken back.
    pub fn restore(rules: Arc<DeliveryRules>, cursor: &Cursor, log_end: Offset) -> Self {
        let mut queue = Self {
            rules: Arc::clone(&rules),
            slots: Slots::default(),
            lanes: Lanes::default(),
            leases: Leases::default(),
            trees: Trees::default(),
            dying: BTreeSet::new(),
            log_start: Offset::ZERO,
            frontier: cursor.frontier.min(log_end),
            unread: Offset::ZERO,
            has_news: cursor.frontier > log_end,
            keys_to_store: Vec::new(),
            keys_being_stored: Vec::new(),
            tally: Tally::default(),
        };
        queue.slots.counts_at_once = rules.trees.is_some();
        for (offset, pending) in cursor.records() {
            let unread = Stage::Unread { not_before_ms: pending.not_before_ms };
            let stage = match pending.cause {
                _ if offset >= log_end => Stage::Done,
                cause if pending.is_untold => Stage::Telling(cause),
                Some(cause) => Stage::Dying(cause),
                None => unread,
            };
            if let Stage::Telling(cause) = stage {
                let (attempt, is_ack) = (pending.deliveries, cause.is_none());
                queue.trees.add_notice(Notice {
                    offset,
                    attempt,
                    is_ack,
                    failure: None,
                    is_replayed: false,
                });
            }
            queue.dying.extend(matches!(stage, Stage::Dying(_)).then_some(offset));
            queue.slots.push(offset, stage, None, pending.deliveries);
        }
        queue.slots.finish_restoring();
        queue.resume_at(Offset::ZERO);
        queue.set_rules(rules);
        queue
    }

    /// Whether it looks at keys, or has trees, cannot change: restore the queue anew for that.
    pub fn set_rules(&mut self, rules: Arc<DeliveryRules>) {
        self.lanes.limit_keys(rules.max_in_flight_per_key);
        self.rules = rules;
        if !self.tells_outcomes() {
            self.told(&self.notices().cloned().collect::<Vec<_>>());
        }
        if self.rules.dead_letters.is_none() {
            let dying: Vec<_> = self.dying.iter().copied().collect();
            self.tally.discarded += self.end_dying(&dying);
        }
    }

    pub fn rules(&self) -> &DeliveryRules {
        &self.rules
    }

    /// Lets a taker own keys.
    pub fn join(&mut self, taker: Taker) {
        if self.rules.is_keyed {
            self.lanes.add_owner(taker);
        }
    }

    /// Gives a taker's keys to the others. It keeps what it holds.
    pub fn step_aside(&mut self, taker: Taker) {
        self.lanes.remove_owner(taker);
    }

    pub fn locks_of(&self, taker: Taker) -> usize {
        self.leases.locks_of(taker)
    }

    /// How many more records a taker may hold. Owners of keys get equal shares, since what one of
    /// them cannot take, no other can.
    pub fn free_locks(&self, taker: Taker) -> usize {
        let share = (self.rules.max_locks / self.lanes.owners().max(1)).max(1);
        let own = share.saturating_sub(self.leases.locks_of(taker));
        let max_trees = self.rules.trees.as_ref().map_or(usize::MAX, |rules| rules.max_open);
        let common = self.rules.max_locks.saturating_sub(self.census().held);
        own.min(common).min(max_trees.saturating_sub(self.trees.count()))
    }

    /// Whether a record is on offer to anyone.
    pub fn has_common(&self) -> bool {
        self.lanes.first_common().is_some()
    }

    /// No record below this is ready. It is past delayed and held ones, unless keys matter.
    pub fn first_wanted(&self) -> Offset {
        self.lanes.first_common().filter(|_| !self.rules.is_keyed).unwrap_or_else(|| self.start())
    }

    /// Whether a record is on offer to this taker alone.
    pub fn has_own(&self, taker: Taker) -> bool {
        self.lanes.has_own(taker)
    }

    /// Every record below this is done.
    pub fn start(&self) -> Offset {
        self.slots.from(Offset::ZERO).next().map_or(self.frontier, |(offset, _)| offset)
    }

    pub fn census(&self) -> Census {
        self.slots.census()
    }

    pub fn size_bytes(&self) -> usize {
        self.slots.size_bytes() + self.lanes.size_bytes() + self.trees.size_bytes()
    }

    /// What has happened since the last call.
    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    /// Ends the locks, the trees and the delays that have run out. Call it at [`Self::next_deadline`].
    pub fn tick(&mut self, now: Now) {
        while let Some((_, lease)) = self.leases.earliest().filter(|(due, _)| *due <= now.instant) {
            self.end_lease(lease, now);
        }
        self.time_trees_out(now);
        while let Some(due) = self.slots.pop_due(now.unix_ms) {
            for (offset, slot) in due {
                self.move_to(offset, slot, Stage::Ready);
                self.lanes.put(offset, slot.key, true);
            }
        }
    }

    pub fn next_deadline(&self, now: Now) -> Option<Instant> {
        let delay = self.slots.next_alarm_ms().map(|alarm_ms| {
            let wait_ms = alarm_ms.saturating_sub(now.unix_ms).clamp(0, LONGEST_SLEEP_MS);
            now.instant + Duration::from_millis(wait_ms.unsigned_abs())
        });
        let tree = self
            .trees
            .oldest()
            .zip(self.rules.trees.as_ref())
            .map(|(began, rules)| began + rules.timeout);
        [delay, tree, self.leases.earliest().map(|(due, _)| due)].into_iter().flatten().min()
    }

    /// The earliest records that wait for the dead-letter topic.
    pub fn dead_letters(&self) -> impl Iterator<Item = DeadLetter> {
        self.dying.iter().filter_map(|&offset| match self.slots.get(offset)? {
            Slot { stage: Stage::Dying(cause), deliveries, .. } => {
                Some(DeadLetter { offset, deliveries, cause })
            }
            _ => None,
        })
    }

    /// These are in the dead-letter topic now.
    pub fn dead_lettered(&mut self, offsets: &[Offset]) {
        self.tally.dead_lettered += self.end_dying(offsets);
    }

    pub fn has_update(&self) -> bool {
        self.has_news || self.slots.changed_chunks() >= MAX_UNSTORED_CHUNKS
    }

    /// What has changed since the last call. Take no other before [`Self::stored`].
    pub fn take_update(&mut self) -> Cursor {
        self.has_news = false;
        self.keys_being_stored.append(&mut self.keys_to_store);
        self.trees.begin_storing();
        Cursor { frontier: self.frontier, chunks: self.slots.take_changes() }
    }

    /// The last update is durable. Returns what the roots of its records are to hear.
    pub fn stored(&mut self) -> Vec<Ending> {
        let keys = std::mem::take(&mut self.keys_being_stored);
        keys.into_iter().for_each(|key| self.lanes.free(key));
        self.trees.stored()
    }

    fn end_dying(&mut self, offsets: &[Offset]) -> u64 {
        let mut count = 0;
        for offset in offsets {
            if let Some(slot) = self.dying.take(offset).and_then(|it| self.slots.get(it)) {
                self.move_to(*offset, slot, Stage::Done);
                count += 1;
            }
        }
        count
    }

    fn drop_waiting(&mut self, offset: Offset, slot: Slot) {
        self.lanes.take(offset, slot.key, None);
        self.trees.end_record(offset, Word::Failed);
        self.move_to(offset, slot, Stage::Done);
    }

    fn move_to(&mut self, offset: Offset, slot: Slot, stage: Stage) {
        self.has_news |= self.slots.set(offset, Slot { stage, ..slot });
    }
}
