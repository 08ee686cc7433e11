use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_metadata::ConfigChange::{Delete, Set};
use klamm_metadata::settings::{Layers, Scope, Source};
use klamm_metadata::*;
use klamm_protocol::TopicId;

use crate::{Cluster, load, spread};

fn named(text: &str) -> Namespace {
    Namespace::parse(text).unwrap()
}

fn with_namespaces(names: &[&str]) -> Cluster {
    let mut cluster = Cluster::with_brokers(&[1, 2, 3]);
    names.iter().for_each(|name| cluster.add_namespace(name));
    cluster
}

impl Cluster {
    fn tenancy(&mut self, change: TenancyChange) -> Result<Outcome, Refusal> {
        self.run(Command::ChangeTenancy(change))
    }

    fn add_namespace(&mut self, name: &str) {
        let tenant = Tenant { name: named(name).tenant().into(), ..Tenant::default() };
        let _ = self.tenancy(TenancyChange::CreateTenant(tenant));
        let (namespace, overrides) = (named(name), Overrides::new());
        self.tenancy(TenancyChange::CreateNamespace { namespace, overrides }).unwrap();
    }

    fn create_in(
        &mut self,
        namespace: &str,
        name: &str,
        layout: Layout,
    ) -> Result<TopicId, Refusal> {
        let (id, name) = (TopicId::random(), TopicName::new(&named(namespace), name).unwrap());
        self.run(Command::CreateTopic(NewTopic { id, name, layout, overrides: Overrides::new() }))
            .map(|_| id)
    }

    /// `holder` is a tenant or a namespace.
    fn set_for(&mut self, holder: &str, key: &str, value: &str) {
        let resource = match Namespace::parse(holder) {
            Ok(namespace) => ConfigResource::Namespace(namespace),
            Err(_) => ConfigResource::Tenant(holder.into()),
        };
        self.alter(resource, key, Set(value.into())).unwrap();
    }

    fn access(&mut self, namespace: &str, change: AccessChange) -> Result<Outcome, Refusal> {
        self.run(Command::ChangeAccess(named(namespace), change))
    }

    fn rebuilt(&self) -> Image {
        let mut image = Image::default();
        image.apply(self.image.version(), &self.image.records().collect::<Vec<_>>());
        image
    }
}

fn acl(pattern: PatternKind, name: &str, user: &str) -> Acl {
    let (principal, host) = (format!("User:{user}").into(), "*".into());
    let grant =
        Grant { principal, host, operation: Operation::Read, permission: Permission::Allow };
    Acl { kind: ResourceKind::Topic, pattern, name: name.into(), grant }
}

fn new_user(name: &str) -> AccessChange {
    let credential = ScramCredential {
        salt: vec![1],
        stored_key: vec![42],
        server_key: vec![42],
        iterations: 4096,
    };
    AccessChange::User {
        name: name.into(),
        changes: vec![(ScramMechanism::Sha256, Some(credential))],
    }
}

#[test]
fn a_setting_comes_from_the_topic_then_the_namespace_then_the_tenant_then_the_cluster() {
    let mut cluster = with_namespaces(&["acme/orders", "acme0/orders"]);
    let [topic, internal, neighbour] =
        [("acme/orders", "t"), ("acme/orders", OFFSETS_TOPIC), ("acme0/orders", "t")]
            .map(|(namespace, name)| cluster.create_in(namespace, name, spread(1)).unwrap());
    let node = load("log.retention.ms=1").unwrap().0;
    let retention = |cluster: &Cluster, id| {
        let (image, topic) = (&cluster.image, cluster.image.topic_by_id(id).unwrap());
        let described = Layers::of_topic(&node, image, &topic.name)
            .describe(Scope::Topic, &topic.overrides)
            .find(|it| it.setting.name == "retention.ms");
        (
            TopicSettings::resolve(&node, image, topic).retention_ms.unwrap(),
            described.unwrap().source,
        )
    };

    let before = cluster.image.clone();
    cluster.set_for("acme", "retention.ms", "2");
    assert_eq!(retention(&cluster, topic), (2, Source::Inherited));
    let changed: Vec<_> =
        cluster.image.topics_changed_since(&before).map(|it| it.1.unwrap().id).collect();
    assert_eq!(changed, [topic], "the nodes must notice, and for this topic alone");
    cluster.set_for("acme/orders", "retention.ms", "3");
    assert_eq!(retention(&cluster, topic), (3, Source::Inherited));
    cluster.alter(ConfigResource::Topic(topic), "retention.ms", Set("4".into())).unwrap();
    assert_eq!(retention(&cluster, topic), (4, Source::Own));
    cluster.alter(ConfigResource::Topic(topic), "retention.ms", Delete).unwrap();
    cluster.alter(ConfigResource::Namespace(named("acme/orders")), "retention.ms", Delete).unwrap();
    assert_eq!(retention(&cluster, topic), (2, Source::Inherited));
    assert_eq!([internal, neighbour].map(|id| retention(&cluster, id)), [(1, Source::Static); 2]);
    assert!(cluster.rebuilt() == cluster.image);
}

