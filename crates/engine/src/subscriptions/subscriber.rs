//! A consumer that stays attached to one partition, and is handed records as they come.
//!
//! It holds a record until it accepts it, gives it back or goes. Its rights are checked at every step.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use klamm_coordinator::queue::{Cursor, Taker};
use klamm_coordinator::{Claim, Now, Steering, SteeringError};
use klamm_metadata::settings::{GroupConfig, SubscriptionType};
use klamm_metadata::{GroupName, Operation};
use klamm_protocol::batch::{BatchHeader, Record};
use klamm_protocol::{Offset, PartitionId};
use klamm_security::{Resource, Session};
use klamm_storage::Isolation;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::basket::{Basket, Pick};
use super::feed::{Feed, Receipt};
use super::party::{MAX_MEMBERS, Member};
use super::sessions::SERIAL;
use super::state::State;
use super::{Appetite, Start, Subscription};
use crate::{Engine, Partition, PartitionError, TopicKey};

/// Nothing announces the loss of a right, or of touch with the quorum.
const RECHECK: Duration = Duration::from_secs(5);
const CLAIM_PATIENCE: Duration = Duration::from_secs(10);
/// The most that one of several subscribers takes at a time, so that a backlog is spread.
const SHARED_TURN_RECORDS: usize = 100;

pub struct SubscriberAsk<'a> {
    pub subscription: &'a str,
    pub kind: SubscriptionType,
    /// Otherwise it has no group, and its cursor ends with its last subscriber.
    pub is_durable: bool,
    /// For a subscription that is new to the partition.
    pub start: Start,
    pub name: &'a str,
    pub address: SocketAddr,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SubscribeError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Steering(#[from] SteeringError),
    #[error("The subscription has a consumer of the type {}.", .0.name())]
    Taken(SubscriptionType),
    #[error("The subscription has other consumers.")]
    NotAlone,
    #[error("A subscription can have {MAX_MEMBERS} consumers on a partition.")]
    TooMany,
    #[error("The subscription's klamm.subscription.type is {}.", .0.name())]
    WrongType(SubscriptionType),
    #[error("The subscription has klamm.tree.stages, which needs Kafka's share consumers.")]
    HasTrees,
    #[error("A consumer that shares a subscription cannot acknowledge cumulatively.")]
    NotCumulative,
    #[error("A message is too far ahead of those delivered, and will be delivered again.")]
    TooFarAhead,
    /// It may subscribe again.
    #[error("The subscription has been moved or deleted, or its cursor cannot be stored.")]
    Ended,
}

pub enum Acceptance<'a> {
    Each(&'a [Offset]),
    Through(Offset),
}

/// Says when an acceptance is durable.
pub struct Confirmation(Receipt);

/// What one look at the partition has given.
pub struct Taking {
    /// Otherwise it stands by.
    pub is_active: bool,
    /// Of the records, as they are stored.
    pub bytes: usize,
    picks: Vec<Pick>,
}

/// Dropping it gives back all that it holds.
pub struct Subscriber {
    engine: Arc<Engine>,
    subscription: Arc<Subscription>,
    session: Arc<Session>,
    id: PartitionId,
    taker: Taker,
    kind: SubscriptionType,
    wakeup: Arc<Notify>,
}

impl Confirmation {
    pub async fn stored(self) -> Result<(), SubscribeError> {
        self.0.stored().await.or(Err(SubscribeError::Ended))
    }
}

impl Taking {
    /// Each with its batch, and with how many of its deliveries have failed.
    pub fn records(&self) -> impl ExactSizeIterator<Item = (Record<'_>, &BatchHeader, u16)> {
        self.picks.iter().map(|pick| {
            let (record, batch) = pick.read();
            (record, batch, pick.deliveries - 1)
        })
    }
}

impl Engine {
    /// Returns once the cursor is stored, so that no record from then on is missed.
    pub async fn subscribe(
        self: &Arc<Self>,
        session: &Arc<Session>,
        id: PartitionId,
        ask: SubscriberAsk<'_>,
    ) -> Result<Subscriber, SubscribeError> {
        let SubscriberAsk { kind, is_durable, start, address, .. } = ask;
        let name = GroupName::new(session.namespace(), ask.subscription);
        let partition = self.readable(session, is_durable.then_some(&name), id)?;
        if is_durable {
            self.check_takes_subscribers(&name, kind)?;
        }
        let (taker, wakeup) = (Taker(SERIAL.fetch_add(1, Relaxed)), Arc::<Notify>::default());
        let member = Member { name: ask.name.into(), address, wakeup: Arc::clone(&wakeup) };
        let subscription = {
            let mut roll = self.subscriptions.roll(is_durable).lock();
            let found =
                roll.entry(name).or_insert_with_key(|it| Subscription::start(self, it, is_durable));
            found.with(self, |state| state.join_party(&partition, kind, (taker, member)))?;
            Arc::clone(found)
        };
        let (engine, session) = (Arc::clone(self), Arc::clone(session));
        let subscriber = Subscriber { engine, subscription, session, id, taker, kind, wakeup };
        let opened = timeout(CLAIM_PATIENCE, subscriber.open(partition, start)).await;
        opened.or(Err(SteeringError::Unavailable))??;
        Ok(subscriber)
    }

