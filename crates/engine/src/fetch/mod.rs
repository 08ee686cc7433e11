//! Reads that wait for data, over any number of partitions.

mod converting;
mod following;
mod reader;
mod reading;
mod sessions;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::{LeaderEpoch, Offset};
use klamm_security::Session;
use klamm_storage::{Aborted, Bounds, Isolation, Period, Slice};
use tokio::time::Instant;

pub(crate) use self::converting::ConversionMemory;
pub use self::converting::{Conversion, HeldMemory};
pub use self::following::Follower;
pub(crate) use self::following::told_times;
use self::reader::Reader;
use self::reading::{Budget, Read};
pub(crate) use self::sessions::Sessions;
pub use self::sessions::{SessionAsk, SessionError};
use crate::{Engine, EpochEnd, PartitionError, TopicKey};

/// After a change of the metadata, followers have more partitions to name, each as soon as it has
/// seen the change. So for this long their fetches are held only briefly.
const UNSETTLED_FOR: Duration = Duration::from_millis(500);
const UNSETTLED_WAIT: Duration = Duration::from_millis(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartitionKey {
    pub topic: TopicKey,
    pub index: i32,
}

/// What a client wants from one partition.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    /// `None` is a negative offset, which is out of every range.
    pub offset: Option<Offset>,
    pub max_bytes: usize,
    pub leader_epoch: Option<LeaderEpoch>,
    /// The epoch of the record before `offset`, if the client wants to know of a truncation.
    pub last_fetched_epoch: Option<LeaderEpoch>,
    /// Where a follower's log starts.
    pub start: Offset,
}

pub struct Fetch {
    pub session: SessionAsk,
    /// Whether the topics are named by id. A session keeps to one way.
    pub by_id: bool,
    pub wants: Vec<(PartitionKey, Want)>,
    pub forgotten: Vec<PartitionKey>,
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub abilities: Abilities,
}

/// What a client can read.
#[derive(Clone, Debug)]
pub struct Abilities {
    pub isolation: Isolation,
    pub reads_zstd: bool,
    /// Whether a batch with no record can be all that it gets of a partition.
    pub reads_gaps: bool,
    /// For one that cannot read batches.
    pub conversion: Option<Conversion>,
    pub follower: Option<Follower>,
    /// That of a consumer that can read from a follower.
    pub rack: Option<Arc<str>>,
}

pub struct Fetched {
    /// 0 if there is no session.
    pub session_id: i32,
    /// In the order asked. Within a session, only the partitions that have news.
    pub partitions: Vec<(PartitionKey, Result<News, PartitionError>)>,
    /// To be kept until the records have been sent.
    pub memory: HeldMemory,
    /// All its records are near the ends of their logs.
    pub is_recent: bool,
}

pub struct News {
    pub bounds: Bounds,
    pub records: Records,
    /// Among the records, if the client reads only what is committed.
    pub aborted: Vec<Aborted>,
    /// When the records were appended, if a follower has to be told.
    times: Vec<Period>,
    /// Where the client's history parts from the log's.
    pub diverging: Option<EpochEnd>,
    /// The client has to hear it now, with or without records.
    is_urgent: bool,
}

/// Whole batches, or messages after a conversion.
pub enum Records {
    InMemory(Bytes),
    OnDisk(Slice),
}

impl Engine {
    /// Answers once there are `min_bytes`, or an error, or `max_wait` has passed.
    pub async fn fetch(&self, session: &Session, fetch: Fetch) -> Result<Fetched, SessionError> {
        let deadline = Instant::now() + fetch.max_wait;
        let (mut reader, lease) = self.sessions.take(
            session,
            fetch.session,
            fetch.by_id,
            fetch.abilities.follower.is_some(),
        )?;
        reader.update(fetch.wants, &fetch.forgotten);
        let lease = lease
            .and_then(|lease| self.sessions.reserve(lease, &reader).transpose())
            .transpose()?;

        let waits = !fetch.max_wait.is_zero() && fetch.min_bytes > 0 && !reader.is_empty();
        if !waits {
            for partition in reader.look(self, session, &fetch.abilities).take_partitions() {
                // A failure shows again below.
                let _ = partition.caught_up().await;
            }
        }
        let budget = Budget {
            min_bytes: if waits { fetch.min_bytes } else { 0 },
            max_bytes: fetch.max_bytes.min(self.settings.max_fetch_bytes).min(Budget::MAX_BYTES),
        };
        let ((results, memory), is_recent) =
            self.poll(&mut reader, session, budget, deadline, &fetch.abilities).await;
        let partitions = reader.report(results, &fetch.abilities);
        let session_id = lease.map_or(0, |lease| self.sessions.put_back(lease, reader));
        Ok(Fetched { session_id, partitions, memory, is_recent })
    }

    /// Also tells whether all that it found is recent.
    async fn poll(
        &self,
        reader: &mut Reader,
        session: &Session,
        mut budget: Budget,
        mut deadline: Instant,
        abilities: &Abilities,
    ) -> ((Vec<Result<News, PartitionError>>, HeldMemory), bool) {
        let mut reshuffled = abilities.follower.map(|_| self.membership.reshuffled.subscribe());
        let throttle_rate = abilities.follower.map_or(0, |_| self.live_settings().leader_throttle);
        loop {
            if reshuffled
                .as_mut()
                .is_some_and(|it| it.borrow_and_update().elapsed() < UNSETTLED_FOR)
            {
                deadline = deadline.min(Instant::now() + UNSETTLED_WAIT);
            }
            let reader = reader.look(self, session, abilities);
            // Checked here too, since a stream of small appends would never let the timer fire.
            if reader.has_error() || Instant::now() >= deadline {
                budget.min_bytes = 0;
            }
            let reads = reader.reads(abilities, throttle_rate);
            let is_recent = reads.iter().all(Read::is_recent);
            let as_stored = |results| (results, HeldMemory::default());
            let read = if reads.is_empty() {
                budget.read(reads).map(as_stored)
            } else if let Some(conversion) = abilities.conversion {
                let memory = self.conversion_memory.clone();
                self.pool.run(move || conversion.read(budget, &reads, &memory)).await
            } else {
                self.pool.run_near(is_recent, move || budget.read(reads)).await.map(as_stored)
            };
            if let Some(read) = read {
                return (read, is_recent);
            }
            tokio::select! {
                _ = tokio::time::timeout_at(deadline, reader.changed()) => {}
                Some(_) = async { Some(reshuffled.as_mut()?.changed().await) } => {}
            }
        }
    }
}
