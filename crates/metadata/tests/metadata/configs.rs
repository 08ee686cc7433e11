use klamm_metadata::ConfigChange::{Append, Delete, Set, Subtract};
use klamm_metadata::settings::{Durability, Layers, Scope, Source};
use klamm_metadata::*;

use crate::{Cluster, load, spread};

fn with_topic() -> (Cluster, ConfigResource) {
    let mut cluster = Cluster::with_brokers(&[1]);
    let topic = cluster.create("t", spread(1)).unwrap();
    (cluster, ConfigResource::Topic(topic.id))
}

impl Cluster {
    pub(crate) fn alter(
        &mut self,
        resource: ConfigResource,
        key: &str,
        change: ConfigChange,
    ) -> Result<Outcome, Refusal> {
        self.run(Command::AlterConfigs {
            resource,
            changes: vec![(key.into(), change)],
            replace: false,
        })
    }

    fn settings(&self, node: &NodeSettings) -> TopicSettings {
        TopicSettings::resolve(node, &self.image, self.topic("t"))
    }
}

#[test]
fn each_layer_yields_to_the_one_above_it() {
    let (mut cluster, topic) = with_topic();
    let retention =
        |cluster: &Cluster, properties| cluster.settings(&load(properties).unwrap().0).retention_ms;
    assert_eq!(retention(&cluster, ""), Some(604_800_000));
    assert_eq!(retention(&cluster, "log.retention.hours=-1"), None);
    assert_eq!(retention(&cluster, "log.retention.hours=2"), Some(7_200_000));
    let file = "log.retention.hours=2\nlog.retention.minutes=1";
    assert_eq!(retention(&cluster, file), Some(60_000));

    let this_broker = ConfigResource::Broker(klamm_protocol::NodeId::new(1));
    for (resource, key, ms) in [
        (ConfigResource::Broker(None), "log.retention.ms", 3),
        (this_broker, "log.retention.ms", 2),
        (topic, "retention.ms", 1),
    ] {
        cluster.alter(resource, key, Set(ms.to_string())).unwrap();
        assert_eq!(retention(&cluster, file), Some(ms));
    }
}

#[test]
fn a_value_is_the_topics_own_exactly_when_somebody_set_it() {
    let (mut cluster, topic) = with_topic();
    cluster.alter(topic.clone(), "cleanup.policy", Set(" delete ".into())).unwrap();
    let node = NodeSettings::default();
    let described =
        Layers::new(&node, &cluster.image).describe(Scope::Topic, &cluster.topic("t").overrides);
    let own: Vec<_> = described.filter(|config| config.source == Source::Own).collect();
    assert_eq!(own.len(), 1);
    assert_eq!((own[0].setting.name, own[0].value.as_deref()), ("cleanup.policy", Some("delete")));
}

#[test]
fn lists_are_edited_starting_from_their_default() {
    let (mut cluster, topic) = with_topic();
    cluster.alter(topic.clone(), "cleanup.policy", Append("compact,delete".into())).unwrap();
    assert_eq!(cluster.topic("t").overrides["cleanup.policy"], "delete,compact");
    cluster.alter(topic.clone(), "cleanup.policy", Subtract("delete".into())).unwrap();
    assert_eq!(cluster.topic("t").overrides["cleanup.policy"], "compact");
    assert!(cluster.alter(topic.clone(), "retention.ms", Append("1".into())).is_err());
    cluster.alter(topic.clone(), "never.heard.of", Delete).unwrap();
}

#[test]
fn bad_keys_and_values_change_nothing() {
    let (mut cluster, topic) = with_topic();
    cluster.alter(topic.clone(), "max.compaction.lag.ms", Set("5".into())).unwrap();
    let before = cluster.image.clone();
    for (key, value) in [
        ("retention.sm", "1"),
        ("retention.ms", "-2"),
        ("cleanup.policy", "compact,shred"),
        ("min.cleanable.dirty.ratio", "NaN"),
        ("min.compaction.lag.ms", "6"),
        ("remote.storage.enable", "true"),
    ] {
        let refusal = cluster.alter(topic.clone(), key, Set(value.into())).unwrap_err();
        assert!(
            matches!(&refusal, Refusal::InvalidConfig(text) if text.contains(key)),
            "{refusal}"
        );
    }
    let refusal = cluster.alter(ConfigResource::Broker(None), "log.dirs", Set("/x".into()));
    assert_eq!(refusal, Err(Refusal::StaticConfig("log.dirs".into())));
    assert_eq!(cluster.image, before);
}

#[test]
fn flushing_every_message_means_sync() {
    let (mut cluster, topic) = with_topic();
    let (node, _) = load("klamm.durability=os").unwrap();
    assert_eq!(cluster.settings(&node).durability, Durability::Os);
    cluster.alter(topic.clone(), "flush.messages", Set("1".into())).unwrap();
    assert_eq!(cluster.settings(&node).durability, Durability::Sync);
}

#[test]
fn the_configs_of_all_topics_together_are_bounded() {
    let (mut cluster, topic) = with_topic();
    let mut bulky = Topic::clone(cluster.topic("t"));
    bulky.id = klamm_protocol::TopicId::random();
    bulky.name = TopicName::new(&Namespace::public_default(), "bulky").unwrap();
    bulky.overrides.insert(String::new(), " ".repeat(128 << 20));
    let id = bulky.id;
    cluster.image.apply(9, [&Record::Topic(bulky.into())]);

    let refusal = cluster.alter(topic.clone(), "segment.ms", Set("1".into())).unwrap_err();
    assert!(refusal.to_string().contains("at most 128 MiB"), "{refusal}");
    cluster.run(Command::DeleteTopic(id)).unwrap();
    cluster.alter(topic.clone(), "segment.ms", Set("1".into())).unwrap();
}

#[test]
fn those_of_groups_namespaces_and_tenants_count_too() {
    let (mut cluster, topic) = with_topic();
    let namespace = Namespace::public_default();
    let group = GroupName { namespace: namespace.clone(), name: "g".into() };
    let holders: [&dyn Fn(Overrides) -> Record; 3] = [
        &|overrides| Record::GroupOverrides { group: group.clone(), overrides },
        &|overrides| Record::Namespace { namespace: namespace.clone(), id: 0, overrides },
        &|overrides| {
            Record::Tenant(Tenant { name: "t".into(), overrides, ..Tenant::default() }.into())
        },
    ];
    for holder in holders {
        let bulky = Overrides::from_iter([(String::new(), " ".repeat(128 << 20))]);
        cluster.image.apply(9, [&holder(bulky)]);
        let refusal = cluster.alter(topic.clone(), "segment.ms", Set("1".into())).unwrap_err();
        assert!(refusal.to_string().contains("at most 128 MiB"), "{refusal}");

        cluster.image.apply(9, [&holder(Overrides::new())]);
        cluster.alter(topic.clone(), "segment.ms", Set("1".into())).unwrap();
        cluster.alter(topic.clone(), "segment.ms", Delete).unwrap();
    }
}
