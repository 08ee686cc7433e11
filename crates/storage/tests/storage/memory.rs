use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use klamm_protocol::{Compression, LeaderEpoch, Offset};
use klamm_storage::*;

use crate::rig::*;

const RING_BYTES: u64 = 80_000;

fn rig() -> Rig {
    let lifespan = Lifespan { ring_bytes: Some(RING_BYTES), ttl_ms: Some(1), until_acked: false };
    Rig { append: AppendOptions { lifespan, ..APPEND }, ..Rig::new() }
}

/// A leader with no followers.
fn ring(rig: &Rig, index: i32) -> Arc<Log> {
    let log = rig.store.memory_log(partition(0, index)).unwrap();
    log.limit_commits(Offset::MAX);
    log.skip_lost_records(LeaderEpoch::ZERO, 0).unwrap();
    log
}

/// Each batch takes a little over 1,000 bytes.
fn fill(rig: &Rig, log: &Log, batches: usize) -> Result<(), AppendError> {
    let rows = [row("k", &"in memory ".repeat(100))];
    (0..batches).try_for_each(|_| rig.try_write(log, &rows).map(drop))
}

fn offsets(log: &Log) -> Vec<i64> {
    read_all(log).iter().map(|(offset, _)| *offset).collect()
}

#[test]
fn a_ring_keeps_its_newest_records_and_writes_once_to_the_disk() {
    let rig = rig();
    let (log, syncs) = (ring(&rig, 0), rig.disk.sim().syncs);
    fill(&rig, &log, 500).unwrap();
    log.sync().unwrap();
    rig.store.run_round(|_| {});
    rig.checkpoint();

    let bounds = log.bounds().unwrap();
    assert!((RING_BYTES * 7 / 8..=RING_BYTES).contains(&bounds.bytes), "{bounds:?}");
    assert_eq!(offsets(&log), (bounds.start.get()..500).collect::<Vec<_>>());
    assert_eq!(rig.disk.sim().syncs, syncs + 1);
    assert!(!rig.disk_holds("in memory"));
}

#[test]
fn a_ring_refuses_what_would_push_out_uncommitted_records_or_can_never_fit() {
    let rig = rig();
    let log = ring(&rig, 0);
    log.limit_commits(Offset::ZERO);
    assert!(matches!(fill(&rig, &log, 500), Err(AppendError::MemoryFull)));
    assert_eq!(log.bounds().unwrap().start, offset(0));
    log.limit_commits(Offset::MAX);
    fill(&rig, &log, 500).unwrap();

    let refusal = rig.try_write(&log, &[row("k", &"v".repeat(RING_BYTES as usize))]).unwrap_err();
    assert!(refusal.to_string().contains("klamm.memory.bytes=80000"), "{refusal}");
    assert!(log.bounds().unwrap().bytes > 0);
}

#[test]
fn the_largest_ring_pays_for_the_limit_of_all() {
    let rig = rig();
    let [small, large] = [0, 1].map(|index| ring(&rig, index));
    fill(&rig, &small, 10).unwrap();
    fill(&rig, &large, 70).unwrap();
    let bytes = |log: &Log| log.bounds().unwrap().bytes;

    rig.store.make_room(5_000, 50_000).unwrap();
    assert_eq!(offsets(&small).len(), 10);
    assert_eq!(rig.store.memory_bytes(), bytes(&small) + bytes(&large));
    assert!((35_000..=45_000).contains(&rig.store.memory_bytes()));

    large.limit_commits(Offset::ZERO);
    fill(&rig, &large, 50).unwrap();
    assert!(matches!(rig.store.make_room(1, 50_000), Err(AppendError::MemoryFull)));
    rig.store.delete_topic(small.id().topic, 0);
    assert_eq!(rig.store.memory_bytes(), 0);
}

#[test]
fn no_offset_comes_again_wherever_the_power_is_cut() {
    for seed in 0..50 {
        let (mut rig, mut rng, mut highest) = (rig(), fastrand::Rng::with_seed(seed), offset(0));
        for _ in 0..6 {
            let log = ring(&rig, 0);
            assert!(log.bounds().unwrap().start >= highest, "seed {seed}");
            rig.disk.sim().dies_in = Some(rng.u32(1..12));
            rig.disk.sim().sync_failures_per_1000 = 200;
            for _ in 0..10 {
                // A follower's log jumps, which here gets it past a block of offsets.
                let far = log.bounds().map_or(highest, |it| it.end) + rng.u32(..2_000_000);
                let copy = placed(&batch(&[row("k", "v")], Compression::None, None), far.get(), 0);
                match rng.u32(..4) {
                    0 => drop(rig.store.cut(&[(Arc::clone(&log), Cut::RestartAt(far))], 0)),
                    1 => drop(log.copy(&copy.into(), &[], &rig.append, 0)),
                    2 => drop(rig.store.checkpoint(0)),
                    _ => drop(fill(&rig, &log, 1)),
                }
                highest = log.bounds().map_or(highest, |bounds| bounds.end);
            }
            let mut sim = rig.disk.sim();
            (sim.dies_in, sim.sync_failures_per_1000) = (None, 0);
            drop(sim);
            rig.power_cut();
        }
    }
}

#[test]
fn a_restarted_follower_is_refilled_and_skips_ahead_only_if_it_leads_before_that() {
    for is_refilled in [true, false] {
        let mut rig = rig();
        fill(&rig, &ring(&rig, 0), 3).unwrap();
        let batches = all_batches(&ring(&rig, 0));
        rig.power_cut();
        let log = rig.store.existing_log(partition(0, 0)).unwrap();
        assert!(log.has_lost_records() && log.bounds().unwrap() == Bounds::default());

        log.copy(&batches[..2].concat().into(), &[], &rig.append, 0).unwrap();
        if is_refilled {
            log.note_refilled();
        }
        fill(&rig, &ring(&rig, 0), 1).unwrap();
        assert_eq!(offsets(&log), [0, 1, if is_refilled { 2 } else { 1 + (1 << 20) }]);
    }
}

#[test]
fn a_ring_is_compacted_and_cut_with_no_file() {
    let rig = rig();
    let log = ring(&rig, 0);
    fill(&rig, &log, 20).unwrap();
    let upkeep = Upkeep { compaction: Some(COMPACTION), ..Upkeep::default() };
    log.keep_up(&upkeep, 0, &AtomicBool::new(false)).unwrap();
    rig.store.cut(&[(Arc::clone(&log), Cut::From(offset(19)))], 0).remove(0).unwrap();
    rig.checkpoint();
    assert_eq!(offsets(&log), [17, 18]);
    assert_eq!(rig.store.memory_bytes(), log.bounds().unwrap().bytes);
    assert!(!rig.disk_holds("in memory"));
}

#[test]
fn a_deleted_topic_leaves_no_reservation() {
    let mut rig = rig();
    fill(&rig, &ring(&rig, 0), 1).unwrap();
    rig.store.delete_topic(partition(0, 0).topic, 0);
    rig.checkpoint();
    rig.power_cut();
    assert_eq!(rig.store.topics(), []);
}
