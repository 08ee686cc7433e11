//! The groups of one partition of `__consumer_offsets`.

mod shares;
mod steering;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use klamm_metadata::settings::SubscriptionType;
use klamm_metadata::{Feature, Image};
use klamm_protocol::TopicId;
use klamm_protocol::batch::Marker;

pub use self::steering::{Standing, Steering, SteeringError};
use crate::deadlines::Deadlines;
use crate::group::Group;
use crate::membership::Membership;
use crate::pending::{OpenTransactions, StaleMarker};
use crate::{
    Beat, Caller, Commit, Committer, ConsumerDescription, Description, GroupError, Heartbeat, Join,
    MAX_TEXT_BYTES, Offsets, Record, State, Step, Surroundings, Sync, Text, Ticket,
};

/// The partition that holds a group or a transactional id: by Java's hash of it, as in Kafka.
pub fn partition_for(group: &str, partitions: i32) -> i32 {
    let hash = group
        .encode_utf16()
        .fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partitions
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: Text,
    pub state: State,
    /// Empty for a group that only ever committed offsets.
    pub protocol_type: Text,
    /// `classic`, `consumer` or `share`.
    pub kind: &'static str,
}

impl Listing {
    fn of(Group { id, members, .. }: &Group) -> Self {
        let (kind, protocol_type) = match members {
            Membership::Classic(group) => ("classic", group.protocol_type().clone()),
            Membership::Consumer(_) => ("consumer", crate::CONSUMERS_PROTOCOL.into()),
            Membership::Share(_) => ("share", "share".into()),
        };
        Self { id: id.clone(), state: members.state(), protocol_type, kind }
    }
}

#[derive(Debug)]
pub struct Coordinator {
    pub(crate) around: Surroundings,
    pub(crate) groups: HashMap<Text, Group>,
    transactions: OpenTransactions,
    deadlines: Deadlines,
    size_bytes: usize,
}

impl Coordinator {
    pub(crate) fn resume(
        step: &mut Step,
        around: Surroundings,
        groups: HashMap<Text, Group>,
        transactions: OpenTransactions,
    ) -> Self {
        let size_bytes = groups.values().map(Group::size_bytes).sum();
        let mut coordinator =
            Self { around, groups, transactions, deadlines: Deadlines::default(), size_bytes };
        coordinator.change_all(step, |group, step, around| {
            match &mut group.members {
                Membership::Classic(classic) => classic.resume(step, around.settings()),
                Membership::Share(share) => share.resume(step, around),
                Membership::Consumer(_) => {}
            }
            group.check_within(step.now, around.settings().offsets_retention_check_interval);
        });
        coordinator
    }

    /// The cluster as the following calls are to see it.
    pub fn set_image(&mut self, image: Arc<Image>) {
        self.around.image = image;
    }

    /// Answers `ticket` when the group's next generation begins, or at once.
    pub fn join(&mut self, step: &mut Step, group: &str, join: Join, ticket: Ticket) {
        let result = check_member_group_id(group)
            .and_then(|()| join.check(self.around.settings()))
            .and_then(|()| {
                if &*join.protocol_type == crate::CONSUMERS_PROTOCOL {
                    self.check_takes_consumers(group)?;
                }
                if join.member.is_empty() {
                    self.ensure(group);
                }
                self.change(step, group, |group, step, around| {
                    group.members.join(step, around, &group.id, join, ticket)
                })
                .unwrap_or(Err(GroupError::UnknownMember))
            });
        if let Err(error) = result {
            step.refuse(Some(ticket), error);
        }
    }

    /// Answers `ticket` once the leader has sent the assignment.
    pub fn sync(&mut self, step: &mut Step, group: &str, sync: Sync, ticket: Ticket) {
        if let Err(error) = self.with_members(step, group, |members, step, around| {
            members.sync(step, around, sync, ticket)
        }) {
            step.refuse(Some(ticket), error);
        }
    }

    /// Promises nothing, so its answer need not wait for the log.
    pub fn heartbeat(
        &mut self,
        step: &mut Step,
        group: &str,
        caller: Caller,
    ) -> Result<(), GroupError> {
        self.with_members(step, group, |members, step, around| {
            members.heartbeat(step, around, caller)
        })
    }

    pub fn consumer_heartbeat(
        &mut self,
        step: &mut Step,
        group: &str,
        beat: &Heartbeat,
    ) -> Result<Beat, GroupError> {
        self.check_consumer_protocol()?;
        if group.trim().is_empty() {
            return Err(GroupError::Malformed("The group id is empty."));
        }
        beat.check(&self.around)?;
        if beat.is_joining() {
            self.check_takes_consumers(group)?;
            self.ensure(group);
        }
        let result = self.change(step, group, |group, step, around| {
            group.members.consumer_heartbeat(step, around, beat)
        });
        result.unwrap_or(Err(GroupError::GroupNotFound))
    }

    /// Each leaver is a member id, an instance id, or both.
    pub fn leave(
        &mut self,
        step: &mut Step,
        group: &str,
        leavers: &[(&str, Option<&str>)],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_member_group_id(group)?;
        let results = self
            .change(step, group, |group, step, around| group.members.leave(step, around, leavers));
        Ok(results.unwrap_or_else(|| vec![Err(GroupError::UnknownMember); leavers.len()]))
    }

