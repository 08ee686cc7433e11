//! Answers a follower's fetch of one partition. This waits for the disk.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use klamm_protocol::NodeId;
use klamm_replication::{Mismatch, Position, Progress, compare};
use klamm_storage::{Isolation, Period};

use super::reading::Read;
use super::{News, Records};
use crate::replica::span;
use crate::{PartitionError, now_ms};

/// A tagged field of Klamm's own in a partition's answer, far above those that Kafka gives out.
const TIMES_TAG: i32 = 0x4b4d;

/// A broker that fetches in order to copy.
#[derive(Clone, Copy, Debug)]
pub struct Follower {
    pub node: NodeId,
    pub broker_epoch: i64,
}

impl News {
    /// The tagged fields that go with it. Only a follower gets any.
    pub fn own_fields(&self) -> BTreeMap<i32, Bytes> {
        let times = Some(&self.times).filter(|times| !times.is_empty());
        let encoded = times.and_then(|times| postcard::to_stdvec(times).ok());
        encoded.map(|bytes| (TIMES_TAG, bytes.into())).into_iter().collect()
    }
}

/// The follower's side of [`News::own_fields`].
pub(crate) fn told_times(fields: &BTreeMap<i32, Bytes>) -> Vec<Period> {
    fields.get(&TIMES_TAG).and_then(|bytes| postcard::from_bytes(bytes).ok()).unwrap_or_default()
}

impl Read {
    /// Also tells whether more could be read.
    pub(super) fn locate_for(
        &self,
        follower: Follower,
        mut room: usize,
        at_least_one: bool,
    ) -> Result<(News, bool), PartitionError> {
        let (partition, replica) = (&self.partition, &self.partition.replica);
        if let Some(mismatch) = self.note_progress(follower)? {
            let diverging = match mismatch {
                Mismatch::Diverges(end) => Some(end),
                Mismatch::Before(_) => None,
            };
            return Ok((
                News { diverging, is_urgent: true, ..News::of(partition.bounds()?) },
                false,
            ));
        }
        let is_throttled = partition.settings.leader_throttled.includes(partition.id().index)
            && !partition.as_leader(|leadership| leadership.awaits(follower.node))?;
        let throttle = &replica.membership.leader_throttle;
        if is_throttled {
            match throttle.lock().allowance(self.throttle_rate, Instant::now()) {
                Ok(allowance) => room = room.min(allowance),
                Err(_) => return Ok((News::of(partition.bounds()?), false)),
            }
        }
        let piece = replica.log.read(self.offset, room, at_least_one, Isolation::Replica)?;
        // Only if the role still holds were those bytes part of the history that was compared.
        partition.as_leader(|_| ())?;
        let mut news = News::of(piece.bounds);
        // A follower that serves consumers has to hear of each commit.
        let is_commit_news =
            replica.membership.settings.reads_nearby && self.told != Some(piece.bounds.committed);
        news.is_urgent = self.start < piece.bounds.start || is_commit_news;
        if let Some(slice) = piece.slice {
            if is_throttled {
                throttle.lock().spend(slice.len());
            }
            news.records = Records::OnDisk(slice);
            let now_ms = now_ms();
            if !piece.times.iter().all(|period| period.goes_without_saying(now_ms)) {
                news.times = piece.times;
            }
        }
        Ok((news, piece.has_more))
    }

    fn note_progress(&self, follower: Follower) -> Result<Option<Mismatch>, PartitionError> {
        let (partition, replica) = (&self.partition, &self.partition.replica);
        let mut gate = partition.enter_as_leader()?;
        let bounds = partition.bounds()?;
        let position = Position { end: self.offset, last_epoch: self.last_fetched_epoch };
        let mismatch = compare(position, bounds.start, |epoch| replica.log.end_of_epoch(epoch))?;
        let progress =
            Progress { broker_epoch: follower.broker_epoch, start: self.start, end: self.offset };
        let has_deleted = partition.as_leader(|leadership| {
            let before =
                leadership.has_follower(follower.node).then(|| leadership.followers_start())?;
            if mismatch.is_none() {
                leadership.fetched(follower.node, progress, span(bounds));
            }
            Some(leadership.followers_start() > before)
        })?;
        if has_deleted.ok_or(PartitionError::NotLeader)? {
            replica.changed.notify_waiters();
        }
        gate.review();
        Ok(mismatch)
    }
}
