//! Kafka's wire format, free of I/O: frames, the version table, bounded decoding and record batches.

mod ids;

pub use ids::{InvalidTopicId, LeaderEpoch, NodeId, Offset, PartitionId, ProducerId, TopicId};

/// The codec of a batch's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}