    pub fn commit(
        &mut self,
        step: &mut Step,
        group: &str,
        committer: Committer,
        commits: Vec<Commit>,
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        if group.len() > MAX_TEXT_BYTES {
            return Err(GroupError::InvalidGroupId);
        }
        if committer.caller.generation < 0 && !self.groups.contains_key(group) {
            self.check_takes_consumers(group)?;
            self.ensure(group);
        }
        let first_record = step.records.len();
        let result = self.change(step, group, |group, step, around| {
            group.members.admit_commit(step, &committer, &commits)?;
            group.commit(step, around.settings(), commits, committer.transaction)
        });
        for record in &step.records[first_record..] {
            if let Record::PendingOffset { transaction, group, commit } = record {
                self.transactions.add(*transaction, group, commit);
            }
        }
        result.unwrap_or(Err(GroupError::GroupNotFound))
    }

    /// Makes a producer's pending offsets count, or drops them.
    pub fn end_transaction(&mut self, step: &mut Step, marker: Marker) -> Result<(), StaleMarker> {
        self.transactions.check(marker.producer, marker.epoch)?;
        step.records.push(Record::Marker(marker));
        for (id, key) in self.transactions.end(marker.producer) {
            self.change(step, &id, |group, step, around| {
                group.offsets.settle(&id, key, marker.producer, marker.verdict);
                let settings = around.settings();
                let is_empty = group.offsets.is_empty();
                let wait = if is_empty {
                    settings.offsets_retention_check_interval
                } else {
                    settings.offsets_retention
                };
                group.check_within(step.now, wait);
            });
        }
        Ok(())
    }

    pub fn delete_offsets(
        &mut self,
        step: &mut Step,
        group: &str,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<Result<(), GroupError>>, GroupError> {
        check_member_group_id(group)?;
        let result = self.change(step, group, |group, step, around| {
            group.check_within(step.now, around.settings().offsets_retention_check_interval);
            group.delete_offsets(step, partitions)
        });
        result.unwrap_or(Err(GroupError::GroupNotFound))
    }

    pub fn delete(&mut self, step: &mut Step, group: &str) -> Result<(), GroupError> {
        let result = self.change(step, group, |group, step, _| {
            if group.members.state() != State::Empty {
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
        self.change_all(step, |group, step, around| {
            if let Membership::Share(share) = &mut group.members {
                share.drop_cursors(step, |id| !exists(id));
            }
            let committed = group.offsets.topics().map(|(_, id, _)| id);
            let mut topics = committed.chain(group.offsets.pending().map(|commit| commit.topic_id));
            let is_affected = topics.any(|id| !exists(id));
            drop(topics);
            if is_affected && group.drop_offsets(step, |_, id, _| !exists(id)) {
                group.check_within(step.now, around.settings().offsets_retention_check_interval);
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

    /// Whether someone who names a member may read its group's offsets.
    pub fn check_reader(&self, group: &str, caller: Caller) -> Result<(), GroupError> {
        match self.members(group) {
            Ok(Membership::Consumer(group)) => group.check_epoch(caller, None),
            _ => Ok(()),
        }
    }

    pub fn describe(&self, group: &str) -> Result<Description, GroupError> {
        match self.members(group)? {
            Membership::Classic(group) => Ok(group.describe()),
            Membership::Consumer(_) | Membership::Share(_) => Err(GroupError::OtherProtocol),
        }
    }

    pub fn describe_consumers(&self, group: &str) -> Result<ConsumerDescription, GroupError> {
        self.check_consumer_protocol()?;
        check_member_group_id(group)?;
        match self.members(group)? {
            Membership::Classic(_) | Membership::Share(_) => Err(GroupError::OtherProtocol),
            Membership::Consumer(group) => Ok(group.describe(&self.around)),
        }
    }

    pub fn list(&self) -> impl Iterator<Item = Listing> {
        self.groups.values().map(Listing::of)
    }

    pub fn listing(&self, group: &str) -> Option<Listing> {
        self.groups.get(group).map(Listing::of)
    }

    /// As the group's settings have it.
    pub fn subscription_type(&self, group: &Text) -> SubscriptionType {
        self.around.config(group).subscription_type()
    }

    /// About how much memory it holds.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes + self.transactions.size_bytes()
    }

    fn members(&self, group: &str) -> Result<&Membership, GroupError> {
        self.groups.get(group).map(|group| &group.members).ok_or(GroupError::GroupNotFound)
    }

    fn check_consumer_protocol(&self) -> Result<(), GroupError> {
        if self.around.image.feature(Feature::Group) > 0 {
            Ok(())
        } else {
            Err(GroupError::ProtocolOff(Feature::Group))
        }
    }

    fn check_takes_consumers(&self, group: &str) -> Result<(), GroupError> {
        let kind = self.around.config(&group.into()).subscription_type();
        if kind.is_per_record() { Err(GroupError::WrongConsumer(kind)) } else { Ok(()) }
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
        work: impl FnOnce(&mut Membership, &mut Step, &Surroundings) -> Result<(), GroupError>,
    ) -> Result<(), GroupError> {
        check_member_group_id(id)?;
        self.change(step, id, |group, step, around| work(&mut group.members, step, around))
            .unwrap_or(Err(GroupError::UnknownMember))
    }

    fn change_all(
        &mut self,
        step: &mut Step,
        mut work: impl FnMut(&mut Group, &mut Step, &Surroundings),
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
        work: impl FnOnce(&mut Group, &mut Step, &Surroundings) -> T,
    ) -> Option<T> {
        let group = self.groups.get_mut(id)?;
        let before = group.members.stage();
        self.size_bytes -= group.size_bytes();
        let result = work(group, step, &self.around);
        if group.is_vacant() {
            self.deadlines.remove(id);
            self.groups.remove(id);
            return Some(result);
        }
        if group.members.stage() != before {
            group.check_within(step.now, self.around.settings().offsets_retention_check_interval);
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
