//! Follows the metadata: gives each replica its role, and each followed partition to a fetcher.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use klamm_metadata::{Image, Topic};
use klamm_protocol::{Offset, PartitionId, TopicId};
use klamm_replication::Role;
use klamm_storage::{Bounds, Cut};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::fetcher::{Fetcher, Order, Source};
use crate::replica::Replica;
use crate::{Engine, Partition, now_ms};

pub(crate) struct Roles {
    engine: Arc<Engine>,
    /// The last one that was acted on.
    image: Arc<Image>,
    sources: HashMap<PartitionId, Source>,
    fetchers: HashMap<Source, Running>,
    tasks: JoinSet<()>,
}

struct Running {
    orders: mpsc::UnboundedSender<Order>,
    task: AbortHandle,
    partitions: usize,
}

impl Roles {
    /// Returns once every log that is here has its role.
    pub(crate) async fn take(engine: Arc<Engine>) -> Self {
        let (image, (sources, fetchers, tasks)) = (engine.image(), Default::default());
        let mut roles = Self { engine: Arc::clone(&engine), image, sources, fetchers, tasks };
        let replicas = roles.assign(roles.everything());
        Arc::clone(&engine).settle(replicas).await;
        roles
    }

    /// Ends only if one of its tasks has panicked.
    pub(crate) async fn follow(mut self) {
        let (mut images, mut touch) =
            (self.engine.quorum.watch(), self.engine.quorum.watch_touch());
        images.mark_changed();
        loop {
            tokio::select! {
                _ = images.changed() => self.catch_up(),
                _ = touch.changed() => self.engine.topics.replicas().iter().for_each(|it| it.wake()),
                Some(ended) = self.tasks.join_next() => {
                    if ended.is_err_and(|error| error.is_panic()) {
                        return;
                    }
                }
            }
        }
    }

    fn catch_up(&mut self) {
        let (engine, image) = (Arc::clone(&self.engine), self.engine.image());
        let last = std::mem::replace(&mut self.image, Arc::clone(&image));
        let (mut changed, mut deleted) = (BTreeSet::new(), Vec::new());
        for (before, now) in image.topics_changed_since(&last) {
            let (before, now) = (before.map(|it| &**it), now.map(|it| &**it));
            let Some(topic) = now.or(before) else { continue };
            let id = |(index, _)| PartitionId { topic: topic.id, index };
            if now.is_none() {
                deleted.push(topic.id);
            } else if before.is_some_and(|before| !before.has_settings_of(topic)) {
                engine.background.upkeep.review([topic.id]);
            } else {
                changed.extend(topic.partitions_changed_since(before).map(id));
                self.count_changes(before, topic);
                continue;
            }
            changed.extend(topic.partitions().map(id));
        }
        // A topic may have been made, written and deleted between two of the images seen here.
        if image.version() > last.version() + 1 {
            deleted.extend(engine.store.topics().into_iter().filter(|&id| image.was_deleted(id)));
        }
        let is_reconfigured = !Arc::ptr_eq(image.broker_overrides(), last.broker_overrides());
        if is_reconfigured {
            engine.store.set_producer_expiry(engine.live_settings().producer_id_expiration_ms);
            engine.background.upkeep.review(engine.store.topics());
            engine.background.upkeep.reconsider_pauses();
        }
        if is_reconfigured || !image.brokers().eq(last.brokers()) {
            changed.extend(self.everything());
        }
        if !deleted.is_empty() {
            engine.review_coordinators();
            engine.review_groups();
            self.tasks.spawn(Arc::clone(&engine).drop_topics(deleted));
        }
        if !changed.is_empty() {
            let replicas = self.assign(changed);
            engine.membership.reshuffled.send_replace(Instant::now());
            engine.review_coordinators();
            self.tasks.spawn(engine.settle(replicas));
        }
    }

    /// The partitions that are here, or should be.
    fn everything(&self) -> BTreeSet<PartitionId> {
        let (node, store) = (self.engine.settings.node_id, &self.engine.store);
        let followed = self
            .image
            .partitions()
            .filter(|(.., it)| it.replicas.len() > 1 && it.replicas.contains(&node));
        let stored = store.topics().into_iter().flat_map(|topic| store.logs_of(topic));
        followed.map(|(id, ..)| id).chain(stored.map(|log| log.id())).collect()
    }

