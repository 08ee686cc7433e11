//! Message sets: whatever is let in becomes a sound batch, and comes out again with every record.

#![no_main]

use klamm_protocol::batch::old::{MessageSet, OldFormat, as_batches};
use klamm_protocol::batch::{Batch, BatchBuilder, CheckedBatch, Mirrored, Rules};
use klamm_protocol::{Compression, LeaderEpoch, Offset};

const LIMIT: usize = 1 << 20;

fn messages(batch: &[u8], format: OldFormat) -> Vec<u8> {
    let mut set = MessageSet::new(format, usize::MAX);
    set.add(&Batch::first(batch).unwrap(), Offset::ZERO).unwrap();
    set.into_bytes()
}

/// A message whose size and checksum hold, which chance would never give.
fn sealed(body: &[u8]) -> Vec<u8> {
    let (size, checksum) = (body.len() as u32 + 4, crc_fast::crc32_iso_hdlc(body));
    [&[0; 8][..], &size.to_be_bytes(), &checksum.to_be_bytes(), body].concat()
}

/// A sound message or wrapper around the input, then damaged in one place.
fn plausible(data: &[u8]) -> Option<Vec<u8>> {
    let (&[kind, place, damage], value) = data.split_first_chunk()?;
    let mut builder = BatchBuilder::default();
    builder.push(place.into(), value.get(..1), Some(value), &[]);
    let batch = builder.build(Compression::ALL[usize::from(kind % 4)], None);
    let format = if kind & 4 == 0 { OldFormat::V0 } else { OldFormat::V1 };
    let mut body = messages(&batch, format).split_off(16);
    let at = usize::from(place) % body.len();
    body[at] ^= damage;
    Some(sealed(&body))
}

fn count_records(set: &[u8]) -> usize {
    let count = |bytes: &[u8]| {
        let batch = Batch::first(bytes).unwrap();
        batch.verify_checksum().unwrap();
        batch.records(usize::MAX).unwrap().iter().map(Result::unwrap).count()
    };
    as_batches(set, 4 * LIMIT).map(|batch| count(&batch.unwrap())).sum()
}

/// A link gives its log whole batches that ascend from its end, whatever the source has sent.
fn check_mirrored(fetched: &[u8], mut end: Offset) {
    let Ok(mirrored) = Mirrored::new(fetched, end, LeaderEpoch::ZERO, LIMIT) else { return };
    for batch in Batch::split(&mirrored.bytes).map(Result::unwrap) {
        assert!(batch.header.base_offset >= end);
        end = batch.header.next_offset();
    }
    assert_eq!(end, mirrored.end);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let rules = Rules { max_decompressed_bytes: LIMIT, ..Rules::LENIENT };
    for set in [data.to_vec(), sealed(data)].into_iter().chain(plausible(data)) {
        as_batches(&set, LIMIT).for_each(drop);
        check_mirrored(&set, Offset::ZERO + data.first().copied().unwrap_or(0).into());
        let Ok(checked) = CheckedBatch::from_messages(&set, &rules, &mut { LIMIT }) else {
            continue;
        };
        let stored = [&checked.header().encode()[..], checked.body()].concat();
        for format in [OldFormat::V0, OldFormat::V1] {
            let count = count_records(&messages(&stored, format));
            assert_eq!(count, checked.header().record_count as usize);
        }
    }
});
