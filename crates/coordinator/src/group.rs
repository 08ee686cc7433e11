//! A group: its members, its offsets, and the rules for how long it keeps them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use klamm_metadata::settings::GroupSettings;
use klamm_protocol::{ProducerId, TopicId};

use crate::membership::Membership;
use crate::{
    Commit, Committed, GroupError, MAX_TEXT_BYTES, MAX_WRITE_BYTES, Now, Offsets, Record, State,
    Step, Surroundings, Text,
};

/// About what an empty group takes in memory.
const GROUP_OVERHEAD_BYTES: usize = 2048;

#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) id: Text,
    pub(crate) members: Membership,
    pub(crate) offsets: Offsets,
    /// Nothing expires before this. A commit only ever postpones expiry, so it need not move it.
    next_check: Option<Instant>,
    /// Someone has committed to it, so as in Kafka it stays until a check finds it without offsets.
    lingers: bool,
}

impl Group {
    pub(crate) fn new(id: Text) -> Self {
        Self {
            members: Membership::new(id.clone()),
            id,
            offsets: Offsets::default(),
            next_check: None,
            lingers: false,
        }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        GROUP_OVERHEAD_BYTES + self.id.len() + self.members.size_bytes() + self.offsets.size_bytes()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.members.next_deadline().into_iter().chain(self.next_check).min()
    }

    /// Whether nothing about the group is worth keeping, or is in the log.
    pub(crate) fn is_vacant(&self) -> bool {
        self.offsets.is_empty()
            && self.members.is_idle()
            && !self.members.is_logged()
            && !self.lingers
    }

    /// Has expiry looked at within `delay`.
    pub(crate) fn check_within(&mut self, now: Now, delay: Duration) {
        let due = now.instant + delay;
        self.next_check = Some(self.next_check.map_or(due, |planned| planned.min(due)));
    }

    pub(crate) fn commit(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        commits: Vec<Commit>,
        transaction: Option<(ProducerId, i16)>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        let sizes =
            commits.iter().map(|commit| commit.committed.size_bytes(&self.id, &commit.topic));
        if sizes.sum::<usize>() > MAX_WRITE_BYTES {
            return Err(GroupError::CommitTooLarge);
        }
        Ok(commits
            .into_iter()
            .map(|commit| self.commit_one(step, settings, commit, transaction))
            .collect())
    }

    fn commit_one(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        commit: Commit,
        transaction: Option<(ProducerId, i16)>,
    ) -> Result<(), GroupError> {
        let Commit { topic, partition, committed, .. } = &commit;
        let metadata = committed.metadata();
        // Kafka counts as Java does.
        if metadata.len() > MAX_TEXT_BYTES
            || metadata.encode_utf16().count() > settings.max_offset_metadata_chars
        {
            return Err(GroupError::MetadataTooLarge);
        }
        let grows = |before: &Committed| metadata.len() > before.metadata().len();
        if !step.has_room && self.offsets.get(topic, *partition).is_none_or(grows) {
            return Err(GroupError::CommitTooLarge);
        }
        let soonest = match committed.expires_at_ms {
            Some(_) => settings.offsets_retention_check_interval,
            None => settings.offsets_retention,
        };
        self.check_within(step.now, soonest);
        self.lingers = true;
        if let Some(transaction) = transaction {
            self.offsets.hold(&self.id, transaction.0, commit.clone());
            step.records.push(Record::PendingOffset {
                transaction,
                group: self.id.clone(),
                commit,
            });
        } else {
            let Commit { topic, topic_id, partition, committed } = commit;
            self.write_offset(step, topic, partition, Some((topic_id, committed)));
        }
        Ok(())
    }

    fn write_offset(
        &mut self,
        step: &mut Step,
        topic: Text,
        partition: i32,
        value: Option<(TopicId, Committed)>,
    ) {
        self.offsets.set(&self.id, &topic, partition, value.clone());
        step.records.push(Record::Offset { group: self.id.clone(), topic, partition, value });
    }

    /// Whether any offset was dropped. Those of open transactions go with the others.
    pub(crate) fn drop_offsets(
        &mut self,
        step: &mut Step,
        mut is_doomed: impl FnMut(&str, TopicId, i32) -> bool,
    ) -> bool {
        let committed = self.offsets.topics().flat_map(|(topic, id, partitions)| {
            partitions.keys().map(move |&partition| (topic, id, partition))
        });
        let pending = self.offsets.pending().map(|it| (&it.topic, it.topic_id, it.partition));
        let doomed =
            committed.chain(pending).filter(|&(topic, id, index)| is_doomed(topic, id, index));
        let doomed: BTreeSet<_> = doomed.map(|(topic, _, index)| (topic.clone(), index)).collect();
        let any = !doomed.is_empty();
        for (topic, partition) in doomed {
            self.write_offset(step, topic, partition, None);
        }
        any
    }

