//! What others may know of a group: administrators, and the expiry of its offsets.

use std::collections::HashSet;

use bytes::Bytes;

use super::{Classic, Profile, State};
use crate::{Text, consumer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    pub state: State,
    pub protocol_type: Text,
    /// Empty unless the group is stable, as is the members' metadata.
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

impl Classic {
    pub(crate) fn describe(&self) -> Description {
        let protocol = self.protocol.as_ref().filter(|_| self.state() == State::Stable);
        let members = self.members.iter().map(|(id, member)| MemberDescription {
            id: id.clone(),
            profile: member.profile.clone(),
            metadata: member.metadata(protocol),
            assignment: member.assignment.clone(),
        });
        Description {
            state: self.state(),
            protocol_type: self.protocol_type.clone(),
            protocol: protocol.cloned().unwrap_or_default(),
            members: members.collect(),
        }
    }

    /// When its last member left, if it has none.
    pub(crate) fn empty_since_ms(&self) -> Option<i64> {
        (self.state() == State::Empty).then_some(self.changed_at_ms)
    }

    /// What the members that are consumers ask for, even before a protocol has been chosen.
    pub(crate) fn wanted_topics(&self) -> HashSet<Text> {
        let members =
            self.members.iter().filter(|_| &*self.protocol_type == crate::CONSUMERS_PROTOCOL);
        let offers = members.filter_map(|(_, member)| member.protocols.first());
        offers.filter_map(|it| consumer::subscribed_topics(&it.metadata).ok()).flatten().collect()
    }

    /// `None` if some member's metadata is not a consumer's.
    pub(crate) fn subscribed_topics(&self) -> Option<HashSet<Text>> {
        let mut topics = (self.members.is_empty()
            || &*self.protocol_type == crate::CONSUMERS_PROTOCOL)
            .then(HashSet::new)?;
        for (_, member) in self.members.iter() {
            topics.extend(
                consumer::subscribed_topics(&member.metadata(self.protocol.as_ref())).ok()?,
            );
        }
        Some(topics)
    }
}
