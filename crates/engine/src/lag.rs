//! How far each group is behind, in records and in time.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use klamm_metadata::{GroupName, TopicName};
use klamm_protocol::{NodeId, Offset, PartitionId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cluster::peers::{Call, Reply};
use crate::{Engine, now_ms};

/// A scrape goes on without a broker that is slower than this.
const PEER_PATIENCE: Duration = Duration::from_secs(2);
const MAX_REMEMBERED: usize = 200_000;

pub struct Lag {
    pub group: GroupName,
    pub topic: TopicName,
    pub partition: i32,
    pub distance: Distance,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Distance {
    pub records: u64,
    /// Of the first record that the group has not passed; zero if there is none.
    pub age: Duration,
}

/// The timestamps that were last read in each partition, so that a group that stands still costs no
/// read.
#[derive(Default)]
pub(crate) struct LagCache(Mutex<HashMap<(PartitionId, Offset), i64>>);

impl Engine {
    /// One entry for each committed offset of the groups that this node coordinates.
    pub async fn group_lags(self: &Arc<Self>) -> Vec<Lag> {
        let (commits, image) = (self.committed_offsets().await, self.image());
        let mut by_leader = BTreeMap::<NodeId, Vec<_>>::new();
        for commit in commits {
            if let Some(leader) = image.partition(commit.1).and_then(|(_, it)| it.leader) {
                by_leader.entry(leader).or_default().push(commit);
            }
        }
        let ask = |(&leader, commits): (&NodeId, &Vec<(GroupName, PartitionId, Offset)>)| {
            let offsets = commits.iter().map(|(_, id, offset)| (*id, *offset)).collect();
            async move {
                if leader == self.settings.node_id {
                    return self.measure(offsets).await;
                }
                match tokio::time::timeout(
                    PEER_PATIENCE,
                    self.call_peer(leader, Call::Measure(offsets)),
                )
                .await
                {
                    Ok(Some(Reply::Measured(distances))) => distances,
                    _ => Vec::new(),
                }
            }
        };
        let answers = join_all(by_leader.iter().map(ask).collect::<Vec<_>>()).await;
        let measured = by_leader
            .into_values()
            .zip(answers)
            .flat_map(|(commits, it)| commits.into_iter().zip(it));
        let lag = |((group, id, _), distance): ((_, PartitionId, _), Option<_>)| {
            let topic = image.topic_by_id(id.topic)?.name.clone();
            Some(Lag { group, topic, partition: id.index, distance: distance? })
        };
        measured.filter_map(lag).collect()
    }

    /// From each offset to the end of its partition, if that is led here.
    pub(crate) async fn measure(
        self: &Arc<Self>,
        offsets: Vec<(PartitionId, Offset)>,
    ) -> Vec<Option<Distance>> {
        let engine = Arc::clone(self);
        let measure = move || {
            let (now_ms, mut read) = (now_ms(), HashMap::new());
            let distances: Vec<_> = offsets
                .iter()
                .map(|&(id, offset)| {
                    let partition = engine.partition(id).ok()?;
                    let bounds = partition.bounds().ok()?;
                    let next = offset.max(partition.floor().ok()?);
                    let offset = if partition.has_floor() { next } else { offset };
                    let look_up = || {
                        let known = engine.lag_cache.0.lock().get(&(id, next)).copied();
                        let found =
                            || Some(partition.replica.log.first_data_record(next).ok()??.timestamp);
                        known.or(read.get(&(id, next)).copied()).or_else(found)
                    };
                    let timestamp = (next < bounds.committed).then(look_up).flatten();
                    read.extend(timestamp.map(|timestamp| ((id, next), timestamp)));
                    let age_ms = timestamp.map_or(0, |timestamp| now_ms - timestamp);
                    Some(Distance {
                        records: (bounds.committed.get() - offset.get()).try_into().unwrap_or(0),
                        age: Duration::from_millis(age_ms.try_into().unwrap_or(0)),
                    })
                })
                .collect();
            // Several coordinators ask in turn, so what one has not asked about may still be wanted.
            let mut cache = engine.lag_cache.0.lock();
            if cache.len() > MAX_REMEMBERED.min(16 * offsets.len()) {
                cache.clear();
            }
            cache.extend(read);
            distances
        };
        self.pool.run(measure).await
    }
}
