//! Computing the members' targets, and moving each member towards its own.

use std::collections::{BTreeMap, HashMap};

use klamm_protocol::PartitionId;

use super::assignors::Problem;
use super::{Consumer, Holdings, Member, Partitions, Phase, Progress, Subscription};
use crate::{Step, Surroundings, Text};

impl Consumer {
    /// Takes in what a member asks for, and brings the group's epoch and targets up to date. With
    /// `at_once`, they do not wait for the group's assignment interval.
    pub(super) fn update(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        id: &Text,
        wanted: Option<Subscription>,
        at_once: bool,
    ) {
        let matters = |new: &Subscription| {
            self.members.get(id).map(|member| &member.subscription).is_none_or(|old| {
                (&old.topics, &old.pattern, &old.assignor)
                    != (&new.topics, &new.pattern, &new.assignor)
            })
        };
        let has_changed = wanted.as_ref().is_some_and(matters);
        if let Some(wanted) = wanted {
            self.subscribe(step, id, wanted);
        }
        self.refresh(step, around, has_changed);
        // Topics grow without a word from the members, so this is the only check of their size.
        if self.epoch != self.target_epoch && step.has_reserve && !self.interest.is_blind(around) {
            let waited_ms = step.now.unix_ms.abs_diff(self.assigned_at_ms).into();
            let is_due = around.timing(&self.id).assignment_interval.as_millis() <= waited_ms;
            if at_once || is_due || self.members.len() == 1 {
                self.assign(step, around);
            }
        }
    }

    /// Raises the epoch if the members `have_changed`, or their topics have since the assignment.
    pub(super) fn refresh(&mut self, step: &mut Step, around: &Surroundings, have_changed: bool) {
        let has_news = self.interest.refresh(around);
        if have_changed || has_news && self.epoch == self.target_epoch {
            self.raise_epoch(step);
        } else if has_news {
            self.log_epoch(step);
        }
    }

    /// The one that most members ask for.
    pub(super) fn assignor<'a>(&self, around: &'a Surroundings) -> &'a str {
        let votes = |name: &&String| {
            let asks = |member: &Member| member.subscription.assignor.as_deref() == Some(name);
            self.members.values().filter(|member| asks(member)).count()
        };
        // Of equal elements, `max_by_key` takes the last.
        around.settings().assignors.iter().rev().max_by_key(votes).map_or("", |name| name)
    }

    fn assign(&mut self, step: &mut Step, around: &Surroundings) {
        // By instance id, so that a static member keeps its range when it restarts.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| {
            let instance = &member.subscription.profile.instance;
            (instance.is_none(), instance)
        });
        let standbys: Vec<_> = match around.config(&self.id).subscription_type().is_solo() {
            true => {
                members.sort_by_key(|(_, member)| member.subscription.arrival);
                members.drain(members.len().min(1)..).map(|(id, _)| id.clone()).collect()
            }
            false => Vec::new(),
        };
        let (mut classes, mut places) = (Vec::new(), HashMap::new());
        let classified = members.iter().map(|(_, member)| {
            let Subscription { topics, pattern, .. } = &member.subscription;
            let class = places.entry((topics, pattern)).or_insert_with(|| {
                let wanted = self.interest.topics_of(around, &member.subscription);
                classes
                    .push(wanted.map(|t| (t.id, t.partition_count())).collect::<BTreeMap<_, _>>());
                classes.len() - 1
            });
            (*class, &member.target)
        });
        let problem = Problem { members: classified.collect(), classes };
        let targets =
            if self.assignor(around) == "range" { problem.range() } else { problem.uniform() };
        let ids: Vec<_> = members.into_iter().map(|(id, _)| id.clone()).collect();
        for (id, target) in ids.iter().zip(targets) {
            self.set_target(step, id, target);
        }
        standbys.iter().for_each(|id| self.set_target(step, id, Partitions::new()));
        self.finish_assignment(step);
    }

    /// `owned` is what the member says that it has, if it says. True if its assignment has changed.
    pub(super) fn reconcile(
        &mut self,
        step: &mut Step,
        id: &Text,
        owned: Option<&Partitions>,
    ) -> bool {
        let member = &self.members[id];
        let Member { progress: before, target, .. } = &**member;
        let has_any = |some: &Holdings| {
            some.keys().any(|partition| owned.is_none_or(|owned| owned.contains(partition)))
        };
        match before.phase {
            Phase::Stable if before.epoch == self.target_epoch => return false,
            Phase::Revoking if has_any(&before.revoking) => return false,
            _ => {}
        }
        let (mut assigned, revoking): (Holdings, _) =
            before.assigned.iter().partition(|(partition, _)| target.contains(partition));
        let next = if has_any(&revoking) {
            Progress { phase: Phase::Revoking, assigned, revoking, ..*before }
        } else {
            let epoch = self.target_epoch;
            for partition in target.iter().filter(|p| self.is_free_for(member, p)) {
                assigned.entry(*partition).or_insert(epoch);
            }
            Progress {
                epoch,
                previous_epoch: if epoch == before.epoch {
                    before.previous_epoch
                } else {
                    before.epoch
                },
                phase: if assigned.len() < target.len() { Phase::Waiting } else { Phase::Stable },
                assigned,
                revoking: Holdings::new(),
            }
        };
        let has_changed = !next.assigned.keys().eq(before.assigned.keys());
        self.duties.remove(id);
        if next.phase == Phase::Revoking {
            self.expect_duty(step, id);
        }
        self.set_progress(step, id, next);
        has_changed
    }

    pub(super) fn is_free_for(&self, member: &Member, partition: &PartitionId) -> bool {
        let own = u32::from(member.progress.revoking.contains_key(partition));
        self.holders.get(partition).is_none_or(|&holders| holders == own)
    }

    /// A static member that restarts takes over its former self, under a new id.
    pub(super) fn take_over(&mut self, step: &mut Step, old_id: &Text, id: &Text) {
        if let Some(Member { subscription, progress, target }) = self.remove(step, old_id) {
            self.subscribe(step, id, subscription);
            self.set_target(step, id, target);
            self.set_progress(step, id, Progress { epoch: 0, previous_epoch: 0, ..progress });
        }
    }
}
