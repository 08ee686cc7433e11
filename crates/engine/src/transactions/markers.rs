//! Writes the markers that end a transaction in its partitions, wherever those are led.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_coordinator::Text;
use klamm_coordinator::transactions::{Identity, Transaction, Transactions};
use klamm_metadata::{Namespace, OFFSETS_TOPIC};
use klamm_protocol::batch::{Marker, Verdict};
use klamm_protocol::{LeaderEpoch, NodeId, PartitionId};
use klamm_storage::{ActiveProducer, AppendError};
use serde::{Deserialize, Serialize};

use super::Stamp;
use crate::cluster::peers::{Call, Reply};
use crate::coordinators::Shard;
use crate::{Engine, Partition, PartitionError};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

type Each<T> = Vec<Result<T, PartitionError>>;

/// A coordinator's request to one leader.
#[derive(Serialize, Deserialize)]
pub(crate) struct Marking {
    marker: Marker,
    /// With their epochs, since only one leader's memory covers `since`.
    partitions: Vec<(PartitionId, LeaderEpoch)>,
    since: Stamp,
    must_sync: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum MarkingFault {
    /// No cause for a warning: the next try carries a newer stamp.
    Overtaken,
    Other(String),
}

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
        let marker = Marker { producer, epoch, verdict, coordinator_epoch: shard.epoch.get() };
        let image = self.image();
        let topics = decided.participants.iter();
        let topics =
            topics.filter_map(|(name, all)| Some((image.topic(&shard.namespace, name)?.id, all)));
        let mut left: Vec<_> = topics
            .flat_map(|(topic, all)| all.iter().map(move |&index| PartitionId { topic, index }))
            .collect();
        let must_sync = self.is_durable(&shard.namespace, &decided);
        let (mut pause, mut has_warned) = (Duration::ZERO, false);
        loop {
            let faults = self.send_markers(marker, &left, must_sync).await;
            left = faults.iter().map(|(partition, _)| *partition).collect();
            if left.is_empty() || !shard.is_loaded() {
                break;
            }
            if let (partition, MarkingFault::Other(cause)) = &faults[0]
                && pause == SLOWEST_RETRY
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(?id, %partition, "cannot end a transaction: {cause}");
            }
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            pause = (2 * pause).clamp(FIRST_RETRY, SLOWEST_RETRY);
        }
        // A shard that is no longer loaded does all this again when it is.
        let _ = shard.step(&self, |turn| turn.machine.complete(turn.step, &id));
    }

    /// Returns the partitions that exist and still lack the marker.
    async fn send_markers(
        self: &Arc<Self>,
        marker: Marker,
        partitions: &[PartitionId],
        must_sync: bool,
    ) -> Vec<(PartitionId, MarkingFault)> {
        let (image, mut by_leader) = (self.image(), BTreeMap::<_, Vec<_>>::new());
        for (id, (_, placement)) in
            partitions.iter().filter_map(|&id| Some((id, image.partition(id)?)))
        {
            by_leader
                .entry(placement.leader)
                .or_default()
                .push((id, image.leader_epoch(placement)));
        }
        let send = |(leader, partitions): (Option<NodeId>, Vec<(PartitionId, _)>)| async move {
            let ids: Vec<_> = partitions.iter().map(|(id, _)| *id).collect();
            let marking = Marking { marker, partitions, since: Stamp::default(), must_sync };
            let results = match leader {
                Some(leader) => {
                    self.mark_at(leader, marking).await.filter(|it| it.len() == ids.len())
                }
                None => None,
            };
            let silence = || vec![Err(MarkingFault::Other("no leader answers".into())); ids.len()];
            let results = results.unwrap_or_else(silence);
            ids.into_iter()
                .zip(results)
                .filter_map(|(id, result)| Some((id, result.err()?)))
                .collect::<Vec<_>>()
        };
        join_all(by_leader.into_iter().map(send)).await.concat()
    }

    async fn mark_at(
        self: &Arc<Self>,
        leader: NodeId,
        marking: Marking,
    ) -> Option<Vec<Result<(), MarkingFault>>> {
        if leader == self.settings.node_id {
            return Some(
                self.mark_here(Marking { since: self.recent_markers.now(), ..marking }).await,
            );
        }
        let since = self.peer_stamps.lock().get(&leader).copied().unwrap_or_default();
        let reply = self.call_peer(leader, Call::Mark(Marking { since, ..marking })).await;
        let Some(Reply::Marked(results, stamp)) = reply else { return None };
        self.peer_stamps
            .lock()
            .entry(leader)
            .and_modify(|known| *known = stamp.max(*known))
            .or_insert(stamp);
        Some(results)
    }

    pub(crate) async fn mark_here(
        self: &Arc<Self>,
        marking: Marking,
    ) -> Vec<Result<(), MarkingFault>> {
        let Marking { marker, partitions, since, must_sync } = marking;
        let found =
            partitions.into_iter().map(|(id, epoch)| self.partition(id)?.at_epoch(Some(epoch)));
        let results = self.put_markers(marker, found.collect(), since, must_sync).await;
        let judge = |result| match result {
            // Only a marker that ends the transaction raises the producer's epoch there. A later
            // coordinator's epoch proves nothing: its marker may precede the data.
            Ok(()) | Err(PartitionError::Append(AppendError::StaleProducerEpoch { .. })) => Ok(()),
            // It has refused the transaction's records too.
            Err(PartitionError::Mirror { .. }) => Ok(()),
            Err(PartitionError::Overtaken) => Err(MarkingFault::Overtaken),
            Err(error) => Err(MarkingFault::Other(error.to_string())),
        };
        results.into_iter().map(judge).collect()
    }

    /// Returns a result for each partition, once its marker is synced.
    pub async fn write_markers(
        self: &Arc<Self>,
        namespace: &Namespace,
        marker: Marker,
        partitions: &[(&str, i32)],
    ) -> Each<()> {
        let find =
            |&(topic, index): &(&str, i32)| self.topic_named(namespace, topic)?.partition(index);
        self.put_markers(
            marker,
            partitions.iter().map(find).collect(),
            self.recent_markers.now(),
            true,
        )
        .await
    }

    async fn put_markers(
        self: &Arc<Self>,
        marker: Marker,
        partitions: Each<Partition>,
        since: Stamp,
        must_sync: bool,
    ) -> Each<()> {
        let engine = Arc::clone(self);
        let append = move |partition: Partition| {
            partition.check_takes_writes()?;
            let partition = partition.with_enough_in_sync()?;
            let (end, appended) = match &*partition.topic_name {
                // Offsets have a coordinator, whose own records must stay in order with the marker.
                OFFSETS_TOPIC => {
                    (None, partition.replica.log.check_marker(&marker).map_err(Into::into))
                }
                _ if partition.is_internal => return Err(PartitionError::Internal),
                _ => match engine.append_marker(partition.clone(), marker, Some(since)) {
                    Ok(written) => (Some(written.next_offset()), Ok(())),
                    Err(error) => (None, Err(error)),
                },
            };
            Ok((partition, end, appended))
        };
        let append_all =
            move || partitions.into_iter().map(|it| it.and_then(&append)).collect::<Each<_>>();
        let mut results = Vec::new();
        for appended in self.pool.run_in_place(append_all).await {
            let settle = async {
                let (partition, end, appended) = appended?;
                match (appended, end) {
                    (Ok(()), Some(end)) => drop(partition.committed(end).await?),
                    (Ok(()), None) => self.end_offsets(&partition, marker, since).await?,
                    (
                        Err(
                            error @ PartitionError::Append(AppendError::StaleProducerEpoch {
                                ..
                            }),
                        ),
                        _,
                    ) => {
                        // What shows that the transaction has ended may not be committed yet.
                        partition.committed(partition.bounds()?.end).await?;
                        return Err(error);
                    }
                    (Err(error), _) => return Err(error),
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
        let describe = |partition: Partition| {
            partition.disown_producers()?;
            Ok(partition.replica.log.producers()?)
        };
        self.pool.each(partitions, describe).await
    }
}
