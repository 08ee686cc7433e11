//! The groups of one partition of `__consumer_offsets`.

use std::collections::HashMap;
use std::time::Instant;

use klamm_metadata::settings::GroupSettings;
use klamm_protocol::TopicId;

use crate::classic::Classic;
use crate::deadlines::Deadlines;
use crate::group::Group;
use crate::{
    Caller, Commit, Description, GroupError, Join, MAX_TEXT_BYTES, Offsets, Record, State, Step,
    Sync, Text, Ticket,
};

/// The partition of `__consumer_offsets` that holds a group: Java's hash of its id, as in Kafka.
pub fn partition_for(group: &str, partitions: i32) -> i32 {
    let hash = group
        .encode_utf16()
        .fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions
}

/// Rebuilds a coordinator from its log.
#[derive(Default)]
pub struct Loader {
    groups: HashMap<Text, Group>,
}

impl Loader {
    pub fn replay(&mut self, record: Record) {
        let (Record::Offset { group: id, .. } | Record::Group { group: id, .. }) = &record;
        let group = self.groups.entry(id.clone()).or_insert_with(|| Group::new(id.clone()));
        match record {
            Record::Offset { topic, partition, value, .. } => {
                group.offsets.set(&group.id, &topic, partition, value)
            }
            Record::Group { value: Some(logged), .. } => {
                group.classic = Classic::restore(group.id.clone(), logged)
            }
            Record::Group { value: None, .. } => group.classic = Classic::new(group.id.clone()),
        }
        if group.is_vacant() {
            let id = group.id.clone();
            self.groups.remove(&id);
        }
    }

    /// Deadlines are not logged, so every member gets a fresh session.
    pub fn finish(self, step: &mut Step, settings: GroupSettings) -> Coordinator {
        let size_bytes = self.groups.values().map(Group::size_bytes).sum();
        let mut coordinator = Coordinator {
            settings,
            groups: self.groups,
            deadlines: Deadlines::default(),
            size_bytes,
        };
        coordinator.change_all(step, |group, step, settings| {
            group.classic.resume(step, settings);
            group.check_within(step.now, settings.offsets_retention_check_interval);
        });
        coordinator
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: Text,
    pub state: State,
    /// Empty for a group that only ever committed offsets.
    pub protocol_type: Text,
}

#[derive(Debug)]
pub struct Coordinator {
    settings: GroupSettings,
    groups: HashMap<Text, Group>,
    deadlines: Deadlines,
    size_bytes: usize,
}

impl Coordinator {
    /// Answers `ticket` when the group's next generation begins, or at once.
    pub fn join(&mut self, step: &mut Step, group: &str, join: Join, ticket: Ticket) {
        let result =
            check_member_group_id(group).and_then(|()| join.check(&self.settings)).and_then(|()| {
                if join.member.is_empty() {
                    self.ensure(group);
                }
                self.change(step, group, |group, step, settings| {
                    group.classic.join(step, settings, join, ticket)
                })
                .unwrap_or(Err(GroupError::UnknownMember))
            });
        if let Err(error) = result {
            step.refuse(Some(ticket), error);
        }
    }

    /// Answers `ticket` once the leader has sent the assignment.
    pub fn sync(&mut self, step: &mut Step, group: &str, sync: Sync, ticket: Ticket) {
        if let Err(error) =
            self.with_members(step, group, |classic, step, _| classic.sync(step, sync, ticket))
        {
            step.refuse(Some(ticket), error);
        }
    }

    /// Writes nothing, so its answer need not wait for the log.
    pub fn heartbeat(
        &mut self,
        step: &mut Step,
        group: &str,
        caller: Caller,
    ) -> Result<(), GroupError> {
        self.with_members(step, group, |classic, step, _| classic.heartbeat(step.now, caller))
    }

    /// Each leaver is a member id, an instance id, or both.
    pub fn leave(
        &mut self,
        step: &mut Step,
        group: &str,
        leavers: &[(&str, Option<&str>)],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_member_group_id(group)?;
        let results = self.change(step, group, |group, step, settings| {
            group.classic.leave(step, settings, leavers)
        });
        Ok(results.unwrap_or_else(|| vec![Err(GroupError::UnknownMember); leavers.len()]))
    }

