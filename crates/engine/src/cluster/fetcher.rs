//! Fetches from one leader, in a session, so that a request names only the partitions that moved.
//!
//! A fetch offset tells the leader that all before it is durable here. So each fetch waits for the
//! sync of the last, and topics that do not sync have a fetcher of their own.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use klamm_client::{ClientError, Connection, check};
use klamm_metadata::settings::Durability;
use klamm_protocol::messages::fetch_request::{
    FetchPartition, FetchTopic, ForgottenTopic, ReplicaState,
};
use klamm_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::messages::{FetchRequest, FetchResponse};
use klamm_protocol::{LeaderEpoch, NodeId, Offset, PartitionId, TopicId};
use klamm_replication::{EpochEnd, Mismatch};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::copying::{Answer, Delivery, Place};
use crate::fetch::told_times;
use crate::{Engine, Partition, PartitionError};

/// The first with the follower's broker epoch.
const VERSION: i16 = 15;
/// A leader usually refuses only because it has yet to see that it leads.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(640);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Source {
    leader: NodeId,
    syncs: bool,
}

impl Source {
    pub(super) fn of(leader: NodeId, partition: &Partition) -> Self {
        Self { leader, syncs: partition.settings.durability == Durability::Sync }
    }
}

pub(super) enum Order {
    Follow(Partition),
    Drop(PartitionId),
}

pub(super) struct Fetcher {
    engine: Arc<Engine>,
    leader: NodeId,
    orders: mpsc::UnboundedReceiver<Order>,
    followed: HashMap<PartitionId, Followed>,
    /// Those whose log has to be looked at before they are fetched.
    unplaced: BTreeSet<PartitionId>,
    /// What the next request changes in the session: a new place, or none.
    news: BTreeMap<PartitionId, Option<Place>>,
    paused: BTreeSet<(Instant, PartitionId)>,
    /// Those that are fetched now, and count against the throttle.
    throttled: BTreeSet<PartitionId>,
    /// At epoch 0 the next request names everything, and ends the session that has this id.
    session: (i32, i32),
}

struct Followed {
    partition: Partition,
    /// `None` while it is not being fetched.
    place: Option<Place>,
    pause: Duration,
}

impl Fetcher {
    pub(super) fn new(
        engine: Arc<Engine>,
        source: Source,
        orders: mpsc::UnboundedReceiver<Order>,
    ) -> Self {
        let (followed, unplaced, news, paused, throttled, session) = Default::default();
        Self {
            engine,
            leader: source.leader,
            orders,
            followed,
            unplaced,
            news,
            paused,
            throttled,
            session,
        }
    }

    pub(super) async fn run(mut self) {
        let (mut connection, mut pause) = (None, FIRST_PAUSE);
        loop {
            self.prepare().await;
            match self.fetch(&mut connection).await {
                Ok(response) => {
                    pause = FIRST_PAUSE;
                    self.take_in(response).await;
                }
                Err(error) => {
                    if pause == FIRST_PAUSE {
                        tracing::info!(leader = %self.leader, "cannot fetch; trying again: {error}");
                    }
                    (connection, self.session.1) = (None, 0);
                    sleep(pause).await;
                    pause = LONGEST_PAUSE.min(2 * pause);
                }
            }
        }
    }

