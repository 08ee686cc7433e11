//! Puts what a leader has answered into a follower's logs. This waits for the disk.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use klamm_protocol::Offset;
use klamm_replication::{Mismatch, Position, Repair, repair};
use klamm_storage::{Admission, Cut, Period, StorageError};

use crate::append::append_options;
use crate::replica::Gate;
use crate::{Engine, Partition, PartitionError, now_ms};

pub(super) enum Answer {
    /// Nothing has been asked yet.
    None,
    Mismatch(Mismatch),
    Records {
        batches: Bytes,
        times: Vec<Period>,
        start: Offset,
        committed: Offset,
    },
}

/// A follower's log, as its next fetch describes it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    pub(super) start: Offset,
    pub(super) position: Position,
}

/// With the place that the fetch was made from.
pub(super) struct Delivery {
    pub(super) partition: Partition,
    pub(super) asked: Option<Place>,
    pub(super) answer: Answer,
}

impl Engine {
    /// Returns each partition's new place.
    pub(super) fn take_in(
        &self,
        mut all: Vec<Delivery>,
    ) -> Vec<(Partition, Result<Place, PartitionError>)> {
        all.sort_unstable_by_key(|delivery| delivery.partition.id());
        let (mut results, mut cuts, mut held) = (Vec::new(), Vec::new(), Vec::new());
        for Delivery { partition, asked, answer } in &all {
            let mut gate = partition.replica.enter();
            let result = self.apply(partition, &mut gate, *asked, answer);
            if let Ok(Some(cut)) = result {
                cuts.push((Arc::clone(&partition.replica.log), cut));
                held.push((results.len(), gate));
            }
            results.push(result.map(drop));
        }
        if !cuts.is_empty() {
            let (first, count) = (cuts[0].0.id(), cuts.len());
            tracing::info!(%first, cut = ?cuts[0].1, count, "cutting logs back to match their leader's");
            for ((place, _gate), outcome) in held.into_iter().zip(self.store.cut(&cuts, now_ms())) {
                results[place] = outcome.map_err(Into::into);
                all[place].partition.replica.wake();
                self.request_trim(&all[place].partition);
            }
        }
        let finish = |(Delivery { partition, .. }, result): (&Delivery, Result<(), _>)| {
            (partition.clone(), result.and_then(|()| place_of(partition)))
        };
        all.iter().zip(results).map(finish).collect()
    }

    /// Cuts are left to the caller, so that all share a sync.
    fn apply(
        &self,
        partition: &Partition,
        gate: &mut Gate<'_>,
        asked: Option<Place>,
        answer: &Answer,
    ) -> Result<Option<Cut>, PartitionError> {
        let (replica, log) = (&partition.replica, &partition.replica.log);
        replica.role().following(partition.leader_epoch).ok_or(PartitionError::NotLeader)?;
        if let Err(damage @ StorageError::Damaged { .. }) = log.bounds() {
            let (image, node) = (self.image(), self.settings.node_id);
            if image.partition(log.id()).is_some_and(|(_, it)| !it.relies_on(node)) {
                tracing::warn!(partition = %log.id(), "copying a damaged log afresh from its leader: {damage}");
                return Ok(Some(Cut::RestartAt(Offset::ZERO)));
            }
        }
        let before = partition.bounds()?;
        // Another fetcher has had the partition meanwhile.
        if asked.is_some_and(|asked| asked.position.end != before.end) {
            return Ok(None);
        }
        match *answer {
            Answer::None => Ok(None),
            Answer::Mismatch(mismatch) => Ok(Some(
                match repair(mismatch, place_of(partition)?.position, |epoch| {
                    log.end_of_epoch(epoch)
                })? {
                    Repair::CutFrom(offset) => Cut::From(offset),
                    Repair::RestartAt(offset) => Cut::RestartAt(offset),
                },
            )),
            Answer::Records { ref batches, ref times, start, committed } => {
                if !batches.is_empty() {
                    // What is not committed has to be taken all the same, or it never would be.
                    let _ = self.make_room(partition, batches.len());
                    let options = append_options(partition, Admission::Client);
                    log.copy(batches, times, &options, now_ms())?;
                    self.membership.counts.copied_bytes.fetch_add(batches.len() as u64, Relaxed);
                    self.background.upkeep.request(partition);
                }
                let end = partition.bounds()?.end;
                if let Some(following) = replica.role().following(partition.leader_epoch) {
                    following.confirm(committed, end);
                }
                gate.pass_on_limit();
                let after = partition.bounds()?;
                if start > after.start {
                    log.delete_before(start.min(after.committed))?;
                    self.request_trim(partition);
                }
                if start > after.start || after.committed > before.committed {
                    replica.wake();
                }
                Ok(None)
            }
        }
    }
}

fn place_of(partition: &Partition) -> Result<Place, PartitionError> {
    let bounds = partition.bounds()?;
    let position = Position { end: bounds.end, last_epoch: partition.replica.log.last_epoch()? };
    Ok(Place { start: bounds.start, position })
}
