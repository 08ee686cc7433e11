//! The commands that Klamm sends. A field is `required` where a client fails without it.

use prost::{Message, Oneof};

use super::{AuthData, Empty, MessageId, Target};

#[derive(Message)]
#[prost(skip_debug)]
pub(super) struct ReplyFrame {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    #[prost(
        oneof = "Reply",
        tags = "3, 7, 8, 9, 13, 14, 15, 16, 17, 18, 19, 22, 24, 26, 30, 31, 33, 35, 36, 38, 40"
    )]
    body: Option<Reply>,
}

/// A command's tag is its type's number.
macro_rules! replies {
    ($($tag:literal $name:ident,)* ; $($shared_tag:literal $variant:ident($body:ident),)*) => {
        #[derive(Clone, PartialEq, Oneof)]
        #[prost(skip_debug)]
        pub(crate) enum Reply {
            $(#[prost(message, tag = $tag)] $name($name),)*
            $(#[prost(message, tag = $shared_tag)] $variant($body),)*
        }

        $(impl From<$name> for Reply {
            fn from(body: $name) -> Self {
                Self::$name(body)
            }
        })*

        impl ReplyFrame {
            pub(super) fn of(body: Reply) -> Self {
                let kind = match body {
                    $(Reply::$name(_) => $tag,)*
                    $(Reply::$variant(_) => $shared_tag,)*
                };
                Self { kind, body: Some(body) }
            }
        }
    };
}

replies! {
    3 Connected,
    7 SendReceipt,
    8 SendError,
    9 Delivered,
    13 Success,
    14 Failure,
    17 ProducerSuccess,
    22 PartitionCount,
    24 Whereabouts,
    30 LastMessage,
    31 ActiveChange,
    33 TopicList,
    36 AuthChallenge,
    38 AckResponse,
    ;
    15 CloseProducer(Target),
    16 CloseConsumer(Target),
    18 Ping(Empty),
    19 Pong(Empty),
    26 NoStats(Verdict),
    35 NoSchema(Verdict),
    40 SchemaVersion(Verdict),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Connected {
    #[prost(string, required, tag = "1")]
    pub(crate) server_version: String,
    #[prost(int32, required, tag = "2")]
    pub(crate) protocol_version: i32,
    #[prost(int32, required, tag = "3")]
    pub(crate) max_message_bytes: i32,
    #[prost(message, tag = "4")]
    pub(crate) features: Option<ServerFeatures>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ServerFeatures {
    #[prost(bool, tag = "5")]
    pub(crate) counts_partitions_without_creating: bool,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(crate) struct AuthChallenge {
    #[prost(message, tag = "2")]
    pub(crate) challenge: Option<AuthData>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Success {
    #[prost(uint64, required, tag = "1")]
    pub(crate) request_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Failure {
    #[prost(uint64, required, tag = "1")]
    pub(crate) request_id: u64,
    #[prost(int32, required, tag = "2")]
    pub(crate) error: i32,
    #[prost(string, required, tag = "3")]
    pub(crate) message: String,
}

/// An answer about a schema or statistics.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Verdict {
    #[prost(uint64, required, tag = "1")]
    pub(crate) request_id: u64,
    #[prost(int32, optional, tag = "2")]
    pub(crate) error: Option<i32>,
    #[prost(string, optional, tag = "3")]
    pub(crate) message: Option<String>,
    #[prost(bytes, optional, tag = "4")]
    pub(crate) schema_version: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct PartitionCount {
    #[prost(uint32, optional, tag = "1")]
    pub(crate) partitions: Option<u32>,
    #[prost(uint64, required, tag = "2")]
    pub(crate) request_id: u64,
    #[prost(bool, required, tag = "3")]
    pub(crate) has_failed: bool,
    #[prost(int32, optional, tag = "4")]
    pub(crate) error: Option<i32>,
    #[prost(string, optional, tag = "5")]
    pub(crate) message: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Whereabouts {
    #[prost(string, optional, tag = "1")]
    pub(crate) url: Option<String>,
    #[prost(string, optional, tag = "2")]
    pub(crate) tls_url: Option<String>,
    #[prost(int32, required, tag = "3")]
    pub(crate) outcome: i32,
    #[prost(uint64, required, tag = "4")]
    pub(crate) request_id: u64,
    #[prost(bool, tag = "5")]
    pub(crate) is_authoritative: bool,
    #[prost(int32, optional, tag = "6")]
    pub(crate) error: Option<i32>,
    #[prost(string, optional, tag = "7")]
    pub(crate) message: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TopicList {
    #[prost(uint64, required, tag = "1")]
    pub(crate) request_id: u64,
    #[prost(string, repeated, tag = "2")]
    pub(crate) topics: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ProducerSuccess {
    #[prost(uint64, required, tag = "1")]
    pub(crate) request_id: u64,
    #[prost(string, required, tag = "2")]
    pub(crate) name: String,
    #[prost(int64, required, tag = "3")]
    pub(crate) last_sequence_id: i64,
    #[prost(bytes, required, tag = "4")]
    pub(crate) schema_version: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SendReceipt {
    #[prost(uint64, required, tag = "1")]
    pub(crate) producer_id: u64,
    #[prost(uint64, required, tag = "2")]
    pub(crate) sequence_id: u64,
    #[prost(message, tag = "3")]
    pub(crate) id: Option<MessageId>,
    #[prost(uint64, tag = "4")]
    pub(crate) highest_sequence_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SendError {
    #[prost(uint64, required, tag = "1")]
    pub(crate) producer_id: u64,
    #[prost(uint64, required, tag = "2")]
    pub(crate) sequence_id: u64,
    #[prost(int32, required, tag = "3")]
    pub(crate) error: i32,
    #[prost(string, required, tag = "4")]
    pub(crate) message: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Delivered {
    #[prost(uint64, required, tag = "1")]
    pub(crate) consumer_id: u64,
    #[prost(message, tag = "2")]
    pub(crate) id: Option<MessageId>,
    #[prost(uint32, tag = "3")]
    pub(crate) redeliveries: u32,
    #[prost(uint64, optional, tag = "5")]
    pub(crate) epoch: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct AckResponse {
    #[prost(uint64, required, tag = "1")]
    pub(crate) consumer_id: u64,
    #[prost(int32, optional, tag = "4")]
    pub(crate) error: Option<i32>,
    #[prost(string, optional, tag = "5")]
    pub(crate) message: Option<String>,
    #[prost(uint64, required, tag = "6")]
    pub(crate) request_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ActiveChange {
    #[prost(uint64, required, tag = "1")]
    pub(crate) consumer_id: u64,
    #[prost(bool, required, tag = "2")]
    pub(crate) is_active: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LastMessage {
    #[prost(message, tag = "1")]
    pub(crate) last: Option<MessageId>,
    #[prost(uint64, required, tag = "2")]
    pub(crate) request_id: u64,
    /// The consumer has acknowledged all up to this one.
    #[prost(message, tag = "3")]
    pub(crate) passed: Option<MessageId>,
}
