//! Checks batches against their topic's settings and appends them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use klamm_coordinator::transactions::{Identity, TransactionError};
use klamm_metadata::TopicSettings;
use klamm_metadata::settings::{Durability, TimestampType};
use klamm_protocol::Offset;
use klamm_protocol::batch::old::OldFormat;
use klamm_protocol::batch::{CheckedBatch, Marker, NO_TIMESTAMP, Rules, Timestamps};
use klamm_schema::{Budget, Cause};
use klamm_storage::{Admission, AppendError, AppendOptions, Appended, Lifespan, Log};

use crate::subscriptions::Tidings;
use crate::transactions::{CONFIRMATIONS, Stamp};
use crate::{Engine, Partition, PartitionError, Transactor, now_ms};

/// All the batches of one request may decompress to this many times the limit for one batch.
const BATCHES_PER_REQUEST: usize = 8;

/// What a producer may send for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formats {
    Batch,
    /// A message set is stored as one batch.
    BatchOrMessages,
}

/// What a coordinator appends to its log.
pub(crate) enum Own {
    Batch(CheckedBatch),
    Marker(Marker),
}

/// A batch with its place in a request.
type Placed = (usize, Partition, CheckedBatch);

/// The batches of a request that can be appended only after another node has been asked.
#[derive(Default)]
struct Deferred {
    unknown_schema: Vec<Placed>,
    /// The first of their transaction in their partitions.
    opening: Vec<Placed>,
    budget: Budget,
}

/// A batch that is in the log, and safe once it is committed.
pub struct Written {
    partition: Partition,
    appended: Appended,
    /// What it adds to tuple trees.
    children: Vec<Tidings>,
}

