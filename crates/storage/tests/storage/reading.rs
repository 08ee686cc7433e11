use klamm_protocol::LeaderEpoch;
use klamm_protocol::batch::Batch;
use klamm_storage::*;

use crate::rig::*;

/// About 2 MB in three segments, so that each index has a file and a part in memory.
fn filled(seed: u64) -> (Rig, Vec<Row>) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut rig = Rig::new();
    rig.append = AppendOptions { durability: Durability::Os, segment_bytes: 800_000, ..APPEND };
    let mut all = Vec::new();
    for number in 0..900 {
        let rows: Vec<_> = (0..rng.usize(1..4))
            .map(|_| Row {
                timestamp: number * 10 + rng.i64(0..300),
                ..row("k", &"v".repeat(rng.usize(..2_400)))
            })
            .collect();
        rig.write(&rows);
        all.extend(rows);
        if number % 200 == 0 {
            rig.checkpoint();
        }
    }
    (rig, all)
}

fn check_lookups(log: &Log, rows: &[Row], rng: &mut fastrand::Rng) {
    let start = log.bounds().unwrap().start.get();
    for _ in 0..150 {
        let (from, limit) = (rng.i64(start..rows.len() as i64), rng.usize(..30_000));
        let piece = log.read(offset(from), limit, true, Isolation::Uncommitted).unwrap();
        let has_more = piece.has_more;
        let bytes = bytes_of(piece);
        let headers: Vec<_> = Batch::split(&bytes).map(|batch| batch.unwrap().header).collect();
        assert!((headers[0].base_offset..headers[0].next_offset()).contains(&offset(from)));
        assert!(bytes.len() <= limit || headers.len() == 1);
        assert_eq!(has_more, headers.last().unwrap().next_offset() < offset(rows.len() as i64));

        let target = rng.i64(0..9_500);
        let expected =
            (0..).zip(rows).skip(start as usize).find(|(_, row)| row.timestamp >= target);
        let found = log.first_record(offset(0), target).unwrap();
        assert_eq!(
            found.map(|f| (f.offset.get(), f.timestamp)),
            expected.map(|(n, r)| (n, r.timestamp))
        );
    }
}

#[test]
fn lookups_by_offset_and_time_agree_with_a_plain_list() {
    let mut rng = fastrand::Rng::with_seed(5);
    let (mut rig, rows) = filled(1);
    assert!(rig.files(".index").len() >= 2);
    check_lookups(&rig.log(), &rows, &mut rng);
    rig.reopen();
    check_lookups(&rig.log(), &rows, &mut rng);
    rig.log().delete_before(offset(777)).unwrap();
    check_lookups(&rig.log(), &rows, &mut rng);
}

#[test]
fn a_lookup_reads_a_few_pages_and_a_clean_start_no_batch() {
    let (mut rig, _) = filled(2);
    rig.store.close(0).unwrap();
    rig.disk.sim().bytes_read = 0;
    rig.reopen();
    assert!(rig.disk.sim().bytes_read < 4_096 + rig.options.stride_bytes, "more than the padding");
    rig.disk.sim().bytes_read = 0;
    rig.log().read(offset(400), 100_000, true, Isolation::Uncommitted).unwrap();
    assert!(rig.disk.sim().bytes_read < 40_000, "{}", rig.disk.sim().bytes_read);
}

#[test]
fn a_lost_or_damaged_index_is_rebuilt() {
    let (mut rig, rows) = filled(3);
    rig.store.close(0).unwrap();
    let indexes = rig.files(".index");
    klamm_storage::disk::Disk::remove(&rig.disk, &indexes[0]).unwrap();
    rig.disk
        .sim()
        .edit(&indexes[1], |bytes| bytes[16..].iter_mut().step_by(20).for_each(|b| *b ^= 1));
    rig.reopen();
    check_lookups(&rig.log(), &rows, &mut fastrand::Rng::with_seed(6));
}

#[test]
fn a_batch_larger_than_the_limit_comes_only_when_it_has_to() {
    let rig = Rig::new();
    rig.write(&[row("a", "large")]);
    rig.write(&[row("b", "large")]);
    assert!(rig.log().read(offset(0), 10, false, Isolation::Uncommitted).unwrap().slice.is_none());
    assert_eq!(
        Batch::split(&bytes_of(
            rig.log().read(offset(0), 10, true, Isolation::Uncommitted).unwrap()
        ))
        .count(),
        1
    );
}

#[test]
fn a_record_is_not_shown_before_its_round() {
    let rig = Rig::new();
    rig.write(&[row("a", "committed")]);
    rig.try_write(&rig.log(), &[row("b", "waiting")]).unwrap();
    assert_eq!(
        Batch::split(&bytes_of(
            rig.log().read(offset(0), 9_999, true, Isolation::Uncommitted).unwrap()
        ))
        .count(),
        1
    );
    assert!(
        rig.log().read(offset(1), 9_999, true, Isolation::Uncommitted).unwrap().slice.is_none()
    );
    assert!(matches!(
        rig.log().read(offset(3), 9_999, true, Isolation::Uncommitted),
        Err(ReadError::OutOfRange { .. })
    ));
    rig.store.run_round(|_| {});
    assert_eq!(rig.offsets(), [0, 1]);
}

#[test]
fn the_largest_timestamp_is_looked_for_after_the_start() {
    let rig = Rig::new();
    assert_eq!(rig.log().with_max_timestamp(offset(0)).unwrap(), None);
    let at = |timestamp| Row { timestamp, ..row("k", "v") };
    rig.write(&[at(5), at(90), at(7), at(40), at(40)]);
    rig.write(&[at(8)]);
    let newest =
        || rig.log().with_max_timestamp(offset(0)).unwrap().map(|f| (f.offset.get(), f.timestamp));
    assert_eq!(newest(), Some((1, 90)));
    rig.log().delete_before(offset(2)).unwrap();
    assert_eq!(newest(), Some((3, 40)));
}

#[test]
fn an_epoch_ends_where_the_next_one_that_wrote_begins() {
    let mut rig = Rig::new();
    let epoch = |raw| LeaderEpoch::new(raw).unwrap();
    for raw in [1, 1, 4] {
        rig.append.leader_epoch = epoch(raw);
        rig.write(&[row("k", "v")]);
    }
    rig.power_cut();
    let ends = [0, 1, 3, 4].map(|raw| rig.log().end_of_epoch(epoch(raw)).unwrap());
    let (first, second) = ((Some(epoch(1)), offset(2)), (Some(epoch(4)), offset(3)));
    assert_eq!(ends, [(None, offset(0)), first, first, second]);
}

#[test]
fn an_unwritten_log_has_no_file_and_an_idle_one_none_open() {
    let rig = Rig::with(StoreOptions {
        max_open_files: 8,
        journal_file_bytes: 1 << 16,
        reserve_bytes: 0,
        ..Default::default()
    });
    rig.write(&[row("k", "v")]);
    let own_files = rig.disk.sim().open_files - 1;
    for index in 1..50 {
        let log = alone(&rig.store, partition(0, index));
        assert_eq!(rig.files(".log").len(), index as usize);
        rig.try_write(&log, &[row("k", "v")]).unwrap();
    }
    assert_eq!(rig.disk.sim().open_files, own_files + 8);
    rig.store.close_idle_files();
    rig.store.close_idle_files();
    assert_eq!(rig.disk.sim().open_files, own_files);
}
