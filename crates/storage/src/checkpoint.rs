//! A checkpoint syncs the logs that changed and records them in the manifest. That frees the
//! journal, lets retired segments go, and is where the next recovery starts.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use klamm_protocol::PartitionId;
use parking_lot::{Condvar, Mutex};

use crate::disk::release_free_memory;
use crate::error::Result;
use crate::layout::Part;
use crate::log::Capture;
use crate::manifest::Frame;
use crate::store::Store;

/// A checkpoint copies the state of each log that has changed, which for this many is worth giving back.
const MANY_LOGS: usize = 4096;

/// The logs that the next checkpoint has to record.
#[derive(Default)]
pub(crate) struct CheckpointQueue {
    logs: Mutex<Vec<PartitionId>>,
    bytes: AtomicU64,
    max_bytes: u64,
    signal: Mutex<Signal>,
    signalled: Condvar,
}

#[derive(Default)]
struct Signal {
    urgent: bool,
    scrubs_journal: bool,
    closed: bool,
}

impl CheckpointQueue {
    pub(crate) fn new(max_bytes: u64) -> Self {
        Self { max_bytes, ..Self::default() }
    }

    pub(crate) fn add(&self, log: PartitionId) {
        self.logs.lock().push(log);
    }

    pub(crate) fn count(&self, appended: u64) {
        let before = self.bytes.fetch_add(appended, Relaxed);
        self.hurry_if(before < self.max_bytes && before + appended >= self.max_bytes);
    }

    pub(crate) fn hurry_if(&self, urgent: bool) {
        if urgent {
            self.signal.lock().urgent = true;
            self.signalled.notify_all();
        }
    }

    pub(crate) fn close(&self) {
        self.signal.lock().closed = true;
        self.signalled.notify_all();
    }
}

impl Store {
    /// Blocks until a checkpoint is urgent, or for `timeout`. False once the store has been told to
    /// stop.
    pub fn wait_for_checkpoint(&self, timeout: Duration) -> bool {
        let queue = &self.shared.checkpoints;
        let mut signal = queue.signal.lock();
        queue.signalled.wait_while_for(&mut signal, |s| !s.urgent && !s.closed, timeout);
        !signal.closed
    }

    /// Has the next checkpoint remove the journal's files. Kept for another use, they would hold
    /// their copy of deleted records until that overwrites it.
    pub fn scrub_journal(&self) {
        self.shared.checkpoints.signal.lock().scrubs_journal = true;
        self.shared.checkpoints.hurry_if(true);
    }

    /// Makes every change so far durable, except in logs that are offline or go offline on the way,
    /// and deletes what is no longer needed. With nothing changed it writes nothing.
    pub fn checkpoint(&self, now_ms: i64) -> Result<()> {
        self.checkpoint_with(Frame::default(), now_ms)
    }

    pub(crate) fn checkpoint_with(&self, mut frame: Frame, now_ms: i64) -> Result<()> {
        let (queue, reserve) = (&self.shared.checkpoints, &self.shared.reserve);
        let _turn = self.checkpointing.lock();
        self.graveyard.clear(now_ms);
        frame.dropped_topics = self.graveyard.cleared_topics();

        let scrubs = {
            let mut signal = queue.signal.lock();
            signal.urgent = false;
            // While the journal is kept, ending its files would only use them up.
            std::mem::take(&mut signal.scrubs_journal) && !self.shared.offline.need_journal()
        };
        // The mark is taken first: whatever lies before it belongs to a log that is captured here.
        let mark = if scrubs { self.journal.lock().seal() } else { self.journal.lock().mark() };
        self.shared.times.turn();
        queue.bytes.store(0, Relaxed);
        let changed = std::mem::take(&mut *queue.logs.lock()).into_iter();
        let mut captures = self.sync(changed.filter_map(|id| self.existing_log(id)?.capture()));
        self.write_indexes(&captures);

        frame.logs.extend(captures.iter_mut().map(Capture::take_record));
        let mut manifest = self.shared.manifest.lock();
        let is_kept = self.shared.offline.need_journal();
        frame.journal_start = if is_kept { manifest.journal_start } else { mark };
        let is_news = !frame.logs.is_empty()
            || !frame.dropped_topics.is_empty()
            || frame.journal_start != manifest.journal_start;
        let committed = if is_news { reserve.insist(|| manifest.commit(&frame)) } else { Ok(()) };
        drop(manifest);
        if let Err(error) = committed {
            captures.into_iter().for_each(Capture::abandon);
            queue.signal.lock().scrubs_journal |= scrubs;
            return Err(error);
        }

        self.shared.times.release();
        self.graveyard.forget(&frame.dropped_topics);
        captures.into_iter().for_each(|capture| capture.recorded(&self.graveyard, now_ms));
        self.graveyard.clear(now_ms);
        let mut journal = self.journal.lock();
        journal.release_before(frame.journal_start);
        if scrubs || reserve.is_full() {
            journal.shrink_to(0);
        }
        let is_large = frame.logs.len() >= MANY_LOGS;
        drop((journal, frame));
        if is_large {
            release_free_memory();
        }
        Ok(())
    }

    /// Leaves out the logs whose sync failed.
    fn sync(&self, captures: impl Iterator<Item = Capture>) -> Vec<Capture> {
        let captures: Vec<Capture> = captures.collect();
        let unsynced: Vec<_> = captures.iter().map(|capture| &capture.unsynced).collect();
        let outcomes = self.shared.files.sync_logs(&unsynced);
        captures
            .into_iter()
            .zip(outcomes)
            .filter_map(|(c, outcome)| outcome.ok().map(|()| c))
            .collect()
    }

    /// Entries that cannot be written stay in memory. A file's name gets no sync of its own: an
    /// index that a power cut loses is rebuilt.
    fn write_indexes(&self, captures: &[Capture]) {
        let warn = |error: &_| tracing::warn!("keeping index entries in memory: {error}");
        let mut flushes = Vec::new();
        for capture in captures {
            for (extent, later) in capture.extents.iter().zip((0..capture.extents.len()).rev()) {
                flushes.extend(extent.flush_index(later > 0).inspect_err(warn).ok().flatten());
            }
        }
        let all_synced = self.shared.files.sync_whole_disk_for(flushes.len());
        for flush in flushes {
            if all_synced || flush.segment.sync(Part::Index).inspect_err(warn).is_ok() {
                flush.complete();
            }
        }
    }
}
