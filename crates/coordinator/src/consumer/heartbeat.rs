//! ConsumerGroupHeartbeat, by which a member joins, stays and leaves; and who may commit.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::PartitionId;
use klamm_security::Session;

use super::{AWAY, Consumer, Holdings, Partitions, Phase, Progress, Subscription};
use crate::{Caller, Commit, GroupError, Pattern, Profile, Step, Surroundings, Text};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A member that waits for partitions is asked back after this long, so that they do not lie unread
/// for a whole heartbeat interval.
const WAITING_INTERVAL: Duration = Duration::from_millis(500);

/// `None` is "as before".
#[derive(Clone, Debug, Default)]
pub struct Heartbeat {
    pub member: Text,
    pub epoch: i32,
    pub instance: Option<Text>,
    pub client_id: Text,
    pub client_host: Text,
    pub rack: Option<Text>,
    pub rebalance_timeout: Option<Duration>,
    pub topics: Option<BTreeSet<Text>>,
    /// Empty for none.
    pub pattern: Option<Text>,
    pub assignor: Option<Text>,
    pub owned: Option<Partitions>,
    /// Whose rights limit what its pattern matches. `None` where there is no authorizer.
    pub sight: Option<Arc<Session>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Beat {
    pub member: Text,
    pub epoch: i32,
    pub interval: Duration,
    /// `None` if the member knows it.
    pub assignment: Option<Partitions>,
}

impl Heartbeat {
    pub(crate) fn is_joining(&self) -> bool {
        self.epoch == JOINING
    }

    fn is_leaving(&self) -> bool {
        self.epoch < 0
    }

    pub(crate) fn check(&self, around: &Surroundings) -> Result<(), GroupError> {
        let fault = match self.epoch {
            _ if self.member.trim().is_empty() => "The member id is empty.",
            _ if self.instance.as_ref().is_some_and(|id| id.trim().is_empty()) => {
                "The instance id is empty."
            }
            _ if self.rack.as_ref().is_some_and(|id| id.trim().is_empty()) => "The rack is empty.",
            JOINING if self.rebalance_timeout.is_none() => "A join needs a rebalance timeout.",
            JOINING if self.owned.as_ref().is_none_or(|owned| !owned.is_empty()) => {
                "A join needs an empty list of owned partitions."
            }
            JOINING if self.topics.is_none() && self.pattern.is_none() => {
                "A join needs topics or a regular expression."
            }
            AWAY if self.instance.is_none() => "Only a static member can leave for a while.",
            ..AWAY => "The member's epoch is not valid.",
            _ => {
                let known = &around.settings().assignors;
                let is_known = |name: &Text| known.iter().any(|known| **known == **name);
                if !self.assignor.as_ref().is_none_or(is_known) {
                    return Err(GroupError::UnknownAssignor(known.join(", ")));
                }
                let pattern = self.pattern.as_deref().map(Pattern::new);
                return Ok(pattern.transpose().map(drop)?);
            }
        };
        Err(GroupError::Malformed(fault))
    }

    /// The member's subscription after this, unless it surely stays as it is.
    fn applied_to(&self, before: Option<&Subscription>) -> Option<Subscription> {
        let says_any = self.rebalance_timeout.is_some()
            || self.topics.is_some()
            || [&self.rack, &self.pattern, &self.assignor].iter().any(|field| field.is_some());
        if !says_any {
            return None;
        }
        let kept =
            |field: fn(&Subscription) -> &Option<Text>| before.and_then(|b| field(b).clone());
        let pattern =
            self.pattern.clone().or_else(|| kept(|s| &s.pattern)).filter(|p| !p.is_empty());
        let timeout = self.rebalance_timeout.or(before.map(|b| b.profile.rebalance_timeout));
        Some(Subscription {
            profile: Profile {
                instance: self.instance.clone().or_else(|| kept(|s| &s.profile.instance)),
                client_id: self.client_id.clone(),
                client_host: self.client_host.clone(),
                session_timeout: Duration::ZERO,
                rebalance_timeout: timeout.unwrap_or_default(),
            },
            rack: self.rack.clone().or_else(|| kept(|s| &s.rack)),
            topics: self
                .topics
                .clone()
                .or_else(|| Some(before?.topics.clone()))
                .unwrap_or_default(),
            pattern,
            assignor: self.assignor.clone().or_else(|| kept(|s| &s.assignor)),
            classic: None,
            arrival: 0,
        })
    }
}

impl Consumer {
    pub(crate) fn heartbeat(
        &mut self,
        step: &mut Step,
        around: &Surroundings,
        beat: &Heartbeat,
    ) -> Result<Beat, GroupError> {
        if beat.is_leaving() {
            return self.leave(step, beat);
        }
        let (id, former) = self.admit(beat)?;
        let before = former.as_ref().map(|former| &*self.members[former]);
        let wanted = beat.applied_to(before.map(|member| &member.subscription));
        wanted.as_ref().map_or(Ok(()), |wanted| self.check_room(step, around, before, wanted))?;
        if let Some(former) =
            former.filter(|f| beat.is_joining() && (*f != id || beat.instance.is_some()))
        {
            self.take_over(step, &former, &id);
        }
        let subscription = wanted.as_ref().or(self.members.get(&id).map(|it| &it.subscription));
        if let Some((source, sight)) =
            subscription.and_then(|it| it.pattern.as_ref()).zip(beat.sight.as_ref())
        {
            let has_pattern = |other: &Text| {
                self.members
                    .get(other)
                    .is_some_and(|it| it.subscription.pattern.as_ref() == Some(source))
            };
            self.interest.offer_sight((source, &id), sight, has_pattern);
        }
        self.update(step, around, &id, wanted, false);
        let has_changed = self.reconcile(step, &id, beat.owned.as_ref());
        self.renew_session(step, around, &id);

        let progress = &self.members[&id].progress;
        let mut interval = around.timing(&self.id).heartbeat_interval;
        if progress.phase == Phase::Waiting || self.epoch != self.target_epoch {
            interval = interval.min(WAITING_INTERVAL);
        }
        // A member repeats everything after an error, when it may have missed its assignment too.
        let is_full = beat.rebalance_timeout.is_some()
            && beat.owned.is_some()
            && (beat.topics.is_some() || beat.pattern.is_some());
        let assignment =
            (has_changed || is_full).then(|| progress.assigned.keys().copied().collect());
        Ok(Beat { member: id, epoch: progress.epoch, interval, assignment })
    }