#[test]
fn the_controller_goes_by_an_inherited_minimum_of_replicas() {
    let mut cluster = with_namespaces(&["acme/orders"]);
    let layout = Layout::Spread { partitions: 1, replication_factor: 3 };
    let id = cluster.create_in("acme/orders", "t", layout).unwrap();
    cluster.set_for("acme", "min.insync.replicas", "2");

    let topic = cluster.image.topic_by_id(id).unwrap();
    assert_eq!(cluster.image.min_in_sync(topic, topic.partition(0).unwrap()), 2);
}

#[test]
fn a_tenants_partition_limit_binds_its_namespaces_together() {
    let mut cluster = with_namespaces(&["acme/a", "acme/b", "acme-x/a"]);
    cluster.set_for("acme", "klamm.quota.partitions", "5");
    cluster.set_for("acme/a", "klamm.quota.partitions", "3");
    cluster.set_for("acme/b", "klamm.quota.partitions", "100");
    cluster.create_in("acme-x/a", "t", spread(50)).unwrap();
    let refusal = |result: Result<_, Refusal>| result.unwrap_err().to_string();

    let first = cluster.create_in("acme/a", "t", spread(3)).unwrap();
    assert!(refusal(cluster.create_in("acme/a", "u", spread(1))).starts_with("A namespace"));
    assert!(refusal(cluster.create_in("acme/b", "t", spread(3))).starts_with("A tenant"));
    let topic = cluster.create_in("acme/b", "t", spread(2)).unwrap();
    let grow = Command::AddPartitions { topic, total: 3, assignments: None };
    assert!(cluster.run(grow.clone()).is_err());
    cluster.create_in("acme/a", OFFSETS_TOPIC, spread(1)).unwrap();
    cluster.run(Command::DeleteTopic(first)).unwrap();
    cluster.run(grow).unwrap();
}

#[test]
fn a_namespace_with_topics_goes_only_by_force_and_leaves_nothing_to_its_successor() {
    let mut cluster = with_namespaces(&["acme/a", "acme/b"]);
    for namespace in ["acme/a", "acme/b"] {
        cluster.create_in(namespace, OFFSETS_TOPIC, spread(1)).unwrap();
        cluster.access(namespace, new_user("alice")).unwrap();
        cluster
            .access(namespace, AccessChange::CreateAcl(acl(PatternKind::Literal, "t", "alice")))
            .unwrap();
        let changes = vec![(QuotaKind::Produce, Some(Rate(5.0)))];
        cluster
            .access(namespace, AccessChange::Quotas { entity: QuotaEntity::User(None), changes })
            .unwrap();
        let group = ConfigResource::Group(GroupName::new(&named(namespace), "g"));
        cluster.alter(group, "consumer.session.timeout.ms", Set("50000".into())).unwrap();
    }
    let topic = cluster.create_in("acme/a", "t", spread(1)).unwrap();
    assert!(cluster.rebuilt() == cluster.image);
    let [old, sibling] =
        ["acme/a", "acme/b"].map(|it| cluster.image.tenancy().space(&named(it)).cloned());
    let delete = |name, force| TenancyChange::DeleteNamespace { namespace: named(name), force };

    assert!(matches!(cluster.tenancy(delete("acme/a", false)), Err(Refusal::NotEmpty(_))));
    assert_eq!(cluster.tenancy(delete("public/default", true)), Err(Refusal::Permanent));
    cluster.tenancy(delete("acme/a", true)).unwrap();
    assert!(cluster.image.was_deleted(topic));
    assert_eq!(cluster.create_in("acme/a", "t", spread(1)), Err(Refusal::UnknownNamespace));
    cluster.add_namespace("acme/a");

    let new = cluster.image.tenancy().space(&named("acme/a")).unwrap();
    assert!(new.id > old.unwrap().id && new.users.is_empty() && new.quotas.is_empty());
    assert!(new.acls == Acls::default() && cluster.image.topics_in(&named("acme/a")).count() == 0);
    assert_eq!(
        Vec::from_iter(cluster.image.configured_groups()),
        [&GroupName::new(&named("acme/b"), "g")]
    );
    assert!(cluster.image.tenancy().space(&named("acme/b")) == sibling.as_ref());
    assert!(cluster.rebuilt() == cluster.image);

    let delete = |name: &str, force| TenancyChange::DeleteTenant { tenant: name.into(), force };
    assert!(matches!(cluster.tenancy(delete("acme", false)), Err(Refusal::NotEmpty(_))));
    assert_eq!(cluster.tenancy(delete("public", true)), Err(Refusal::Permanent));
    cluster.tenancy(delete("acme", true)).unwrap();
    assert!(**cluster.image.tenancy() == Tenancy::default());
}

