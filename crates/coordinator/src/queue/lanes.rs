//! Who may take which record.
//!
//! A record without a key is anyone's. Of a key's records only the earliest that waits is on offer,
//! to the key's owner, and only while nobody else holds that key. So when a key changes its owner,
//! what the old one holds drains first.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroU32;

use klamm_protocol::{Offset, crc32c};

/// About what a record takes in one of the trees.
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
    /// Each record with a key that has yet to be taken, and whether it is due.
    waiting: BTreeMap<(Key, Offset), bool>,
    /// Who holds records of a key, and how many.
    held: HashMap<Key, (Taker, usize)>,
    max_held_per_key: usize,
}

impl Lanes {
    pub(super) fn size_bytes(&self) -> usize {
        // A key's first record is in a lane too.
        (self.anyones.len() + 2 * self.waiting.len() + self.held.len()) * ENTRY_BYTES
    }

    pub(super) fn owners(&self) -> usize {
        self.own.len()
    }

    pub(super) fn has_common(&self) -> bool {
        !self.anyones.is_empty()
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
            moved.extend(self.waiting.keys().map(|&(key, _)| key));
            moved.dedup();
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
        let head = self.head(key);
        self.waiting.insert((key, offset), is_due);
        if head.is_none_or(|(head, _)| offset <= head) {
            head.inspect(|&(head, _)| self.withdraw(key, head));
            self.reconsider(key);
        }
    }

    /// Takes out a record that waits, to be held by a taker or by nobody.
    pub(super) fn take(&mut self, offset: Offset, key: Option<Key>, holder: Option<Taker>) {
        let Some(key) = key else {
            self.anyones.remove(&offset);
            return;
        };
        self.withdraw(key, offset);
        self.waiting.remove(&(key, offset));
        if let Some(holder) = holder {
            self.held.entry(key).or_insert((holder, 0)).1 += 1;
        }
        self.reconsider(key);
    }

    /// One record of the key is no longer held.
    pub(super) fn free(&mut self, key: Key) {
        if let Entry::Occupied(mut held) = self.held.entry(key) {
            held.get_mut().1 -= 1;
            if held.get().1 == 0 {
                held.remove();
            }
        }
        self.reconsider(key);
    }

    fn lane_of(&self, taker: Taker) -> Option<&BTreeMap<Offset, Key>> {
        self.own.iter().find(|(owner, _)| *owner == taker).map(|(_, lane)| lane)
    }

    fn head(&self, key: Key) -> Option<(Offset, bool)> {
        let (&(found, offset), &is_due) = self.waiting.range((key, Offset::ZERO)..).next()?;
        (found == key).then_some((offset, is_due))
    }

    fn withdraw(&mut self, key: Key, offset: Offset) {
        if let Some((_, lane)) = self.own.iter_mut().max_by_key(|(owner, _)| key.weight(*owner)) {
            lane.remove(&offset);
        }
    }

    /// Puts the key's earliest record on offer, or takes it off.
    fn reconsider(&mut self, key: Key) {
        let Some((head, is_due)) = self.head(key) else { return };
        let owner = self.own.iter_mut().max_by_key(|(owner, _)| key.weight(*owner));
        let Some((owner, lane)) = owner else { return };
        let has_room =
            |&(holder, count): &(_, _)| holder == *owner && count < self.max_held_per_key;
        if is_due && self.held.get(&key).is_none_or(has_room) {
            lane.insert(head, key);
        } else {
            lane.remove(&head);
        }
    }

    fn reconsider_held(&mut self) {
        self.held
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.reconsider(it));
    }
}
