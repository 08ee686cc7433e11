//! Share sessions: which partitions a member fetches from this node, and in which epoch it is.
//!
//! A session ends with the connection that opened it, and what it held is released.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use klamm_coordinator::Text;
use klamm_coordinator::queue::Taker;
use klamm_metadata::{Feature, GroupName};
use klamm_protocol::PartitionId;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::state::State;
use super::{ShareError, ShareSessionError, Subscription};
use crate::Engine;
use crate::memory_share::MemoryShare;

/// About what a session takes for each of its partitions, here and in their feeds.
const PARTITION_BYTES: usize = 96;
/// A session with fewer partitions may grow although the node's memory for them is used up.
const FEW_PARTITIONS: usize = 1000;

/// Numbers takers and openings.
pub(super) static SERIAL: AtomicU64 = AtomicU64::new(1);

/// Where a request stands in its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareTurn {
    /// It replaces any that the member has, and unless keys matter keeps that one's locks.
    Open,
    Next(i32),
    Close,
}

pub(super) struct Session {
    member: Text,
    /// Tells this session from the member's earlier ones.
    pub(super) opening: u64,
    next_epoch: i32,
    /// Each with whether it is among the lively.
    partitions: HashMap<PartitionId, bool>,
    pub(super) lively: VecDeque<PartitionId>,
    /// Those to look at again with the next fetch.
    pub(super) postponed: Vec<PartitionId>,
    /// Why cursors could not be claimed, until that has been reported.
    pub(super) faults: Vec<(PartitionId, ShareError)>,
    pub(super) claims_awaited: usize,
    pub(super) wakeup: Arc<Notify>,
    /// Its requests that are under way, and those among them that are looking for records.
    visits: usize,
    pub(super) fetches: usize,
    /// `None` once it has been set aside for its silence.
    seen_at: Option<Instant>,
    memory: MemoryShare,
    _seat: MemoryShare,
}

impl Session {
    /// Has it look at a partition again. True if a fetch is under way that will.
    pub(super) fn enliven(&mut self, id: PartitionId) -> bool {
        let Some(is_lively) = self.partitions.get_mut(&id) else { return false };
        if !std::mem::replace(is_lively, true) {
            self.lively.push_back(id);
        }
        self.wakeup.notify_one();
        self.fetches > 0
    }

    /// Takes the first of the lively off that list.
    pub(super) fn calm(&mut self) {
        let first = self.lively.pop_front().and_then(|id| self.partitions.get_mut(&id));
        first.into_iter().for_each(|is_lively| *is_lively = false);
    }

    pub(super) fn claimed(&mut self, id: PartitionId, fault: Option<&ShareError>) {
        self.claims_awaited = self.claims_awaited.saturating_sub(1);
        match fault.filter(|_| self.partitions.contains_key(&id)) {
            Some(error) => self.faults.push((id, error.clone())),
            None => _ = self.enliven(id),
        }
        self.wakeup.notify_one();
    }
}

/// The sessions that one connection has opened. Dropping it closes them.
#[derive(Default)]
pub struct ShareSessions(Mutex<HashMap<Taker, Opened>>);

struct Opened {
    engine: Weak<Engine>,
    subscription: Weak<Subscription>,
    opening: u64,
}

impl Drop for ShareSessions {
    fn drop(&mut self) {
        for (taker, Opened { engine, subscription, opening }) in self.0.get_mut().drain() {
            if let Some((engine, subscription)) = engine.upgrade().zip(subscription.upgrade()) {
                subscription.with(&engine, |state| state.close(taker, opening));
            }
        }
    }
}

/// One request of a session, which counts as present until this is dropped.
pub(super) struct Visit<'a> {
    engine: &'a Engine,
    pub(super) subscription: Arc<Subscription>,
    pub(super) taker: Taker,
    pub(super) opening: u64,
    pub(super) is_fetching: bool,
}

