//! What a cluster knows about itself: its settings, the image of its brokers and topics, the
//! records that change that image, and the controller that decides them. Free of I/O and clocks.

mod controller;
mod features;
mod image;
mod names;
mod record;
pub mod settings;
mod topic;

pub use controller::{
    Command, ConfigChange, ConfigResource, Decision, FeatureChange, Layout, MAX_CLUSTER_PARTITIONS,
    MAX_TOPIC_PARTITIONS, NewTopic, Outcome, Refusal, decide,
};
pub use features::Feature;
pub use image::{Broker, BrokerOverrides, Endpoint, Image};
pub use names::{
    GroupName, InvalidTopicName, Namespace, OFFSETS_TOPIC, TRANSACTIONS_TOPIC, TopicName,
};
pub use record::Record;
pub use settings::{NodeSettings, TopicSettings};
pub use topic::{Overrides, Partition, Replicas, Topic};
