//! Writing a group to the log, and bringing it back.

use klamm_metadata::settings::GroupSettings;

use super::members::Member;
use super::{Classic, Phase, Protocol};
use crate::{GroupRecord, MemberRecord, Record, Step, Text};

impl Classic {
    pub(super) fn log(&mut self, step: &mut Step) {
        // Their order is all that keeps who came first.
        let members = self.members.by_arrival().into_iter().map(|(id, member)| MemberRecord {
            id: id.clone(),
            profile: member.profile.clone(),
            subscription: member.metadata(self.protocol.as_ref()),
            assignment: member.assignment.clone(),
        });
        let value = GroupRecord {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            changed_at_ms: self.changed_at_ms,
            members: members.collect(),
        };
        step.records.push(Record::Group { group: self.id.clone(), value: Some(value) });
        self.is_logged = true;
    }

    pub(crate) fn restore(id: Text, logged: GroupRecord) -> Self {
        let GroupRecord { protocol_type, generation, protocol, leader, changed_at_ms, members } =
            logged;
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let name = protocol.clone().unwrap_or_default();
        let mut group = Self {
            phase,
            changed_at_ms,
            generation,
            protocol_type,
            protocol,
            leader,
            is_logged: true,
            ..Self::new(id)
        };
        for MemberRecord { id, profile, subscription, assignment } in members {
            let protocols = vec![Protocol { name: name.clone(), metadata: subscription }];
            let arrival = group.members.next_arrival();
            group
                .members
                .insert(id, Member { assignment, arrival, ..Member::new(profile, protocols) });
        }
        group
    }

    pub(crate) fn resume(&mut self, step: &mut Step, settings: &GroupSettings) {
        for id in self.members.ids_where(|_| true) {
            self.members.renew_session(&id, step.now);
        }
        if self.members.len() > settings.max_members {
            self.rebalance(step, settings);
        }
    }
}
