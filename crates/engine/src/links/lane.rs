//! Fetches some partitions from one broker of the source, over a connection of its own. In a session,
//! a request names only the partitions that moved.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use klamm_client::{ClientError, Connection, EARLIEST, LATEST, check};
use klamm_metadata::LinkMode;
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use klamm_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use klamm_protocol::milestones::fetch::{
    FIRST_WITH_BATCHES, FIRST_WITH_TOTAL_LIMIT, LAST_WITH_NAMES,
};
use klamm_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset, TopicId};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

use super::Run;
use super::board::Extent;
use super::intake::Answer;
use super::pull::{Kind, Pull, Trouble};
use crate::{TopicKey, now_ms};

pub(super) const MAX_FETCH_BYTES: i32 = 8 << 20;
const MIN_FETCH_BYTES: i32 = 16 << 10;
/// For one message of a broker from before KIP-74.
const MAX_MESSAGE_BYTES: i32 = 128 << 20;
const WAIT: Duration = Duration::from_millis(500);
/// A line that brings a reply within this can bring a larger one.
const QUICK: Duration = Duration::from_secs(2);
/// How long appends wait for the followers to have the last ones.
const COMMIT_PATIENCE: Duration = Duration::from_secs(1);
/// A throttled fetch asks for this part of a second's worth.
const THROTTLE_STEPS: u64 = 8;

const FIRST_WITH_LAST_EPOCH: i16 = 12;

/// A partition as the source's replies name it.
type Key = (TopicKey, i32);

pub(super) enum Order {
    Add(Box<Pull>),
    /// By its ticket.
    Drop(u64),
}

pub(super) struct Lane {
    run: Arc<Run>,
    leader: NodeId,
    orders: mpsc::UnboundedReceiver<Order>,
    returns: mpsc::UnboundedSender<(Pull, Trouble)>,
    /// Those that wait for a connection, whose version decides their keys.
    added: HashMap<u64, Pull>,
    pulls: HashMap<Key, Pull>,
    keys: HashMap<u64, Key>,
    /// What the next request has to name, or to have forgotten.
    news: HashSet<Key>,
    trimming: HashSet<Key>,
    /// At epoch 0 the next request names everything, and ends the session that has this id.
    session: (i32, i32),
    /// What each partition was last allowed, which the session remembers.
    partition_bytes: i32,
    heard_ms: Arc<AtomicI64>,
}

impl Lane {
    pub(super) fn new(
        run: Arc<Run>,
        leader: NodeId,
        orders: mpsc::UnboundedReceiver<Order>,
        returns: mpsc::UnboundedSender<(Pull, Trouble)>,
    ) -> Self {
        let (added, pulls, keys, news, trimming, session, partition_bytes, heard_ms) =
            Default::default();
        Self {
            run,
            leader,
            orders,
            returns,
            added,
            pulls,
            keys,
            news,
            trimming,
            session,
            partition_bytes,
            heard_ms,
        }
    }

