//! The cluster at one moment. A clone costs nothing, and a change costs its own size.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use imbl::ordmap::DiffItem;
use imbl::{OrdMap, OrdSet, Vector};
use klamm_protocol::{LeaderEpoch, NodeId, PartitionId, ProducerId, TopicId};

use crate::topic::size_bytes;
use crate::{
    Broker, ClusterFormat, Feature, GroupName, Mirror, Namespace, Overrides, Partition, Record,
    Tenancy, Topic, TopicName,
};

const REMEMBERED_DELETIONS: usize = 10_000;
const MIN_IN_SYNC: &str = "min.insync.replicas";
const UNCLEAN: &str = "unclean.leader.election.enable";
/// The settings of topics that the controller goes by.
pub(crate) const ELECTION_KEYS: [&str; 2] = [MIN_IN_SYNC, UNCLEAN];

pub(crate) static NO_OVERRIDES: Overrides = Overrides::new();

/// The broker settings that were chosen at run time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BrokerOverrides(BTreeMap<Option<NodeId>, Overrides>);

impl BrokerOverrides {
    /// Those of one broker, or with no node the cluster's defaults.
    pub fn of(&self, node: Option<NodeId>) -> &Overrides {
        self.0.get(&node).unwrap_or(&NO_OVERRIDES)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Names {
    topics: OrdMap<Arc<str>, Arc<Topic>>,
    /// The names that hold a '.', by collision key. Any other name is its own key.
    dotted: OrdMap<String, Arc<str>>,
    /// Those of internal topics do not count.
    partitions: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    version: u64,
    cluster_id: Option<Arc<str>>,
    format: ClusterFormat,
    brokers: OrdMap<NodeId, Arc<Broker>>,
    broker_overrides: Arc<BrokerOverrides>,
    group_overrides: OrdMap<GroupName, Overrides>,
    features: OrdMap<Feature, i16>,
    next_producer_id: ProducerId,
    backup_holds: Arc<BTreeMap<u64, i64>>,
    topics: OrdMap<TopicId, Arc<Topic>>,
    namespaces: OrdMap<Namespace, Names>,
    tenancy: Arc<Tenancy>,
    partition_count: usize,
    /// The size of all topics' own settings.
    override_bytes: usize,
    deleted: OrdSet<TopicId>,
    /// The same ids, oldest first.
    deletions: Vector<TopicId>,
}

impl Image {
    /// Rises with every change, and means the same on every node.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Empty only until the quorum has formed.
    pub fn cluster_id(&self) -> &str {
        self.cluster_id.as_deref().unwrap_or_default()
    }

    /// The newest in which a node may store anything. Every node has it.
    pub fn format(&self) -> ClusterFormat {
        self.format
    }

    pub fn broker(&self, id: NodeId) -> Option<&Arc<Broker>> {
        self.brokers.get(&id)
    }

    pub fn is_active(&self, id: NodeId) -> bool {
        self.broker(id).is_some_and(|broker| broker.is_active())
    }

    /// Fenced ones too.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Arc<Broker>> {
        self.brokers.values()
    }

    /// The same pointer until one of them changes.
    pub fn broker_overrides(&self) -> &Arc<BrokerOverrides> {
        &self.broker_overrides
    }

    /// The same pointer until anything in it changes.
    pub fn tenancy(&self) -> &Arc<Tenancy> {
        &self.tenancy
    }

    /// What a topic of this name gets from its namespace and tenant. Internal topics get nothing.
    pub(crate) fn inherited(&self, topic: &TopicName) -> Option<&Arc<Overrides>> {
        self.tenancy.space(topic.namespace())?.inherited.as_ref().filter(|_| !topic.is_internal())
    }

    pub fn group_overrides(&self, group: &GroupName) -> &Overrides {
        self.group_overrides.get(group).unwrap_or(&NO_OVERRIDES)
    }

    /// The groups that have settings of their own, whether or not they exist.
    pub fn configured_groups(&self) -> impl ExactSizeIterator<Item = &GroupName> {
        self.group_overrides.keys()
    }

    pub fn feature(&self, feature: Feature) -> i16 {
        *self.features.get(&feature).unwrap_or(feature.levels().end())
    }

    /// The same pointer until the topic changes.
    pub fn topic(&self, namespace: &Namespace, name: &str) -> Option<&Arc<Topic>> {
        self.namespaces.get(namespace)?.topics.get(name)
    }

    /// Finds a topic of any namespace. For an id that a client sent, use [`Self::topic_by_id_in`].
    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topic_by_id_in(&self, namespace: &Namespace, id: TopicId) -> Option<&Arc<Topic>> {
        self.topic_by_id(id).filter(|topic| topic.name.namespace() == namespace)
    }

    /// One namespace's topics, in order of name.
    pub fn topics_in(&self, namespace: &Namespace) -> impl Iterator<Item = &Arc<Topic>> + use<'_> {
        self.namespaces.get(namespace).into_iter().flat_map(|names| names.topics.values())
    }

