//! The logs that are damaged or have failed.

use std::collections::BTreeMap;

use klamm_protocol::PartitionId;
use parking_lot::Mutex;

/// Each with whether the journal may hold the only durable copy of its newest records.
#[derive(Default)]
pub(crate) struct OfflineLogs(Mutex<BTreeMap<PartitionId, bool>>);

impl OfflineLogs {
    pub(crate) fn add(&self, log: PartitionId, needs_journal: bool) {
        self.0.lock().insert(log, needs_journal);
    }

    pub(crate) fn remove(&self, log: PartitionId) {
        self.0.lock().remove(&log);
    }

    pub(crate) fn list(&self) -> Vec<PartitionId> {
        self.0.lock().keys().copied().collect()
    }

    /// While this holds, no checkpoint frees any of the journal.
    pub(crate) fn need_journal(&self) -> bool {
        self.0.lock().values().any(|&needs| needs)
    }
}
