//! What a subscription writes to other topics, dead letters and notices, has this in common.

use std::sync::Arc;
use std::time::Duration;

use klamm_coordinator::queue::Queue;
use klamm_metadata::settings::DeliveryRules;
use klamm_metadata::{
    Command, Layout, NewTopic, Overrides, Refusal, Topic, TopicName, TopicSettings,
};
use klamm_protocol::batch::{Batch, Record};
use klamm_protocol::{Offset, PartitionId, TopicId};
use klamm_storage::Isolation;

use super::{ShareError, Subscription};
use crate::{Engine, Partition, PartitionError, SubmitError};

const READ_BYTES: usize = 64 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The failure is logged once in this many tries.
const TRIES_PER_WARNING: usize = 60;

pub(super) struct Destination {
    pub(super) topic: Arc<Topic>,
    pub(super) settings: Arc<TopicSettings>,
    /// Of the largest batch that it takes.
    pub(super) max_bytes: usize,
}

impl Subscription {
    /// Ends when there is nothing left to write.
    pub(super) async fn write_out(&self, engine: &Arc<Engine>) {
        let mut failures = 0;
        while let Some(ids) =
            self.with(engine, |it| (!it.unwritten.is_empty()).then(|| it.unwritten.clone()))
        {
            let mut fault = None;
            for id in ids {
                let notices = self
                    .write_notices(engine, id)
                    .await
                    .map_err(|it| format!("notices have to wait: {it}"));
                let letters = self
                    .write_dead_letters(engine, id)
                    .await
                    .map_err(|it| format!("dead letters have to wait: {it}"));
                fault = notices.and(letters).err().or(fault);
                self.with(engine, |state| {
                    if state.feeds.get(&id).is_none_or(|feed| !feed.has_unwritten()) {
                        state.unwritten.remove(&id);
                    }
                });
            }
            if let Some(cause) = fault {
                if failures % TRIES_PER_WARNING == 0 {
                    let (namespace, group) = (&self.group.namespace, &self.group.name);
                    tracing::warn!(%namespace, ?group, "{cause}");
                }
                failures += 1;
                tokio::time::sleep(RETRY_AFTER).await;
            }
        }
    }

    /// Returns what `pick` takes from a queue, once the queue is stored as it was then. Otherwise a new
    /// leader could deliver a record whose end has been announced.
    pub(super) async fn when_stored<T>(
        &self,
        engine: &Engine,
        id: PartitionId,
        pick: impl FnOnce(&Queue, &DeliveryRules) -> Option<T>,
    ) -> Result<Option<(Partition, T)>, String> {
        let work = self.with(engine, |state| {
            let feed = state.feeds.get_mut(&id)?;
            if !feed.is_still_led() {
                state.retire(id);
                return None;
            }
            Some((
                pick(&feed.queue, &state.rules)?,
                feed.partition.clone(),
                feed.receipt(state.now),
            ))
        });
        let Some((picked, source, receipt)) = work else { return Ok(None) };
        match receipt.stored().await {
            Ok(()) => Ok(Some((source, picked))),
            Err(ShareError::Partition(PartitionError::NotLeader) | ShareError::Cursor(_)) => {
                Ok(None)
            }
            Err(error) => Err(error.to_string()),
        }
    }

    /// With settings for its `creation`, a topic that is missing is made.
    pub(super) async fn destination(
        &self,
        engine: &Engine,
        name: &str,
        creation: Option<Overrides>,
    ) -> Result<Destination, String> {
        let namespace = &self.group.namespace;
        let checked = TopicName::new(namespace, name).map_err(|it| it.to_string())?;
        let find = || engine.image().topic(namespace, name).cloned();
        if let Some(overrides) = creation.filter(|_| find().is_none() && !checked.is_internal()) {
            let layout = Layout::Spread {
                partitions: engine.settings.default_partitions,
                replication_factor: engine.settings.default_replication_factor,
            };
            let new = NewTopic { id: TopicId::random(), name: checked, layout, overrides };
            match engine.quorum.submit(Command::CreateTopic(new)).await {
                Ok(_) => {
                    tracing::info!(%namespace, group = ?self.group.name, "created topic {name} for a subscription")
                }
                Err(SubmitError::Refused(Refusal::TopicExists(_))) => {}
                Err(error) => return Err(format!("cannot create the topic {name:?}: {error}")),
            }
        }
        let found =
            find().and_then(|it| Some((engine.topic_in(&engine.image(), it.id)?.settings, it)));
        let (settings, topic) =
            found.ok_or_else(|| format!("the topic {name:?} does not exist"))?;
        let max_bytes = settings.max_message_bytes.min(settings.segment_bytes as usize);
        Ok(Destination { topic, settings, max_bytes })
    }
}

/// Visits items in order of offset, until `visit` says no. If it `reads`, each comes with its record,
/// unless retention or compaction has removed that. This waits for the disk.
pub(super) fn visit_records<T>(
    source: &Partition,
    mut items: &[T],
    offset: impl Fn(&T) -> Offset,
    reads: bool,
    mut visit: impl FnMut(&T, Option<&Record<'_>>) -> bool,
) -> Result<(), PartitionError> {
    // A new leader cannot read them yet, which must not pass for their having been removed.
    if items.last().map(&offset) >= Some(source.bounds()?.committed) {
        return Err(PartitionError::CatchingUp);
    }
    while let Some(first) = items.first() {
        let (mut bytes, before) = (Vec::new(), items.len());
        if reads && offset(first) >= source.bounds()?.start {
            let piece =
                source.replica.log.read(offset(first), READ_BYTES, true, Isolation::Uncommitted)?;
            piece.slice.map(|mut slice| slice.read_into(&mut bytes, usize::MAX)).transpose()?;
        }
        for stored in Batch::split(&bytes) {
            let stored = stored?;
            stored.verify_checksum()?;
            for record in stored.records(usize::MAX)?.iter() {
                let record = record?;
                while let Some(item) = items.first().filter(|it| offset(it) == record.offset) {
                    if !visit(item, Some(&record)) {
                        return Ok(());
                    }
                    items = &items[1..];
                }
            }
        }
        if items.len() == before {
            if !visit(first, None) {
                break;
            }
            items = &items[1..];
        }
    }
    Ok(())
}