    /// The member's id, and the id of the member that it has been so far.
    fn admit(&self, beat: &Heartbeat) -> Result<(Text, Option<Text>), GroupError> {
        if beat.is_joining() {
            let own = self.members.contains_key(&beat.member).then(|| beat.member.clone());
            let Some(holder) = beat.instance.as_ref().and_then(|id| self.by_instance.get(id))
            else {
                return Ok((beat.member.clone(), own));
            };
            let member = &self.members[holder];
            let is_released =
                member.progress.epoch == AWAY || member.subscription.classic.is_some();
            if *holder != beat.member && (!is_released || own.is_some()) {
                return Err(GroupError::UnreleasedInstance);
            }
            return Ok((beat.member.clone(), Some(holder.clone())));
        }
        let id = self.identify(&beat.member, beat.instance.as_deref())?;
        let Progress { epoch, previous_epoch, assigned, .. } = &self.members[&id].progress;
        // Then only the reply that raised its epoch was lost.
        let owns_no_more = |owned: &Partitions| owned.iter().all(|p| assigned.contains_key(p));
        let is_behind = beat.epoch < *epoch && beat.epoch == *previous_epoch;
        if beat.epoch == *epoch || is_behind && beat.owned.as_ref().is_some_and(owns_no_more) {
            Ok((id.clone(), Some(id)))
        } else {
            Err(GroupError::FencedEpoch)
        }
    }

    fn leave(&mut self, step: &mut Step, beat: &Heartbeat) -> Result<Beat, GroupError> {
        let id = self.identify(&beat.member, beat.instance.as_deref())?;
        if beat.epoch == LEAVING {
            self.evict(step, &id);
        } else {
            let before = &self.members[&id].progress;
            let assigned = before.assigned.keys().map(|&partition| (partition, 0)).collect();
            let away = Progress { epoch: AWAY, assigned, revoking: Holdings::new(), ..*before };
            self.duties.remove(&id);
            self.set_progress(step, &id, away);
        }
        Ok(Beat { member: id, epoch: beat.epoch, interval: Duration::ZERO, assignment: None })
    }

    pub(crate) fn is_classic(&self, member: &str) -> bool {
        self.members.get(member).is_some_and(|member| member.subscription.classic.is_some())
    }

    /// An older epoch will do for partitions that the member has had ever since (KIP-1251).
    pub(crate) fn check_epoch(
        &self,
        caller: Caller,
        commits: Option<&[Commit]>,
    ) -> Result<(), GroupError> {
        let member = self.members.get(caller.member).ok_or(GroupError::UnknownMember)?;
        let Progress { epoch, assigned, revoking, .. } = &member.progress;
        let has_kept = |commit: &Commit| {
            let partition = PartitionId { topic: commit.topic_id, index: commit.partition };
            let since = assigned.get(&partition).or(revoking.get(&partition));
            since.is_some_and(|&since| since <= caller.generation)
        };
        let has_kept_all = || commits.is_some_and(|commits| commits.iter().all(has_kept));
        match member.subscription.classic {
            _ if caller.generation == *epoch => Ok(()),
            Some(_) => Err(GroupError::IllegalGeneration),
            None if caller.generation < *epoch && has_kept_all() => Ok(()),
            None => Err(GroupError::StaleEpoch),
        }
    }
}