impl Written {
    /// Stands for all that is in the log.
    pub(crate) fn so_far(partition: Partition) -> Result<Self, PartitionError> {
        let end = partition.bounds()?.end;
        let appended = Appended { base_offset: end, next_offset: end, max_timestamp: NO_TIMESTAMP };
        Ok(Self { partition, appended, children: Vec::new() })
    }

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
        self.partition.has_committed(self.appended.next_offset).unwrap_or(false)
    }

    /// Then its producer must not be answered before [`Engine::join_trees`].
    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    pub(crate) fn take_children(&mut self) -> Vec<Tidings> {
        std::mem::take(&mut self.children)
    }

    pub(crate) fn next_offset(&self) -> Offset {
        self.appended.next_offset
    }

    /// Waits until it is sure that no other broker has taken over meanwhile.
    pub async fn still_led(&self) -> Result<(), PartitionError> {
        self.partition.still_led().await
    }

    /// Waits until the batch is on every replica in sync, as safely as the topic's durability asks.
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
        transactor: Option<Transactor<'_>>,
    ) -> Vec<Result<Written, PartitionError>> {
        let engine = Arc::clone(self);
        let batch_limit = self.settings.max_decompressed_batch_bytes;
        let mut request_limit = batch_limit.saturating_mul(BATCHES_PER_REQUEST);
        let (now_ms, is_transactional) = (now_ms(), transactor.is_some());
        let append_all = move || {
            let mut deferred = Deferred::default();
            let append = |(place, batch): (_, Result<(Partition, Bytes), _>)| {
                let (partition, bytes) = batch?;
                engine.check_takes_records(&partition)?;
                let rules = rules(&partition.settings, batch_limit, now_ms);
                let batch =
                    if formats == Formats::BatchOrMessages && OldFormat::of(&bytes).is_some() {
                        CheckedBatch::from_messages(&bytes, &rules, &mut request_limit)?
                    } else {
                        CheckedBatch::within(bytes, &rules, &mut request_limit)?
                    };
                if batch.header().is_transactional() && !is_transactional {
                    return Err(PartitionError::NoTransactionalId);
                }
                engine.admit_batch((place, partition, batch), now_ms, &mut deferred)
            };
            (batches.into_iter().enumerate().map(append).collect(), deferred)
        };
        let (mut results, mut deferred): (Vec<_>, _) = self.pool.run_in_place(append_all).await;
        if !deferred.unknown_schema.is_empty() {
            deferred = Box::pin(self.admit_with_newer_schemas(deferred, &mut results)).await;
        }
        let opening = deferred.opening;
        if let Some(transactor) = transactor.filter(|_| !opening.is_empty()) {
            for (place, result) in self.open_transaction(transactor, opening).await {
                results[place] = result;
            }
        }
        results
    }

    /// Whether a client may append to the partition just now.
    pub fn check_takes_records(&self, partition: &Partition) -> Result<(), PartitionError> {
        if partition.is_internal {
            return Err(PartitionError::Internal);
        }
        partition.check_takes_writes()?;
        self.check_quota(partition)
    }

    /// A producer may have registered its schema a moment ago, with another node.
    pub(crate) async fn await_newer_schemas(&self) -> Result<(), PartitionError> {
        let cause = "its schema is unknown here, and the controller is away";
        self.catch_up_briefly().await.then_some(()).ok_or(PartitionError::Unchecked(cause))
    }

    /// Appends a batch unless it has to wait, in which case the result says why.
    fn admit_batch(
        &self,
        (place, partition, batch): Placed,
        now_ms: i64,
        deferred: &mut Deferred,
    ) -> Result<Written, PartitionError> {
        match self.check_payloads(&partition, &batch, &mut deferred.budget) {
            Err(PartitionError::Unfit(unfit)) if unfit.cause == Cause::UnknownSchema => {
                deferred.unknown_schema.push((place, partition, batch));
                return Err(unfit.into());
            }
            checked => checked?,
        }
        if !batch.header().is_transactional() {
            return self.append(partition, &batch, Admission::Client, now_ms);
        }
        let result = self.append(partition.clone(), &batch, Admission::Client, now_ms);
        if matches!(result, Err(PartitionError::Append(AppendError::Unverified))) {
            deferred.opening.push((place, partition, batch));
        }
        result
    }

    async fn admit_with_newer_schemas(
        self: &Arc<Self>,
        mut deferred: Deferred,
        results: &mut [Result<Written, PartitionError>],
    ) -> Deferred {
        let waiting = std::mem::take(&mut deferred.unknown_schema);
        if let Err(error) = self.await_newer_schemas().await {
            waiting.iter().for_each(|it| results[it.0] = Err(error.clone()));
            return deferred;
        }
        let engine = Arc::clone(self);
        let again = move || {
            let admit = |it: Placed| (it.0, engine.admit_batch(it, now_ms(), &mut deferred));
            (waiting.into_iter().map(admit).collect::<Vec<_>>(), deferred)
        };
        let (admitted, deferred) = self.pool.run_in_place(again).await;
        admitted.into_iter().for_each(|(place, result)| results[place] = result);
        deferred
    }

    /// Appends the batches that are the first of their transaction in their partitions, as far as
    /// its coordinator agrees.
    async fn open_transaction(
        self: &Arc<Self>,
        transactor: Transactor<'_>,
        batches: Vec<Placed>,
    ) -> Vec<(usize, Result<Written, PartitionError>)> {
        let writer = |batch: &CheckedBatch| {
            let stamp = batch.header().producer().expect("a transactional batch has a producer");
            Identity { producer: stamp.id, epoch: stamp.epoch }
        };
        let caller = writer(&batches[0].2);
        let (mut batches, mut results) = (batches, Vec::new());
        let strangers = batches.extract_if(.., |(.., batch)| writer(batch) != caller);
        results.extend(
            strangers.map(|(place, ..)| (place, Err(TransactionError::WrongProducer.into()))),
        );
        // A marker that comes while the coordinator is asked may be that of the last transaction.
        for tries_left in (0..CONFIRMATIONS).rev() {
            let partitions: Vec<_> = batches.iter().map(|(_, partition, _)| partition).collect();
            let admissions = self.admit_to_transaction(transactor, caller, &partitions).await;
            let engine = Arc::clone(self);
            let append = move |((place, partition, batch), admission): (
                (usize, Partition, _),
                Result<_, _>,
            )| {
                let result =
                    admission.and_then(|it| engine.append(partition.clone(), &batch, it, now_ms()));
                ((place, partition, batch), result)
            };
            let tried = std::mem::take(&mut batches).into_iter().zip(admissions);
            for (asked, result) in
                self.pool.run_in_place(|| tried.map(append).collect::<Vec<_>>()).await
            {
                match result {
                    Err(PartitionError::Append(AppendError::Unverified)) if tries_left > 0 => {
                        batches.push(asked)
                    }
                    result => results.push((asked.0, result)),
                }
            }
            if batches.is_empty() {
                break;
            }
        }
        results
    }

    /// Appends to an internal log, which works on a full disk too. Returns the last batch.
    pub(crate) async fn append_own(
        self: &Arc<Self>,
        partition: Partition,
        all: Vec<Own>,
    ) -> Result<Option<Written>, PartitionError> {
        let engine = Arc::clone(self);
        let append = move |_, own| {
            let written = match own {
                Own::Batch(batch) => {
                    engine.append(partition.clone(), &batch, Admission::Own, now_ms())
                }
                Own::Marker(marker) => engine.append_marker(partition.clone(), marker, None),
            };
            written.map(Some)
        };
        self.pool.run_in_place(move || all.into_iter().try_fold(None, append)).await
    }

    /// Makes what a partition has committed survive a power cut, whatever its durability.
    pub(crate) async fn make_durable(&self, partition: Partition) -> Result<(), PartitionError> {
        match partition.settings.durability {
            Durability::Sync => Ok(()),
            Durability::Os => Ok(self.pool.run(move || partition.replica.log.sync()).await?),
        }
    }

    /// This may wait for the disk.
    pub(crate) fn append_marker(
        &self,
        partition: Partition,
        marker: Marker,
        unless_marked_since: Option<Stamp>,
    ) -> Result<Written, PartitionError> {
        // A coordinator has acted on its marker already, so its log must take it.
        let admission = if partition.is_internal { Admission::Own } else { Admission::Client };
        let gate = partition.enter_as_leader()?;
        if unless_marked_since
            .is_some_and(|it| !self.recent_markers.admit(partition.id(), marker.producer, it))
        {
            return Err(PartitionError::Overtaken);
        }
        let appended = partition.replica.log.append_marker(
            marker,
            &append_options(&partition, admission),
            now_ms(),
        )?;
        gate.expect_followers();
        drop(gate);
        self.announce(&partition);
        Ok(Written { partition, appended, children: Vec::new() })
    }

    pub(crate) fn append(
        &self,
        partition: Partition,
        batch: &CheckedBatch,
        admission: Admission,
        now_ms: i64,
    ) -> Result<Written, PartitionError> {
        let gate = partition.enter_as_leader()?;
        self.make_room(&partition, batch.header().size)?;
        let appended =
            partition.replica.log.append(batch, &append_options(&partition, admission), now_ms)?;
        gate.expect_followers();
        drop(gate);
        self.count_in(&partition, batch.header().record_count.into(), batch.header().size as u64);
        self.announce(&partition);
        let children = match batch.has_roots() {
            true => self.children(&partition, batch, appended.base_offset)?,
            false => Vec::new(),
        };
        Ok(Written { partition, appended, children })
    }

    /// Lets a link `write` while nobody else can, and returns the log's end. This may wait for the disk.
    pub(crate) fn append_for_link<E: From<PartitionError>>(
        &self,
        partition: &Partition,
        (records, bytes): (u64, usize),
        write: impl FnOnce(&Log, &AppendOptions) -> Result<(), E>,
    ) -> Result<Offset, E> {
        let gate = partition.enter_as_leader()?;
        self.make_room(partition, bytes).map_err(PartitionError::from)?;
        // A failure may have left some of the batches.
        let written = write(&partition.replica.log, &append_options(partition, Admission::Link));
        let end = partition.bounds()?.end;
        gate.expect_followers();
        drop(gate);
        self.announce(partition);
        written?;
        self.count_in(partition, records, bytes as u64);
        Ok(end)
    }

    pub(crate) fn check_quota(&self, partition: &Partition) -> Result<(), PartitionError> {
        partition.account.as_ref().map_or(Ok(()), |(namespace, _)| self.check_room(namespace))
    }

    fn count_in(&self, partition: &Partition, records: u64, bytes: u64) {
        partition.topic.records_in.fetch_add(records, Relaxed);
        partition.topic.bytes_in.fetch_add(bytes, Relaxed);
        if let Some((namespace, copies)) = &partition.account {
            self.disk_quotas.appended(namespace, copies * bytes);
        }
    }

    /// Keeps the memory topics within this node's limit. This may wait for the disk.
    pub(crate) fn make_room(&self, partition: &Partition, bytes: usize) -> Result<(), AppendError> {
        match partition.settings.ring_bytes {
            Some(_) => self.store.make_room(bytes as u64, self.settings.max_memory_topic_bytes),
            None => Ok(()),
        }
    }

    fn announce(&self, partition: &Partition) {
        match partition.settings.durability {
            Durability::Os => partition.replica.wake(),
            // Followers do not wait for the round, and a fetch that does not wait must know of it.
            Durability::Sync => partition.replica.watchers.wake(),
        }
        self.background.upkeep.request(partition);
        self.request_trim(partition);
    }
}

pub(crate) fn append_options(
    Partition { settings, leader_epoch, .. }: &Partition,
    admission: Admission,
) -> AppendOptions {
    AppendOptions {
        leader_epoch: *leader_epoch,
        durability: match settings.durability {
            Durability::Sync => klamm_storage::Durability::Sync,
            Durability::Os => klamm_storage::Durability::Os,
        },
        segment_bytes: settings.segment_bytes.into(),
        segment_ms: settings.segment_ms,
        index_interval_bytes: settings.index_interval_bytes.into(),
        admission,
        lifespan: Lifespan {
            ttl_ms: settings.ttl_ms,
            until_acked: settings.until_acked,
            ring_bytes: settings.ring_bytes,
        },
    }
}

pub(crate) fn rules(settings: &TopicSettings, max_decompressed_bytes: usize, now_ms: i64) -> Rules {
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
