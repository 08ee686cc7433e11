//! Deletes records soon after they have expired or been acknowledged. The leader decides, and its
//! followers go by its log's start.
//!
//! A partition is looked at when it changes, or when its own deadline comes.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use klamm_metadata::settings::Durability;
use klamm_protocol::{Offset, PartitionId};
use tokio::time::{sleep, timeout};

use super::deadlines::Deadlines;
use super::upkeep::RETRY_MS;
use crate::{Engine, Partition, PartitionError, now_ms};

/// The journal is scrubbed at most once in this many intervals.
const SCRUB_INTERVALS: i64 = 10;
/// A start that has not moved for this many is taken to stay, so that its segment is worth a rewrite.
const REST_INTERVALS: i64 = 10;
/// Cursors that stand still are asked for ever more rarely, down to once in this many.
const SLOWEST_ASK_INTERVALS: i64 = 8;
/// The clock may be set while the node sleeps.
const LONGEST_SLEEP_MS: i64 = 60_000;

/// What is remembered of a replica from one look to the next.
#[derive(Default)]
pub(crate) struct Trimmed {
    start: Offset,
    /// When the start was first seen there.
    since_ms: i64,
    is_shed: bool,
}

#[derive(Default)]
struct Outcome {
    next_ms: Option<i64>,
    /// The journal may hold records that the log no longer has.
    needs_scrub: bool,
}

impl Engine {
    /// Has the partition looked at soon, if it is one that is trimmed.
    pub(crate) fn request_trim(&self, partition: &Partition) {
        let awaits = &partition.replica.awaits_trim;
        if partition.is_trimmed() && !awaits.load(SeqCst) && !awaits.swap(true, SeqCst) {
            self.background.to_trim.add(partition.id());
        }
    }

    pub(super) async fn keep_trimming(self: Arc<Self>) {
        let mut deadlines = Deadlines::default();
        let (mut needs_scrub, mut may_scrub_ms) = (false, 0);
        loop {
            let due_ms =
                deadlines.earliest_ms().into_iter().chain(needs_scrub.then_some(may_scrub_ms));
            let wait = due_ms.min().map_or(Duration::MAX, |due_ms| {
                Duration::from_millis((due_ms - now_ms()).clamp(0, LONGEST_SLEEP_MS) as u64)
            });
            let mut logs = timeout(wait, self.background.to_trim.take()).await.unwrap_or_default();
            logs.extend(deadlines.due(now_ms()));
            logs.iter().for_each(|&id| deadlines.set(id, None));
            let partitions = logs.into_iter().filter_map(|id| self.take_for_trim(id)).collect();
            for (id, outcome) in self.trim_all(partitions).await {
                deadlines.set(id, outcome.next_ms);
                needs_scrub |= outcome.needs_scrub;
            }
            if needs_scrub && may_scrub_ms <= now_ms() {
                self.store.scrub_journal();
                (needs_scrub, may_scrub_ms) =
                    (false, now_ms() + self.intervals_ms(SCRUB_INTERVALS));
            }
            sleep(self.settings.trim_interval).await;
        }
    }

    fn intervals_ms(&self, count: i64) -> i64 {
        count * self.settings.trim_interval.as_millis().min(u32::MAX.into()) as i64
    }

    fn take_for_trim(&self, id: PartitionId) -> Option<Partition> {
        self.topics.replica(id)?.awaits_trim.store(false, SeqCst);
        let partition = self.topic_in(&self.image(), id.topic)?.local(id.index).ok()?;
        partition.is_trimmed().then_some(partition)
    }

    async fn trim_all(self: &Arc<Self>, partitions: Vec<Partition>) -> Vec<(PartitionId, Outcome)> {
        let waiting = partitions.iter().filter(|it| it.awaits_acks()).map(Partition::id).collect();
        let (engine, cursors) = (Arc::clone(self), self.slowest_cursors(waiting).await);
        let trim = move |partition: Partition| {
            let cursor = cursors.get(&partition.id()).copied();
            let outcome = engine.trim(&partition, cursor).unwrap_or_else(|error| {
                // A log that is offline or deleted has said so itself.
                if partition.bounds().is_ok() {
                    tracing::error!(partition = %partition.id(), "cannot delete records: {error}");
                }
                Outcome { next_ms: Some(now_ms() + RETRY_MS), needs_scrub: false }
            });
            (partition.id(), outcome)
        };
        self.pool.run(move || partitions.into_iter().map(trim).collect()).await
    }

    /// This may wait for the disk.
    fn trim(
        &self,
        partition: &Partition,
        cursor: Option<Offset>,
    ) -> Result<Outcome, PartitionError> {
        let (replica, settings, now_ms) = (&partition.replica, &partition.settings, now_ms());
        // A backup's groups have yet to read what they acknowledge after its cut.
        let is_held = settings.ring_bytes.is_none() && self.image().is_held_for_backup(now_ms);
        if let Some(cursor) = cursor.filter(|_| !is_held) {
            // Nothing checks a commit against the log.
            replica.log.delete_before(cursor.min(partition.bounds()?.committed))?;
        }
        let mut next_expiry_ms = None;
        if let Some(ttl_ms) = settings.ttl_ms.filter(|_| partition.is_led_here()) {
            let expired = replica.log.expire(ttl_ms, now_ms)?;
            partition.topic.records_expired.fetch_add(expired.offsets, Relaxed);
            next_expiry_ms = expired.next_ms;
        }

        let (start, mut trimmed) = (partition.bounds()?.start, replica.trimmed.lock());
        let has_moved = trimmed.start != start;
        if has_moved || trimmed.since_ms == 0 {
            *trimmed = Trimmed { start, since_ms: now_ms, is_shed: !has_moved };
        }
        if has_moved {
            replica.log.close_begun_segment()?;
            replica.wake();
            self.note_shrinking(partition.id().topic);
        }
        let shed_ms = trimmed.since_ms + self.intervals_ms(REST_INTERVALS);
        if !trimmed.is_shed && shed_ms <= now_ms {
            trimmed.is_shed = replica.log.shed()?;
            self.note_shrinking(partition.id().topic);
        }
        let pause_ms =
            ((now_ms - trimmed.since_ms) / 4).min(self.intervals_ms(SLOWEST_ASK_INTERVALS));
        let next = [
            next_expiry_ms,
            (!trimmed.is_shed).then_some(shed_ms),
            partition.awaits_acks().then_some(now_ms + pause_ms),
        ];
        let needs_scrub = has_moved && settings.durability == Durability::Sync;
        Ok(Outcome { next_ms: next.into_iter().flatten().min(), needs_scrub })
    }
}

impl Partition {
    fn is_trimmed(&self) -> bool {
        self.settings.ttl_ms.is_some() || self.settings.until_acked
    }

    fn awaits_acks(&self) -> bool {
        let has_records = || self.bounds().is_ok_and(|bounds| bounds.start < bounds.end);
        self.settings.until_acked && self.is_led_here() && has_records()
    }

    /// Whether or not the quorum can be reached: nothing would bring the partition back when it can.
    fn is_led_here(&self) -> bool {
        self.replica.role().leading(self.leader_epoch).is_some()
    }
}
