//! Asks every coordinator of a namespace how far its groups have passed some partitions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_coordinator::Holds;
use klamm_metadata::{Namespace, OFFSETS_TOPIC};
use klamm_protocol::{LeaderEpoch, NodeId, PartitionId, TopicId};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::Engine;
use crate::cluster::peers::{Call, Reply};

/// A coordinator that is slower than this holds everything, until it is asked again.
const PATIENCE: Duration = Duration::from_secs(2);

type Indexes = BTreeMap<TopicId, Vec<i32>>;

/// A leader's question to one broker.
#[derive(Serialize, Deserialize)]
pub(crate) struct HoldsAsk {
    /// The partitions of `__consumer_offsets` that it has to answer for.
    shards: Vec<(PartitionId, LeaderEpoch)>,
    partitions: Indexes,
}

impl Engine {
    /// Leaves out a partition with no subscription, and all of a namespace in which some coordinator
    /// does not answer.
    pub(crate) async fn slowest_cursors(self: &Arc<Self>, partitions: Vec<PartitionId>) -> Holds {
        let (image, mut by_namespace) = (self.image(), BTreeMap::<_, Indexes>::new());
        for PartitionId { topic, index } in partitions {
            if let Some(namespace) = image.topic_by_id(topic).map(|it| it.name.namespace()) {
                by_namespace.entry(namespace).or_default().entry(topic).or_default().push(index);
            }
        }
        let asks = by_namespace.into_iter().map(|(namespace, all)| self.holds_in(namespace, all));
        join_all(asks.collect::<Vec<_>>()).await.into_iter().flatten().flatten().collect()
    }

    async fn holds_in(
        self: &Arc<Self>,
        namespace: &Namespace,
        partitions: Indexes,
    ) -> Option<Holds> {
        let (image, mut by_leader) = (self.image(), BTreeMap::<NodeId, Vec<_>>::new());
        let offsets = image.topic(namespace, OFFSETS_TOPIC)?;
        for (index, placement) in offsets.partitions() {
            let shard = (PartitionId { topic: offsets.id, index }, image.leader_epoch(placement));
            by_leader.entry(placement.leader?).or_default().push(shard);
        }
        let ask = |(leader, shards)| {
            timeout(
                PATIENCE,
                self.holds_at(leader, HoldsAsk { shards, partitions: partitions.clone() }),
            )
        };
        let answers = join_all(by_leader.into_iter().map(ask).collect::<Vec<_>>()).await;
        answers.into_iter().try_fold(Holds::new(), |all, more| Some(slowest(all, more.ok()??)))
    }

    async fn holds_at(self: &Arc<Self>, node: NodeId, ask: HoldsAsk) -> Option<Holds> {
        if node == self.settings.node_id {
            return self.holds_here(ask).await;
        }
        match self.call_peer(node, Call::Holds(ask)).await? {
            Reply::Held(holds) => holds,
            _ => None,
        }
    }

    /// It counts only commits that are safe in their log.
    pub(crate) async fn holds_here(self: &Arc<Self>, ask: HoldsAsk) -> Option<Holds> {
        // A successor may know of more groups.
        self.quorum.resolve_doubt().await;
        let (image, mut shards) = (self.image(), Vec::new());
        for (id, epoch) in ask.shards {
            self.partition(id).and_then(|it| it.at_epoch(Some(epoch))).ok()?;
            let shard = self.groups.get(image.topic_by_id(id.topic)?.name.namespace(), id, epoch);
            // The asker may give up before a long log has been read.
            shard.keep_loading(self);
            shards.push(shard);
        }
        let mut all = Holds::new();
        for shard in shards {
            let held = shard.step(self, |turn| turn.machine.coordinator.holds(&ask.partitions));
            all = slowest(all, held.ok()?.committed().await.ok()?);
        }
        Some(all)
    }
}

fn slowest(mut all: Holds, more: Holds) -> Holds {
    for (partition, offset) in more {
        all.entry(partition).and_modify(|known| *known = offset.min(*known)).or_insert(offset);
    }
    all
}
