//! Keeps the ledger up to date, tells the other brokers, and evicts. It works only for namespaces that
//! have a disk quota, and only when something in them has changed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_metadata::settings::QuotaAction;
use klamm_metadata::{Image, Namespace, Space, Topic};
use klamm_protocol::{NodeId, TopicId};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ledger::{Ledger, Report, Victim};
use crate::cluster::peers::Call;
use crate::{Engine, PartitionError};

/// The least time between two measurements, and so about how old another broker's figure can be.
const INTERVAL: Duration = Duration::from_millis(250);
const PEER_PATIENCE: Duration = Duration::from_secs(1);
/// The most segments that a broker offers for eviction at a time, in one namespace.
const MAX_VICTIMS: usize = 256;

#[derive(Default)]
pub(crate) struct DiskQuotas {
    state: Mutex<State>,
    wakeup: Notify,
}

#[derive(Default)]
struct State {
    ledger: Ledger,
    /// What is stored here may have changed.
    to_measure: HashSet<Namespace>,
    /// What is stored elsewhere has.
    to_review: HashSet<Namespace>,
}

impl DiskQuotas {
    fn note(&self, change: impl FnOnce(&mut State) -> bool) {
        if change(&mut self.state.lock()) {
            self.wakeup.notify_one();
        }
    }

    fn remeasure(&self, namespace: &Namespace) {
        self.note(|state| state.to_measure.insert(namespace.clone()));
    }

    pub(crate) fn appended(&self, namespace: &Namespace, bytes: u64) {
        self.note(|state| {
            state.ledger.add(namespace, bytes);
            state.to_measure.insert(namespace.clone())
        });
    }

    pub(crate) fn receive(&self, node: NodeId, reports: Vec<Report>) {
        self.note(|state| {
            for report in reports {
                state.to_review.insert(report.namespace.clone());
                state.ledger.enter(node, report, 0);
            }
            true
        });
    }
}

fn metered<'a>(image: &'a Image, namespace: &Namespace) -> Option<&'a Arc<Space>> {
    let space = image.tenancy().space(namespace);
    space.filter(|space| space.limits.bytes.or(space.tenant_limits.bytes).is_some())
}

impl Engine {
    /// With every replica counted. `None` for a namespace that is under no disk quota.
    pub fn stored_bytes(&self, namespace: &Namespace) -> Option<u64> {
        metered(&self.image(), namespace)
            .map(|_| self.disk_quotas.state.lock().ledger.total(namespace))
    }

    pub(crate) fn check_room(&self, namespace: &Namespace) -> Result<(), PartitionError> {
        let image = self.image();
        let verdict =
            |space: &Arc<_>| self.disk_quotas.state.lock().ledger.verdict(namespace, space);
        match metered(&image, namespace).and_then(verdict) {
            None => Ok(()),
            Some(action) => Err(PartitionError::OverQuota { holds: action != QuotaAction::Refuse }),
        }
    }

    /// Some of the topic's records may have gone.
    pub(crate) fn note_shrinking(&self, topic: TopicId) {
        let image = self.image();
        let namespace = image.topic_by_id(topic).map(|topic| topic.name.namespace());
        namespace
            .filter(|it| metered(&image, it).is_some())
            .inspect(|it| self.disk_quotas.remeasure(it));
    }

    /// Returns the work that goes on, once what is stored here has been counted.
    pub(crate) async fn start_disk_quotas(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let mut keeper =
            Keeper { engine: Arc::clone(self), image: Arc::default(), behind: BTreeSet::new() };
        keeper.follow(self.image());
        keeper.measure().await;
        keeper.run()
    }

    /// This may wait for the disk.
    fn measure_share(&self, image: &Arc<Image>, namespace: Namespace) -> Option<Report> {
        let space = metered(image, &namespace)?;
        let (mut layout, mut bytes, mut oldest) = (0u64, 0, Vec::new());
        let counts = |topic: &&Arc<Topic>| !topic.name.is_internal() && !topic.is_in_memory();
        for topic in image.topics_in(&namespace).filter(counts) {
            layout = layout.wrapping_add(fingerprint(topic));
            let deletes =
                || self.topic_in(image, topic.id).is_some_and(|it| it.settings.cleanup.delete);
            let is_evictable = space.limits.action == QuotaAction::Evict && deletes();
            for log in self.store.logs_of(topic.id) {
                let (partition, node) = (log.id(), Some(self.settings.node_id));
                let placement = topic.partition(partition.index).filter(|it| it.leader == node);
                let Some(copies) = placement.map(|it| it.target().len() as u64) else { continue };
                bytes += copies * log.bounds().map_or(0, |bounds| bounds.bytes);
                // Producers' clocks go backwards, and a log can only lose its start.
                let mut newest_ms = i64::MIN;
                for segment in log.oldest_segments(if is_evictable { MAX_VICTIMS } else { 0 }) {
                    newest_ms = newest_ms.max(segment.newest_ms);
                    let (end, bytes) = (segment.end, copies * segment.bytes);
                    oldest.extend((bytes > 0).then_some(Victim {
                        newest_ms,
                        partition,
                        end,
                        bytes,
                    }));
                }
            }
        }
        oldest.sort_unstable();
        oldest.truncate(MAX_VICTIMS);
        Some(Report { namespace, namespace_id: space.id, layout, bytes, oldest })
    }

