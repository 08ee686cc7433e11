//! Moving a group with its members from the classic protocol, and back.

use super::embedded::{read_assignment, read_subscription, write_assignment};
use super::{Consumer, ConsumerRecord, Progress};
use crate::classic::{Classic, Seat};
use crate::{GroupError, MalformedRecord, Step, Surroundings};

impl Consumer {
    /// Every member keeps its partitions. On an error nothing has changed.
    pub(crate) fn upgrade(
        step: &mut Step,
        around: &Surroundings,
        classic: &mut Classic,
    ) -> Result<Self, GroupError> {
        let (seats, settings) = (classic.seats(), around.settings());
        let mut group = Self::new(classic.id().clone());
        if seats.is_empty() {
            classic.dissolve(step);
            return Ok(group);
        }
        let refusal = match &**classic.protocol_type() {
            _ if !settings.upgrades => Some("group.consumer.migration.policy forbids it"),
            _ if seats.len() > settings.max_consumer_members => {
                Some("it is over group.consumer.max.size")
            }
            crate::CONSUMERS_PROTOCOL => None,
            _ => Some("its members are not consumers"),
        };
        let read = |Seat { id, profile, protocols, assignment }| {
            let (subscription, _) = read_subscription(around, profile, protocols)?;
            Ok::<_, MalformedRecord>((id, subscription, read_assignment(around, &assignment)?))
        };
        refusal.map_or(Ok(()), |reason| Err(GroupError::CannotUpgrade(reason)))?;
        let members: Result<Vec<_>, _> = seats.into_iter().map(read).collect();
        let members = members
            .or(Err(GroupError::CannotUpgrade("it has an assignor with data of its own")))?;

        let epoch = classic.generation().max(1);
        for (id, subscription, assigned) in members {
            group.subscribe(step, &id, subscription);
            let progress = Progress {
                epoch: classic.generation(),
                previous_epoch: classic.generation(),
                assigned: assigned.iter().map(|&partition| (partition, epoch)).collect(),
                ..Progress::default()
            };
            group.set_progress(step, &id, progress);
            group.set_target(step, &id, assigned);
            group.renew_session(step, around, &id);
        }
        group.epoch = epoch;
        group.finish_assignment(step);
        // The first newcomer need not wait for the assignment interval.
        group.assigned_at_ms = 0;
        group.raise_epoch(step);
        classic.dissolve(step);
        Ok(group)
    }

    /// The group in the classic protocol, if only classic members are left.
    pub(crate) fn downgrade(&mut self, step: &mut Step, around: &Surroundings) -> Option<Classic> {
        let settings = around.settings();
        let count = self.members.len();
        if self.classic_members < count
            || !(1..=settings.max_members).contains(&count)
            || !settings.downgrades
        {
            return None;
        }
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| member.subscription.arrival);
        let seats = members.into_iter().map(|(id, member)| {
            let protocols = member.subscription.classic.clone().unwrap_or_default();
            let held = member.progress.held().copied().collect();
            let assignment = write_assignment(around, &protocols, &held);
            Seat {
                id: id.clone(),
                profile: member.subscription.profile.clone(),
                protocols,
                assignment,
            }
        });
        let seats = seats.collect();
        // A member that is told of a rebalance keeps its partitions, where one of the wrong
        // generation would lose them. So the generation is the one that most members are in.
        let mut epochs: Vec<_> =
            self.members.values().map(|member| member.progress.epoch).collect();
        epochs.sort_unstable();
        let usual = epochs.chunk_by(|a, b| a == b).max_by_key(|run| run.len())?[0];
        self.dissolve(step);
        Some(Classic::seated(
            step,
            settings,
            self.id.clone(),
            crate::CONSUMERS_PROTOCOL.into(),
            usual,
            seats,
        ))
    }

    /// Takes the group out of the log.
    pub(crate) fn dissolve(&mut self, step: &mut Step) {
        while let Some(id) = self.members.keys().next().cloned() {
            self.remove(step, &id);
        }
        if std::mem::take(&mut self.is_logged) {
            self.log(step, ConsumerRecord::TargetEpoch(None));
            self.log(step, ConsumerRecord::Epoch(None));
        }
    }
}
