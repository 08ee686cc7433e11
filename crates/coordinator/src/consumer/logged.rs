//! A group as the log holds it, and bringing it back.

use std::collections::HashMap;

use super::{Consumer, Partitions, Phase, Progress, Subscription};
use crate::{Step, Surroundings, Text};

/// Each has a key of its own, in which a [`Text`] is the member's id. `None` deletes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerRecord {
    /// With the hash of the group's topics.
    Epoch(Option<(i32, i64)>),
    /// With the time of the assignment.
    TargetEpoch(Option<(i32, i64)>),
    Member(Text, Option<Box<Subscription>>),
    Target(Text, Option<Partitions>),
    Progress(Text, Option<Progress>),
}

/// Gathers a group's records, which compaction leaves in any order.
#[derive(Default)]
pub(crate) struct Draft {
    epoch: Option<(i32, i64)>,
    target_epoch: Option<(i32, i64)>,
    members: HashMap<Text, Box<Subscription>>,
    targets: HashMap<Text, Partitions>,
    progress: HashMap<Text, Progress>,
}

impl Draft {
    pub(crate) fn replay(&mut self, record: ConsumerRecord) {
        fn set<T>(all: &mut HashMap<Text, T>, id: Text, value: Option<T>) {
            match value {
                Some(value) => all.insert(id, value),
                None => all.remove(&id),
            };
        }
        match record {
            ConsumerRecord::Epoch(value) => self.epoch = value,
            ConsumerRecord::TargetEpoch(value) => self.target_epoch = value,
            ConsumerRecord::Member(id, value) => set(&mut self.members, id, value),
            ConsumerRecord::Target(id, value) => set(&mut self.targets, id, value),
            ConsumerRecord::Progress(id, value) => set(&mut self.progress, id, value),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        let by_member = self.members.len() + self.targets.len() + self.progress.len();
        self.epoch.or(self.target_epoch).is_none() && by_member == 0
    }

    /// Deadlines are not logged, so every member gets fresh ones.
    pub(crate) fn finish(
        mut self,
        step: &Step,
        around: &Surroundings,
        id: Text,
    ) -> Option<Consumer> {
        let (epoch, hash) = self.epoch?;
        let (target_epoch, assigned_at_ms) = self.target_epoch.unwrap_or_default();
        let mut group =
            Consumer { epoch, target_epoch, assigned_at_ms, is_logged: true, ..Consumer::new(id) };
        group.interest.hash = hash;
        let logged_already = &mut Step::new(step.now, true);
        for (id, subscription) in self.members {
            let progress = self.progress.remove(&id).unwrap_or_default();
            let is_revoking = progress.phase == Phase::Revoking && !progress.revoking.is_empty();
            group.subscribe(logged_already, &id, *subscription);
            group.set_target(logged_already, &id, self.targets.remove(&id).unwrap_or_default());
            group.set_progress(logged_already, &id, progress);
            group.renew_session(step, around, &id);
            if is_revoking {
                group.expect_duty(step, &id);
            }
        }
        Some(group)
    }
}