    /// A segment that is not committed yet stays for now. This may wait for the disk.
    fn evict(&self, victim: Victim) {
        if let Ok(partition) = self.partition(victim.partition)
            && partition.replica.log.delete_before(victim.end).is_ok()
        {
            tracing::info!(partition = %victim.partition, before = %victim.end, "evicted records for klamm.quota.bytes");
            partition.replica.wake();
        }
        self.note_shrinking(victim.partition.topic);
    }
}

/// The same on every node for the same leaders. Ids are random, so this needs little mixing.
fn fingerprint(topic: &Topic) -> u64 {
    topic.partitions().fold(topic.id.uuid().as_u64_pair().1, |hash, (_, partition)| {
        let leader = NodeId::or_minus_one(partition.leader) as u64;
        (hash ^ leader ^ (partition.target().len() as u64) << 32).wrapping_mul(0x100_0000_01b3)
    })
}

struct Keeper {
    engine: Arc<Engine>,
    /// The last one that was acted on.
    image: Arc<Image>,
    /// The brokers that may have missed a report, and need them all.
    behind: BTreeSet<NodeId>,
}

impl Keeper {
    async fn run(mut self) {
        let engine = Arc::clone(&self.engine);
        let mut images = engine.quorum.watch();
        loop {
            self.follow(engine.image());
            let reports = self.measure().await;
            let has_measured = !reports.is_empty();
            self.evict().await;
            self.tell(reports).await;
            if has_measured || !self.behind.is_empty() {
                tokio::time::sleep(INTERVAL).await;
            }
            if self.behind.is_empty() {
                tokio::select! {
                    Ok(()) = images.changed() => {}
                    () = engine.disk_quotas.wakeup.notified() => {}
                }
            }
        }
    }

    fn follow(&mut self, image: Arc<Image>) {
        let last = std::mem::replace(&mut self.image, Arc::clone(&image));
        let (tenancy, mut state) = (image.tenancy(), self.engine.disk_quotas.state.lock());
        if !image.brokers().eq(last.brokers()) {
            let live = image.brokers().filter(|it| !it.is_fenced()).map(|it| it.id);
            self.behind = live.collect();
            // This broker's own share counts from before it is let in.
            self.behind.insert(self.engine.settings.node_id);
            state.ledger.set_live(self.behind.clone());
        }
        for namespace in tenancy.changed_since(last.tenancy()) {
            let id = |image: &Image| image.tenancy().space(namespace).map(|space| space.id);
            id(&last)
                .filter(|&old| Some(old) != id(&image))
                .inspect(|&old| state.ledger.close(namespace, old));
        }
        let topics = image.topics_changed_since(&last).filter_map(|(before, now)| before.or(now));
        let changed =
            topics.map(|it| it.name.namespace()).chain(tenancy.changed_since(last.tenancy()));
        state.to_measure.extend(changed.filter(|it| metered(&image, it).is_some()).cloned());
    }

    async fn measure(&self) -> Vec<Report> {
        let (engine, image) = (Arc::clone(&self.engine), Arc::clone(&self.image));
        let due = std::mem::take(&mut engine.disk_quotas.state.lock().to_measure);
        if due.is_empty() {
            return Vec::new();
        }
        let measure = move |namespace: Namespace| {
            let covers = engine.disk_quotas.state.lock().ledger.unmeasured(&namespace);
            let report = engine.measure_share(&image, namespace)?;
            let mut state = engine.disk_quotas.state.lock();
            state.to_review.insert(report.namespace.clone());
            state.ledger.enter(engine.settings.node_id, report.clone(), covers);
            Some(report)
        };
        self.engine.pool.run(move || due.into_iter().filter_map(measure).collect()).await
    }

    async fn evict(&self) {
        let (engine, tenancy) = (Arc::clone(&self.engine), self.image.tenancy());
        let victims: BTreeSet<_> = {
            let mut state = engine.disk_quotas.state.lock();
            let due = std::mem::take(&mut state.to_review);
            let node = engine.settings.node_id;
            due.iter()
                .flat_map(|namespace| state.ledger.victims(node, namespace, tenancy))
                .collect()
        };
        if !victims.is_empty() {
            self.engine.pool.run(move || victims.into_iter().for_each(|it| engine.evict(it))).await;
        }
    }

    async fn tell(&mut self, news: Vec<Report>) {
        let (engine, me) = (&self.engine, self.engine.settings.node_id);
        let all = (!self.behind.is_empty())
            .then(|| engine.disk_quotas.state.lock().ledger.reports_of(me));
        let others = self.image.brokers().filter(|it| !it.is_fenced() && it.id != me);
        let calls = others.filter_map(|broker| {
            let reports =
                all.as_ref().filter(|_| self.behind.contains(&broker.id)).unwrap_or(&news);
            let (node, call) =
                (broker.id, (!reports.is_empty()).then(|| Call::Report(me, reports.clone()))?);
            Some(async move {
                let reply = tokio::time::timeout(PEER_PATIENCE, engine.call_peer(node, call)).await;
                reply.ok().flatten().is_none().then_some(node)
            })
        });
        let calls: Vec<_> = calls.collect();
        self.behind = join_all(calls).await.into_iter().flatten().collect();
    }
}