    pub(super) async fn run(mut self) {
        while let Some(order) = self.orders.recv().await {
            self.obey(order);
            if let Err(error) = self.fetch_while_needed().await {
                if matches!(error, ClientError::Timeout { .. }) {
                    self.resize(|bytes| bytes / 4);
                }
                for pull in
                    self.added.drain().map(|it| it.1).chain(self.pulls.drain().map(|it| it.1))
                {
                    let trouble = pull.refused(error.clone());
                    let _ = self.returns.send((pull, trouble));
                }
            }
            (self.keys, self.news, self.trimming, self.session) = Default::default();
        }
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Add(pull) => drop(self.added.insert(pull.ticket, *pull)),
            Order::Drop(ticket) => {
                self.added.remove(&ticket);
                if let Some(key) = self.keys.remove(&ticket) {
                    self.pulls.remove(&key);
                    self.news.insert(key);
                }
            }
        }
    }

    fn give_back(&mut self, pull: Pull, trouble: Trouble) {
        self.news.extend(self.keys.remove(&pull.ticket));
        let _ = self.returns.send((pull, trouble));
    }

    fn resize(&self, change: impl Fn(i32) -> i32) {
        let bytes = change(self.run.fetch_bytes.load(Relaxed));
        self.run.fetch_bytes.store(bytes.clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES), Relaxed);
    }

    async fn fetch_while_needed(&mut self) -> Result<(), ClientError> {
        let Some(first) = self.added.values().next() else { return Ok(()) };
        let newest = first.source.topic_id.map_or(LAST_WITH_NAMES, |_| i16::MAX);
        let connection = self.run.source_for_copying()?.dedicated(self.leader).await?;
        let version = connection.version_up_to::<FetchRequest>(newest)?;
        loop {
            let max_bytes = self.allowance().await;
            while let Ok(order) = self.orders.try_recv() {
                self.obey(order);
            }
            for (ticket, pull) in self.added.drain() {
                let topic = match version {
                    ..=LAST_WITH_NAMES => TopicKey::Name(Arc::clone(&pull.source.topic)),
                    _ => TopicKey::Id(pull.source.topic_id),
                };
                let key = (topic, pull.id.index);
                self.news.insert(key.clone());
                self.keys.insert(ticket, key.clone());
                self.pulls.insert(key, pull);
            }
            if self.pulls.is_empty() {
                return Ok(());
            }
            let (request, began) = (self.request(version, max_bytes), Instant::now());
            let response = connection.send(version, &request, WAIT).await?.reply().await?;
            let fetched = response.responses.iter().flat_map(|topic| &topic.partitions);
            self.account(max_bytes, fetched.flat_map(|it| &it.records).map(Bytes::len).sum());
            if began.elapsed() < QUICK {
                self.resize(|bytes| bytes * 2);
            }
            if self.keep_session(&response)? {
                self.take_in(&connection, version, response).await;
            }
        }
    }

    /// Waits until the throttle lets a fetch go, and returns its size. That is held as a deposit, or
    /// all lanes would go at once.
    async fn allowance(&self) -> i32 {
        let usual = self.run.fetch_bytes.load(Relaxed);
        let Some(rate) = self.run.link.options.throttle else { return usual };
        let bytes = (rate / THROTTLE_STEPS).clamp(1 << 10, usual as u64) as i32;
        let take = || {
            let mut throttle = self.run.throttle.lock();
            throttle.allowance(rate, Instant::now().into()).map(|_| throttle.spend(bytes as usize))
        };
        while let Err(wait) = take() {
            sleep(wait).await;
        }
        bytes
    }

    fn account(&self, deposit: i32, fetched_bytes: usize) {
        self.run.board.copied_bytes.fetch_add(fetched_bytes as u64, Relaxed);
        if self.run.link.options.throttle.is_some() {
            let mut throttle = self.run.throttle.lock();
            throttle.refund(deposit as usize);
            throttle.spend(fetched_bytes);
        }
    }

    fn request(&mut self, version: i16, max_bytes: i32) -> FetchRequest {
        let (total_bytes, partition_bytes) = match version {
            FIRST_WITH_TOTAL_LIMIT.. => (max_bytes, max_bytes),
            // Only the partitions' own limits bound such a reply.
            _ => (i32::MAX, (max_bytes / self.pulls.len() as i32).max(1 << 10)),
        };
        let (is_full, mut news) = (self.session.1 == 0, std::mem::take(&mut self.news));
        if std::mem::replace(&mut self.partition_bytes, partition_bytes) != partition_bytes
            || is_full
        {
            news.extend(self.pulls.keys().cloned());
        }
        let (mut asked, mut forgotten) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        // Their order is new each time, so without a session too no partition always comes last.
        for key in news {
            let Some(pull) = self.pulls.get(&key) else {
                forgotten.entry(key.0).or_default().push(key.1);
                continue;
            };
            let last_epoch = match pull.kind {
                Kind::Merge { last_epoch, .. } if version >= FIRST_WITH_LAST_EPOCH => last_epoch,
                _ => None,
            };
            let partition = FetchPartition::default()
                .with_partition(key.1)
                .with_current_leader_epoch(LeaderEpoch::or_minus_one(pull.source.leader_epoch))
                .with_fetch_offset(pull.fetch_offset().get())
                .with_last_fetched_epoch(LeaderEpoch::or_minus_one(last_epoch))
                .with_partition_max_bytes(
                    partition_bytes.max(pull.needs_bytes.min(MAX_MESSAGE_BYTES)),
                );
            asked.entry(key.0).or_default().push(partition);
        }
        let wire = |topic| match topic {
            TopicKey::Name(name) => (TopicName(name.to_string().into()), Default::default()),
            TopicKey::Id(id) => (TopicName::default(), id.map(TopicId::uuid).unwrap_or_default()),
        };
        let asked = asked.into_iter().map(|(topic, partitions)| {
            let (name, id) = wire(topic);
            FetchTopic::default().with_topic(name).with_topic_id(id).with_partitions(partitions)
        });
        let forgotten = forgotten.into_iter().filter(|_| !is_full).map(|(topic, partitions)| {
            let (name, id) = wire(topic);
            ForgottenTopic::default().with_topic(name).with_topic_id(id).with_partitions(partitions)
        });
        FetchRequest::default()
            .with_max_wait_ms(WAIT.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(total_bytes)
            .with_isolation_level(self.reads_committed(version).into())
            .with_session_id(self.session.0)
            .with_session_epoch(self.session.1)
            .with_topics(asked.collect())
            .with_forgotten_topics_data(forgotten.collect())
    }

    fn reads_committed(&self, version: i16) -> bool {
        self.run.link.mode == LinkMode::Merge && version >= FIRST_WITH_BATCHES
    }

    /// False if the broker has dropped the session, so that the fetch has to be made again.
    fn keep_session(&mut self, response: &FetchResponse) -> Result<bool, ClientError> {
        if response.error_code != 0 && self.session.1 != 0 {
            self.session.1 = 0;
            return Ok(false);
        }
        check("fetch", response.error_code, None)?;
        let next =
            if response.session_id == 0 { 0 } else { self.session.1.checked_add(1).unwrap_or(1) };
        self.session = (response.session_id, next);
        Ok(true)
    }

    async fn take_in(&mut self, connection: &Connection, version: i16, response: FetchResponse) {
        let (mut answered, mut astray) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for topic in response.responses {
            let key = match version {
                ..=LAST_WITH_NAMES => TopicKey::Name(topic.topic.as_str().into()),
                _ => TopicKey::Id(TopicId::new(topic.topic_id)),
            };
            for data in topic.partitions {
                let Some(mut pull) = self.pulls.remove(&(key.clone(), data.partition_index)) else {
                    continue;
                };
                match check(pull.name(), data.error_code, None) {
                    Ok(()) => {
                        let answer = self.read(&mut pull, version, data);
                        answered.push((pull, answer));
                    }
                    Err(error) if error.code() == Some(ErrorCode::OffsetOutOfRange) => {
                        astray.entry(Arc::clone(&pull.source.topic)).or_default().push(pull);
                    }
                    Err(error) => {
                        let trouble = pull.refused(error);
                        self.give_back(pull, trouble);
                    }
                }
            }
        }
        for (topic, pulls) in astray {
            answered.extend(self.return_to_range(connection, &topic, pulls).await);
        }
        let trimming = self.trimming.drain().filter_map(|key| self.pulls.remove(&key));
        answered.extend(trimming.map(|pull| (pull, Answer::default())));
        self.deliver(answered).await;
        self.heard_ms.store(now_ms(), Relaxed);
    }

    fn read(&self, pull: &mut Pull, version: i16, data: PartitionData) -> Answer {
        let end = if self.reads_committed(version) {
            data.last_stable_offset
        } else {
            data.high_watermark
        };
        pull.source_end = Offset::new(end).or(pull.source_end);
        pull.source_start = Offset::new(data.log_start_offset).unwrap_or(pull.source_start);
        if let (Kind::Merge { .. }, Some(end)) =
            (pull.kind, Offset::new(data.diverging_epoch.end_offset))
        {
            self.run.rewind(pull, end);
            return Answer::default();
        }
        let records = data.records.unwrap_or_default();
        Answer { records, aborted: data.aborted_transactions.unwrap_or_default() }
    }

    /// Returns those that can go on.
    async fn return_to_range(
        &mut self,
        connection: &Connection,
        topic: &str,
        pulls: Vec<Pull>,
    ) -> Vec<(Pull, Answer)> {
        let indexes: Vec<_> = pulls.iter().map(|pull| pull.id.index).collect();
        let ask = |timestamp| connection.offsets(topic, &indexes, timestamp, false);
        let (ranges, mut going_on) = (tokio::try_join!(ask(EARLIEST), ask(LATEST)), Vec::new());
        for mut pull in pulls {
            let returned = match &ranges {
                Ok((starts, ends)) => {
                    let [start, end] = [starts, ends].map(|it| Offset::new(it[&pull.id.index]));
                    self.run.return_to_range(
                        &mut pull,
                        start.unwrap_or_default(),
                        end.unwrap_or_default(),
                    )
                }
                Err(error) => Err(pull.refused(error.clone())),
            };
            match returned {
                Ok(()) => going_on.push((pull, Answer::default())),
                Err(trouble) => self.give_back(pull, trouble),
            }
        }
        going_on
    }

    async fn deliver(&mut self, answered: Vec<(Pull, Answer)>) {
        if answered.is_empty() {
            return;
        }
        let (run, deadline) = (Arc::clone(&self.run), Instant::now() + COMMIT_PATIENCE);
        // A leader that ran ahead of its followers would lose them from the in-sync set.
        for (pull, _) in answered.iter().filter(|(_, answer)| !answer.records.is_empty()) {
            if let Ok(partition) = pull.partition(&run.engine) {
                let _ = timeout_at(deadline, partition.committed(pull.appended)).await;
            }
        }
        let take_all = move || {
            let take = |(mut pull, answer)| (run.take_in(&mut pull, &answer), pull);
            answered.into_iter().map(take).collect::<Vec<_>>()
        };
        for (intake, pull) in self.run.engine.pool.run_in_place(take_all).await {
            let intake = match intake {
                Ok(intake) => intake,
                Err(trouble) => {
                    self.give_back(pull, trouble);
                    continue;
                }
            };
            if let Some(end) = pull.source_end {
                let mut partitions = self.run.board.partitions.lock();
                let progress = partitions.entry(pull.id).or_default();
                let extent = Extent { start: pull.source_start, position: pull.position, end };
                progress.advance(extent, intake.newest_ms, &self.heard_ms);
                progress.mark = pull.has_succeeded.then(|| pull.mark());
            }
            let key = self.keys[&pull.ticket].clone();
            self.trimming.extend(intake.is_trimming.then(|| key.clone()));
            self.news.insert(key.clone());
            self.pulls.insert(key, pull);
        }
    }
}
