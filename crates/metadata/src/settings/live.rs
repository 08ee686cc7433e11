//! The settings in force that the config APIs can change, apart from those of topics.

use std::time::Duration;

use super::{ConnectionLimits, Layers, NodeSettings, Scope, Setting};
use crate::{GroupName, Image, Overrides, Refusal};

#[derive(Clone, Debug)]
pub struct LiveSettings {
    pub connections: ConnectionLimits,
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
            cleaner_backoff: Duration::from_millis(layers.broker_value("log.cleaner.backoff.ms")),
            cleaner_buffer_bytes: layers.broker_value("log.cleaner.dedupe.buffer.size"),
            producer_id_expiration_ms: layers.broker_value("producer.id.expiration.ms"),
            verifies_transactions: layers.broker_value("transaction.partition.verification.enable"),
            leader_throttle: layers.broker_value("leader.replication.throttled.rate"),
            follower_throttle: layers.broker_value("follower.replication.throttled.rate"),
        }
    }
}

/// The pace of a group that uses the consumer protocol.
#[derive(Clone, Copy, Debug)]
pub struct GroupTiming {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
}

impl GroupTiming {
    pub fn resolve(node: &NodeSettings, image: &Image, group: &GroupName) -> Self {
        Self::of(Layers::new(node, image), image.group_overrides(group))
    }

    fn of(layers: Layers<'_>, overrides: &Overrides) -> Self {
        let millis = |key| {
            let setting = Setting::find(Scope::Group, key).expect("the key is in the registry");
            let value = layers.own_or_inherited(setting, overrides).and_then(|v| v.parse().ok());
            Duration::from_millis(value.expect("the value was checked against its kind"))
        };
        Self {
            session_timeout: millis("consumer.session.timeout.ms"),
            heartbeat_interval: millis("consumer.heartbeat.interval.ms"),
            assignment_interval: millis("consumer.assignment.interval.ms"),
        }
    }

    /// Whether a group's settings, together with what it inherits, lie within a broker's bounds.
    pub fn check(node: &NodeSettings, image: &Image, overrides: &Overrides) -> Result<(), Refusal> {
        let layers = Layers::new(node, image);
        let timing = Self::of(layers, overrides);
        for (name, value) in [
            ("session.timeout.ms", timing.session_timeout),
            ("heartbeat.interval.ms", timing.heartbeat_interval),
            ("assignment.interval.ms", timing.assignment_interval),
        ] {
            let keys = ["min", "max"].map(|bound| format!("group.consumer.{bound}.{name}"));
            let [min, max] = keys.each_ref().map(|key| layers.broker_value::<u128>(key));
            let is_own = overrides.contains_key(&format!("consumer.{name}"));
            if is_own && !(min..=max).contains(&value.as_millis()) {
                let [min_key, max_key] = keys;
                return Err(Refusal::InvalidConfig(format!(
                    "consumer.{name} must be from {min} ({min_key}) to {max} ({max_key})."
                )));
            }
        }
        if timing.session_timeout <= timing.heartbeat_interval {
            let reason = "consumer.session.timeout.ms must be more than the heartbeat interval.";
            return Err(Refusal::InvalidConfig(reason.into()));
        }
        Ok(())
    }
}
