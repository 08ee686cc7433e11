//! How far each group is behind, in records and in time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::{GroupName, TopicName};
use klamm_protocol::{Offset, PartitionId};

use crate::{Engine, now_ms};

pub struct Lag {
    pub group: GroupName,
    pub topic: TopicName,
    pub partition: i32,
    pub records: u64,
    /// Of the first record that the group has not passed; zero if there is none.
    pub age: Duration,
}

/// The timestamps that the last call read, so that a group that stands still costs no read.
#[derive(Default)]
pub struct LagCache(HashMap<(PartitionId, Offset), Option<i64>>);

impl Engine {
    /// One entry for each committed offset in a partition that this node leads.
    pub async fn group_lags(self: &Arc<Self>, cache: &mut LagCache) -> Vec<Lag> {
        let commits = self.committed_offsets().await;
        let (engine, earlier) = (Arc::clone(self), std::mem::take(&mut cache.0));
        let measure = move || {
            let (image, now_ms, mut read) = (engine.image(), now_ms(), HashMap::new());
            let lags = commits.into_iter().filter_map(|(group, id, offset)| {
                let topic = image.topic_by_id(id.topic)?.name.clone();
                let partition = engine.partition(id).ok()?;
                let bounds = partition.bounds().ok()?;
                let next = offset.max(bounds.start);
                let timestamp = (next < bounds.committed).then(|| {
                    let look_up =
                        || Some(partition.replica.log.first_data_record(next).ok()??.timestamp);
                    *read.entry((id, next)).or_insert_with_key(|key| {
                        earlier.get(key).copied().flatten().or_else(look_up)
                    })
                });
                let age_ms = timestamp.flatten().map_or(0, |timestamp| now_ms - timestamp);
                Some(Lag {
                    group,
                    topic,
                    partition: id.index,
                    records: (bounds.committed.get() - offset.get()).try_into().unwrap_or(0),
                    age: Duration::from_millis(age_ms.try_into().unwrap_or(0)),
                })
            });
            (lags.collect(), read)
        };
        let lags;
        (lags, cache.0) = self.pool.run(measure).await;
        lags
    }
}