    /// Returns the replicas that were given a role.
    fn assign(&mut self, partitions: BTreeSet<PartitionId>) -> Vec<Arc<Replica>> {
        let (engine, image) = (Arc::clone(&self.engine), Arc::clone(&self.image));
        let node = engine.settings.node_id;
        let (mut replicas, mut topic) = (Vec::new(), None::<(TopicId, _)>);
        for id in partitions {
            topic.take_if(|(last, _)| *last != id.topic);
            let (_, topic) =
                topic.get_or_insert_with(|| (id.topic, engine.topic_in(&image, id.topic)));
            let placement =
                image.partition(id).map(|(_, it)| it).filter(|it| it.replicas.contains(&node));
            let leader = placement.and_then(|it| it.leader).filter(|&leader| leader != node);
            // A partition that is led here and has never been asked about stays without any state.
            let is_needed = leader.is_some() || engine.store.existing_log(id).is_some();
            let partition =
                topic.as_ref().filter(|_| is_needed).and_then(|it| it.local(id.index).ok());
            if let Some(partition) = &partition {
                partition.replica.wake();
                engine.request_trim(partition);
                replicas.push(Arc::clone(&partition.replica));
            }
            self.follow_leader(
                id,
                leader.zip(partition).map(|(leader, it)| (Source::of(leader, &it), it)),
            );
        }
        replicas
    }

    fn follow_leader(&mut self, id: PartitionId, wanted: Option<(Source, Partition)>) {
        let source = wanted.as_ref().map(|(source, _)| *source);
        let before = match source {
            Some(source) => self.sources.insert(id, source),
            None => self.sources.remove(&id),
        };
        if let Some(old) = before.filter(|_| before != source) {
            let running = self.fetchers.get_mut(&old).expect("every source has its fetcher");
            running.partitions -= 1;
            let _ = running.orders.send(Order::Drop(id));
            if running.partitions == 0 {
                running.task.abort();
                self.fetchers.remove(&old);
            }
        }
        let Some((source, partition)) = wanted else { return };
        let running = self.fetchers.entry(source).or_insert_with(|| {
            let (orders, inbox) = mpsc::unbounded_channel();
            let task =
                self.tasks.spawn(Fetcher::new(Arc::clone(&self.engine), source, inbox).run());
            Running { orders, task, partitions: 0 }
        });
        running.partitions += usize::from(before != Some(source));
        let _ = running.orders.send(Order::Follow(partition));
    }

    fn count_changes(&self, before: Option<&Topic>, topic: &Topic) {
        let (node, counts) = (Some(self.engine.settings.node_id), &self.engine.membership.counts);
        for (index, now) in
            topic.partitions_changed_since(before).filter(|(_, it)| it.leader == node)
        {
            let Some(was) = before.and_then(|before| before.partition(index)) else { continue };
            counts.takeovers.fetch_add((was.leader != node).into(), Relaxed);
            counts.shrinks.fetch_add((now.in_sync.len() < was.in_sync.len()).into(), Relaxed);
            counts.expansions.fetch_add((now.in_sync.len() > was.in_sync.len()).into(), Relaxed);
        }
    }
}

impl Engine {
    /// Does the part of a change of roles that may wait for the disk.
    async fn settle(self: Arc<Self>, replicas: Vec<Arc<Replica>>) {
        let store = Arc::clone(&self.store);
        let settle = move || {
            replicas.iter().for_each(|replica| replica.enter().review());
            let is_stray = |replica: &Replica| {
                matches!(*replica.role(), Role::None)
                    && replica.log.bounds().ok() != Some(Bounds::default())
            };
            // They are in order of id, as gates are always taken.
            let strays = replicas.iter().filter(|it| is_stray(it)).map(|it| (it, it.enter()));
            let (cuts, _gates): (Vec<_>, Vec<_>) = strays
                .filter(|(replica, _)| is_stray(replica))
                .map(|(replica, gate)| {
                    ((Arc::clone(&replica.log), Cut::RestartAt(Offset::ZERO)), gate)
                })
                .unzip();
            if !cuts.is_empty() {
                tracing::info!(
                    partitions = cuts.len(),
                    "removing replicas that have moved elsewhere"
                );
                let failure = store.cut(&cuts, now_ms()).into_iter().find_map(Result::err);
                failure.inspect(|error| tracing::warn!("cannot remove a replica: {error}"));
            }
        };
        self.pool.run(settle).await;
    }

    async fn drop_topics(self: Arc<Self>, topics: Vec<TopicId>) {
        let engine = Arc::clone(&self);
        let drop_topic = move |id| {
            engine.store.delete_topic(id, now_ms());
            engine.topics.remove(id).iter().for_each(|replica| replica.wake());
        };
        self.pool.run(move || topics.into_iter().for_each(drop_topic)).await;
    }
}
