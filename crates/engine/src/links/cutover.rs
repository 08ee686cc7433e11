//! Takes mirrors from draining through sealing to open. The steward leads, and each step can be repeated.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use klamm_client::{ClientError, LATEST, Metadata, Offsets};
use klamm_metadata::{LinkEdit, Phase, Topic};
use klamm_protocol::batch::{Marker, Verdict};
use klamm_protocol::{Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::board::Warning;
use super::steward::counterpart;
use super::{Run, SOURCE_PATIENCE};
use crate::cluster::peers::{Call, Reply};
use crate::{Engine, Partition, PartitionError, now_ms};

/// A source that has taken no write for this long is taken to have lost its producers.
const QUIET: Duration = Duration::from_secs(1);
/// Less than the steward waits for a leader.
const COMMIT_PATIENCE: Duration = Duration::from_millis(1_500);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) committed: Offset,
    has_open_transaction: bool,
}

/// Each draining topic's ends at the source, and since when they have stood.
#[derive(Default)]
pub(super) struct Quiet(HashMap<TopicId, (Offsets, Instant)>);

fn partitions(topics: &[&Topic]) -> Vec<PartitionId> {
    let ids = |topic: &&Topic| {
        let id = topic.id;
        (0..topic.partition_count()).map(move |index| PartitionId { topic: id, index })
    };
    topics.iter().flat_map(ids).collect()
}

impl Run {
    /// Leaves out the partitions whose leaders cannot answer.
    pub(super) async fn endings(
        &self,
        partitions: Vec<PartitionId>,
        call: fn(Vec<PartitionId>) -> Call,
    ) -> HashMap<PartitionId, Ending> {
        let mut all = HashMap::new();
        for (ids, reply) in
            self.engine.ask_leaders(partitions, |id| *id, |ids| call(ids.to_vec())).await
        {
            if let Some(Reply::Endings(endings)) = reply {
                all.extend(ids.into_iter().zip(endings).filter_map(|(id, it)| Some((id, it?))));
            }
        }
        all
    }

    fn note_wait(&self, topic: &Topic, why: Option<String>) {
        let name = topic.name.shared_str();
        let text = why.map(|why| format!("{name} is not open yet: {why}"));
        self.board.warn(Warning::Cutover(Arc::clone(name)), text);
    }

    /// Seals the draining topics that have nothing left to copy.
    pub(super) async fn drain(&self, source: &Metadata, copied: &[&Topic], quiet: &mut Quiet) {
        let draining: Vec<_> =
            copied.iter().copied().filter(|it| it.read_only() == Some(Phase::Draining)).collect();
        let mut before = std::mem::take(&mut quiet.0);
        let ask = async |topic: &Topic| {
            let theirs = counterpart(source, topic).ok_or("its source has gone; fail it over")?;
            let ends = async { self.source()?.offsets(theirs, &theirs.indexes(), LATEST).await };
            ends.await.map_err(|error| error.to_string())
        };
        // The mirrors are asked first, so that the source's word is the later one.
        let endings = self.endings(partitions(&draining), Call::Endings).await;
        let (asked, asks): (_, Vec<_>) =
            (Instant::now(), draining.iter().map(|topic| ask(topic)).collect());
        let mut seals = Vec::new();
        for (topic, ends) in draining.iter().zip(join_all(asks).await) {
            let verdict = ends.and_then(|ends| {
                let since = before.remove(&topic.id).filter(|(known, _)| *known == ends);
                let since = since.map_or_else(Instant::now, |(_, since)| since);
                let verdict =
                    check_drained(topic, &ends, &endings, asked.saturating_duration_since(since));
                quiet.0.insert(topic.id, (ends, since));
                verdict
            });
            let partitions = topic.partition_count();
            seals.extend(verdict.is_ok().then_some(LinkEdit::Seal { topic: topic.id, partitions }));
            self.note_wait(topic, verdict.err());
        }
        self.submit(seals).await;
    }

