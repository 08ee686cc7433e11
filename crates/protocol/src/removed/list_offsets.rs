//! ListOffsets 0, which asks where the segments from before a time begin.

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;

use crate::own_message::{fields, version_0};

#[derive(Clone, Debug, Default)]
pub struct OldListOffsetsRequest {
    pub replica_id: i32,
    pub topics: Vec<(StrBytes, Vec<OldOffsetsAsk>)>,
}

#[derive(Clone, Debug)]
pub struct OldOffsetsAsk {
    pub partition: i32,
    pub timestamp: i64,
    pub max_offsets: i32,
}

#[derive(Clone, Debug, Default)]
pub struct OldListOffsetsResponse {
    pub topics: Vec<(StrBytes, Vec<OldOffsets>)>,
}

#[derive(Clone, Debug)]
pub struct OldOffsets {
    pub partition: i32,
    pub error_code: i16,
    /// Highest first.
    pub offsets: Vec<i64>,
}

fields!(OldListOffsetsRequest: replica_id, topics);
fields!(OldOffsetsAsk: partition, timestamp, max_offsets);
fields!(OldListOffsetsResponse: topics);
fields!(OldOffsets: partition, error_code, offsets);
version_0!(ApiKey::ListOffsets as i16, OldListOffsetsRequest, OldListOffsetsResponse);
