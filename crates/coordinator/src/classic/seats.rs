//! Handing a group's members over to the consumer protocol, and taking them back.

use bytes::Bytes;
use klamm_metadata::settings::GroupSettings;

use super::members::Member;
use super::{Classic, Phase, Profile, Protocol};
use crate::{GroupError, Record, Step, Text};

/// A member, as far as it outlasts a change of protocol.
pub(crate) struct Seat {
    pub(crate) id: Text,
    pub(crate) profile: Profile,
    pub(crate) protocols: Vec<Protocol>,
    pub(crate) assignment: Bytes,
}

impl Classic {
    pub(crate) fn id(&self) -> &Text {
        &self.id
    }

    /// In order of arrival.
    pub(crate) fn seats(&self) -> Vec<Seat> {
        let seat = |(id, member): (&Text, &Member)| Seat {
            id: id.clone(),
            profile: member.profile.clone(),
            protocols: member.protocols.clone(),
            assignment: member.assignment.clone(),
        };
        self.members.by_arrival().into_iter().map(seat).collect()
    }

    /// A group of these members, which rebalances at once.
    pub(crate) fn seated(
        step: &mut Step,
        settings: &GroupSettings,
        id: Text,
        protocol_type: Text,
        generation: i32,
        seats: Vec<Seat>,
    ) -> Self {
        let mut group = Self { protocol_type, generation, ..Self::new(id) };
        for Seat { id, profile, protocols, assignment } in seats {
            group.leader.get_or_insert_with(|| id.clone());
            let arrival = group.members.next_arrival();
            group.members.insert(
                id.clone(),
                Member { assignment, arrival, ..Member::new(profile, protocols) },
            );
            group.members.renew_session(&id, step.now);
        }
        group.protocol = group.vote();
        group.enter(Phase::Stable, step.now);
        group.log(step);
        group.rebalance(step, settings);
        group
    }

    /// Takes the group out of the log, and has waiting members ask again.
    pub(crate) fn dissolve(&mut self, step: &mut Step) {
        for id in self.members.ids_where(|_| true) {
            self.members.update(&id, |member| member.dismiss(step, GroupError::Rebalancing));
        }
        if self.is_logged {
            step.records.push(Record::Group { group: self.id.clone(), value: None });
        }
        *self = Self::new(self.id.clone());
    }
}
