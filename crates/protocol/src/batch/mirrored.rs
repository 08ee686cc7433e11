//! What a `mirror` link makes of a fetch: the same batches at the same offsets, in its own epoch.

use super::build::assemble;
use super::old::take_as_batch;
use super::{Batch, BatchBuilder, BatchError, BatchHeader, NO_TIMESTAMP, Record};
use crate::{Compression, LeaderEpoch, Offset};

/// Uncompressed messages of the old formats are gathered into batches of about this size.
const GATHERED_BYTES: usize = 64 << 10;

/// Whole batches that go on from where a log ends.
#[derive(Debug)]
pub struct Mirrored {
    pub bytes: Vec<u8>,
    /// Where the log will end.
    pub end: Offset,
    pub records: u64,
    pub max_timestamp: i64,
}

/// A batch that cannot stay as it came: it was made of messages, or the log has its first records.
struct Rebuilt {
    header: BatchHeader,
    builder: BatchBuilder,
    takes_more: bool,
}

impl Mirrored {
    /// Leaves out what lies before `end`, and a partial batch. A bad one is an error only if nothing
    /// comes before it. One batch may decompress to `max_bytes`.
    pub fn new(
        mut fetched: &[u8],
        end: Offset,
        epoch: LeaderEpoch,
        max_bytes: usize,
    ) -> Result<Self, BatchError> {
        let bytes = Vec::with_capacity(fetched.len());
        let mut mirrored = Self { bytes, end, records: 0, max_timestamp: NO_TIMESTAMP };
        let mut open = None;
        while let Some(taken) = take_as_batch(&mut fetched, max_bytes) {
            let added = taken.and_then(|(bytes, codec)| {
                mirrored.add(&Batch::first(&bytes)?, codec, &mut open, epoch, max_bytes)
            });
            match added {
                Err(error) if mirrored.end == end => return Err(error),
                Err(_) => break,
                Ok(()) => {}
            }
        }
        mirrored.close(open);
        Ok(mirrored)
    }

    fn add(
        &mut self,
        batch: &Batch<'_>,
        old_codec: Option<Compression>,
        open: &mut Option<Rebuilt>,
        epoch: LeaderEpoch,
        max_bytes: usize,
    ) -> Result<(), BatchError> {
        let header = BatchHeader { leader_epoch: Some(epoch), ..batch.header };
        if header.next_offset() <= self.end {
            return Ok(());
        }
        if old_codec.is_none() && header.base_offset >= self.end {
            self.close(open.take());
            self.bytes.extend_from_slice(&header.encode());
            self.bytes.extend_from_slice(&batch.bytes()[BatchHeader::BYTES..]);
            self.records += u64::from(header.record_count);
        } else {
            // The new checksum must not vouch for damaged records.
            batch.verify_checksum()?;
            let records = batch.records(max_bytes)?;
            let records = records.iter().collect::<Result<Vec<_>, _>>()?;
            let is_plain = old_codec == Some(Compression::None);
            self.close(open.take_if(|open| !is_plain || !open.takes(&header)));
            let rebuilt = open.get_or_insert_with(|| Rebuilt::new(header, self.end, old_codec));
            rebuilt.extend(&header, records.iter().filter(|record| record.offset >= self.end));
        }
        self.end = header.next_offset();
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
        Ok(())
    }

    fn close(&mut self, open: Option<Rebuilt>) {
        let Some(Rebuilt { mut header, builder, .. }) = open else { return };
        header.record_count = builder.record_count();
        header.base_timestamp = builder.base_timestamp;
        if builder.is_empty() {
            header.compression = Compression::None;
        }
        self.records += u64::from(header.record_count);
        assemble(header, builder.encoded_records(), &mut self.bytes);
    }
}

impl Rebuilt {
    fn new(mut header: BatchHeader, from: Offset, old_codec: Option<Compression>) -> Self {
        let dropped = (from.get() - header.base_offset.get()).max(0);
        header.base_offset = header.base_offset.max(from);
        header.compression = old_codec.unwrap_or(header.compression);
        if let (_, _, sequence @ 0..) = &mut header.producer {
            *sequence = sequence.wrapping_add(dropped as i32) & i32::MAX;
        }
        let takes_more = old_codec == Some(Compression::None);
        Self { header, builder: BatchBuilder::default(), takes_more }
    }

    fn takes(&self, next: &BatchHeader) -> bool {
        let append_time = |it: &BatchHeader| it.has_append_time().then_some(it.max_timestamp);
        self.takes_more
            && self.builder.size() + next.size <= GATHERED_BYTES
            && append_time(&self.header) == append_time(next)
            && i32::try_from(next.last_offset().get() - self.header.base_offset.get()).is_ok()
    }

    fn extend<'a>(&mut self, from: &BatchHeader, records: impl Iterator<Item = &'a Record<'a>>) {
        let base = self.header.base_offset;
        let delta = |offset: Offset| (offset.get() - base.get()) as u32;
        for record in records {
            let headers: Vec<_> = record.headers().collect();
            let Record { offset, timestamp, key, value, .. } = *record;
            self.builder.push_at(delta(offset), timestamp, key, value, &headers);
        }
        self.header.last_offset_delta = delta(from.last_offset());
        self.header.max_timestamp = self.header.max_timestamp.max(from.max_timestamp);
    }
}

/// Whether a mirror's last batch fits the first that its source has from that batch's last offset on.
/// Either side may have compacted its own, so only what both hold can differ.
pub fn agrees(
    ours: &Batch<'_>,
    theirs: &Batch<'_>,
    is_compacted: bool,
    max_bytes: usize,
) -> Result<bool, BatchError> {
    let (own, other) = (&ours.header, &theirs.header);
    // An empty batch stands for records that were gone before they could be copied.
    if (own.base_offset, own.checksum) == (other.base_offset, other.checksum)
        || own.record_count == 0
    {
        return Ok(true);
    }
    let (own_records, other_records) = (ours.records(max_bytes)?, theirs.records(max_bytes)?);
    let own_records = own_records.iter().collect::<Result<Vec<_>, _>>()?;
    for record in other_records.iter() {
        let record = record?;
        if !(own.base_offset..own.next_offset()).contains(&record.offset) {
            continue;
        }
        let is_same = |it: &Record<'_>| {
            (it.timestamp, it.key, it.value) == (record.timestamp, record.key, record.value)
                && it.headers().eq(record.headers())
        };
        let place = own_records.binary_search_by_key(&record.offset, |it| it.offset);
        if !place.map_or(is_compacted, |place| is_same(&own_records[place])) {
            return Ok(false);
        }
    }
    Ok(true)
}
