//! The settings that a node reads once, at its start.

use std::path::PathBuf;
use std::time::Duration;

use klamm_protocol::NodeId;

use super::sources::Checked;
use super::{
    Address, EntranceSettings, HTTP_LISTENER, Listener, PulsarSettings, QuorumSettings,
    ReplicationSettings, Secret, SettingError, Sources, cluster, listeners, security, split_list,
};
use crate::image::ELECTION_KEYS;
use crate::{Overrides, User};

const DEFAULT_QUEUED_REQUEST_BYTES: usize = 512 << 20;

#[derive(Clone, Debug)]
pub struct NodeSettings {
    pub node_id: NodeId,
    pub cluster_id: Option<String>,
    pub rack: Option<String>,
    pub data_dir: PathBuf,
    pub log_format: LogFormat,
    pub log_level: LogLevel,
    pub portable_io: bool,

    /// Otherwise it is only a controller, and has no listener for clients.
    pub is_broker: bool,
    pub quorum: QuorumSettings,
    pub replication: ReplicationSettings,
    pub listeners: Vec<Listener>,
    pub http_listener: Option<Address>,
    pub http: EntranceSettings,
    pub http_hosts: Vec<String>,
    pub pulsar: Option<PulsarSettings>,
    /// With their passwords.
    pub initial_users: Vec<(User, Secret)>,
    /// `None` keeps a silent connection for ever.
    pub connection_max_idle: Option<Duration>,
    pub max_request_bytes: usize,
    /// Never less than `max_request_bytes`.
    pub max_queued_request_bytes: usize,
    /// `None` leaves it to the kernel.
    pub send_buffer_bytes: Option<u32>,
    pub receive_buffer_bytes: Option<u32>,
    pub request_read_timeout: Duration,
    pub reply_write_timeout: Duration,

    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub default_partitions: i32,
    pub default_replication_factor: i16,
    pub max_fetch_bytes: usize,
    pub max_described_partitions: usize,
    pub fetch_session_slots: usize,
    pub max_decompressed_batch_bytes: usize,
    pub retention_check_interval: Duration,
    pub trim_interval: Duration,
    pub link_interval: Duration,
    pub link_secret: Option<Secret>,
    pub max_memory_topic_bytes: u64,

    pub groups: GroupSettings,
    pub transactions: TransactionSettings,
    pub access: super::AccessSettings,

    /// Every value that was given, for topics to inherit and for DescribeConfigs.
    pub(super) given: Overrides,
}

