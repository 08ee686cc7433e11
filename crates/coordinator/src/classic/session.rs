//! Staying in a group and leaving it: heartbeats, commits, LeaveGroup and timeouts.

use klamm_metadata::settings::GroupSettings;

use super::{Caller, Classic, State};
use crate::{GroupError, Now, Step};

impl Classic {
    pub(crate) fn heartbeat(&mut self, now: Now, caller: Caller) -> Result<(), GroupError> {
        let id = self.check_caller(caller)?;
        self.members.renew_session(&id, now);
        if self.state() == State::PreparingRebalance {
            Err(GroupError::Rebalancing)
        } else {
            Ok(())
        }
    }

    /// Commits go on while joins are collected, since that is when clients commit what they give up.
    pub(crate) fn admit_commit(
        &mut self,
        now: Now,
        caller: Caller,
        is_transactional: bool,
    ) -> Result<(), GroupError> {
        if caller.generation < 0 && self.state() == State::Empty {
            return Ok(());
        }
        let id = self.check_caller(caller)?;
        if is_transactional {
            return Ok(());
        } else if self.state() == State::CompletingRebalance {
            return Err(GroupError::Rebalancing);
        }
        self.members.renew_session(&id, now);
        Ok(())
    }

    pub(crate) fn leave(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        leavers: &[(&str, Option<&str>)],
    ) -> Vec<Result<(), GroupError>> {
        let count = self.members.len();
        let results =
            leavers.iter().map(|&(id, instance)| self.leave_one(step, id, instance)).collect();
        self.after_departures(step, settings, count);
        results
    }

    fn leave_one(
        &mut self,
        step: &mut Step,
        id: &str,
        instance: Option<&str>,
    ) -> Result<(), GroupError> {
        let id = match (id, instance) {
            // An administrator removes a static member by its instance id alone.
            ("", Some(instance)) => {
                self.members.holder_of(instance).cloned().ok_or(GroupError::UnknownMember)?
            }
            _ if self.pending.remove(id) => return Ok(()),
            _ => self.members.identify(id, instance)?,
        };
        self.evict(step, &id);
        Ok(())
    }

    pub(super) fn expire_sessions(&mut self, step: &mut Step, settings: &GroupSettings) {
        let count = self.members.len();
        while self.pending.pop_due(step.now.instant).is_some() {}
        let due: Vec<_> =
            std::iter::from_fn(|| self.members.sessions.pop_due(step.now.instant)).collect();
        for id in due {
            // A client sends no heartbeats while it waits for an answer.
            let is_waiting = self.members.get(&id).is_some_and(|member| {
                !member.is_new && (member.awaiting_join.is_some() || member.awaiting_sync.is_some())
            });
            if is_waiting {
                self.members.renew_session(&id, step.now);
            } else {
                self.evict(step, &id);
            }
        }
        self.after_departures(step, settings, count);
    }

    fn after_departures(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        members_before: usize,
    ) {
        if self.members.len() < members_before {
            self.rebalance(step, settings);
        } else {
            self.finish_join_if_all_came(step);
        }
    }

    /// Whether there was such a member. The caller sees to the rebalance.
    pub(super) fn evict(&mut self, step: &mut Step, id: &str) -> bool {
        let Some(mut member) = self.members.remove(id) else { return false };
        member.dismiss(step, GroupError::UnknownMember);
        self.leader.take_if(|leader| **leader == *id);
        true
    }
}
