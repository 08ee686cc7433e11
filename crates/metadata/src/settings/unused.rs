//! Kafka's broker settings that Klamm has no use for. A pattern that ends in '.' is a prefix.

use super::{Scope, Setting};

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
    "create.topic.policy.class.name", "sasl.oauthbearer.assertion.",
];

/// Klamm loads no classes. Each of these keys may name those of Kafka's own whose work Klamm does.
#[rustfmt::skip]
const PLUG_INS: &[(&str, &[&str])] = &[
    ("principal.builder.class", &["DefaultKafkaPrincipalBuilder"]),
    ("sasl.client.callback.handler.class", &["SaslClientCallbackHandler"]),
    ("sasl.login.callback.handler.class", &["OAuthBearerLoginCallbackHandler"]),
    ("sasl.login.class", &["DefaultLogin", "OAuthBearerRefreshingLogin"]),
    ("sasl.oauthbearer.jwt.retriever.class",
        &["DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever"]),
    ("sasl.oauthbearer.jwt.validator.class",
        &["DefaultJwtValidator", "BrokerJwtValidator", "ClientJwtValidator"]),
    ("sasl.server.callback.handler.class",
        &["OAuthBearerValidatorCallbackHandler", "PlainServerCallbackHandler"]),
    ("ssl.engine.factory.class", &["DefaultSslEngineFactory"]),
];

#[rustfmt::skip]
const MISSED: &[&str] = &[
    "client.quota.callback.class", "log.cleaner.enable", "log.cleaner.io.max.bytes.per.second",
    "metadata.log.dir", "delegation.token.secret.key", "java.security.auth.login.config",
    "sasl.oauthbearer.header.urlencode", "remote.log.storage.system.enable",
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
    "add.partitions.to.txn.", "group.consumer.", "group.share.", "share.coordinator.",
    "share.fetch.", "transaction.",
    // Kafka's own files
    "cordoned.log.dirs", "log.dir.failure.timeout.ms", "log.flush.offset.checkpoint.interval.ms",
    "log.flush.scheduler.interval.ms", "log.flush.start.offset.checkpoint.interval.ms",
    "log.initial.task.delay.ms", "log.message.format.version", "metadata.log.",
    "metadata.max.", "offsets.commit.", "offsets.topic.compression.codec",
    // Traffic between nodes
    "alter.log.dirs.", "controlled.shutdown.", "controller.quorum.", "controller.quota.",
    "controller.socket.timeout.ms", "early.start.listeners", "follower.fetch.",
    "initial.broker.registration.timeout.ms", "inter.broker.", "leader.imbalance.", "replica.",
    "replication.quota.", "request.timeout.ms",
    "socket.connection.setup.", "zookeeper.",
    // Java's providers, Kerberos, and the pace of retries and renewals
    "delegation.token.", "quota.window.", "sasl.kerberos.", "sasl.login.",
    "sasl.oauthbearer.jwks.endpoint.retry.", "sasl.oauthbearer.scope.claim.name", "ssl.allow.",
    "ssl.keymanager.algorithm", "ssl.provider", "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    // Confluent's additions
    "confluent.metrics.", "confluent.support.", "confluent.license.", "rest.",
    // APIs that are not advertised
    "group.streams.", "remote.",
];

pub(super) fn classify(key: &str, value: &str) -> Option<Unused> {
    if let Some((_, classes)) = PLUG_INS.iter().find(|(plug_in, _)| *plug_in == key) {
        let class = value.strip_prefix("org.apache.kafka.").and_then(|it| it.rsplit('.').next());
        let is_built_in = class.is_some_and(|class| classes.contains(&class));
        return Some(if is_built_in { Unused::Harmless } else { Unused::Vital });
    }
    let matches = |pattern: &&str| {
        if pattern.ends_with('.') { key.starts_with(pattern) } else { key == *pattern }
    };
    [(VITAL, Unused::Vital), (MISSED, Unused::Missed), (HARMLESS, Unused::Harmless)]
        .into_iter()
        .find_map(|(patterns, class)| patterns.iter().any(matches).then_some(class))
        .filter(|&class| class != Unused::Harmless || !is_slip(key))
}

/// Whether the key is one keystroke from a known one, which a prefix must not pass as harmless. Two
/// would take Kafka's `replica.fetch.min.bytes` for `replica.fetch.max.bytes`.
fn is_slip(key: &str) -> bool {
    Setting::all(Scope::Broker).any(|known| {
        known.name.len().abs_diff(key.len()) <= 1 && strsim::osa_distance(key, known.name) == 1
    })
}

pub(crate) fn is_unused_broker_key(key: &str) -> bool {
    classify(key, "").is_some() || key.starts_with("listener.name.")
}
