//! Reads and writes a coordinator's records in its partition.

use std::sync::Arc;

use klamm_coordinator::{Encoded, MalformedRecord};
use klamm_metadata::settings::Durability;
use klamm_protocol::batch::{Batch, BatchBuilder, BatchError, Marker, Record};
use klamm_protocol::{Offset, ProducerId};

use super::{Machine, Shard};
use crate::append::Own;
use crate::{Engine, PartitionError, now_ms};

const READ_BYTES: usize = 1 << 20;
/// Half of the smallest segment, and of what consumers of the topic fetch by default.
const BATCH_BYTES: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("at offset {0}, {1}")]
    Record(Offset, MalformedRecord),
}

impl LoadError {
    pub(super) fn is_passing(&self) -> bool {
        use PartitionError::{FellOutOfSync, FencedEpoch, NotLeader, TooFewInSync, UnknownEpoch};
        matches!(
            self,
            Self::Partition(NotLeader | FencedEpoch | UnknownEpoch | TooFewInSync | FellOutOfSync)
        )
    }
}

/// A record as the log takes it.
pub(crate) enum Entry {
    /// With the producer and the epoch of its transaction, if it is in one.
    Data(Encoded, Option<(ProducerId, i16)>),
    Marker(Marker),
}

impl Engine {
    pub(super) async fn read_log<M: Machine>(
        &self,
        shard: &Shard<M>,
    ) -> Result<M::Loader, LoadError> {
        let partition = self.partition(shard.id)?.at_epoch(Some(shard.epoch))?;
        // Whatever the log holds is going to be committed, and may have been by an earlier leader.
        let entered = partition.clone();
        let end = self
            .pool
            .run(move || entered.enter_as_leader().and_then(|_gate| entered.bounds()))
            .await?
            .end;
        let bounds = partition.committed(end).await?;
        let (mut loader, mut next) = (M::Loader::default(), bounds.start);
        while next < bounds.committed {
            let bytes = self.read_own(&partition, next, READ_BYTES).await?;
            if bytes.is_empty() {
                break;
            }
            (loader, next) = self.pool.run(move || replay::<M>(loader, &bytes)).await?;
        }
        Ok(loader)
    }

    /// Returns once the records of these steps are committed.
    pub(super) async fn write_log<M: Machine>(
        self: &Arc<Self>,
        shard: &Shard<M>,
        steps: &[Vec<M::Record>],
    ) -> Result<(), PartitionError> {
        let partition =
            self.partition(shard.id)?.at_epoch(Some(shard.epoch))?.with_enough_in_sync()?;
        if let Some(written) = self.append_own(partition.clone(), batches::<M>(steps)).await? {
            written.committed().await?;
        }
        let needs_sync = |record| M::needs_sync(record, self, &shard.namespace);
        if partition.settings.durability == Durability::Os && steps.iter().flatten().any(needs_sync)
        {
            self.make_durable(partition).await?;
        }
        Ok(())
    }
}

/// Also returns the offset to read next.
fn replay<M: Machine>(
    mut loader: M::Loader,
    bytes: &[u8],
) -> Result<(M::Loader, Offset), LoadError> {
    let mut next = Offset::ZERO;
    for batch in Batch::split(bytes) {
        let batch = batch?;
        batch.verify_checksum()?;
        next = batch.header.next_offset();
        M::replay(&mut loader, &batch)?;
    }
    Ok((loader, next))
}

/// Hands on each record of a batch, unless that is a control batch.
pub(crate) fn replay_records(
    batch: &Batch<'_>,
    mut replay: impl FnMut(&Record<'_>) -> Result<(), MalformedRecord>,
) -> Result<(), LoadError> {
    for record in batch.records(usize::MAX)?.iter().filter(|_| !batch.header.is_control()) {
        let record = record?;
        replay(&record).map_err(|error| LoadError::Record(record.offset, error))?;
    }
    Ok(())
}

/// A batch survives a crash whole or not at all.
fn batches<M: Machine>(steps: &[Vec<M::Record>]) -> Vec<Own> {
    let (mut done, mut open, now_ms) = (Vec::new(), None::<(BatchBuilder, _)>, now_ms());
    let close = |(batch, transaction): (BatchBuilder, _)| Own::Batch(batch.build_own(transaction));
    for run in steps.iter().flat_map(|records| records.chunk_by(M::belong_together)) {
        done.extend(open.take_if(|(batch, _)| batch.size() >= BATCH_BYTES).map(close));
        for entry in run.iter().map(M::entry) {
            match entry {
                Entry::Data(record, transaction) => {
                    done.extend(open.take_if(|(_, other)| *other != transaction).map(close));
                    let (batch, _) = open.get_or_insert((BatchBuilder::default(), transaction));
                    let (key, value) = (Some(&record.key[..]), record.value.as_deref());
                    batch.push(now_ms, key, value, record.header().as_slice());
                }
                Entry::Marker(marker) => {
                    done.extend(open.take().map(close).into_iter().chain([Own::Marker(marker)]))
                }
            }
        }
    }
    done.extend(open.map(close));
    done
}
