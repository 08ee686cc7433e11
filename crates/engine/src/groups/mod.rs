//! The shell of the group coordinator: it finds a group's partition of `__consumer_offsets`, gives
//! the state machine the time, and lets no answer out before the log holds what it rests on.

mod log;
mod requests;
mod shard;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use klamm_coordinator::{GroupError, partition_for};
use klamm_metadata::{
    Command, Layout, Namespace, NewTopic, OFFSETS_TOPIC, Refusal, Topic, TopicName,
};
use klamm_protocol::{NodeId, PartitionId, TopicId};
use parking_lot::{Mutex, RwLock};
use tokio::task::JoinSet;

pub use self::requests::OffsetToCommit;
use self::shard::Shard;
use crate::{Engine, SubmitError};

pub(crate) struct Groups {
    /// The partitions that have been asked about since the start.
    shards: RwLock<HashMap<PartitionId, Arc<Shard>>>,
    /// What all of them hold together.
    memory_bytes: Arc<AtomicUsize>,
    /// `None` once the node stops.
    tasks: Mutex<Option<JoinSet<()>>>,
}

impl Default for Groups {
    fn default() -> Self {
        let tasks = Mutex::new(Some(JoinSet::new()));
        Self { shards: RwLock::default(), memory_bytes: Arc::default(), tasks }
    }
}

impl Groups {
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = &mut *self.tasks.lock() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(task);
        }
    }

    fn shard(&self, id: PartitionId) -> Arc<Shard> {
        let known = self.shards.read().get(&id).cloned();
        known.unwrap_or_else(|| {
            Arc::clone(self.shards.write().entry(id).or_insert_with(|| Arc::new(Shard::new(id))))
        })
    }

    fn known_shards(&self) -> Vec<Arc<Shard>> {
        self.shards.read().values().cloned().collect()
    }

    /// What has not been written yet was not acknowledged either.
    pub(crate) async fn stop(&self) {
        let tasks = self.tasks.lock().take();
        if let Some(mut tasks) = tasks {
            tasks.shutdown().await;
        }
        self.known_shards().iter().for_each(|shard| shard.unload());
    }
}

impl Engine {
    /// The broker that coordinates a group. The first call in a namespace creates its internal topic.
    pub async fn group_coordinator(
        &self,
        namespace: &Namespace,
        group: &str,
    ) -> Result<NodeId, GroupError> {
        self.place_group(namespace, group).await.map(|(_, leader)| leader)
    }

    /// Loads the partitions that no client has asked about by the time that offsets may expire.
    pub(crate) fn start_groups(self: &Arc<Self>) {
        let engine = Arc::clone(self);
        self.groups.spawn(async move {
            tokio::time::sleep(engine.settings.groups.offsets_retention_check_interval).await;
            let namespaces: Vec<_> = engine.image().namespaces().cloned().collect();
            for shard in namespaces.iter().flat_map(|namespace| engine.led_shards(namespace)) {
                // A failure has been logged, and the next request tries again.
                let _ = shard.load(&engine).await;
            }
        });
    }

    /// Drops the committed offsets of topics that have been deleted.
    pub(crate) fn review_groups(self: &Arc<Self>) {
        for shard in self.groups.known_shards() {
            // A partition that is not loaded does the same when it is.
            let _ = shard.step(self, |_| ());
        }
    }

    async fn shard_of(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
    ) -> Result<Arc<Shard>, GroupError> {
        let (id, leader) = self.place_group(namespace, group).await?;
        if leader != self.settings.node_id {
            return Err(GroupError::NotCoordinator);
        }
        let shard = self.groups.shard(id);
        shard.load(self).await?;
        Ok(shard)
    }

    fn led_shards(&self, namespace: &Namespace) -> Vec<Arc<Shard>> {
        let image = self.image();
        let Some(topic) = image.topic(namespace, OFFSETS_TOPIC) else { return Vec::new() };
        let led = topic
            .partitions()
            .filter(|(_, placement)| placement.leader == Some(self.settings.node_id));
        led.map(|(index, _)| self.groups.shard(PartitionId { topic: topic.id, index })).collect()
    }

    async fn place_group(
        &self,
        namespace: &Namespace,
        group: &str,
    ) -> Result<(PartitionId, NodeId), GroupError> {
        let topic = self.offsets_topic(namespace).await.ok_or(GroupError::Unavailable)?;
        let index = partition_for(group, topic.partition_count());
        let leader = topic.partition(index).and_then(|placement| placement.leader);
        Ok((PartitionId { topic: topic.id, index }, leader.ok_or(GroupError::Unavailable)?))
    }

    async fn offsets_topic(&self, namespace: &Namespace) -> Option<Arc<Topic>> {
        let find = || self.image().topic(namespace, OFFSETS_TOPIC).cloned();
        if let Some(topic) = find() {
            return Some(topic);
        }
        match self.quorum.submit(Command::CreateTopic(self.new_offsets_topic(namespace))).await {
            Ok(_) | Err(SubmitError::Refused(Refusal::TopicExists(_))) => {}
            Err(error) => tracing::warn!(%namespace, "cannot create {OFFSETS_TOPIC}: {error}"),
        }
        find()
    }

    fn new_offsets_topic(&self, namespace: &Namespace) -> NewTopic {
        let settings = &self.settings.groups;
        let brokers = i16::try_from(self.image().brokers().len()).unwrap_or(i16::MAX);
        let overrides = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", settings.offsets_topic_segment_bytes.to_string()),
        ];
        NewTopic {
            id: TopicId::random(),
            name: TopicName::new(namespace, OFFSETS_TOPIC).expect("the name is valid"),
            layout: Layout::Spread {
                partitions: if namespace.is_public_default() {
                    settings.offsets_topic_partitions
                } else {
                    1
                },
                replication_factor: settings.offsets_topic_replication_factor.min(brokers),
            },
            overrides: overrides.map(|(key, value)| (key.to_owned(), value)).into(),
        }
    }
}
