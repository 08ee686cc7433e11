use klamm_protocol::Compression;
use klamm_protocol::batch::{BatchBuilder, CheckedBatch, Rules};
use klamm_storage::*;

use crate::rig::*;

const TTL_MS: i64 = 8_000;

fn mortal() -> Rig {
    let lifespan = Lifespan { ttl_ms: Some(TTL_MS), ..Lifespan::UNLIMITED };
    Rig { append: AppendOptions { lifespan, ..APPEND }, ..Rig::new() }
}

fn write_at(rig: &mut Rig, now_ms: i64, value: &str) {
    rig.now_ms = now_ms;
    rig.write(&[Row { timestamp: i64::MAX - now_ms, ..row("k", value) }]);
}

fn delayed_until(due_ms: i64) -> CheckedBatch {
    let mut builder = BatchBuilder::default();
    builder.push(0, None, None, &[(b"klamm-deliver-at", Some(due_ms.to_string().as_bytes()))]);
    CheckedBatch::new(builder.build(Compression::Gzip, None), &Rules::LENIENT).unwrap()
}

fn expire(rig: &Rig, now_ms: i64) -> (u64, Option<i64>) {
    let expired = rig.log().expire(TTL_MS, now_ms).unwrap();
    (expired.offsets, expired.next_ms)
}

#[test]
fn a_record_dies_on_time_and_goes_with_the_last_of_its_segment() {
    let mut rig = mortal();
    for now_ms in [1_000, 1_500, 3_000] {
        write_at(&mut rig, now_ms, "v");
    }
    let first_alive = |now_ms| rig.log().first_alive(TTL_MS, now_ms).unwrap().get();
    assert_eq!([8_999, 9_000, 9_500, 11_000].map(first_alive), [0, 1, 2, 3]);

    assert_eq!(expire(&rig, 9_499), (0, Some(9_500)));
    assert_eq!(expire(&rig, 9_500), (2, Some(11_000)));
    assert_eq!(rig.offsets(), [2]);
    assert_eq!(expire(&rig, 11_000), (1, None));
}

#[test]
fn what_is_not_committed_neither_dies_nor_goes() {
    let rig = mortal();
    rig.try_write(&rig.log(), &[row("k", "v")]).unwrap();
    assert_eq!(rig.log().first_alive(TTL_MS, 99_000).unwrap(), offset(0));
    assert_eq!(expire(&rig, 99_000), (0, Some(TTL_MS)));
}

#[test]
fn a_delayed_record_keeps_its_segment_however_it_came_into_the_log() {
    let appended = || {
        let rig = mortal();
        rig.log().append(&delayed_until(50_000), &rig.append, 0).unwrap();
        rig.write(&[row("k", "v")]);
        rig
    };
    let (mut recovered, mut checkpointed, copied) = (appended(), appended(), mortal());
    recovered.power_cut();
    checkpointed.checkpoint();
    checkpointed.power_cut();
    copied.log().copy(&all_batches(&appended().log()).concat().into(), &[], &APPEND, 0).unwrap();
    copied.store.run_round(|_| {});

    for rig in [appended(), recovered, checkpointed, copied] {
        assert_eq!(rig.log().first_alive(TTL_MS, 57_999).unwrap(), offset(2));
        assert_eq!(expire(&rig, 57_999), (0, Some(58_000)));
        assert_eq!(expire(&rig, 58_000), (2, None));
    }
}

#[test]
fn a_log_that_a_delay_holds_up_has_few_segments() {
    let mut rig = mortal();
    (0..3_000).for_each(|step| write_at(&mut rig, step * 1_001, "v"));
    assert!((30..70).contains(&rig.files(".log").len()), "{}", rig.files(".log").len());
}

#[test]
fn a_scrub_takes_dead_records_out_of_the_journal_and_loses_no_other() {
    let mut rig = mortal();
    write_at(&mut rig, 0, "dead record");
    write_at(&mut rig, 5_000, "live record");
    expire(&rig, 9_000);
    rig.checkpoint();
    assert!(rig.disk_holds("dead record"));

    rig.store.scrub_journal();
    rig.checkpoint();
    assert!(!rig.disk_holds("dead record"));
    write_at(&mut rig, 9_000, "later record");
    rig.power_cut();
    assert_eq!(rig.offsets(), [1, 2]);
}
