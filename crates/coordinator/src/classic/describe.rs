//! What others may know of a group: administrators, and the expiry of its offsets.

use std::collections::HashSet;

use bytes::Bytes;

use super::{Classic, Profile, State};
use crate::{Text, codec};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub state: State,
    pub protocol_type: Text,
    /// Empty unless the group is stable, as are the members' metadata and assignments.
    pub protocol: Text,
    pub members: Vec<MemberDescription>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberDescription {
    pub id: Text,
    pub profile: Profile,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

/// Which of a group's offsets can expire (KIP-211, KIP-496).
pub(crate) enum Retention {
    KeepAll,
    /// All but those of the `spared` topics, counting from their commit or `since_ms` if that is later.
    Expire {
        since_ms: i64,
        spared: HashSet<Text>,
    },
}

impl Classic {
    pub(crate) fn describe(&self) -> Description {
        let protocol = self.protocol.as_ref().filter(|_| self.state() == State::Stable);
        let members = self.members.iter().map(|(id, member)| MemberDescription {
            id: id.clone(),
            profile: member.profile.clone(),
            metadata: member.metadata(protocol),
            assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
        });
        Description {
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.cloned().unwrap_or_default(),
            members: members.collect(),
        }
    }

    pub(crate) fn retention(&self) -> Retention {
        let expire = |since_ms, spared| Retention::Expire { since_ms, spared };
        match self.state() {
            State::Empty => expire(self.changed_at_ms, HashSet::new()),
            State::Stable if &*self.protocol_type == "consumer" => {
                self.subscribed_topics().map_or(Retention::KeepAll, |topics| expire(0, topics))
            }
            _ => Retention::KeepAll,
        }
    }

    /// `None` if some member's metadata is not a consumer's.
    fn subscribed_topics(&self) -> Option<HashSet<Text>> {
        let mut topics = HashSet::new();
        for (_, member) in self.members.iter() {
            topics.extend(codec::subscribed_topics(&member.metadata(self.protocol.as_ref())).ok()?);
        }
        Some(topics)
    }
}
