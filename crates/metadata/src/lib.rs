//! What a cluster knows about itself: its settings, the image of its brokers and topics, the
//! records that change that image, and the controller that decides them. Free of I/O and clocks.

mod acl;
mod broker;
mod client_quota;
mod cluster_format;
mod controller;
mod features;
mod image;
mod link;
mod liveness;
mod names;
mod partition;
mod record;
mod registry;
pub mod settings;
mod tenancy;
mod topic;
mod users;

pub use acl::{Acl, AclFilter, Acls, Grant, Operation, PatternKind, Permission, ResourceKind};
pub use broker::{Broker, BrokerState, DirectoryId, Endpoint};
pub use client_quota::{QuotaEntity, QuotaKind, QuotaName, Quotas, Rate};
pub use cluster_format::ClusterFormat;
pub use controller::{
    AccessChange, BackupChange, Command, ConfigChange, ConfigResource, Decision, Election,
    FeatureChange, Layout, LinkChange, LinkEdit, MAX_CLUSTER_PARTITIONS, MAX_TOPIC_PARTITIONS,
    NewTopic, Outcome, Proposal, Reassignment, Refusal, Registration, SchemaChange, TenancyChange,
    decide, fence_all, misled_partitions, widening,
};
pub use features::Feature;
pub use image::{BrokerOverrides, Image};
pub use link::{
    Link, LinkMode, LinkOptions, LinkState, Mirror, Phase, Renames, Sealed, SourceRegistry,
};
pub use liveness::Liveness;
pub use names::{
    GroupName, InvalidNamespace, InvalidTopicName, METADATA_TOPIC, Namespace, OFFSETS_TOPIC,
    TRANSACTIONS_TOPIC, TopicName,
};
pub use partition::{Partition, Replicas};
pub use record::Record;
pub use registry::{
    Annex, Compatibility, Digest, Registry, RegistryEdit, SchemaFormat, SchemaId, SchemaMode,
    SchemaReference, SchemaRules, StoredSchema, SubjectVersion, Versions,
};
pub use settings::{NodeSettings, TopicSettings};
pub use tenancy::{Space, Tenancy, Tenant};
pub use topic::{Overrides, Topic};
pub use users::{Credentials, ScramCredential, ScramMechanism, User};
