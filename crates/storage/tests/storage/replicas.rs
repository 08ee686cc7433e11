//! Copying, the limit on commits, and cuts. `crashes/replica.rs` mixes them with crashes.

use std::sync::Arc;

use klamm_protocol::batch::{Marker, ProducerStamp, Verdict};
use klamm_protocol::{Compression, LeaderEpoch, Offset, ProducerId};
use klamm_storage::*;

use crate::rig::*;

/// Two records, at `base`.
fn pair(base: i64, epoch: i32, value: &str) -> Vec<u8> {
    let stamp = ProducerStamp { id: ProducerId::ZERO, epoch: 0, base_sequence: base as i32 };
    let rows = [row("a", value), row("b", value)];
    placed(&batch(&rows, Compression::None, Some(stamp)), base, epoch)
}

fn follower(rig: &Rig) -> Arc<Log> {
    rig.store.log(partition(0, 0)).unwrap()
}

fn copy(rig: &Rig, batches: &[Vec<u8>]) -> Result<(), AppendError> {
    follower(rig).copy(&batches.concat().into(), &[], &rig.append, rig.now_ms)
}

fn cut(rig: &Rig, cut: Cut) {
    rig.store.cut(&[(follower(rig), cut)], rig.now_ms).remove(0).unwrap();
}

fn marks(rig: &Rig) -> [i64; 3] {
    let Bounds { committed, durable, end, .. } = follower(rig).bounds().unwrap();
    [committed, durable, end].map(Offset::get)
}

#[test]
fn the_high_watermark_waits_for_the_disk_and_the_limit_and_is_recorded() {
    let mut rig = Rig::new();
    copy(&rig, &[pair(0, 1, "v"), pair(2, 1, "v"), pair(4, 3, "v")]).unwrap();
    follower(&rig).limit_commits(offset(2));
    assert_eq!(marks(&rig), [0, 0, 6]);
    rig.store.run_round(|_| {});
    follower(&rig).limit_commits(Offset::ZERO);
    assert_eq!(marks(&rig), [2, 6, 6]);
    assert_eq!((read_all(&follower(&rig)).len(), all_batches(&follower(&rig)).len()), (2, 3));

    rig.checkpoint();
    follower(&rig).limit_commits(offset(4));
    rig.checkpoint();
    follower(&rig).limit_commits(offset(6));
    rig.power_cut();
    assert_eq!(marks(&rig), [4, 6, 6]);
    assert_eq!(follower(&rig).last_epoch().unwrap(), LeaderEpoch::new(3));
}

#[test]
fn a_log_that_was_never_written_costs_no_sync() {
    let rig = Rig::new();
    rig.disk.sim().syncs = 0;
    follower(&rig).limit_commits(Offset::MAX);
    copy(&rig, &[]).unwrap();
    cut(&rig, Cut::From(Offset::ZERO));
    cut(&rig, Cut::RestartAt(Offset::ZERO));
    rig.checkpoint();
    assert_eq!(rig.disk.sim().syncs, 0);
    assert_eq!(follower(&rig).last_epoch().unwrap(), None);
}

#[test]
fn a_run_with_a_misfit_is_refused_whole() {
    let rig = Rig::new();
    copy(&rig, &[pair(0, 0, "v")]).unwrap();
    let mut corrupt = pair(4, 0, "v");
    corrupt[70] ^= 1;
    for (misfit, cause) in [
        (pair(3, 0, "v"), "offsets 3 to 4, and the log has reached 4"),
        (corrupt, "checksum"),
        (pair(4, 0, "v")[..70].to_vec(), "cut short"),
    ] {
        let refusal = copy(&rig, &[pair(2, 0, "v"), misfit]).unwrap_err();
        assert!(matches!(&refusal, AppendError::Misfit(why) if why.contains(cause)), "{refusal}");
        assert_eq!(marks(&rig), [0, 0, 2]);
    }
}

