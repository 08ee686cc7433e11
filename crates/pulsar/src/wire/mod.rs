//! Pulsar's frames. After its size, a frame has a command behind a size of its own. One that carries a
//! message goes on with a magic number, a CRC-32C of the rest, the metadata behind its size, and the
//! payload.
//!
//! Only the fields that Klamm reads or writes are defined. None is recursive, and decoding allocates
//! only for what has arrived, so the limit on a command's size bounds time and memory.

mod metadata;
mod replies;
mod requests;

use bytes::{Buf, BufMut, Bytes};
use klamm_engine::connections::Hangup;
use klamm_protocol::crc32c;
use prost::Message;

pub(crate) use self::metadata::*;
pub(crate) use self::replies::*;
pub(crate) use self::requests::*;

/// For a command, and for a message's metadata.
const MAX_HEAD_BYTES: usize = 1 << 20;
const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];

#[derive(Debug, thiserror::Error)]
pub(crate) enum WireError {
    #[error("a frame is cut short, or is not in Pulsar's protocol")]
    Short,
    #[error("a command or its metadata has {0} bytes, and the limit is {MAX_HEAD_BYTES}")]
    TooLarge(usize),
    #[error("a command or its metadata cannot be read: {0}")]
    Garbled(#[from] prost::DecodeError),
    #[error("a message does not match its checksum")]
    Checksum,
    #[error("Pulsar's command number {0} is not served")]
    NotServed(i32),
}

impl From<WireError> for Hangup {
    fn from(error: WireError) -> Self {
        match error {
            WireError::NotServed(_) => Self::NotServed(error.to_string()),
            _ => Self::Malformed(error.to_string()),
        }
    }
}

/// Also returns what follows the command.
pub(crate) fn read_command(mut frame: Bytes) -> Result<(Request, Bytes), WireError> {
    let (RequestFrame { kind, body }, size) = read_head(&frame)?;
    frame.advance(size);
    Ok((body.ok_or(WireError::NotServed(kind))?, frame))
}

/// The metadata and the payload in what follows a command.
pub(crate) fn read_message(mut rest: Bytes) -> Result<(SentMetadata, Bytes), WireError> {
    if let Some(summed) = rest.strip_prefix(&CHECKSUM_MAGIC) {
        let (checksum, covered) = summed.split_first_chunk().ok_or(WireError::Short)?;
        if u32::from_be_bytes(*checksum) != crc32c(&[covered]) {
            return Err(WireError::Checksum);
        }
        rest.advance(rest.len() - covered.len());
    }
    let (metadata, size) = read_head(&rest)?;
    rest.advance(size);
    Ok((metadata, rest))
}

/// A message behind its size, and how many bytes both take.
pub(crate) fn read_head<M: Message + Default>(bytes: &[u8]) -> Result<(M, usize), WireError> {
    let (size, rest) = bytes.split_first_chunk().ok_or(WireError::Short)?;
    let head = rest.get(..u32::from_be_bytes(*size) as usize).ok_or(WireError::Short)?;
    if head.len() > MAX_HEAD_BYTES {
        return Err(WireError::TooLarge(head.len()));
    }
    Ok((M::decode(head)?, size.len() + head.len()))
}

pub(crate) fn put_command(out: &mut Vec<u8>, reply: impl Into<Reply>) {
    let frame = ReplyFrame::of(reply.into());
    sized(out, |out| put_head(out, &frame));
}

pub(crate) fn put_message(
    out: &mut Vec<u8>,
    command: Delivered,
    metadata: &DeliveredMetadata,
    payload: &[u8],
) {
    sized(out, |out| {
        put_head(out, &ReplyFrame::of(command.into()));
        out.put_slice(&CHECKSUM_MAGIC);
        behind(
            out,
            |covered| crc32c(&[covered]),
            |out| {
                put_head(out, metadata);
                out.put_slice(payload);
            },
        );
    });
}

fn put_head(out: &mut Vec<u8>, message: &impl Message) {
    sized(out, |out| message.encode_raw(out));
}

fn sized(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    behind(out, |written| written.len() as u32, write);
}

/// Writes something behind a number that follows from it.
fn behind(out: &mut Vec<u8>, number: impl Fn(&[u8]) -> u32, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.put_u32(0);
    write(out);
    let (place, written) = out[start..].split_at_mut(size_of::<u32>());
    place.copy_from_slice(&number(written).to_be_bytes());
}
