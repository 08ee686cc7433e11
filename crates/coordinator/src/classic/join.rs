//! JoinGroup: admitting new members, known ones, and static ones that come back.

use std::collections::HashSet;
use std::time::Duration;

use klamm_metadata::settings::GroupSettings;
use uuid::Uuid;

use super::members::Member;
use super::{Classic, Joined, Phase, Profile, Protocol, State};
use crate::{GroupError, MAX_TEXT_BYTES, Reply, Step, Text, Ticket};

/// A new member cannot send heartbeats yet, so this alone removes one whose client gave up.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_mins(5);
/// How much of a client id or an instance id goes into a member id.
const MAX_ID_PREFIX_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub struct Join {
    /// Empty for a client that has no id yet.
    pub member: Text,
    pub profile: Profile,
    pub protocol_type: Text,
    pub protocols: Vec<Protocol>,
    /// Random, for the id of a new member.
    pub nonce: Uuid,
    /// From v4 a new dynamic member first fetches its id, so that retries add no members (KIP-394).
    pub fetches_id_first: bool,
    /// From v9 a returning static leader can be told not to assign (KIP-814).
    pub can_skip_assignment: bool,
}

impl Join {
    pub(crate) fn check(&self, settings: &GroupSettings) -> Result<(), GroupError> {
        let Profile { instance, client_id, session_timeout, .. } = &self.profile;
        if !(settings.min_session_timeout..=settings.max_session_timeout).contains(session_timeout)
        {
            return Err(GroupError::InvalidSessionTimeout);
        }
        let protocols = self.protocols.iter().map(|protocol| &protocol.name);
        let mut names = protocols.chain([client_id, &self.protocol_type]).chain(instance);
        if names.any(|name| name.len() > MAX_TEXT_BYTES) {
            Err(GroupError::NameTooLong)
        } else {
            Ok(())
        }
    }

    pub(crate) fn fresh_id(&self) -> Text {
        let prefix = self.profile.instance.as_ref().unwrap_or(&self.profile.client_id);
        format!("{}-{}", &prefix[..prefix.floor_char_boundary(MAX_ID_PREFIX_BYTES)], self.nonce)
            .into()
    }
}

impl Classic {
    /// On an error, `ticket` is still to be answered.
    pub(crate) fn join(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        mut join: Join,
        ticket: Ticket,
    ) -> Result<(), GroupError> {
        let mut seen = HashSet::new();
        join.protocols.retain(|protocol| seen.insert(protocol.name.clone()));
        let holder = join
            .profile
            .instance
            .as_ref()
            .and_then(|instance| self.members.holder_of(instance))
            .cloned();
        if let Err(error) = self.check_exclusive(&join.member, join.profile.instance.as_deref()) {
            self.pending.remove(&join.member);
            self.finish_join_if_all_came(step);
            return Err(error);
        }
        let returning = holder.clone().filter(|_| join.member.is_empty());
        self.check_seat(step, settings, returning.as_ref().unwrap_or(&join.member))?;
        self.check_protocols(&join)?;

        if let Some(old_id) = returning {
            self.replace_static_member(step, settings, &old_id, join, ticket)
        } else if join.member.is_empty() && join.fetches_id_first && join.profile.instance.is_none()
        {
            if !step.has_room {
                return Err(GroupError::GroupFull);
            }
            let id = join.fresh_id();
            self.pending.set(&id, step.now.instant + join.profile.session_timeout);
            Err(GroupError::MemberIdRequired(id))
        } else if join.member.is_empty() {
            self.add_member(step, settings, join.fresh_id(), join, ticket)
        } else if self.pending.contains(&join.member) && holder.is_none() {
            self.add_member(step, settings, join.member.clone(), join, ticket)
        } else {
            self.rejoin(step, settings, join, ticket)
        }
    }

    /// Enforces `group.max.size`. While joins are collected the seats go to whoever comes first,
    /// which is how a group shrinks to a limit that was lowered.
    fn check_seat(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        id: &str,
    ) -> Result<(), GroupError> {
        let member = self.members.get(id);
        let (is_seated, taken) = match self.phase {
            Phase::Preparing { .. } => (
                member.is_some_and(|member| member.awaiting_join.is_some()),
                self.members.awaiting_join(),
            ),
            _ => (member.is_some(), self.members.len()),
        };
        if is_seated || taken < settings.max_members {
            return Ok(());
        }
        if self.evict(step, id) || self.pending.remove(id) {
            self.finish_join_if_all_came(step);
        }
        Err(GroupError::GroupFull)
    }

