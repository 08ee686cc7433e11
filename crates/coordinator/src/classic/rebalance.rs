//! Collecting joins, and starting the next generation.

use std::collections::HashMap;

use bytes::Bytes;
use klamm_metadata::settings::GroupSettings;

use super::{Classic, InitialDelay, Phase};
use crate::{GroupError, Reply, Step, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub generation: i32,
    pub protocol_type: Text,
    pub protocol: Text,
    pub leader: Text,
    pub member: Text,
    /// Empty for all but the leader.
    pub members: Vec<JoinedMember>,
    pub skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JoinedMember {
    pub id: Text,
    pub instance: Option<Text>,
    pub metadata: Bytes,
}

impl Classic {
    /// Reacts to a change of the members: starts a rebalance, or moves the current one on.
    pub(super) fn rebalance(&mut self, step: &mut Step, settings: &GroupSettings) {
        if !matches!(self.phase, Phase::Preparing { .. }) {
            self.start_collecting_joins(step, settings);
        }
        self.finish_join_if_all_came(step);
    }

    fn start_collecting_joins(&mut self, step: &mut Step, settings: &GroupSettings) {
        for id in self.members.ids_where(|member| member.awaiting_sync.is_some()) {
            let ticket = self.members.update(&id, |member| member.awaiting_sync.take());
            step.refuse(ticket.flatten(), GroupError::Rebalancing);
            self.members.renew_session(&id, step.now);
        }
        self.sync_deadline = None;
        let (timeout, wait) =
            (self.members.longest_rebalance_timeout(), settings.initial_rebalance_delay);
        let phase = if matches!(self.phase, Phase::Empty) {
            let delay =
                InitialDelay { remaining: timeout.saturating_sub(wait), has_newcomer: false };
            Phase::Preparing { deadline: step.now.instant + wait, delay: Some(delay) }
        } else {
            Phase::Preparing { deadline: step.now.instant + timeout, delay: None }
        };
        self.enter(phase, step.now);
    }

    pub(super) fn finish_join_if_all_came(&mut self, step: &mut Step) {
        let all_came =
            self.members.awaiting_join() == self.members.len() && self.pending.len() == 0;
        if all_came && matches!(self.phase, Phase::Preparing { delay: None, .. }) {
            self.finish_join(step);
        }
    }

    pub(super) fn expire_join(&mut self, step: &mut Step, settings: &GroupSettings) {
        match self.phase {
            Phase::Preparing { deadline, .. } if deadline > step.now.instant => {}
            Phase::Preparing {
                delay: Some(InitialDelay { remaining, has_newcomer: true }),
                ..
            } if !remaining.is_zero() => {
                let wait = settings.initial_rebalance_delay.min(remaining);
                let delay = InitialDelay { remaining: remaining - wait, has_newcomer: false };
                self.phase =
                    Phase::Preparing { deadline: step.now.instant + wait, delay: Some(delay) };
            }
            Phase::Preparing { .. } => self.finish_join(step),
            Phase::Empty | Phase::Completing | Phase::Stable => {}
        }
    }

    fn finish_join(&mut self, step: &mut Step) {
        // A static member keeps its place until its session ends.
        for id in self
            .members
            .ids_where(|member| member.awaiting_join.is_none() && member.profile.instance.is_none())
        {
            self.evict(step, &id);
        }
        let came = self.members.ids_where(|member| member.awaiting_join.is_some());
        if came.is_empty() && !self.members.is_empty() {
            // Nobody could lead. The next join or the end of a session moves things on.
            let sessions_end = self.members.sessions.earliest().unwrap_or(step.now.instant);
            let deadline =
                sessions_end.max(step.now.instant + self.members.longest_rebalance_timeout());
            self.phase = Phase::Preparing { deadline, delay: None };
            return;
        }
        self.is_led_alone = self.is_solo();
        self.leader = if self.is_led_alone {
            came.into_iter().min_by_key(|id| self.members.get(id).map(|member| member.arrival))
        } else {
            self.leader.take().filter(|leader| came.contains(leader)).or(came.first().cloned())
        };
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.vote();
        if self.members.is_empty() {
            self.enter(Phase::Empty, step.now);
            self.log(step);
            return;
        }
        self.enter(Phase::Completing, step.now);
        self.sync_deadline = Some(step.now.instant + self.members.longest_rebalance_timeout());
        for id in self.members.ids_where(|_| true) {
            let ticket = self.members.update(&id, |member| {
                (member.is_new, member.owes_sync) = (false, true);
                member.awaiting_join.take()
            });
            if let Some(ticket) = ticket.flatten() {
                step.reply(ticket, Reply::Joined(self.joined(&id)));
                self.members.renew_session(&id, step.now);
            }
        }
    }

    /// Each member votes for the first of its protocols that all support. The leader breaks a tie.
    pub(super) fn vote(&self) -> Option<Text> {
        let mut votes: HashMap<&str, usize> = HashMap::new();
        for (_, member) in self.members.iter() {
            let choice = member
                .protocols
                .iter()
                .find(|protocol| self.members.all_support(&protocol.name))?;
            *votes.entry(&choice.name).or_default() += 1;
        }
        let leader = self.members.get(self.leader.as_ref()?)?;
        let names = leader.protocols.iter().map(|protocol| &protocol.name);
        // Of equal elements, `max_by_key` takes the last.
        names.rev().max_by_key(|name| votes.get(&***name)).cloned()
    }

    pub(super) fn joined(&self, id: &Text) -> Joined {
        let all = self.is_leader(id).then(|| self.members.iter()).into_iter().flatten();
        let members =
            all.filter(|(other, _)| !self.is_led_alone || *other == id).map(|(id, member)| {
                JoinedMember {
                    id: id.clone(),
                    instance: member.profile.instance.clone(),
                    metadata: member.metadata(self.protocol.as_ref()),
                }
            });
        Joined {
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone().unwrap_or_default(),
            leader: self.leader.clone().unwrap_or_default(),
            member: id.clone(),
            members: members.collect(),
            skip_assignment: false,
        }
    }
}
