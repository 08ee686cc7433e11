//! The consumer protocol of KIP-848, in which the coordinator assigns the partitions.
//!
//! A change of members or topics raises the group's epoch, for which a *target* is then computed.
//! Each member moves towards its target with its own heartbeats: it first gives up what it loses,
//! and gets a partition only once nobody else holds it. No member ever waits for the whole group.

mod assignors;
mod classic_members;
mod codec;
mod describe;
mod embedded;
mod heartbeat;
mod logged;
mod migration;
mod reconcile;
mod topics;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use klamm_metadata::settings::SubscriptionType;
use klamm_protocol::PartitionId;

pub use describe::{ConsumerDescription, ConsumerMember};
pub(crate) use embedded::subscribed_topics;
pub use heartbeat::{Beat, Heartbeat};
pub use logged::ConsumerRecord;
pub(crate) use logged::Draft;
use topics::Interest;

use crate::deadlines::Deadlines;
use crate::{GroupError, MAX_WRITE_BYTES, Profile, Protocol, Record, Step, Surroundings, Text};

/// About what a member, a name and a partition take, beside their text.
const MEMBER_BYTES: usize = 1024;
const NAME_BYTES: usize = 64;
const PARTITION_BYTES: usize = 48;
/// The epoch of a static member that has left, and whose partitions wait for its return.
const AWAY: i32 = -2;

pub type Partitions = BTreeSet<PartitionId>;
/// Partitions, each with the member's epoch when it got them (KIP-1251).
pub(crate) type Holdings = BTreeMap<PartitionId, i32>;

/// What a member asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    /// Only a classic member has a session timeout of its own.
    pub profile: Profile,
    pub rack: Option<Text>,
    pub topics: BTreeSet<Text>,
    pub pattern: Option<Text>,
    pub assignor: Option<Text>,
    /// For a member that speaks the classic protocol, while the group moves between the two.
    pub classic: Option<Vec<Protocol>>,
    /// Those that came later have a higher one. The group sets it.
    pub arrival: u64,
}

/// How far a member has come towards its target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub phase: Phase,
    pub assigned: Holdings,
    pub revoking: Holdings,
}

/// In the order of their numbers in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Stable,
    /// It has been told to give up partitions.
    Revoking,
    /// Others have not given up all of its partitions yet.
    Waiting,
}

#[derive(Debug)]
struct Member {
    subscription: Subscription,
    progress: Progress,
    target: Partitions,
}

#[derive(Debug)]
pub(crate) struct Consumer {
    id: Text,
    epoch: i32,
    /// The epoch that the targets were computed for, and when.
    target_epoch: i32,
    assigned_at_ms: i64,
    members: BTreeMap<Text, Box<Member>>,
    by_instance: HashMap<Text, Text>,
    classic_members: usize,
    last_arrival: u64,
    /// How many members hold each partition: one, unless a classic leader gave it to more.
    holders: HashMap<PartitionId, u32>,
    interest: Interest,
    sessions: Deadlines,
    /// When a member must have given up its partitions, or a classic one have joined or synced.
    duties: Deadlines,
    subscription_bytes: usize,
    target_count: usize,
    is_logged: bool,
}

impl Subscription {
    fn size_bytes(&self) -> usize {
        let Profile { instance, client_id, client_host, .. } = &self.profile;
        let optional = [instance, &self.rack, &self.pattern].into_iter().flatten();
        let names = optional.chain([client_id, client_host]).chain(&self.topics);
        let protocols = self.classic.iter().flatten().map(|p| p.name.len() + p.metadata.len());
        let sizes = names.map(|name| name.len()).chain(protocols);
        MEMBER_BYTES + sizes.map(|size| NAME_BYTES + size).sum::<usize>()
    }
}

impl Progress {
    fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

impl Consumer {
    pub(crate) fn new(id: Text) -> Self {
        Self {
            id,
            epoch: 1,
            target_epoch: 1,
            assigned_at_ms: 0,
            members: BTreeMap::new(),
            by_instance: HashMap::new(),
            classic_members: 0,
            last_arrival: 0,
            holders: HashMap::new(),
            interest: Interest::default(),
            sessions: Deadlines::default(),
            duties: Deadlines::default(),
            subscription_bytes: 0,
            target_count: 0,
            is_logged: false,
        }
    }

