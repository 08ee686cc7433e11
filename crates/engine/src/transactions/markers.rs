//! Writes the markers that end a transaction in its partitions.

use std::sync::Arc;
use std::time::Duration;

use klamm_coordinator::Text;
use klamm_coordinator::transactions::{Identity, Transaction, Transactions};
use klamm_metadata::{Namespace, OFFSETS_TOPIC};
use klamm_protocol::batch::{Marker, Verdict};
use klamm_storage::{ActiveProducer, AppendError};

use crate::coordinators::Shard;
use crate::{Engine, Partition, PartitionError};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(5);

type Each<T> = Vec<Result<T, PartitionError>>;

impl Engine {
    /// Goes on until every marker is committed, since the decision cannot be taken back.
    pub(super) async fn finish(
        self: Arc<Self>,
        shard: Arc<Shard<Transactions>>,
        id: Text,
        decided: Transaction,
        verdict: Verdict,
    ) {
        let Identity { producer, epoch } = decided.identity;
        // Whoever leads the partition now does this instead.
        let Ok(own) = self.partition(shard.id) else { return };
        let marker = Marker { producer, epoch, verdict, coordinator_epoch: own.leader_epoch.get() };
        let topics = decided.participants.iter();
        let mut left: Vec<_> =
            topics.flat_map(|(t, all)| all.iter().map(move |&i| (&**t, i))).collect();
        let must_sync = self.is_durable(&shard.namespace, &decided);
        let mut pause = FIRST_RETRY;
        loop {
            let mut results =
                self.put_markers(&shard.namespace, marker, &left, must_sync).await.into_iter();
            left.retain(|(topic, partition)| match results.next().and_then(Result::err) {
                None | Some(PartitionError::Unknown) => false,
                Some(error) => {
                    if pause == FIRST_RETRY {
                        tracing::warn!(?id, topic, partition, "cannot end a transaction: {error}");
                    }
                    // Only a marker that ends the transaction raises the producer's epoch there. A
                    // later coordinator's epoch proves nothing: its marker may precede the data.
                    !matches!(error, PartitionError::Append(AppendError::StaleProducerEpoch { .. }))
                }
            });
            if left.is_empty() || !shard.is_loaded() {
                break;
            }
            tokio::time::sleep(pause).await;
            pause = SLOWEST_RETRY.min(2 * pause);
        }
        // A shard that is no longer loaded does all this again when it is.
        let _ = shard.step(&self, |turn| turn.machine.complete(turn.step, &id));
    }

    /// Returns a result for each partition, once its marker is synced.
    pub async fn write_markers(
        self: &Arc<Self>,
        namespace: &Namespace,
        marker: Marker,
        partitions: &[(&str, i32)],
    ) -> Each<()> {
        self.put_markers(namespace, marker, partitions, true).await
    }

    async fn put_markers(
        self: &Arc<Self>,
        namespace: &Namespace,
        marker: Marker,
        partitions: &[(&str, i32)],
        must_sync: bool,
    ) -> Each<()> {
        let find = |&(topic, index): &(&str, i32)| {
            let partition = self.topic_named(namespace, topic)?.partition(index)?;
            match topic {
                OFFSETS_TOPIC => Ok((partition, true)),
                _ if partition.is_internal => Err(PartitionError::Internal),
                _ => Ok((partition, false)),
            }
        };
        let found: Each<_> = partitions.iter().map(find).collect();
        let engine = Arc::clone(self);
        // Offsets have a coordinator, whose own records must stay in order with the marker.
        let append = move |(partition, has_offsets): (Partition, bool)| {
            let written = (!has_offsets).then(|| engine.append_marker(partition.clone(), marker));
            Ok((partition, written.transpose()?))
        };
        let append_all =
            move || found.into_iter().map(|it| it.and_then(&append)).collect::<Each<_>>();
        let mut results = Vec::new();
        for appended in self.pool.run_in_place(append_all).await {
            let settle = async {
                let (partition, written) = appended?;
                match written {
                    Some(written) => written.committed().await?,
                    None => self.end_offsets(namespace, partition.replica.log.id(), marker).await?,
                }
                if must_sync { self.make_durable(partition).await } else { Ok(()) }
            };
            results.push(settle.await);
        }
        results
    }

    /// The producers that each partition remembers.
    pub async fn describe_producers(
        &self,
        partitions: Each<Partition>,
    ) -> Each<Vec<ActiveProducer>> {
        self.pool.each(partitions, |partition| Ok(partition.replica.log.producers()?)).await
    }
}