    /// Returns once there is something to fetch.
    async fn prepare(&mut self) {
        loop {
            while let Ok(order) = self.orders.try_recv() {
                self.obey(order);
            }
            while self.paused.first().is_some_and(|(until, _)| *until <= Instant::now()) {
                self.unplaced.extend(self.paused.pop_first().map(|(_, id)| id));
            }
            let unplaced = std::mem::take(&mut self.unplaced).into_iter();
            let look = |it: &Followed| Delivery {
                partition: it.partition.clone(),
                asked: None,
                answer: Answer::None,
            };
            self.deliver(unplaced.filter_map(|id| self.followed.get(&id)).map(look).collect())
                .await;
            self.keep_to_throttle();
            for id in self.engine.store.offline_logs() {
                if self.followed.get(&id).is_some_and(|it| it.place.is_some()) {
                    self.back_off(id);
                }
            }
            if self.followed.values().any(|followed| followed.place.is_some()) {
                return;
            }
            self.session.1 = 0;
            let resume =
                self.paused.first().map_or(Instant::now() + LONGEST_PAUSE, |(until, _)| *until);
            match timeout_at(resume, self.orders.recv()).await {
                Ok(Some(order)) => self.obey(order),
                Ok(None) => std::future::pending().await,
                Err(_) => {}
            }
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Follow(partition) => {
                let id = partition.id();
                self.followed.insert(id, Followed { partition, place: None, pause: FIRST_PAUSE });
                self.unplaced.insert(id);
            }
            Order::Drop(id) => {
                self.set_place(id, None);
                self.followed.remove(&id);
            }
        }
    }

    fn set_place(&mut self, id: PartitionId, place: Option<Place>) {
        let Some(followed) = self.followed.get_mut(&id) else { return };
        let partition = &followed.partition;
        let is_behind = || {
            partition
                .replica
                .role()
                .following(partition.leader_epoch)
                .is_some_and(|it| !it.is_in_sync)
        };
        if place.is_some()
            && partition.settings.follower_throttled.includes(id.index)
            && is_behind()
        {
            self.throttled.insert(id);
        } else {
            self.throttled.remove(&id);
        }
        if std::mem::replace(&mut followed.place, place) != place || place.is_none() {
            self.news.insert(id, place);
        }
    }

    fn pause(&mut self, id: PartitionId, time: Duration) {
        self.set_place(id, None);
        self.paused.insert((Instant::now() + time, id));
    }

    fn back_off(&mut self, id: PartitionId) {
        let Some(followed) = self.followed.get_mut(&id) else { return };
        let time = followed.pause;
        followed.pause = LONGEST_PAUSE.min(2 * time);
        self.pause(id, time);
    }

    fn keep_to_throttle(&mut self) {
        if self.throttled.is_empty() {
            return;
        }
        let rate = self.engine.live_settings().follower_throttle;
        let allowance =
            self.engine.membership.follower_throttle.lock().allowance(rate, Instant::now().into());
        if let Err(wait) = allowance {
            self.throttled.clone().into_iter().for_each(|id| self.pause(id, wait));
        }
    }

    async fn fetch(
        &mut self,
        connection: &mut Option<Connection>,
    ) -> Result<FetchResponse, ClientError> {
        let connection = match connection {
            Some(open) => open,
            None => connection.insert(self.engine.connect_to(self.leader).await?),
        };
        let mut wait = self.engine.membership.settings.fetch_wait;
        if let Some((until, _)) = self.paused.first() {
            wait = wait.min(*until - Instant::now() + FIRST_PAUSE);
        }
        let response = connection.send(VERSION, &self.request(wait), wait).await?.reply().await?;
        check("the fetch", response.error_code, None)?;
        let next_epoch =
            if response.session_id == 0 { 0 } else { self.session.1.checked_add(1).unwrap_or(1) };
        self.session = (response.session_id, next_epoch);
        Ok(response)
    }

