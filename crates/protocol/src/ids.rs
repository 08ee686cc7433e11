//! The numbers that Kafka's protocol passes around, each with a type of its own.

use std::fmt;
use std::ops::Add;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Defines an integer that is never negative. The wire's `-1` becomes `None` at the edge.
macro_rules! non_negative {
    ($(#[$doc:meta])* $name:ident($raw:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name($raw);

        impl $name {
            pub const ZERO: Self = Self(0);
            pub const MAX: Self = Self(<$raw>::MAX);

            pub const fn new(raw: $raw) -> Option<Self> {
                if raw >= 0 { Some(Self(raw)) } else { None }
            }

            pub const fn get(self) -> $raw {
                self.0
            }

            /// The value as the wire spells it, with `-1` for none.
            pub fn or_minus_one(value: Option<Self>) -> $raw {
                value.map_or(-1, Self::get)
            }
        }

        impl Add<u32> for $name {
            type Output = Self;

            fn add(self, count: u32) -> Self {
                Self(self.0.saturating_add_unsigned(count.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

non_negative! {
    /// A record's position in its partition.
    Offset(i64)
}
non_negative! {
    /// Counts a partition's changes of leader.
    LeaderEpoch(i32)
}
non_negative! {
    /// Names an idempotent producer.
    ProducerId(i64)
}
non_negative! {
    /// Names a broker or a controller.
    NodeId(i32)
}

/// Names one life of a topic: a name that is deleted and created again gets a new id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId([u8; 16]);

impl TopicId {
    /// `None` for the zero id, which the wire uses for "no id".
    pub fn new(uuid: Uuid) -> Option<Self> {
        (!uuid.is_nil()).then_some(Self(uuid.into_bytes()))
    }

    /// A fresh id. Its text never starts with a dash, which Kafka's tools would take for a flag.
    pub fn random() -> Self {
        loop {
            let id = Self(Uuid::new_v4().into_bytes());
            if !id.to_string().starts_with('-') {
                return id;
            }
        }
    }

    pub fn uuid(self) -> Uuid {
        Uuid::from_bytes(self.0)
    }
}

/// Kafka's spelling: 22 characters of URL-safe base64.
impl fmt::Display for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Debug for TopicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a topic id is 22 characters of URL-safe base64")]
pub struct InvalidTopicId;

impl FromStr for TopicId {
    type Err = InvalidTopicId;

    fn from_str(text: &str) -> Result<Self, InvalidTopicId> {
        let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| InvalidTopicId)?;
        let uuid = Uuid::from_slice(&bytes).map_err(|_| InvalidTopicId)?;
        Self::new(uuid).ok_or(InvalidTopicId)
    }
}

/// Names a partition without any text of a user's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}
