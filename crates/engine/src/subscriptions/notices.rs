//! Writes the outcomes of tuple trees to their group's outcome topic.
//!
//! A root stays in the cursor until its last notice is committed, so that one is never lost, though it
//! may be written twice. That of an attempt which is replayed is lost with its leader.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use klamm_coordinator::queue::{Failure, Notice};
use klamm_metadata::{Image, Overrides};
use klamm_protocol::batch::{BatchBuilder, Record, RootName};
use klamm_protocol::{Compression, PartitionId, partition_of_key};

use super::Subscription;
use super::writing::{Destination, visit_records};
use crate::{Engine, Partition, PartitionError, now_ms};

/// A batch, and the notices in it.
type Packed = (Bytes, Vec<Notice>);

const NOTICES_AT_ONCE: usize = 2_000;
const MESSAGE_ID: &str = "klamm-message-id";
const TASK: &str = "klamm-task";
/// About what a notice takes beside what it repeats.
const NOTICE_BYTES: usize = 1_024;

/// The notices of one partition, on their way into a batch for each partition of the outcome topic.
struct Bundle {
    source: Partition,
    group: Arc<str>,
    notices: Vec<Notice>,
    destination: Destination,
    image: Arc<Image>,
}

impl Subscription {
    pub(super) async fn write_notices(
        &self,
        engine: &Arc<Engine>,
        id: PartitionId,
    ) -> Result<(), String> {
        let work = self.when_stored(engine, id, |queue, rules| {
            let notices: Vec<_> = queue.notices().take(NOTICES_AT_ONCE).cloned().collect();
            Some((rules.trees.as_ref()?.outcome_topic.clone()?, notices))
                .filter(|it| !it.1.is_empty())
        });
        let Some((source, (topic, notices))) = work.await? else { return Ok(()) };
        let creation = engine.settings.auto_create_topics.then(Overrides::new);
        let destination = self.destination(engine, &topic, creation).await?;
        let (group, topic) = (Arc::clone(&self.group.name), destination.topic.id);
        let bundle = Bundle { source, group, notices, destination, image: engine.image() };
        let batches = engine.pool.run(move || bundle.pack()).await.map_err(|it| it.to_string())?;
        let write = async |(index, (batch, notices)): (i32, (Bytes, Vec<Notice>))| {
            engine
                .append_anywhere(PartitionId { topic, index }, batch)
                .await
                .map_err(|error| error.to_string())?;
            self.with(engine, |state| state.change(id, |feed, _| feed.queue.told(&notices)));
            Ok(())
        };
        join_all(batches.into_iter().map(write).collect::<Vec<_>>()).await.into_iter().collect()
    }
}

impl Bundle {
    /// By partition, a batch with the notices in it. This waits for the disk.
    fn pack(&self) -> Result<Vec<(i32, Packed)>, PartitionError> {
        let mut batches = BTreeMap::<i32, (BatchBuilder, Vec<Notice>)>::new();
        let (width, max_bytes) =
            (self.destination.topic.partition_count(), self.destination.max_bytes);
        visit_records(
            &self.source,
            &self.notices,
            |it| it.offset,
            true,
            |notice, record| {
                let [id, task] = [MESSAGE_ID, TASK].map(|name| header(record, name));
                let size =
                    NOTICE_BYTES + [id, task].iter().flatten().map(|it| it.len()).sum::<usize>();
                // One that fits in no batch is still told, by its root's position.
                let (id, task) = if size <= max_bytes { (id, task) } else { (None, None) };
                let index = task.map_or(self.source.id().index % width, |key| {
                    partition_of_key(key, width as usize) as i32
                });
                let (batch, notices) = batches.entry(index).or_default();
                let fits = batch.is_empty() || batch.size() + size <= max_bytes;
                if fits {
                    self.add(batch, notice, id, task);
                    notices.push(notice.clone());
                }
                fits
            },
        )?;
        let build = |(index, (batch, notices)): (_, (BatchBuilder, _))| {
            (index, (batch.build(Compression::None, None), notices))
        };
        Ok(batches.into_iter().map(build).collect())
    }

    fn add(
        &self,
        batch: &mut BatchBuilder,
        notice: &Notice,
        id: Option<&[u8]>,
        task: Option<&[u8]>,
    ) {
        let Notice { offset, attempt, is_ack, is_replayed, .. } = *notice;
        let (topic, partition) = (&*self.source.topic_name, self.source.id().index);
        let root = RootName { group: &self.group, topic, partition, offset, attempt }.to_string();
        let reason = notice.failure.as_ref().map(|failure| self.explain(failure));
        let replayed = Some(if is_replayed { "true" } else { "false" }).filter(|_| !is_ack);
        let headers = [
            (MESSAGE_ID, id),
            ("klamm-tree-attempt", Some(root.as_bytes())),
            ("klamm-tree-failure", reason.as_deref().map(str::as_bytes)),
            ("klamm-tree-replayed", replayed.map(str::as_bytes)),
        ];
        let headers = headers.into_iter().filter(|(_, value)| value.is_some());
        let headers: Vec<_> = headers.map(|(name, value)| (name.as_bytes(), value)).collect();
        batch.push(now_ms(), task, Some(if is_ack { b"ack" } else { b"fail" }), &headers);
    }

    fn explain(&self, failure: &Failure) -> String {
        match failure {
            Failure::Root => "its own consumer did not accept it".into(),
            Failure::Timeout => "klamm.tree.timeout.ms has passed".into(),
            Failure::TooLarge => "it has more records than klamm.tree.max.nodes".into(),
            Failure::Stage(group, id, offset) => {
                let topic = self.image.topic_by_id(id.topic).map_or("", |it| it.name.as_str());
                format!("{topic}:{group} has given up offset {offset} of partition {}", id.index)
            }
        }
    }
}

/// The last of that name.
fn header<'a>(record: Option<&Record<'a>>, wanted: &str) -> Option<&'a [u8]> {
    record?.headers().filter(|(name, _)| *name == wanted.as_bytes()).last()?.1
}
