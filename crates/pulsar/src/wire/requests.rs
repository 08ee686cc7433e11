//! The commands that clients send. A command's tag is its type's number. One that may hold a secret
//! has no `Debug`.

use prost::{Message, Oneof};

#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct RequestFrame {
    #[prost(int32, required, tag = "1")]
    pub(super) kind: i32,
    #[prost(
        oneof = "Request",
        tags = "2, 4, 5, 6, 10, 11, 12, 15, 16, 18, 19, 20, 21, 23, 25, 28, 29, 32, 34, 37, 39, 50, 62, 64"
    )]
    pub(super) body: Option<Request>,
}

#[derive(Clone, PartialEq, Oneof)]
#[prost(skip_debug)]
pub(crate) enum Request {
    #[prost(message, tag = "2")]
    Connect(Connect),
    #[prost(message, tag = "4")]
    Subscribe(Subscribe),
    #[prost(message, tag = "5")]
    Producer(Producer),
    #[prost(message, tag = "6")]
    Send(Send),
    #[prost(message, tag = "10")]
    Ack(Ack),
    #[prost(message, tag = "11")]
    Flow(Flow),
    #[prost(message, tag = "12")]
    Unsubscribe(Unsubscribe),
    #[prost(message, tag = "15")]
    CloseProducer(Target),
    #[prost(message, tag = "16")]
    CloseConsumer(Target),
    #[prost(message, tag = "18")]
    Ping(Empty),
    #[prost(message, tag = "19")]
    Pong(Empty),
    #[prost(message, tag = "20")]
    Redeliver(Redeliver),
    #[prost(message, tag = "21")]
    Partitions(Partitions),
    #[prost(message, tag = "23")]
    Lookup(Lookup),
    #[prost(message, tag = "25")]
    ConsumerStats(Asked),
    #[prost(message, tag = "28")]
    Seek(Seek),
    #[prost(message, tag = "29")]
    LastMessageId(Target),
    #[prost(message, tag = "32")]
    Topics(Topics),
    #[prost(message, tag = "34")]
    GetSchema(Asked),
    #[prost(message, tag = "37")]
    AuthResponse(AuthResponse),
    #[prost(message, tag = "39")]
    RegisterSchema(RegisterSchema),
    #[prost(message, tag = "50")]
    NewTransaction(Asked),
    #[prost(message, tag = "62")]
    ConnectToTransactions(Asked),
    #[prost(message, tag = "64")]
    WatchTopics(Asked),
}

impl Request {
    /// Pulsar's name for it.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Connect(_) => "connect",
            Self::Subscribe(_) => "subscribe",
            Self::Producer(_) => "producer",
            Self::Send(_) => "send",
            Self::Ack(_) => "ack",
            Self::Flow(_) => "flow",
            Self::Unsubscribe(_) => "unsubscribe",
            Self::CloseProducer(_) => "close_producer",
            Self::CloseConsumer(_) => "close_consumer",
            Self::Ping(_) => "ping",
            Self::Pong(_) => "pong",
            Self::Redeliver(_) => "redeliver_unacknowledged_messages",
            Self::Partitions(_) => "partitioned_metadata",
            Self::Lookup(_) => "lookup",
            Self::ConsumerStats(_) => "consumer_stats",
            Self::Seek(_) => "seek",
            Self::LastMessageId(_) => "get_last_message_id",
            Self::Topics(_) => "get_topics_of_namespace",
            Self::GetSchema(_) => "get_schema",
            Self::AuthResponse(_) => "auth_response",
            Self::RegisterSchema(_) => "get_or_create_schema",
            Self::NewTransaction(_) => "new_txn",
            Self::ConnectToTransactions(_) => "tc_client_connect_request",
            Self::WatchTopics(_) => "watch_topic_list",
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Empty {}

/// A request of which only the id matters.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Asked {
    #[prost(uint64, tag = "1")]
    pub(crate) request_id: u64,
}

/// A command about one producer or consumer.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Target {
    #[prost(uint64, required, tag = "1")]
    pub(crate) id: u64,
    #[prost(uint64, required, tag = "2")]
    pub(crate) request_id: u64,
}

