//! The settings in force for one topic on one node.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::str::FromStr;

use klamm_protocol::{Compression, NodeId};

use super::{Layers, Limits, NodeSettings, Scope, Setting, split_list};
use crate::topic::ACKED;
use crate::{Image, Topic};

const TTL: &str = "klamm.ttl.ms";

#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub cleanup: CleanupPolicy,
    /// `None` is no limit.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    pub ttl_ms: Option<i64>,
    /// Whether the log's start follows the slowest subscription.
    pub until_acked: bool,
    /// For a memory topic, the most that a partition holds.
    pub ring_bytes: Option<u64>,
    pub segment_bytes: u32,
    pub segment_ms: i64,
    pub index_interval_bytes: u32,
    pub max_message_bytes: usize,
    /// `None` keeps the producer's codec.
    pub compression: Option<Compression>,
    pub converts_to_old_formats: bool,
    pub timestamp_type: TimestampType,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub leader_throttled: Throttled,
    pub follower_throttled: Throttled,
    pub durability: Durability,
    pub takes_dead_letters: bool,
    /// Whether each value must fit one of the topic's schemas.
    pub checks_payloads: bool,
    /// Whether the sequence ids of Pulsar's producers count.
    pub deduplicates: bool,
    /// Whether its bytes count against a namespace's or a tenant's quota.
    pub is_metered: bool,
}

/// With neither, the topic keeps everything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// A record counts once it is synced to the disk.
    Sync,
    /// A record counts once it is in the page cache.
    Os,
}

/// The partitions whose replication is throttled on this node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Throttled {
    All,
    Only(BTreeSet<i32>),
}

impl Throttled {
    fn parse(list: &str, node: NodeId) -> Self {
        let own = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            partition.trim().parse().ok().filter(|_| broker.trim().parse() == Ok(node.get()))
        };
        if list == "*" { Self::All } else { Self::Only(split_list(list).filter_map(own).collect()) }
    }

    pub fn includes(&self, index: i32) -> bool {
        !matches!(self, Self::Only(some) if !some.contains(&index))
    }
}

struct Values<'a> {
    layers: Layers<'a>,
    topic: &'a Topic,
}

impl Values<'_> {
    fn optional<T: FromStr<Err: Debug>>(&self, key: &str) -> Option<T> {
        let setting = Setting::find(Scope::Topic, key).expect("the key is in the registry");
        let text = self.layers.own_or_inherited(setting, &self.topic.overrides)?;
        Some(text.parse().expect("the value was checked against its kind"))
    }

    fn get<T: FromStr<Err: Debug>>(&self, key: &str) -> T {
        self.optional(key).expect("the setting has a default")
    }
}

impl TopicSettings {
    /// The result holds for as long as `topic` and [`Image::broker_overrides`] stay the same.
    pub fn resolve(node: &NodeSettings, image: &Image, topic: &Topic) -> Self {
        let values = Values { layers: Layers::of_topic(node, image, &topic.name), topic };
        let text = |key| values.get::<String>(key);
        let has_policy =
            |wanted| split_list(&text("cleanup.policy")).any(|policy| policy == wanted);
        let syncs = text("klamm.durability") == "sync" || values.get::<i64>("flush.messages") == 1;
        let max_message_bytes: u32 = values.get("max.message.bytes");
        let limits = Limits::of(values.layers.inherited);
        let evictable_bytes =
            limits.max_segment_bytes().and_then(|bytes| u32::try_from(bytes).ok());
        // What a namespace sets must not empty the tables that its applications keep in topics.
        let may_delete = |key: &str| {
            !topic.name.is_internal() && (has_policy("delete") || topic.overrides.contains_key(key))
        };
        let until_acked = topic.is_kept_until_acked() && may_delete(ACKED);
        let limit = |key| match until_acked && topic.chosen(key).is_none() {
            true => -1,
            false => values.get::<i64>(key),
        };
        Self {
            cleanup: CleanupPolicy { delete: has_policy("delete"), compact: has_policy("compact") },
            retention_ms: Some(limit("retention.ms")).filter(|&ms| ms >= 0),
            retention_bytes: limit("retention.bytes").try_into().ok(),
            ttl_ms: Some(values.get(TTL)).filter(|&ms| ms > 0 && may_delete(TTL)),
            until_acked,
            ring_bytes: topic.is_in_memory().then(|| values.get("klamm.memory.bytes")),
            segment_bytes: values
                .optional("internal.segment.bytes")
                .unwrap_or_else(|| values.get::<u32>("segment.bytes"))
                .min(evictable_bytes.map_or(u32::MAX, |bytes| bytes.max(max_message_bytes))),
            segment_ms: values.get("segment.ms"),
            index_interval_bytes: values.get("index.interval.bytes"),
            max_message_bytes: max_message_bytes as usize,
            compression: match text("compression.type").as_str() {
                "uncompressed" => Some(Compression::None),
                "gzip" => Some(Compression::Gzip),
                "snappy" => Some(Compression::Snappy),
                "lz4" => Some(Compression::Lz4),
                "zstd" => Some(Compression::Zstd),
                _ => None,
            },
            converts_to_old_formats: values.get("message.downconversion.enable"),
            timestamp_type: match text("message.timestamp.type").as_str() {
                "LogAppendTime" => TimestampType::LogAppendTime,
                _ => TimestampType::CreateTime,
            },
            timestamp_before_max_ms: values.get("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: values.get("message.timestamp.after.max.ms"),
            delete_retention_ms: values.get("delete.retention.ms"),
            min_compaction_lag_ms: values.get("min.compaction.lag.ms"),
            max_compaction_lag_ms: values.get("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: values.get("min.cleanable.dirty.ratio"),
            leader_throttled: Throttled::parse(
                &text("leader.replication.throttled.replicas"),
                node.node_id,
            ),
            follower_throttled: Throttled::parse(
                &text("follower.replication.throttled.replicas"),
                node.node_id,
            ),
            durability: if syncs && !topic.is_in_memory() {
                Durability::Sync
            } else {
                Durability::Os
            },
            is_metered: limits.bytes.is_some() && !topic.is_in_memory(),
            checks_payloads: text("klamm.schema.validation") == "payload",
            deduplicates: values.get("klamm.pulsar.deduplication"),
            takes_dead_letters: values.get("errors.deadletterqueue.group.enable"),
        }
    }
}
