//! Questions about a partition's offsets, and deleting its oldest records.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::batch::NO_TIMESTAMP;
use klamm_protocol::{LeaderEpoch, Offset};
use klamm_storage::{Found, Isolation};
use tokio::time::{Instant, timeout_at};

use crate::{Engine, EpochEnd, Partition, PartitionError, now_ms};

type Each<T> = Vec<Result<T, PartitionError>>;

/// What a lookup asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Earliest,
    /// The log's start. It may be earlier, since a delayed record outlives its neighbours.
    EarliestStored,
    /// The high watermark, or the last stable offset.
    Latest,
    MaxTimestamp,
    /// The first record with this timestamp or a later one.
    Time(i64),
}

#[derive(Clone, Copy, Debug)]
pub enum Cutoff {
    HighWatermark,
    Before(Offset),
}

impl Engine {
    /// Each answer covers all that was acknowledged before the call. `None` is "no such record".
    pub async fn look_up(
        &self,
        asks: Each<(Partition, Target)>,
        isolation: Isolation,
    ) -> Each<Option<Found>> {
        let needs_disk = asks.iter().flatten().any(|(_, target)| *target != Target::Latest);
        let find = |(partition, target): (Partition, Target)| {
            Ok((partition.find(target)?, partition, target))
        };
        let found = if needs_disk {
            self.pool.each(asks, find).await
        } else {
            asks.into_iter().map(|ask| ask.and_then(find)).collect()
        };
        let mut answers = Vec::with_capacity(found.len());
        for result in found {
            answers.push(match result {
                Ok((found, _, Target::Earliest | Target::EarliestStored)) => Ok(found),
                Ok((found, partition, target)) => partition.current_bounds().await.map(|bounds| {
                    let end = bounds.readable(isolation);
                    match target {
                        Target::Latest => found.map(|edge| Found { offset: end, ..edge }),
                        _ => found.filter(|record| record.offset < end),
                    }
                }),
                Err(error) => Err(error),
            });
        }
        answers
    }

    /// The first offsets of the segments last written no later than the target, highest first. The
    /// end of the log counts as a segment written now. Only ListOffsets 0 asks this.
    pub async fn segment_starts(&self, asks: Each<(Partition, Target)>) -> Each<Vec<Offset>> {
        for (partition, _) in asks.iter().flatten() {
            // A failure shows again below.
            let _ = partition.caught_up().await;
        }
        self.pool.each(asks, |(partition, target)| partition.segment_starts(target)).await
    }

    /// `None` for an epoch that the partition has not reached.
    pub async fn epoch_ends(
        &self,
        asks: Each<(Partition, Option<LeaderEpoch>)>,
    ) -> Each<Option<EpochEnd>> {
        self.pool
            .each(asks, |(partition, epoch)| {
                epoch.map_or(Ok(None), |epoch| partition.epoch_end(epoch))
            })
            .await
    }

    /// Returns each partition's new start, once that is durable here and the followers have it.
    pub async fn delete_records(
        &self,
        asks: Each<(Partition, Cutoff)>,
        patience: Duration,
    ) -> Each<Offset> {
        for (partition, _) in asks.iter().flatten() {
            // A failure shows again below.
            let _ = partition.caught_up().await;
        }
        let store = Arc::clone(&self.store);
        let delete = move || {
            let delete = |(partition, cutoff): (Partition, Cutoff)| {
                Ok((partition.delete_before(cutoff)?, partition))
            };
            let starts: Each<_> = asks.into_iter().map(|ask| ask.and_then(delete)).collect();
            let any_moved = starts.iter().any(Result::is_ok);
            let recorded = if any_moved { store.checkpoint(now_ms()) } else { Ok(()) };
            let confirm = |(start, partition): (Offset, Partition)| {
                recorded.clone()?;
                partition.bounds().map(|_| (start, partition))
            };
            starts.into_iter().map(|start| start.and_then(confirm)).collect::<Each<_>>()
        };
        let deleted = self.pool.run(delete).await;
        let (deadline, mut results) = (Instant::now() + patience, Vec::new());
        for result in deleted {
            let spread = async {
                let (start, partition) = result?;
                self.note_shrinking(partition.id().topic);
                let is_everywhere = || partition.as_leader(|it| it.followers_start() >= start);
                partition.until(is_everywhere).await.map(|_| start)
            };
            results
                .push(timeout_at(deadline, spread).await.unwrap_or(Err(PartitionError::TimedOut)));
        }
        results
    }

