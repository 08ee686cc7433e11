//! The subscribers of one partition of a subscription.
//!
//! They are all of one type, which the first of them chooses. A party ends with its feed, since the
//! records that its members hold are then known to nobody.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use klamm_coordinator::Text;
use klamm_coordinator::queue::Taker;
use klamm_metadata::settings::SubscriptionType;
use klamm_protocol::PartitionId;
use tokio::sync::Notify;

use super::SubscribeError;
use super::basket::Basket;
use super::feed::{Errand, Fresh};
use super::state::State;
use crate::Partition;

/// Finding a key's owner costs time for each.
pub(super) const MAX_MEMBERS: usize = 2_000;

pub(super) struct Party {
    pub(super) kind: SubscriptionType,
    /// In order of arrival.
    pub(super) members: BTreeMap<Taker, Member>,
}

pub(super) struct Member {
    pub(super) name: Text,
    pub(super) address: SocketAddr,
    pub(super) wakeup: Arc<Notify>,
}

impl Party {
    /// Whether it gets records, and does not stand by.
    pub(super) fn is_active(&self, taker: Taker) -> bool {
        !self.kind.is_solo() || self.members.keys().next() == Some(&taker)
    }

    pub(super) fn wake(&self, taker: Taker) -> bool {
        self.members.get(&taker).inspect(|member| member.wakeup.notify_one()).is_some()
    }

    pub(super) fn wake_all(&self) {
        self.members.values().for_each(|member| member.wakeup.notify_one());
    }
}

impl State {
    pub(super) fn join_party(
        &mut self,
        partition: &Partition,
        kind: SubscriptionType,
        (taker, member): (Taker, Member),
    ) -> Result<(), SubscribeError> {
        let id = self.retire_if_stale(partition);
        match (self.parties.get(&id), self.feeds.get(&id)) {
            (Some(party), _) if party.kind != kind || kind == SubscriptionType::Exclusive => {
                return Err(SubscribeError::Taken(party.kind));
            }
            (Some(party), _) if party.members.len() >= MAX_MEMBERS => {
                return Err(SubscribeError::TooMany);
            }
            (None, Some(feed)) if !feed.takers.is_empty() => {
                return Err(klamm_coordinator::SteeringError::InUse.into());
            }
            (None, Some(feed)) if feed.kind != Some(kind) => self.retire(id),
            _ => {}
        }
        let party = self.parties.entry(id).or_insert(Party { kind, members: BTreeMap::new() });
        party.members.insert(taker, member);
        Ok(())
    }

    pub(super) fn party_of(&self, id: PartitionId, taker: Taker) -> Result<&Party, SubscribeError> {
        let party = self.parties.get(&id).filter(|party| party.members.contains_key(&taker));
        party.ok_or(SubscribeError::Ended)
    }

    pub(super) fn leave_party(&mut self, id: PartitionId, taker: Taker) {
        let Some(party) = self.parties.get_mut(&id) else { return };
        if party.members.remove(&taker).is_none() {
            return;
        }
        let heir = party.members.keys().next().copied();
        self.detach(taker, id);
        self.change(id, |feed, _| feed.queue.take_back(taker));
        match heir {
            Some(heir) => _ = self.parties.get(&id).map(|party| party.wake(heir)),
            None if self.is_durable => self.disband(id),
            None => {
                self.disband(id);
                self.retire(id);
            }
        }
    }

    /// Each member finds out when it next looks.
    pub(super) fn disband(&mut self, id: PartitionId) {
        if let Some(party) = self.parties.remove(&id) {
            party.wake_all();
            self.needs_driver = true;
        }
    }

    /// Fills the basket from the pages at hand. If that gives nothing, it returns what to read, or has
    /// the member woken once there is more.
    pub(super) fn serve_member(
        &mut self,
        partition: Partition,
        taker: Taker,
        basket: &mut Basket,
        fresh: Option<Fresh>,
    ) -> Result<Option<Errand>, SubscribeError> {
        let (id, max_memory_bytes) = (partition.id(), self.max_memory_bytes);
        let served = self.change(id, |feed, now| {
            feed.follow(partition)?;
            fresh.map_or(Ok(()), |fresh| feed.take_in(fresh, now))?;
            let (has_given, errand) = feed.serve(taker, basket, now, max_memory_bytes);
            let errand = errand.filter(|_| !has_given);
            if has_given || errand.is_some() || basket.is_full() {
                feed.hungry.retain(|hungry| *hungry != taker);
            } else if !feed.hungry.contains(&taker) {
                feed.hungry.push_back(taker);
            }
            Ok(errand)
        });
        served.unwrap_or(Err(SubscribeError::Ended))
    }
}
