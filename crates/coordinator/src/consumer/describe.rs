//! What others may know of a group: administrators, and the expiry of its offsets.

use super::{Consumer, Partitions, Phase, Subscription};
use crate::{State, Surroundings, Text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerDescription {
    pub state: State,
    pub epoch: i32,
    pub target_epoch: i32,
    pub assignor: String,
    pub members: Vec<ConsumerMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerMember {
    pub id: Text,
    pub epoch: i32,
    pub subscription: Subscription,
    /// Includes the partitions that it is still giving up.
    pub assigned: Partitions,
    pub target: Partitions,
}

impl Consumer {
    pub(crate) fn state(&self) -> State {
        let mut all = self.members.values().map(|member| &member.progress);
        match self.target_epoch {
            _ if self.is_empty() => State::Empty,
            epoch if epoch != self.epoch => State::Assigning,
            epoch if all.all(|it| it.phase == Phase::Stable && it.epoch == epoch) => State::Stable,
            _ => State::Reconciling,
        }
    }

    pub(crate) fn describe(&self, around: &Surroundings) -> ConsumerDescription {
        let members = self.members.iter().map(|(id, member)| ConsumerMember {
            id: id.clone(),
            epoch: member.progress.epoch,
            subscription: member.subscription.clone(),
            assigned: member.progress.held().copied().collect(),
            target: member.target.clone(),
        });
        ConsumerDescription {
            state: self.state(),
            epoch: self.epoch,
            target_epoch: self.target_epoch,
            assignor: self.assignor(around).to_owned(),
            members: members.collect(),
        }
    }

    pub(crate) fn is_subscribed_to(&self, topic: &str) -> bool {
        self.interest.includes(topic)
    }

    /// When its last member left, if it has none.
    pub(crate) fn empty_since_ms(&self) -> Option<i64> {
        self.is_empty().then_some(self.assigned_at_ms)
    }
}
