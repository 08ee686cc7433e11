//! What `__consumer_offsets` holds. The last record for a key is the truth; `None` deletes it.

use bytes::Bytes;
use klamm_protocol::batch::Marker;
use klamm_protocol::{ProducerId, TopicId};

use crate::{Commit, Committed, ConsumerRecord, Profile, ShareRecord, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Offset {
        group: Text,
        topic: Text,
        partition: i32,
        value: Option<(TopicId, Committed)>,
    },
    /// Counts once the transaction of a producer, here in an epoch, is committed.
    PendingOffset {
        transaction: (ProducerId, i16),
        group: Text,
        commit: Commit,
    },
    /// Has no key, and is a batch of its own.
    Marker(Marker),
    Group {
        group: Text,
        value: Option<GroupRecord>,
    },
    Consumer {
        group: Text,
        record: ConsumerRecord,
    },
    Share {
        group: Text,
        record: ShareRecord,
    },
}

impl Record {
    /// The producer and the epoch that its batch must carry.
    pub fn transaction(&self) -> Option<(ProducerId, i16)> {
        match self {
            Self::PendingOffset { transaction, .. } => Some(*transaction),
            _ => None,
        }
    }

    /// Whether a crash must not come between this and the next record of the same step.
    pub fn belongs_with(&self, next: &Self) -> bool {
        self.membership_of().is_some() && self.membership_of() == next.membership_of()
    }

    fn membership_of(&self) -> Option<&Text> {
        match self {
            Self::Group { group, .. }
            | Self::Consumer { group, .. }
            | Self::Share { group, .. } => Some(group),
            _ => None,
        }
    }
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
