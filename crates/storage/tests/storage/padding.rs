//! A busy segment's file ends in zeros, which nobody may take for records or for damage.

use std::path::Path;
use std::sync::Arc;

use klamm_protocol::Compression;
use klamm_storage::disk::{OsDisk, OsDiskOptions};
use klamm_storage::*;

use crate::rig::*;

const STRIDE: usize = 1000;
const FILE_HEADER: usize = 16;
const BATCH: usize = 70;

fn rig_with(batches: usize, apart_ms: i64) -> Rig {
    // With no journal, the segment alone has to bring the records back.
    let options = StoreOptions { stride_bytes: STRIDE, bulk_bytes: 1, ..Rig::new().options };
    let mut rig = Rig::with(options);
    for _ in 0..batches {
        rig.now_ms += apart_ms;
        rig.write(&[row("k", "v")]);
    }
    rig
}

fn edit<T>(rig: &Rig, edit: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let segment = rig.files(".log").remove(0);
    rig.disk.sim().edit(&segment, edit)
}

#[test]
fn only_a_busy_log_is_padded() {
    assert_eq!(edit(&rig_with(30, 10), |file| file.len()), 3 * STRIDE);
    assert_eq!(edit(&rig_with(30, 100), |file| file.len()), FILE_HEADER + 30 * BATCH);
}

#[test]
fn a_start_takes_padding_for_no_torn_write_and_appends_into_it() {
    let mut rig = rig_with(30, 10);
    rig.power_cut();
    rig.write(&[row("k", "v")]);
    rig.power_cut();
    assert_eq!(rig.offsets(), Vec::from_iter(0..31));
    assert_eq!(edit(&rig, |file| file.len()), 3 * STRIDE);
}

#[test]
fn what_a_torn_write_left_amid_the_padding_is_cut() {
    let mut rig = rig_with(30, 10);
    edit(&rig, |file| file[2900] = 1);
    rig.reopen();
    assert_eq!(rig.offsets(), Vec::from_iter(0..30));
    assert_eq!(edit(&rig, |file| file.len()), FILE_HEADER + 30 * BATCH);
}

#[test]
fn a_batch_whose_padding_does_not_fit_is_taken_back_for_good() {
    let rig = rig_with(28, 10);
    let used = rig.disk.sim().used();
    rig.disk.sim().capacity = used + 2 * BATCH;
    let refusal = rig.try_write(&rig.log(), &[row("k", "v")]);
    assert!(matches!(refusal, Err(AppendError::Storage(StorageError::DiskFull))), "{refusal:?}");
    let segment = rig.files(".log").remove(0);
    assert_eq!(rig.disk.sim().synced_size(&segment), FILE_HEADER + 28 * BATCH);
}

#[test]
fn a_write_that_cannot_be_taken_back_is_not_tried_again() {
    let mut rig = rig_with(28, 10);
    rig.append.admission = Admission::Own;
    let mut sim = rig.disk.sim();
    (sim.capacity, sim.sync_failures_per_1000) = (sim.used() + 2 * BATCH, 1_000);
    drop(sim);
    let refusal = rig.try_write(&rig.log(), &[row("k", "v")]).unwrap_err().to_string();
    assert!(refusal.starts_with("cannot sync"), "{refusal}");
}

#[test]
fn a_synced_batch_that_has_turned_to_zeros_is_damage() {
    let mut rig = rig_with(30, 10);
    edit(&rig, |file| file[FILE_HEADER + 29 * BATCH..].fill(0));
    rig.reopen();
    let refusal = rig.log().bounds().unwrap_err().to_string();
    assert!(refusal.contains("offsets 29 to 29 were synced"), "{refusal}");
    assert_eq!(edit(&rig, |file| file.len()), 3 * STRIDE);
}

#[test]
fn a_reader_of_a_live_file_ends_where_the_batches_did_when_it_began() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(OsDisk::new(folder.path(), OsDiskOptions::default()).unwrap());
    let options = StoreOptions { reserve_bytes: 0, ..Default::default() };
    let store = Store::open(disk, folder.path().into(), options, |_| false, 0).unwrap();
    let (log, batch) =
        (alone(&store, partition(0, 0)), batch(&[row("k", "v")], Compression::None, None));
    let append = |count| (0..count).for_each(|_| _ = log.append(&batch, &APPEND, 0).unwrap());
    let only = |dir: &Path| dir.read_dir().unwrap().next().unwrap().unwrap().path();

    append(1000);
    let segment = only(&only(&folder.path().join("topics")));
    assert_eq!(segment.metadata().unwrap().len(), 128 << 10);
    let mut reader = SegmentReader::open(&segment).unwrap();
    append(1000);

    let read = std::iter::from_fn(|| reader.next_batch(|_, it| Ok(it.header.base_offset.get())));
    assert_eq!(read.collect::<Result<Vec<_>, _>>().unwrap(), Vec::from_iter(0..1000));
}
