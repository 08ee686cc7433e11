//! Where each leader epoch starts in a log (KIP-101).

use klamm_protocol::batch::BatchHeader;
use klamm_protocol::{LeaderEpoch, Offset};
use serde::{Deserialize, Serialize};

/// Only epochs that wrote something are listed. Both halves of the pairs ascend.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub(super) fn observe(&mut self, header: &BatchHeader, log_start: Offset) {
        if let Some(epoch) = header.leader_epoch
            && self.0.last().is_none_or(|&(last, _)| epoch > last)
        {
            self.0.reserve_exact(1);
            self.0.push((epoch, header.base_offset.max(log_start)));
        }
    }

    /// The epoch that wrote the record at `offset`.
    pub(super) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0[..self.0.partition_point(|&(_, start)| start <= offset)].last().map(|pair| pair.0)
    }

    /// The newest listed epoch up to `epoch`, and where the first later one starts.
    pub(super) fn around(&self, epoch: LeaderEpoch) -> (Option<LeaderEpoch>, Option<Offset>) {
        let (up_to, later) = self.0.split_at(self.0.partition_point(|pair| pair.0 <= epoch));
        (up_to.last().map(|pair| pair.0), later.first().map(|pair| pair.1))
    }

    pub(super) fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|pair| pair.0)
    }

    pub(super) fn forget_from(&mut self, end: Offset) {
        self.0.truncate(self.0.partition_point(|&(_, start)| start < end));
    }

    pub(super) fn forget_before(&mut self, log_start: Offset) {
        let covered = self.0.partition_point(|&(_, start)| start <= log_start);
        if let Some(first_kept) = covered.checked_sub(1) {
            self.0.drain(..first_kept);
            self.0[0].1 = log_start;
        }
    }
}
