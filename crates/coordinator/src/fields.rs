//! Kafka's encoding of fields: the plain one, and the compact one of flexible versions.

use bytes::{Buf, BufMut, Bytes, TryGetError};
use klamm_protocol::batch::Header;
pub(crate) use klamm_protocol::newer::put_varint;

use crate::Text;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum MalformedRecord {
    #[error("the record is cut short or garbled")]
    Garbled,
    #[error("the record has type or version {0}, which only a newer Klamm can read")]
    Newer(i16),
}

impl From<TryGetError> for MalformedRecord {
    fn from(_: TryGetError) -> Self {
        Self::Garbled
    }
}

/// A record as a coordinator's log holds it.
#[derive(Clone, Debug)]
pub struct Encoded {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    pub(crate) header: Option<(&'static [u8], Vec<u8>)>,
}

impl Encoded {
    pub fn header(&self) -> Option<Header<'_>> {
        self.header.as_ref().map(|(name, value)| (*name, Some(&value[..])))
    }
}

pub(crate) fn put_text(out: &mut Vec<u8>, text: &str) {
    out.put_i16(i16::try_from(text.len()).expect("the coordinator refuses longer text"));
    out.put_slice(text.as_bytes());
}

pub(crate) fn put_optional_text(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => put_text(out, text),
        None => out.put_i16(-1),
    }
}

pub(crate) fn put_length(out: &mut Vec<u8>, length: usize) {
    out.put_i32(i32::try_from(length).expect("the coordinator bounds what it holds"));
}

pub(crate) fn put_compact(out: &mut Vec<u8>, bytes: Option<impl AsRef<[u8]>>) {
    let bytes = bytes.as_ref().map(AsRef::as_ref);
    put_varint(out, bytes.map_or(0, |bytes| bytes.len() + 1));
    out.put_slice(bytes.unwrap_or_default());
}

/// Ends a flexible struct. None of ours has more than one tagged field, with tag 0.
pub(crate) fn put_tag(out: &mut Vec<u8>, value: Option<&[u8]>) {
    out.push(value.is_some().into());
    if let Some(value) = value {
        out.push(0);
        put_varint(out, value.len());
        out.put_slice(value);
    }
}

pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn header(
        headers: impl IntoIterator<Item = Header<'a>>,
        wanted: &[u8],
    ) -> Result<Self, MalformedRecord> {
        let found = headers.into_iter().find(|(name, _)| *name == wanted);
        found.and_then(|(_, value)| value).map(Self).ok_or(MalformedRecord::Garbled)
    }

    pub(crate) fn version(&mut self, known: i16) -> Result<(), MalformedRecord> {
        let found = self.0.try_get_i16()?;
        if found == known { Ok(()) } else { Err(MalformedRecord::Newer(found)) }
    }

    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8], MalformedRecord> {
        self.0.split_off(..length).ok_or(MalformedRecord::Garbled)
    }

    pub(crate) fn optional_text(&mut self) -> Result<Option<Text>, MalformedRecord> {
        let length = usize::try_from(self.0.try_get_i16()?).ok();
        length.map(|length| as_text(self.take(length)?)).transpose()
    }

    pub(crate) fn text(&mut self) -> Result<Text, MalformedRecord> {
        self.optional_text()?.ok_or(MalformedRecord::Garbled)
    }

    /// Null is empty.
    pub(crate) fn bytes(&mut self) -> Result<Bytes, MalformedRecord> {
        let length = self.0.try_get_i32()?.max(0) as usize;
        self.take(length).map(Bytes::copy_from_slice)
    }

    fn varint(&mut self) -> Result<usize, MalformedRecord> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let byte = self.0.try_get_u8()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(MalformedRecord::Garbled)
    }

    pub(crate) fn compact_bytes(&mut self) -> Result<Option<&'a [u8]>, MalformedRecord> {
        self.varint()?.checked_sub(1).map(|length| self.take(length)).transpose()
    }

    pub(crate) fn compact_optional_text(&mut self) -> Result<Option<Text>, MalformedRecord> {
        self.compact_bytes()?.map(as_text).transpose()
    }

    pub(crate) fn compact_text(&mut self) -> Result<Text, MalformedRecord> {
        self.compact_optional_text()?.ok_or(MalformedRecord::Garbled)
    }

    pub(crate) fn compact_array<T, C: FromIterator<T>>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, MalformedRecord>,
    ) -> Result<C, MalformedRecord> {
        (1..self.varint()?).map(|_| element(self)).collect()
    }

    /// Ends a flexible struct, and returns its field with tag 0.
    pub(crate) fn tag(&mut self) -> Result<Option<Self>, MalformedRecord> {
        let mut found = None;
        for _ in 0..self.varint()? {
            let (tag, size) = (self.varint()?, self.varint()?);
            let value = self.take(size)?;
            found = found.or((tag == 0).then_some(Self(value)));
        }
        Ok(found)
    }
}

fn as_text(bytes: &[u8]) -> Result<Text, MalformedRecord> {
    str::from_utf8(bytes).map(Text::from).or(Err(MalformedRecord::Garbled))
}
