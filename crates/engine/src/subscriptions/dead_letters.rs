//! Writes the records that a group has given up to its dead-letter topic (KIP-1191).
//!
//! Such a record stays in the cursor until its dead letter is committed, however long that takes.
//! So none is lost to a missing topic or a failover, though one may be written twice.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_coordinator::queue::{Cause, DeadLetter};
use klamm_metadata::settings::DeadLetters;
use klamm_metadata::{Command, Layout, NewTopic, Refusal, TopicName};
use klamm_protocol::batch::{Batch, BatchBuilder, BatchHeader, Record};
use klamm_protocol::{Compression, Offset, PartitionId, TopicId};
use klamm_storage::Isolation;

use super::{ShareError, Subscription};
use crate::cluster::peers::{Call, Reply};
use crate::{Engine, Formats, Partition, PartitionError, SubmitError, now_ms};

const LETTERS_PER_BATCH: usize = 500;
const READ_BYTES: usize = 64 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The failure is logged once in this many tries.
const TRIES_PER_WARNING: usize = 60;
/// Below a peer's own patience.
const COMMIT_PATIENCE: Duration = Duration::from_secs(5);
/// About what a record takes beside its key, its value and its headers' text.
const RECORD_OVERHEAD_BYTES: usize = 64;

/// The dead letters of one partition, on their way into one batch.
struct Parcel {
    source: Partition,
    group: Arc<str>,
    letters: Vec<DeadLetter>,
    copies_records: bool,
    max_bytes: usize,
}

