//! The API versions that Kafka 4.0 removed, and that kafka-protocol lacks with it.
//!
//! Nearly all are the oldest kept version less a few fields. So their bytes are translated to and
//! from that version, and nothing else has to know of them. Only ListOffsets 0 asks another
//! question than its successors, and has types of its own.

mod layouts;
mod list_offsets;

use layouts::Part;
pub use list_offsets::{OldListOffsetsRequest, OldListOffsetsResponse, OldOffsets, OldOffsetsAsk};

use crate::guard::{DecodeError, Side};

const SOURCE_DEFAULT: u8 = 5;
const SOURCE_UNKNOWN: u8 = 0xff;

pub(crate) fn is_translated(key: i16) -> bool {
    layouts::of(key).is_some()
}

/// Rewrites a message's body for another version. The result is at most half as long again, but
/// for the few bytes of a constant.
pub(crate) fn translate(
    body: &[u8],
    key: i16,
    side: Side,
    from: i16,
    to: i16,
) -> Result<Vec<u8>, DecodeError> {
    let unknown = || DecodeError::Malformed(format!("there is no version {}", from.min(to)));
    let (request, response) = layouts::of(key).filter(|_| from.min(to) >= 0).ok_or_else(unknown)?;
    let out = Vec::with_capacity(body.len() + 16);
    // A reply may say less to an old client. A request must not come to ask for something else.
    let may_drop = side == Side::Response || from < to;
    let mut translation = Translation { rest: body, out, from, to, may_drop };
    translation.parts(if side == Side::Request { request } else { response })?;
    Ok(translation.out)
}

struct Translation<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
    from: i16,
    to: i16,
    may_drop: bool,
}

impl Translation<'_> {
    fn parts(&mut self, parts: &[Part]) -> Result<(), DecodeError> {
        parts.iter().try_for_each(|part| self.part(part))
    }

    fn part(&mut self, part: &Part) -> Result<(), DecodeError> {
        match part {
            Part::Fixed(width) => self.copy(*width),
            Part::Rest => self.copy(self.rest.len()),
            Part::Text => {
                let length = i16::from_be_bytes(self.copied()?);
                self.copy(length.max(0) as usize)
            }
            Part::Bytes => {
                let length = i32::from_be_bytes(self.copied()?);
                self.copy(length.max(0) as usize)
            }
            // Every element takes a byte or more, so a count that lies ends with the input.
            Part::Array(element) => {
                (0..i32::from_be_bytes(self.copied()?)).try_for_each(|_| self.parts(element))
            }
            Part::Within(versions, part, default) => {
                let start = self.out.len();
                if versions.contains(&self.from) {
                    self.part(part)?;
                } else {
                    self.out.extend_from_slice(default);
                }
                if !versions.contains(&self.to) {
                    if !self.may_drop && self.out[start..] != **default {
                        let cause = format!("it has a field that version {} lacks", self.to);
                        return Err(DecodeError::Malformed(cause));
                    }
                    self.out.truncate(start);
                }
                Ok(())
            }
            Part::ConfigSource => {
                let byte = *self.rest.split_off_first().ok_or(DecodeError::Truncated)?;
                self.out.push(match (self.to, byte) {
                    (0, source) => (source == SOURCE_DEFAULT).into(),
                    (_, 0) => SOURCE_UNKNOWN,
                    _ => SOURCE_DEFAULT,
                });
                Ok(())
            }
        }
    }

    fn copy(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.out.extend_from_slice(self.rest.split_off(..bytes).ok_or(DecodeError::Truncated)?);
        Ok(())
    }

    fn copied<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let bytes = *self.rest.first_chunk().ok_or(DecodeError::Truncated)?;
        self.copy(N).map(|()| bytes)
    }
}