#[test]
fn the_first_users_are_stored_once_and_do_not_come_back() {
    let mut cluster = with_namespaces(&[]);
    cluster.access("public/default", new_user("model")).unwrap();
    let admin = User::of_cluster("admin");
    let credentials =
        cluster.image.tenancy().credentials(&User::of_cluster("model")).unwrap().clone();
    assert!(!format!("{credentials:?}").contains("42"), "keys must stay out of logs");
    let seed = Command::SeedUsers(vec![(admin.clone(), credentials)]);

    cluster.run(seed.clone()).unwrap();
    let changes = vec![(ScramMechanism::Sha256, None)];
    cluster.access("public/default", AccessChange::User { name: "admin".into(), changes }).unwrap();
    cluster.image = cluster.rebuilt();
    cluster.run(seed).unwrap();

    assert_eq!(cluster.image.tenancy().credentials(&admin), None);
}

#[test]
fn a_namespace_that_is_full_of_acls_takes_no_more_and_can_lose_some() {
    let mut cluster = with_namespaces(&["acme/a", "acme/b"]);
    let long = |n: usize| {
        AccessChange::CreateAcl(acl(PatternKind::Literal, &format!("{n:1000}"), &"u".repeat(990)))
    };

    let taken = (0..).take_while(|&n| cluster.access("acme/a", long(n)).is_ok()).count();

    assert!((16_000..17_000).contains(&taken), "{taken}");
    cluster.access("acme/b", long(0)).unwrap();
    let filter = AclFilter { name: Some(format!("{:1000}", 7).into()), ..AclFilter::default() };
    cluster.access("acme/a", AccessChange::DeleteAcls(filter)).unwrap();
    cluster.access("acme/a", long(taken)).unwrap();
}

#[test]
fn the_index_finds_the_acls_that_a_plain_search_does() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut word = |most| -> String {
            (0..random.usize(1..=most))
                .map(|_| random.choice(['a', 'b', '*', 'é', 'è']).unwrap())
                .collect()
        };
        let (mut cluster, mut model) = (with_namespaces(&[]), BTreeSet::new());
        for step in 0..120 {
            let new = acl(PatternKind::ALL[step % 2], &word(3), &word(1));
            let filter =
                AclFilter { name: Some(Arc::from(word(4))), covers: true, ..AclFilter::default() };
            let name = filter.name.as_deref().unwrap();
            let covers = |acl: &&Acl| match acl.pattern {
                PatternKind::Literal => [name, "*"].contains(&&*acl.name),
                PatternKind::Prefixed => name.starts_with(&*acl.name),
            };
            model.insert(new.clone());
            cluster.access("public/default", AccessChange::CreateAcl(new)).unwrap();
            let expected: BTreeSet<_> = model.iter().filter(covers).cloned().collect();
            let acls = &cluster.image.tenancy().space(&Namespace::public_default()).unwrap().acls;

            assert_eq!(acls.matching(&filter).collect::<BTreeSet<_>>(), expected, "seed {seed}");
            let found: usize = acls.covering(ResourceKind::Topic, name).map(<[_]>::len).sum();
            assert_eq!(found, expected.len(), "seed {seed}");
            if step % 10 == 0 {
                cluster.access("public/default", AccessChange::DeleteAcls(filter)).unwrap();
                model.retain(|acl| !expected.contains(acl));
            }
        }
        assert!(cluster.rebuilt() == cluster.image, "seed {seed}");
    }
}

