//! Who may take which record.
//!
//! A record without a key is anyone's. Of a key's records only the earliest that waits is on offer,
//! to the key's owner, and only while nobody else holds that key. So when a key changes its owner,
//! what the old one holds drains first.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use klamm_protocol::{Offset, crc32c};

use super::line::Line;

/// About what an entry takes in one of the trees, or a record in a line.
const ENTRY_BYTES: usize = 28;

/// A consumer, by a number that the shell never gives out twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Taker(pub u64);

/// Stands for a record's key. Two keys that have the same are kept in order as if they were one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(NonZeroU32);

impl Key {
    pub fn of(key: &[u8]) -> Self {
        Self(NonZeroU32::new(crc32c(&[key])).unwrap_or(NonZeroU32::MAX))
    }

    /// Rendezvous hashing: the heaviest owns the key, so a change of takers moves few keys.
    fn weight(self, taker: Taker) -> u64 {
        let mut bits =
            (taker.0 << 32 ^ u64::from(self.0.get())).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb)
    }
}

#[derive(Debug, Default)]
pub(super) struct Lanes {
    anyones: BTreeSet<Offset>,
    /// What is on offer to each taker that owns keys.
    own: Vec<(Taker, BTreeMap<Offset, Key>)>,
    lines: BTreeMap<Key, Line>,
    /// The records in all of them.
    waiting: usize,
    /// Who holds records of a key, and how many.
    held: BTreeMap<Key, (Taker, usize)>,
    max_held_per_key: usize,
}

impl Lanes {
    pub(super) fn size_bytes(&self) -> usize {
        // A key's first record may be in a lane too.
        (self.anyones.len() + self.waiting + self.lines.len() + self.held.len()) * ENTRY_BYTES
    }

    pub(super) fn owners(&self) -> usize {
        self.own.len()
    }

    pub(super) fn first_common(&self) -> Option<Offset> {
        self.anyones.first().copied()
    }

    pub(super) fn has_own(&self, taker: Taker) -> bool {
        self.lane_of(taker).is_some_and(|lane| !lane.is_empty())
    }

    /// The earliest record that is on offer to the taker.
    pub(super) fn next_for(&self, taker: Taker) -> Option<Offset> {
        let own = self.lane_of(taker).and_then(BTreeMap::first_key_value);
        own.map(|(offset, _)| offset).into_iter().chain(self.anyones.first()).min().copied()
    }

    pub(super) fn limit_keys(&mut self, max_held_per_key: usize) {
        if std::mem::replace(&mut self.max_held_per_key, max_held_per_key) != max_held_per_key {
            self.reconsider_held();
        }
    }

    pub(super) fn add_owner(&mut self, newcomer: Taker) {
        if self.lane_of(newcomer).is_some() {
            return;
        }
        let mut moved: Vec<Key> = Vec::new();
        if self.own.is_empty() {
            moved.extend(self.lines.keys());
        }
        for (owner, lane) in &mut self.own {
            let is_lost = |_: &Offset, key: &mut Key| key.weight(newcomer) > key.weight(*owner);
            moved.extend(lane.extract_if(.., is_lost).map(|(_, key)| key));
        }
        self.own.push((newcomer, BTreeMap::new()));
        moved.into_iter().for_each(|key| self.reconsider(key));
        self.reconsider_held();
    }

    pub(super) fn remove_owner(&mut self, leaver: Taker) {
        if let Some(at) = self.own.iter().position(|(owner, _)| *owner == leaver) {
            self.own.swap_remove(at).1.into_values().for_each(|key| self.reconsider(key));
            self.reconsider_held();
        }
    }

    /// Adds a record that waits, or notes that its delay has ended.
    pub(super) fn put(&mut self, offset: Offset, key: Option<Key>, is_due: bool) {
        let Some(key) = key else {
            self.anyones.extend(is_due.then_some(offset));
            return;
        };
        let (is_new, former_head) = match self.lines.entry(key) {
            Entry::Vacant(place) => {
                place.insert(Line::of(offset, is_due));
                (true, offset)
            }
            Entry::Occupied(mut line) => {
                let (head, _) = line.get().head();
                (line.get_mut().put(offset, is_due), head)
            }
        };
        self.waiting += usize::from(is_new);
        if offset <= former_head {
            let withdrawn = (offset < former_head).then_some(former_head);
            self.offer(key, withdrawn, Some((offset, is_due)), self.held.get(&key).copied());
        }
    }

    /// Takes out a record that waits, to be held by a taker or by nobody.
    pub(super) fn take(&mut self, offset: Offset, key: Option<Key>, holder: Option<Taker>) {
        let Some(key) = key else {
            self.anyones.remove(&offset);
            return;
        };
        let Entry::Occupied(mut line) = self.lines.entry(key) else { return };
        let head = line.get_mut().remove(offset).then(|| line.get().head());
        if head.is_none() {
            line.remove();
        }
        self.waiting -= 1;
        let held = match holder {
            Some(holder) => {
                Some(*self.held.entry(key).and_modify(|it| it.1 += 1).or_insert((holder, 1)))
            }
            None => self.held.get(&key).copied(),
        };
        self.offer(key, Some(offset), head, held);
    }

    /// One record of the key is no longer held.
    pub(super) fn free(&mut self, key: Key) {
        let Entry::Occupied(mut held) = self.held.entry(key) else { return };
        let (holder, count) = *held.get();
        if count > 1 {
            held.get_mut().1 -= 1;
        } else {
            held.remove();
        }
        if count >= self.max_held_per_key || self.owner(key).is_some_and(|it| it.0 != holder) {
            self.reconsider(key);
        }
    }

    fn lane_of(&self, taker: Taker) -> Option<&BTreeMap<Offset, Key>> {
        self.own.iter().find(|(owner, _)| *owner == taker).map(|(_, lane)| lane)
    }

    fn owner(&mut self, key: Key) -> Option<&mut (Taker, BTreeMap<Offset, Key>)> {
        self.own.iter_mut().max_by_key(|(owner, _)| key.weight(*owner))
    }

    /// Takes one record of the key off offer, and puts its earliest on offer or takes that off too.
    fn offer(
        &mut self,
        key: Key,
        withdrawn: Option<Offset>,
        head: Option<(Offset, bool)>,
        held: Option<(Taker, usize)>,
    ) {
        let max_held = self.max_held_per_key;
        let Some((owner, lane)) = self.owner(key) else { return };
        withdrawn.inspect(|offset| _ = lane.remove(offset));
        let Some((head, is_due)) = head else { return };
        if is_due && held.is_none_or(|(holder, count)| holder == *owner && count < max_held) {
            lane.insert(head, key);
        } else {
            lane.remove(&head);
        }
    }

    fn reconsider(&mut self, key: Key) {
        if let Some(head) = self.lines.get(&key).map(Line::head) {
            self.offer(key, None, Some(head), self.held.get(&key).copied());
        }
    }

    fn reconsider_held(&mut self) {
        let keys: Vec<_> = self.held.keys().copied().collect();
        keys.into_iter().for_each(|key| self.reconsider(key));
    }
}
