//! Checks batches against their topic's settings and appends them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use klamm_metadata::TopicSettings;
use klamm_metadata::settings::{Durability, TimestampType};
use klamm_protocol::Offset;
use klamm_protocol::batch::old::OldFormat;
use klamm_protocol::batch::{CheckedBatch, Rules, Timestamps};

use klamm_storage::{AppendOptions, Appended};

use crate::{Engine, Partition, PartitionError, now_ms};

/// All the batches of one request may decompress to this many times the limit for one batch.
const BATCHES_PER_REQUEST: usize = 8;

/// What a producer may send for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formats {
    Batch,
    /// A message set is stored as one batch.
    BatchOrMessages,
}

/// A batch that is in the log, and safe once it is committed.
pub struct Written {
    partition: Partition,
    appended: Appended,
}

impl Written {
    pub fn base_offset(&self) -> Offset {
        self.appended.base_offset
    }

    /// The time that the records got, if the topic uses the broker's.
    pub fn append_time(&self) -> Option<i64> {
        let is_ours = self.partition.settings.timestamp_type == TimestampType::LogAppendTime;
        is_ours.then_some(self.appended.max_timestamp)
    }

    pub fn log_start(&self) -> Option<Offset> {
        self.partition.bounds().ok().map(|bounds| bounds.start)
    }

    pub fn is_committed(&self) -> bool {
        self.partition.bounds().is_ok_and(|bounds| bounds.committed >= self.appended.next_offset)
    }

    /// Waits until the batch is as safe as the topic's durability asks.
    pub async fn committed(&self) -> Result<(), PartitionError> {
        self.partition.committed(self.appended.next_offset).await.map(drop)
    }
}

impl Engine {
    /// Appends a client's batches in order, one to each partition, and returns a result for each.
    pub async fn produce(
        self: &Arc<Self>,
        batches: Vec<Result<(Partition, Bytes), PartitionError>>,
        formats: Formats,
    ) -> Vec<Result<Written, PartitionError>> {
        let engine = Arc::clone(self);
        let batch_limit = self.settings.max_decompressed_batch_bytes;
        let mut request_limit = batch_limit.saturating_mul(BATCHES_PER_REQUEST);
        let now_ms = now_ms();
        let mut append = move |(partition, bytes): (Partition, Bytes)| {
            if partition.is_internal {
                return Err(PartitionError::Internal);
            }
            let rules = rules(&partition.settings, batch_limit, now_ms);
            let batch = if formats == Formats::BatchOrMessages && OldFormat::of(&bytes).is_some() {
                CheckedBatch::from_messages(&bytes, &rules, &mut request_limit)?
            } else {
                CheckedBatch::within(bytes, &rules, &mut request_limit)?
            };
            if batch.header().is_transactional() {
                return Err(PartitionError::NoTransaction);
            }
            engine.append(partition, &batch, now_ms)
        };
        let append_all = move || batches.into_iter().map(|b| b.and_then(&mut append)).collect();
        self.pool.run_in_place(append_all).await
    }

    /// Appends a batch of the node's own to an internal log. That works on a full disk too.
    pub async fn append_own(
        self: &Arc<Self>,
        partition: Partition,
        batch: Bytes,
    ) -> Result<Written, PartitionError> {
        let engine = Arc::clone(self);
        let append =
            move || engine.append(partition, &CheckedBatch::new(batch, &Rules::LENIENT)?, now_ms());
        self.pool.run(append).await
    }

    fn append(
        &self,
        partition: Partition,
        batch: &CheckedBatch,
        now_ms: i64,
    ) -> Result<Written, PartitionError> {
        let settings = &partition.settings;
        let options = AppendOptions {
            leader_epoch: partition.leader_epoch,
            durability: match settings.durability {
                Durability::Sync => klamm_storage::Durability::Sync,
                Durability::Os => klamm_storage::Durability::Os,
            },
            segment_bytes: settings.segment_bytes.into(),
            segment_ms: settings.segment_ms,
            index_interval_bytes: settings.index_interval_bytes.into(),
            essential: partition.is_internal,
        };
        let appended = partition.replica.log.append(batch, &options, now_ms)?;
        match settings.durability {
            Durability::Os => partition.replica.wake(),
            // A fetch that does not wait must know that there is a round to catch up with.
            Durability::Sync => partition.replica.watchers.wake(),
        }
        self.background.upkeep.request(&partition);
        partition.topic.records_in.fetch_add(batch.header().record_count.into(), Relaxed);
        partition.topic.bytes_in.fetch_add(batch.header().size as u64, Relaxed);
        Ok(Written { partition, appended })
    }
}

fn rules(settings: &TopicSettings, max_decompressed_bytes: usize, now_ms: i64) -> Rules {
    Rules {
        max_batch_bytes: settings.max_message_bytes,
        max_decompressed_bytes,
        needs_keys: settings.cleanup.compact,
        timestamps: match settings.timestamp_type {
            TimestampType::LogAppendTime => Timestamps::Append { now_ms },
            TimestampType::CreateTime => Timestamps::Create {
                earliest: now_ms.saturating_sub(settings.timestamp_before_max_ms),
                latest: now_ms.saturating_add(settings.timestamp_after_max_ms),
            },
        },
        compression: settings.compression,
    }
}
