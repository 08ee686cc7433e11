//! Batches, records and the codecs: whatever the check lets in can be read back and compacted.

#![no_main]

use klamm_protocol::batch::{Batch, BatchBuilder, BatchHeader, CheckedBatch, Rules};
use klamm_protocol::{Compression, crc32c};

const LIMIT: usize = 1 << 20;

/// The input as the body of a batch whose length and checksum hold, which chance would never give.
/// It is either taken for compressed bytes, or compressed and then damaged in one place.
fn plausible(data: &[u8]) -> Option<Vec<u8>> {
    let (&[codec, count, place, damage], body) = data.split_first_chunk()?;
    let mut builder = BatchBuilder::default();
    for value in body.chunks(body.len() / usize::from(count % 4 + 1) + 1) {
        builder.push(place.into(), value.get(..1), Some(value), &[(b"name", None)]);
    }
    let mut bytes = builder.build(Compression::ALL[usize::from(codec) % 5], None).to_vec();
    if damage == 0 {
        bytes.splice(BatchHeader::BYTES.., body.iter().copied());
    } else {
        let at = 21 + usize::from(place) % (bytes.len() - 21);
        bytes[at] ^= damage;
    }
    let length = bytes.len() as u32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    let checksum = crc32c(&[&bytes[21..]]);
    bytes[17..21].copy_from_slice(&checksum.to_be_bytes());
    Some(bytes)
}

fn count_records(bytes: &[u8]) -> u32 {
    let batch = Batch::first(bytes).unwrap();
    batch.verify_checksum().unwrap();
    let records = batch.records(2 * LIMIT).unwrap();
    records.iter().map(Result::unwrap).inspect(|record| record.headers().for_each(drop)).count()
        as u32
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for records in Batch::split(data).flatten().flat_map(|batch| batch.records(LIMIT)) {
        records.iter().for_each(drop);
    }
    let Some(bytes) = plausible(data) else { return };
    let compression = (data[0] >= 128).then_some(Compression::Lz4);
    let rules = Rules { max_decompressed_bytes: LIMIT, compression, ..Rules::LENIENT };
    let Ok(checked) = CheckedBatch::new(bytes.into(), &rules) else { return };

    let stored = [&checked.header().encode()[..], checked.body()].concat();
    assert_eq!(count_records(&stored), checked.header().record_count);
    let (batch, mut thinned) = (Batch::first(&stored).unwrap(), Vec::new());
    batch.retain(2 * LIMIT, &mut thinned, |record| record.offset.get() % 2 == 1).unwrap();
    assert_eq!(count_records(&thinned), checked.header().record_count / 2);
});
