//! Writes to one topic, with several waves of batches in flight.
//!
//! With acks=all the producer is idempotent, so a retry neither repeats nor reorders records.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hdrhistogram::Histogram;
use klamm_client::{ClientError, Cluster, Connection, Topic, check};
use klamm_protocol::batch::old::{MessageSet, OldFormat};
use klamm_protocol::batch::{Batch, ProducerStamp};
use klamm_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use klamm_protocol::messages::{
    ApiVersionsRequest, InitProducerIdRequest, ProduceRequest, ProduceResponse,
};
use klamm_protocol::milestones::produce::{FIRST_WITH_BATCHES, FIRST_WITH_ZSTD};
use klamm_protocol::{Compression, ErrorCode, NodeId, Offset, ProducerId};
use tokio::task::JoinHandle;

use super::accumulator::{Accumulator, NewRecord};
use crate::offsets::request_timeout_ms;
use crate::output::warn;

/// A broker recognises a repeat only of a producer's last five batches.
const MAX_WAVES_IN_FLIGHT: u8 = 5;
/// Later versions add only transactions and topic ids.
const MAX_VERSION: i16 = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Acks {
    #[value(name = "0")]
    None = 0,
    #[value(name = "1")]
    Leader = 1,
    #[value(alias = "-1")]
    All = -1,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Settings {
    /// Who must have a record before it counts as written; `all` is also idempotent
    #[arg(long, value_enum, default_value = "all", ignore_case = true, allow_hyphen_values = true)]
    acks: Acks,
    /// Send without a producer id, so that a retry may repeat records
    #[arg(long)]
    no_idempotence: bool,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none", value_parser = codec)]
    compression: Compression,
    /// The most bytes in one partition's batch, before compression
    #[arg(long, value_name = "BYTES", default_value_t = 64 << 10)]
    batch_size: u32,
    /// The most bytes in the requests that go out together, one to each leader
    #[arg(long, value_name = "BYTES", default_value_t = 4 << 20)]
    request_size: u32,
    /// How many requests to one leader may wait for their answers
    #[arg(long, value_name = "COUNT", default_value_t = MAX_WAVES_IN_FLIGHT)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MAX_WAVES_IN_FLIGHT.into()))]
    in_flight: u8,
}

fn codec(name: &str) -> Result<Compression, String> {
    let found = Compression::ALL.into_iter().find(|codec| codec.name().eq_ignore_ascii_case(name));
    found
        .ok_or_else(|| format!("use one of {}", Compression::ALL.map(Compression::name).join(", ")))
}

/// Times in microseconds, to three significant figures.
pub(crate) fn latencies() -> Histogram<u64> {
    Histogram::new(3).expect("three figures are within the range allowed")
}

struct Sealed {
    partition: i32,
    bytes: Bytes,
    record_count: u32,
    /// When its wave got its first record.
    opened: Instant,
}

/// One request. A task awaits its reply, so that the time of arrival is exact.
struct Flight {
    leader: Option<NodeId>,
    batches: Vec<Sealed>,
    reply: Result<JoinHandle<(Reply, Instant)>, ClientError>,
}

/// `None` stands for the silence of acks=0.
type Reply = Result<Option<ProduceResponse>, ClientError>;

pub(crate) struct Producer<'a> {
    cluster: &'a Cluster,
    topic: Topic,
    settings: Settings,
    identity: Option<(ProducerId, i16)>,
    /// Why there is no identity though one was wanted, until a retry makes that worth a warning.
    not_idempotent: Option<ClientError>,
    has_headers: bool,
    sequences: HashMap<i32, i32>,
    accumulator: Accumulator,
    wave_opened: Option<Instant>,
    connections: HashMap<NodeId, Connection>,
    in_flight: VecDeque<Vec<Flight>>,
    /// Has one entry for each acknowledged record.
    pub latencies: Histogram<u64>,
}

impl<'a> Producer<'a> {
    pub(crate) async fn new(
        cluster: &'a Cluster,
        topic: Topic,
        partitions: Vec<i32>,
        settings: Settings,
    ) -> Result<Self, ClientError> {
        let (mut identity, mut not_idempotent) = (None, None);
        if settings.acks == Acks::All && !settings.no_idempotence {
            match cluster.retry(|| new_identity(cluster)).await {
                Err(missing @ ClientError::Version(_)) => not_idempotent = Some(missing),
                outcome => identity = Some(outcome?),
            }
        }
        Ok(Self {
            cluster,
            topic,
            settings,
            identity,
            not_idempotent,
            has_headers: false,
            sequences: HashMap::new(),
            accumulator: Accumulator::new(
                partitions,
                settings.batch_size as usize,
                settings.request_size as usize,
            ),
            wave_opened: None,
            connections: HashMap::new(),
            in_flight: VecDeque::new(),
            latencies: latencies(),
        })
    }

