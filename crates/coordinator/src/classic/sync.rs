//! SyncGroup: taking the leader's assignment, and handing each member its share.

use std::collections::HashMap;

use bytes::Bytes;
use klamm_metadata::settings::GroupSettings;

use super::solo::NO_PARTITIONS;
use super::{Caller, Classic, Phase};
use crate::{GroupError, Reply, Step, Text, Ticket};

#[derive(Clone, Debug)]
pub struct Sync<'a> {
    pub caller: Caller<'a>,
    /// Checked if they are given (KIP-559).
    pub protocol_type: Option<&'a str>,
    pub protocol: Option<&'a str>,
    /// By member id. Only the leader's counts.
    pub assignments: HashMap<&'a str, &'a [u8]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assigned {
    pub protocol_type: Text,
    pub protocol: Text,
    pub assignment: Bytes,
}

impl Classic {
    /// On an error, `ticket` is still to be answered.
    pub(crate) fn sync(
        &mut self,
        step: &mut Step,
        sync: Sync,
        ticket: Ticket,
    ) -> Result<(), GroupError> {
        let id = self.check_caller(sync.caller)?;
        if sync.protocol_type.is_some_and(|given| *given != *self.protocol_type)
            || sync.protocol.is_some_and(|given| Some(given) != self.protocol.as_deref())
        {
            return Err(GroupError::InconsistentProtocol);
        }
        match self.phase {
            Phase::Empty | Phase::Preparing { .. } => return Err(GroupError::Rebalancing),
            Phase::Completing if self.is_leader(&id) => self.assign(step, &sync.assignments)?,
            Phase::Completing | Phase::Stable => {}
        }
        let earlier = self.members.update(&id, |member| {
            member.owes_sync = false;
            member.awaiting_sync.replace(ticket)
        });
        step.refuse(earlier.flatten(), GroupError::Rebalancing);
        if matches!(self.phase, Phase::Stable) {
            self.hand_out(step, &id);
        }
        Ok(())
    }

    fn assign(
        &mut self,
        step: &mut Step,
        assignments: &HashMap<&str, &[u8]>,
    ) -> Result<(), GroupError> {
        // A member that the leader left out gets empty bytes.
        let sole = self.leader.clone().filter(|_| self.is_led_alone);
        let share = |id: &str| match sole.as_deref() {
            Some(sole) if sole != id => NO_PARTITIONS,
            _ => assignments.get(id).copied().unwrap_or_default(),
        };
        let before = self.members.iter().map(|(_, member)| member.assignment.len()).sum();
        let after = self.members.iter().map(|(id, _)| share(id).len()).sum();
        self.members.check_room(step, self.members.len(), before, after)?;

        self.enter(Phase::Stable, step.now);
        for id in self.members.ids_where(|_| true) {
            self.members
                .update(&id, |member| member.assignment = Bytes::copy_from_slice(share(&id)));
            self.hand_out(step, &id);
        }
        self.log(step);
        Ok(())
    }

    /// Answers the member's SyncGroup, if it has one waiting.
    fn hand_out(&mut self, step: &mut Step, id: &Text) {
        let waiting = self
            .members
            .update(id, |member| Some((member.awaiting_sync.take()?, member.assignment.clone())));
        if let Some((ticket, assignment)) = waiting.flatten() {
            let (protocol_type, protocol) =
                (self.protocol_type.clone(), self.protocol.clone().unwrap_or_default());
            step.reply(ticket, Reply::Assigned(Assigned { protocol_type, protocol, assignment }));
            self.members.renew_session(id, step.now);
        }
    }

    /// Heartbeats alone do not keep a member that never takes up its assignment.
    pub(super) fn expire_sync(&mut self, step: &mut Step, settings: &GroupSettings) {
        if self.sync_deadline.take_if(|due| *due <= step.now.instant).is_none() {
            return;
        }
        let late = self.members.ids_where(|member| member.owes_sync);
        for id in &late {
            self.evict(step, id);
        }
        if !late.is_empty() {
            self.rebalance(step, settings);
        }
    }
}
