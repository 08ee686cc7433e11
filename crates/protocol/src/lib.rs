//! Kafka's wire format, free of I/O: frames, version negotiation, bounded decoding and record
//! batches.

mod backlog;
pub mod backup;
pub mod batch;
pub mod clients;
mod compression;
pub mod config_resource;
mod frame;
mod guard;
mod ids;
mod message;
pub mod milestones;
pub mod namespaces;
mod own_message;
pub mod peer;
mod releases;
mod removed;
pub mod schema_tag;
mod splice;
pub mod upgrade;
mod versions;

pub use backlog::{Backlog, OpenTree, OpenTrees};
pub use compression::{Compression, InflateError};
pub use frame::{FrameCodec, FrameError};
pub use guard::{DecodeError, MAX_ELEMENTS, newer};
pub use ids::{InvalidTopicId, LeaderEpoch, NodeId, Offset, PartitionId, ProducerId, TopicId};
pub use kafka_protocol::error::ResponseError as ErrorCode;
pub use kafka_protocol::messages;
pub use kafka_protocol::protocol::{Message, Request, StrBytes, VersionRange};
pub use message::{
    EncodeError, RequestHead, correlation_id, decode_request, decode_response, encode_request,
    encode_response,
};
pub use releases::{Release, UnknownRelease, api_keys, api_name};
pub use removed::{OldListOffsetsRequest, OldListOffsetsResponse, OldOffsets, OldOffsetsAsk};
pub use splice::{Hole, encode_response_with_holes};
pub use versions::{NoCommonVersion, PeerVersions, spoken_versions};

/// The Java client's choice, so that a key has one partition whoever writes it.
pub fn partition_of_key(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}

/// CRC-32C, the checksum of record batches and of every file that Klamm stores.
pub fn crc32c(parts: &[&[u8]]) -> u32 {
    if let [whole] = parts {
        return crc_fast::crc32_iscsi(whole);
    }
    let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize() as u32
}