    pub(crate) fn acknowledged(&self) -> u64 {
        self.latencies.len()
    }

    pub(crate) async fn push(&mut self, record: &NewRecord<'_>) -> Result<(), ClientError> {
        while !self.accumulator.try_push(record) {
            self.send_wave().await?;
        }
        self.has_headers |= !record.headers.is_empty();
        self.wave_opened.get_or_insert_with(Instant::now);
        Ok(())
    }

    /// Returns once everything pushed is acknowledged.
    pub(crate) async fn flush(&mut self) -> Result<(), ClientError> {
        self.send_wave().await?;
        self.settle(0).await
    }

    /// Flushes, and makes sure that the brokers have read what they need not answer.
    pub(crate) async fn finish(&mut self) -> Result<(), ClientError> {
        self.flush().await?;
        if self.settings.acks == Acks::None {
            // A broker reports a failed write only by hanging up, which this finds out.
            for connection in self.connections.values() {
                connection.call_at(0, &ApiVersionsRequest::default()).await?;
            }
        }
        Ok(())
    }

    /// Sends what has been pushed, and waits only if too much is in flight.
    pub(crate) async fn send_wave(&mut self) -> Result<(), ClientError> {
        let Some(opened) = self.wave_opened.take() else { return Ok(()) };
        let known_partitions = self.sequences.len();
        let mut wave = Vec::new();
        for (partition, batch) in self.accumulator.take_wave() {
            let stamp = self.stamp(partition, batch.record_count());
            let bytes = batch.build(self.settings.compression, stamp);
            wave.push(Sealed { partition, bytes, record_count: batch.record_count(), opened });
        }
        self.settle(usize::from(self.settings.in_flight) - 1).await?;
        let flights = self.dispatch(wave).await;
        self.in_flight.push_back(flights);
        // A broker takes any sequence number from a producer that it does not know, so a second
        // batch could overtake a first that failed.
        if self.sequences.len() > known_partitions { self.settle(0).await } else { Ok(()) }
    }

    fn stamp(&mut self, partition: i32, record_count: u32) -> Option<ProducerStamp> {
        let (id, epoch) = self.identity?;
        let next = self.sequences.entry(partition).or_default();
        let base_sequence = *next;
        *next = next.wrapping_add_unsigned(record_count) & i32::MAX;
        Some(ProducerStamp { id, epoch, base_sequence })
    }

    async fn dispatch(&mut self, wave: Vec<Sealed>) -> Vec<Flight> {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for batch in wave {
            by_leader.entry(self.topic.leader(batch.partition).ok()).or_default().push(batch);
        }
        let mut flights = Vec::new();
        for (leader, batches) in by_leader {
            let reply = self.send(&batches).await;
            flights.push(Flight { leader, batches, reply });
        }
        flights
    }

    async fn send(
        &mut self,
        batches: &[Sealed],
    ) -> Result<JoinHandle<(Reply, Instant)>, ClientError> {
        let leader = self.topic.leader(batches[0].partition)?;
        if !self.connections.contains_key(&leader) {
            self.connections.insert(leader, self.cluster.dedicated(leader).await?);
        }
        let connection = &self.connections[&leader];
        let version = self.version(connection)?;
        let partitions = batches.iter().map(|batch| {
            let records = match OldFormat::for_version(version, FIRST_WITH_BATCHES) {
                Some(format) => as_messages(&batch.bytes, format),
                None => batch.bytes.clone(),
            };
            PartitionProduceData::default().with_index(batch.partition).with_records(Some(records))
        });
        let data = TopicProduceData::default()
            .with_name(self.topic.wire_name())
            .with_partition_data(partitions.collect());
        let request = ProduceRequest::default()
            .with_acks(self.settings.acks as i16)
            .with_timeout_ms(request_timeout_ms(self.cluster))
            .with_topic_data(vec![data]);
        if self.settings.acks == Acks::None {
            connection.send_unanswered(version, &request).await?;
            return Ok(tokio::spawn(async { (Ok(None), Instant::now()) }));
        }
        let pending = connection.send(version, &request, Duration::ZERO).await?;
        Ok(tokio::spawn(async { (pending.reply().await.map(Some), Instant::now()) }))
    }

    /// One that can say all that the records hold.
    fn version(&self, connection: &Connection) -> Result<i16, ClientError> {
        let (min, what) = match (self.settings.compression, self.has_headers) {
            (Compression::Zstd, _) => (FIRST_WITH_ZSTD, "zstd"),
            (_, true) => (FIRST_WITH_BATCHES, "headers"),
            _ => (0, "records"),
        };
        let version = connection.version_within::<ProduceRequest>(min, MAX_VERSION);
        version.map_err(|error| ClientError::BadRequest(format!("cannot write {what}: {error}")))
    }

