//! The varints and runs of bytes that Avro and Protobuf are both made of.

use crate::errors::Fault;

/// What is left of a payload.
pub(crate) struct Cursor<'a>(pub(crate) &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub(crate) fn take(&mut self, count: u64) -> Result<&'a [u8], Fault> {
        let split = usize::try_from(count).ok().and_then(|count| self.0.split_at_checked(count));
        let (taken, rest) = split.ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (taken, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*taken)
    }

    #[inline]
    pub(crate) fn varint(&mut self) -> Result<u64, Fault> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let [byte] = self.array()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok(number);
            }
        }
        Err(Fault::new("holds a number of more than 64 bits"))
    }

    #[inline]
    pub(crate) fn zigzag(&mut self) -> Result<i64, Fault> {
        self.varint().map(|raw| (raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
    }
}

#[inline]
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| Fault::new("is not valid UTF-8"))
}

#[inline]
pub(crate) fn check_utf8(bytes: &[u8]) -> Result<(), Fault> {
    if bytes.is_ascii() { Ok(()) } else { utf8(bytes).map(drop) }
}

#[cold]
fn cut_short() -> Fault {
    Fault::new("is cut short")
}
