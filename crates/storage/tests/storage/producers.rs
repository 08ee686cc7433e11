use klamm_protocol::batch::ProducerStamp;
use klamm_protocol::{Compression, ProducerId};
use klamm_storage::*;

use crate::rig::*;

/// Sends two records, and gives their base offset or the refusal.
pub(crate) fn send(
    rig: &Rig,
    id: i64,
    epoch: i16,
    base_sequence: i32,
) -> Result<i64, &'static str> {
    let stamp = ProducerStamp { id: ProducerId::new(id).unwrap(), epoch, base_sequence };
    let batch = batch(&[row("a", "1"), row("b", "2")], Compression::None, Some(stamp));
    match rig.log().append(&batch, &rig.append, rig.now_ms) {
        Ok(appended) => Ok(appended.base_offset.get()),
        Err(AppendError::OutOfOrder { .. }) => Err("out of order"),
        Err(AppendError::StaleProducerEpoch { .. }) => Err("stale epoch"),
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn the_last_five_batches_are_recognised_across_checkpoints_and_power_cuts() {
    let mut rig = Rig::new();
    for sequence in (0..14).step_by(2) {
        assert_eq!(send(&rig, 1, 0, sequence), Ok(sequence.into()));
        rig.store.run_round(|_| {});
        if sequence == 6 {
            rig.checkpoint();
        }
    }
    rig.power_cut();
    assert_eq!(send(&rig, 1, 0, 2), Err("out of order"));
    for sequence in (4..14).step_by(2) {
        assert_eq!(send(&rig, 1, 0, sequence), Ok(sequence.into()));
    }
    assert_eq!(send(&rig, 1, 0, 16), Err("out of order"));
    assert_eq!(rig.log().bounds().unwrap().end, offset(14));
}

#[test]
fn an_earlier_leaders_last_batches_are_recognised_however_many_follow() {
    let mut rig = Rig::new();
    for sequence in (0..60).step_by(2) {
        rig.append.leader_epoch = APPEND.leader_epoch + u32::from(sequence >= 20);
        assert_eq!(send(&rig, 1, 0, sequence), Ok(sequence.into()));
    }
    for sequence in (0..60).step_by(2) {
        let is_known = matches!(sequence, 10..20 | 50..);
        assert_eq!(send(&rig, 1, 0, sequence).ok(), is_known.then_some(sequence.into()));
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old_one() {
    let rig = Rig::new();
    assert_eq!(send(&rig, 1, 3, 0), Ok(0));
    assert_eq!(send(&rig, 1, 4, 2), Err("out of order"));
    assert_eq!(send(&rig, 1, 4, 0), Ok(2));
    assert_eq!(send(&rig, 1, 3, 2), Err("stale epoch"));
}

#[test]
fn sequences_wrap() {
    let rig = Rig::new();
    assert_eq!(send(&rig, 1, 0, i32::MAX), Ok(0));
    assert_eq!(send(&rig, 1, 0, 1), Ok(2));
    assert_eq!(send(&rig, 1, 0, i32::MAX), Ok(0));
}

#[test]
fn a_forgotten_producer_may_go_on_anywhere() {
    let mut rig = Rig::new();
    assert_eq!(send(&rig, 1, 0, 0), Ok(0));
    rig.store.run_round(|_| {});
    assert_eq!(rig.keep_up(Upkeep::default()), Some(rig.options.producer_expiry_ms + 1));
    rig.now_ms += rig.options.producer_expiry_ms;
    assert_eq!(send(&rig, 1, 0, 50), Err("out of order"));
    rig.now_ms += 1;
    assert_eq!(send(&rig, 1, 0, 50), Ok(2));
}

#[test]
fn invented_producer_ids_push_out_only_the_longest_silent() {
    let mut rig = Rig::new();
    rig.append.durability = Durability::Os;
    (0..=50_000).for_each(|id| assert_eq!(send(&rig, id, 0, 0), Ok(2 * id)));
    assert_eq!(send(&rig, 49_000, 0, 0), Ok(98_000));
    assert_eq!(send(&rig, 0, 0, 0), Ok(100_002));
}
