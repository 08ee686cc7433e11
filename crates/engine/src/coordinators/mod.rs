//! The shell that all coordinators share: it finds a key's partition of the internal topic, gives
//! the state machine the time, and lets no answer out before the log holds what it rests on.

mod log;
mod shard;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use klamm_coordinator::transactions::{TransactionError, Transactions};
use klamm_coordinator::{GroupError, Step, partition_for};
use klamm_metadata::settings::InternalTopic;
use klamm_metadata::{
    Command, Image, Layout, Namespace, NewTopic, NodeSettings, Refusal, Topic, TopicName,
};
use klamm_protocol::batch::Batch;
use klamm_protocol::{LeaderEpoch, NodeId, PartitionId, TopicId};
use parking_lot::{Mutex, RwLock};
use tokio::task::JoinSet;

pub(crate) use self::log::{Entry, LoadError, replay_records};
pub(crate) use self::shard::{Shard, Turn};
use crate::groups::Groups;
use crate::{Engine, SubmitError};

/// A state machine over one partition of an internal topic.
pub(crate) trait Machine: Sized + Send + 'static {
    type Record: Send + Sync + 'static;
    type Loader: Default + Send + 'static;
    const TOPIC: &'static str;
    /// Whether it has work that must go on although no client asks.
    const STAYS_LOADED: bool;

    fn shards(engine: &Engine) -> &Shards<Self>;
    /// What its topic is created with, and the most memory for all its partitions.
    fn settings(node: &NodeSettings) -> (InternalTopic, usize);

    fn replay(loader: &mut Self::Loader, batch: &Batch<'_>) -> Result<(), LoadError>;
    fn finish(
        loader: Self::Loader,
        step: &mut Step<Self::Record>,
        engine: &Engine,
        namespace: &Namespace,
    ) -> Self;

    /// Comes before the work of every step.
    fn observe(&mut self, _step: &mut Step<Self::Record>, _image: &Arc<Image>) {}
    fn tick(&mut self, step: &mut Step<Self::Record>, image: &Image);
    fn next_deadline(&self) -> Option<Instant>;
    fn size_bytes(&self) -> usize;

    fn entry(record: &Self::Record) -> Entry;
    /// Whether a crash must not come between two records of one step.
    fn belong_together(_record: &Self::Record, _next: &Self::Record) -> bool {
        false
    }
    /// Whether it must survive a power cut even if its own topic does not sync.
    fn needs_sync(_record: &Self::Record, _engine: &Engine, _namespace: &Namespace) -> bool {
        false
    }
    fn committed(shard: &Arc<Shard<Self>>, engine: &Arc<Engine>, record: Self::Record);
}

/// Why a coordinator cannot be asked.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Absent {
    Unavailable,
    Elsewhere,
}

impl From<Absent> for GroupError {
    fn from(absent: Absent) -> Self {
        match absent {
            Absent::Unavailable => Self::Unavailable,
            Absent::Elsewhere => Self::NotCoordinator,
        }
    }
}

impl From<Absent> for TransactionError {
    fn from(absent: Absent) -> Self {
        match absent {
            Absent::Unavailable => Self::Unavailable,
            Absent::Elsewhere => Self::NotCoordinator,
        }
    }
}

pub(crate) struct Shards<M: Machine> {
    /// The partitions that have been asked about since the start.
    known: RwLock<HashMap<PartitionId, Arc<Shard<M>>>>,
    /// What all of them hold together.
    memory_bytes: Arc<AtomicUsize>,
    /// `None` once the node stops.
    tasks: Mutex<Option<JoinSet<()>>>,
}

impl<M: Machine> Default for Shards<M> {
    fn default() -> Self {
        let tasks = Mutex::new(Some(JoinSet::new()));
        Self { known: RwLock::default(), memory_bytes: Arc::default(), tasks }
    }
}

impl<M: Machine> Shards<M> {
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(tasks) = &mut *self.tasks.lock() {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(task);
        }
    }

    /// The shard of that epoch, or of a later one.
    pub(crate) fn get(
        &self,
        namespace: &Namespace,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Arc<Shard<M>> {
        if let Some(known) = self.known.read().get(&id).filter(|known| known.epoch >= epoch) {
            return Arc::clone(known);
        }
        let (mut all, new) =
            (self.known.write(), || Arc::new(Shard::new(namespace.clone(), id, epoch)));
        let shard = all.entry(id).or_insert_with(new);
        if shard.epoch < epoch {
            std::mem::replace(shard, new()).retire();
        }
        Arc::clone(shard)
    }

    /// Retires those whose epoch has ended, or whose namespace has.
    fn review(&self, image: &Image) {
        let has_ended = |shard: &Shard<M>| {
            image.partition(shard.id).is_some_and(|(_, it)| image.leader_epoch(it) > shard.epoch)
                || image.was_deleted(shard.id.topic)
        };
        let ended: Vec<_> = self.known.write().extract_if(|_, shard| has_ended(shard)).collect();
        ended.iter().for_each(|(_, shard)| shard.retire());
    }

    pub(crate) fn known(&self) -> Vec<Arc<Shard<M>>> {
        self.known.read().values().cloned().collect()
    }

    /// What has not been written yet was not acknowledged either.
    pub(crate) async fn stop(&self) {
        let tasks = self.tasks.lock().take();
        if let Some(mut tasks) = tasks {
            tasks.shutdown().await;
        }
        self.known().iter().for_each(|shard| shard.retire());
    }
}