    /// Opens the sealing topics, once their transactions have ended and their groups have followed.
    pub(super) async fn seal(&self) {
        let image = self.engine.image();
        let topics = image.mirrors(&self.namespace, self.link.id).map(|(topic, _)| topic);
        let mut topics: Vec<_> =
            topics.filter(|it| matches!(it.read_only(), Some(Phase::Sealing { .. }))).collect();
        let endings = self.endings(partitions(&topics), Call::Seal).await;
        self.note_ends(endings.iter().map(|(id, ending)| (*id, ending.committed)));
        topics.retain(|topic| {
            let missing = partitions(&[topic]).into_iter().find(|id| !endings.contains_key(id));
            let why = |id: PartitionId| {
                format!("partition {} has no leader here, or too few replicas in sync", id.index)
            };
            self.note_wait(topic, missing.map(why));
            missing.is_none()
        });
        if topics.is_empty() {
            return;
        }
        let is_promotion =
            |topic: &Topic| topic.read_only() == Some(Phase::Sealing { is_promotion: true });
        let patience =
            if topics.iter().all(|it| is_promotion(it)) { Duration::MAX } else { SOURCE_PATIENCE };
        let read = async { self.read_groups(&self.survey().await?, &topics, true).await };
        let read = timeout(patience, read).await;
        let read = read
            .unwrap_or_else(|_| Err(ClientError::BadRequest("the source does not answer".into())));
        let written = self.write_groups(&topics).await;
        // Only now is it sure that no record comes whose schema is newer than this copy.
        let schemas = timeout(patience, self.copy_schemas(true)).await;
        let schemas = schemas.unwrap_or_else(|_| Err("its registry does not answer".into()));
        let mut opens = Vec::new();
        for topic in topics {
            let why = match (&read, &written) {
                (Err(error), _) if is_promotion(topic) => {
                    Some(format!("cannot read its groups' offsets: {error}"))
                }
                (_, Err(error)) => Some(error.clone()),
                _ => schemas.clone().err().filter(|_| is_promotion(topic)),
            };
            opens.extend(why.is_none().then_some(LinkEdit::Open(topic.id)));
            self.note_wait(topic, why);
        }
        self.submit(opens).await;
    }
}

/// `still` is how long the source's `ends` have not moved.
fn check_drained(
    topic: &Topic,
    ends: &Offsets,
    endings: &HashMap<PartitionId, Ending>,
    still: Duration,
) -> Result<(), String> {
    for (&index, &end) in ends {
        let ending = endings.get(&PartitionId { topic: topic.id, index });
        let Ending { committed, has_open_transaction } =
            ending.ok_or_else(|| format!("partition {index} has no leader here"))?;
        if committed.get() != end {
            return Err(format!(
                "partition {index} is at offset {committed} here, and at {end} on the source"
            ));
        } else if *has_open_transaction {
            return Err(format!("a transaction is open in partition {index} of the source"));
        }
    }
    if still < QUIET {
        Err("the source still takes writes; stop its producers".into())
    } else {
        Ok(())
    }
}

impl Engine {
    pub(crate) fn endings_here(&self, partitions: &[PartitionId]) -> Vec<Option<Ending>> {
        partitions.iter().map(|&id| self.partition(id).and_then(|it| it.ending()).ok()).collect()
    }

    /// Aborts the open transactions of sealing mirrors, and answers once that is committed.
    pub(crate) async fn seal_here(
        self: &Arc<Self>,
        partitions: Vec<PartitionId>,
    ) -> Vec<Option<Ending>> {
        let engine = Arc::clone(self);
        let abort = move |partition: Partition| {
            if !matches!(partition.read_only, Some(Phase::Sealing { .. })) {
                return Err(PartitionError::NotLeader);
            }
            let end = engine.append_for_link(&partition, (0, 0), |log, options| {
                for producer in log.producers()?.into_iter().filter(|it| it.open_since.is_some()) {
                    let marker = Marker {
                        producer: producer.id,
                        epoch: producer.epoch,
                        verdict: Verdict::Abort,
                        coordinator_epoch: producer.coordinator_epoch.unwrap_or(0),
                    };
                    log.append_marker(marker, options, now_ms())?;
                }
                Ok::<_, PartitionError>(())
            })?;
            Ok((partition, end))
        };
        let aborted = self
            .pool
            .each(partitions.into_iter().map(|id| self.partition(id)).collect(), abort)
            .await;
        let settle = async |aborted: Result<(Partition, Offset), PartitionError>| {
            let (partition, end) = aborted.ok()?;
            timeout(COMMIT_PATIENCE, partition.committed(end)).await.ok()?.ok()?;
            self.make_durable(partition.clone()).await.ok()?;
            partition.ending().ok()
        };
        join_all(aborted.into_iter().map(settle).collect::<Vec<_>>()).await
    }
}

impl Partition {
    fn ending(&self) -> Result<Ending, PartitionError> {
        let bounds = self.bounds()?;
        Ok(Ending {
            committed: bounds.committed,
            has_open_transaction: bounds.stable < bounds.committed,
        })
    }
}