    /// Waits until at most `limit` waves are in flight.
    async fn settle(&mut self, limit: usize) -> Result<(), ClientError> {
        while self.in_flight.len() > limit {
            let oldest = self.in_flight.pop_front().unwrap_or_default();
            let (failed, error) = self.land(oldest).await;
            if let Some(error) = error {
                return self.recover(failed, error).await;
            }
        }
        Ok(())
    }

    /// Counts a wave's acknowledged batches, and returns the others with their gravest error.
    async fn land(&mut self, flights: Vec<Flight>) -> (Vec<Sealed>, Option<ClientError>) {
        let (mut failed, mut errors) = (Vec::new(), Vec::new());
        for Flight { leader, batches, reply } in flights {
            let (reply, arrived) = match reply {
                Ok(task) => task.await.expect("awaiting a reply does not panic"),
                Err(error) => (Err(error), Instant::now()),
            };
            if let (Err(_), Some(leader)) = (&reply, leader) {
                self.connections.remove(&leader);
            }
            let outcome = outcomes(&self.topic.name, &reply);
            for batch in batches {
                match outcome(batch.partition) {
                    Ok(()) => {
                        let micros = (arrived - batch.opened).as_micros() as u64;
                        let counted = self.latencies.record_n(micros, batch.record_count.into());
                        counted.expect("the histogram grows to fit");
                    }
                    Err(error) => {
                        failed.push(batch);
                        errors.push(error);
                    }
                }
            }
        }
        (failed, errors.into_iter().min_by_key(ClientError::is_retriable))
    }

    /// Lands all that is in flight, then sends what failed again, one wave at a time and in order.
    async fn recover(
        &mut self,
        failed: Vec<Sealed>,
        error: ClientError,
    ) -> Result<(), ClientError> {
        let mut unwritten = VecDeque::from([failed]);
        while let Some(flights) = self.in_flight.pop_front() {
            // Their own errors may only be echoes of the first, such as a gap in the sequence.
            unwritten.push_back(self.land(flights).await.0);
        }
        let mut backoff = self.cluster.backoff();
        let mut last_error = Some(error);
        while let Some(wave) = unwritten.pop_front() {
            if let Some(error) = last_error {
                backoff.after(error).await?;
                if let Some(why) = self.not_idempotent.take() {
                    warn(format_args!("sending records again, which may repeat some: {why}"));
                }
                self.topic = self.cluster.retry(|| self.cluster.topic(&self.topic.name)).await?;
            }
            let flights = self.dispatch(wave).await;
            let failed;
            (failed, last_error) = self.land(flights).await;
            if !failed.is_empty() {
                unwritten.push_front(failed);
            }
        }
        Ok(())
    }
}

fn as_messages(batch: &[u8], format: OldFormat) -> Bytes {
    let mut set = MessageSet::new(format, usize::MAX);
    let batch = Batch::first(batch).expect("it was built here");
    set.add(&batch, Offset::ZERO).expect("the version was chosen to suit the codec");
    set.into_bytes().into()
}

/// Looks up each partition's outcome in a reply.
fn outcomes<'a>(topic: &'a str, reply: &'a Reply) -> impl Fn(i32) -> Result<(), ClientError> + 'a {
    let topics = reply.iter().flatten().flat_map(|response| &response.responses);
    let results: HashMap<_, _> =
        topics.flat_map(|topic| &topic.partition_responses).map(|r| (r.index, r)).collect();
    move |index| {
        if reply.as_ref().map_err(ClientError::clone)?.is_none() {
            return Ok(());
        }
        let (code, message) =
            results.get(&index).map_or((ErrorCode::UnknownServerError.code(), None), |result| {
                (result.error_code, result.error_message.as_ref())
            });
        check(format_args!("cannot write to {topic}-{index}"), code, message)
    }
}

async fn new_identity(cluster: &Cluster) -> Result<(ProducerId, i16), ClientError> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let connection = cluster.any().await?;
    let response = connection.call(&request).await?;
    // The code speaks of the cluster, though the right to write any one topic would do.
    let is_denied = response.error_code == ErrorCode::ClusterAuthorizationFailed.code();
    let cause = is_denied.then(|| "the user may not write to any topic".into());
    check("cannot get a producer id", response.error_code, cause.as_ref())?;
    let id = ProducerId::new(*response.producer_id);
    Ok((id.ok_or_else(|| connection.bad_reply("it gave no producer id"))?, response.producer_epoch))
}