impl Engine {
    /// Lets the coordinators follow their partitions. A group's partition is loaded by its members'
    /// requests, but one that is taken over may have only dead members, who have to be timed out.
    pub(crate) fn review_coordinators(self: &Arc<Self>) {
        let image = self.image();
        self.groups.review(&image);
        self.transactions.review(&image);
        self.all_led_shards::<Transactions>().iter().for_each(|shard| shard.keep_loading(self));
        if image.brokers().len() > 1 {
            self.all_led_shards::<Groups>().iter().for_each(|shard| shard.keep_loading(self));
        }
    }

    /// The loaded partition that holds a group or a transactional id.
    pub(crate) async fn shard_of<M: Machine>(
        self: &Arc<Self>,
        namespace: &Namespace,
        key: &str,
    ) -> Result<Arc<Shard<M>>, Absent> {
        let (id, _) = self.place::<M>(namespace, key).await?;
        let epoch = self.partition(id).or(Err(Absent::Elsewhere))?.leader_epoch;
        let shard = M::shards(self).get(namespace, id, epoch);
        shard.load(self).await?;
        Ok(shard)
    }

    pub(crate) fn led_shards<M: Machine>(&self, namespace: &Namespace) -> Vec<Arc<Shard<M>>> {
        let image = self.image();
        let Some(topic) = image.topic(namespace, M::TOPIC) else { return Vec::new() };
        let led = topic.partitions().filter(|(_, it)| it.leader == Some(self.settings.node_id));
        let id = |index| PartitionId { topic: topic.id, index };
        led.map(|(index, it)| M::shards(self).get(namespace, id(index), image.leader_epoch(it)))
            .collect()
    }

    pub(crate) fn all_led_shards<M: Machine>(&self) -> Vec<Arc<Shard<M>>> {
        self.image().namespaces().flat_map(|namespace| self.led_shards(namespace)).collect()
    }

    /// What `read` finds in each partition of a namespace that this node leads.
    pub(crate) async fn gather<M: Machine, T>(
        self: &Arc<Self>,
        namespace: &Namespace,
        read: impl Fn(&M) -> Vec<T>,
    ) -> Result<Vec<T>, Absent> {
        let mut held = Vec::new();
        for shard in self.led_shards::<M>(namespace) {
            shard.load(self).await?;
            held.push(shard.step(self, |turn| read(turn.machine))?);
        }
        let mut all = Vec::new();
        for some in held {
            all.extend(some.committed().await?);
        }
        Ok(all)
    }

    /// A key's partition and its leader. The first call in a namespace creates the topic.
    pub(crate) async fn place<M: Machine>(
        &self,
        namespace: &Namespace,
        key: &str,
    ) -> Result<(PartitionId, NodeId), Absent> {
        if !self.quorum.is_in_touch() {
            return Err(Absent::Elsewhere);
        }
        let topic = self.internal_topic::<M>(namespace).await.ok_or(Absent::Unavailable)?;
        let index = partition_for(key, topic.partition_count());
        let leader = topic.partition(index).and_then(|placement| placement.leader);
        Ok((PartitionId { topic: topic.id, index }, leader.ok_or(Absent::Unavailable)?))
    }

    async fn internal_topic<M: Machine>(&self, namespace: &Namespace) -> Option<Arc<Topic>> {
        let find = || self.image().topic(namespace, M::TOPIC).cloned();
        if let Some(topic) = find() {
            return Some(topic);
        }
        let (settings, _) = M::settings(&self.settings);
        let brokers = i16::try_from(self.image().brokers().len()).unwrap_or(i16::MAX);
        let overrides = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", settings.segment_bytes.to_string()),
        ];
        let min_in_sync =
            settings.min_in_sync.map(|count| ("min.insync.replicas", count.to_string()));
        let overrides = overrides.into_iter().chain(min_in_sync);
        let new = NewTopic {
            id: TopicId::random(),
            name: TopicName::new(namespace, M::TOPIC).expect("the name is valid"),
            layout: Layout::Spread {
                partitions: if namespace.is_public_default() { settings.partitions } else { 1 },
                replication_factor: settings.replication_factor.min(brokers),
            },
            overrides: overrides.map(|(key, value)| (key.to_owned(), value)).collect(),
        };
        match self.quorum.submit(Command::CreateTopic(new)).await {
            Ok(_) | Err(SubmitError::Refused(Refusal::TopicExists(_))) => {}
            Err(error) => tracing::warn!(%namespace, "cannot create {}: {error}", M::TOPIC),
        }
        find()
    }
}
