//! All the logs in one folder.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use klamm_protocol::{Offset, PartitionId, TopicId};
use parking_lot::{Mutex, RwLock};

use crate::checkpoint::CheckpointQueue;
use crate::error::{Result, StorageError};
use crate::graveyard::Graveyard;
use crate::journal::Journal;
use crate::log::{Log, RingSizes};
use crate::manifest::Manifest;
use crate::offline::OfflineLogs;
use crate::reserve::Reserve;
use crate::round::RoundQueue;
use crate::segment::{Files, MAX_STRIDE_BYTES};
use crate::times::Times;

#[derive(Clone, Copy, Debug)]
pub struct StoreOptions {
    pub max_open_files: usize,
    pub producer_expiry_ms: i64,
    /// At most 4 GiB.
    pub journal_file_bytes: u64,
    /// A log with this much waiting may sync its own segments, so that it is written only once.
    pub bulk_bytes: usize,
    /// A busy segment's file grows by this much at a time. At most the default.
    pub stride_bytes: usize,
    /// Appending this much calls for a checkpoint, which bounds what a start has to check.
    pub checkpoint_bytes: u64,
    /// The manifest is not rewritten to save less than this.
    pub manifest_slack_bytes: u64,
    /// Held back for when the disk is full.
    pub reserve_bytes: u64,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            max_open_files: 4096,
            producer_expiry_ms: 24 * 60 * 60 * 1000,
            journal_file_bytes: 64 << 20,
            bulk_bytes: 512 << 10,
            stride_bytes: MAX_STRIDE_BYTES,
            checkpoint_bytes: 1 << 30,
            manifest_slack_bytes: 1 << 20,
            reserve_bytes: 16 << 20,
        }
    }
}

pub struct Store {
    pub(crate) shared: Arc<Shared>,
    pub(crate) catalog: RwLock<Catalog>,
    /// Held for the length of a round.
    pub(crate) journal: Mutex<Journal>,
    /// Held for the length of a checkpoint.
    pub(crate) checkpointing: Mutex<()>,
    pub(crate) graveyard: Graveyard,
}

/// What every log of a store reaches.
pub(crate) struct Shared {
    pub(crate) options: StoreOptions,
    pub(crate) files: Arc<Files>,
    pub(crate) reserve: Reserve,
    /// Held only while a frame is written.
    pub(crate) manifest: Mutex<Manifest>,
    pub(crate) times: Times,
    pub(crate) ring_sizes: RingSizes,
    pub(crate) offline: OfflineLogs,
    pub(crate) rounds: RoundQueue,
    pub(crate) checkpoints: CheckpointQueue,
    pub(crate) producer_expiry_ms: AtomicI64,
}

impl Shared {
    pub(crate) fn forget_producers_before(&self, now_ms: i64) -> i64 {
        now_ms.saturating_sub(self.producer_expiry_ms.load(Relaxed))
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    topics: HashMap<TopicId, HashMap<i32, Arc<Log>>>,
    /// Keeps a request that raced with the deletion from bringing a topic back.
    deleted: HashSet<TopicId>,
}

impl Catalog {
    pub(crate) fn insert(&mut self, log: Log) -> &Arc<Log> {
        let id = log.id();
        self.topics.entry(id.topic).or_default().entry(id.index).or_insert(Arc::new(log))
    }
}

impl Store {
    pub fn set_producer_expiry(&self, expiry_ms: i64) {
        self.shared.producer_expiry_ms.store(expiry_ms, Relaxed);
    }

    /// The partition's log, which has no file until it is written to. Never waits for the disk.
    pub fn log(&self, id: PartitionId) -> Result<Arc<Log>> {
        self.log_or(id, || Log::empty(id, &self.shared))
    }

    /// Like [`Store::log`], for a partition whose records are never to reach the disk.
    pub fn memory_log(&self, id: PartitionId) -> Result<Arc<Log>> {
        self.log_or(id, || Log::in_memory(id, &self.shared, Offset::ZERO))
    }

    fn log_or(&self, id: PartitionId, new: impl FnOnce() -> Log) -> Result<Arc<Log>> {
        if let Some(log) = self.existing_log(id) {
            return Ok(log);
        }
        let mut catalog = self.catalog.write();
        if catalog.deleted.contains(&id.topic) {
            return Err(StorageError::Deleted);
        }
        Ok(Arc::clone(catalog.insert(new())))
    }

    pub fn existing_log(&self, id: PartitionId) -> Option<Arc<Log>> {
        self.catalog.read().topics.get(&id.topic)?.get(&id.index).cloned()
    }

    pub fn topics(&self) -> Vec<TopicId> {
        self.catalog.read().topics.keys().copied().collect()
    }

    pub fn logs_of(&self, topic: TopicId) -> Vec<Arc<Log>> {
        let catalog = self.catalog.read();
        catalog.topics.get(&topic).into_iter().flat_map(HashMap::values).cloned().collect()
    }

    /// The logs that are damaged or have failed.
    pub fn offline_logs(&self) -> Vec<PartitionId> {
        self.shared.offline.list()
    }

    /// The topic's files go with the next checkpoint. Until one has succeeded after that, a reopened
    /// store must be told of the deletion again.
    pub fn delete_topic(&self, topic: TopicId, now_ms: i64) {
        let mut catalog = self.catalog.write();
        catalog.deleted.insert(topic);
        let Some(logs) = catalog.topics.remove(&topic) else { return };
        drop(catalog);
        self.graveyard.bury(
            logs.values().flat_map(|log| log.delete()).collect(),
            Some(topic),
            now_ms,
        );
        self.shared.checkpoints.hurry_if(true);
    }

    pub fn is_disk_full(&self, now_ms: i64) -> bool {
        self.shared.reserve.admit(now_ms).is_err()
    }

    /// Whether files are waiting for a checkpoint to delete them.
    pub fn has_garbage(&self) -> bool {
        !self.graveyard.is_empty()
    }

    /// Closes the files, and frees the spare memory, that have not been used since the last call.
    pub fn close_idle_files(&self) {
        self.shared.files.close_idle();
    }

    /// Releases the threads that wait for a round or a checkpoint.
    pub fn stop(&self) {
        self.shared.rounds.close();
        self.shared.checkpoints.close();
    }

    /// Leaves the files so that the next start has nothing to replay or check.
    pub fn close(&self, now_ms: i64) -> Result<()> {
        self.stop();
        self.journal.lock().seal();
        self.checkpoint(now_ms)?;
        self.graveyard.trim(|_| true);
        Ok(())
    }
}
