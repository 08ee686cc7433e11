//! The settings of a topic: all of Kafka's, and our own.

use super::broker_keys::NO_EFFECT;
use super::registry::Coarser;
use super::{Kind, Setting};

const NEVER: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];

#[rustfmt::skip]
pub(super) const ALL: &[Setting] = &[
    Setting::new("cleanup.policy", Kind::Choices(&["compact", "delete"]), "delete",
        "Whether old segments are deleted, compacted to the last value of each key, or both.")
        .broker_key("log.cleanup.policy"),
    Setting::new("compression.type", Kind::Choice(CODECS), "producer",
        "The codec that batches are stored in; producer keeps each as it came.")
        .broker_key("compression.type"),
    Setting::new("delete.retention.ms", Kind::long(0), "86400000",
        "How long a tombstone stays after its first compaction.")
        .broker_key("log.cleaner.delete.retention.ms"),
    Setting::new("errors.deadletterqueue.group.enable", Kind::Bool, "false",
        "Lets share groups write their dead letters to the topic."),
    Setting::new("flush.messages", Kind::long(1), NEVER,
        "1 means the same as klamm.durability=sync. Other values have no effect.")
        .broker_key("log.flush.interval.messages"),
    Setting::new("follower.replication.throttled.replicas", Kind::ReplicaList, "",
        "The followers, as partition:broker or *, that catch up no faster than their broker's rate."),
    Setting::new("leader.replication.throttled.replicas", Kind::ReplicaList, "",
        "The leaders, as partition:broker or *, that let followers catch up no faster than their broker's rate."),
    Setting::new("unclean.leader.election.enable", Kind::Bool, "false",
        "Lets a replica that may lack acknowledged records lead when no other can.")
        .broker_key("unclean.leader.election.enable"),
    Setting::new("index.interval.bytes", Kind::int(0), "4096",
        "The bytes of log between two index entries.")
        .broker_key("log.index.interval.bytes"),
    Setting::optional("internal.segment.bytes", Kind::int(1),
        "Replaces segment.bytes, without its lower limit. Meant for tests.")
        .hidden(),
    Setting::new("klamm.durability", Kind::Choice(&["sync", "os"]), "sync",
        "With sync an acknowledged record survives a power cut; with os, only a killed process.")
        .broker_key("klamm.durability"),
    Setting::new("klamm.memory.bytes", Kind::long(1024), "33554432",
        "Under klamm.storage=memory, the most that a partition holds. Its oldest records make room for new ones."),
    Setting::new("klamm.pulsar.deduplication", Kind::Bool, "false",
        "Drops a Pulsar message whose sequence id is not above the last of its producer's name."),
    Setting::new("klamm.pulsar.partitioned", Kind::Bool, "false",
        "Shows the topic to Pulsar's clients as partitioned even while it has only one partition."),
    Setting::new("klamm.schema.validation", Kind::Choice(&["none", "payload"]), "none",
        "With payload, each value must fit a schema of the subject TOPIC-value."),
    Setting::new("klamm.storage", Kind::Choice(&["disk", "memory"]), "disk",
        "With memory no record reaches a disk. It is fixed when the topic is created."),
    Setting::new("klamm.retention.acked", Kind::Bool, "false",
        "Deletes the records that every subscription has passed. The broker's retention by time and size then does not apply."),
    Setting::new("klamm.ttl.ms", Kind::long(-1), "-1",
        "How long after its append a record may be delivered; -1 or 0 for no limit."),
    Setting::new("max.compaction.lag.ms", Kind::long(1), NEVER,
        "The longest that a record waits to be compacted.")
        .broker_key("log.cleaner.max.compaction.lag.ms"),
    Setting::new("max.message.bytes", Kind::int(0), "1048588",
        "The largest record batch, after compression.")
        .broker_key("message.max.bytes"),
    Setting::new("message.downconversion.enable", Kind::Bool, "true",
        "Whether consumers from before Kafka 0.11 are served, which costs the broker a conversion.")
        .broker_key("log.message.downconversion.enable")
        .hidden(),
    Setting::new("message.timestamp.after.max.ms", Kind::long(0), "3600000",
        "How far a producer's timestamp may lie ahead of the broker's clock.")
        .broker_key("log.message.timestamp.after.max.ms"),
    Setting::new("message.timestamp.before.max.ms", Kind::long(0), NEVER,
        "How far a producer's timestamp may lie behind the broker's clock.")
        .broker_key("log.message.timestamp.before.max.ms"),
    Setting::new("message.timestamp.type", Kind::Choice(&["CreateTime", "LogAppendTime"]), "CreateTime",
        "Whether records carry the producer's time or the broker's.")
        .broker_key("log.message.timestamp.type"),
    Setting::new("min.cleanable.dirty.ratio", Kind::Ratio, "0.5",
        "The share of a log that must be uncompacted before compaction starts.")
        .broker_key("log.cleaner.min.cleanable.ratio"),
    Setting::new("min.compaction.lag.ms", Kind::long(0), "0",
        "How long a record is safe from compaction.")
        .broker_key("log.cleaner.min.compaction.lag.ms"),
    Setting::new("min.insync.replicas", Kind::int(1), "1",
        "With fewer replicas in sync, acks=all is refused and nothing is committed. It counts as no more than the replication factor.")
        .broker_key("min.insync.replicas"),
    Setting::new("retention.bytes", Kind::long(i64::MIN), "-1",
        "The size of a partition above which its oldest segments go; -1 for no limit.")
        .broker_key("log.retention.bytes"),
    Setting::new("retention.ms", Kind::long(-1), WEEK_MS,
        "The age at which a segment goes; -1 for no limit.")
        .broker_key("log.retention.ms")
        .coarser(&[
            Coarser { name: "log.retention.minutes", unit_ms: MINUTE_MS, kind: Kind::int(-1), default: None,
                help: "Stands in for log.retention.ms." },
            Coarser { name: "log.retention.hours", unit_ms: HOUR_MS, kind: Kind::int(-1), default: Some("168"),
                help: "Stands in for log.retention.ms and log.retention.minutes." },
        ]),
    Setting::new("segment.bytes", Kind::int(1 << 20), "1073741824",
        "The size at which a new segment starts.")
        .broker_key("log.segment.bytes"),
    Setting::new("segment.ms", Kind::long(1), WEEK_MS,
        "The age at which a new segment starts.")
        .broker_key("log.roll.ms")
        .coarser(&[
            Coarser { name: "log.roll.hours", unit_ms: HOUR_MS, kind: Kind::int(1), default: Some("168"),
                help: "Stands in for log.roll.ms." },
        ]),

    // Applications and tools set these and expect to read them back.
    Setting::new("compression.gzip.level", Kind::Int { min: -1, max: 9 }, "-1", NO_EFFECT)
        .broker_key("compression.gzip.level"),
    Setting::new("compression.lz4.level", Kind::Int { min: 1, max: 17 }, "9", NO_EFFECT)
        .broker_key("compression.lz4.level"),
    Setting::new("compression.zstd.level", Kind::Int { min: -131_072, max: 22 }, "3", NO_EFFECT)
        .broker_key("compression.zstd.level"),
    Setting::new("file.delete.delay.ms", Kind::long(0), "60000", NO_EFFECT)
        .broker_key("log.segment.delete.delay.ms"),
    Setting::new("flush.ms", Kind::long(0), NEVER, NO_EFFECT)
        .broker_key("log.flush.interval.ms"),
    Setting::new("local.retention.bytes", Kind::long(-2), "-2", NO_EFFECT)
        .broker_key("log.local.retention.bytes"),
    Setting::new("local.retention.ms", Kind::long(-2), "-2", NO_EFFECT)
        .broker_key("log.local.retention.ms"),
    Setting::new("max.decompressed.message.bytes", Kind::Int { min: 1, max: i32::MAX - 8 }, "2147483639", NO_EFFECT)
        .broker_key("max.decompressed.message.bytes"),
    Setting::new("preallocate", Kind::Bool, "false", NO_EFFECT)
        .broker_key("log.preallocate"),
    Setting::new("remote.copy.lag.bytes", Kind::long(-1), "-1", NO_EFFECT)
        .broker_key("log.remote.copy.lag.bytes"),
    Setting::new("remote.copy.lag.ms", Kind::long(-1), "0", NO_EFFECT)
        .broker_key("log.remote.copy.lag.ms"),
    Setting::new("remote.log.copy.disable", Kind::Bool, "false", NO_EFFECT),
    Setting::new("remote.log.delete.on.disable", Kind::Bool, "false", NO_EFFECT),
    Setting::new("remote.storage.enable", Kind::Off, "false", "Klamm has no tiered storage."),
    Setting::new("segment.index.bytes", Kind::int(4), "10485760", NO_EFFECT)
        .broker_key("log.index.size.max.bytes"),
    Setting::new("segment.jitter.ms", Kind::long(0), "0", NO_EFFECT)
        .broker_key("log.roll.jitter.ms")
        .coarser(&[
            Coarser { name: "log.roll.jitter.hours", unit_ms: HOUR_MS, kind: Kind::int(0), default: Some("0"),
                help: NO_EFFECT },
        ]),
];
