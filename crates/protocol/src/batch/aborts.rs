//! Leaves out the aborted transactions that a fetch reply lists.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::BatchHeader;
use crate::messages::fetch_response::AbortedTransaction;

pub struct Aborts<'a> {
    /// Those that have not begun yet, the next one last.
    ahead: Vec<&'a AbortedTransaction>,
    /// The producers that are inside one.
    inside: HashSet<i64>,
}

impl<'a> Aborts<'a> {
    pub fn new(listed: &'a [AbortedTransaction]) -> Self {
        let mut ahead: Vec<_> = listed.iter().collect();
        ahead.sort_by_key(|aborted| Reverse(aborted.first_offset));
        Self { ahead, inside: HashSet::new() }
    }

    /// Call it for every batch, in order.
    pub fn hide(&mut self, batch: &BatchHeader) -> bool {
        let last = batch.last_offset().get();
        while let Some(begun) = self.ahead.pop_if(|aborted| aborted.first_offset <= last) {
            self.inside.insert(begun.producer_id.0);
        }
        let Some(stamp) = batch.producer().filter(|_| batch.is_transactional()) else {
            return false;
        };
        if batch.is_control() {
            self.inside.remove(&stamp.id.get())
        } else {
            self.inside.contains(&stamp.id.get())
        }
    }
}
