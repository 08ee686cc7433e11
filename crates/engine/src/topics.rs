//! Finds a topic, with its settings resolved and what this node keeps about it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use klamm_metadata::{BrokerOverrides, Image, Namespace, Topic, TopicName, TopicSettings};
use klamm_protocol::{PartitionId, TopicId};
use parking_lot::{Mutex, RwLock};

use crate::replica::Replica;
use crate::{Engine, Partition, PartitionError};

/// How a request names a topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Arc<str>),
    /// `None` is the zero id, which no topic has.
    Id(Option<TopicId>),
}

/// The topics that have been used since the start.
#[derive(Default)]
pub(crate) struct Topics(RwLock<HashMap<TopicId, Arc<TopicState>>>);

#[derive(Default)]
pub(crate) struct TopicState {
    resolved: Mutex<Option<Resolved>>,
    replicas: RwLock<HashMap<i32, Arc<Replica>>>,
    pub(crate) records_in: AtomicU64,
    pub(crate) bytes_in: AtomicU64,
    pub(crate) bytes_out: AtomicU64,
    pub(crate) records_expired: AtomicU64,
}

/// Settings, with what they were resolved from.
type Resolved = (Arc<Topic>, Arc<BrokerOverrides>, Arc<TopicSettings>);

/// A topic as one request sees it.
pub struct LocalTopic<'a> {
    engine: &'a Engine,
    image: Arc<Image>,
    topic: Arc<Topic>,
    state: Arc<TopicState>,
    pub(crate) settings: Arc<TopicSettings>,
}

/// Traffic counts from the node's start.
pub struct TopicStats {
    pub name: TopicName,
    pub records_in: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub records_expired: u64,
    /// Each partition that holds or held anything, with its bounds; `None` if it is offline.
    pub logs: Vec<(i32, Option<crate::Bounds>)>,
}

impl Engine {
    pub(crate) fn topic(
        &self,
        namespace: &Namespace,
        key: &TopicKey,
    ) -> Result<LocalTopic<'_>, PartitionError> {
        match key {
            TopicKey::Name(name) => self.topic_named(namespace, name),
            TopicKey::Id(id) => id
                .and_then(|id| self.local_topic(|image| image.topic_by_id_in(namespace, id)))
                .ok_or(PartitionError::UnknownTopicId),
        }
    }

    pub fn topic_named(
        &self,
        namespace: &Namespace,
        name: &str,
    ) -> Result<LocalTopic<'_>, PartitionError> {
        self.local_topic(|image| image.topic(namespace, name)).ok_or(PartitionError::Unknown)
    }

    /// A topic of any namespace, for the node's own work.
    pub(crate) fn topic_in(&self, image: &Arc<Image>, id: TopicId) -> Option<LocalTopic<'_>> {
        self.resolve(Arc::clone(image), |image| image.topic_by_id(id))
    }

    /// A partition of any namespace that this node leads.
    pub(crate) fn partition(&self, id: PartitionId) -> Result<Partition, PartitionError> {
        self.topic_in(&self.image(), id.topic).ok_or(PartitionError::Unknown)?.partition(id.index)
    }

    /// What the memory topics hold on this node.
    pub fn memory_topic_bytes(&self) -> u64 {
        self.store.memory_bytes()
    }

    /// The size on disk of each of a topic's logs that is known here.
    pub fn log_sizes(&self, topic: TopicId) -> HashMap<i32, u64> {
        let logs = self.store.logs_of(topic).into_iter().filter(|log| !log.is_in_memory());
        logs.filter_map(|log| Some((log.id().index, log.bounds().ok()?.bytes))).collect()
    }

    pub(crate) fn traffic_of(&self, topic: TopicId) -> crate::overview::Traffic {
        let state = self.topics.state(topic).unwrap_or_default();
        let logs = self.store.logs_of(topic).into_iter();
        crate::overview::Traffic {
            records_in: state.records_in.load(Relaxed),
            bytes_in: state.bytes_in.load(Relaxed),
            bytes_out: state.bytes_out.load(Relaxed),
            stored_bytes: logs.filter_map(|log| Some(log.bounds().ok()?.bytes)).sum(),
        }
    }

    /// Costs time for every topic and partition.
    pub fn topic_stats(&self) -> Vec<TopicStats> {
        let stats = |topic: &Arc<Topic>| {
            let state = self.topics.state(topic.id).unwrap_or_default();
            let logs = self.store.logs_of(topic.id).into_iter();
            let mut logs: Vec<_> = logs.map(|log| (log.id().index, log.bounds().ok())).collect();
            logs.retain(|(_, bounds)| *bounds != Some(crate::Bounds::default()));
            logs.sort_unstable_by_key(|&(index, _)| index);
            TopicStats {
                name: topic.name.clone(),
                records_in: state.records_in.load(Relaxed),
                bytes_in: state.bytes_in.load(Relaxed),
                bytes_out: state.bytes_out.load(Relaxed),
                records_expired: state.records_expired.load(Relaxed),
                logs,
            }
        };
        self.image().topics().map(stats).collect()
    }

    fn local_topic(
        &self,
        find: impl FnOnce(&Image) -> Option<&Arc<Topic>>,
    ) -> Option<LocalTopic<'_>> {
        self.resolve(self.image(), find)
    }

    fn resolve(
        &self,
        image: Arc<Image>,
        find: impl FnOnce(&Image) -> Option<&Arc<Topic>>,
    ) -> Option<LocalTopic<'_>> {
        let topic = Arc::clone(find(&image)?);
        let known = self.topics.state(topic.id);
        let state = known.or_else(|| {
            let mut topics = self.topics.0.write();
            // Under this lock, a topic that still exists has its removal ahead of it.
            self.image().topic_by_id(topic.id)?;
            Some(Arc::clone(topics.entry(topic.id).or_default()))
        })?;

        let mut resolved = state.resolved.lock();
        resolved.take_if(|(from_topic, from_overrides, _)| {
            !Arc::ptr_eq(from_topic, &topic)
                || !Arc::ptr_eq(from_overrides, image.broker_overrides())
        });
        let (_, _, settings) = resolved.get_or_insert_with(|| {
            let settings = TopicSettings::resolve(&self.settings, &image, &topic);
            (Arc::clone(&topic), Arc::clone(image.broker_overrides()), Arc::new(settings))
        });
        let settings = Arc::clone(settings);
        drop(resolved);
        Some(LocalTopic { engine: self, image, topic, state, settings })
    }
}

