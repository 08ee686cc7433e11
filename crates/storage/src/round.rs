//! A round makes every waiting append durable, with one sync of the journal for all the small ones.

use std::cmp::Reverse;

use klamm_protocol::PartitionId;
use parking_lot::{Condvar, Mutex};

use crate::journal::Journal;
use crate::log::Claim;
use crate::store::Store;

/// Appends wait while this much has not yet been taken by a round.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// More logs than this never sync their own segments by choice: each sync lengthens the round.
const MAX_BULK_LOGS: usize = 2;

/// The logs that are waiting for the next round.
#[derive(Default)]
pub(crate) struct RoundQueue {
    queue: Mutex<Queue>,
    has_work: Condvar,
    has_room: Condvar,
}

#[derive(Default)]
struct Queue {
    logs: Vec<PartitionId>,
    bytes: usize,
    closed: bool,
}

impl RoundQueue {
    /// Counts an append. `log` is given with a log's first one since it was last claimed.
    pub(crate) fn add(&self, log: Option<PartitionId>, bytes: usize) {
        let mut queue = self.queue.lock();
        queue.logs.extend(log);
        queue.bytes += bytes;
        drop(queue);
        self.has_work.notify_one();
    }

    pub(crate) fn wait_for_room(&self) {
        let is_full = |queue: &mut Queue| queue.bytes >= MAX_WAITING_BYTES && !queue.closed;
        self.has_room.wait_while(&mut self.queue.lock(), is_full);
    }

    pub(crate) fn close(&self) {
        self.queue.lock().closed = true;
        self.has_work.notify_all();
        self.has_room.notify_all();
    }

    fn take(&self) -> Vec<PartitionId> {
        let mut queue = self.queue.lock();
        queue.bytes = 0;
        self.has_room.notify_all();
        std::mem::take(&mut queue.logs)
    }
}

impl Store {
    /// Blocks until an append waits for a round. False once the store has been told to stop.
    pub fn wait_for_round(&self) -> bool {
        let rounds = &self.shared.rounds;
        let mut queue = rounds.queue.lock();
        rounds.has_work.wait_while(&mut queue, |queue| queue.bytes == 0 && !queue.closed);
        !queue.closed
    }

    /// Commits every append made so far, or takes its log offline. `settled` hears of each such log
    /// as soon as its fate is known.
    pub fn run_round(&self, mut settled: impl FnMut(PartitionId)) {
        let mut journal = self.journal.lock();
        let mut claims = Vec::new();
        for id in self.shared.rounds.take() {
            match self.existing_log(id).and_then(|log| log.claim()) {
                Some(claim) => claims.push(claim),
                None => settled(id),
            }
        }

        let bulk_bytes = self.shared.options.bulk_bytes;
        claims.sort_unstable_by_key(|claim| Reverse(claim.bytes));
        let bulk = claims.iter().take(MAX_BULK_LOGS).take_while(|c| c.bytes >= bulk_bytes).count();
        let mut direct: Vec<Claim> = claims.drain(..bulk).collect();
        direct.extend(claims.extract_if(.., |claim| !claim.follows_durable_data));

        if self.journal_all(&mut journal, &claims) {
            for claim in claims {
                claim.log.commit(claim.end);
                settled(claim.log.id());
            }
        } else {
            direct.append(&mut claims);
        }

        let unsynced: Vec<_> =
            direct.iter().filter_map(|claim| claim.log.unsynced().ok()).collect();
        let outcomes = self.shared.files.sync_logs(&unsynced.iter().collect::<Vec<_>>());
        let synced = unsynced.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_ok());
        let synced: Vec<_> = synced.map(|(log, _)| log).collect();
        journal.vouch(synced.iter().map(|log| (log.log.id(), log.branch, log.end)));
        synced.iter().for_each(|log| log.log.commit(log.end));
        direct.iter().for_each(|claim| settled(claim.log.id()));

        let is_due = journal.wants_checkpoint() && !self.shared.offline.need_journal();
        self.shared.checkpoints.hurry_if(is_due);
    }

    /// False if the claims have to be made durable in their own segments.
    fn journal_all(&self, journal: &mut Journal, claims: &[Claim]) -> bool {
        let entries = claims.iter().flat_map(|c| c.entries.iter().map(|entry| (c.log.id(), entry)));
        claims.is_empty() || journal.commit(entries)
    }
}
