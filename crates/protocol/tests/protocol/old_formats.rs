use klamm_protocol::batch::old::{DowngradeError, MessageSet, OldFormat, as_batches};
use klamm_protocol::batch::{Batch, BatchBuilder, BatchError, CheckedBatch, Rules};
use klamm_protocol::{Compression, InflateError, Offset};

use crate::batches::{Seen, edited, read, sample};

const FORMATS: [OldFormat; 2] = [OldFormat::V0, OldFormat::V1];

pub(crate) fn old_codecs() -> impl Iterator<Item = Compression> {
    Compression::ALL.into_iter().filter(|&codec| codec != Compression::Zstd)
}

pub(crate) fn downgraded(batch: &[u8], format: OldFormat, from: i64, max_bytes: usize) -> Vec<u8> {
    let mut set = MessageSet::new(format, max_bytes);
    set.add(&Batch::first(batch).unwrap(), Offset::new(from).unwrap()).unwrap();
    set.into_bytes()
}

fn upgraded(set: &[u8], mut budget: usize) -> Result<Vec<u8>, BatchError> {
    let batch = CheckedBatch::from_messages(set, &Rules::LENIENT, &mut budget)?;
    Ok([&batch.header().encode()[..], batch.body()].concat())
}

fn read_messages(set: &[u8]) -> Vec<Seen> {
    as_batches(set, usize::MAX).flat_map(|batch| read(&batch.unwrap())).collect()
}

fn as_far_as_it_can_say(format: OldFormat, records: Vec<Seen>) -> Vec<Seen> {
    let time = |time| if format == OldFormat::V0 { -1 } else { time };
    records
        .into_iter()
        .map(|(at, when, key, value, _)| (at, time(when), key, value, vec![]))
        .collect()
}

#[test]
fn records_lose_only_their_headers_and_in_format_0_their_times() {
    for (codec, format) in old_codecs().flat_map(|codec| FORMATS.map(|format| (codec, format))) {
        let batch = sample().build(codec, None);
        let set = downgraded(&batch, format, 0, usize::MAX);
        let again = upgraded(&set, usize::MAX).unwrap();

        assert_eq!(OldFormat::of(&set), Some(format));
        assert_eq!(Batch::first(&again).unwrap().header.compression, codec);
        assert_eq!(read(&again), as_far_as_it_can_say(format, read(&batch)), "{codec:?}");
    }
}

#[test]
fn a_reader_gets_each_record_of_a_compacted_batch_once_whatever_its_limit() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut builder = BatchBuilder::default();
        for _ in 0..rng.usize(1..40) {
            let value: Vec<_> = (0..rng.usize(..300)).map(|_| rng.u8(..4)).collect();
            builder.push(rng.i64(0..9_000), rng.bool().then_some(b"key"), Some(&value), &[]);
        }
        let whole = builder.build(old_codecs().nth(rng.usize(..4)).unwrap(), None);
        let whole = edited(&whole, |bytes| bytes[..8].copy_from_slice(&500i64.to_be_bytes()));
        let mut batch = Vec::new();
        Batch::first(&whole).unwrap().retain(usize::MAX, &mut batch, |_| rng.bool()).unwrap();
        let (format, limit) = (rng.choice(FORMATS).unwrap(), rng.usize(..3_000));

        let mut seen: Vec<Seen> = Vec::new();
        loop {
            let set = downgraded(&batch, format, seen.last().map_or(0, |last| last.0 + 1), limit);
            let records = read_messages(&set);
            assert!(set.len() <= limit || as_batches(&set, usize::MAX).count() == 1, "{seed}");
            if records.is_empty() {
                break;
            }
            seen.extend(records);
        }
        assert_eq!(seen, as_far_as_it_can_say(format, read(&batch)), "seed {seed}");
    }
}

#[test]
fn a_marker_gives_no_message() {
    let marker = edited(&sample().build(Compression::None, None), |bytes| bytes[22] |= 0x30);
    assert_eq!(downgraded(&marker, OldFormat::V1, 0, usize::MAX), [0u8; 0]);
}

#[test]
fn zstd_and_damage_are_not_converted() {
    let add = |batch: &[u8]| {
        MessageSet::new(OldFormat::V1, usize::MAX).add(&Batch::first(batch).unwrap(), Offset::ZERO)
    };
    assert_eq!(add(&sample().build(Compression::Zstd, None)), Err(DowngradeError::Zstd));

    let mut damaged = sample().build(Compression::None, None).to_vec();
    damaged[5_000] ^= 1;
    assert!(matches!(add(&damaged), Err(DowngradeError::Batch(BatchError::Checksum { .. }))));
}

#[test]
fn a_cut_set_is_refused_from_a_producer_and_trimmed_from_a_broker() {
    let mut builder = BatchBuilder::default();
    builder.push(1, None, Some(b"first"), &[]);
    builder.push(2, None, Some(b"other"), &[]);
    let set = downgraded(&builder.build(Compression::None, None), OldFormat::V1, 0, usize::MAX);
    for length in 0..set.len() {
        let cut = &set[..length];
        assert_eq!(upgraded(cut, usize::MAX).is_ok(), length == set.len() / 2, "{length}");
        assert_eq!(read_messages(cut).len(), usize::from(length >= set.len() / 2), "{length}");
    }
}

#[test]
fn the_wrappers_of_a_set_share_one_limit() {
    let wrapper =
        downgraded(&sample().build(Compression::Gzip, None), OldFormat::V1, 0, usize::MAX);
    assert_eq!(read(&upgraded(&wrapper.repeat(2), 250_000).unwrap()).len(), 6);
    let refusal = upgraded(&wrapper.repeat(3), 250_000).unwrap_err();
    assert!(matches!(refusal, BatchError::Inflate(InflateError::TooLarge { .. })), "{refusal:?}");
}
