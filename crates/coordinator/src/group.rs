//! A group: its members, its offsets, and the rules for how long it keeps them.

use std::time::{Duration, Instant};

use klamm_metadata::settings::GroupSettings;
use klamm_protocol::TopicId;

use crate::classic::{Classic, Retention};
use crate::{
    Commit, Committed, GroupError, MAX_TEXT_BYTES, MAX_WRITE_BYTES, Now, Offsets, Record, Step,
    Text,
};

/// About what an empty group takes in memory.
const GROUP_OVERHEAD_BYTES: usize = 2048;

#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) id: Text,
    pub(crate) classic: Classic,
    pub(crate) offsets: Offsets,
    /// Nothing expires before this. A commit only ever postpones expiry, so it need not move it.
    next_check: Option<Instant>,
}

impl Group {
    pub(crate) fn new(id: Text) -> Self {
        Self {
            classic: Classic::new(id.clone()),
            id,
            offsets: Offsets::default(),
            next_check: None,
        }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        GROUP_OVERHEAD_BYTES + self.id.len() + self.classic.size_bytes() + self.offsets.size_bytes()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.classic.next_deadline().into_iter().chain(self.next_check).min()
    }

    /// Whether nothing about the group is worth keeping, or is in the log.
    pub(crate) fn is_vacant(&self) -> bool {
        self.offsets.is_empty() && self.classic.is_idle() && !self.classic.is_logged()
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
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        let sizes =
            commits.iter().map(|commit| commit.committed.size_bytes(&self.id, &commit.topic));
        if sizes.sum::<usize>() > MAX_WRITE_BYTES {
            return Err(GroupError::CommitTooLarge);
        }
        Ok(commits.into_iter().map(|commit| self.commit_one(step, settings, commit)).collect())
    }

    fn commit_one(
        &mut self,
        step: &mut Step,
        settings: &GroupSettings,
        commit: Commit,
    ) -> Result<(), GroupError> {
        let Commit { topic, topic_id, partition, committed } = commit;
        let metadata = committed.metadata();
        // Kafka counts as Java does.
        if metadata.len() > MAX_TEXT_BYTES
            || metadata.encode_utf16().count() > settings.max_offset_metadata_chars
        {
            return Err(GroupError::MetadataTooLarge);
        }
        let grows = |before: &Committed| metadata.len() > before.metadata().len();
        if !step.has_room && self.offsets.get(&topic, partition).is_none_or(grows) {
            return Err(GroupError::CommitTooLarge);
        }
        let soonest = match committed.expires_at_ms {
            Some(_) => settings.offsets_retention_check_interval,
            None => settings.offsets_retention,
        };
        self.check_within(step.now, soonest);
        self.write_offset(step, topic, partition, Some((topic_id, committed)));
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

    /// Whether any offset was dropped.
    pub(crate) fn drop_offsets(
        &mut self,
        step: &mut Step,
        mut is_doomed: impl FnMut(&str, TopicId, &Committed) -> bool,
    ) -> bool {
        let mut doomed = Vec::new();
        for (topic, id, partitions) in self.offsets.topics() {
            let partitions =
                partitions.iter().filter(|(_, committed)| is_doomed(topic, id, committed));
            doomed.extend(partitions.map(|(partition, _)| (topic.clone(), *partition)));
        }
        let any = !doomed.is_empty();
        for (topic, partition) in doomed {
            self.write_offset(step, topic, partition, None);
        }
        any
    }

    /// Leaves the group vacant.
    pub(crate) fn delete(&mut self, step: &mut Step) {
        self.drop_offsets(step, |_, _, _| true);
        if self.classic.is_logged() {
            step.records.push(Record::Group { group: self.id.clone(), value: None });
        }
        self.classic = Classic::new(self.id.clone());
    }

    pub(crate) fn tick(&mut self, step: &mut Step, settings: &GroupSettings) {
        self.classic.tick(step, settings);
        if self.next_check.take_if(|due| *due <= step.now.instant).is_some() {
            self.expire(step, settings);
        }
    }

    fn expire(&mut self, step: &mut Step, settings: &GroupSettings) {
        let (since_ms, spared) = match self.classic.retention() {
            Retention::KeepAll => return,
            Retention::Expire { since_ms, spared } => (since_ms, spared),
        };
        let now = step.now;
        let retention_ms =
            i64::try_from(settings.offsets_retention.as_millis()).unwrap_or(i64::MAX);
        let mut shortest_wait_ms = None;
        self.drop_offsets(step, |topic, _, committed| {
            if spared.contains(topic) {
                return false;
            }
            let usual = committed.committed_at_ms.max(since_ms).saturating_add(retention_ms);
            let wait_ms = committed.expires_at_ms.unwrap_or(usual).saturating_sub(now.unix_ms);
            if wait_ms > 0 {
                shortest_wait_ms = Some(wait_ms.min(shortest_wait_ms.unwrap_or(retention_ms)));
            }
            wait_ms <= 0
        });
        if let Some(wait_ms) = shortest_wait_ms {
            let wait = Duration::from_millis(wait_ms.unsigned_abs());
            self.check_within(now, wait.max(settings.offsets_retention_check_interval));
        } else if self.offsets.is_empty() && self.classic.is_idle() {
            self.delete(step);
        }
    }
}
