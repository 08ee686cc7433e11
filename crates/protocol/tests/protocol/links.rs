use klamm_protocol::batch::old::OldFormat;
use klamm_protocol::batch::*;
use klamm_protocol::{Compression, LeaderEpoch, Offset, ProducerId};

use crate::batches::{Seen, edited, read, sample};
use crate::old_formats::{downgraded, old_codecs};

const EPOCH: LeaderEpoch = LeaderEpoch::new(7).unwrap();

fn offset(raw: i64) -> Offset {
    Offset::new(raw).unwrap()
}

fn at(base: i64, batch: &[u8]) -> Vec<u8> {
    edited(batch, |bytes| bytes[..8].copy_from_slice(&base.to_be_bytes()))
}

fn numbered(base: i64, values: &[&str], codec: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::default();
    values.iter().for_each(|value| builder.push(5, Some(b"key"), Some(value.as_bytes()), &[]));
    at(base, &builder.build(codec, None))
}

fn thinned(batch: &[u8], kept: &[i64]) -> Vec<u8> {
    let (mut out, keeps) = (Vec::new(), |it: &Record<'_>| kept.contains(&it.offset.get()));
    Batch::first(batch).unwrap().retain(usize::MAX, &mut out, keeps).unwrap();
    out
}

fn mirrored(fetched: &[u8], end: i64) -> Result<Mirrored, BatchError> {
    Mirrored::new(fetched, offset(end), EPOCH, usize::MAX)
}

fn headers(bytes: &[u8]) -> Vec<BatchHeader> {
    Batch::split(bytes).map(|batch| batch.unwrap().header).collect()
}

fn read_all(bytes: &[u8]) -> Vec<Seen> {
    Batch::split(bytes).flat_map(|batch| read(batch.unwrap().bytes())).collect()
}

fn offsets(bytes: &[u8]) -> Vec<i64> {
    read_all(bytes).iter().map(|seen| seen.0).collect()
}

#[test]
fn a_mirror_changes_only_the_epoch_and_leaves_out_what_it_has_and_what_is_cut_off() {
    let stamp = ProducerStamp { id: ProducerId::ZERO, epoch: 3, base_sequence: 9 };
    let known = numbered(7, &["a", "b", "c"], Compression::None);
    let new = at(20, &sample().build_transactional(Compression::Zstd, stamp));
    let copy = mirrored(&[&known[..], &new, &new[..70]].concat(), 10).unwrap();

    assert_eq!((copy.end, copy.records, copy.max_timestamp), (offset(23), 3, 9_000));
    assert_eq!(copy.bytes, [&new[..12], &EPOCH.get().to_be_bytes(), &new[16..]].concat());
}

#[test]
fn a_batch_that_straddles_the_mirrors_end_loses_its_first_records() {
    let stamp = ProducerStamp { id: ProducerId::ZERO, epoch: 0, base_sequence: 40 };
    let whole = at(10, &sample().build(Compression::Lz4, Some(stamp)));
    let copy = mirrored(&whole, 11).unwrap();

    assert_eq!(read_all(&copy.bytes), read(&whole)[1..]);
    let [header] = headers(&copy.bytes)[..] else { panic!() };
    assert_eq!((header.base_offset, header.compression), (offset(11), Compression::Lz4));
    assert_eq!(header.producer().unwrap().base_sequence, 41);
}

#[test]
fn old_messages_become_batches_at_the_same_offsets_and_in_the_same_codec() {
    for (codec, format) in old_codecs().flat_map(|it| [(it, OldFormat::V0), (it, OldFormat::V1)]) {
        let first = thinned(&numbered(100, &["a", "b", "c", "d"], codec), &[100, 101, 103]);
        let second = numbered(110, &["e", "f"], codec);
        let set = [first, second].map(|batch| downgraded(&batch, format, 0, usize::MAX)).concat();
        let copy = mirrored(&set, 101).unwrap();

        assert_eq!(offsets(&copy.bytes), [101, 103, 110, 111], "{codec:?} {format:?}");
        assert_eq!(read_all(&copy.bytes)[1].3.as_deref(), Some(&b"d"[..]));
        let headers = headers(&copy.bytes);
        assert_eq!(headers.len(), if codec == Compression::None { 1 } else { 2 });
        assert!(headers.iter().all(|it| (it.compression, it.leader_epoch) == (codec, Some(EPOCH))));
    }
}

#[test]
fn a_damaged_message_is_an_error_only_once_all_before_it_is_copied() {
    let message =
        |base| downgraded(&numbered(base, &["a"], Compression::None), OldFormat::V1, 0, usize::MAX);
    let mut bad = message(1);
    *bad.last_mut().unwrap() ^= 1;
    let set = [message(0), bad, message(2)].concat();

    assert_eq!(offsets(&mirrored(&set, 0).unwrap().bytes), [0]);
    assert!(matches!(mirrored(&set, 1), Err(BatchError::Checksum { .. })));
}

#[test]
fn a_source_agrees_with_its_mirror_unless_a_record_differs() {
    let check = |ours: &[u8], theirs: &[u8], is_compacted| {
        let [ours, theirs] = [ours, theirs].map(|bytes| Batch::first(bytes).unwrap());
        agrees(&ours, &theirs, is_compacted, usize::MAX).unwrap()
    };
    let ours = numbered(10, &["a", "b", "c"], Compression::Gzip);
    assert!(check(&ours, &ours, false));
    assert!(check(&ours, &thinned(&ours, &[11]), true));
    assert!(check(&ours, &numbered(30, &["z"], Compression::None), true));
    assert!(check(&ours, &numbered(12, &["c", "d"], Compression::None), false));
    assert!(!check(&ours, &numbered(12, &["x", "d"], Compression::None), true));
    assert!(check(&thinned(&ours, &[12]), &ours, true));
    assert!(!check(&thinned(&ours, &[12]), &ours, false));
}

fn adopted(origin: Origin, batch: &[u8], from: i64) -> Option<Vec<u8>> {
    let batch = origin.adopt(&Batch::first(batch).unwrap(), offset(from), "east", usize::MAX);
    batch.unwrap().map(|batch| [&batch.header().encode()[..], batch.body()].concat())
}

#[test]
fn a_merged_batch_names_its_origin_and_position_and_is_never_merged_again() {
    let (origin, base) = (Origin::named(b"topic"), (5 << 31) + 17);
    let theirs = at(base, &sample().build(Compression::Snappy, None));
    let ours = adopted(origin, &theirs, base + 1).unwrap();

    let header = headers(&ours)[0];
    let stamp = header.producer().unwrap();
    assert_eq!((Origin::of(&header), header.compression), (Some(origin), Compression::Snappy));
    assert_eq!(stamp.carried(), Some(base as u64 + 3));
    let label = vec![(b"klamm-origin".to_vec(), Some(b"east".to_vec()))];
    let expected = read(&theirs).into_iter().skip(1).zip(0..);
    let expected = expected.map(|(it, place)| (place, it.1, it.2, it.3, label.clone()));
    assert_eq!(read(&ours), expected.collect::<Vec<_>>());
    assert_eq!(adopted(Origin::named(b"other"), &ours, 0), None);

    let too_high = at(1 << 46, &theirs);
    assert!(origin.adopt(&Batch::first(&too_high).unwrap(), Offset::ZERO, "", usize::MAX).is_err());
}

#[test]
fn a_client_can_claim_neither_an_origin_nor_a_links_position() {
    let mut builder = BatchBuilder::default();
    builder.push(1, None, Some(b"v"), &[(b"klamm-origin", Some(b"east")), (b"other", None)]);
    let claimed = builder.build(Compression::Lz4, None);
    assert_eq!(adopted(Origin::named(b"topic"), &claimed, 0), None);

    let checked = CheckedBatch::new(claimed, &Rules::LENIENT).unwrap();
    let stored = [&checked.header().encode()[..], checked.body()].concat();
    assert_eq!(read(&stored)[0].4, [(b"other".to_vec(), None)]);

    let stamp = ProducerStamp { id: Origin::named(b"topic").id(), epoch: 0, base_sequence: 0 };
    let forged = CheckedBatch::new(sample().build(Compression::None, Some(stamp)), &Rules::LENIENT);
    assert!(matches!(forged, Err(BatchError::Invalid(why)) if why.contains("links")));
}
