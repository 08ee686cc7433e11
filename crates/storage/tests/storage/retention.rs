use klamm_storage::*;

use crate::rig::*;

fn keep(ms: Option<i64>, bytes: Option<u64>) -> Upkeep {
    Upkeep { retention: Retention { ms, bytes }, compaction: None }
}

fn three_segments() -> Rig {
    let mut rig = Rig::new();
    for timestamp in [100, 200, 300] {
        rig.write_segment(&[Row { timestamp, ..row("k", "v") }]);
    }
    rig
}

#[test]
fn a_segment_goes_when_its_newest_record_is_too_old() {
    let mut rig = three_segments();
    rig.now_ms = 1_200;
    assert_eq!(rig.keep_up(keep(Some(1_000), None)), Some(1_201));
    assert_eq!(rig.offsets(), [1, 2]);
}

#[test]
fn size_never_takes_a_log_below_its_limit() {
    let rig = three_segments();
    let each = rig.log().bounds().unwrap().bytes / 3;
    rig.keep_up(keep(None, Some(each + 1)));
    assert_eq!(rig.offsets(), [1, 2]);
    rig.keep_up(keep(None, Some(each)));
    assert_eq!(rig.offsets(), [2]);
}

#[test]
fn a_log_that_has_lost_everything_has_no_file_and_keeps_its_offsets() {
    let mut rig = three_segments();
    rig.now_ms = 9_999;
    assert_eq!(rig.keep_up(keep(Some(1_000), None)), None);
    rig.checkpoint();
    assert_eq!(rig.files(".log").len(), 0);
    rig.power_cut();
    assert_eq!(rig.write(&[row("k", "v")]).base_offset, offset(3));
    assert_eq!(rig.offsets(), [3]);
}

#[test]
fn a_reply_in_flight_keeps_its_segment_for_a_minute() {
    let mut rig = three_segments();
    let piece = rig.log().read(offset(0), 999, true, Isolation::Uncommitted).unwrap();
    rig.log().delete_before(offset(3)).unwrap();
    rig.checkpoint();
    assert_eq!(rig.files(".log").len(), 1);
    assert!(piece.slice.clone().unwrap().read_into(&mut Vec::new(), 999).is_ok());
    rig.now_ms += 60_000;
    rig.checkpoint();
    assert!(rig.files(".log").is_empty() && !rig.store.has_garbage());
}

#[test]
fn deleting_records_stops_at_the_committed_end() {
    let rig = three_segments();
    assert!(matches!(rig.log().delete_before(offset(4)), Err(ReadError::OutOfRange { .. })));
    assert_eq!(rig.log().delete_before(offset(2)).unwrap(), offset(2));
    assert_eq!(rig.log().delete_before(offset(1)).unwrap(), offset(2));
    assert!(matches!(
        rig.log().read(offset(1), 99, true, Isolation::Uncommitted),
        Err(ReadError::OutOfRange { .. })
    ));
}

#[test]
fn a_deleted_topic_leaves_nothing_and_is_not_replayed() {
    let mut rig = three_segments();
    let log = rig.log();
    rig.store.delete_topic(log.id().topic, 0);
    assert!(matches!(rig.store.log(log.id()), Err(StorageError::Deleted)));
    assert!(rig.try_write(&log, &[row("k", "late")]).is_err());
    rig.checkpoint();
    rig.power_cut();
    assert_eq!((rig.store.topics(), rig.files(".log")), (vec![], vec![]));
}

fn until_acked() -> Rig {
    let lifespan = Lifespan { until_acked: true, ..Lifespan::UNLIMITED };
    Rig { append: AppendOptions { lifespan, durability: Durability::Os, ..APPEND }, ..Rig::new() }
}

#[test]
fn a_log_that_is_kept_until_acknowledged_has_segments_that_grow_with_it() {
    let (rig, value) = (until_acked(), "v".repeat(200_000));
    for _ in 0..150 {
        rig.write(&[row("k", &value)]);
    }
    let sizes: Vec<_> = rig.log().oldest_segments(99).iter().map(|it| it.bytes).collect();
    assert!(sizes[0] <= 1 << 20 && sizes.len() < 25, "{sizes:?}");
    assert!(sizes.iter().all(|&bytes| bytes <= 30_000_000 / 8), "{sizes:?}");
}

#[test]
fn shedding_takes_the_batches_before_the_start_out_of_their_segment() {
    let mut rig = until_acked();
    rig.write(&[row("k", "acknowledged")]);
    rig.write(&[row("k", "half"), row("k", "rest")]);
    rig.log().delete_before(offset(2)).unwrap();
    assert!(rig.log().shed().unwrap());
    rig.write(&[row("k", "later")]);
    rig.checkpoint();
    assert!(!rig.disk_holds("acknowledged"));
    rig.power_cut();
    assert_eq!(read_all(&rig.log()), [(2, row("k", "rest")), (3, row("k", "later"))]);
}

#[test]
fn a_large_segment_is_not_copied_to_shed_a_little() {
    let rig = Rig::new();
    rig.write(&[row("k", "acknowledged")]);
    rig.write(&[row("k", &"v".repeat(2 << 20))]);
    let before = rig.files(".log");
    rig.log().delete_before(offset(1)).unwrap();
    assert!(rig.log().shed().unwrap());
    assert_eq!(rig.files(".log"), before);
}