impl LocalTopic<'_> {
    pub fn name(&self) -> &str {
        self.topic.name.as_str()
    }

    pub fn is_internal(&self) -> bool {
        self.topic.name.is_internal()
    }

    /// A partition that this node leads.
    pub fn partition(&self, index: i32) -> Result<Partition, PartitionError> {
        let placement = self.topic.partition(index).ok_or(PartitionError::Unknown)?;
        if placement.leader != Some(self.engine.settings.node_id) {
            return Err(PartitionError::NotLeader);
        }
        let partition = self.local(index)?;
        partition.as_leader(|_| ())?;
        Ok(partition)
    }

    /// A partition that this node leads, or follows closely enough to serve its consumers.
    pub(crate) fn in_sync(&self, index: i32) -> Result<Partition, PartitionError> {
        let placement = self.topic.partition(index).ok_or(PartitionError::Unknown)?;
        let is_in_sync = placement.in_sync.contains(&self.engine.settings.node_id);
        if is_in_sync && self.engine.quorum.is_in_touch() {
            self.local(index)
        } else {
            Err(PartitionError::NotLeader)
        }
    }

    /// What this node has of a partition, whatever its role there.
    pub(crate) fn local(&self, index: i32) -> Result<Partition, PartitionError> {
        let placement = self.topic.partition(index).ok_or(PartitionError::Unknown)?;
        let known = self.state.replicas.read().get(&index).cloned();
        let replica = match known {
            Some(replica) => replica,
            None => {
                let (store, id) = (&self.engine.store, PartitionId { topic: self.topic.id, index });
                let log =
                    if self.topic.is_in_memory() { store.memory_log(id) } else { store.log(id) }?;
                let mut replicas = self.state.replicas.write();
                let new = || Arc::new(Replica::new(log, Arc::clone(&self.engine.membership)));
                let replica = Arc::clone(replicas.entry(index).or_insert_with(new));
                // Whoever follows the metadata may have passed this partition by a moment ago.
                replica.adopt(&self.engine.image());
                replica
            }
        };
        replica.adopt(&self.image);
        Ok(Partition {
            replica,
            topic: Arc::clone(&self.state),
            topic_name: Arc::clone(self.topic.name.shared_str()),
            settings: Arc::clone(&self.settings),
            leader_epoch: self.image.leader_epoch(placement),
            is_internal: self.is_internal(),
            read_only: self.topic.read_only(),
            own_since: placement.own_since,
            account: (self.settings.is_metered)
                .then(|| (self.topic.name.namespace().clone(), placement.target().len() as u64)),
        })
    }
}

impl Topics {
    pub(crate) fn state(&self, id: TopicId) -> Option<Arc<TopicState>> {
        self.0.read().get(&id).cloned()
    }

    pub(crate) fn replica(&self, id: PartitionId) -> Option<Arc<Replica>> {
        self.0.read().get(&id.topic)?.replicas.read().get(&id.index).cloned()
    }

    pub(crate) fn replicas(&self) -> Vec<Arc<Replica>> {
        let topics = self.0.read().values().cloned().collect::<Vec<_>>();
        topics
            .iter()
            .flat_map(|topic| topic.replicas.read().values().cloned().collect::<Vec<_>>())
            .collect()
    }

    /// Forgets a topic, and returns its replicas.
    pub(crate) fn remove(&self, id: TopicId) -> Vec<Arc<Replica>> {
        let state = self.0.write().remove(&id).unwrap_or_default();
        state.replicas.read().values().cloned().collect()
    }
}
