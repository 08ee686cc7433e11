use klamm_protocol::batch::{Batch, ProducerStamp};
use klamm_protocol::{Compression, ProducerId};
use klamm_storage::*;

use crate::rig::*;

fn compact(rig: &Rig, compaction: Compaction) -> Option<i64> {
    rig.keep_up(Upkeep { compaction: Some(compaction), ..Upkeep::default() })
}

fn tombstone(key: &str) -> Row {
    Row { value: None, ..row(key, "") }
}

/// The base offset, last offset and record count of the batches that a fetch gets.
fn batches_from(rig: &Rig, from: i64) -> Vec<(i64, i64, u32)> {
    let bytes =
        bytes_of(rig.log().read(offset(from), 99_999, true, Isolation::Uncommitted).unwrap());
    let headers = Batch::split(&bytes).map(|batch| batch.unwrap().header);
    headers.map(|h| (h.base_offset.get(), h.last_offset().get(), h.record_count)).collect()
}

#[test]
fn the_newest_record_of_each_key_stays_at_its_offset() {
    let mut rig = Rig::new();
    rig.write_segment(&[row("a", "1"), row("b", "1"), row("c", "1")]);
    rig.write_segment(&[row("a", "2")]);
    rig.write_segment(&[row("a", "3"), row("c", "")]);
    rig.write_segment(&[row("b", "in the active segment")]);
    compact(&rig, COMPACTION);
    assert_eq!(rig.offsets(), [1, 4, 5, 6]);
    assert_eq!(batches_from(&rig, 0), [(0, 2, 1), (4, 5, 2)]);
    assert_eq!(batches_from(&rig, 3), [(4, 5, 2)]);
    rig.checkpoint();
    assert_eq!(rig.files(".log").len(), 2);
}

#[test]
fn a_tombstone_outlives_its_first_pass_by_the_set_time_across_a_restart() {
    let mut rig = Rig::new();
    rig.write_segment(&[row("a", "1"), row("b", "")]);
    rig.write_segment(&[tombstone("a")]);
    rig.write_segment(&[row("z", "1")]);
    rig.now_ms = 50_000;
    assert_eq!(compact(&rig, COMPACTION), Some(51_000));
    rig.checkpoint();
    rig.power_cut();
    rig.now_ms = 50_999;
    compact(&rig, COMPACTION);
    assert_eq!(rig.offsets(), [1, 2, 3]);
    rig.now_ms = 51_000;
    compact(&rig, COMPACTION);
    assert_eq!(rig.offsets(), [1, 3]);
    assert_eq!(batches_from(&rig, 2), [(2, 2, 0)]);
}

#[test]
fn a_producers_last_batch_stays_even_when_empty() {
    let mut rig = Rig::new();
    let stamp = ProducerStamp { id: ProducerId::ZERO, epoch: 0, base_sequence: 0 };
    rig.log().append(&batch(&[row("a", "1")], Compression::Gzip, Some(stamp)), &APPEND, 0).unwrap();
    for value in ["2", "3", "4"] {
        rig.write_segment(&[row("a", value)]);
    }
    compact(&rig, COMPACTION);
    assert_eq!(batches_from(&rig, 0), [(0, 0, 0), (2, 2, 1)]);
}

#[test]
fn the_lags_bound_when_a_record_is_compacted() {
    let mut rig = Rig::new();
    rig.write(&[Row { timestamp: 10, ..row("a", "1") }, Row { timestamp: 20, ..row("a", "2") }]);
    let rules =
        Compaction { min_lag_ms: 1_000, max_lag_ms: 5_000, min_dirty_ratio: 1.0, ..COMPACTION };
    assert_eq!(compact(&rig, rules), Some(1_020));
    rig.now_ms = 4_999;
    assert_eq!((compact(&rig, rules), rig.offsets()), (Some(5_000), vec![0, 1]));
    rig.now_ms = 5_000;
    assert_eq!((compact(&rig, rules), rig.offsets()), (None, vec![1]));

    rig.write_segment(&[Row { timestamp: 5_000, ..row("a", "3") }]);
    rig.write_segment(&[row("z", "1")]);
    let eager = Compaction { min_dirty_ratio: 0.0, ..rules };
    assert_eq!((compact(&rig, eager), rig.offsets()), (Some(6_000), vec![1, 2, 3]));
    rig.now_ms = 6_000;
    compact(&rig, eager);
    assert_eq!(rig.offsets(), [2, 3]);
}

#[test]
fn more_keys_than_fit_in_memory_take_several_passes() {
    let mut rig = Rig::new();
    let rows: Vec<_> = (0..30).map(|n| row(&format!("k{}", n % 10), "v")).collect();
    rig.write_segment(&rows);
    rig.write_segment(&[row("z", "1")]);
    let cramped = Compaction { key_map_bytes: 4 * 64, ..COMPACTION };
    let passes = (1..20).find(|_| compact(&rig, cramped) != Some(rig.now_ms));
    assert_eq!(passes, Some(8));
    assert_eq!(rig.offsets(), (20..=30).collect::<Vec<_>>());
}
