//! Segments, indexes, the journal and the manifest: damage gives an error, never a panic or a hang.

#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use klamm_protocol::batch::{BatchBuilder, CheckedBatch, ProducerStamp, Rules};
use klamm_protocol::{Compression, LeaderEpoch, Offset, PartitionId, ProducerId};
use klamm_storage::disk::{OsDisk, OsDiskOptions};
use klamm_storage::*;

const BATCHES: u32 = 30;

fn open(root: &Path) -> Result<Store, StorageError> {
    let disk = OsDisk::new(root, OsDiskOptions { portable: false, skip_syncs: true }).unwrap();
    let options =
        StoreOptions { journal_file_bytes: 1_000, reserve_bytes: 0, ..Default::default() };
    Store::open(Arc::new(disk), root.into(), options, |_| false, 0)
}

fn partition() -> PartitionId {
    PartitionId { topic: "AAAAAAAAAAAAAAAAAAAAAg".parse().unwrap(), index: 0 }
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// A store as a crash left it: with an index, checkpoints, and a journal to replay.
static FILES: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path()).unwrap();
    for number in 0..BATCHES {
        let mut builder = BatchBuilder::default();
        let value = vec![0; if number == 2 { 270_000 } else { 9 }];
        builder.push(number.into(), Some(&[number as u8 % 3]), Some(&value), &[]);
        let stamp = ProducerStamp { id: ProducerId::ZERO, epoch: 0, base_sequence: number as i32 };
        let batch =
            CheckedBatch::new(builder.build(Compression::None, Some(stamp)), &Rules::LENIENT);
        let options = AppendOptions {
            leader_epoch: LeaderEpoch::ZERO,
            durability: Durability::Sync,
            segment_bytes: 1 << 20,
            segment_ms: 7,
            index_interval_bytes: 0,
            admission: klamm_storage::Admission::Client,
            lifespan: Lifespan { ttl_ms: Some(50), ..Lifespan::UNLIMITED },
        };
        store.log(partition()).unwrap().append(&batch.unwrap(), &options, number.into()).unwrap();
        store.run_round(|_| {});
        if matches!(number, 9 | 18) {
            store.checkpoint(0).unwrap();
        }
    }
    let read = |path: PathBuf| (path.strip_prefix(&root).unwrap().into(), fs::read(path).unwrap());
    files_in(root.path()).into_iter().map(read).collect()
});

libfuzzer_sys::fuzz_target!(|edits: Vec<(u8, i16, Option<u8>)>| {
    let (root, mut files) = (tempfile::tempdir().unwrap(), FILES.clone());
    for (which, place, byte) in edits {
        let bytes = &mut files[usize::from(which) % FILES.len()].1;
        let at = isize::from(place).rem_euclid(bytes.len() as isize + 1) as usize;
        match byte {
            Some(byte) if at < bytes.len() => bytes[at] = byte,
            Some(byte) => bytes.push(byte),
            None => bytes.truncate(at),
        }
    }
    for (name, bytes) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        if let Ok(mut reader) = SegmentReader::open(&path) {
            while reader.next_batch(|_, _| Ok(())).is_some() {}
        }
    }

    let Ok(store) = open(root.path()) else { return };
    let log = store.log(partition()).unwrap();
    log.limit_commits(Offset::MAX);
    for number in (0..BATCHES).step_by(3) {
        drop(log.read(Offset::ZERO + number, 200, true, klamm_storage::Isolation::Committed));
        drop(log.first_record(Offset::ZERO, number.into()));
    }
    let compaction = Compaction {
        min_dirty_ratio: 0.0,
        min_lag_ms: 0,
        max_lag_ms: 0,
        tombstone_ms: 0,
        segment_bytes: 1 << 20,
        key_map_bytes: 1 << 20,
    };
    let upkeep = Upkeep { compaction: Some(compaction), ..Upkeep::default() };
    drop(log.keep_up(&upkeep, 99, &AtomicBool::new(false)));
    store.close(99).unwrap();
});
