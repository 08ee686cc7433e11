//! Reads some partitions of one topic, with one fetch in flight to each of their leaders.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use klamm_client::{Backoff, ClientError, Cluster, Connection, Topic, check};
use klamm_protocol::batch::old::as_batches;
use klamm_protocol::batch::{Aborts, Batch, Record};
use klamm_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use klamm_protocol::messages::fetch_response::PartitionData;
use klamm_protocol::messages::{FetchRequest, FetchResponse};
use klamm_protocol::milestones::fetch::{
    FIRST_WITH_BATCHES, FIRST_WITH_TOTAL_LIMIT, LAST_WITH_NAMES,
};
use klamm_protocol::{ErrorCode, NodeId};

use crate::offsets::{Offsets, Place, locate};
use crate::output::warn;

pub(super) const MAX_WAIT: Duration = Duration::from_millis(500);
pub(super) const MAX_FETCH_BYTES: i32 = 16 << 20;
const MAX_PARTITION_BYTES: i32 = 2 << 20;
/// How far a partition's limit grows for a message that a broker from before KIP-74 cuts off.
const MAX_MESSAGE_BYTES: i32 = 128 << 20;
pub(super) const MAX_DECOMPRESSED_BATCH_BYTES: usize = 1 << 30;

type Reply = Result<FetchResponse, ClientError>;

pub(crate) struct Fetcher<'a> {
    cluster: &'a Cluster,
    topic: Topic,
    /// The next offset to read in each partition.
    positions: Offsets,
    /// Where to stop, if anywhere.
    ends: Option<Offsets>,
    /// The partitions whose next message needs more than the usual limit.
    raised_limits: HashMap<i32, i32>,
    connections: HashMap<NodeId, Connection>,
    busy_leaders: BTreeSet<NodeId>,
    in_flight: FuturesUnordered<BoxFuture<'static, (NodeId, Reply)>>,
    /// A failure that the next poll must deal with first.
    trouble: Option<ClientError>,
    backoff: Backoff,
}

impl<'a> Fetcher<'a> {
    pub(crate) fn new(
        cluster: &'a Cluster,
        topic: Topic,
        positions: Offsets,
        ends: Option<Offsets>,
    ) -> Self {
        Self {
            cluster,
            topic,
            positions,
            ends,
            raised_limits: HashMap::new(),
            connections: HashMap::new(),
            busy_leaders: BTreeSet::new(),
            in_flight: FuturesUnordered::new(),
            trouble: None,
            backoff: cluster.backoff(),
        }
    }

    pub(crate) fn positions(&self) -> &Offsets {
        &self.positions
    }

    fn end(&self, partition: i32) -> i64 {
        self.ends.as_ref().map_or(i64::MAX, |ends| ends.get(&partition).copied().unwrap_or(0))
    }

    fn unfinished(&self) -> impl Iterator<Item = (i32, i64)> {
        let positions = self.positions.iter().map(|(&index, &offset)| (index, offset));
        positions.filter(|&(index, offset)| offset < self.end(index))
    }

    pub(crate) fn is_at_end(&self) -> bool {
        self.ends.is_some() && self.unfinished().next().is_none()
    }

