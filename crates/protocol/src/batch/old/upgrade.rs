//! Turns messages into batches.

use std::borrow::Cow;

use super::{Message, OldFormat, set_lz4_header_checksum};
use crate::batch::build::assemble;
use crate::batch::{Batch, BatchBuilder, BatchError, CheckedBatch, Rules};
use crate::compression::LargeTurn;
use crate::{Compression, Offset};

impl CheckedBatch {
    /// Makes one batch of a producer's whole message set, so that all of it is stored or none. Like
    /// [`Self::within`], it takes what it decompresses out of `budget`.
    pub fn from_messages(
        mut set: &[u8],
        rules: &Rules,
        budget: &mut usize,
    ) -> Result<Self, BatchError> {
        let (format, mut compression) = (OldFormat::of(set), Compression::None);
        let (mut builder, mut turn) = (BatchBuilder::default(), LargeTurn::default());
        let limit = rules.max_decompressed_bytes.min(*budget);
        let mut left = limit;
        let mut gather = || loop {
            let outer = Message::take(&mut set)?;
            if Some(outer.format) != format {
                return Err(BatchError::Invalid("its messages differ in format"));
            }
            if outer.compression != Compression::None {
                compression = outer.compression;
            }
            // Only the topic decides whose time counts, whatever the producer has marked.
            outer.unwrap(&mut left, |message| {
                turn.wait_if_needed_for(builder.size());
                builder.push(message.timestamp, message.key, message.value, &[]);
                Ok(())
            })?;
            if set.is_empty() {
                return Ok(());
            }
        };
        let gathered = gather();
        *budget -= limit - left;
        gathered.and_then(|()| Self::built(builder, compression, None, rules))
    }
}

/// Each batch in what a broker sent, with a batch of the same offsets in place of each message. A
/// partial one at the end is left out. One wrapper may decompress to `max_bytes`.
pub fn as_batches(
    mut fetched: &[u8],
    max_bytes: usize,
) -> impl Iterator<Item = Result<Cow<'_, [u8]>, BatchError>> {
    std::iter::from_fn(move || Some(take_as_batch(&mut fetched, max_bytes)?.map(|it| it.0)))
}

/// One step of [`as_batches`]. A batch that was a message is uncompressed, and comes with its codec.
pub(in crate::batch) fn take_as_batch<'a>(
    fetched: &mut &'a [u8],
    max_bytes: usize,
) -> Option<Result<Taken<'a>, BatchError>> {
    let next = match OldFormat::of(fetched) {
        Some(_) => Message::take(fetched)
            .and_then(|outer| Ok((outer.to_batch(max_bytes)?, Some(outer.compression)))),
        None => Batch::first(fetched).map(|batch| {
            *fetched = &fetched[batch.header.size..];
            (batch.bytes().into(), None)
        }),
    };
    if next.is_err() {
        *fetched = &[];
    }
    (next != Err(BatchError::Truncated)).then_some(next)
}

type Taken<'a> = (Cow<'a, [u8]>, Option<Compression>);

impl Message<'_> {
    /// Visits the messages inside a wrapper, or else this one. What is decompressed is taken out of
    /// `budget`.
    fn unwrap(
        &self,
        budget: &mut usize,
        mut visit: impl FnMut(&Message<'_>) -> Result<(), BatchError>,
    ) -> Result<(), BatchError> {
        if self.compression == Compression::None {
            return visit(self);
        }
        let mut packed = Cow::from(self.value.unwrap_or_default());
        if (self.compression, self.format) == (Compression::Lz4, OldFormat::V0) {
            set_lz4_header_checksum(packed.to_mut(), OldFormat::V1);
        }
        // How far a broken stream got is not known, so it is charged in full.
        let plain = self.compression.inflate(&packed, *budget).inspect_err(|_| *budget = 0)?;
        *budget -= plain.len();
        let mut set = &*plain;
        loop {
            let inner = Message::take(&mut set).map_err(|error| match error {
                BatchError::Truncated => BatchError::Invalid("a wrapper's messages are cut short"),
                error => error,
            })?;
            if inner.compression != Compression::None || inner.format != self.format {
                return Err(BatchError::Invalid("a wrapper holds a wrapper, or another format"));
            }
            visit(&inner)?;
            if set.is_empty() {
                return Ok(());
            }
        }
    }

    fn to_batch(self, mut max_bytes: usize) -> Result<Cow<'static, [u8]>, BatchError> {
        const DISORDER: BatchError = BatchError::Invalid("its offsets are out of order");
        let (mut builder, mut first, mut last_delta) = (BatchBuilder::default(), None, None);
        self.unwrap(&mut max_bytes, |message| {
            let delta = message.offset.checked_sub(*first.get_or_insert(message.offset));
            let delta = delta.and_then(|delta| i32::try_from(delta).ok()?.try_into().ok());
            let delta = *last_delta.insert(delta.filter(|_| delta > last_delta).ok_or(DISORDER)?);
            builder.push_at(delta, message.timestamp, message.key, message.value, &[]);
            Ok(())
        })?;
        let mut header = builder.header(Compression::None, None);
        header.last_offset_delta = last_delta.unwrap_or_default();
        // In both formats a wrapper has the offset of its last message.
        let base = self.offset.checked_sub(header.last_offset_delta.into());
        header.base_offset = base.and_then(Offset::new).ok_or(DISORDER)?;
        if self.has_append_time {
            header.set_append_time(self.timestamp);
        }
        let mut batch = Vec::with_capacity(builder.size());
        assemble(header, builder.encoded_records(), &mut batch);
        Ok(batch.into())
    }
}
