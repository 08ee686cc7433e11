//! A share consumer's request: its acknowledgements are stored, and then it gets records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use klamm_coordinator::queue::{AcknowledgeError, Acknowledgement, Taker};
use klamm_metadata::{GroupName, Operation};
use klamm_protocol::PartitionId;
use klamm_security::Session;
use tokio::sync::Notify;

use super::basket::{Appetite, Basket, Delivery};
use super::feed::{Errand, Fresh, Receipt, is_same_reign};
use super::sessions::Visit;
use super::state::State;
use super::{ShareError, ShareSessionError, ShareSessions, ShareTurn};
use crate::{Engine, Partition, PartitionError, TopicKey};

/// After reading this much, a fetch answers as soon as it has a record or its time is up.
const READ_BUDGET_BYTES: usize = 8 << 20;
/// A fetch waits this long for cursors to be claimed, however little it would wait for records.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

pub struct ShareAsk<'a> {
    pub group: &'a str,
    pub member: &'a str,
    pub turn: ShareTurn,
    /// Changes to the session's partitions.
    pub added: Vec<PartitionId>,
    pub forgotten: Vec<PartitionId>,
    pub acknowledgements: Vec<(PartitionId, Result<Vec<Acknowledgement>, AcknowledgeError>)>,
    /// With how long it waits for a first record. `None` fetches nothing.
    pub appetite: Option<(Appetite, Duration)>,
}

pub struct ShareReply {
    pub lock_duration: Duration,
    /// Only those that have records, an error or acknowledgements.
    pub partitions: BTreeMap<PartitionId, Served>,
}

#[derive(Default)]
pub struct Served {
    pub delivery: Delivery,
    pub fetch_error: Option<ShareError>,
    pub acknowledge_error: Option<ShareError>,
}

/// What a fetch does next.
enum Next {
    Read(Errand),
    /// It has looked everywhere. With whether it expects cursors to come.
    Wait(Arc<Notify>, bool),
    Answer,
}

/// A fetch that is under way.
struct Gathering<'a> {
    find: &'a (dyn Fn(PartitionId) -> Result<Partition, PartitionError> + Sync),
    group: &'a GroupName,
    taker: Taker,
    opening: u64,
    basket: Basket,
    /// For deliveries of roots, which may go out only once they have been counted for good.
    receipts: BTreeMap<PartitionId, Vec<Receipt>>,
    faults: Vec<(PartitionId, ShareError)>,
}

impl Engine {
    /// An acknowledgement that is answered without an error is durable.
    pub async fn serve_share(
        self: &Arc<Self>,
        session: &Session,
        connection: &ShareSessions,
        ask: ShareAsk<'_>,
    ) -> Result<ShareReply, ShareSessionError> {
        let began = Instant::now();
        let group = GroupName::new(session.namespace(), ask.group);
        let mut visit = self.visit(connection, (group.clone(), ask.member), ask.turn)?;
        let (taker, opening) = (visit.taker, visit.opening);
        let find = |id: PartitionId| {
            let topic =
                self.authorized_topic(session, Operation::Read, &TopicKey::Id(Some(id.topic)));
            topic?.partition(id.index)
        };
        let (receipts, lock_duration) = visit.with(|state| {
            state.update_session((taker, opening), &ask.added, &ask.forgotten)?;
            let acknowledge = |(id, runs)| (id, state.acknowledge(taker, find(id), runs));
            let receipts: Vec<_> = ask.acknowledgements.into_iter().map(acknowledge).collect();
            Ok((receipts, state.rules.lock_duration))
        })?;
        if ask.turn == ShareTurn::Close {
            visit.close(connection);
        }
        let mut partitions = BTreeMap::<_, Served>::new();
        for (id, receipt) in receipts {
            let stored = async { receipt?.stored().await };
            partitions.entry(id).or_default().acknowledge_error = stored.await.err();
        }

        if let Some((mut appetite, max_wait)) = ask.appetite {
            appetite.max_bytes = appetite.max_bytes.min(self.settings.max_fetch_bytes);
            let basket = Basket::new(appetite);
            let (receipts, faults) = Default::default();
            let mut gathering =
                Gathering { find: &find, group: &group, taker, opening, basket, receipts, faults };
            self.gather_records(&mut visit, &mut gathering, began, max_wait).await;
            drop(visit);
            for (id, delivery) in gathering.basket.into_deliveries() {
                let receipts = gathering.receipts.remove(&id).unwrap_or_default();
                if try_join_all(receipts.into_iter().map(Receipt::stored)).await.is_err() {
                    // They come again: at once under a new claim, or else when their locks run out.
                    continue;
                }
                if let Some(topic) = self.topics.state(id.topic) {
                    topic.bytes_out.fetch_add(delivery.batches.len() as u64, Relaxed);
                }
                partitions.entry(id).or_default().delivery = delivery;
            }
            for (id, error) in gathering.faults {
                // A client ignores the records of a partition that has an error. That will recur.
                let served = partitions.entry(id).or_default();
                served.fetch_error = served.delivery.acquired.is_empty().then_some(error);
            }
        }
        Ok(ShareReply { lock_duration, partitions })
    }

