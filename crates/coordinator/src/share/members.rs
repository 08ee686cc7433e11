//! ShareGroupHeartbeat, by which a member joins, stays and leaves.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use klamm_metadata::settings::SubscriptionType;
use klamm_protocol::{PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Share, ShareRecord};
use crate::{Beat, GroupError, MAX_WRITE_BYTES, Partitions, State, Step, Surroundings, Text};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// About what a member and a name take, beside their text.
const MEMBER_BYTES: usize = 1024;
const NAME_BYTES: usize = 96;

/// `None` is "as before".
#[derive(Clone, Debug, Default)]
pub struct ShareHeartbeat {
    pub member: Text,
    pub epoch: i32,
    pub client_id: Text,
    pub client_host: Text,
    pub rack: Option<Text>,
    pub topics: Option<BTreeSet<Text>>,
}

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShareMember {
    pub epoch: i32,
    previous_epoch: i32,
    pub client_id: Text,
    pub client_host: Text,
    pub rack: Option<Text>,
    pub topics: BTreeSet<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShareDescription {
    pub state: State,
    pub epoch: i32,
    /// What subscribers last asked for, if it has had any.
    pub kind: Option<SubscriptionType>,
    /// Each with its id and its assignment.
    pub members: Vec<(Text, ShareMember, Partitions)>,
}

/// Topics, each with its number of partitions.
type Sizes = BTreeMap<TopicId, i32>;

#[derive(Debug)]
pub(super) struct Member {
    pub(super) logged: ShareMember,
    /// What this coordinator has last told it.
    told: Option<Sizes>,
}

impl Member {
    pub(super) fn new(logged: ShareMember) -> Self {
        Self { logged, told: None }
    }
}

impl ShareMember {
    pub(super) fn size_bytes(&self) -> usize {
        let names =
            self.topics.iter().chain(&self.rack).chain([&self.client_id, &self.client_host]);
        MEMBER_BYTES + names.map(|name| NAME_BYTES + name.len()).sum::<usize>()
    }
}

impl ShareHeartbeat {
    pub(crate) fn is_joining(&self) -> bool {
        self.epoch == JOINING
    }

    pub(crate) fn check(&self) -> Result<(), GroupError> {
        let fault = match self.epoch {
            _ if self.member.trim().is_empty() => "The member id is empty.",
            _ if self.rack.as_ref().is_some_and(|id| id.trim().is_empty()) => "The rack is empty.",
            JOINING if self.topics.as_ref().is_none_or(BTreeSet::is_empty) => {
                "A join needs topics."
            }
            epoch if epoch < LEAVING => "The member's epoch is not valid.",
            _ => return Ok(()),
        };
        Err(GroupError::Malformed(fault))
    }
}

impl Share {
    pub(crate) fn heartbeat(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        beat: &ShareHeartbeat,
    ) -> Result<Beat, GroupError> {
        let (id, known) = (beat.member.clone(), self.members.get(&beat.member));
        match known.map(|member| &member.logged) {
            None if !beat.is_joining() => return Err(GroupError::UnknownMember),
            None if self.members.len() >= around.settings().max_share_members => {
                return Err(GroupError::GroupFull);
            }
            Some(_) if beat.epoch == LEAVING => {
                self.evict(step, id.clone());
                let interval = Duration::ZERO;
                return Ok(Beat { member: id, epoch: LEAVING, interval, assignment: None });
            }
            Some(it) if ![JOINING, it.epoch, it.previous_epoch].contains(&beat.epoch) => {
                return Err(GroupError::FencedEpoch);
            }
            _ => {}
        }

        let before = known.map(|member| &member.logged);
        let mut wanted = before.cloned().unwrap_or_default();
        (wanted.client_id, wanted.client_host) = (beat.client_id.clone(), beat.client_host.clone());
        wanted.rack = beat.rack.clone().or(wanted.rack);
        wanted.topics = beat.topics.clone().unwrap_or(wanted.topics);
        let growth = wanted.size_bytes().saturating_sub(before.map_or(0, ShareMember::size_bytes));
        if growth > 0 && (!step.has_room || wanted.size_bytes() > MAX_WRITE_BYTES) {
            return Err(GroupError::GroupFull);
        }
        let (sizes, told) = (sizes(around, &wanted.topics), known.and_then(|it| it.told.as_ref()));
        let is_news = told != Some(&sizes);
        let has_changed = before.is_none_or(|before| before.topics != wanted.topics);
        let (has_grown, is_logged) = (is_news && told.is_some(), before == Some(&wanted));
        let has_missed_reply = before.is_none_or(|before| before.epoch != beat.epoch);
        if is_news {
            self.open_cursors(step, &sizes)?;
        }
        if has_changed || has_grown {
            self.raise_epoch(step);
        }
        if wanted.epoch != self.epoch {
            // A member whose reply was lost is still in the epoch that it names.
            (wanted.previous_epoch, wanted.epoch) = (beat.epoch, self.epoch);
            self.log(step, ShareRecord::Member(id.clone(), Some(wanted)));
        } else if !is_logged {
            self.log(step, ShareRecord::Member(id.clone(), Some(wanted)));
        }

        let timing = around.config(&self.id).share_timing();
        self.sessions.set(&id, step.now.instant + timing.session_timeout);
        // A member repeats its topics after an error, when it may have missed its assignment too.
        let must_tell = is_news || beat.topics.is_some() || has_missed_reply;
        let assignment = must_tell.then(|| partitions(&sizes));
        self.members.get_mut(&id).expect("it has just been logged").told = Some(sizes);
        Ok(Beat { member: id, epoch: self.epoch, interval: timing.heartbeat_interval, assignment })
    }

    pub(super) fn evict(&mut self, step: &mut Step, id: Text) {
        self.sessions.remove(&id);
        self.log(step, ShareRecord::Member(id, None));
        self.raise_epoch(step);
    }

    pub(crate) fn is_subscribed_to(&self, topic: &str) -> bool {
        self.members.values().any(|member| member.logged.topics.contains(topic))
    }

    pub(crate) fn describe(&self, around: &Surroundings) -> ShareDescription {
        let members = self.members.iter().map(|(id, Member { logged, .. })| {
            (id.clone(), logged.clone(), partitions(&sizes(around, &logged.topics)))
        });
        let kind = self.kind(|_| true);
        ShareDescription {
            state: self.state(),
            epoch: self.epoch,
            kind,
            members: members.collect(),
        }
    }
}

fn sizes(around: &Surroundings, topics: &BTreeSet<Text>) -> Sizes {
    let found = topics.iter().filter_map(|name| around.image.topic(&around.namespace, name));
    found.map(|topic| (topic.id, topic.partition_count())).collect()
}

fn partitions(sizes: &Sizes) -> Partitions {
    let all = |(&topic, &count)| (0..count).map(move |index| PartitionId { topic, index });
    sizes.iter().flat_map(all).collect()
}
