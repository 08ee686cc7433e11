//! Places in a partition at which a cursor may be put, wherever the partition is led.

use std::sync::Arc;
use std::time::Duration;

use klamm_protocol::{Offset, PartitionId};
use klamm_storage::Isolation;
use serde::{Deserialize, Serialize};

use super::page::Page;
use crate::cluster::peers::{Call, Reply};
use crate::{Engine, Partition, PartitionError, Target, now_ms};

const SEARCH_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    Earliest,
    Latest,
    /// Or the end, if that comes first.
    At(Offset),
    /// The first record with this timestamp or a later one, or else the end.
    Time(i64),
    /// The last record that can be delivered. It alone may not exist.
    LastRecord,
}

/// What a leader says of a partition.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    /// Of the place that was asked for.
    pub offset: Option<Offset>,
    pub bytes: u64,
}

impl Start {
    pub fn ago(span: Duration) -> Self {
        Self::Time(now_ms().saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }
}

impl Engine {
    /// Asks each partition's leader. `None` if one does not answer.
    pub async fn survey(
        self: &Arc<Self>,
        partitions: &[PartitionId],
        place: Start,
    ) -> Option<Vec<(PartitionId, Extent)>> {
        let call = |some: &[PartitionId]| Call::Survey(some.to_vec(), place);
        let mut all = Vec::new();
        for (ids, reply) in self.ask_leaders(partitions.to_vec(), |id| *id, call).await {
            let Some(Reply::Surveyed(Some(extents))) = reply else { return None };
            all.extend(ids.into_iter().zip(extents));
        }
        all.sort_unstable_by_key(|(id, _)| *id);
        (all.len() == partitions.len()).then_some(all)
    }

    pub(crate) async fn survey_here(
        &self,
        ids: &[PartitionId],
        place: Start,
    ) -> Option<Vec<Extent>> {
        let mut all = Vec::new();
        for &id in ids {
            let partition = self.partition(id).ok()?;
            let offset = match place {
                Start::LastRecord => self.last_record(&partition).await,
                _ => self.find(&partition, place, Isolation::Committed).await.map(Some),
            };
            all.push(Extent { offset: offset.ok()?, bytes: partition.bounds().ok()?.bytes });
        }
        Some(all)
    }

    pub(super) async fn find(
        &self,
        partition: &Partition,
        start: Start,
        isolation: Isolation,
    ) -> Result<Offset, PartitionError> {
        let target = match start {
            Start::Earliest => Target::EarliestStored,
            Start::Time(time_ms) => Target::Time(time_ms.max(0)),
            Start::Latest | Start::At(_) | Start::LastRecord => Target::Latest,
        };
        // The end comes first, so that a record which arrives between the two is not passed over.
        let asks = [Target::Latest, target].map(|target| Ok((partition.clone(), target)));
        let mut found = None;
        for answer in self.look_up(asks.into(), isolation).await {
            found = answer?.or(found);
        }
        let found = found.map(|found| found.offset).unwrap_or_default();
        Ok(match start {
            Start::At(offset) => offset.min(found),
            Start::LastRecord => self.last_record(partition).await?.unwrap_or(found),
            _ => found,
        })
    }

    /// A reader waits for this record, so it is no marker, and not aborted or expired.
    pub(super) async fn last_record(
        &self,
        partition: &Partition,
    ) -> Result<Option<Offset>, PartitionError> {
        let end = partition.current_bounds().await?.readable(Isolation::Committed);
        let partition = partition.clone();
        let search = move || {
            let (floor, mut end, mut stride) = (partition.floor()?, end, 1);
            while end > floor {
                let from = Offset::new(end.get() - stride).unwrap_or_default().max(floor);
                if let Some(last) = last_alive(&partition, from, end)? {
                    return Ok(Some(last));
                }
                (end, stride) = (from, 4 * stride);
            }
            Ok(None)
        };
        self.pool.run(search).await
    }
}

/// This waits for the disk.
fn last_alive(
    partition: &Partition,
    mut from: Offset,
    end: Offset,
) -> Result<Option<Offset>, PartitionError> {
    let (mut last, now_ms) = (None, now_ms());
    while from < end {
        let page = Page::read(partition, from, SEARCH_BYTES, Isolation::Committed, &mut |_| None)?;
        let mut sightings = page.records.iter().map(|record| record.sighting);
        let found = sightings.rfind(|it| it.offset < end && it.expires_ms > now_ms);
        last = found.map(|it| it.offset).or(last);
        from = page.span.end.max(from + 1);
    }
    Ok(last)
}
