//! The group coordinator, over `__consumer_offsets`.

mod following;
mod holds;
mod members;
mod offsets;
mod shares;
mod subscribed;

use std::sync::Arc;
use std::time::Instant;

use klamm_coordinator::{
    ConsumerRecord, Coordinator, GroupError, Loader, Record, Step, Surroundings,
};
use klamm_metadata::settings::InternalTopic;
use klamm_metadata::{Image, Namespace, NodeSettings, OFFSETS_TOPIC};
use klamm_protocol::batch::{Batch, Marker};
use klamm_protocol::{NodeId, TopicId};

pub(crate) use self::following::{Followed, Following, OUTSIDER};
pub(crate) use self::holds::HoldsAsk;
pub use self::offsets::OffsetToCommit;
pub(crate) use self::offsets::commit;
pub(crate) use self::shares::{CursorAct, CursorAnswers, CursorAsk};
use crate::Engine;
use crate::coordinators::{Entry, LoadError, Machine, Shard, Shards, Turn, replay_records};

pub(crate) struct Groups {
    pub(crate) coordinator: Coordinator,
    /// The newest deletion of a topic that the coordinator knows of.
    last_deletion: Option<TopicId>,
}

impl Machine for Groups {
    type Record = Record;
    type Loader = Loader;
    const TOPIC: &'static str = OFFSETS_TOPIC;
    const STAYS_LOADED: bool = false;

    fn shards(engine: &Engine) -> &Shards<Self> {
        &engine.groups
    }

    fn settings(node: &NodeSettings) -> (InternalTopic, usize) {
        (node.groups.topic, node.groups.max_memory_bytes)
    }

    fn replay(loader: &mut Loader, batch: &Batch<'_>) -> Result<(), LoadError> {
        Marker::of(batch)?.into_iter().for_each(|marker| loader.replay(Record::Marker(marker)));
        let transaction = batch.header.producer().map(|stamp| (stamp.id, stamp.epoch));
        replay_records(batch, |record| {
            let key = record.key.unwrap_or_default();
            Record::decode(key, record.value, record.headers(), transaction)
                .map(|it| loader.replay(it))
        })
    }

    fn finish(loader: Loader, step: &mut Step, engine: &Engine, namespace: &Namespace) -> Self {
        let (node, namespace) = (Arc::clone(&engine.settings), namespace.clone());
        let coordinator =
            loader.finish(step, Surroundings { node, namespace, image: engine.image() });
        // So the first step looks for the offsets of deleted topics, if there are any.
        Self { coordinator, last_deletion: None }
    }

    fn observe(&mut self, step: &mut Step, image: &Arc<Image>) {
        self.coordinator.set_image(Arc::clone(image));
        if self.last_deletion != image.last_deletion() {
            self.last_deletion = image.last_deletion();
            self.coordinator.forget_deleted_topics(step, |id| image.topic_by_id(id).is_some());
        }
    }

    fn tick(&mut self, step: &mut Step, _: &Image) {
        self.coordinator.tick(step);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.coordinator.next_deadline()
    }

    fn size_bytes(&self) -> usize {
        self.coordinator.size_bytes()
    }

    fn entry(record: &Record) -> Entry {
        match record {
            Record::Marker(marker) => Entry::Marker(*marker),
            _ => Entry::Data(
                record.encode().expect("only a marker has no key"),
                record.transaction(),
            ),
        }
    }

    fn belong_together(record: &Record, next: &Record) -> bool {
        record.belongs_with(next)
    }

    /// Rebalances are what an operator looks for first when consumers stall.
    fn committed(_: &Arc<Shard<Self>>, _: &Arc<Engine>, record: Record) {
        match record {
            Record::Group { group, value: Some(state) } => {
                let (generation, members) = (state.generation, state.members.len());
                tracing::info!(?group, generation, members, "a group's membership has settled");
            }
            Record::Group { group, value: None } => {
                tracing::info!(?group, "removing a classic group")
            }
            Record::Consumer { group, record: ConsumerRecord::TargetEpoch(Some((epoch, _))) } => {
                tracing::info!(?group, epoch, "a group has a new assignment");
            }
            Record::Consumer { group, record: ConsumerRecord::Epoch(None) } => {
                tracing::info!(?group, "removing a group of the consumer protocol");
            }
            _ => {}
        }
    }
}

/// Few clients show the message of such a refusal, and JoinGroup has no room for one.
fn explain_refusal(namespace: &Namespace, group: &str, error: &GroupError) {
    if matches!(error, GroupError::WrongConsumer(_) | GroupError::Taken) {
        tracing::warn!(%namespace, ?group, "refused a consumer: {error}");
    }
}

impl Engine {
    /// The broker that coordinates a group. The first call in a namespace creates its internal topic.
    pub async fn group_coordinator(
        &self,
        namespace: &Namespace,
        group: &str,
    ) -> Result<NodeId, GroupError> {
        Ok(self.place::<Groups>(namespace, group).await?.1)
    }

    /// Loads the partitions that no client has asked about by the time that offsets may expire.
    pub(crate) fn start_groups(self: &Arc<Self>) {
        let engine = Arc::clone(self);
        self.groups.spawn(async move {
            tokio::time::sleep(engine.settings.groups.offsets_retention_check_interval).await;
            for shard in engine.all_led_shards::<Groups>() {
                // A failure has been logged, and the next request tries again.
                let _ = shard.load(&engine).await;
            }
        });
    }

    /// Drops the committed offsets of topics that have been deleted.
    pub(crate) fn review_groups(self: &Arc<Self>) {
        for shard in self.groups.known() {
            // A partition that is not loaded does the same when it is.
            let _ = shard.step(self, |_| ());
        }
    }

    /// Answers once all that the coordinator has written so far is committed.
    pub(crate) async fn with_group<T>(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        work: impl FnOnce(Turn<Groups>) -> T,
    ) -> Result<T, GroupError> {
        let shard = self.shard_of::<Groups>(namespace, group).await?;
        Ok(shard.step_unless_backed_up(self, work)?.committed().await?)
    }
}
