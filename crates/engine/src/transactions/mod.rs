//! The transaction coordinator, over `__transaction_state`.

mod markers;
mod recent;
mod requests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_coordinator::Text;
use klamm_coordinator::transactions::{
    Stage, Transaction, TransactionError, TransactionRecord, TransactionStep, Transactions,
};
use klamm_metadata::settings::{Durability, InternalTopic};
use klamm_metadata::{Feature, Image, Namespace, NodeSettings, TRANSACTIONS_TOPIC};
use klamm_protocol::batch::Batch;
use klamm_protocol::{NodeId, ProducerId};

pub(crate) use self::markers::{Marking, MarkingFault};
pub(crate) use self::recent::{RecentMarkers, Stamp};
pub use self::requests::Transactor;
use crate::Engine;
use crate::coordinators::{Entry, LoadError, Machine, Shard, Shards, replay_records};

/// How long a request waits for the last transaction's markers. Kafka has the client ask again,
/// which costs it a back-off with every transaction.
const PATIENCE: Duration = Duration::from_secs(5);

/// How often a write asks its coordinator, if markers keep coming between the question and the write.
pub(crate) const CONFIRMATIONS: usize = 3;

impl Machine for Transactions {
    type Record = TransactionRecord;
    type Loader = HashMap<Text, Transaction>;
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    const STAYS_LOADED: bool = true;

    fn shards(engine: &Engine) -> &Shards<Self> {
        &engine.transactions
    }

    fn settings(node: &NodeSettings) -> (InternalTopic, usize) {
        (node.transactions.topic, node.transactions.max_memory_bytes)
    }

    fn replay(loader: &mut Self::Loader, batch: &Batch<'_>) -> Result<(), LoadError> {
        replay_records(batch, |record| {
            let key = record.key.unwrap_or_default();
            match TransactionRecord::decode(key, record.value, record.headers())? {
                TransactionRecord { id, value: Some(transaction) } => {
                    loader.insert(id, transaction)
                }
                TransactionRecord { id, value: None } => loader.remove(&id),
            };
            Ok(())
        })
    }

    fn finish(
        loader: Self::Loader,
        step: &mut TransactionStep,
        engine: &Engine,
        _: &Namespace,
    ) -> Self {
        let restored = Self::restore(step, engine.settings.transactions, loader);
        for TransactionRecord { id, .. } in &step.records {
            tracing::info!(?id, "finishing a transaction that was decided earlier");
        }
        restored
    }

    fn tick(&mut self, step: &mut TransactionStep, image: &Image) {
        self.tick(step, image.feature(Feature::Transaction) >= 2);
        for TransactionRecord { id, .. } in step.records.iter().filter(|it| it.value.is_some()) {
            tracing::info!(?id, "aborting a transaction that has timed out");
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline()
    }

    fn size_bytes(&self) -> usize {
        self.size_bytes()
    }

    fn entry(record: &TransactionRecord) -> Entry {
        Entry::Data(record.encode(), None)
    }

    fn needs_sync(record: &TransactionRecord, engine: &Engine, namespace: &Namespace) -> bool {
        record.value.as_ref().is_some_and(|it| engine.is_durable(namespace, it))
    }

    fn committed(shard: &Arc<Shard<Self>>, engine: &Arc<Engine>, record: TransactionRecord) {
        if let Some(decided @ Transaction { stage: Stage::Prepare(verdict), .. }) = record.value {
            let finish = Arc::clone(engine).finish(Arc::clone(shard), record.id, decided, verdict);
            shard.follow_up(engine, finish);
        }
    }
}

impl Engine {
    /// The broker that coordinates a transactional id. The first call in a namespace creates its
    /// internal topic.
    pub async fn transaction_coordinator(
        &self,
        namespace: &Namespace,
        id: &str,
    ) -> Result<NodeId, TransactionError> {
        Ok(self.place::<Transactions>(namespace, id).await?.1)
    }

    /// Whether a transaction touches a topic that syncs, its coordinator's included. Then its state and
    /// all its markers are synced, or a power cut could leave it ended in one place and not in another.
    fn is_durable(&self, namespace: &Namespace, transaction: &Transaction) -> bool {
        let syncs = |name: &str| {
            self.topic_named(namespace, name)
                .is_ok_and(|it| it.settings.durability == Durability::Sync)
        };
        syncs(TRANSACTIONS_TOPIC) || transaction.participants.keys().any(|topic| syncs(topic))
    }

    /// Answers once all that the coordinator has written so far is committed. `work` is called again
    /// when it needs a producer id, or has had to wait for markers.
    async fn with_transaction<T>(
        self: &Arc<Self>,
        namespace: &Namespace,
        id: &str,
        mut work: impl FnMut(
            &mut Transactions,
            &mut TransactionStep,
            &mut Option<ProducerId>,
        ) -> Result<T, TransactionError>,
    ) -> Result<T, TransactionError> {
        if id.is_empty() {
            return Err(TransactionError::InvalidId);
        }
        let shard = self.shard_of::<Transactions>(namespace, id).await?;
        let (mut spare, deadline) = (None, Instant::now() + PATIENCE);
        loop {
            let finished = shard.followed_up.notified();
            let held = shard
                .step_unless_backed_up(self, |turn| work(turn.machine, turn.step, &mut spare))?;
            match held.peek().as_ref().err().cloned() {
                Some(error @ TransactionError::NeedsProducerId) => {
                    spare = Some(self.new_producer_id().await.or(Err(error))?);
                }
                Some(error @ TransactionError::Ending) => {
                    tokio::time::timeout_at(deadline.into(), finished).await.or(Err(error))?;
                }
                _ => return held.committed().await?,
            }
        }
    }
}