    /// Makes a subscription at the beginning of a partition, unless there is one.
    pub async fn open_subscription(
        self: &Arc<Self>,
        session: &Session,
        id: PartitionId,
        name: &str,
    ) -> Result<(), SubscribeError> {
        let group = GroupName::new(session.namespace(), name);
        let start = self.readable(session, Some(&group), id)?.bounds()?.start;
        Ok(self.steer(&group, Steering::Open(vec![(id, start)], None)).await?)
    }

    fn check_takes_subscribers(
        &self,
        group: &GroupName,
        kind: SubscriptionType,
    ) -> Result<(), SubscribeError> {
        let image = self.image();
        let config = GroupConfig::new(&self.settings, &image, group);
        match config.subscription_type() {
            _ if config.trees().is_some() => Err(SubscribeError::HasTrees),
            set if set == kind || set == SubscriptionType::Any => Ok(()),
            set => Err(SubscribeError::WrongType(set)),
        }
    }

    fn readable(
        &self,
        session: &Session,
        group: Option<&GroupName>,
        id: PartitionId,
    ) -> Result<Partition, PartitionError> {
        if let Some(group) = group {
            self.authorize(session, Operation::Read, Resource::Group(&group.name))?;
        }
        let key = TopicKey::Id(Some(id.topic));
        self.authorized_topic(session, Operation::Read, &key)?.partition(id.index)
    }
}

impl Subscriber {
    /// Never waits for records. If there are none, wait until it is [woken](Self::woken).
    pub async fn take(&self, mut appetite: Appetite) -> Result<Taking, SubscribeError> {
        let (engine, mut fresh) = (&self.engine, None);
        loop {
            let (partition, has_read) = (self.partition()?, fresh.is_some());
            let (is_active, basket, errand) = self.with_partition(&partition, |state| {
                let party = state.party_of(self.id, self.taker)?;
                let is_active = party.is_active(self.taker);
                if !is_active {
                    appetite.max_records = 0;
                } else if !self.kind.is_solo() && party.members.len() > 1 {
                    appetite.max_records = appetite.max_records.min(SHARED_TURN_RECORDS);
                }
                let mut basket = Basket::new(appetite);
                let partition = partition.clone();
                let errand =
                    state.serve_member(partition, self.taker, &mut basket, fresh.take())?;
                Ok((is_active, basket, errand))
            })?;
            match errand {
                Some(errand) if !has_read => {
                    let read = errand.reading(engine, &self.subscription.group);
                    fresh = Some((engine.pool.run_in_place(read).await, errand));
                    continue;
                }
                // A long way to the next record must not keep the caller from its other work.
                Some(_) => self.wakeup.notify_one(),
                None => {}
            }
            let (picks, bytes) = basket.into_picks();
            partition.topic.bytes_out.fetch_add(bytes as u64, Relaxed);
            return Ok(Taking { is_active, bytes, picks });
        }
    }

    /// Returns when it is time to [take](Self::take) again, even with no appetite. Loses nothing if
    /// cancelled.
    pub async fn woken(&self) {
        let _ = timeout(RECHECK, self.wakeup.notified()).await;
    }

    /// An offset that the log does not have is ignored.
    pub fn accept(&self, acceptance: Acceptance<'_>) -> Result<Confirmation, SubscribeError> {
        if matches!(acceptance, Acceptance::Through(_)) && !self.kind.is_solo() {
            return Err(SubscribeError::NotCumulative);
        }
        let end = self.partition()?.bounds()?.end;
        let max_bytes = self.engine.settings.groups.max_subscription_bytes;
        self.with_feed(|feed, now| {
            let (may_grow, mut is_whole) = (feed.memory.total() < max_bytes, true);
            match acceptance {
                Acceptance::Each(offsets) => {
                    for &offset in offsets.iter().filter(|it| **it < end) {
                        is_whole &= feed.queue.accept_any(offset, may_grow, now);
                    }
                }
                Acceptance::Through(last) if last < end => feed.queue.accept_before(last + 1, now),
                Acceptance::Through(_) => {}
            }
            is_whole.then(|| Confirmation(feed.receipt(now))).ok_or(SubscribeError::TooFarAhead)
        })?
    }

