//! A group's members, with the counts that keep each request's cost free of their number.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;

use crate::deadlines::Deadlines;
use crate::{GroupError, MAX_WRITE_BYTES, Now, Step, Text, Ticket};

/// About what a member, and each of its protocols, takes beside its text and bytes.
const MEMBER_OVERHEAD_BYTES: usize = 1024;
const PROTOCOL_OVERHEAD_BYTES: usize = 128;
/// A member may change within this size even when memory is short, so that rebalances go on.
const MODEST_MEMBER_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub name: Text,
    pub metadata: Bytes,
}

/// What a member says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    /// Makes it a static member (KIP-345).
    pub instance: Option<Text>,
    pub client_id: Text,
    pub client_host: Text,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) profile: Profile,
    /// In order of preference, each name once.
    pub(super) protocols: Vec<Protocol>,
    pub(super) assignment: Bytes,
    pub(super) awaiting_join: Option<Ticket>,
    pub(super) awaiting_sync: Option<Ticket>,
    /// It has not asked for this generation's assignment yet.
    pub(super) owes_sync: bool,
    /// It has not been in any generation yet.
    pub(super) is_new: bool,
    /// Those that came later have a higher one.
    pub(super) arrival: u64,
}

impl Member {
    pub(super) fn new(profile: Profile, protocols: Vec<Protocol>) -> Self {
        let assignment = Bytes::new();
        Self {
            profile,
            protocols,
            assignment,
            awaiting_join: None,
            awaiting_sync: None,
            owes_sync: false,
            is_new: false,
            arrival: 0,
        }
    }

    pub(super) fn metadata(&self, protocol: Option<&Text>) -> Bytes {
        let found = self.protocols.iter().find(|offered| Some(&offered.name) == protocol);
        found.map(|offered| offered.metadata.clone()).unwrap_or_default()
    }

    pub(super) fn size_bytes(&self) -> usize {
        let Profile { instance, client_id, client_host, .. } = &self.profile;
        let text = instance.as_deref().map_or(0, str::len) + client_id.len() + client_host.len();
        let protocols = self
            .protocols
            .iter()
            .map(|p| PROTOCOL_OVERHEAD_BYTES + p.name.len() + p.metadata.len());
        MEMBER_OVERHEAD_BYTES + text + protocols.sum::<usize>() + self.assignment.len()
    }

    /// Answers the requests that it has waiting.
    pub(super) fn dismiss(&mut self, step: &mut Step, error: GroupError) {
        step.refuse(self.awaiting_join.take(), error.clone());
        step.refuse(self.awaiting_sync.take(), error);
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<Text, Box<Member>>,
    by_instance: HashMap<Text, Text>,
    pub(super) sessions: Deadlines,
    totals: Totals,
    arrivals: u64,
}

#[derive(Debug, Default)]
struct Totals {
    /// How many members offer each protocol.
    support: HashMap<Text, usize>,
    awaiting_join: usize,
    size_bytes: usize,
}

impl Totals {
    fn add(&mut self, member: &Member) {
        for protocol in &member.protocols {
            *self.support.entry(protocol.name.clone()).or_default() += 1;
        }
        self.awaiting_join += usize::from(member.awaiting_join.is_some());
        self.size_bytes += member.size_bytes();
    }

    fn subtract(&mut self, member: &Member) {
        for protocol in &member.protocols {
            match self.support.get_mut(&protocol.name) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.support.remove(&protocol.name),
            }
        }
        self.awaiting_join -= usize::from(member.awaiting_join.is_some());
        self.size_bytes -= member.size_bytes();
    }
}

impl Members {
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub(super) fn awaiting_join(&self) -> usize {
        self.totals.awaiting_join
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.totals.size_bytes
    }

    pub(super) fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id).map(Box::as_ref)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Text, &Member)> {
        self.by_id.iter().map(|(id, member)| (id, &**member))
    }

    pub(super) fn by_arrival(&self) -> Vec<(&Text, &Member)> {
        let mut all: Vec<_> = self.iter().collect();
        all.sort_by_key(|(_, member)| member.arrival);
        all
    }

    pub(super) fn next_arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    pub(super) fn ids_where(&self, wanted: impl Fn(&Member) -> bool) -> Vec<Text> {
        self.iter().filter(|(_, member)| wanted(member)).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn holder_of(&self, instance: &str) -> Option<&Text> {
        self.by_instance.get(instance)
    }

    pub(super) fn identify(&self, id: &str, instance: Option<&str>) -> Result<Text, GroupError> {
        if let Some(instance) = instance
            && **self.holder_of(instance).ok_or(GroupError::UnknownMember)? != *id
        {
            return Err(GroupError::FencedInstance);
        }
        self.by_id.get_key_value(id).map(|(id, _)| id.clone()).ok_or(GroupError::UnknownMember)
    }

    pub(super) fn all_support(&self, protocol: &str) -> bool {
        self.totals.support.get(protocol) == Some(&self.len())
    }

    pub(super) fn longest_rebalance_timeout(&self) -> Duration {
        self.iter().map(|(_, member)| member.profile.rebalance_timeout).max().unwrap_or_default()
    }

    /// Whether `members` existing members, which take `before` bytes, may take `after`.
    pub(super) fn check_room(
        &self,
        step: &Step,
        members: usize,
        before: usize,
        after: usize,
    ) -> Result<(), GroupError> {
        let fits_log = self.size_bytes() - before + after <= MAX_WRITE_BYTES;
        let fits_memory =
            step.has_room || step.has_reserve && after <= members * MODEST_MEMBER_BYTES;
        if after <= before || (fits_log && fits_memory) {
            Ok(())
        } else {
            Err(GroupError::GroupFull)
        }
    }

    pub(super) fn insert(&mut self, id: Text, member: Member) {
        self.totals.add(&member);
        self.by_instance
            .extend(member.profile.instance.clone().map(|instance| (instance, id.clone())));
        self.by_id.insert(id, Box::new(member));
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Member> {
        let member = *self.by_id.remove(id)?;
        self.totals.subtract(&member);
        self.sessions.remove(id);
        if let Some(instance) = &member.profile.instance {
            self.by_instance.remove(instance);
        }
        Some(member)
    }

    /// `change` must leave the instance id as it is.
    pub(super) fn update<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Member) -> T,
    ) -> Option<T> {
        let member = self.by_id.get_mut(id)?;
        self.totals.subtract(member);
        let result = change(member);
        self.totals.add(member);
        Some(result)
    }

    pub(super) fn renew_session(&mut self, id: &Text, now: Now) {
        if let Some(member) = self.by_id.get(id) {
            self.sessions.set(id, now.instant + member.profile.session_timeout);
        }
    }
}
