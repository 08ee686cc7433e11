//! What `__consumer_offsets` holds. The last record for a key is the truth; `None` deletes it.

use bytes::Bytes;
use klamm_protocol::TopicId;

use crate::{Committed, Profile, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Offset { group: Text, topic: Text, partition: i32, value: Option<(TopicId, Committed)> },
    Group { group: Text, value: Option<GroupRecord> },
}

/// A group as its last completed rebalance left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRecord {
    pub protocol_type: Text,
    pub generation: i32,
    pub protocol: Option<Text>,
    pub leader: Option<Text>,
    pub changed_at_ms: i64,
    pub members: Vec<MemberRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberRecord {
    pub id: Text,
    pub profile: Profile,
    /// Its metadata for the group's protocol.
    pub subscription: Bytes,
    pub assignment: Bytes,
}
