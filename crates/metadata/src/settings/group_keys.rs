//! The settings of a group, and those of a broker that concern share groups.

use super::{Kind, Setting};

const NO_EFFECT: &str = "Stored and reported, with no effect: members are assigned at once.";
const TYPES: &[&str] = &["any", "exclusive", "failover", "shared", "key_shared"];
const HOUR_MS: i32 = 3_600_000;

#[rustfmt::skip]
pub(super) const ALL: &[Setting] = &[
    Setting::new("consumer.session.timeout.ms", Kind::int(1), "45000",
        "How long a member may be silent before it is removed.")
        .broker_key("group.consumer.session.timeout.ms"),
    Setting::new("consumer.heartbeat.interval.ms", Kind::int(1), "5000",
        "How often a member sends a heartbeat.")
        .broker_key("group.consumer.heartbeat.interval.ms"),
    Setting::new("consumer.assignment.interval.ms", Kind::int(0), "1000",
        "The least time between two assignments, so that members who come together share one.")
        .broker_key("group.consumer.assignment.interval.ms"),

    Setting::new("share.session.timeout.ms", Kind::int(1), "45000",
        "How long a share consumer may be silent before it is removed.")
        .broker_key("group.share.session.timeout.ms"),
    Setting::new("share.heartbeat.interval.ms", Kind::int(1), "5000",
        "How often a share consumer sends a heartbeat.")
        .broker_key("group.share.heartbeat.interval.ms"),
    Setting::new("share.assignment.interval.ms", Kind::int(0), "1000", NO_EFFECT)
        .broker_key("group.share.assignment.interval.ms"),
    Setting::new("share.record.lock.duration.ms", Kind::int(1000), "30000",
        "How long a consumer has to acknowledge a record, before another gets it.")
        .broker_key("group.share.record.lock.duration.ms"),
    Setting::new("share.delivery.count.limit", Kind::int(2), "5",
        "How often a record is delivered before it is given up.")
        .broker_key("group.share.delivery.count.limit"),
    Setting::new("share.partition.max.record.locks", Kind::int(100), "2000",
        "The most records of one partition that consumers hold at once.")
        .broker_key("group.share.partition.max.record.locks"),
    Setting::new("share.auto.offset.reset", Kind::OffsetReset, "latest",
        "Where a share group starts in a topic that is new to it."),
    Setting::new("share.isolation.level", Kind::Choice(&["read_committed", "read_uncommitted"]), "read_uncommitted",
        "Whether a share group waits for transactions, and skips those that were aborted."),
    Setting::new("share.renew.acknowledge.enable", Kind::Bool, "true",
        "Whether a consumer may renew its lock on a record."),
    Setting::new("errors.deadletterqueue.topic.name", Kind::Text, "",
        "The topic for records that were rejected or delivered too often. Empty drops them."),
    Setting::new("errors.deadletterqueue.copy.record.enable", Kind::Bool, "false",
        "Whether a dead letter has the record's key and value, or only says where it is."),

    Setting::new("klamm.subscription.type", Kind::Choice(TYPES), "any",
        "Who gets which records. With any, the group is what its first consumer makes it."),
    Setting::new("klamm.key.max.in.flight", Kind::int(1), "2147483647",
        "Under key_shared, the most records of one key that are held at once. 1 keeps the order through redeliveries."),
    Setting::new("klamm.subscription.look.ahead", Kind::Int { min: 100, max: 10_000_000 }, "100000",
        "The most records of one partition that are due, and wait for their key or for a dead-letter topic, before reading stops."),
    Setting::new("klamm.pulsar.max.unacked", Kind::int(1), "200000",
        "The most records of one partition that Pulsar's Shared or Key_Shared consumers hold at once."),
    Setting::new("klamm.redelivery.backoff.ms", Kind::int(0), "0",
        "The wait before a record's second delivery. It doubles for each one after."),
    Setting::new("klamm.redelivery.backoff.max.ms", Kind::int(0), "600000",
        "The longest wait before a redelivery."),
    Setting::new("klamm.tree.stages", Kind::Stages, "",
        "Makes each record the root of a tuple tree, which is done once these groups have accepted all that derives from it in these topics."),
    Setting::new("klamm.tree.timeout.ms", Kind::int(1), "30000",
        "How long after its root's delivery a tree fails, and is replayed."),
    Setting::new("klamm.tree.max.nodes", Kind::Int { min: 1, max: 10_000_000 }, "10000",
        "The most records that may derive from one delivery of a root, each counted once for each of its stages. One more fails the tree."),
    Setting::new("klamm.tree.max.open", Kind::Int { min: 1, max: 1_000_000 }, "10000",
        "The most trees of one partition that are open at once. Further roots wait."),
    Setting::new("klamm.tree.outcome.topic", Kind::Topic, "",
        "The topic that gets an ack or a fail notice for each tree."),
];