#[test]
fn a_gap_survives_a_kill_and_a_damaged_base_offset_does_not_pass_for_one() {
    let mut rig = Rig::with(StoreOptions { bulk_bytes: 1, ..Rig::new().options });
    cut(&rig, Cut::RestartAt(offset(11)));
    let batches = [pair(10, 0, "v"), emptied(&pair(20, 0, "v")), pair(22, 0, "v")];
    copy(&rig, &batches).unwrap();
    rig.store.run_round(|_| {});
    let (segment, last) = (rig.files(".log").remove(0), 16 + batches[..2].concat().len());
    let flip = |rig: &Rig| rig.disk.sim().edit(&segment, |bytes| bytes[last + 7] ^= 0x40);
    flip(&rig);
    rig.reopen();
    let refusal = follower(&rig).bounds().unwrap_err().to_string();
    assert!(refusal.contains("offset 86 stands where 22 belongs"), "{refusal}");
    flip(&rig);
    rig.reopen();
    assert_eq!(all_batches(&follower(&rig)), batches);
}

#[test]
fn an_emptied_marker_opens_no_transaction_and_still_fences() {
    let rig = Rig::new();
    let marker = Marker {
        producer: ProducerId::ZERO,
        epoch: 5,
        verdict: Verdict::Abort,
        coordinator_epoch: 0,
    };
    copy(&rig, &[emptied(&placed(&marker.to_batch(0), 0, 0))]).unwrap();
    rig.store.run_round(|_| {});
    assert_eq!(rig.log().bounds().unwrap().stable, offset(1));
    rig.log().check_marker(&marker).unwrap();
    let stale = rig.log().check_marker(&Marker { epoch: 4, ..marker });
    assert!(matches!(stale, Err(AppendError::StaleProducerEpoch { current: 5, .. })));
}

#[test]
fn cuts_above_the_high_watermark_share_one_sync_and_read_little() {
    let rig = Rig::new();
    let options = AppendOptions { durability: Durability::Os, ..APPEND };
    let batches: Vec<_> = (0..500).map(|n| pair(2 * n, 0, &"v".repeat(200))).collect();
    let cuts = (0..50).map(|index| {
        let log = rig.store.log(partition(0, index)).unwrap();
        log.copy(&batches.concat().into(), &[], &options, 0).unwrap();
        log.limit_commits(offset(900));
        (log, Cut::From(offset(951)))
    });
    let cuts: Vec<_> = cuts.collect();
    rig.disk.sim().syncs = 0;
    assert!(rig.store.cut(&cuts, 0).iter().all(Result::is_ok));
    assert_eq!(rig.disk.sim().syncs, 1);
    assert!(rig.disk.sim().bytes_read < 50 * 20_000);
    assert_eq!(all_batches(&follower(&rig)), batches[..475]);
    assert_eq!(follower(&rig).producers().unwrap()[0].last_sequence, Some(949));
}

#[test]
fn a_cut_past_what_can_be_undone_reads_the_producers_back() {
    let rig = Rig::new();
    copy(&rig, &(0..9_000).map(|n| pair(2 * n, 0, "v")).collect::<Vec<_>>()).unwrap();
    cut(&rig, Cut::From(offset(10)));
    assert_eq!(follower(&rig).producers().unwrap()[0].last_sequence, Some(9));
    rig.store.run_round(|_| {});
    assert_eq!(marks(&rig), [0, 10, 10]);
}

#[test]
fn a_damaged_base_offset_does_not_decide_where_a_cut_falls() {
    for (damaged, base) in [(1, 6), (3, 0)] {
        let rig = Rig::new();
        copy(&rig, &[0, 2, 4, 6, 8, 10].map(|base| pair(base, 0, "v"))).unwrap();
        let (segment, at) = (rig.files(".log").remove(0), 16 + damaged * pair(0, 0, "v").len());
        rig.disk.sim().edit(&segment, |bytes| bytes[at + 7] = base);
        let outcome = rig.store.cut(&[(follower(&rig), Cut::From(offset(7)))], 0);
        assert!(matches!(outcome[..], [Err(StorageError::Damaged { .. })]), "{outcome:?}");
        assert_eq!(marks(&rig), [0, 0, 12]);
    }
}

