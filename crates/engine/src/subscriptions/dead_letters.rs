//! Writes the records that a group has given up to its dead-letter topic (KIP-1191).
//!
//! Such a record stays in the cursor until its dead letter is committed, however long that takes.
//! So none is lost to a missing topic or a failover, though one may be written twice.

use std::sync::Arc;

use bytes::Bytes;
use klamm_coordinator::queue::{Cause, DeadLetter};
use klamm_metadata::settings::DeadLetters;
use klamm_protocol::batch::{BatchBuilder, BatchHeader, Record};
use klamm_protocol::{Compression, Offset, PartitionId};

use super::Subscription;
use super::writing::{Destination, visit_records};
use crate::{Engine, Partition, PartitionError, now_ms};

const LETTERS_PER_BATCH: usize = 500;
const ENABLE: &str = "errors.deadletterqueue.group.enable";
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
    pub(super) async fn write_dead_letters(
        &self,
        engine: &Arc<Engine>,
        id: PartitionId,
    ) -> Result<(), String> {
        let work = self.when_stored(engine, id, |queue, rules| {
            let letters: Vec<_> = queue.dead_letters().take(LETTERS_PER_BATCH).collect();
            Some((rules.dead_letters.clone().filter(|_| !letters.is_empty())?, letters))
        });
        let Some((source, (rules, letters))) = work.await? else { return Ok(()) };
        let Destination { topic, max_bytes, .. } = self.dead_letter_topic(engine, &rules).await?;
        let target = PartitionId { topic: topic.id, index: id.index % topic.partition_count() };
        let (group, copies_records) = (Arc::clone(&self.group.name), rules.copies_records);
        let parcel = Parcel { source, group, letters, copies_records, max_bytes };
        let (batch, offsets) =
            engine.pool.run(move || parcel.pack()).await.map_err(|it| it.to_string())?;
        engine.append_anywhere(target, batch).await.map_err(|error| error.to_string())?;
        self.with(engine, |state| state.change(id, |feed, _| feed.queue.dead_lettered(&offsets)));
        Ok(())
    }

    async fn dead_letter_topic(
        &self,
        engine: &Engine,
        rules: &DeadLetters,
    ) -> Result<Destination, String> {
        let DeadLetters { topic: name, prefix, .. } = rules;
        if !name.starts_with(prefix) || name.starts_with("__") {
            return Err(format!(
                "the topic {name:?} must start with {prefix:?} (errors.deadletterqueue.topic.name.prefix), and not with \"__\""
            ));
        }
        let creation = rules.creates_topic.then(|| [(ENABLE.into(), "true".into())].into());
        match self.destination(engine, name, creation).await? {
            destination if destination.settings.takes_dead_letters => Ok(destination),
            _ => Err(format!("the topic {name:?} lacks {ENABLE}=true")),
        }
    }
}

impl Parcel {
    /// A batch with as many of the letters as fit, and their offsets. This waits for the disk.
    fn pack(&self) -> Result<(Bytes, Vec<Offset>), PartitionError> {
        let mut batch = BatchBuilder::default();
        let add = |letter: &_, record: Option<&Record<'_>>| self.add(&mut batch, letter, record);
        visit_records(&self.source, &self.letters, |it| it.offset, self.copies_records, add)?;
        let packed = &self.letters[..batch.record_count() as usize];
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