#[derive(Clone, Debug)]
pub struct GroupSettings {
    pub initial_rebalance_delay: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub max_members: usize,
    pub max_memory_bytes: usize,
    pub max_offset_metadata_chars: usize,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub topic: InternalTopic,
    pub max_consumer_members: usize,
    /// The first is the default.
    pub assignors: Vec<String>,
    /// Whether a group with members may move to the consumer protocol, and back.
    pub upgrades: bool,
    pub downgrades: bool,
    pub max_share_members: usize,
    /// For each namespace.
    pub max_share_sessions: usize,
    pub max_subscription_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct TransactionSettings {
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
    pub max_memory_bytes: usize,
    pub topic: InternalTopic,
}

/// What a coordinator's topic is created with.
#[derive(Clone, Copy, Debug)]
pub struct InternalTopic {
    pub partitions: i32,
    pub replication_factor: i16,
    pub segment_bytes: u32,
    /// `None` leaves it to the brokers' default.
    pub min_in_sync: Option<u32>,
}

impl InternalTopic {
    fn load(settings: &Checked, prefix: &str) -> Self {
        Self {
            partitions: settings.get(&format!("{prefix}.num.partitions")),
            replication_factor: settings.get(&format!("{prefix}.replication.factor")),
            segment_bytes: settings.get(&format!("{prefix}.segment.bytes")),
            min_in_sync: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

impl LogLevel {
    pub(super) fn named(name: &str) -> Self {
        match name {
            "error" => Self::Error,
            "warn" => Self::Warn,
            "debug" => Self::Debug,
            "trace" => Self::Trace,
            _ => Self::Info,
        }
    }
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self::load(&Sources::default()).expect("the defaults are valid").0
    }
}

impl NodeSettings {
    /// Returns the settings, and a warning for each key that will have no effect.
    pub fn load(sources: &Sources) -> Result<(Self, Vec<String>), SettingError> {
        let (settings, mut warnings) = sources.check()?;
        let node_id = node_id(&settings)?;
        let is_broker = cluster::has_role(&settings, "broker");
        let listeners =
            if is_broker { listeners::client_listeners(&settings)? } else { Vec::new() };
        listeners::check_listener_keys(&settings)?;
        let quorum = QuorumSettings::load(&settings, node_id)?;
        let millis = |key| Duration::from_millis(settings.get(key));
        let positive = |key| u64::try_from(settings.get::<i64>(key)).ok().filter(|&n| n > 0);
        let buffer = |key| positive(key).and_then(|bytes| u32::try_from(bytes).ok());
        let optional = |key| settings.given(key).filter(|text| !text.is_empty()).map(str::to_owned);
        let max_request_bytes = settings.get("socket.request.max.bytes");
        let queued_bytes =
            positive("queued.max.request.bytes").and_then(|n| usize::try_from(n).ok());

        let node = Self {
            node_id,
            cluster_id: optional("klamm.cluster.id"),
            rack: optional("broker.rack"),
            data_dir: data_dir(&settings)?,
            log_format: match settings.text("klamm.log.format") {
                "json" => LogFormat::Json,
                _ => LogFormat::Text,
            },
            log_level: LogLevel::named(settings.text("klamm.log.level")),
            portable_io: settings.get("klamm.io.portable"),
            is_broker,
            replication: ReplicationSettings::load(
                &settings,
                &listeners,
                cluster::is_alone(quorum.is_controller, &quorum.contacts),
            )?,
            http: EntranceSettings::load(
                &settings,
                HTTP_LISTENER,
                &listeners,
                quorum.listener.as_ref(),
            )?,
            pulsar: PulsarSettings::load(&settings, &listeners, quorum.listener.as_ref())?,
            quorum,
            initial_users: security::initial_users(&settings)?,
            listeners,
            http_hosts: split_list(settings.text("klamm.http.hosts")).map(Into::into).collect(),
            http_listener: Address::of_setting(&settings, "klamm.http.listener")?,
            connection_max_idle: positive("connections.max.idle.ms").map(Duration::from_millis),
            max_request_bytes,
            max_queued_request_bytes: queued_bytes
                .unwrap_or(DEFAULT_QUEUED_REQUEST_BYTES)
                .max(max_request_bytes),
            send_buffer_bytes: buffer("socket.send.buffer.bytes"),
            receive_buffer_bytes: buffer("socket.receive.buffer.bytes"),
            request_read_timeout: millis("klamm.request.read.timeout.ms"),
            reply_write_timeout: millis("klamm.reply.write.timeout.ms"),
            auto_create_topics: settings.get("auto.create.topics.enable"),
            delete_topics: settings.get("delete.topic.enable"),
            default_partitions: settings.get("num.partitions"),
            default_replication_factor: settings.get("default.replication.factor"),
            max_fetch_bytes: settings.get("fetch.max.bytes"),
            max_described_partitions: settings.get("max.request.partition.size.limit"),
            fetch_session_slots: settings.get("max.incremental.fetch.session.cache.slots"),
            max_decompressed_batch_bytes: settings.get("klamm.batch.max.decompressed.bytes"),
            retention_check_interval: millis("log.retention.check.interval.ms"),
            trim_interval: millis("klamm.trim.interval.ms"),
            link_interval: millis("klamm.link.sync.interval.ms"),
            link_secret: Some(settings.text("klamm.link.secret"))
                .filter(|it| !it.is_empty())
                .map(Secret::new),
            max_memory_topic_bytes: settings.get("klamm.memory.max.bytes"),
            groups: group_settings(&settings)?,
            transactions: TransactionSettings {
                max_timeout_ms: settings.get("transaction.max.timeout.ms"),
                id_expiration_ms: settings.get("transactional.id.expiration.ms"),
                max_memory_bytes: settings.get("klamm.transactions.max.bytes"),
                topic: InternalTopic {
                    min_in_sync: Some(settings.get("transaction.state.log.min.isr")),
                    ..InternalTopic::load(&settings, "transaction.state.log")
                },
            },
            access: super::AccessSettings::load(&settings)?,
            given: settings.without_secrets(),
        };
        warnings.extend(node.open_door().into_iter().chain(node.closed_door()));
        Ok((node, warnings))
    }

    fn open_door(&self) -> Option<String> {
        let Listener { name, security, .. } = self.quorum.listener.as_ref()?;
        let is_guarded = security.has_logins() || self.access.has_authorizer;
        (self.listeners.iter().any(|it| it.security.has_logins()) && !is_guarded).then(|| {
            format!(
                "the listener {name} asks for no login, so whoever reaches it can act as a node"
            )
        })
    }

    /// Kafka lets `allow.everyone.if.no.acl.found` make a node of anybody, and Klamm does not.
    fn closed_door(&self) -> Option<String> {
        let between_brokers = self.listeners.iter().find(|it| it.name == self.replication.listener);
        let mut of_nodes = self.quorum.listener.iter().chain(between_brokers);
        let name = &of_nodes.find(|it| !it.security.has_logins())?.name;
        let is_closed = self.access.has_authorizer
            && !self.access.super_users.contains(User::ANONYMOUS)
            && !cluster::is_alone(self.quorum.is_controller, &self.quorum.contacts);
        is_closed.then(|| {
            format!(
                "on the listener {name} other nodes are User:ANONYMOUS, who is no super user; give \
                 it a login, or name that user in super.users"
            )
        })
    }

    /// What the controller has to know of the settings.
    pub fn election_defaults(&self) -> Overrides {
        let given = ELECTION_KEYS.into_iter().filter_map(|key| self.given.get_key_value(key));
        given.map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

fn group_settings(settings: &Checked) -> Result<GroupSettings, SettingError> {
    let millis = |key| Duration::from_millis(settings.get(key));
    let migration = settings.text("group.consumer.migration.policy");
    let groups = GroupSettings {
        initial_rebalance_delay: millis("group.initial.rebalance.delay.ms"),
        min_session_timeout: millis("group.min.session.timeout.ms"),
        max_session_timeout: millis("group.max.session.timeout.ms"),
        max_members: settings.get("group.max.size"),
        max_memory_bytes: settings.get("klamm.groups.max.bytes"),
        max_offset_metadata_chars: settings.get("offset.metadata.max.bytes"),
        offsets_retention: Duration::from_mins(settings.get("offsets.retention.minutes")),
        offsets_retention_check_interval: millis("offsets.retention.check.interval.ms"),
        topic: InternalTopic::load(settings, "offsets.topic"),
        max_consumer_members: settings.get("group.consumer.max.size"),
        assignors: split_list(settings.text("group.consumer.assignors")).map(Into::into).collect(),
        upgrades: matches!(migration, "bidirectional" | "upgrade"),
        downgrades: matches!(migration, "bidirectional" | "downgrade"),
        max_share_members: settings.get("group.share.max.size"),
        max_share_sessions: settings.get("group.share.max.share.sessions"),
        max_subscription_bytes: settings.get("klamm.subscriptions.max.bytes"),
    };
    if groups.assignors.is_empty() {
        return Err(settings.error("group.consumer.assignors", "name uniform, range or both"));
    }
    for (session, heartbeat) in [
        ("group.consumer.session.timeout.ms", "group.consumer.heartbeat.interval.ms"),
        ("group.share.session.timeout.ms", "group.share.heartbeat.interval.ms"),
    ] {
        if millis(session) <= millis(heartbeat) {
            return Err(settings.error(session, format!("it must be more than {heartbeat}")));
        }
    }
    if groups.min_session_timeout > groups.max_session_timeout {
        let reason = "it cannot be more than group.max.session.timeout.ms";
        return Err(settings.error("group.min.session.timeout.ms", reason));
    }
    Ok(groups)
}

fn node_id(settings: &Checked) -> Result<NodeId, SettingError> {
    let id = NodeId::new(settings.get("node.id")).expect("the value was checked against its kind");
    match settings.given("broker.id").and_then(|raw| NodeId::new(raw.parse().ok()?)) {
        Some(older) if settings.given("node.id").is_none() => Ok(older),
        Some(older) if older != id => {
            Err(settings.error("broker.id", format!("it must equal node.id, which is {id}")))
        }
        _ => Ok(id),
    }
}

fn data_dir(settings: &Checked) -> Result<PathBuf, SettingError> {
    let keys = ["log.dirs", "log.dir"];
    let key = keys.into_iter().find(|key| settings.given(key).is_some()).unwrap_or("log.dirs");
    match split_list(settings.text(key)).collect::<Vec<_>>()[..] {
        [dir] => Ok(dir.into()),
        _ => Err(settings.error(key, "name exactly one directory")),
    }
}
