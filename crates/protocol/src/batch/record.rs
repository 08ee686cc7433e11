//! The records inside a batch, read in place.

use super::{BatchError, BatchHeader};
use crate::Offset;
use crate::compression::Plain;

/// A record's header: a name, and a value that may be null. Names may repeat.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: i64,
    /// The timestamp is the broker's.
    pub has_append_time: bool,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    header_count: usize,
    headers: &'a [u8],
    /// The whole record as it lies in the batch.
    pub encoded: &'a [u8],
}

impl<'a> Record<'a> {
    /// Reads again what [`Self::encoded`] held.
    pub fn decode(encoded: &'a [u8], batch: &BatchHeader) -> Option<Self> {
        Cursor(encoded).record(batch)
    }

    pub fn headers(&self) -> impl ExactSizeIterator<Item = Header<'a>> + Clone + use<'a> {
        let mut cursor = Cursor(self.headers);
        (0..self.header_count).map(move |_| cursor.header().expect("checked when it was read"))
    }
}

/// The decompressed records of one batch.
pub struct Records<'a> {
    header: BatchHeader,
    plain: Plain<'a>,
}

impl<'a> Records<'a> {
    pub(super) fn new(header: BatchHeader, plain: Plain<'a>) -> Self {
        Self { header, plain }
    }

    pub(super) fn inflated_bytes(&self) -> usize {
        if matches!(self.plain, Plain::Borrowed(_)) { 0 } else { self.plain.len() }
    }

    /// Ends with an error unless the bytes hold exactly as many records as the header declares.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, BatchError>> {
        Walk { header: &self.header, cursor: Cursor(&self.plain), left: self.header.record_count }
    }
}

struct Walk<'a> {
    header: &'a BatchHeader,
    cursor: Cursor<'a>,
    left: u32,
}

impl<'a> Iterator for Walk<'a> {
    type Item = Result<Record<'a>, BatchError>;

    /// Inlined with all that it calls, so that a caller pays only for the fields that it reads.
    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let fault = match (self.left, self.cursor.0.is_empty()) {
            (0, true) => return None,
            (0, false) => "it holds more records than it declares",
            (_, true) => "it holds fewer records than it declares",
            (_, false) => match self.cursor.record(self.header) {
                Some(record) => {
                    self.left -= 1;
                    return Some(Ok(record));
                }
                None => "a record is malformed",
            },
        };
        (self.left, self.cursor) = (0, Cursor(&[]));
        Some(Err(BatchError::Invalid(fault)))
    }
}

#[derive(Clone)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn record(&mut self, batch: &BatchHeader) -> Option<Record<'a>> {
        let start = self.0;
        let mut body = Cursor(self.nullable()??);
        let _attributes = body.take(1)?;
        let timestamp_delta = body.zigzag(64)?;
        let offset_delta = u32::try_from(body.int()?).ok()?;
        let key = body.nullable()?;
        let value = body.nullable()?;
        let header_count = usize::try_from(body.int()?).ok()?;
        let headers = body.0;
        for _ in 0..header_count {
            body.header()?;
        }
        if !body.0.is_empty() {
            return None;
        }
        Some(Record {
            offset: batch.base_offset + offset_delta,
            timestamp: if batch.has_append_time() {
                batch.max_timestamp
            } else {
                batch.base_timestamp.wrapping_add(timestamp_delta)
            },
            has_append_time: batch.has_append_time(),
            key,
            value,
            header_count,
            headers,
            encoded: &start[..start.len() - self.0.len()],
        })
    }

    fn header(&mut self) -> Option<Header<'a>> {
        Some((self.nullable()??, self.nullable()?))
    }

    /// The outer `None` is a malformed field, the inner one a null.
    #[inline(always)]
    fn nullable(&mut self) -> Option<Option<&'a [u8]>> {
        match self.int()? {
            -1 => Some(None),
            length => Some(Some(self.take(usize::try_from(length).ok()?)?)),
        }
    }

    #[inline(always)]
    fn int(&mut self) -> Option<i32> {
        self.zigzag(32)?.try_into().ok()
    }

    #[inline(always)]
    fn zigzag(&mut self, bits: u32) -> Option<i64> {
        let (raw, rest) = match self.0 {
            [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
            [low, high @ ..0x80, rest @ ..] => {
                (u64::from(low & 0x7f) | u64::from(*high) << 7, rest)
            }
            longer => Self::long_number(longer, bits)?,
        };
        self.0 = rest;
        Some((raw >> 1) as i64 ^ -((raw & 1) as i64))
    }

    fn long_number(mut bytes: &[u8], bits: u32) -> Option<(u64, &[u8])> {
        let mut raw = 0u64;
        let mut shift = 0;
        while shift < bits {
            let byte = *bytes.split_off_first()?;
            raw |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((raw, bytes));
            }
            shift += 7;
        }
        None
    }

    #[inline(always)]
    fn take(&mut self, bytes: usize) -> Option<&'a [u8]> {
        self.0.split_off(..bytes)
    }
}