impl Subscription {
    /// Ends when there are none left.
    pub(super) async fn write_dead_letters(&self, engine: &Arc<Engine>) {
        let mut failures = 0;
        while let Some(ids) =
            self.with(engine, |it| (!it.dying.is_empty()).then(|| it.dying.clone()))
        {
            let mut fault = None;
            for id in ids {
                fault = self.write_some(engine, id).await.err().or(fault);
            }
            if let Some(cause) = fault {
                if failures % TRIES_PER_WARNING == 0 {
                    let (namespace, group) = (&self.group.namespace, &self.group.name);
                    tracing::warn!(%namespace, ?group, "dead letters have to wait: {cause}");
                }
                failures += 1;
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    async fn write_some(&self, engine: &Arc<Engine>, id: PartitionId) -> Result<(), String> {
        let work = self.with(engine, |state| {
            let feed = state.feeds.get_mut(&id)?;
            if !feed.is_still_led() {
                state.retire(id);
                return None;
            }
            let letters: Vec<_> = feed.queue.dead_letters().take(LETTERS_PER_BATCH).collect();
            let rules = state.rules.dead_letters.clone().filter(|_| !letters.is_empty());
            let work = rules
                .map(|rules| (rules, feed.partition.clone(), letters, feed.receipt(state.now)));
            if work.is_none() {
                state.dying.remove(&id);
            }
            work
        });
        let Some((rules, source, letters, receipt)) = work else { return Ok(()) };
        // Or a new leader could deliver a record that has a dead letter already.
        match receipt.stored().await {
            Err(ShareError::Partition(PartitionError::NotLeader) | ShareError::Cursor(_)) => {
                return Ok(());
            }
            outcome => outcome.map_err(|error| error.to_string())?,
        }
        let (target, max_bytes) = self.dead_letter_partition(engine, &rules, id.index).await?;
        let (group, copies_records) = (Arc::clone(&self.group.name), rules.copies_records);
        let parcel = Parcel { source, group, letters, copies_records, max_bytes };
        let (batch, offsets) =
            engine.pool.run(move || parcel.pack()).await.map_err(|it| it.to_string())?;
        engine.append_anywhere(target, batch).await?;
        self.with(engine, |state| state.change(id, |feed, _| feed.queue.dead_lettered(&offsets)));
        Ok(())
    }

    /// With the size of the largest batch that it takes.
    async fn dead_letter_partition(
        &self,
        engine: &Engine,
        rules: &DeadLetters,
        source_index: i32,
    ) -> Result<(PartitionId, usize), String> {
        let DeadLetters { topic: name, prefix, .. } = rules;
        if !name.starts_with(prefix) || name.starts_with("__") {
            return Err(format!(
                "the topic {name:?} must start with {prefix:?} (errors.deadletterqueue.topic.name.prefix), and not with \"__\""
            ));
        }
        let find = || engine.image().topic(&self.group.namespace, name).cloned();
        if rules.creates_topic && find().is_none() {
            let new = NewTopic {
                id: TopicId::random(),
                name: TopicName::new(&self.group.namespace, name).map_err(|it| it.to_string())?,
                layout: Layout::Spread {
                    partitions: engine.settings.default_partitions,
                    replication_factor: engine.settings.default_replication_factor,
                },
                overrides: [("errors.deadletterqueue.group.enable".into(), "true".into())].into(),
            };
            match engine.quorum.submit(Command::CreateTopic(new)).await {
                Ok(_) => {
                    tracing::info!(namespace = %self.group.namespace, "created topic {name} for dead letters")
                }
                Err(SubmitError::Refused(Refusal::TopicExists(_))) => {}
                Err(error) => return Err(format!("cannot create the topic {name:?}: {error}")),
            }
        }
        let found =
            find().and_then(|it| Some((engine.topic_in(&engine.image(), it.id)?.settings, it)));
        let (settings, topic) =
            found.ok_or_else(|| format!("the topic {name:?} does not exist"))?;
        if !settings.takes_dead_letters {
            return Err(format!(
                "the topic {name:?} lacks errors.deadletterqueue.group.enable=true"
            ));
        }
        let id = PartitionId { topic: topic.id, index: source_index % topic.partition_count() };
        Ok((id, settings.max_message_bytes.min(settings.segment_bytes as usize)))
    }
}

impl Parcel {
    /// A batch with as many of the letters as fit, and their offsets. This waits for the disk.
    fn pack(&self) -> Result<(Bytes, Vec<Offset>), PartitionError> {
        // A new leader cannot read them yet, which must not pass for their having been removed.
        let committed = self.source.bounds()?.committed;
        if self.letters.last().is_some_and(|letter| letter.offset >= committed) {
            return Err(PartitionError::CatchingUp);
        }
        let (mut batch, mut left) = (BatchBuilder::default(), &self.letters[..]);
        'packing: while let Some(first) = left.first() {
            let mut bytes = Vec::new();
            if self.copies_records && first.offset >= self.source.bounds()?.start {
                let piece = self.source.replica.log.read(
                    first.offset,
                    READ_BYTES,
                    true,
                    Isolation::Uncommitted,
                )?;
                piece.slice.map(|mut slice| slice.read_into(&mut bytes, usize::MAX)).transpose()?;
            }
            let before = left.len();
            for stored in Batch::split(&bytes) {
                let stored = stored?;
                stored.verify_checksum()?;
                for record in stored.records(usize::MAX)?.iter() {
                    let record = record?;
                    if let Some(letter) = left.first().filter(|it| it.offset == record.offset) {
                        if !self.add(&mut batch, letter, Some(&record)) {
                            break 'packing;
                        }
                        left = &left[1..];
                    }
                }
            }
            // It is not to be copied, or retention or compaction has removed it.
            if left.len() == before {
                if !self.add(&mut batch, first, None) {
                    break;
                }
                left = &left[1..];
            }
        }
        let packed = &self.letters[..self.letters.len() - left.len()];
        Ok((batch.build(Compression::None, None), packed.iter().map(|it| it.offset).collect()))
    }

    /// False if the batch is too full. A record that would fit in no batch is not copied.
    fn add(
        &self,
        batch: &mut BatchBuilder,
        letter: &DeadLetter,
        record: Option<&Record<'_>>,
    ) -> bool {
        let message = match letter.cause {
            Cause::Rejected => "Offset rejected by client.",
            Cause::Exhausted => "Offset delivery count exceeded the threshold.",
        };
        let texts = [
            ("__dlq.errors.topic", self.source.topic_name.to_string()),
            ("__dlq.errors.partition", self.source.id().index.to_string()),
            ("__dlq.errors.offset", letter.offset.to_string()),
            ("__dlq.errors.group", self.group.to_string()),
            ("__dlq.errors.delivery.count", letter.deliveries.to_string()),
            ("__dlq.errors.message", message.to_owned()),
        ];
        let headers = texts.each_ref().map(|(name, text)| (name.as_bytes(), Some(text.as_bytes())));
        let bare =
            RECORD_OVERHEAD_BYTES + texts.iter().map(|it| it.0.len() + it.1.len()).sum::<usize>();
        let record =
            record.filter(|it| BatchHeader::BYTES + bare + it.encoded.len() <= self.max_bytes);
        let size = bare + record.map_or(0, |it| it.encoded.len());
        let fits = batch.is_empty() || batch.size() + size <= self.max_bytes;
        if fits {
            batch.push(
                now_ms(),
                record.and_then(|it| it.key),
                record.and_then(|it| it.value),
                &headers,
            );
        }
        fits
    }
}

impl Engine {
    /// Returns once the batch is committed, wherever its partition is led.
    async fn append_anywhere(
        self: &Arc<Self>,
        id: PartitionId,
        batch: Bytes,
    ) -> Result<(), String> {
        let leader = self.image().partition(id).and_then(|(_, placement)| placement.leader);
        match leader.ok_or("their partition has no leader")? {
            leader if leader == self.settings.node_id => self.append_here(id, batch).await,
            leader => match self.call_peer(leader, Call::Append(id, batch.into())).await {
                Some(Reply::Appended(result)) => result,
                _ => Err(format!("broker {leader} does not answer")),
            },
        }
    }

    /// The batch passes every check that a producer's would.
    pub(crate) async fn append_here(
        self: &Arc<Self>,
        id: PartitionId,
        batch: Bytes,
    ) -> Result<(), String> {
        let partition = self.partition(id).and_then(Partition::with_enough_in_sync);
        let append = async {
            for written in
                self.produce(vec![partition.map(|it| (it, batch))], Formats::Batch, None).await
            {
                written?.committed().await?;
            }
            Ok(())
        };
        let result = tokio::time::timeout(COMMIT_PATIENCE, append).await;
        result.unwrap_or(Err(PartitionError::TimedOut)).map_err(|error| error.to_string())
    }
}