/// The numbers are unsigned in Pulsar's definition, and signed in its clients.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct MessageId {
    #[prost(int64, required, tag = "1")]
    pub(crate) ledger: i64,
    #[prost(int64, required, tag = "2")]
    pub(crate) entry: i64,
    #[prost(int32, optional, tag = "3")]
    pub(crate) partition: Option<i32>,
    #[prost(int32, optional, tag = "4")]
    pub(crate) batch_index: Option<i32>,
    /// A bit for each message of a batch that is still wanted.
    #[prost(int64, repeated, tag = "5")]
    pub(crate) ack_set: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct Connect {
    #[prost(string, tag = "1")]
    pub(crate) client_version: String,
    #[prost(bytes, tag = "3")]
    pub(crate) auth_data: Vec<u8>,
    #[prost(int32, tag = "4")]
    pub(crate) protocol_version: i32,
    #[prost(string, tag = "5")]
    pub(crate) auth_method: String,
    #[prost(string, optional, tag = "6")]
    pub(crate) proxy_to_broker_url: Option<String>,
    #[prost(string, optional, tag = "7")]
    pub(crate) original_principal: Option<String>,
    #[prost(message, tag = "10")]
    pub(crate) features: Option<ClientFeatures>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ClientFeatures {
    #[prost(bool, tag = "1")]
    pub(crate) refreshes_login: bool,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct AuthResponse {
    #[prost(message, tag = "2")]
    pub(crate) response: Option<AuthData>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct AuthData {
    #[prost(string, required, tag = "1")]
    pub(crate) method: String,
    #[prost(bytes, required, tag = "2")]
    pub(crate) data: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Partitions {
    #[prost(string, tag = "1")]
    pub(crate) topic: String,
    #[prost(uint64, tag = "2")]
    pub(crate) request_id: u64,
    /// True if it is missing.
    #[prost(bool, optional, tag = "6")]
    pub(crate) may_create: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Lookup {
    #[prost(string, tag = "1")]
    pub(crate) topic: String,
    #[prost(uint64, tag = "2")]
    pub(crate) request_id: u64,
    #[prost(string, tag = "7")]
    pub(crate) listener_name: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Topics {
    #[prost(uint64, tag = "1")]
    pub(crate) request_id: u64,
    #[prost(string, tag = "2")]
    pub(crate) namespace: String,
    /// Persistent, non-persistent or all.
    #[prost(int32, tag = "3")]
    pub(crate) mode: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Schema {
    #[prost(int32, tag = "4")]
    pub(crate) kind: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RegisterSchema {
    #[prost(uint64, tag = "1")]
    pub(crate) request_id: u64,
    #[prost(message, tag = "3")]
    pub(crate) schema: Option<Schema>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Producer {
    #[prost(string, tag = "1")]
    pub(crate) topic: String,
    #[prost(uint64, tag = "2")]
    pub(crate) producer_id: u64,
    #[prost(uint64, tag = "3")]
    pub(crate) request_id: u64,
    #[prost(string, tag = "4")]
    pub(crate) name: String,
    #[prost(bool, tag = "5")]
    pub(crate) is_encrypted: bool,
    #[prost(message, tag = "7")]
    pub(crate) schema: Option<Schema>,
    /// True if it is missing.
    #[prost(bool, optional, tag = "9")]
    pub(crate) has_own_name: Option<bool>,
    #[prost(int32, tag = "10")]
    pub(crate) access_mode: i32,
    #[prost(string, tag = "13")]
    pub(crate) initial_subscription: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Send {
    #[prost(uint64, tag = "1")]
    pub(crate) producer_id: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) sequence_id: u64,
    #[prost(uint64, optional, tag = "4")]
    pub(crate) transaction: Option<u64>,
    #[prost(uint64, tag = "6")]
    pub(crate) highest_sequence_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Subscribe {
    #[prost(string, tag = "1")]
    pub(crate) topic: String,
    #[prost(string, tag = "2")]
    pub(crate) subscription: String,
    /// Exclusive, Shared, Failover or Key_Shared.
    #[prost(int32, tag = "3")]
    pub(crate) kind: i32,
    #[prost(uint64, tag = "4")]
    pub(crate) consumer_id: u64,
    #[prost(uint64, tag = "5")]
    pub(crate) request_id: u64,
    #[prost(string, tag = "6")]
    pub(crate) name: String,
    #[prost(int32, tag = "7")]
    pub(crate) priority_level: i32,
    /// True if it is missing.
    #[prost(bool, optional, tag = "8")]
    pub(crate) is_durable: Option<bool>,
    #[prost(message, tag = "9")]
    pub(crate) start: Option<MessageId>,
    #[prost(message, tag = "12")]
    pub(crate) schema: Option<Schema>,
    #[prost(bool, tag = "13")]
    pub(crate) starts_at_earliest: bool,
    #[prost(bool, tag = "14")]
    pub(crate) replicates_state: bool,
    /// True if it is missing.
    #[prost(bool, optional, tag = "15")]
    pub(crate) may_create: Option<bool>,
    #[prost(uint64, tag = "16")]
    pub(crate) rollback_seconds: u64,
    #[prost(message, tag = "17")]
    pub(crate) key_sharing: Option<KeySharing>,
    /// The last of them.
    #[prost(message, tag = "18")]
    pub(crate) property: Option<Empty>,
    #[prost(uint64, optional, tag = "19")]
    pub(crate) epoch: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct KeySharing {
    #[prost(bool, tag = "1")]
    pub(crate) is_sticky: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Flow {
    #[prost(uint64, tag = "1")]
    pub(crate) consumer_id: u64,
    #[prost(uint32, tag = "2")]
    pub(crate) permits: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Ack {
    #[prost(uint64, tag = "1")]
    pub(crate) consumer_id: u64,
    #[prost(bool, tag = "2")]
    pub(crate) is_cumulative: bool,
    #[prost(message, repeated, tag = "3")]
    pub(crate) ids: Vec<MessageId>,
    #[prost(uint64, optional, tag = "6")]
    pub(crate) transaction: Option<u64>,
    #[prost(uint64, optional, tag = "8")]
    pub(crate) request_id: Option<u64>,
}

/// With no ids, it is about all that the consumer holds.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Redeliver {
    #[prost(uint64, tag = "1")]
    pub(crate) consumer_id: u64,
    #[prost(message, repeated, tag = "2")]
    pub(crate) ids: Vec<MessageId>,
    #[prost(uint64, optional, tag = "3")]
    pub(crate) epoch: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Seek {
    #[prost(uint64, tag = "1")]
    pub(crate) consumer_id: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) request_id: u64,
    #[prost(message, tag = "3")]
    pub(crate) id: Option<MessageId>,
    #[prost(int64, optional, tag = "4")]
    pub(crate) time_ms: Option<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Unsubscribe {
    #[prost(uint64, tag = "1")]
    pub(crate) consumer_id: u64,
    #[prost(uint64, tag = "2")]
    pub(crate) request_id: u64,
    #[prost(bool, tag = "3")]
    pub(crate) is_forced: bool,
}