    /// The topics that a link has mirrored, open ones too.
    pub fn mirrors(
        &self,
        namespace: &Namespace,
        link: u64,
    ) -> impl Iterator<Item = (&Topic, &Mirror)> + use<'_> {
        let mirrors =
            self.topics_in(namespace).filter_map(|it| Some((&**it, it.mirror.as_deref()?)));
        mirrors.filter(move |(_, mirror)| mirror.link == link)
    }

    /// Those from a name on.
    pub fn topics_from<'a>(
        &'a self,
        namespace: &Namespace,
        first: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Topic>> + use<'a> {
        let later =
            move |names: &'a Names| names.topics.range::<_, str>((Included(first), Unbounded));
        self.namespaces.get(namespace).into_iter().flat_map(later).map(|(_, topic)| topic)
    }

    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    /// The namespaces that have a topic.
    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.namespaces.keys()
    }

    pub fn partition(&self, id: PartitionId) -> Option<(&Topic, &Partition)> {
        let topic = self.topic_by_id(id.topic)?;
        Some((topic, topic.partition(id.index)?))
    }

    /// Every partition of every topic.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Topic, &Partition)> {
        self.topics().flat_map(|topic| {
            let id = |index| PartitionId { topic: topic.id, index };
            topic.partitions().map(move |(index, partition)| (id(index), &**topic, partition))
        })
    }

    /// Without those of internal topics.
    pub fn partition_count_in(&self, namespace: &Namespace) -> usize {
        self.namespaces.get(namespace).map_or(0, |names| names.partitions)
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// Whether this is one of the last 10,000 topics to be deleted. Unlike a topic's mere absence,
    /// which an old copy of the metadata would explain too, this is proof that its files may go.
    pub fn was_deleted(&self, id: TopicId) -> bool {
        self.deleted.contains(&id)
    }

    /// Changes with every deletion of a topic.
    pub fn last_deletion(&self) -> Option<TopicId> {
        self.deletions.back().copied()
    }

    pub fn leader_epoch(&self, partition: &Partition) -> LeaderEpoch {
        partition.elected_epoch
            + (self.incarnation(partition.leader) - partition.elected_incarnation)
    }

    pub(crate) fn incarnation(&self, broker: Option<NodeId>) -> u32 {
        broker.and_then(|id| self.broker(id)).map_or(0, |broker| broker.incarnation)
    }

    /// With fewer replicas in sync, nothing is committed. As in Kafka 4, it is never more than the
    /// partition has.
    pub fn min_in_sync(&self, topic: &Topic, partition: &Partition) -> usize {
        self.wanted_in_sync(topic, partition).min(partition.original().len())
    }

    pub(crate) fn wanted_in_sync(&self, topic: &Topic, partition: &Partition) -> usize {
        self.rule(topic, partition, MIN_IN_SYNC).and_then(|it| it.parse().ok()).unwrap_or(1)
    }

    pub(crate) fn allows_unclean_election(&self, topic: &Topic, partition: &Partition) -> bool {
        self.rule(topic, partition, UNCLEAN) == Some("true")
    }

    /// A setting as it is on the partition's leader, so that controller and leader agree on it.
    fn rule<'a>(&'a self, topic: &'a Topic, partition: &Partition, key: &str) -> Option<&'a str> {
        let node = partition.leader.unwrap_or(partition.replicas[0]);
        let file = self.broker(node).map_or(&NO_OVERRIDES, |broker| &broker.defaults);
        let dynamic = &self.broker_overrides;
        let inherited = topic.inherited.as_deref().unwrap_or(&NO_OVERRIDES);
        let layers = [&topic.overrides, inherited, dynamic.of(Some(node)), dynamic.of(None), file];
        layers.into_iter().find_map(|layer| layer.get(key)).map(String::as_str)
    }

    /// Each topic that differs from `earlier`, as it was and as it is: `(Some, None)` is a deletion.
    /// The two images share what did not change, so this costs only what did.
    pub fn topics_changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = (Option<&'a Arc<Topic>>, Option<&'a Arc<Topic>>)> {
        earlier.topics.diff(&self.topics).map(|item| match item {
            DiffItem::Add(_, now) => (None, Some(now)),
            DiffItem::Update { old: (_, before), new: (_, now) } => (Some(before), Some(now)),
            DiffItem::Remove(_, before) => (Some(before), None),
        })
    }

    pub(crate) fn override_bytes(&self) -> usize {
        self.override_bytes + self.tenancy.override_bytes()
    }

    /// Whether a backup needs the records that compaction or their acknowledgement would remove.
    pub fn is_held_for_backup(&self, now_ms: i64) -> bool {
        self.backup_holds.values().any(|&until_ms| until_ms > now_ms)
    }

    pub(crate) fn backup_holds(&self) -> &BTreeMap<u64, i64> {
        &self.backup_holds
    }

    pub fn next_producer_id(&self) -> ProducerId {
        self.next_producer_id
    }

    /// Another topic whose name differs from `name` only in '.' and '_'.
    pub fn colliding_topic(&self, name: &TopicName) -> Option<&str> {
        let names = self.namespaces.get(name.namespace())?;
        let key = name.collision_key();
        let plain = names.topics.get(key.as_str()).map(|topic| topic.name.as_str());
        plain.or_else(|| names.dotted.get(&key).map(|name| &**name))
    }

    /// Applies the records of one log entry.
    pub fn apply<'a>(&mut self, version: u64, records: impl IntoIterator<Item = &'a Record>) {
        self.version = version;
        for record in records {
            self.apply_one(record);
        }
    }

    pub(crate) fn after(&self, record: &Record) -> Self {
        let mut after = self.clone();
        after.apply_one(record);
        after
    }

    fn apply_one(&mut self, record: &Record) {
        match record {
            Record::ClusterId(id) => self.cluster_id = Some(id.clone()),
            Record::Format(format) => self.format = *format,
            Record::Broker(broker) => drop(self.brokers.insert(broker.id, broker.clone())),
            Record::BrokerOverrides { node, overrides } => {
                let mut all = BrokerOverrides::clone(&self.broker_overrides);
                all.0.insert(*node, overrides.clone());
                self.broker_overrides = Arc::new(all);
            }
            Record::NextProducerId(next) => self.next_producer_id = *next,
            Record::BackupHolds(holds) => self.backup_holds = Arc::new(holds.clone()),
            Record::Topic(topic) => self.put_topic(topic.clone()),
            Record::TopicOverrides { topic, overrides } => {
                self.change_topic(*topic, |topic| topic.overrides = overrides.clone());
            }
            Record::PartitionsAdded { topic, partitions } => {
                self.change_topic(*topic, |topic| topic.extend(partitions));
            }
            Record::PartitionsChanged { topic, partitions } => self.change_topic(*topic, |topic| {
                partitions.iter().for_each(|(index, new)| topic.replace(*index, new.clone()));
            }),
            Record::BrokerRemoved(id) => drop(self.brokers.remove(id)),
            Record::TopicRemoved(id) => self.remove_topic(*id),
            Record::GroupOverrides { group, overrides } => self.configure_group(group, overrides),
            Record::Feature { feature, level } => _ = self.features.insert(*feature, *level),
            Record::Tenant(tenant) => {
                self.tenancy_mut().put_tenant(tenant).iter().for_each(|heir| self.hand_down(heir));
            }
            Record::TenantRemoved(name) => self.tenancy_mut().remove_tenant(name),
            Record::Namespace { namespace, id, overrides } => {
                self.tenancy_mut().put_namespace(namespace, *id, overrides);
                self.hand_down(namespace);
            }
            Record::NamespaceRemoved(namespace) => self.remove_namespace(namespace),
            Record::Acl { namespace, acl, is_present } => {
                self.tenancy_mut().change(namespace, |space| space.set_acl(acl, *is_present));
            }
            Record::User { user, credentials } => {
                self.tenancy_mut()
                    .change(&user.home, |space| space.set_user(&user.name, credentials));
            }
            Record::UsersSeeded => self.tenancy_mut().note_seeding(),
            Record::ClientQuotas { namespace, entity, quotas } => {
                self.tenancy_mut().change(namespace, |space| space.set_quotas(entity, quotas));
            }
            Record::Link { namespace, link } => {
                self.tenancy_mut().set_link(namespace, &link.name, Some(link));
            }
            Record::LinkRemoved { namespace, name } => {
                self.tenancy_mut().set_link(namespace, name, None);
            }
            Record::Mirror { topic, mirror } => {
                self.change_topic(*topic, |topic| topic.mirror = mirror.clone());
            }
            Record::Registry { namespace, revision, edits } => {
                self.tenancy_mut().change(namespace, |space| {
                    Arc::make_mut(&mut space.registry).revise(*revision, edits);
                });
            }
        }
    }

    fn tenancy_mut(&mut self) -> &mut Tenancy {
        Arc::make_mut(&mut self.tenancy)
    }

    /// Gives a namespace's settings to its topics.
    fn hand_down(&mut self, namespace: &Namespace) {
        let topics: Vec<_> = self.topics_in(namespace).cloned().collect();
        topics.into_iter().for_each(|topic| self.put_topic(topic));
    }

    fn remove_namespace(&mut self, namespace: &Namespace) {
        self.tenancy_mut().remove_namespace(namespace);
        let groups = self.group_overrides.range(GroupName::new(namespace, "")..).map(|it| it.0);
        let groups: Vec<_> = groups.take_while(|it| it.namespace == *namespace).cloned().collect();
        groups.iter().for_each(|group| self.configure_group(group, &NO_OVERRIDES));
    }

    fn change_topic(&mut self, id: TopicId, change: impl FnOnce(&mut Topic)) {
        if let Some(topic) = self.topics.get(&id) {
            let mut topic = Topic::clone(topic);
            change(&mut topic);
            self.put_topic(Arc::new(topic));
        }
    }

    fn put_topic(&mut self, mut topic: Arc<Topic>) {
        let inherited = self.inherited(&topic.name);
        if topic.inherited.as_ref() != inherited {
            Arc::make_mut(&mut topic).inherited = inherited.cloned();
        }
        let name = topic.name.shared_str();
        let names = self.namespaces.entry(topic.name.namespace().clone()).or_default();
        if name.contains('.') {
            names.dotted.insert(topic.name.collision_key(), name.clone());
        }
        names.topics.insert(name.clone(), topic.clone());
        names.partitions += counted_partitions(&topic);
        self.partition_count += topic.width();
        self.override_bytes += size_bytes(&topic.overrides);
        if let Some(before) = self.topics.insert(topic.id, topic) {
            self.uncount(&before);
        }
    }

    fn uncount(&mut self, topic: &Topic) {
        if let Some(names) = self.namespaces.get_mut(topic.name.namespace()) {
            names.partitions -= counted_partitions(topic);
        }
        self.partition_count -= topic.width();
        self.override_bytes -= size_bytes(&topic.overrides);
    }

    fn remember_deletion(&mut self, id: TopicId) {
        self.deleted.insert(id);
        self.deletions.push_back(id);
        if self.deletions.len() > REMEMBERED_DELETIONS
            && let Some(oldest) = self.deletions.pop_front()
        {
            self.deleted.remove(&oldest);
        }
    }

    fn configure_group(&mut self, group: &GroupName, overrides: &Overrides) {
        let before = match overrides.is_empty() {
            true => self.group_overrides.remove(group),
            false => self.group_overrides.insert(group.clone(), overrides.clone()),
        };
        self.override_bytes += size_bytes(overrides);
        self.override_bytes -= before.as_ref().map_or(0, size_bytes);
    }

    fn remove_topic(&mut self, id: TopicId) {
        self.remember_deletion(id);
        let Some(topic) = self.topics.remove(&id) else {
            return;
        };
        self.uncount(&topic);
        if let Some(names) = self.namespaces.get_mut(topic.name.namespace()) {
            names.topics.remove(topic.name.as_str());
            names.dotted.remove(&topic.name.collision_key());
            if names.topics.is_empty() {
                self.namespaces.remove(topic.name.namespace());
            }
        }
    }

    /// Records that rebuild everything but the namespaces and the topics.
    pub fn cluster_records(&self) -> impl Iterator<Item = Record> {
        let overrides = self.broker_overrides.0.clone().into_iter();
        let groups = self.group_overrides.clone().into_iter();
        (self.cluster_id.clone().map(Record::ClusterId).into_iter())
            .chain([Record::Format(self.format)])
            .chain(self.brokers().cloned().map(Record::Broker))
            .chain(overrides.map(|(node, overrides)| Record::BrokerOverrides { node, overrides }))
            .chain(groups.map(|(group, overrides)| Record::GroupOverrides { group, overrides }))
            .chain(
                self.features.iter().map(|(&feature, &level)| Record::Feature { feature, level }),
            )
            .chain(self.tenancy.records())
            .chain([Record::NextProducerId(self.next_producer_id)])
            .chain([Record::BackupHolds(self.backup_holds().clone())])
            .chain(self.deletions.iter().copied().map(Record::TopicRemoved))
    }

    /// Records that rebuild the whole image.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        let spaces = self.tenancy.spaces().flat_map(|(name, space)| {
            space.records(name).into_iter().chain(space.schema_records(name, |_| true))
        });
        self.cluster_records().chain(spaces).chain(self.topics().cloned().map(Record::Topic))
    }
}

fn counted_partitions(topic: &Topic) -> usize {
    if topic.name.is_internal() { 0 } else { topic.width() }
}
