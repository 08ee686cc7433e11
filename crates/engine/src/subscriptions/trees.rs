//! Carries the news of tuple trees to the leaders of their roots: that a record has been added, before
//! its producer is answered, and that it has ended, once that is stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_coordinator::queue::{Anchor, Ending, Queue, Tiding, Word};
use klamm_coordinator::{Claim, Text};
use klamm_metadata::settings::{GroupConfig, NodeSettings};
use klamm_metadata::{GroupName, Image, Namespace, Topic};
use klamm_protocol::batch::{CheckedBatch, Record, RootName};
use klamm_protocol::{Offset, OpenTree, OpenTrees, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::Subscription;
use super::feed::Feed;
use crate::cluster::peers::{Call, Reply};
use crate::groups::{CursorAct, CursorAsk};
use crate::{Engine, Partition, PartitionError, Written};

/// News that does not get through is dropped in the end, and its tree then times out.
const TRIES: u32 = 5;
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// What some roots of one partition are to hear of the records in another.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tidings {
    route: Route,
    all: Vec<Tiding>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Route {
    root_group: Text,
    root_partition: PartitionId,
    group: Text,
    partition: PartitionId,
}

impl Route {
    fn group_name(&self, image: &Image) -> Option<GroupName> {
        let namespace = image.topic_by_id(self.root_partition.topic)?.name.namespace().clone();
        Some(GroupName { namespace, name: self.root_group.clone() })
    }
}

/// Gathers tidings by their route. There are few routes, and neighbours mostly share theirs.
#[derive(Default)]
pub(super) struct Outbox {
    all: Vec<Tidings>,
    places: HashMap<(PartitionId, PartitionId), Vec<usize>>,
}

impl Outbox {
    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(super) fn add_endings(
        &mut self,
        group: &Text,
        partition: PartitionId,
        endings: Vec<Ending>,
    ) {
        for Ending { anchors, offset, word } in endings {
            anchors.iter().for_each(|anchor| self.add(anchor, (group, partition, offset), word));
        }
    }

    fn add(
        &mut self,
        anchor: &Anchor,
        (group, partition, offset): (&Text, PartitionId, Offset),
        word: Word,
    ) {
        let tiding = Tiding { root: anchor.offset, attempt: anchor.attempt, offset, word };
        let fits = |Tidings { route, .. }: &Tidings| {
            (route.root_partition, route.partition) == (anchor.partition, partition)
                && (&route.root_group, &route.group) == (&anchor.group, group)
        };
        if let Some(last) = self.all.last_mut().filter(|last| fits(last)) {
            return last.all.push(tiding);
        }
        let places = self.places.entry((anchor.partition, partition)).or_default();
        if let Some(&place) = places.iter().find(|&&place| fits(&self.all[place])) {
            return self.all[place].all.push(tiding);
        }
        places.push(self.all.len());
        let (root_group, root_partition) = (anchor.group.clone(), anchor.partition);
        let route = Route { root_group, root_partition, group: group.clone(), partition };
        self.all.push(Tidings { route, all: vec![tiding] });
    }
}

/// Finds the trees that the records of one topic belong to.
pub(super) struct Lineage {
    image: Arc<Image>,
    node: Arc<NodeSettings>,
    namespace: Namespace,
    topic: Arc<str>,
    /// By the root's group: the groups that are its stages in this topic.
    stages: HashMap<Text, Vec<Text>>,
    last_root: Option<Arc<Topic>>,
}

impl Lineage {
    pub(super) fn new(engine: &Engine, namespace: &Namespace, partition: &Partition) -> Self {
        Self {
            image: engine.image(),
            node: Arc::clone(&engine.settings),
            namespace: namespace.clone(),
            topic: Arc::clone(&partition.topic_name),
            stages: HashMap::new(),
            last_root: None,
        }
    }

    /// The attempts that wait for `group` to accept the record.
    pub(super) fn anchors(&mut self, record: &Record<'_>, group: &str) -> Option<Arc<[Anchor]>> {
        let mut waiting = |root| {
            let (anchor, groups) = self.resolve(root)?;
            groups.iter().any(|it| **it == *group).then_some(anchor)
        };
        let anchors: Vec<_> = record.roots().filter_map(|root| waiting(root?)).collect();
        (!anchors.is_empty()).then(|| anchors.into())
    }

    /// With the groups that it waits for. `None` for a root that nobody tracks this far.
    fn resolve(&mut self, root: RootName<'_>) -> Option<(Anchor, &[Text])> {
        if !self.stages.contains_key(root.group) {
            let name = GroupName::new(&self.namespace, root.group);
            let rules = GroupConfig::new(&self.node, &self.image, &name).trees();
            let here =
                rules.into_iter().flat_map(|it| it.stages).filter(|it| it.topic == self.topic);
            self.stages.insert(name.name, here.map(|stage| stage.group).collect());
        }
        let (group, groups) =
            self.stages.get_key_value(root.group).filter(|it| !it.1.is_empty())?;
        if self.last_root.as_ref().is_none_or(|last| last.name.as_str() != root.topic) {
            self.last_root = self.image.topic(&self.namespace, root.topic).cloned();
        }
        let topic = self.last_root.as_ref().filter(|it| it.partition(root.partition).is_some())?;
        let partition = PartitionId { topic: topic.id, index: root.partition };
        Some((
            Anchor { group: group.clone(), partition, offset: root.offset, attempt: root.attempt },
            groups,
        ))
    }
}

impl Engine {
    /// What a producer's batch adds to trees, now that it lies at `base`.
    pub(crate) fn children(
        &self,
        partition: &Partition,
        batch: &CheckedBatch,
        base: Offset,
    ) -> Result<Vec<Tidings>, PartitionError> {
        let (image, id, mut outbox) = (self.image(), partition.id(), Outbox::default());
        let topic = image.topic_by_id(id.topic).ok_or(PartitionError::Unknown)?;
        let mut lineage = Lineage::new(self, topic.name.namespace(), partition);
        for record in batch.records_at(base)?.iter() {
            let record = record?;
            for root in record.roots().flatten() {
                let Some((anchor, groups)) = lineage.resolve(root) else { continue };
                groups
                    .iter()
                    .for_each(|group| outbox.add(&anchor, (group, id, record.offset), Word::Added));
            }
        }
        Ok(outbox.all)
    }

    /// Has the records that derive from roots join their trees. A batch for which that fails gets an
    /// error, on which its producer sends it again.
    pub async fn join_trees(self: &Arc<Self>, results: &mut [Result<Written, PartitionError>]) {
        let written =
            results.iter_mut().enumerate().filter_map(|(at, it)| Some((at, it.as_mut().ok()?)));
        let children =
            written.flat_map(|(at, it)| it.take_children().into_iter().map(move |it| (at, it)));
        let children: Vec<_> = children.collect();
        if !children.is_empty() {
            for (at, _) in self.tell_roots(children).await {
                results[at] = Err(PartitionError::RootAway);
            }
        }
    }

    /// Returns those that did not get through.
    async fn tell_roots<T>(self: &Arc<Self>, all: Vec<(T, Tidings)>) -> Vec<(T, Tidings)> {
        let image = self.image();
        // A root whose topic has gone waits for nothing.
        let all = all
            .into_iter()
            .filter_map(|it| Some((image.partition(it.1.route.root_partition)?.1.leader, it)));
        let (mut by_leader, mut untold) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        all.for_each(|(leader, it)| by_leader.entry(leader).or_default().push(it));
        untold.extend(by_leader.remove(&None).unwrap_or_default());
        let tell = async |(leader, some): (Option<_>, Vec<(T, Tidings)>)| {
            let call = Call::Tell(some.iter().map(|(_, tidings)| tidings.clone()).collect());
            match self.ask(leader?, call).await {
                Some(Reply::Heard(true)) => None,
                _ => Some(some),
            }
        };
        let calls: Vec<_> = by_leader.into_iter().map(tell).collect();
        untold.extend(futures_util::future::join_all(calls).await.into_iter().flatten().flatten());
        untold
    }

    /// False unless no other broker can acknowledge a root without these records.
    pub(crate) async fn hear(self: &Arc<Self>, all: Vec<Tidings>) -> bool {
        let (image, mut unknown) = (self.image(), BTreeSet::new());
        for Tidings { route, all } in &all {
            let hear = || {
                let subscription = self.subscription(&route.group_name(&image)?)?;
                subscription.with(self, |state| {
                    let stage = (&route.group, route.partition);
                    state.change(route.root_partition, |feed, now| feed.queue.hear(stage, all, now))
                })
            };
            if !hear().unwrap_or_else(|| all.iter().all(|it| it.word != Word::Added)) {
                unknown.insert(route);
            }
        }
        if unknown.is_empty() {
            return true;
        }
        // The attempt may be a successor's, or a predecessor's that has yet to learn that it is one.
        let mut is_safe = self.quorum.catch_up().await.is_ok();
        for route in unknown {
            is_safe = is_safe && self.fence_predecessors(route).await.is_some();
        }
        is_safe
    }

    /// `None` unless this broker leads the root, and no earlier leader can store its cursor.
    async fn fence_predecessors(self: &Arc<Self>, route: &Route) -> Option<()> {
        let (partition, group) = (route.root_partition, route.group_name(&self.image())?);
        let leader_epoch = self.partition(partition).ok()?.leader_epoch;
        let has_claim = |it: Arc<Subscription>| {
            it.with(self, |state| state.feeds.get_mut(&partition).is_some_and(Feed::is_still_led))
        };
        if self.subscription(&group).is_some_and(has_claim) {
            return Some(());
        }
        let claim = Claim { leader_epoch, token: fastrand::u64(..), sequence: 0 };
        let fence = CursorAsk { partition, claim, act: CursorAct::Fence };
        self.ask_cursors(&group, &[fence]).await?.pop()?.ok().map(drop)
    }

    /// Leaves out the partitions whose leader does not answer.
    pub async fn open_trees(
        self: &Arc<Self>,
        group: &GroupName,
        partitions: Vec<PartitionId>,
    ) -> HashMap<PartitionId, OpenTrees> {
        let mut all = HashMap::new();
        if GroupConfig::new(&self.settings, &self.image(), group).trees().is_some() {
            let call = |some: &[PartitionId]| Call::Trees(group.clone(), some.to_vec());
            for (ids, reply) in self.ask_leaders(partitions, |id| *id, call).await {
                if let Some(Reply::Trees(trees)) = reply {
                    all.extend(ids.into_iter().zip(trees));
                }
            }
        }
        all
    }

    pub(crate) fn trees_here(
        &self,
        group: &GroupName,
        partitions: &[PartitionId],
    ) -> Vec<OpenTrees> {
        let (image, subscription) = (self.image(), self.subscription(group));
        let describe = |id: &PartitionId| {
            let state = subscription.as_ref()?.state.lock();
            Some(describe(&state.feeds.get(id)?.queue, (id.topic, &group.name), &image))
        };
        partitions.iter().map(|id| describe(id).unwrap_or_default()).collect()
    }
}

fn describe(queue: &Queue, own: (TopicId, &Text), image: &Image) -> OpenTrees {
    let name = |stage: Option<(TopicId, Text)>| {
        let (topic, group) = stage.as_ref().map_or(own, |(topic, group)| (*topic, group));
        format!("{}:{group}", image.topic_by_id(topic).map_or("", |it| it.name.as_str()))
    };
    let (mut all, mut stages): (Vec<_>, BTreeMap<_, (u64, u64)>) =
        (queue.view_trees().collect(), BTreeMap::new());
    for (stage, records) in all.iter().flat_map(|tree| &tree.waits_for) {
        let waiting = stages.entry(stage.clone()).or_default();
        *waiting = (waiting.0 + 1, waiting.1 + records);
    }
    all.sort_unstable_by_key(|tree| (tree.began, tree.offset));
    let (count, now) = (all.len() as u64, Instant::now());
    let oldest = all.into_iter().take(OpenTrees::OLDEST_SHOWN).map(|tree| OpenTree {
        offset: tree.offset.get(),
        attempt: tree.attempt,
        age_ms: (now - tree.began).as_millis() as u64,
        waits_for: tree
            .waits_for
            .into_iter()
            .map(|(stage, records)| (name(stage), records))
            .collect(),
    });
    let stages = stages.into_iter().map(|(stage, waiting)| (name(stage), waiting)).collect();
    OpenTrees { count, stages, oldest: oldest.collect() }
}

impl Subscription {
    pub(super) async fn send_endings(&self, engine: &Arc<Engine>) {
        let outbox = self.with(engine, |state| std::mem::take(&mut state.outbox));
        let untold = engine.tell_roots(outbox.all.into_iter().map(|it| ((), it)).collect()).await;
        if untold.is_empty() {
            return;
        }
        // The news for other leaders must not wait behind these.
        let engine = Arc::clone(engine);
        engine.clone().groups.spawn(async move {
            let mut untold = untold;
            for attempt in 1..TRIES {
                tokio::time::sleep(RETRY_AFTER * attempt).await;
                untold = engine.tell_roots(untold).await;
            }
        });
    }
}
