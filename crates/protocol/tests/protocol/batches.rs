use bytes::Bytes;
use klamm_protocol::batch::{
    Batch, BatchBuilder, BatchError, CheckedBatch, ProducerStamp, Rules, Timestamps, Timing,
};
use klamm_protocol::{Compression, InflateError, ProducerId, crc32c};

pub(crate) type Seen =
    (i64, i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

pub(crate) fn sample() -> BatchBuilder {
    let mut builder = BatchBuilder::default();
    builder.push(2_000, Some(b"a"), Some(b"one"), &[(b"h", Some(b"1")), (b"h", None)]);
    builder.push(9_000, Some(b""), None, &[]);
    builder.push(1_000, Some(b"c"), Some(&[7; 100_000]), &[]);
    builder
}

pub(crate) fn read(bytes: &[u8]) -> Vec<Seen> {
    let batch = Batch::first(bytes).unwrap();
    batch.verify_checksum().unwrap();
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let records = batch.records(usize::MAX).unwrap();
    let seen = records.iter().map(Result::unwrap).map(|record| {
        let headers = record.headers().map(|(name, value)| (name.to_vec(), own(value))).collect();
        (record.offset.get(), record.timestamp, own(record.key), own(record.value), headers)
    });
    seen.collect()
}

fn stored(bytes: impl Into<Bytes>, rules: &Rules) -> Result<Vec<u8>, BatchError> {
    let batch = CheckedBatch::new(bytes.into(), rules)?;
    Ok([&batch.header().encode()[..], batch.body()].concat())
}

/// The batch after `edit`, with a length and a checksum that fit again.
pub(crate) fn edited(bytes: &[u8], edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    edit(&mut bytes);
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let checksum = crc32c(&[&bytes[21..]]);
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    bytes
}

#[test]
fn every_codec_keeps_nulls_repeated_headers_and_its_bytes() {
    let expected = vec![
        (
            0,
            2_000,
            Some(b"a".to_vec()),
            Some(b"one".to_vec()),
            vec![(b"h".to_vec(), Some(b"1".to_vec())), (b"h".to_vec(), None)],
        ),
        (1, 9_000, Some(vec![]), None, vec![]),
        (2, 1_000, Some(b"c".to_vec()), Some(vec![7; 100_000]), vec![]),
    ];
    for codec in Compression::ALL {
        let bytes = sample().build(codec, None);
        assert_eq!(read(&bytes), expected, "{codec:?}");
        assert_eq!(stored(bytes.clone(), &Rules::LENIENT).unwrap(), bytes, "{codec:?}");
    }
}

#[test]
fn a_wrong_max_timestamp_is_corrected_in_every_codec() {
    for codec in Compression::ALL {
        let honest = sample().build(codec, None);
        let lying = edited(&honest, |bytes| bytes[35..43].fill(0xff));
        assert_eq!(stored(lying, &Rules::LENIENT).unwrap(), honest, "{codec:?}");
    }
}

#[test]
fn append_time_replaces_every_timestamp() {
    let rules = Rules { timestamps: Timestamps::Append { now_ms: 77 }, ..Rules::LENIENT };
    let bytes = stored(sample().build(Compression::Lz4, None), &rules).unwrap();
    assert_eq!(read(&bytes).iter().map(|seen| seen.1).collect::<Vec<_>>(), [77; 3]);
}

#[test]
fn a_topic_with_its_own_codec_recompresses_and_keeps_the_producer() {
    let stamp = ProducerStamp { id: ProducerId::new(9).unwrap(), epoch: 2, base_sequence: 40 };
    let rules = Rules { compression: Some(Compression::Zstd), ..Rules::LENIENT };
    let bytes = stored(sample().build(Compression::Gzip, Some(stamp)), &rules).unwrap();
    assert_eq!(bytes, sample().build(Compression::Zstd, Some(stamp)));
}

#[test]
fn records_that_all_claim_offset_zero_are_renumbered() {
    let mut builder = BatchBuilder::default();
    builder.push(5, None, None, &[]);
    builder.push(5, None, None, &[]);
    let honest = builder.build(Compression::None, None);
    let unnumbered = edited(&honest, |bytes| bytes[61 + 7 + 3] = 0);
    assert_ne!(unnumbered, honest);
    assert_eq!(stored(unnumbered, &Rules::LENIENT).unwrap(), honest);
}

#[test]
fn a_topics_rules_name_the_record_that_breaks_them() {
    let mut builder = sample();
    builder.push(3_000, None, None, &[]);
    let bytes = builder.build(Compression::None, None);
    let keyed = Rules { needs_keys: true, ..Rules::LENIENT };
    assert_eq!(stored(bytes.clone(), &keyed), Err(BatchError::MissingKey { index: 3 }));

    let timestamps = Timestamps::Create { earliest: 0, latest: 8_999 };
    let refusal = stored(bytes, &Rules { timestamps, ..Rules::LENIENT });
    assert!(matches!(refusal, Err(BatchError::TimestampOutOfRange { index: 1, .. })));
}

#[test]
fn a_bomb_stops_at_the_limit_and_a_batch_at_the_limit_passes() {
    let mut builder = BatchBuilder::default();
    builder.push(0, None, Some(&vec![0; 5 << 20]), &[]);
    let exact = builder.size() - 61;
    for codec in &Compression::ALL[1..] {
        let bytes = builder.build(*codec, None);
        let within = |limit| Rules { max_decompressed_bytes: limit, ..Rules::LENIENT };
        assert!(stored(bytes.clone(), &within(exact)).is_ok(), "{codec:?}");
        for limit in [1_000, exact - 1] {
            let refusal = stored(bytes.clone(), &within(limit));
            assert_eq!(refusal, Err(InflateError::TooLarge { limit }.into()), "{codec:?}");
        }
    }
}

#[test]
fn batches_that_share_a_budget_stop_when_it_is_spent() {
    let mut budget = 250_000;
    let mut check = |codec| {
        CheckedBatch::within(sample().build(codec, None), &Rules::LENIENT, &mut budget).is_ok()
    };
    let codecs = [Compression::Zstd, Compression::Gzip, Compression::Lz4, Compression::None];
    assert_eq!(codecs.map(&mut check), [true, true, false, true]);
}

#[test]
fn compressed_data_that_is_cut_short_or_padded_is_refused() {
    for codec in Compression::ALL {
        let whole = sample().build(codec, None);
        for cut in 1..=8 {
            let short = edited(&whole, |bytes| bytes.truncate(bytes.len() - cut));
            assert!(stored(short, &Rules::LENIENT).is_err(), "{codec:?} without {cut}");
        }
        let padded = edited(&whole, |bytes| bytes.extend([1, 2, 3]));
        assert!(stored(padded, &Rules::LENIENT).is_err(), "{codec:?}");
    }
}

#[test]
fn snappy_is_read_as_one_raw_block_too() {
    let plain = sample().build(Compression::None, None);
    let with_block = |block: &[u8]| {
        edited(&plain, |bytes| {
            bytes[22] = 2;
            bytes.splice(61.., block.iter().copied());
        })
    };
    let raw = snap::raw::Encoder::new().compress_vec(&plain[61..]).unwrap();
    assert_eq!(read(&with_block(&raw)), read(&plain));

    let declares_a_gibibyte = with_block(&[0x80, 0x80, 0x80, 0x80, 0x04, 0]);
    let refusal = stored(declares_a_gibibyte, &Rules::LENIENT).unwrap_err();
    assert!(refusal.to_string().contains("more than it could hold"), "{refusal}");
}

#[test]
fn thinning_keeps_offsets_and_the_range() {
    for codec in Compression::ALL {
        let bytes = sample().build(codec, None);
        let batch = Batch::first(&bytes).unwrap();
        let mut out = Vec::new();
        let header = batch.retain(usize::MAX, &mut out, |r| r.value.is_some()).unwrap();
        assert_eq!((header.last_offset_delta, header.max_timestamp), (2, 2_000));
        assert_eq!(read(&out), [read(&bytes)[0].clone(), read(&bytes)[2].clone()]);

        out.clear();
        let header = batch.retain(usize::MAX, &mut out, |_| false).unwrap();
        assert_eq!((header.last_offset_delta, out.len(), read(&out)), (2, 61, vec![]));
    }
}

#[test]
fn whatever_passes_the_check_after_damage_can_be_read() {
    let mut builder = BatchBuilder::default();
    builder.push(1, Some(b"key"), Some(b"value value value"), &[(b"name", Some(b"x"))]);
    builder.push(2, None, None, &[]);
    let mut accepted = 0;
    for seed in 0..5_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let bytes = edited(&builder.build(Compression::ALL[rng.usize(..5)], None), |bytes| {
            let at = rng.usize(21..bytes.len());
            bytes[at] = rng.u8(..);
        });
        if let Ok(bytes) = stored(bytes, &Rules::LENIENT) {
            assert_eq!(read(&bytes).len(), 2, "seed {seed}");
            accepted += 1;
        }
    }
    assert!((500..4_500).contains(&accepted), "{accepted}");
}

#[test]
fn timing_headers_are_summed_up_and_a_malformed_one_is_named() {
    let check = |name: &str, value: Option<&[u8]>| {
        let mut builder = sample();
        builder.push(0, None, None, &[(b"klamm-deliver-at", Some(b"70"))]);
        builder.push(0, None, None, &[(name.as_bytes(), value)]);
        CheckedBatch::new(builder.build(Compression::Lz4, None), &Rules::LENIENT)
            .map(|batch| batch.timing())
    };
    let timing = |ttl_ms| Ok(Timing { deliver_at_ms: Some(70), ttl_ms });
    assert_eq!(check("klamm-deliver-at", Some(b"5")), timing(None));
    assert_eq!(check("klamm-ttl-ms", Some(b"5")), timing(Some(5)));
    for header in ["klamm-deliver-at", "klamm-ttl-ms"] {
        for bad in [None, Some(&b"soon"[..]), Some(b"-1"), Some(b"1.5"), Some(&[0, 0, 0, 5])] {
            assert_eq!(check(header, bad), Err(BatchError::BadTiming { index: 4, header }));
        }
    }
}