    /// Whole committed batches of an internal log, from the one that holds `from`. Empty at its end.
    pub(crate) async fn read_own(
        &self,
        partition: &Partition,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Bytes, PartitionError> {
        let log = Arc::clone(&partition.replica.log);
        let read = move || {
            let mut bytes = Vec::new();
            if let Some(mut slice) = log.read(from, max_bytes, true, Isolation::Uncommitted)?.slice
            {
                slice.read_into(&mut bytes, usize::MAX)?;
            }
            Ok(bytes.into())
        };
        self.pool.run(read).await
    }
}

/// These may wait for the disk.
impl Partition {
    /// The record may not be committed.
    fn find(&self, target: Target) -> Result<Option<Found>, PartitionError> {
        let (log, bounds) = (&self.replica.log, self.bounds()?);
        let edge =
            |offset, epoch| Found { offset, timestamp: NO_TIMESTAMP, leader_epoch: Some(epoch) };
        Ok(match target {
            Target::Latest => Some(edge(bounds.end, self.leader_epoch)),
            Target::Earliest | Target::EarliestStored => {
                let floor = if target == Target::Earliest { self.floor()? } else { bounds.start };
                let floor = floor.min(bounds.stable);
                Some(edge(floor, log.epoch_at(floor)?.unwrap_or(self.leader_epoch)))
            }
            Target::MaxTimestamp => {
                log.with_max_timestamp(self.floor()?)?.filter(|found| found.timestamp >= 0)
            }
            Target::Time(timestamp) => log.first_record(self.floor()?, timestamp)?,
        })
    }

    fn segment_starts(&self, target: Target) -> Result<Vec<Offset>, PartitionError> {
        let (mut starts, bounds) = self.replica.log.segment_starts()?;
        starts.retain(|&(offset, _)| offset < bounds.committed);
        starts.push((bounds.committed, now_ms()));
        let count = match target {
            Target::Earliest => return Ok(vec![self.floor()?]),
            Target::EarliestStored => return Ok(vec![bounds.start]),
            Target::Latest | Target::MaxTimestamp => starts.len(),
            Target::Time(time) => starts.iter().rposition(|s| s.1 <= time).map_or(0, |at| at + 1),
        };
        Ok(starts[..count].iter().rev().map(|&(offset, _)| offset).collect())
    }

    pub(crate) fn epoch_end(&self, epoch: LeaderEpoch) -> Result<Option<EpochEnd>, PartitionError> {
        let (newest, end) = self.replica.log.end_of_epoch(epoch)?;
        let newest = newest.filter(|_| epoch < self.leader_epoch).unwrap_or(epoch);
        Ok((epoch <= self.leader_epoch).then_some(EpochEnd { epoch: newest, end }))
    }

    fn delete_before(&self, cutoff: Cutoff) -> Result<Offset, PartitionError> {
        if self.is_internal {
            return Err(PartitionError::Internal);
        }
        let cleanup = self.settings.cleanup;
        if cleanup.compact && !cleanup.delete {
            return Err(PartitionError::NotDeletable);
        }
        let _gate = self.enter_as_leader()?;
        let start = self.replica.log.delete_before(match cutoff {
            Cutoff::HighWatermark => self.bounds()?.committed,
            Cutoff::Before(offset) => offset,
        })?;
        self.replica.wake();
        Ok(start)
    }
}
