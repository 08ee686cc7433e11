use bytes::Bytes;
use klamm_protocol::batch::{Batch, Marker, Origin, ProducerStamp, Verdict};
use klamm_protocol::{Compression, LeaderEpoch, Offset, ProducerId};
use klamm_storage::*;

use crate::producers::send;
use crate::rig::*;

fn east() -> Origin {
    Origin::named(b"east")
}

/// Appends the source's record at this offset.
fn merge(rig: &Rig, source_offset: i64) {
    let theirs = placed(&batch(&[row("key", "theirs")], Compression::None, None), source_offset, 0);
    let ours = east().adopt(&Batch::first(&theirs).unwrap(), Offset::ZERO, "east", usize::MAX);
    let options = AppendOptions { admission: Admission::Link, ..rig.append };
    rig.log().append(&ours.unwrap().unwrap(), &options, rig.now_ms).unwrap();
}

fn position(log: &Log) -> Option<i64> {
    log.position(east()).unwrap().map(Offset::get)
}

fn epoch(raw: i32) -> LeaderEpoch {
    LeaderEpoch::new(raw).unwrap()
}

#[test]
fn a_links_position_is_lost_exactly_when_its_records_are() {
    let mut rig = Rig::new();
    merge(&rig, 40);
    rig.checkpoint();
    merge(&rig, (3 << 31) + 5);
    rig.store.run_round(|_| {});
    merge(&rig, 4 << 31);
    rig.power_cut();
    assert_eq!((rig.offsets(), position(&rig.log())), (vec![0, 1], Some((3 << 31) + 6)));

    rig.store.cut(&[(rig.log(), Cut::From(offset(1)))], 0).remove(0).unwrap();
    assert_eq!(position(&rig.log()), Some(41));
    assert_eq!(rig.log().producers().unwrap(), []);
}

#[test]
fn a_links_position_outlasts_compaction_silence_and_retention_and_reaches_a_new_follower() {
    let mut rig = Rig::new();
    merge(&rig, 40);
    rig.write_segment(&[row("key", "ours")]);
    rig.write_segment(&[row("other", "ours")]);
    rig.now_ms += 1_000 * rig.options.producer_expiry_ms;
    rig.keep_up(Upkeep { compaction: Some(COMPACTION), ..Upkeep::default() });
    assert_eq!((rig.offsets(), position(&rig.log())), (vec![1, 2], Some(41)));

    let follower = alone(&rig.store, partition(0, 1));
    let batches = Bytes::from(all_batches(&rig.log()).concat());
    follower.copy(&batches, &[], &rig.append, rig.now_ms).unwrap();
    assert_eq!(position(&follower), Some(41));

    rig.log().delete_before(offset(3)).unwrap();
    rig.checkpoint();
    rig.power_cut();
    assert_eq!(position(&rig.log()), Some(41));
}

/// A mirror, in epoch 1, of producer 1's batch and a marker of producer 2.
fn mirror() -> Rig {
    let mut rig = Rig::new();
    rig.append.leader_epoch = epoch(1);
    assert_eq!(send(&rig, 1, 0, 0), Ok(0));
    rig.log().append_marker(marker(9, 50), &rig.append, 0).unwrap();
    rig.store.run_round(|_| {});
    rig
}

fn marker(epoch: i16, coordinator_epoch: i32) -> Marker {
    Marker {
        producer: ProducerId::new(2).unwrap(),
        epoch,
        verdict: Verdict::Commit,
        coordinator_epoch,
    }
}

#[test]
fn the_producers_of_a_mirrors_source_are_forgotten_and_its_own_are_not() {
    let mut rig = mirror();
    assert_eq!((send(&rig, 1, 0, 0), send(&rig, 2, 0, 0)), (Ok(0), Err("stale epoch")));

    rig.append.leader_epoch = epoch(3);
    rig.log().disown_producers(epoch(3), epoch(3)).unwrap();
    assert_eq!((send(&rig, 1, 0, 0), send(&rig, 2, 0, 0)), (Ok(3), Ok(5)));
    rig.store.run_round(|_| {});
    rig.log().delete_before(offset(7)).unwrap();

    rig.power_cut();
    rig.log().disown_producers(epoch(3), epoch(4)).unwrap();
    assert_eq!((send(&rig, 1, 0, 0), send(&rig, 2, 0, 0)), (Ok(3), Ok(5)));
}

#[test]
fn a_follower_that_takes_over_keeps_nothing_of_a_namesake_at_the_source() {
    let rig = mirror();
    let stamp = ProducerStamp { id: ProducerId::new(2).unwrap(), epoch: 0, base_sequence: 0 };
    let own = placed(&batch(&[row("a", "1"), row("b", "2")], Compression::None, Some(stamp)), 3, 3);
    rig.log().copy(&own.into(), &[], &rig.append, 0).unwrap();
    assert!(rig.log().check_marker(&marker(0, 0)).is_err());

    rig.log().disown_producers(epoch(3), epoch(4)).unwrap();
    rig.log().check_marker(&marker(0, 0)).unwrap();
    assert_eq!(send(&rig, 2, 0, 0), Ok(3));
}
