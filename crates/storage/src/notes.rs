//! What recovery has to know of a log beyond its last checkpoint, and cannot see in its segments.
//! A note reaches the manifest at once, with no data synced for it.

use klamm_protocol::Offset;
use serde::{Deserialize, Serialize};

use crate::layout::Branch;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// Oldest first.
    pub(crate) forks: Vec<Fork>,
    pub(crate) gaps: Vec<Gap>,
}

/// A cut: `branch` goes on from `at`, and what earlier ones hold from there on is void.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Fork {
    pub(crate) branch: Branch,
    pub(crate) at: Offset,
}

/// A batch that does not begin where the log ended. No checksum covers a base offset, so recovery
/// takes any jump that has no note for a flaw.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Gap {
    pub(crate) branch: Branch,
    pub(crate) from: Offset,
    pub(crate) to: Offset,
}

impl Notes {
    pub(crate) fn extend(&mut self, later: Self) {
        self.forks.extend(later.forks);
        self.gaps.extend(later.gaps);
    }

    /// Drops what a record that reaches `end` on `branch` has taken in. False if nothing is left.
    pub(crate) fn keep_beyond(&mut self, branch: Branch, end: Offset) -> bool {
        self.forks.retain(|fork| fork.branch > branch);
        self.gaps.retain(|gap| (gap.branch, gap.from) >= (branch, end));
        !self.forks.is_empty() || !self.gaps.is_empty()
    }

    /// How far what was written on `branch` is still part of the log.
    pub(crate) fn ceiling(&self, branch: Branch) -> Offset {
        let later = self.forks.iter().filter(|fork| fork.branch > branch);
        later.map(|fork| fork.at).min().unwrap_or(Offset::MAX)
    }
}
