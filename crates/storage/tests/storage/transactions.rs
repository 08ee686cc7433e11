use std::collections::{BTreeMap, HashSet};

use klamm_protocol::batch::{
    Batch, BatchBuilder, CheckedBatch, Marker, ProducerStamp, Rules, Verdict,
};
use klamm_protocol::{Compression, ProducerId};
use klamm_storage::*;

use crate::rig::*;

type Seen = Vec<(i64, String)>;

fn id(producer: i64) -> ProducerId {
    ProducerId::new(producer).unwrap()
}

fn try_send(
    rig: &Rig,
    (producer, epoch, base_sequence): (i64, i16, i32),
    key: &str,
    admission: Admission,
) -> Result<i64, AppendError> {
    let mut builder = BatchBuilder::default();
    builder.push(0, Some(key.as_bytes()), Some(b"value"), &[]);
    let stamp = ProducerStamp { id: id(producer), epoch, base_sequence };
    let batch = builder.build_transactional(Compression::None, stamp);
    let batch = CheckedBatch::new(batch, &Rules::LENIENT).unwrap();
    let appended =
        rig.log().append(&batch, &AppendOptions { admission, ..rig.append }, rig.now_ms)?;
    Ok(appended.base_offset.get())
}

fn verified(rig: &Rig) -> Admission {
    Admission::Verified { at: rig.log().bounds().unwrap().end, starts_at_zero: false }
}

fn send(rig: &Rig, stamp: (i64, i16, i32), key: &str) -> i64 {
    try_send(rig, stamp, key, verified(rig)).unwrap()
}

fn end(rig: &Rig, producer: i64, epoch: i16, verdict: Verdict) {
    let marker = Marker { producer: id(producer), epoch, verdict, coordinator_epoch: 0 };
    rig.log().append_marker(marker, &rig.append, rig.now_ms).unwrap();
}

fn stable(rig: &Rig) -> i64 {
    rig.log().bounds().unwrap().stable.get()
}

/// Filters as a consumer with `read_committed` does, with what each reply alone tells it.
fn read_committed(log: &Log, max_bytes: usize) -> Seen {
    let Bounds { start: mut next, stable, .. } = log.bounds().unwrap();
    let mut seen = Vec::new();
    while next < stable {
        let piece = log.read(next, max_bytes, true, Isolation::Committed).unwrap();
        let (mut listed, mut aborting) = (piece.aborted.clone(), HashSet::new());
        for batch in Batch::split(&bytes_of(piece)).map(Result::unwrap) {
            next = batch.header.next_offset();
            aborting.extend(listed.extract_if(.., |a| a.first < next).map(|a| a.producer));
            let producer = batch.header.producer().unwrap().id;
            match Marker::of(&batch).unwrap() {
                Some(marker) if marker.verdict == Verdict::Abort => _ = aborting.remove(&producer),
                None if !aborting.contains(&producer) => {
                    for record in batch.records(usize::MAX).unwrap().iter().map(Result::unwrap) {
                        let key = String::from_utf8(record.key.unwrap().to_vec()).unwrap();
                        seen.push((record.offset.get(), key));
                    }
                }
                _ => {}
            }
        }
    }
    assert_eq!(next, stable, "a read went past the last stable offset");
    seen
}

fn compact(rig: &Rig) {
    let compaction = Compaction { segment_bytes: 1_500, ..COMPACTION };
    rig.keep_up(Upkeep { compaction: Some(compaction), ..Upkeep::default() });
}

#[test]
fn a_transaction_is_stable_only_once_its_marker_is_durable() {
    let rig = Rig::new();
    send(&rig, (1, 0, 0), "a");
    send(&rig, (2, 0, 0), "b");
    rig.store.run_round(|_| {});
    end(&rig, 1, 0, Verdict::Commit);
    assert_eq!(stable(&rig), 0);

    rig.store.run_round(|_| {});
    assert_eq!(stable(&rig), 1);
}

#[test]
fn a_batch_that_a_marker_overtook_opens_no_transaction() {
    let rig = Rig::new();
    let unasked = try_send(&rig, (1, 0, 0), "a", Admission::Client);
    assert!(matches!(unasked, Err(AppendError::Unverified)));

    let admission = verified(&rig);
    end(&rig, 1, 0, Verdict::Abort);
    assert!(matches!(try_send(&rig, (1, 0, 0), "a", admission), Err(AppendError::Unverified)));

    send(&rig, (1, 0, 0), "a");
    assert!(try_send(&rig, (1, 0, 1), "b", Admission::Client).is_ok());
}

