//! One deadline for each key, with the earliest always at hand.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::Text;

#[derive(Debug, Default)]
pub(crate) struct Deadlines {
    by_key: BTreeMap<Text, Instant>,
    by_time: BTreeSet<(Instant, Text)>,
}

impl Deadlines {
    pub(crate) fn set(&mut self, key: &Text, due: Instant) {
        if self.by_key.get(key) != Some(&due) {
            self.remove(key);
            self.by_key.insert(key.clone(), due);
            self.by_time.insert((due, key.clone()));
        }
    }

    /// Whether the key had a deadline.
    pub(crate) fn remove(&mut self, key: &str) -> bool {
        let entry = self.by_key.remove_entry(key);
        entry.is_some_and(|(key, due)| self.by_time.remove(&(due, key)))
    }

    pub(crate) fn contains(&self, key: &str) -> bool {
        self.by_key.contains_key(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn earliest(&self) -> Option<Instant> {
        self.by_time.first().map(|(due, _)| *due)
    }

    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<Text> {
        let (_, key) = self.by_time.first().filter(|(due, _)| *due <= now)?.clone();
        self.remove(&key);
        Some(key)
    }
}
