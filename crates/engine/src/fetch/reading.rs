//! Shares a reply's bytes among its partitions. This waits for the disk.

use std::sync::atomic::Ordering::Relaxed;

use klamm_protocol::{LeaderEpoch, Offset};
use klamm_storage::Isolation;

use super::{Follower, News, Records};
use crate::{Partition, PartitionError};

/// A piece up to this size is read at once, which spares its reply a second trip to the disk pool.
const SMALL_BYTES: usize = 32 << 10;
/// The most that one reply holds in memory. The rest stays on disk until the socket takes it.
pub(super) const IN_MEMORY_BYTES: usize = 256 << 10;
/// A reader that is no further behind than this is taken to find its pages cached.
const RECENT_RECORDS: i64 = 1024;

pub(super) struct Read {
    pub(super) partition: Partition,
    pub(super) offset: Offset,
    pub(super) max_bytes: usize,
    pub(super) last_fetched_epoch: Option<LeaderEpoch>,
    pub(super) isolation: Isolation,
    pub(super) reads_gaps: bool,
    pub(super) follower: Option<Follower>,
    /// The rest is for a follower: where its log starts, the high watermark that it knows, and
    /// the bytes a second for those that catch up.
    pub(super) start: Offset,
    pub(super) told: Option<Offset>,
    pub(super) throttle_rate: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub(super) min_bytes: usize,
    pub(super) max_bytes: usize,
}

impl Budget {
    /// Keeps a reply well within what a frame can say, whatever `fetch.max.bytes` is.
    pub(super) const MAX_BYTES: usize = 256 << 20;

    /// A result for each read, or `None` if the client would rather wait for more. No records are
    /// read yet.
    pub(super) fn locate(self, reads: &[Read]) -> Option<Vec<Result<News, PartitionError>>> {
        let (mut taken, mut available) = (0, 0usize);
        let mut is_urgent = false;
        let mut results = Vec::with_capacity(reads.len());
        for read in reads {
            let room = read.max_bytes.min(self.max_bytes.saturating_sub(taken));
            // The first batch comes whatever its size, or a client could never pass it (KIP-74).
            let result = read.locate(room, taken == 0).map(|(news, has_more)| {
                taken += news.records.len();
                // Waiting cannot add to a piece that its limit or its segment has cut short.
                let could_fill = if has_more { read.max_bytes } else { 0 };
                // A mere gap ends no wait: KafkaJS stays where it is, and would spin.
                let stored =
                    if let Records::OnDisk(slice) = &news.records { slice.len() } else { 0 };
                available = available.saturating_add(stored.max(could_fill));
                news
            });
            is_urgent |= result.as_ref().map_or(true, |news| news.is_urgent);
            results.push(result);
        }
        (available >= self.min_bytes || is_urgent).then_some(results)
    }

    /// Like [`Self::locate`], and reads the small pieces.
    pub(super) fn read(self, reads: Vec<Read>) -> Option<Vec<Result<News, PartitionError>>> {
        let mut results = self.locate(&reads)?;
        let mut in_memory = 0;
        for (read, result) in reads.iter().zip(&mut results) {
            let Ok(news) = result else { continue };
            if read.follower.is_none() {
                read.partition.topic.bytes_out.fetch_add(news.records.len() as u64, Relaxed);
            }
            if let Records::OnDisk(slice) = &mut news.records
                && slice.len() <= SMALL_BYTES.min(IN_MEMORY_BYTES - in_memory)
            {
                in_memory += slice.len();
                let mut bytes = Vec::new();
                match slice.read_into(&mut bytes, usize::MAX) {
                    Ok(()) => news.records = Records::InMemory(bytes.into()),
                    Err(error) => *result = Err(error.into()),
                }
            }
        }
        Some(results)
    }
}

impl Read {
    pub(super) fn is_recent(&self) -> bool {
        self.partition.bounds().is_ok_and(|it| it.end.get() - self.offset.get() <= RECENT_RECORDS)
    }

    fn locate(&self, room: usize, at_least_one: bool) -> Result<(News, bool), PartitionError> {
        if let Some(follower) = self.follower {
            return self.locate_for(follower, room, at_least_one);
        }
        if let Some(epoch) = self.last_fetched_epoch {
            let ours = self.partition.epoch_end(epoch)?.ok_or(PartitionError::OutOfRange)?;
            if ours.epoch < epoch || ours.end < self.offset {
                return Ok((
                    News {
                        diverging: Some(ours),
                        is_urgent: true,
                        ..News::of(self.partition.bounds()?)
                    },
                    false,
                ));
            }
        }
        if room == 0 && !at_least_one {
            let bounds = self.partition.bounds()?;
            return Ok((News::of(bounds), self.offset < bounds.readable(self.isolation)));
        }
        let (from, piece) =
            self.partition.read_alive(self.offset, room, at_least_one, self.isolation)?;
        let skipped_to = from.min(piece.bounds.readable(self.isolation));
        // A consumer leaves out only those records of a batch that lie before its own offset.
        let has_batch = piece.slice.is_some() && piece.base >= from;
        if skipped_to > self.offset && !has_batch && self.reads_gaps {
            let records = Records::InMemory(self.partition.gap_until(skipped_to)?);
            let has_more = piece.has_more || piece.slice.is_some();
            return Ok((News { records, ..News::of(piece.bounds) }, has_more));
        }
        let mut news = News { aborted: piece.aborted, ..News::of(piece.bounds) };
        if let Some(slice) = piece.slice {
            news.records = Records::OnDisk(slice);
        }
        Ok((news, piece.has_more))
    }
}
