//! When each log has to be looked at again.

use std::collections::{BTreeSet, HashMap};

use klamm_protocol::PartitionId;

#[derive(Default)]
pub(super) struct Deadlines {
    by_time: BTreeSet<(i64, PartitionId)>,
    by_log: HashMap<PartitionId, i64>,
}

impl Deadlines {
    pub(super) fn set(&mut self, log: PartitionId, due_ms: Option<i64>) {
        if let Some(before) = self.by_log.remove(&log) {
            self.by_time.remove(&(before, log));
        }
        if let Some(due_ms) = due_ms.filter(|&due_ms| due_ms < i64::MAX) {
            self.by_log.insert(log, due_ms);
            self.by_time.insert((due_ms, log));
        }
    }

    pub(super) fn earliest_ms(&self) -> Option<i64> {
        self.by_time.first().map(|&(due_ms, _)| due_ms)
    }

    pub(super) fn due(&self, now_ms: i64) -> impl Iterator<Item = PartitionId> {
        self.by_time.iter().take_while(move |(due_ms, _)| *due_ms <= now_ms).map(|&(_, log)| log)
    }
}