    async fn gather_records(
        &self,
        visit: &mut Visit<'_>,
        gathering: &mut Gathering<'_>,
        began: Instant,
        max_wait: Duration,
    ) {
        let count =
            |state: &mut State| state.sessions.get_mut(&gathering.taker).map(|it| it.fetches += 1);
        visit.is_fetching = visit.with(count).is_some();
        let (mut fresh, mut read_bytes) = (None, 0);
        loop {
            let next = visit.with(|state| gathering.advance(state, fresh.take()));
            let has_any = !gathering.basket.is_empty();
            match next {
                Next::Read(errand) => {
                    if read_bytes >= READ_BUDGET_BYTES && (has_any || began.elapsed() >= max_wait) {
                        return;
                    }
                    crate::breathe().await;
                    let page = self.pool.run_in_place(errand.reading(self, gathering.group)).await;
                    // A page has at least one whole batch, and the basket keeps it in memory.
                    read_bytes += errand.max_bytes.max(page.as_ref().map_or(0, |it| it.size_bytes));
                    fresh = Some((page, errand));
                }
                Next::Wait(wakeup, expects_cursors) if !has_any && gathering.faults.is_empty() => {
                    let wait =
                        if expects_cursors { max_wait.max(CLAIM_PATIENCE) } else { max_wait };
                    // Checked here too, since a stream of wake-ups would never let the timer fire.
                    if began.elapsed() >= wait {
                        return;
                    }
                    let _ = tokio::time::timeout_at((began + wait).into(), wakeup.notified()).await;
                }
                Next::Wait(..) | Next::Answer => return,
            }
        }
    }
}

impl State {
    fn acknowledge(
        &mut self,
        taker: Taker,
        partition: Result<Partition, PartitionError>,
        runs: Result<Vec<Acknowledgement>, AcknowledgeError>,
    ) -> Result<Receipt, ShareError> {
        let (partition, runs) = (partition?, runs?);
        let id = self.retire_if_stale(&partition);
        let result = self.change(id, |feed, now| {
            feed.follow(partition)?;
            feed.queue.acknowledge(taker, &runs, now)?;
            Ok(feed.receipt(now))
        });
        let first = runs.first().map(|run| run.first).unwrap_or_default();
        result.unwrap_or(Err(AcknowledgeError::NotHeld(first).into()))
    }

    pub(super) fn retire_if_stale(&mut self, partition: &Partition) -> PartitionId {
        let id = partition.id();
        let epoch = self.feeds.get(&id).map(|feed| feed.partition.leader_epoch);
        if epoch.is_some_and(|epoch| !is_same_reign(epoch, partition.leader_epoch)) {
            self.retire(id);
        }
        id
    }
}