    fn check_protocols(&self, join: &Join) -> Result<(), GroupError> {
        let fits = if self.members.is_empty() {
            !join.protocol_type.is_empty() && !join.protocols.is_empty()
        } else {
            join.protocol_type == self.protocol_type
                && join.protocols.iter().any(|protocol| self.members.all_support(&protocol.name))
        };
        if fits { Ok(()) } else { Err(GroupError::InconsistentProtocol) }
    }

    fn add_member(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        id: Text,
        join: Join,
        ticket: Ticket,
    ) -> Result<(), GroupError> {
        let member = Member {
            awaiting_join: Some(ticket),
            is_new: true,
            arrival: self.members.next_arrival(),
            ..Member::new(join.profile, join.protocols)
        };
        self.members.check_room(step, 0, 0, member.size_bytes())?;
        self.protocol_type = join.protocol_type;
        self.pending.remove(&id);
        self.leader.get_or_insert_with(|| id.clone());
        self.members.sessions.set(&id, step.now.instant + NEW_MEMBER_TIMEOUT);
        self.members.insert(id, member);
        if let Phase::Preparing { delay: Some(delay), .. } = &mut self.phase {
            delay.has_newcomer = true;
        }
        self.rebalance(step, settings);
        Ok(())
    }

    fn rejoin(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        join: Join,
        ticket: Ticket,
    ) -> Result<(), GroupError> {
        let id = self.members.identify(&join.member, join.profile.instance.as_deref())?;
        let is_unchanged =
            self.members.get(&id).is_some_and(|member| member.protocols == join.protocols);
        // Such a member has lost the answer to its join. A stable group's leader, though, rejoins
        // to ask for a rebalance, as it does when a topic has grown.
        let only_repeats = match self.state() {
            State::CompletingRebalance => is_unchanged,
            State::Stable => is_unchanged && !self.is_leader(&id),
            _ => false,
        };
        if only_repeats {
            step.reply(ticket, Reply::Joined(self.joined(&id)));
            return Ok(());
        }
        let mut updated = self.successor(step, &id, join)?;
        updated.awaiting_join = Some(ticket);
        if let Some(mut before) =
            self.members.update(&id, |member| std::mem::replace(member, updated))
        {
            before.dismiss(step, GroupError::Rebalancing);
        }
        self.rebalance(step, settings);
        Ok(())
    }

    /// The member `id` as `join` describes it now, with no request waiting.
    fn successor(&self, step: &Step, id: &str, join: Join) -> Result<Member, GroupError> {
        let before = self.members.get(id).ok_or(GroupError::UnknownMember)?;
        let profile = Profile { instance: before.profile.instance.clone(), ..join.profile };
        let assignment = before.assignment.clone();
        let member = Member {
            assignment,
            is_new: before.is_new,
            arrival: before.arrival,
            ..Member::new(profile, join.protocols)
        };
        self.members.check_room(step, 1, before.size_bytes(), member.size_bytes())?;
        Ok(member)
    }

    /// A static member that restarts gets a new id, which fences its old self.
    fn replace_static_member(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        old_id: &Text,
        join: Join,
        ticket: Ticket,
    ) -> Result<(), GroupError> {
        let (id, can_skip_assignment) = (join.fresh_id(), join.can_skip_assignment);
        let member = self.successor(step, old_id, join)?;
        if let Some(mut before) = self.members.remove(old_id) {
            before.dismiss(step, GroupError::FencedInstance);
        }
        self.members.insert(id.clone(), member);
        self.members.renew_session(&id, step.now);
        let was_leader = self.is_leader(old_id);
        if was_leader {
            self.leader = Some(id.clone());
        }

        if self.state() != State::Stable || self.vote() != self.protocol {
            self.members.update(&id, |member| member.awaiting_join = Some(ticket));
            self.rebalance(step, settings);
            return Ok(());
        }
        self.log(step);
        let joined = match self.joined(&id) {
            joined if !was_leader => joined,
            joined if can_skip_assignment => Joined { skip_assignment: true, ..joined },
            // An older client is kept from assigning by not learning that it leads.
            joined => Joined { leader: old_id.clone(), members: Vec::new(), ..joined },
        };
        step.reply(ticket, Reply::Joined(joined));
        Ok(())
    }
}
