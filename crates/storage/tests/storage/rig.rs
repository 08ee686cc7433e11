//! A store on a simulated disk, with a clock that moves only when told.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use klamm_protocol::batch::{Batch, BatchBuilder, BatchHeader, CheckedBatch, ProducerStamp, Rules};
use klamm_protocol::{Compression, LeaderEpoch, Offset, PartitionId, TopicId};
use klamm_storage::*;
use uuid::Uuid;

use crate::sim_disk::SimDisk;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row {
    pub timestamp: i64,
    pub key: String,
    pub value: Option<String>,
}

pub(crate) const APPEND: AppendOptions = AppendOptions {
    leader_epoch: LeaderEpoch::ZERO,
    durability: Durability::Sync,
    segment_bytes: 1 << 30,
    segment_ms: i64::MAX,
    index_interval_bytes: 4096,
    admission: Admission::Client,
    lifespan: Lifespan::UNLIMITED,
};

pub(crate) const COMPACTION: Compaction = Compaction {
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    tombstone_ms: 1_000,
    segment_bytes: 1 << 30,
    key_map_bytes: 1 << 20,
};

pub(crate) struct Rig {
    pub disk: SimDisk,
    pub store: Store,
    pub options: StoreOptions,
    pub append: AppendOptions,
    pub now_ms: i64,
}

pub(crate) fn partition(topic: u128, index: i32) -> PartitionId {
    PartitionId { topic: TopicId::new(Uuid::from_u128(topic + 1)).unwrap(), index }
}

/// A log that has no followers.
pub(crate) fn alone(store: &Store, id: PartitionId) -> Arc<Log> {
    let log = store.log(id).unwrap();
    log.limit_commits(Offset::MAX);
    log
}

pub(crate) fn offset(raw: i64) -> Offset {
    Offset::new(raw).unwrap()
}

pub(crate) fn row(key: &str, value: &str) -> Row {
    Row { timestamp: 0, key: key.into(), value: Some(value.into()) }
}

pub(crate) fn batch(
    rows: &[Row],
    codec: Compression,
    producer: Option<ProducerStamp>,
) -> CheckedBatch {
    let mut builder = BatchBuilder::default();
    for row in rows {
        let value = row.value.as_ref().map(String::as_bytes);
        builder.push(row.timestamp, Some(row.key.as_bytes()), value, &[]);
    }
    CheckedBatch::new(builder.build(codec, producer), &Rules::LENIENT).unwrap()
}

/// The batch as a leader would have stored it.
pub(crate) fn placed(batch: &CheckedBatch, base: i64, epoch: i32) -> Vec<u8> {
    let mut header: BatchHeader = *batch.header();
    (header.base_offset, header.leader_epoch) = (offset(base), LeaderEpoch::new(epoch));
    [&header.encode()[..], batch.body()].concat()
}

/// The batch as compaction leaves it when it keeps no record.
pub(crate) fn emptied(batch: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Batch::first(batch).unwrap().retain(usize::MAX, &mut bytes, |_| false).unwrap();
    bytes
}

/// Every batch, read as a follower would.
pub(crate) fn all_batches(log: &Log) -> Vec<Vec<u8>> {
    let Bounds { start: mut next, end, .. } = log.bounds().unwrap();
    let mut batches = Vec::new();
    while next < end {
        let bytes = bytes_of(log.read(next, 700, true, Isolation::Replica).unwrap());
        assert!(!bytes.is_empty(), "a follower would be stuck at {next}");
        for batch in Batch::split(&bytes).map(Result::unwrap) {
            batches.push(batch.bytes().to_vec());
            next = batch.header.next_offset();
        }
    }
    batches
}

/// The bytes of a piece, which must be whole batches.
pub(crate) fn bytes_of(piece: Piece) -> Vec<u8> {
    let mut bytes = Vec::new();
    piece.slice.inspect(|slice| slice.clone().read_into(&mut bytes, usize::MAX).unwrap());
    assert_eq!(Batch::split(&bytes).map(|b| b.unwrap().header.size).sum::<usize>(), bytes.len());
    bytes
}

/// Every committed record, read as a consumer would.
pub(crate) fn read_all(log: &Log) -> Vec<(i64, Row)> {
    let Bounds { start, committed, .. } = log.bounds().unwrap();
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).unwrap();
    let (mut next, mut rows) = (start, Vec::new());
    while next < committed {
        let bytes = bytes_of(log.read(next, 700, true, Isolation::Uncommitted).unwrap());
        assert!(!bytes.is_empty(), "a consumer would be stuck at {next}");
        for batch in Batch::split(&bytes).map(Result::unwrap) {
            batch.verify_checksum().unwrap();
            for record in batch.records(usize::MAX).unwrap().iter().map(Result::unwrap) {
                let (key, value) = (text(record.key.unwrap()), record.value.map(text));
                let row = Row { timestamp: record.timestamp, key, value };
                rows.extend((record.offset >= next).then_some((record.offset.get(), row)));
            }
            next = batch.header.next_offset();
        }
    }
    rows
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(StoreOptions {
            journal_file_bytes: 256 << 10,
            reserve_bytes: 8192,
            ..Default::default()
        })
    }

    pub(crate) fn with(options: StoreOptions) -> Self {
        let disk = SimDisk::new(1);
        let store = Self::open(&disk, options).unwrap();
        Self { disk, store, options, append: APPEND, now_ms: 0 }
    }

    pub(crate) fn open(disk: &SimDisk, options: StoreOptions) -> Result<Store, StorageError> {
        Self::open_at(disk, options, 0)
    }

    fn open_at(disk: &SimDisk, options: StoreOptions, now_ms: i64) -> Result<Store, StorageError> {
        Store::open(Arc::new(disk.clone()), SimDisk::ROOT.into(), options, |_| false, now_ms)
    }

    pub(crate) fn log(&self) -> Arc<Log> {
        alone(&self.store, partition(0, 0))
    }

    pub(crate) fn try_write(&self, log: &Log, rows: &[Row]) -> Result<Appended, AppendError> {
        log.append(&batch(rows, Compression::None, None), &self.append, self.now_ms)
    }

    /// Appends one batch and commits it.
    pub(crate) fn write(&self, rows: &[Row]) -> Appended {
        let appended = self.try_write(&self.log(), rows).unwrap();
        self.store.run_round(|_| {});
        appended
    }

    /// Makes each append start a segment, by moving the clock.
    pub(crate) fn write_segment(&mut self, rows: &[Row]) {
        self.append.segment_ms = 0;
        self.now_ms += 1;
        self.write(rows);
    }

    pub(crate) fn keep_up(&self, upkeep: Upkeep) -> Option<i64> {
        self.log().keep_up(&upkeep, self.now_ms, &AtomicBool::new(false)).unwrap()
    }

    pub(crate) fn checkpoint(&self) {
        self.store.checkpoint(self.now_ms).unwrap();
    }

    pub(crate) fn reopen(&mut self) {
        self.store = Self::open_at(&self.disk, self.options, self.now_ms).unwrap();
    }

    pub(crate) fn power_cut(&mut self) {
        self.disk.sim().power_cut();
        self.reopen();
    }

    pub(crate) fn offsets(&self) -> Vec<i64> {
        read_all(&self.log()).iter().map(|(offset, _)| *offset).collect()
    }

    /// Whether any file has these bytes.
    pub(crate) fn disk_holds(&self, text: &str) -> bool {
        self.disk.sim().holds(text.as_bytes())
    }

    pub(crate) fn files(&self, suffix: &str) -> Vec<std::path::PathBuf> {
        self.disk.sim().files(suffix)
    }
}