#[rustfmt::skip]
pub(super) const OF_BROKERS: &[Setting] = &[
    Setting::new("group.share.session.timeout.ms", Kind::int(1), "45000",
        "The default of a group's share.session.timeout.ms."),
    Setting::new("group.share.min.session.timeout.ms", Kind::int(1), "45000",
        "The least that a group's share.session.timeout.ms may be."),
    Setting::new("group.share.max.session.timeout.ms", Kind::int(1), "60000",
        "The most that a group's share.session.timeout.ms may be."),
    Setting::new("group.share.heartbeat.interval.ms", Kind::int(1), "5000",
        "The default of a group's share.heartbeat.interval.ms."),
    Setting::new("group.share.min.heartbeat.interval.ms", Kind::int(1), "5000",
        "The least that a group's share.heartbeat.interval.ms may be."),
    Setting::new("group.share.max.heartbeat.interval.ms", Kind::int(1), "15000",
        "The most that a group's share.heartbeat.interval.ms may be."),
    Setting::new("group.share.assignment.interval.ms", Kind::int(0), "1000", NO_EFFECT).dynamic(),
    Setting::new("group.share.min.assignment.interval.ms", Kind::int(0), "0",
        "The least that a group's share.assignment.interval.ms may be."),
    Setting::new("group.share.max.assignment.interval.ms", Kind::int(0), "15000",
        "The most that a group's share.assignment.interval.ms may be."),
    Setting::new("group.share.record.lock.duration.ms", Kind::Int { min: 1000, max: HOUR_MS }, "30000",
        "The default of a group's share.record.lock.duration.ms."),
    Setting::new("group.share.min.record.lock.duration.ms", Kind::Int { min: 1000, max: 30_000 }, "15000",
        "The least that a group's share.record.lock.duration.ms may be."),
    Setting::new("group.share.max.record.lock.duration.ms", Kind::Int { min: 30_000, max: HOUR_MS }, "60000",
        "The most that a group's share.record.lock.duration.ms may be."),
    Setting::new("group.share.delivery.count.limit", Kind::Int { min: 2, max: 10 }, "5",
        "The default of a group's share.delivery.count.limit."),
    Setting::new("group.share.min.delivery.count.limit", Kind::Int { min: 2, max: 5 }, "2",
        "The least that a group's share.delivery.count.limit may be."),
    Setting::new("group.share.max.delivery.count.limit", Kind::Int { min: 5, max: 10_000 }, "10",
        "The most that a group's share.delivery.count.limit may be."),
    Setting::new("group.share.partition.max.record.locks", Kind::Int { min: 100, max: 10_000 }, "2000",
        "The default of a group's share.partition.max.record.locks."),
    Setting::new("group.share.min.partition.max.record.locks", Kind::Int { min: 100, max: 2000 }, "100",
        "The least that a group's share.partition.max.record.locks may be."),
    Setting::new("group.share.max.partition.max.record.locks", Kind::Int { min: 2000, max: 1_000_000 }, "4000",
        "The most that a group's share.partition.max.record.locks may be."),
    Setting::new("group.share.max.size", Kind::Int { min: 1, max: 1000 }, "200",
        "The most members of a share group."),
    Setting::new("group.share.max.share.sessions", Kind::int(1), "2000",
        "The most share consumers of one namespace that fetch from this broker."),
    Setting::new("errors.deadletterqueue.topic.name.prefix", Kind::Text, "dlq.",
        "What the name of a dead-letter topic must start with.").dynamic(),
    Setting::new("errors.deadletterqueue.auto.create.topics.enable", Kind::Bool, "false",
        "Whether a dead-letter topic is created with its first record.").dynamic(),
    Setting::new("klamm.subscriptions.max.bytes", Kind::long(1), "1073741824",
        "The most memory for records that are delayed, waiting or held. Past it, large subscriptions read no further."),
];
