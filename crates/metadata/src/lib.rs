//! What a cluster knows about itself: its settings, the image of its brokers and topics, the
//! records that change that image, and the controller that decides them. Free of I/O and clocks.

mod broker;
mod controller;
mod features;
mod image;
mod liveness;
mod names;
mod partition;
mod record;
pub mod settings;
mod topic;

pub use broker::{Broker, BrokerState, DirectoryId, Endpoint};
pub use controller::{
    Command, ConfigChange, ConfigResource, Decision, Election, FeatureChange, Layout,
    MAX_CLUSTER_PARTITIONS, MAX_TOPIC_PARTITIONS, NewTopic, Outcome, Proposal, Reassignment,
    Refusal, Registration, decide, misled_partitions, widening,
};
pub use features::Feature;
pub use image::{BrokerOverrides, Image};
pub use liveness::Liveness;
pub use names::{
    GroupName, InvalidTopicName, METADATA_TOPIC, Namespace, OFFSETS_TOPIC, TRANSACTIONS_TOPIC,
    TopicName,
};
pub use partition::{Partition, Replicas};
pub use record::Record;
pub use settings::{NodeSettings, TopicSettings};
pub use topic::{Overrides, Topic};
