//! Decides which logs retention and compaction look at: those that were appended to or
//! reconfigured, and those whose own deadline has come. The rest cost nothing.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use klamm_metadata::TopicSettings;
use klamm_protocol::{PartitionId, TopicId};
use klamm_storage::{Compaction, Retention, StorageError};
use parking_lot::{Condvar, Mutex};

use super::deadlines::Deadlines;
use crate::{Engine, Partition, now_ms};

/// A log whose upkeep failed is left alone for this long.
pub(super) const RETRY_MS: i64 = 60_000;

/// A compacted topic's retention is applied along with its compaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Retention,
    Compaction,
}

#[derive(Default)]
pub(crate) struct Upkeep {
    inboxes: [Mutex<Inbox>; 2],
    stopping: AtomicBool,
    sleep: Mutex<()>,
    alarm: Condvar,
}

#[derive(Default)]
struct Inbox {
    logs: HashSet<PartitionId>,
    topics: HashSet<TopicId>,
}

impl Kind {
    fn of(settings: &TopicSettings) -> Self {
        if settings.cleanup.compact { Self::Compaction } else { Self::Retention }
    }
}

impl Upkeep {
    /// Has the partition looked at in the next pass.
    pub(crate) fn request(&self, partition: &Partition) {
        let awaits = &partition.replica.awaits_upkeep;
        if !awaits.load(SeqCst) && !awaits.swap(true, SeqCst) {
            let inbox = &self.inboxes[Kind::of(&partition.settings) as usize];
            inbox.lock().logs.insert(partition.replica.log.id());
        }
    }

    /// Has every log of these topics looked at in the next pass.
    pub(crate) fn review(&self, topics: impl IntoIterator<Item = TopicId> + Clone) {
        self.inboxes.iter().for_each(|inbox| inbox.lock().topics.extend(topics.clone()));
    }

    pub(super) fn stop(&self) {
        let _sleep = self.sleep.lock();
        self.stopping.store(true, SeqCst);
        self.alarm.notify_all();
    }

    pub(crate) fn reconsider_pauses(&self) {
        let _sleep = self.sleep.lock();
        self.alarm.notify_all();
    }

    /// False if it is time to stop.
    fn pause(&self, time: impl Fn() -> Duration) -> bool {
        let (mut sleep, began) = (self.sleep.lock(), Instant::now());
        while !self.stopping.load(SeqCst)
            && let Some(left) = time().checked_sub(began.elapsed())
        {
            self.alarm.wait_for(&mut sleep, left);
        }
        !self.stopping.load(SeqCst)
    }
}

impl Engine {
    pub(super) fn run_upkeep(&self, kind: Kind) {
        let upkeep = &self.background.upkeep;
        let interval = || match kind {
            Kind::Retention => self.settings.retention_check_interval,
            Kind::Compaction => self.live_settings().cleaner_backoff,
        };
        let mut deadlines = Deadlines::default();
        while upkeep.pause(|| interval().max(Duration::from_millis(10))) {
            let Inbox { mut logs, topics } =
                std::mem::take(&mut *upkeep.inboxes[kind as usize].lock());
            let reviewed = topics.into_iter().flat_map(|topic| self.store.logs_of(topic));
            logs.extend(reviewed.map(|log| log.id()).chain(deadlines.due(now_ms())));
            for id in logs.into_iter().take_while(|_| !upkeep.stopping.load(SeqCst)) {
                deadlines.set(id, self.keep_up(id, kind));
            }
        }
    }

    /// Returns when the log should be looked at again.
    fn keep_up(&self, id: PartitionId, kind: Kind) -> Option<i64> {
        let partition = self.topic_in(&self.image(), id.topic)?.local(id.index).ok()?;
        let (replica, settings) = (&partition.replica, &*partition.settings);
        replica.awaits_upkeep.store(false, SeqCst);
        // The change of settings that moved a log to the other thread has told that thread too.
        let before = partition.bounds().ok().filter(|_| Kind::of(settings) == kind)?;
        let mut rules = self.rules(settings);
        // A backup would lack a record that one from after its cut has replaced.
        let is_held = self.image().is_held_for_backup(now_ms());
        let is_put_off = rules.compaction.take_if(|_| is_held).is_some();
        let outcome = replica.log.keep_up(&rules, now_ms(), &self.background.upkeep.stopping);
        let outcome = outcome.map(|due| if is_put_off { Some(now_ms()) } else { due });
        if partition.bounds().is_ok_and(|after| after.start > before.start) {
            replica.wake();
        }
        if partition.bounds().is_ok_and(|after| after.bytes != before.bytes) {
            self.note_shrinking(id.topic);
        }
        outcome.unwrap_or_else(|error| {
            if !matches!(error, StorageError::Deleted) {
                tracing::error!(partition = %id, "retention or compaction failed: {error}");
            }
            Some(now_ms() + RETRY_MS)
        })
    }

    fn rules(&self, settings: &TopicSettings) -> klamm_storage::Upkeep {
        let retention = Retention { ms: settings.retention_ms, bytes: settings.retention_bytes };
        klamm_storage::Upkeep {
            retention: if settings.cleanup.delete { retention } else { Retention::default() },
            compaction: settings.cleanup.compact.then_some(Compaction {
                min_dirty_ratio: settings.min_cleanable_dirty_ratio,
                min_lag_ms: settings.min_compaction_lag_ms,
                max_lag_ms: settings.max_compaction_lag_ms,
                tombstone_ms: settings.delete_retention_ms,
                segment_bytes: merged_bytes(settings),
                key_map_bytes: self.live_settings().cleaner_buffer_bytes,
            }),
        }
    }
}

/// Segments go whole, so one that kept taking in its neighbours would keep expired records for ever,
/// and take all of a ring with it.
fn merged_bytes(settings: &TopicSettings) -> u64 {
    match (settings.ttl_ms, settings.ring_bytes) {
        (Some(_), _) => 0,
        (None, Some(ring_bytes)) => ring_bytes / 8,
        (None, None) => settings.segment_bytes.into(),
    }
}
