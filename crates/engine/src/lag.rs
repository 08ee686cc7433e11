//! How far each group is behind, in records and in time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_coordinator::Position;
use klamm_metadata::{GroupName, TopicName};
use klamm_protocol::{Offset, PartitionId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cluster::peers::{Call, Reply};
use crate::{Engine, now_ms};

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
    /// Of a share group's records, those that consumers hold, and those that are not due yet.
    pub in_flight: usize,
    pub delayed: usize,
}

/// The timestamps that were last read in each partition, so that a group that stands still costs no
/// read.
#[derive(Default)]
pub(crate) struct LagCache(Mutex<HashMap<(PartitionId, Offset), i64>>);

impl Engine {
    /// One entry for each position of the groups that this node coordinates.
    pub async fn group_lags(self: &Arc<Self>) -> Vec<Lag> {
        self.lags(self.committed_offsets().await).await
    }

    /// Leaves out the partitions whose leader does not answer.
    pub async fn lags(
        self: &Arc<Self>,
        positions: Vec<(GroupName, PartitionId, Position)>,
    ) -> Vec<Lag> {
        let call = |some: &[(GroupName, PartitionId, Position)]| {
            Call::Measure(
                some.iter().map(|(group, id, it)| (group.clone(), *id, it.start)).collect(),
            )
        };
        let (answers, image) = (self.ask_leaders(positions, |it| it.1, call).await, self.image());
        let measured = answers.into_iter().flat_map(|(positions, reply)| match reply {
            Some(Reply::Measured(distances)) => positions.into_iter().zip(distances),
            _ => positions.into_iter().zip(Vec::new()),
        });
        let lag = |((group, id, position), distance): ((_, PartitionId, Position), Option<_>)| {
            let (topic, mut distance): (_, Distance) =
                (image.topic_by_id(id.topic)?.name.clone(), distance?);
            distance.records = distance.records.saturating_sub(position.done);
            Some(Lag { group, topic, partition: id.index, distance })
        };
        measured.filter_map(lag).collect()
    }

    /// From each offset to the end of its partition, if that is led here.
    pub(crate) async fn measure(
        self: &Arc<Self>,
        offsets: Vec<(GroupName, PartitionId, Offset)>,
    ) -> Vec<Option<Distance>> {
        let engine = Arc::clone(self);
        let measure = move || {
            let (now_ms, mut read) = (now_ms(), HashMap::new());
            let distances: Vec<_> = offsets
                .iter()
                .map(|&(ref group, id, offset)| {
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
                    let census = engine.census(group, id);
                    Some(Distance {
                        in_flight: census.held,
                        delayed: census.delayed,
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