    /// A caller with a negative generation is not a member, and may commit while there are none.
    pub fn commit(
        &mut self,
        step: &mut Step,
        group: &str,
        caller: Caller,
        commits: Vec<Commit>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if group.len() > MAX_TEXT_BYTES {
            return Err(GroupError::InvalidGroupId);
        }
        if caller.generation < 0 {
            self.ensure(group);
        }
        let result = self.change(step, group, |group, step, settings| {
            group.classic.admit_commit(step.now, caller)?;
            group.commit(step, settings, commits)
        });
        result.unwrap_or(Err(GroupError::GroupNotFound))
    }

    pub fn delete(&mut self, step: &mut Step, group: &str) -> Result<(), GroupError> {
        let result = self.change(step, group, |group, step, _| {
            if group.classic.state() != State::Empty {
                return Err(GroupError::NotEmpty);
            }
            group.delete(step);
            Ok(())
        });
        result.unwrap_or(Err(GroupError::GroupNotFound))
    }

    /// Drops the offsets of topics that no longer exist. Call it after loading too, since a crash
    /// may have come between a topic's deletion and this.
    pub fn forget_deleted_topics(&mut self, step: &mut Step, exists: impl Fn(TopicId) -> bool) {
        self.change_all(step, |group, step, settings| {
            let is_affected = group.offsets.topics().any(|(_, id, _)| !exists(id));
            if is_affected && group.drop_offsets(step, |_, id, _| !exists(id)) {
                group.check_within(step.now, settings.offsets_retention_check_interval);
            }
        });
    }

    /// Does what is due. Call it at [`Self::next_deadline`].
    pub fn tick(&mut self, step: &mut Step) {
        let due: Vec<Text> =
            std::iter::from_fn(|| self.deadlines.pop_due(step.now.instant)).collect();
        for id in due {
            self.change(step, &id, Group::tick);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.earliest()
    }

    pub fn offsets(&self, group: &str) -> Option<&Offsets> {
        self.groups.get(group).map(|group| &group.offsets)
    }

    pub fn describe(&self, group: &str) -> Option<Description> {
        self.groups.get(group).map(|group| group.classic.describe())
    }

    pub fn list(&self) -> impl Iterator<Item = Listing> {
        self.groups.values().map(|Group { id, classic, .. }| Listing {
            id: id.clone(),
            state: classic.state(),
            protocol_type: classic.protocol_type().clone(),
        })
    }

    /// About how much memory it holds.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The next [`Self::change`] removes the group again if it leaves it vacant.
    fn ensure(&mut self, id: &str) {
        if !self.groups.contains_key(id) {
            let group = Group::new(id.into());
            self.size_bytes += group.size_bytes();
            self.groups.insert(group.id.clone(), group);
        }
    }

    fn with_members(
        &mut self,
        step: &mut Step,
        id: &str,
        work: impl FnOnce(&mut Classic, &mut Step, &GroupSettings) -> Result<(), GroupError>,
    ) -> Result<(), GroupError> {
        check_member_group_id(id)?;
        self.change(step, id, |group, step, settings| work(&mut group.classic, step, settings))
            .unwrap_or(Err(GroupError::UnknownMember))
    }

    fn change_all(
        &mut self,
        step: &mut Step,
        mut work: impl FnMut(&mut Group, &mut Step, &GroupSettings),
    ) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.change(step, &id, &mut work);
        }
    }

    /// Every change goes through here, which keeps the deadlines and the size true.
    fn change<T>(
        &mut self,
        step: &mut Step,
        id: &str,
        work: impl FnOnce(&mut Group, &mut Step, &GroupSettings) -> T,
    ) -> Option<T> {
        let group = self.groups.get_mut(id)?;
        let stage = |group: &Group| {
            (group.classic.state(), group.classic.generation(), group.classic.is_idle())
        };
        let before = stage(group);
        self.size_bytes -= group.size_bytes();
        let result = work(group, step, &self.settings);
        if group.is_vacant() {
            self.deadlines.remove(id);
            self.groups.remove(id);
            return Some(result);
        }
        if stage(group) != before {
            group.check_within(step.now, self.settings.offsets_retention_check_interval);
        }
        self.size_bytes += group.size_bytes();
        match group.next_deadline() {
            Some(due) => self.deadlines.set(&group.id, due),
            None => _ = self.deadlines.remove(id),
        }
        Some(result)
    }
}

/// Old clients commit offsets under the empty id, but no group with members can have it.
fn check_member_group_id(id: &str) -> Result<(), GroupError> {
    if (1..=MAX_TEXT_BYTES).contains(&id.len()) { Ok(()) } else { Err(GroupError::InvalidGroupId) }
}