    /// Has these records delivered again, or with none all that it holds. A subscriber that has the
    /// partition to itself gets all again, in order, and that does not count as a failed delivery.
    pub fn release(&self, offsets: Option<&[Offset]>) -> Result<(), SubscribeError> {
        self.with_feed(|feed, now| match offsets {
            _ if self.kind.is_solo() => feed.queue.take_back(self.taker),
            Some(some) => some.iter().for_each(|&it| feed.queue.release_own(self.taker, it, now)),
            None => feed.queue.release_all(self.taker, now),
        })
    }

    /// The last record of the partition, and the first that is not done.
    pub async fn position(&self) -> Result<(Option<Offset>, Offset), SubscribeError> {
        let last = self.engine.last_record(&self.partition()?).await?;
        Ok((last, self.with_feed(|feed, _| feed.queue.start())?))
    }

    /// Moves the cursor. That ends every subscriber of the partition, this one too.
    pub async fn seek(&self, start: Start) -> Result<(), SubscribeError> {
        let (engine, partition) = (&self.engine, self.partition()?);
        let offset = engine.find(&partition, start, Isolation::Committed).await?;
        if self.subscription.is_durable() {
            let steering = Steering::Seek(vec![(self.id, offset)]);
            return Ok(engine.steer(&self.subscription.group, steering).await?);
        }
        // The feed waits for their return, when they cannot say where they have sought.
        self.with_partition(&partition, |state| {
            state.party_of(self.id, self.taker)?;
            let feed = self.transient_feed(state, partition.clone(), offset)?;
            state.install(self.id, Ok(feed));
            Ok(())
        })
    }

    /// Deletes the cursor. Unless it `is_forced`, no other subscriber may be there.
    pub async fn unsubscribe(&self, is_forced: bool) -> Result<(), SubscribeError> {
        self.with_partition(&self.partition()?, |state| {
            let is_alone = state.party_of(self.id, self.taker)?.members.len() == 1;
            (is_alone || is_forced).then_some(()).ok_or(SubscribeError::NotAlone)
        })?;
        if self.subscription.is_durable() {
            self.engine.steer(&self.subscription.group, Steering::Drop(vec![self.id])).await?;
        } else {
            self.subscription.with(&self.engine, |state| state.retire(self.id));
        }
        Ok(())
    }

    async fn open(&self, partition: Partition, start: Start) -> Result<(), SubscribeError> {
        let has_feed = |state: &mut State| {
            state.party_of(self.id, self.taker).map(|_| state.feeds.contains_key(&self.id))
        };
        if !self.with_partition(&partition, has_feed)? {
            let offset = self.engine.find(&partition, start, Isolation::Committed).await?;
            if self.subscription.is_durable() {
                let steering = Steering::Open(vec![(self.id, offset)], Some(self.kind));
                self.engine.steer(&self.subscription.group, steering).await?;
            }
            self.with_partition(&partition, |state| {
                if has_feed(state)? {
                    return Ok(());
                }
                if state.is_durable {
                    state.unclaimed.entry(self.id).or_default();
                    state.needs_driver = true;
                } else {
                    let feed = self.transient_feed(state, partition.clone(), offset)?;
                    state.install(self.id, Ok(feed));
                }
                Ok(())
            })?;
            while !self.with_partition(&partition, has_feed)? {
                self.wakeup.notified().await;
            }
        }
        self.with_feed(|feed, _| {
            feed.takers.insert(self.taker);
            feed.queue.join(self.taker);
        })
    }

    fn transient_feed(
        &self,
        state: &State,
        partition: Partition,
        start: Offset,
    ) -> Result<Feed, PartitionError> {
        let claim =
            Claim { leader_epoch: partition.leader_epoch, token: self.taker.0, sequence: 0 };
        Feed::new(&self.engine.subscriptions, state, partition, (Cursor::at(start), claim))
    }

    fn partition(&self) -> Result<Partition, PartitionError> {
        let Subscription { group, alias, .. } = &*self.subscription;
        self.engine.readable(&self.session, alias.is_none().then_some(group), self.id)
    }

    fn with_partition<T>(
        &self,
        partition: &Partition,
        work: impl FnOnce(&mut State) -> Result<T, SubscribeError>,
    ) -> Result<T, SubscribeError> {
        self.subscription.with(&self.engine, |state| {
            state.retire_if_stale(partition);
            work(state)
        })
    }

    fn with_feed<T>(&self, work: impl FnOnce(&mut Feed, Now) -> T) -> Result<T, SubscribeError> {
        self.subscription.with(&self.engine, |state| {
            state.party_of(self.id, self.taker)?;
            state.change(self.id, work).ok_or(SubscribeError::Ended)
        })
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.subscription.with(&self.engine, |state| state.leave_party(self.id, self.taker));
    }
}
