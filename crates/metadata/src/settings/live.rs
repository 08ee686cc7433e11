//! The settings in force that the config APIs can change, apart from those of topics and groups.

use std::time::Duration;

use super::{ConnectionLimits, Layers, LogLevel, NodeSettings};
use crate::Image;

#[derive(Clone, Debug)]
pub struct LiveSettings {
    pub connections: ConnectionLimits,
    pub log_level: LogLevel,
    pub cleaner_backoff: Duration,
    pub cleaner_buffer_bytes: usize,
    pub producer_id_expiration_ms: i64,
    pub verifies_transactions: bool,
    /// In bytes a second.
    pub leader_throttle: u64,
    pub follower_throttle: u64,
}

impl LiveSettings {
    pub fn resolve(node: &NodeSettings, image: &Image) -> Self {
        let layers = Layers::new(node, image);
        Self {
            connections: ConnectionLimits::resolve(layers),
            log_level: LogLevel::named(&layers.broker_value::<String>("klamm.log.level")),
            cleaner_backoff: Duration::from_millis(layers.broker_value("log.cleaner.backoff.ms")),
            cleaner_buffer_bytes: layers.broker_value("log.cleaner.dedupe.buffer.size"),
            producer_id_expiration_ms: layers.broker_value("producer.id.expiration.ms"),
            verifies_transactions: layers.broker_value("transaction.partition.verification.enable"),
            leader_throttle: layers.broker_value("leader.replication.throttled.rate"),
            follower_throttle: layers.broker_value("follower.replication.throttled.rate"),
        }
    }
}