impl Cluster {
    fn settings_of(&self, topic: TopicId) -> TopicSettings {
        let node = load("log.retention.bytes=5").unwrap().0;
        TopicSettings::resolve(&node, &self.image, self.image.topic_by_id(topic).unwrap())
    }
}

#[test]
fn retention_by_acknowledgement_ignores_only_the_limits_of_the_broker() {
    let mut cluster = with_namespaces(&["acme/orders"]);
    let topic = cluster.create_in("acme/orders", "t", spread(1)).unwrap();
    let limits = |cluster: &Cluster| {
        let settings = cluster.settings_of(topic);
        (settings.until_acked, settings.retention_ms, settings.retention_bytes)
    };
    assert_eq!(limits(&cluster), (false, Some(604_800_000), Some(5)));
    cluster.set_for("acme", "klamm.retention.acked", "true");
    assert_eq!(limits(&cluster), (true, None, None));
    cluster.set_for("acme/orders", "retention.ms", "7");
    cluster.alter(ConfigResource::Topic(topic), "retention.bytes", Set("9".into())).unwrap();
    assert_eq!(limits(&cluster), (true, Some(7), Some(9)));
}

#[test]
fn a_topic_that_is_only_compacted_loses_records_only_by_its_own_settings() {
    let mut cluster = with_namespaces(&["acme/orders"]);
    let topic = cluster.create_in("acme/orders", "t", spread(1)).unwrap();
    let offsets = cluster.create_in("acme/orders", OFFSETS_TOPIC, spread(1)).unwrap();
    let lifespan = |cluster: &Cluster, topic| {
        let settings = cluster.settings_of(topic);
        (settings.ttl_ms, settings.until_acked)
    };
    let both = [("klamm.ttl.ms", "5"), ("klamm.retention.acked", "true")];
    both.iter().for_each(|(key, value)| cluster.set_for("acme/orders", key, value));
    assert_eq!(lifespan(&cluster, topic), (Some(5), true));

    cluster.alter(ConfigResource::Topic(topic), "cleanup.policy", Set("compact".into())).unwrap();
    assert_eq!(lifespan(&cluster, topic), (None, false));

    for (key, value) in both {
        for id in [topic, offsets] {
            cluster.alter(ConfigResource::Topic(id), key, Set(value.into())).unwrap();
        }
    }
    assert_eq!(lifespan(&cluster, topic), (Some(5), true));
    assert_eq!(lifespan(&cluster, offsets), (None, false));
}

#[test]
fn a_topic_keeps_the_storage_that_it_was_created_with() {
    const KEY: &str = "klamm.storage";
    let mut cluster = with_namespaces(&["acme/orders"]);
    let disk = cluster.create_in("acme/orders", "before", spread(1)).unwrap();
    cluster.set_for("acme", KEY, "memory");
    let memory = cluster.create_in("acme/orders", "after", spread(1)).unwrap();
    let offsets = cluster.create_in("acme/orders", OFFSETS_TOPIC, spread(1)).unwrap();
    let assert_kept = |cluster: &Cluster| {
        let (image, node) = (cluster.rebuilt(), load("").unwrap().0);
        for (id, kind) in [(disk, "disk"), (memory, "memory"), (offsets, "disk")] {
            let topic = image.topic_by_id(id).unwrap();
            let layers = Layers::of_topic(&node, &image, &topic.name);
            let told =
                layers.describe(Scope::Topic, &topic.overrides).find(|it| it.setting.name == KEY);
            assert_eq!(told.unwrap().value.unwrap(), kind);
            assert_eq!(cluster.settings_of(id).ring_bytes.is_some(), kind == "memory");
        }
    };
    for id in [disk, memory] {
        cluster.alter(ConfigResource::Topic(id), KEY, Delete).unwrap();
    }
    assert_kept(&cluster);

    cluster.set_for("acme/orders", KEY, "disk");
    let to = |kind: &str| Set(kind.into());
    for (id, change) in [(disk, to("memory")), (memory, to("disk")), (memory, Delete)] {
        let refusal = cluster.alter(ConfigResource::Topic(id), KEY, change).unwrap_err();
        assert!(refusal.to_string().contains("cannot change"), "{refusal}");
    }
    cluster.alter(ConfigResource::Topic(disk), KEY, to("disk")).unwrap();
    let resource = ConfigResource::Topic(memory);
    cluster.run(Command::AlterConfigs { resource, changes: Vec::new(), replace: true }).unwrap();
    assert_kept(&cluster);
}