#[test]
fn a_cut_during_a_round_leaves_the_rest_durable_and_no_more() {
    let rig = Rig::new();
    copy(&rig, &[pair(0, 0, "old"), pair(2, 0, "old"), pair(4, 0, "old")]).unwrap();
    let Rig { store, disk, .. } = rig;
    let store = Arc::new(store);
    let (log, other_store, other_disk) =
        (alone(&store, partition(0, 0)), Arc::clone(&store), disk.clone());
    disk.sim().meanwhile = Some(Arc::new(move |_| {
        let hook = other_disk.sim().meanwhile.take();
        let log = other_store.log(partition(0, 0)).unwrap();
        other_store.cut(&[(Arc::clone(&log), Cut::From(offset(2)))], 0).remove(0).unwrap();
        log.copy(&pair(2, 1, "new").into(), &[], &APPEND, 0).unwrap();
        drop(hook);
    }));
    store.run_round(|_| {});
    assert_eq!(log.bounds().unwrap().durable, offset(2));
    store.run_round(|_| {});
    assert_eq!(log.bounds().unwrap().durable, offset(4));
}

#[test]
fn cut_bytes_leave_the_file_after_a_minute_at_shutdown_or_at_the_next_start() {
    let endings: [fn(&mut Rig); 3] = [
        |rig| rig.store.checkpoint(60_000).unwrap(),
        |rig| rig.store.close(0).unwrap(),
        Rig::power_cut,
    ];
    for ending in endings {
        let mut rig = Rig::new();
        let old = [pair(0, 0, "old"), pair(2, 0, "old")];
        copy(&rig, &old).unwrap();
        let piece = follower(&rig).read(Offset::ZERO, 999, true, Isolation::Replica).unwrap();
        let segment = rig.files(".log").remove(0);
        cut(&rig, Cut::From(offset(3)));
        copy(&rig, &[pair(2, 1, "new")]).unwrap();
        rig.checkpoint();
        assert_eq!(bytes_of(piece), old.concat());
        ending(&mut rig);
        assert_eq!(rig.disk.sim().edit(&segment, |bytes| bytes.len()), 16 + old[0].len());
        assert_eq!(all_batches(&follower(&rig)), [pair(0, 0, "old"), pair(2, 1, "new")]);
    }
}

#[test]
fn a_restart_brings_a_damaged_log_back_and_its_files_go() {
    let mut rig = Rig::with(StoreOptions { bulk_bytes: 1, ..Rig::new().options });
    rig.write(&[row("k", "v")]);
    let segment = rig.files(".log").remove(0);
    rig.disk.sim().edit(&segment, |bytes| bytes[80] ^= 1);
    rig.reopen();
    assert_eq!(rig.store.offline_logs(), [partition(0, 0)]);
    assert!(rig.store.cut(&[(follower(&rig), Cut::From(Offset::ZERO))], 0)[0].is_err());

    cut(&rig, Cut::RestartAt(Offset::ZERO));
    assert_eq!(rig.store.offline_logs(), []);
    rig.checkpoint();
    assert_eq!(rig.files(".log").len(), 0);
    copy(&rig, &[pair(0, 4, "again")]).unwrap();
    rig.store.run_round(|_| {});
    rig.power_cut();
    assert_eq!(all_batches(&follower(&rig)), [pair(0, 4, "again")]);
}

#[test]
fn a_deleted_topic_is_neither_cut_nor_listed_as_offline() {
    let rig = Rig::new();
    let log = follower(&rig);
    copy(&rig, &[pair(0, 0, "v")]).unwrap();
    rig.disk.sim().sync_failures_per_1000 = 1_000;
    rig.store.run_round(|_| {});
    assert_eq!(rig.store.offline_logs(), [log.id()]);
    rig.store.delete_topic(log.id().topic, 0);
    assert_eq!(rig.store.offline_logs(), []);
    let outcome = rig.store.cut(&[(log, Cut::RestartAt(offset(5)))], 0);
    assert!(matches!(outcome[..], [Err(StorageError::Deleted)]));
}