    pub(crate) fn epoch(&self) -> i32 {
        self.epoch
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub(crate) fn is_logged(&self) -> bool {
        self.is_logged
    }

    pub(crate) fn size_bytes(&self) -> usize {
        let partitions = 2 * self.holders.len() + self.target_count;
        self.subscription_bytes + partitions * PARTITION_BYTES + self.interest.size_bytes()
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.sessions.earliest().into_iter().chain(self.duties.earliest()).min()
    }

    pub(crate) fn tick(&mut self, step: &mut Step) {
        let now = step.now.instant;
        while let Some(id) = self.sessions.pop_due(now).or_else(|| self.duties.pop_due(now)) {
            self.evict(step, &id);
        }
    }

    fn identify(&self, id: &str, instance: Option<&str>) -> Result<Text, GroupError> {
        if let Some(instance) = instance
            && **self.by_instance.get(instance).ok_or(GroupError::UnknownMember)? != *id
        {
            return Err(GroupError::FencedInstance);
        }
        self.members.get_key_value(id).map(|(id, _)| id.clone()).ok_or(GroupError::UnknownMember)
    }

    /// Whether a member, who is `replacing` one or is new, may have this subscription.
    fn check_room(
        &self,
        step: &Step,
        around: &Surroundings,
        replacing: Option<&Member>,
        wanted: &Subscription,
    ) -> Result<(), GroupError> {
        let is_exclusive =
            || around.config(&self.id).subscription_type() == SubscriptionType::Exclusive;
        if replacing.is_none() && !self.is_empty() && is_exclusive() {
            return Err(GroupError::Taken);
        }
        let before = replacing.map_or(0, |member| member.subscription.size_bytes());
        let growth = wanted.size_bytes().saturating_sub(before);
        let is_full = self.members.len() >= around.settings().max_consumer_members;
        let fits =
            growth == 0 || step.has_room && self.subscription_bytes + growth <= MAX_WRITE_BYTES;
        if fits && (replacing.is_some() || !is_full) { Ok(()) } else { Err(GroupError::GroupFull) }
    }

    fn renew_session(&mut self, step: &Step, around: &Surroundings, id: &Text) {
        let timeout = match &self.members[id].subscription {
            Subscription { classic: Some(_), profile, .. } => profile.session_timeout,
            _ => around.timing(&self.id).session_timeout,
        };
        self.sessions.set(id, step.now.instant + timeout);
    }

    /// Starts the member's rebalance timeout, unless that is running.
    fn expect_duty(&mut self, step: &Step, id: &Text) {
        if !self.duties.contains(id) {
            let timeout = self.members[id].subscription.profile.rebalance_timeout;
            self.duties.set(id, step.now.instant + timeout);
        }
    }

    fn evict(&mut self, step: &mut Step, id: &Text) {
        self.remove(step, id);
        self.raise_epoch(step);
        if self.is_empty() {
            // The time in this record is what the offsets' retention counts from.
            self.finish_assignment(step);
            self.interest = Interest::default();
        }
    }

    fn raise_epoch(&mut self, step: &mut Step) {
        self.epoch = self.epoch.checked_add(1).unwrap_or(1);
        self.log_epoch(step);
    }

    fn log_epoch(&mut self, step: &mut Step) {
        self.log(step, ConsumerRecord::Epoch(Some((self.epoch, self.interest.hash))));
        self.is_logged = true;
    }

    fn finish_assignment(&mut self, step: &mut Step) {
        (self.target_epoch, self.assigned_at_ms) = (self.epoch, step.now.unix_ms);
        self.log(step, ConsumerRecord::TargetEpoch(Some((self.epoch, self.assigned_at_ms))));
    }

    fn log(&self, step: &mut Step, record: ConsumerRecord) {
        step.records.push(Record::Consumer { group: self.id.clone(), record });
    }
}

/// The only writers of members, which keep the counts true and the log in step.
impl Consumer {
    /// Adds the member if it is new.
    fn subscribe(&mut self, step: &mut Step, id: &Text, mut subscription: Subscription) {
        let before = self.members.get(id).map(|member| &member.subscription);
        subscription.arrival = match (before, subscription.arrival) {
            (Some(before), _) => before.arrival,
            (None, 0) => self.last_arrival + 1,
            (None, kept) => kept,
        };
        if before == Some(&subscription) {
            return;
        }
        self.last_arrival = self.last_arrival.max(subscription.arrival);
        self.log(step, ConsumerRecord::Member(id.clone(), Some(Box::new(subscription.clone()))));
        self.interest.add(&subscription);
        self.subscription_bytes += subscription.size_bytes();
        self.classic_members += usize::from(subscription.classic.is_some());
        let instance = subscription.profile.instance.clone();
        if let Some(member) = self.members.get_mut(id) {
            let before = std::mem::replace(&mut member.subscription, subscription);
            self.uncount(&before);
        } else {
            let (progress, target) = Default::default();
            self.members.insert(id.clone(), Box::new(Member { subscription, progress, target }));
        }
        self.by_instance.extend(instance.map(|instance| (instance, id.clone())));
    }

    fn uncount(&mut self, subscription: &Subscription) {
        self.interest.remove(subscription);
        self.subscription_bytes -= subscription.size_bytes();
        self.classic_members -= usize::from(subscription.classic.is_some());
        if let Some(instance) = &subscription.profile.instance {
            self.by_instance.remove(instance);
        }
    }

    fn set_progress(&mut self, step: &mut Step, id: &Text, progress: Progress) {
        let Some(member) = self.members.get_mut(id).filter(|m| m.progress != progress) else {
            return;
        };
        progress.held().for_each(|&partition| *self.holders.entry(partition).or_default() += 1);
        let before = std::mem::replace(&mut member.progress, progress.clone());
        self.release(&before);
        self.log(step, ConsumerRecord::Progress(id.clone(), Some(progress)));
    }

    fn release(&mut self, progress: &Progress) {
        for partition in progress.held() {
            match self.holders.get_mut(partition) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.holders.remove(partition),
            }
        }
    }

    fn set_target(&mut self, step: &mut Step, id: &Text, target: Partitions) {
        if let Some(member) = self.members.get_mut(id).filter(|member| member.target != target) {
            self.target_count = self.target_count + target.len() - member.target.len();
            member.target = target.clone();
            self.log(step, ConsumerRecord::Target(id.clone(), Some(target)));
        }
    }

    fn remove(&mut self, step: &mut Step, id: &Text) -> Option<Member> {
        let member = *self.members.remove(id)?;
        self.uncount(&member.subscription);
        self.release(&member.progress);
        self.target_count -= member.target.len();
        self.sessions.remove(id);
        self.duties.remove(id);
        self.log(step, ConsumerRecord::Progress(id.clone(), None));
        self.log(step, ConsumerRecord::Target(id.clone(), None));
        self.log(step, ConsumerRecord::Member(id.clone(), None));
        Some(member)
    }
}