impl Visit<'_> {
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        self.subscription.with(self.engine, work)
    }

    pub(super) fn close(&self, connection: &ShareSessions) {
        self.with(|state| state.close(self.taker, self.opening));
        connection.0.lock().remove(&self.taker);
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.with(|state| {
            let now = state.now.instant;
            let Some(session) = state.sessions.get_mut(&self.taker) else { return };
            session.visits -= 1;
            session.fetches -= usize::from(self.is_fetching);
            session.seen_at = Some(now);
            // It may have been the one that was woken for these.
            for id in session.lively.clone() {
                state.rouse(id);
            }
            let silent_at = now + state.rules.lock_duration;
            let check = *state.silence_check.get_or_insert(silent_at);
            state.silence_check = Some(check.min(silent_at));
            state.expect_driver(check.min(silent_at));
        });
    }
}

impl Engine {
    pub(super) fn visit<'a>(
        self: &'a Arc<Self>,
        connection: &ShareSessions,
        (group, member): (GroupName, &str),
        turn: ShareTurn,
    ) -> Result<Visit<'a>, ShareSessionError> {
        if self.image().feature(Feature::Share) == 0 {
            return Err(ShareSessionError::Off);
        }
        let (subscription, (taker, opening)) = if turn == ShareTurn::Open {
            let (subscription, (taker, opening)) = self.open_share_session(group, member)?;
            let (engine, weak) = (Arc::downgrade(self), Arc::downgrade(&subscription));
            let mut opened = connection.0.lock();
            // Those that other connections have closed or taken over would pile up.
            if opened.len() == opened.capacity() {
                opened.retain(|taker, it| {
                    let is_open = |state: &State| {
                        state.sessions.get(taker).is_some_and(|open| open.opening == it.opening)
                    };
                    it.subscription.upgrade().is_some_and(|found| is_open(&found.state.lock()))
                });
            }
            opened.insert(taker, Opened { engine, subscription: weak, opening });
            (subscription, (taker, opening))
        } else {
            let subscription = self.subscription(&group).ok_or(ShareSessionError::NotFound)?;
            let entered = subscription.with(self, |state| state.resume(member, turn))?;
            (subscription, entered)
        };
        Ok(Visit { engine: self, subscription, taker, opening, is_fetching: false })
    }

    fn open_share_session(
        self: &Arc<Self>,
        group: GroupName,
        member: &str,
    ) -> Result<(Arc<Subscription>, (Taker, u64)), ShareSessionError> {
        let node = &self.subscriptions;
        let mut by_group = node.by_group.lock();
        let mut counts = node.sessions.lock();
        counts.retain(|_, count| Arc::strong_count(count) > 1);
        let mut seat = MemoryShare::of(counts.entry(group.namespace.clone()).or_default());
        let is_back = |it: &Arc<Subscription>| it.state.lock().by_member.contains_key(member);
        if seat.total() >= self.settings.groups.max_share_sessions
            && !by_group.get(&group).is_some_and(is_back)
        {
            return Err(ShareSessionError::TooMany);
        }
        seat.resize(1);
        let subscription =
            by_group.entry(group).or_insert_with_key(|it| Subscription::start(self, it, true));
        let memory = MemoryShare::of(&node.queue_bytes);
        let entered = subscription.with(self, |state| state.open(member, seat, memory));
        Ok((Arc::clone(subscription), entered))
    }
}

impl State {
    fn open(&mut self, member: &str, seat: MemoryShare, memory: MemoryShare) -> (Taker, u64) {
        let (opening, member) = (SERIAL.fetch_add(1, Relaxed), Text::from(member));
        let taker = *self.by_member.entry(member.clone()).or_insert(Taker(opening));
        self.set_aside(taker);
        // It may never have got its last reply, and must not get the next records of those keys.
        if self.rules.is_keyed {
            self.release_all(taker);
        }
        let before = self.sessions.remove(&taker);
        before.as_ref().inspect(|before| before.wakeup.notify_one());
        let (partitions, lively, postponed, faults, wakeup) = Default::default();
        let session = Session {
            member,
            opening,
            next_epoch: 1,
            partitions,
            lively,
            postponed,
            faults,
            claims_awaited: before.as_ref().map_or(0, |before| before.claims_awaited),
            wakeup,
            visits: 1 + before.as_ref().map_or(0, |before| before.visits),
            fetches: before.as_ref().map_or(0, |before| before.fetches),
            seen_at: Some(self.now.instant),
            memory,
            _seat: seat,
        };
        self.sessions.insert(taker, session);
        (taker, opening)
    }

