//! Appends records that a listener has had to take out of another format.

use std::sync::Arc;

use klamm_protocol::Compression;
use klamm_protocol::batch::{BatchBuilder, BatchError, CheckedBatch, Publisher};
use klamm_schema::{Budget, Cause};
use klamm_storage::Admission;

use crate::append::rules;
use crate::{Engine, Partition, PartitionError, Written, now_ms};

/// At least one record.
pub struct Draft {
    pub records: BatchBuilder,
    pub compression: Compression,
    /// With the lowest and the highest sequence id, for a topic that deduplicates.
    pub publisher: Option<(Publisher, u64, u64)>,
}

impl Engine {
    /// Appends what `make` returns, under all the rules for a producer's batch. `make` runs in the disk
    /// pool, so it may take its time. If it returns nothing, the result stands for all that has been
    /// appended so far.
    pub async fn append_draft<E: From<PartitionError> + Send + 'static>(
        self: &Arc<Self>,
        partition: Partition,
        make: impl FnOnce() -> Result<Option<Draft>, E> + Send + 'static,
    ) -> Result<Written, E> {
        let (engine, target) = (Arc::clone(self), partition.clone());
        let first_try = move || {
            engine.check_takes_records(&target)?;
            let Some(draft) = make()? else { return Ok(Ok(Written::so_far(target)?)) };
            let (batch, admission) = engine.seal(&target, draft).map_err(PartitionError::from)?;
            match engine.admit_draft(target, &batch, admission) {
                Err(PartitionError::Unfit(unfit)) if unfit.cause == Cause::UnknownSchema => {
                    Ok(Err((batch, admission)))
                }
                result => Ok::<_, E>(Ok(result?)),
            }
        };
        let (batch, admission) = match self.pool.run_in_place(first_try).await? {
            Ok(written) => return Ok(written),
            Err(unplaced) => unplaced,
        };
        self.await_newer_schemas().await?;
        let engine = Arc::clone(self);
        Ok(self.pool.run_in_place(move || engine.admit_draft(partition, &batch, admission)).await?)
    }

    /// The highest sequence id of a publisher, if the topic deduplicates and remembers one.
    pub async fn last_sequence(
        &self,
        partition: Partition,
        publisher: Publisher,
    ) -> Result<Option<u64>, PartitionError> {
        if !partition.settings.deduplicates {
            return Ok(None);
        }
        let read = move || {
            partition.disown_producers()?;
            let last = partition.replica.log.last_sequence(publisher)?;
            Ok::<_, PartitionError>((last, Written::so_far(partition)?))
        };
        // The producer goes on from there, so no failover may take that message back.
        let (last, written) = self.pool.run(read).await?;
        written.committed().await.map(|()| last)
    }

    fn seal(
        &self,
        partition: &Partition,
        Draft { records, compression, publisher }: Draft,
    ) -> Result<(CheckedBatch, Admission), BatchError> {
        let (stamp, admission) = match publisher {
            Some((publisher, lowest, highest)) => {
                let too_high = BatchError::Invalid("a sequence id is 2^46 or more");
                (Some(publisher.stamp(highest).ok_or(too_high)?), Admission::Sequenced { lowest })
            }
            None => (None, Admission::Client),
        };
        let limit = self.settings.max_decompressed_batch_bytes;
        let rules = rules(&partition.settings, limit, now_ms());
        Ok((CheckedBatch::built(records, compression, stamp, &rules)?, admission))
    }

    fn admit_draft(
        &self,
        partition: Partition,
        batch: &CheckedBatch,
        admission: Admission,
    ) -> Result<Written, PartitionError> {
        self.check_payloads(&partition, batch, &mut Budget::default())?;
        self.append(partition, batch, admission, now_ms())
    }
}