    pub(crate) fn delete_offsets(
        &mut self,
        step: &mut Step,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if matches!(self.members, Membership::Share(_)) {
            return Err(GroupError::OtherProtocol);
        }
        if let Membership::Classic(group) = &self.members
            && group.state() != State::Empty
            && &**group.protocol_type() != crate::CONSUMERS_PROTOCOL
        {
            return Err(GroupError::NotEmpty);
        }
        let subscribed: Vec<_> =
            partitions.iter().map(|(topic, _)| *topic).map(self.subscription()).collect();
        let delete = |(&(topic, index), is_subscribed): (&(&str, i32), bool)| {
            if is_subscribed {
                return Err(GroupError::Subscribed);
            }
            if self.offsets.get(topic, index).is_some() || self.offsets.is_pending(topic, index) {
                self.write_offset(step, topic.into(), index, None);
            }
            Ok(())
        };
        Ok(partitions.iter().zip(subscribed).map(delete).collect())
    }

    /// Leaves the group vacant.
    pub(crate) fn delete(&mut self, step: &mut Step) {
        self.drop_offsets(step, |_, _, _| true);
        self.members.dissolve(step);
        self.lingers = false;
    }

    pub(crate) fn tick(&mut self, step: &mut Step, around: &Surroundings) {
        self.members.tick(step, around);
        if self.next_check.take_if(|due| *due <= step.now.instant).is_some() {
            self.expire(step, around);
        }
    }

    /// Tells whether the members may be reading a topic.
    fn subscription(&self) -> Box<dyn Fn(&str) -> bool + '_> {
        match &self.members {
            Membership::Share(_) => Box::new(|_| true),
            Membership::Consumer(group) => Box::new(|topic| group.is_subscribed_to(topic)),
            Membership::Classic(group) => {
                let known = group.subscribed_topics();
                Box::new(move |topic| known.as_ref().is_none_or(|known| known.contains(topic)))
            }
        }
    }

    /// An offset of a topic that nobody reads expires, counting from its commit or from when the
    /// last member left, whichever is later (KIP-211, KIP-496). One that holds a log does not.
    fn expire(&mut self, step: &mut Step, around: &Surroundings) {
        let settings = around.settings();
        let since_ms = match &self.members {
            // As in Kafka, a share group stays until it is deleted.
            Membership::Share(_) => return,
            Membership::Consumer(group) => group.empty_since_ms(),
            Membership::Classic(group) => match group.state() {
                State::Empty | State::Stable => group.empty_since_ms(),
                _ => return,
            },
        };
        let (now, is_subscribed) = (step.now, self.subscription());
        let retention_ms =
            i64::try_from(settings.offsets_retention.as_millis()).unwrap_or(i64::MAX);
        let (mut expired, mut shortest_wait_ms) = (Vec::new(), None);
        for (topic, id, partitions) in self.offsets.topics().filter(|(t, ..)| !is_subscribed(t)) {
            let holds_log = around.image.topic_by_id(id).is_some_and(|it| it.is_kept_until_acked());
            for (&index, committed) in partitions {
                let usual = committed
                    .committed_at_ms
                    .max(since_ms.unwrap_or(0))
                    .saturating_add(retention_ms);
                let wait_ms = committed.expires_at_ms.unwrap_or(usual).saturating_sub(now.unix_ms);
                if wait_ms > 0 || holds_log || self.offsets.is_pending(topic, index) {
                    shortest_wait_ms =
                        Some(wait_ms.clamp(0, shortest_wait_ms.unwrap_or(retention_ms)));
                } else {
                    expired.push((topic.clone(), index));
                }
            }
        }
        drop(is_subscribed);
        expired.into_iter().for_each(|(topic, index)| self.write_offset(step, topic, index, None));
        if let Some(wait_ms) = shortest_wait_ms {
            let wait = Duration::from_millis(wait_ms.unsigned_abs());
            self.check_within(now, wait.max(settings.offsets_retention_check_interval));
        } else if self.offsets.is_empty() && self.members.is_idle() {
            self.delete(step);
        }
    }
}