impl Gathering<'_> {
    /// Goes through the session's lively partitions. The first of them is the one that a `fresh` page
    /// belongs to, so nobody can push that page out before it has been used.
    fn advance(&mut self, state: &mut State, mut fresh: Option<Fresh>) -> Next {
        loop {
            let Some(session) = state.session(self.taker, self.opening) else {
                return Next::Answer;
            };
            session.postponed.extend(session.faults.iter().map(|(id, _)| *id));
            self.faults.append(&mut session.faults);
            let Some(&id) = session.lively.front() else {
                return Next::Wait(Arc::clone(&session.wakeup), session.claims_awaited > 0);
            };
            let fresh = fresh.take().filter(|(_, errand)| errand.partition.id() == id);
            let has_read = fresh.is_some();
            let outcome = self.look(state, id, fresh);
            let Some(session) = state.session(self.taker, self.opening) else {
                return Next::Answer;
            };
            match outcome {
                // One that gave nothing goes first next time, or it might never get a turn.
                Ok((has_given, _)) if self.basket.is_full() => {
                    session.lively.rotate_left(usize::from(has_given));
                    return Next::Answer;
                }
                // A long way to its next record must not keep the other partitions waiting.
                Ok((false, Some(errand))) if has_read && session.lively.len() > 1 => {
                    drop(errand);
                    session.lively.rotate_left(1);
                }
                Ok((_, Some(errand))) => return Next::Read(errand),
                Ok((_, None)) => {
                    session.calm();
                    self.await_more(state, id);
                }
                Err(error) => {
                    session.calm();
                    session.faults.push((id, error.into()));
                    state.detach(self.taker, id);
                }
            }
        }
    }

    fn look(
        &mut self,
        state: &mut State,
        id: PartitionId,
        fresh: Option<Fresh>,
    ) -> Result<(bool, Option<Errand>), PartitionError> {
        let (partition, max_memory_bytes) = ((self.find)(id)?, state.max_memory_bytes);
        state.retire_if_stale(&partition);
        if state.parties.contains_key(&id) {
            return Ok((false, None));
        } else if state.feeds.get(&id).is_some_and(|feed| feed.kind.is_some()) {
            state.retire(id);
        }
        let has_trees = state.rules.trees.is_some();
        let served = state.change(id, |feed, now| {
            feed.follow(partition)?;
            if feed.takers.insert(self.taker) {
                feed.queue.join(self.taker);
            }
            fresh.map_or(Ok(()), |fresh| feed.take_in(fresh, now))?;
            let (has_given, errand) =
                feed.serve(self.taker, &mut self.basket, now, max_memory_bytes);
            if has_given && has_trees {
                self.receipts.entry(id).or_default().push(feed.receipt(now));
            }
            Ok((has_given, errand))
        });
        served.unwrap_or(Ok((false, None)))
    }

    /// For a partition that has nothing for this consumer just now.
    fn await_more(&self, state: &mut State, id: PartitionId) {
        let session = state.sessions.get_mut(&self.taker).expect("it is being served");
        match state.feeds.get_mut(&id) {
            // It stands by until the subscribers have gone.
            _ if state.parties.contains_key(&id) => session.postponed.push(id),
            Some(feed) => {
                // Memory may be freed by any other feed, which would not tell this one.
                session.postponed.extend(feed.lacks_memory(state.max_memory_bytes).then_some(id));
                if !feed.hungry.contains(&self.taker) {
                    feed.hungry.push_back(self.taker);
                }
                state.rouse(id);
            }
            None => {
                let waiting = state.unclaimed.entry(id).or_default();
                if !waiting.contains(&self.taker) {
                    waiting.push(self.taker);
                    session.claims_awaited += 1;
                }
                state.needs_driver = true;
            }
        }
    }
}