#[test]
fn a_producer_in_a_transaction_is_never_forgotten() {
    let mut rig = Rig::new();
    send(&rig, (1, 0, 0), "a");
    rig.now_ms += 10 * rig.options.producer_expiry_ms;
    rig.keep_up(Upkeep::default());
    end(&rig, 1, 0, Verdict::Abort);
    rig.store.run_round(|_| {});
    assert_eq!((stable(&rig), read_committed(&rig.log(), 1_000)), (2, vec![]));
}

#[test]
fn a_marker_outlives_its_records_and_then_goes() {
    let mut rig = Rig::new();
    rig.append.segment_ms = 0;
    for (sequence, verdict) in (0..).zip([Verdict::Commit, Verdict::Abort, Verdict::Commit]) {
        send(&rig, (1, 0, sequence), ["kept", "kept", "other"][sequence as usize]);
        end(&rig, 1, 0, verdict);
    }
    rig.write_segment(&[row("last", "")]);

    compact(&rig);
    let offsets =
        |rig: &Rig| read_all(&rig.log()).into_iter().map(|(at, _)| at).collect::<Vec<_>>();
    assert_eq!(offsets(&rig), [0, 1, 3, 4, 5, 6]);

    rig.now_ms += COMPACTION.tombstone_ms;
    compact(&rig);
    assert_eq!(offsets(&rig), [0, 1, 4, 5, 6]);
}

#[test]
fn readers_see_exactly_what_was_committed_through_compaction_and_power_cuts() {
    let mut total = 0;
    for seed in 0..60 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new());
        rig.append.segment_bytes = 600;
        let (mut open, mut sequences) = (vec![Seen::new(); 4], [0; 4]);
        let mut committed = Seen::new();
        for _ in 0..250 {
            let (who, key) = (rng.usize(..4), format!("k{}", rng.u32(..6)));
            rig.now_ms += rng.i64(0..100);
            match rng.u32(..20) {
                0..9 => {
                    open[who].push((send(&rig, (who as i64, 0, sequences[who]), &key), key));
                    sequences[who] += 1;
                }
                9..12 => {
                    end(&rig, who as i64, 0, Verdict::Commit);
                    committed.append(&mut open[who]);
                }
                12..15 => {
                    end(&rig, who as i64, 0, Verdict::Abort);
                    open[who].clear();
                }
                15 | 16 => rig.checkpoint(),
                17 => rig.power_cut(),
                _ if seed % 2 == 0 => compact(&rig),
                _ => {}
            }
            rig.store.run_round(|_| {});

            let oldest_open = open.iter().flatten().map(|(at, _)| *at).min();
            assert_eq!(stable(&rig), oldest_open.unwrap_or(rig.log().bounds().unwrap().end.get()));
            let seen = read_committed(&rig.log(), rng.usize(50..900));
            let mut expected = committed.clone();
            expected.retain(|(at, _)| *at < stable(&rig));
            expected.sort();
            let newest = |rows: &Seen| -> BTreeMap<_, _> {
                rows.iter().map(|(at, key)| (key.clone(), *at)).collect()
            };
            assert!(seen.iter().all(|row| expected.contains(row)), "seed {seed}");
            assert_eq!(newest(&seen), newest(&expected), "seed {seed}");
            assert!(seed % 2 == 0 || seen == expected, "seed {seed}");
            total += expected.len() - seen.len();
        }
    }
    assert!(total > 10_000, "compaction removed next to nothing");
}

#[test]
fn a_log_that_does_not_sync_can_be_made_to() {
    let mut rig = Rig::new();
    rig.append.durability = Durability::Os;
    rig.write_segment(&[row("a", "1")]);
    rig.write_segment(&[row("b", "2")]);
    rig.log().sync().unwrap();
    rig.append.durability = Durability::Sync;
    rig.write(&[row("c", "3")]);
    rig.append.durability = Durability::Os;
    rig.write(&[row("d", "4")]);
    rig.log().sync().unwrap();

    rig.power_cut();
    assert_eq!(rig.offsets(), [0, 1, 2, 3]);
}
