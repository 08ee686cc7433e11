use klamm_storage::*;

use crate::rig::*;

fn syncs_of_a_round(rig: &Rig, sizes: &[usize]) -> u32 {
    for (&size, index) in sizes.iter().zip(0..) {
        let log = alone(&rig.store, partition(0, index));
        rig.try_write(&log, &[row("k", &"v".repeat(size))]).unwrap();
    }
    rig.disk.sim().syncs = 0;
    let mut settled = 0;
    rig.store.run_round(|_| settled += 1);
    assert_eq!(settled, sizes.len());
    rig.disk.sim().syncs
}

#[test]
fn a_round_takes_one_sync_for_all_small_appends_and_two_more_at_most() {
    let rig = Rig::with(StoreOptions {
        bulk_bytes: 5_000,
        journal_file_bytes: 1 << 20,
        ..Rig::new().options
    });
    syncs_of_a_round(&rig, &[1; 500]);
    rig.checkpoint();
    assert_eq!(syncs_of_a_round(&rig, &[1; 500]), 1);
    assert_eq!(syncs_of_a_round(&rig, &[9_000]), 1);
    assert_eq!(syncs_of_a_round(&rig, &[9_000; 20]), 3);
}

#[test]
fn the_journal_is_recycled() {
    let rig = Rig::with(StoreOptions { journal_file_bytes: 1_000, ..Rig::new().options });
    for round in 0..200 {
        rig.write(&[row("k", "v")]);
        if round % 10 == 0 {
            rig.checkpoint();
        }
    }
    let files = klamm_storage::disk::Disk::list(&rig.disk, "/data/journal".as_ref()).unwrap();
    assert!(files.len() <= 3, "{files:?}");
}

#[test]
fn a_failed_sync_is_never_retried_into_a_success() {
    let mut rig = Rig::new();
    rig.write(&[row("k", "safe")]);
    rig.try_write(&rig.log(), &[row("k", "doomed")]).unwrap();
    rig.disk.sim().sync_failures_per_1000 = 1_000;
    rig.store.run_round(|_| {});
    rig.disk.sim().sync_failures_per_1000 = 0;
    rig.store.run_round(|_| {});
    rig.checkpoint();
    assert!(rig.log().bounds().unwrap_err().to_string().starts_with("cannot sync /data/topics/"));
    assert!(rig.try_write(&rig.log(), &[row("k", "refused")]).is_err());

    rig.power_cut();
    assert_eq!(read_all(&rig.log())[0], (0, row("k", "safe")));
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_deletions_and_recovers() {
    let mut rig = Rig::new();
    rig.append.segment_bytes = 5_000;
    rig.write(&[row("k", "first")]);
    let used = rig.disk.sim().used();
    rig.disk.sim().capacity = used + 50_000;
    let large = [row("k", &"v".repeat(1_000))];
    let refusal = (0..100).find_map(|_| rig.try_write(&rig.log(), &large).err());
    assert!(matches!(refusal, Some(AppendError::Storage(StorageError::DiskFull))));
    rig.store.run_round(|_| {});
    rig.now_ms += 1_000;
    assert!(rig.try_write(&rig.log(), &[row("k", "tiny")]).is_err());

    rig.append.admission = Admission::Own;
    let end = rig.write(&[row("group", "commit")]).next_offset;
    rig.append.admission = Admission::Client;
    assert_eq!(rig.offsets().len() as i64, end.get());
    rig.log().delete_before(end).unwrap();
    rig.checkpoint();

    rig.now_ms += 1_000;
    assert_eq!(rig.write(&large).base_offset, end);
}
