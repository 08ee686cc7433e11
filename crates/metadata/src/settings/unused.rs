//! Kafka's broker settings that Klamm has no use for. A pattern that ends in '.' is a prefix.

/// What to do about a key of Kafka's that is not in the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unused {
    /// It tunes the JVM, Kafka's own machinery, or a feature that is not served.
    Harmless,
    /// Whoever set it expects an effect, but loses neither data nor secrecy without it.
    Missed,
    /// Going on without it would let clients do what it was meant to prevent.
    Vital,
}

#[rustfmt::skip]
const VITAL: &[&str] = &[
    "alter.config.policy.class.name", "config.providers",
    "create.topic.policy.class.name",
];

#[rustfmt::skip]
const MISSED: &[&str] = &[
    "client.quota.callback.class", "log.cleaner.enable", "log.cleaner.io.max.bytes.per.second",
    "metadata.log.dir", "principal.builder.class", "remote.log.storage.system.enable",
    "transaction.two.phase.commit.enable", "zookeeper.connect",
];

#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    // Threads, buffers and reporters
    "delete.records.purgatory.", "fetch.purgatory.", "group.coordinator.", "kafka.metrics.",
    "metric.reporters", "metrics.", "num.replica.", "offsets.load.buffer.size",
    "producer.purgatory.", "queued.max.requests", "security.providers",
    "socket.listen.backlog.size", "telemetry.max.bytes",
    // Kafka's own coordinators
    "add.partitions.to.txn.", "group.consumer.", "transaction.",
    // Kafka's own files
    "cordoned.log.dirs", "log.dir.failure.timeout.ms", "log.flush.offset.checkpoint.interval.ms",
    "log.flush.scheduler.interval.ms", "log.flush.start.offset.checkpoint.interval.ms",
    "log.initial.task.delay.ms", "log.message.format.version", "metadata.log.",
    "metadata.max.", "offsets.commit.", "offsets.topic.compression.codec",
    // Traffic between nodes
    "alter.log.dirs.", "controlled.shutdown.", "controller.quorum.", "controller.quota.",
    "controller.socket.timeout.ms", "early.start.listeners", "follower.fetch.",
    "initial.broker.registration.timeout.ms", "inter.broker.", "leader.imbalance.", "replica.",
    "replication.quota.", "request.timeout.ms", "security.inter.broker.protocol",
    "socket.connection.setup.", "zookeeper.",
    // Security, which matters only to a listener or an authorizer that would stop the start
    "connection.failed.authentication.delay.ms",
    "connections.max.reauth.ms", "delegation.token.", "listener.name.", "quota.window.", "sasl.",
    "ssl.",
    // APIs that are not advertised
    "errors.deadletterqueue.", "group.share.", "group.streams.", "remote.", "share.",
];

pub(super) fn classify(key: &str) -> Option<Unused> {
    let matches = |pattern: &&str| {
        if pattern.ends_with('.') { key.starts_with(pattern) } else { key == *pattern }
    };
    [(VITAL, Unused::Vital), (MISSED, Unused::Missed), (HARMLESS, Unused::Harmless)]
        .into_iter()
        .find_map(|(patterns, class)| patterns.iter().any(matches).then_some(class))
}

pub(crate) fn is_unused_broker_key(key: &str) -> bool {
    classify(key).is_some()
}