    fn request(&mut self, wait: Duration) -> FetchRequest {
        let membership = &self.engine.membership;
        let own = ReplicaState::default().with_replica_id(membership.node.get().into());
        let mut request = FetchRequest::default()
            .with_replica_state(own.with_replica_epoch(membership.broker_epoch))
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(membership.settings.fetch_bytes)
            .with_session_id(self.session.0)
            .with_session_epoch(self.session.1);
        let mut news = std::mem::take(&mut self.news);
        if self.session.1 == 0 {
            news =
                self.followed.iter().filter_map(|(id, it)| Some((*id, Some(it.place?)))).collect();
        }
        for (id, place) in news {
            let topic = id.topic.uuid();
            let Some((Place { start, position }, followed)) = place.zip(self.followed.get(&id))
            else {
                let forgotten = &mut request.forgotten_topics_data;
                if forgotten.last().is_none_or(|last| last.topic_id != topic) {
                    forgotten.push(ForgottenTopic::default().with_topic_id(topic));
                }
                forgotten.last_mut().expect("opened above").partitions.push(id.index);
                continue;
            };
            if request.topics.last().is_none_or(|last| last.topic_id != topic) {
                request.topics.push(FetchTopic::default().with_topic_id(topic));
            }
            let asked = FetchPartition::default()
                .with_partition(id.index)
                .with_current_leader_epoch(followed.partition.leader_epoch.get())
                .with_fetch_offset(position.end.get())
                .with_last_fetched_epoch(LeaderEpoch::or_minus_one(position.last_epoch))
                .with_log_start_offset(start.get())
                .with_partition_max_bytes(membership.settings.partition_fetch_bytes);
            request.topics.last_mut().expect("opened above").partitions.push(asked);
        }
        request
    }

    async fn take_in(&mut self, response: FetchResponse) {
        let mut deliveries = Vec::new();
        for topic in response.responses {
            let Some(topic_id) = TopicId::new(topic.topic_id) else { continue };
            for data in topic.partitions {
                let id = PartitionId { topic: topic_id, index: data.partition_index };
                let Some(Followed { partition, place: Some(asked), .. }) = self.followed.get(&id)
                else {
                    continue;
                };
                if self.throttled.contains(&id) {
                    let bytes = data.records.as_ref().map_or(0, |records| records.len());
                    self.engine.membership.follower_throttle.lock().spend(bytes);
                }
                match answer(data, asked) {
                    Some(answer) => deliveries.push(Delivery {
                        partition: partition.clone(),
                        asked: Some(*asked),
                        answer,
                    }),
                    None => self.back_off(id),
                }
            }
        }
        self.deliver(deliveries).await;
    }

    async fn deliver(&mut self, deliveries: Vec<Delivery>) {
        if deliveries.is_empty() {
            return;
        }
        let is_answer = deliveries.iter().any(|delivery| delivery.asked.is_some());
        let engine = Arc::clone(&self.engine);
        for (partition, place) in
            self.engine.pool.run_in_place(move || engine.take_in(deliveries)).await
        {
            let (id, durable) = (partition.id(), partition.caught_up().await);
            let Some(followed) = self.followed.get_mut(&id) else { continue };
            match durable.and(place) {
                Ok(place) => {
                    followed.pause = if is_answer { FIRST_PAUSE } else { followed.pause };
                    self.set_place(id, Some(place));
                }
                Err(error) => {
                    let is_passing =
                        matches!(error, PartitionError::NotLeader | PartitionError::Unknown);
                    if followed.pause == FIRST_PAUSE && !is_passing {
                        tracing::warn!(partition = %id, "cannot copy from the leader: {error}");
                    }
                    self.back_off(id);
                }
            }
        }
    }
}

/// `None` for an error.
fn answer(data: PartitionData, asked: &Place) -> Option<Answer> {
    let start = Offset::new(data.log_start_offset).filter(|_| data.error_code == 0)?;
    let diverging = &data.diverging_epoch;
    Some(match LeaderEpoch::new(diverging.epoch).zip(Offset::new(diverging.end_offset)) {
        Some((epoch, end)) => Answer::Mismatch(Mismatch::Diverges(EpochEnd { epoch, end })),
        None if asked.position.end < start => Answer::Mismatch(Mismatch::Before(start)),
        None => {
            let committed = Offset::new(data.high_watermark)?;
            let times = told_times(&data.unknown_tagged_fields);
            Answer::Records { batches: data.records.unwrap_or_default(), times, start, committed }
        }
    })
}
