//! Walks a message before kafka-protocol decodes it.
//!
//! That crate allocates whatever a count on the wire declares, so 16 bytes can abort the process.
//! A message that passes the walk really holds every element it declares, and no more of them than
//! its budget.

pub mod newer;
mod own_shapes;
mod shape;
#[rustfmt::skip]
mod shapes;

use shape::{Field, Kind};

/// The most array elements in one request: a fetch of 100,000 one-partition topics fits.
pub const MAX_ELEMENTS: usize = 250_000;

/// An unknown tag makes the decoder allocate a map node, as large as this many elements.
const TAG_WEIGHT: usize = 8;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends before its last field")]
    Truncated,
    #[error("the message holds more than {limit} elements")]
    TooManyElements { limit: usize },
    #[error("API key {0} is unknown")]
    UnknownApi(i16),
    #[error("the message is malformed: {0}")]
    Malformed(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Request,
    Response,
}

/// Checks the body of a message and returns its length. Bytes after it are ignored, as in Kafka.
pub(crate) fn measure(
    body: &[u8],
    key: i16,
    side: Side,
    version: i16,
    limit: usize,
) -> Result<usize, DecodeError> {
    let api = shape_of(key, version)?;
    let flexible = version >= api.flexible_from;
    let mut walk = Walk { rest: body, version, flexible, elements: 0, limit };
    walk.fields(api.fields(side))?;
    Ok(body.len() - walk.rest.len())
}

fn shape_of(key: i16, version: i16) -> Result<&'static shape::ApiShape, DecodeError> {
    let api = own_shapes::find(key, version);
    let api = api.or_else(|| shapes::SHAPES.iter().find(|api| api.key == key));
    api.ok_or(DecodeError::UnknownApi(key))
}

/// The length of the tagged fields that end a flexible header.
pub(crate) fn measure_header_tags(bytes: &[u8]) -> Result<usize, DecodeError> {
    let mut walk = Walk { limit: MAX_ELEMENTS, ..Walk::flexible(bytes, 0) };
    walk.tags(&[])?;
    Ok(bytes.len() - walk.rest.len())
}

struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements: usize,
    limit: usize,
}

impl<'a> Walk<'a> {
    fn flexible(rest: &'a [u8], version: i16) -> Self {
        Self { rest, version, flexible: true, elements: 0, limit: usize::MAX }
    }

    fn fields(&mut self, fields: &[Field]) -> Result<(), DecodeError> {
        for field in fields {
            if field.tag.is_none() && field.exists_in(self.version) {
                self.value(&field.kind)?;
            }
        }
        if self.flexible { self.tags(fields) } else { Ok(()) }
    }

    fn tags(&mut self, fields: &[Field]) -> Result<(), DecodeError> {
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let size = self.varint()? as usize;
            let after = self.rest.len().checked_sub(size).ok_or(DecodeError::Truncated)?;
            match fields.iter().find(|f| f.tag == Some(tag) && f.exists_in(self.version)) {
                Some(field) => {
                    self.spend(1)?;
                    self.value(&field.kind)?;
                }
                None => {
                    self.spend(TAG_WEIGHT)?;
                    self.skip(size)?;
                }
            }
            // The decoder ignores a known tag's size, so a wrong one would let it read other
            // bytes as counts than this walk did.
            if self.rest.len() != after {
                return Err(DecodeError::Malformed(format!("tag {tag} declares a wrong size")));
            }
        }
        Ok(())
    }

    fn value(&mut self, kind: &Kind) -> Result<(), DecodeError> {
        match kind {
            Kind::Fixed(width) => self.skip(*width),
            Kind::Struct(fields) => self.fields(fields),
            // The decoder takes any other byte for null too.
            Kind::Optional(fields) if self.take()? == [1] => self.fields(fields),
            Kind::Optional(_) => Ok(()),
            Kind::Text | Kind::Bytes => {
                let length = self.length(kind)?;
                self.skip(length)
            }
            Kind::Array(element) => {
                let count = self.length(kind)?;
                if count > self.rest.len() {
                    return Err(DecodeError::Truncated);
                }
                self.spend(count)?;
                (0..count).try_for_each(|_| self.value(element))
            }
        }
    }

    /// Reads a length or a count; null is zero.
    fn length(&mut self, kind: &Kind) -> Result<usize, DecodeError> {
        let declared = match kind {
            _ if self.flexible => i64::from(self.varint()?) - 1,
            Kind::Text => i16::from_be_bytes(self.take()?).into(),
            _ => i32::from_be_bytes(self.take()?).into(),
        };
        match declared {
            ..-1 => Err(DecodeError::Malformed(format!("a length of {declared}"))),
            // A longer name could not be echoed in a reply of an older version.
            0x8000.. if matches!(kind, Kind::Text) => {
                Err(DecodeError::Malformed(format!("a string of {declared} bytes")))
            }
            _ => Ok(declared.max(0) as usize),
        }
    }

    fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let [byte] = self.take()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::Malformed("a varint longer than five bytes".into()))
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*taken)
    }

    fn skip(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.rest = self.rest.get(bytes..).ok_or(DecodeError::Truncated)?;
        Ok(())
    }

    fn spend(&mut self, elements: usize) -> Result<(), DecodeError> {
        self.elements += elements;
        if self.elements > self.limit {
            return Err(DecodeError::TooManyElements { limit: self.limit });
        }
        Ok(())
    }
}
