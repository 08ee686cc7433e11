//! A group's members under any of the three protocols, and the moves between them.

use std::time::Instant;

use crate::classic::Classic;
use crate::consumer::Consumer;
use crate::share::Share;
use crate::{
    Beat, Caller, Commit, Committer, GroupError, Heartbeat, Join, Reply, Step, Surroundings, Sync,
    Text, Ticket,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Assigning,
    Reconciling,
    Stable,
}

impl State {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::PreparingRebalance,
        Self::CompletingRebalance,
        Self::Assigning,
        Self::Reconciling,
        Self::Stable,
    ];

    /// As Kafka spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Assigning => "Assigning",
            Self::Reconciling => "Reconciling",
            Self::Stable => "Stable",
        }
    }
}

#[derive(Debug)]
pub(crate) enum Membership {
    Classic(Box<Classic>),
    Consumer(Box<Consumer>),
    Share(Box<Share>),
}

/// Calls a method that all protocols have.
macro_rules! each {
    ($membership:expr, $group:ident => $call:expr) => {
        match $membership {
            Membership::Classic($group) => $call,
            Membership::Consumer($group) => $call,
            Membership::Share($group) => $call,
        }
    };
}

impl Membership {
    pub(crate) fn new(id: Text) -> Self {
        Self::Classic(Box::new(Classic::new(id)))
    }

    pub(crate) fn state(&self) -> State {
        each!(self, group => group.state())
    }

    pub(crate) fn size_bytes(&self) -> usize {
        each!(self, group => group.size_bytes())
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        each!(self, group => group.next_deadline())
    }

    pub(crate) fn is_logged(&self) -> bool {
        each!(self, group => group.is_logged())
    }

    pub(crate) fn dissolve(&mut self, step: &mut Step) {
        each!(self, group => group.dissolve(step));
    }

    /// Whether it has no member, and expects none.
    pub(crate) fn is_idle(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_idle(),
            Self::Consumer(group) => group.is_empty(),
            Self::Share(group) => group.is_empty(),
        }
    }

    /// Changes whenever other offsets may come to expire.
    pub(crate) fn stage(&self) -> (Option<State>, i32, bool) {
        match self {
            Self::Classic(group) => (Some(group.state()), group.generation(), group.is_idle()),
            Self::Consumer(group) => (None, group.epoch(), group.is_empty()),
            Self::Share(_) => (None, 0, false),
        }
    }

    pub(crate) fn tick(&mut self, step: &mut Step, around: &Surroundings) {
        match self {
            Self::Classic(group) => group.tick(step, around.settings()),
            Self::Consumer(group) => group.tick(step),
            Self::Share(group) => group.tick(step),
        }
        self.downgrade_if_due(step, around);
    }

    /// On an error, `ticket` is still to be answered.
    pub(crate) fn join(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        id: &Text,
        join: Join,
        ticket: Ticket,
    ) -> Result<(), GroupError> {
        if matches!(self, Self::Consumer(group) if group.is_empty()) {
            if !join.member.is_empty() {
                return Err(GroupError::UnknownMember);
            }
            self.dissolve(step);
            *self = Self::new(id.clone());
        }
        match self {
            Self::Classic(group) => {
                group.kind = around.config(id).subscription_type();
                return group.join(step, around.settings(), join, ticket);
            }
            Self::Share(_) => return Err(GroupError::InconsistentProtocol),
            Self::Consumer(group) => {
                let joined = group.classic_join(step, around, join)?;
                step.reply(ticket, Reply::Joined(joined));
            }
        }
        self.downgrade_if_due(step, around);
        Ok(())
    }

    pub(crate) fn sync(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        sync: Sync,
        ticket: Ticket,
    ) -> Result<(), GroupError> {
        match self {
            Self::Classic(group) => group.sync(step, sync, ticket),
            Self::Share(_) => Err(GroupError::UnknownMember),
            Self::Consumer(group) => {
                let assigned = group.classic_sync(step, around, &sync)?;
                step.reply(ticket, Reply::Assigned(assigned));
                Ok(())
            }
        }
    }

    pub(crate) fn heartbeat(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        caller: Caller,
    ) -> Result<(), GroupError> {
        match self {
            Self::Classic(group) => group.heartbeat(step.now, caller),
            Self::Consumer(group) => group.classic_heartbeat(step, around, caller),
            Self::Share(_) => Err(GroupError::UnknownMember),
        }
    }

    pub(crate) fn leave(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        leavers: &[(&str, Option<&str>)],
    ) -> Vec<Result<(), GroupError>> {
        let results = match self {
            Self::Classic(group) => group.leave(step, around.settings(), leavers),
            Self::Share(_) => vec![Err(GroupError::UnknownMember); leavers.len()],
            Self::Consumer(group) => leavers
                .iter()
                .map(|&(id, instance)| group.classic_leave(step, id, instance))
                .collect(),
        };
        self.downgrade_if_due(step, around);
        results
    }

    pub(crate) fn consumer_heartbeat(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        beat: &Heartbeat,
    ) -> Result<Beat, GroupError> {
        if let (Self::Classic(classic), true) = (&mut *self, beat.is_joining()) {
            classic.kind = around.config(classic.id()).subscription_type();
            classic.check_exclusive("", beat.instance.as_deref())?;
            if !step.has_room {
                return Err(GroupError::GroupFull);
            }
            *self = Self::Consumer(Box::new(Consumer::upgrade(step, around, classic)?));
        }
        let Self::Consumer(group) = self else { return Err(GroupError::OtherProtocol) };
        let result = group.heartbeat(step, around, beat);
        self.downgrade_if_due(step, around);
        result
    }

    fn downgrade_if_due(&mut self, step: &mut Step, around: &Surroundings) {
        if let Self::Consumer(group) = self
            && let Some(classic) = group.downgrade(step, around)
        {
            *self = Self::Classic(Box::new(classic));
        }
    }

    pub(crate) fn admit_commit(
        &mut self,
        step: &Step,
        committer: &Committer,
        commits: &[Commit],
    ) -> Result<(), GroupError> {
        let Committer { caller, transaction, knows_epochs } = *committer;
        let is_nobody =
            caller.generation < 0 && caller.member.is_empty() && caller.instance.is_none();
        match self {
            Self::Share(_) => Err(GroupError::OtherProtocol),
            // Before KIP-447, only the producer's epoch fences.
            _ if transaction.is_some() && is_nobody => Ok(()),
            Self::Classic(group) => group.admit_commit(step.now, caller, transaction.is_some()),
            Self::Consumer(group) if group.is_empty() && caller.generation < 0 => Ok(()),
            Self::Consumer(group) => match group.check_epoch(caller, Some(commits)) {
                Err(GroupError::UnknownMember) => Err(GroupError::UnknownMember),
                _ if !knows_epochs && !group.is_classic(caller.member) => {
                    Err(GroupError::NeedsEpochs)
                }
                checked => checked,
            },
        }
    }
}