    fn resume(&mut self, member: &str, turn: ShareTurn) -> Result<(Taker, u64), ShareSessionError> {
        let taker = *self.by_member.get(member).ok_or(ShareSessionError::NotFound)?;
        let session = self.sessions.get_mut(&taker).expect("each member has its session");
        if turn != ShareTurn::Close && turn != ShareTurn::Next(session.next_epoch) {
            return Err(ShareSessionError::WrongEpoch);
        }
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.visits += 1;
        Ok((taker, session.opening))
    }

    fn close(&mut self, taker: Taker, opening: u64) {
        if self.session(taker, opening).is_none() {
            return;
        }
        self.set_aside(taker);
        if let Some(session) = self.sessions.remove(&taker) {
            self.by_member.remove(&session.member);
            session.wakeup.notify_one();
        }
        self.release_all(taker);
        self.needs_driver = true;
    }

    /// It may hold records of partitions that it has forgotten.
    fn release_all(&mut self, taker: Taker) {
        for id in self.feeds.keys().copied().collect::<Vec<_>>() {
            self.change(id, |feed, now| feed.queue.release_all(taker, now));
        }
    }

    pub(super) fn session(&mut self, taker: Taker, opening: u64) -> Option<&mut Session> {
        self.sessions.get_mut(&taker).filter(|session| session.opening == opening)
    }

    /// Changes the partitions that a session fetches.
    pub(super) fn update_session(
        &mut self,
        (taker, opening): (Taker, u64),
        added: &[PartitionId],
        forgotten: &[PartitionId],
    ) -> Result<(), ShareSessionError> {
        let max_memory_bytes = self.max_memory_bytes;
        let session = self.session(taker, opening).ok_or(ShareSessionError::NotFound)?;
        let new = added.iter().filter(|id| !session.partitions.contains_key(id)).count();
        if new > 0
            && session.partitions.len() + new > FEW_PARTITIONS
            && session.memory.total() + new * PARTITION_BYTES > max_memory_bytes
        {
            return Err(ShareSessionError::TooMany);
        }
        for &id in added {
            if let Entry::Vacant(place) = session.partitions.entry(id) {
                place.insert(true);
                session.lively.push_back(id);
            }
        }
        forgotten.iter().for_each(|id| _ = session.partitions.remove(id));
        session.lively.retain(|id| forgotten.is_empty() || session.partitions.contains_key(id));
        session.memory.resize(session.partitions.len() * PARTITION_BYTES);
        std::mem::take(&mut session.postponed).into_iter().for_each(|id| _ = session.enliven(id));
        forgotten.iter().for_each(|&id| self.detach(taker, id));
        Ok(())
    }

    /// The taker no longer fetches a partition, and so owns none of its keys.
    pub(super) fn detach(&mut self, taker: Taker, id: PartitionId) {
        if self.feeds.get(&id).is_some_and(|feed| feed.takers.contains(&taker)) {
            self.change(id, |feed, now| {
                feed.takers.remove(&taker);
                feed.hungry.retain(|hungry| *hungry != taker);
                feed.queue.step_aside(taker);
                feed.deserted_at = now.instant;
            });
        }
    }

    /// Detaches a session from all its partitions, until its next fetch.
    fn set_aside(&mut self, taker: Taker) {
        let Some(session) = self.sessions.get_mut(&taker) else { return };
        let partitions: Vec<_> = session.partitions.keys().copied().collect();
        (session.postponed, session.seen_at) = (partitions.clone(), None);
        partitions.into_iter().for_each(|id| self.detach(taker, id));
    }

    /// A consumer that has not been heard of for a lock's duration must not keep its keys waiting.
    pub(super) fn set_silent_aside(&mut self) {
        let absent = self.sessions.iter().filter(|(_, session)| session.visits == 0);
        let limit = self.rules.lock_duration;
        let due: Vec<_> =
            absent.filter_map(|(&it, session)| Some((it, session.seen_at? + limit))).collect();
        self.silence_check =
            due.iter().map(|&(_, due)| due).filter(|due| *due > self.now.instant).min();
        for (taker, _) in
            due.into_iter().filter(|(_, due)| *due <= self.now.instant).collect::<Vec<_>>()
        {
            self.set_aside(taker);
        }
    }
}
