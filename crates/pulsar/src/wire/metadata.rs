//! What stands before a payload. Text is held as bytes, since it is only passed on.

use prost::Message;

use super::Empty;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Property {
    #[prost(bytes, required, tag = "1")]
    pub(crate) name: Vec<u8>,
    #[prost(bytes, required, tag = "2")]
    pub(crate) value: Vec<u8>,
}

/// Of a message or a batch, as far as it is read.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct SentMetadata {
    #[prost(uint64, tag = "2")]
    pub(crate) sequence_id: u64,
    #[prost(int64, tag = "3")]
    pub(crate) publish_ms: i64,
    #[prost(message, repeated, tag = "4")]
    pub(crate) properties: Vec<Property>,
    #[prost(bytes, optional, tag = "6")]
    pub(crate) key: Option<Vec<u8>>,
    /// The last of them.
    #[prost(bytes, optional, tag = "7")]
    pub(crate) replicate_to: Option<Vec<u8>>,
    #[prost(int32, tag = "8")]
    pub(crate) codec: i32,
    #[prost(uint32, tag = "9")]
    pub(crate) plain_bytes: u32,
    /// Missing unless it is a batch.
    #[prost(uint32, optional, tag = "11")]
    pub(crate) batch_count: Option<u32>,
    #[prost(int64, tag = "12")]
    pub(crate) event_ms: i64,
    #[prost(message, tag = "13")]
    pub(crate) encryption_keys: Option<Empty>,
    #[prost(bool, tag = "17")]
    pub(crate) is_key_base64: bool,
    #[prost(bytes, optional, tag = "18")]
    pub(crate) ordering_key: Option<Vec<u8>>,
    #[prost(int64, optional, tag = "19")]
    pub(crate) deliver_at_ms: Option<i64>,
    #[prost(int32, optional, tag = "20")]
    pub(crate) marker: Option<i32>,
    #[prost(bool, tag = "25")]
    pub(crate) is_value_null: bool,
    #[prost(int32, tag = "27")]
    pub(crate) chunks: i32,
    #[prost(bool, tag = "30")]
    pub(crate) is_key_null: bool,
}

/// Of a message in a batch.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct SingleMetadata {
    #[prost(message, repeated, tag = "1")]
    pub(crate) properties: Vec<Property>,
    #[prost(bytes, optional, tag = "2")]
    pub(crate) key: Option<Vec<u8>>,
    #[prost(uint32, tag = "3")]
    pub(crate) payload_bytes: u32,
    #[prost(int64, tag = "5")]
    pub(crate) event_ms: i64,
    #[prost(bool, tag = "6")]
    pub(crate) is_key_base64: bool,
    #[prost(bytes, optional, tag = "7")]
    pub(crate) ordering_key: Option<Vec<u8>>,
    #[prost(uint64, optional, tag = "8")]
    pub(crate) sequence_id: Option<u64>,
    #[prost(bool, tag = "9")]
    pub(crate) is_value_null: bool,
    #[prost(bool, tag = "10")]
    pub(crate) is_key_null: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct DeliveredMetadata {
    #[prost(bytes, required, tag = "1")]
    pub(crate) producer_name: Vec<u8>,
    #[prost(int64, required, tag = "2")]
    pub(crate) sequence_id: i64,
    #[prost(int64, required, tag = "3")]
    pub(crate) publish_ms: i64,
    #[prost(message, repeated, tag = "4")]
    pub(crate) properties: Vec<Property>,
    #[prost(bytes, optional, tag = "5")]
    pub(crate) replicated_from: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = "6")]
    pub(crate) key: Option<Vec<u8>>,
    #[prost(uint32, required, tag = "9")]
    pub(crate) plain_bytes: u32,
    #[prost(int64, tag = "12")]
    pub(crate) event_ms: i64,
    #[prost(bool, tag = "17")]
    pub(crate) is_key_base64: bool,
    #[prost(bytes, optional, tag = "18")]
    pub(crate) ordering_key: Option<Vec<u8>>,
    #[prost(int64, optional, tag = "19")]
    pub(crate) deliver_at_ms: Option<i64>,
    #[prost(bool, tag = "25")]
    pub(crate) is_value_null: bool,
}
