//! Kafka's vocabulary of settings. One registry feeds parsing, validation, DescribeConfigs and the
//! reference page.

mod access;
mod broker_keys;
mod cluster;
mod container;
mod group;
mod group_keys;
mod kind;
mod layers;
mod limits;
mod listeners;
mod live;
mod node;
mod registry;
mod security;
mod sources;
mod topic;
mod topic_keys;
mod unused;

pub use access::{AccessSettings, ConnectionLimits};
pub use cluster::{Contact, QuorumSettings, ReplicationSettings};
pub use group::{
    DeadLetters, DeliveryRules, GroupConfig, GroupTiming, OffsetReset, SubscriptionType, TreeRules,
    TreeStage,
};
pub(crate) use kind::split_list;
pub use kind::{InvalidValue, Kind};
pub use layers::{Described, Layers, Source, Synonym};
pub use limits::{Limits, QuotaAction};
pub(crate) use listeners::parse_listeners;
pub use listeners::{ADVERTISED, Address, Listener, PulsarSettings};
pub use live::LiveSettings;
pub use node::{
    GroupSettings, InternalTopic, LogFormat, LogLevel, NodeSettings, TransactionSettings,
};
pub use registry::{Scope, Setting};
use security::HTTP_LISTENER;
pub use security::{
    ClientAuth, ClientLogin, ClientSecurity, EntranceSettings, ListenerSecurity, Mechanism,
    PULSAR_LISTENER, Place, PrincipalRules, SaslSettings, Secret, Store, StoreContents,
    TlsSettings, TokenSettings, TokenSource, Url,
};
pub use sources::{SettingError, Sources};
pub use topic::{CleanupPolicy, Durability, Throttled, TimestampType, TopicSettings};
pub(crate) use unused::is_unused_broker_key;