    /// Hands over the records of the next reply, which may have none, until `visit` breaks.
    pub(crate) async fn poll(
        &mut self,
        mut visit: impl FnMut(i32, &Record<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<ControlFlow<()>> {
        let was_troubled = self.trouble.is_some();
        if let Some(error) = self.trouble.take() {
            self.backoff.after(error).await?;
            self.topic = self.cluster.retry(|| self.cluster.topic(&self.topic.name)).await?;
        }
        self.send_fetches().await;
        let Some((leader, reply)) = self.in_flight.next().await else {
            if self.trouble.is_none() {
                // With nothing to read, a caller's loop must still not spin.
                tokio::time::sleep(MAX_WAIT).await;
            }
            return Ok(ControlFlow::Continue(()));
        };
        self.busy_leaders.remove(&leader);
        let topics = reply.and_then(|response| {
            check(&self.topic.name, response.error_code, None).map(|()| response.responses)
        });
        let topics = topics.unwrap_or_else(|error| {
            self.connections.remove(&leader);
            self.note(error);
            Vec::new()
        });
        for data in topics.iter().flat_map(|topic| &topic.partitions) {
            let index = data.partition_index;
            let outcome = check(format_args!("{}-{index}", self.topic.name), data.error_code, None);
            match outcome {
                Ok(()) if self.read(data, &mut visit)?.is_break() => {
                    return Ok(ControlFlow::Break(()));
                }
                Ok(()) => {}
                Err(error) if error.code() == Some(ErrorCode::OffsetOutOfRange) => {
                    self.return_to_range(index).await?;
                }
                Err(error) => self.note(error),
            }
        }
        if !was_troubled && self.trouble.is_none() {
            self.backoff.reset();
        }
        Ok(ControlFlow::Continue(()))
    }

    fn note(&mut self, error: ClientError) {
        if self.trouble.as_ref().is_none_or(ClientError::is_retriable) {
            self.trouble = Some(error);
        }
    }

    async fn send_fetches(&mut self) {
        let mut asks = HashMap::<_, Vec<_>>::new();
        for (index, offset) in self.unfinished().collect::<Vec<_>>() {
            match self.topic.leader(index) {
                Ok(leader) if self.busy_leaders.contains(&leader) => {}
                Ok(leader) => asks.entry(leader).or_default().push(
                    FetchPartition::default().with_partition(index).with_fetch_offset(offset),
                ),
                Err(error) => self.note(error),
            }
        }
        for (leader, mut partitions) in asks {
            // A broker fills its reply in the order asked, so no partition may always come last.
            fastrand::shuffle(&mut partitions);
            if let Err(error) = self.send_fetch(leader, partitions).await {
                self.connections.remove(&leader);
                self.note(error);
            }
        }
    }

    async fn send_fetch(
        &mut self,
        leader: NodeId,
        mut partitions: Vec<FetchPartition>,
    ) -> Result<(), ClientError> {
        if !self.connections.contains_key(&leader) {
            self.connections.insert(leader, self.cluster.dedicated(leader).await?);
        }
        let connection = &self.connections[&leader];
        let max_version = self.topic.id.map_or(LAST_WITH_NAMES, |_| i16::MAX);
        let version = connection.version_up_to::<FetchRequest>(max_version)?;
        let (max_bytes, usual_limit) = match version {
            FIRST_WITH_TOTAL_LIMIT.. => (MAX_FETCH_BYTES, MAX_PARTITION_BYTES),
            // Only the partitions' own limits bound such a reply.
            _ => (i32::MAX, MAX_PARTITION_BYTES.min(MAX_FETCH_BYTES / partitions.len() as i32)),
        };
        for ask in &mut partitions {
            ask.partition_max_bytes =
                *self.raised_limits.get(&ask.partition).unwrap_or(&usual_limit);
        }
        let asks = FetchTopic::default()
            .with_topic(self.topic.wire_name())
            .with_topic_id(self.topic.id.map(|id| id.uuid()).unwrap_or_default())
            .with_partitions(partitions);
        let is_isolated = self.cluster.options().read_committed && version >= FIRST_WITH_BATCHES;
        let request = FetchRequest::default()
            .with_max_wait_ms(MAX_WAIT.as_millis() as i32)
            .with_min_bytes(1)
            .with_isolation_level(is_isolated.into())
            .with_max_bytes(max_bytes)
            .with_topics(vec![asks]);
        let pending = connection.send(version, &request, MAX_WAIT).await?;
        self.in_flight.push(Box::pin(async move { (leader, pending.reply().await) }));
        self.busy_leaders.insert(leader);
        Ok(())
    }

    fn read(
        &mut self,
        data: &PartitionData,
        visit: &mut impl FnMut(i32, &Record<'_>) -> anyhow::Result<ControlFlow<()>>,
    ) -> anyhow::Result<ControlFlow<()>> {
        let index = data.partition_index;
        let end = self.end(index);
        let Some(position) = self.positions.get_mut(&index) else {
            return Ok(ControlFlow::Continue(()));
        };
        let fetched = data.records.as_deref().unwrap_or_default();
        let mut batches = as_batches(fetched, MAX_DECOMPRESSED_BATCH_BYTES).peekable();
        self.raised_limits.remove(&index);
        if let (None, Some(size)) = (batches.peek(), fetched.get(8..).and_then(<[u8]>::first_chunk))
        {
            let needed = i32::from_be_bytes(*size).saturating_add(12);
            let name = &self.topic.name;
            anyhow::ensure!(
                needed <= MAX_MESSAGE_BYTES,
                "the message of {name}-{index} at {position} has more than {MAX_MESSAGE_BYTES} bytes"
            );
            self.raised_limits.insert(index, needed);
        }
        let mut aborts = Aborts::new(data.aborted_transactions.as_deref().unwrap_or_default());
        for batch in batches {
            let (name, at) = (&self.topic.name, *position);
            let damaged = |error| anyhow::anyhow!("cannot read {name}-{index} at {at}: {error}");
            let bytes = batch.map_err(damaged)?;
            let batch = Batch::first(&bytes).map_err(damaged)?;
            batch.verify_checksum().map_err(damaged)?;
            if !aborts.hide(&batch.header) && !batch.header.is_control() {
                let records = batch.records(MAX_DECOMPRESSED_BATCH_BYTES).map_err(damaged)?;
                for record in records.iter() {
                    let record = record.map_err(damaged)?;
                    if (*position..end).contains(&record.offset.get()) {
                        let flow = visit(index, &record)?;
                        *position = record.offset.get() + 1;
                        if flow.is_break() {
                            return Ok(flow);
                        }
                    }
                }
            }
            // Compaction may have removed the batch's last records, or all of them.
            *position = batch.header.next_offset().get().min(end).max(*position);
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Retention has overtaken the reader, or the log has lost its tail.
    async fn return_to_range(&mut self, index: i32) -> Result<(), ClientError> {
        let name = &self.topic.name;
        let start = locate(self.cluster, name, &[index], Place::Start).await?[&index];
        let end = locate(self.cluster, name, &[index], Place::End).await?[&index];
        if let Some(position) = self.positions.get_mut(&index) {
            let nearest = (*position).max(start).min(end);
            warn(format_args!("{name}-{index} has no offset {position}; going on from {nearest}"));
            *position = nearest;
        }
        if let Some(stop) = self.ends.as_mut().and_then(|ends| ends.get_mut(&index)) {
            *stop = end.min(*stop);
        }
        Ok(())
    }
}
