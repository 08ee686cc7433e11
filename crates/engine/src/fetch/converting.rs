//! Reads for clients that know only the message formats from before batches. This waits for the disk.
//!
//! Converted records cannot stay on disk until the socket takes them. So a reply is kept small, and
//! smaller still while other replies use up the memory that they share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use klamm_protocol::batch::Batch;
use klamm_protocol::batch::old::{MessageSet, OldFormat};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::reading::{Budget, IN_MEMORY_BYTES, Read};
use super::{News, Records};
use crate::PartitionError;

const REPLY_BYTES: usize = 4 << 20;
const SHARED_BYTES: usize = 64 << 20;
/// Batches are read in pieces of this size, since it is not known how many will fit.
const PIECE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    pub format: OldFormat,
    /// From before KIP-74: a message over a partition's limit is cut off, which is how the client
    /// learns of it, and the client asks for its partitions in the same order every time.
    pub has_hard_limits: bool,
}

#[derive(Clone)]
pub(crate) struct ConversionMemory(Arc<Semaphore>);

impl Default for ConversionMemory {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(SHARED_BYTES)))
    }
}

/// A reply's part of the memory for converted records.
#[derive(Default)]
pub struct HeldMemory {
    _permit: Option<OwnedSemaphorePermit>,
}

impl Conversion {
    /// A result for each read, or `None` if the client would rather wait for more.
    pub(super) fn read(
        self,
        budget: Budget,
        reads: &[Read],
        memory: &ConversionMemory,
    ) -> Option<(Vec<Result<News, PartitionError>>, HeldMemory)> {
        // The stored sizes decide whether to wait, so that nothing is converted in vain.
        let mut results = budget.locate(reads)?;
        let permit = Arc::clone(&memory.0).try_acquire_many_owned(REPLY_BYTES as u32).ok();
        let allowance =
            budget.max_bytes.min(permit.as_ref().map_or(IN_MEMORY_BYTES, |_| REPLY_BYTES));

        let first = if self.has_hard_limits { fastrand::usize(..reads.len()) } else { 0 };
        let (mut taken, mut is_full) = (0, false);
        for place in (first..reads.len()).chain(0..first) {
            let (read, result) = (&reads[place], &mut results[place]);
            let Ok(news) = result else { continue };
            *news = News::of(news.bounds);
            if is_full {
                continue;
            }
            let room = allowance.saturating_sub(taken);
            match self.convert(read, room, taken == 0, news) {
                Ok(messages) if taken > 0 && messages.len() > room => is_full = true,
                Ok(messages) => {
                    taken += messages.len();
                    is_full = taken > 0 && taken >= allowance;
                    read.partition.topic.bytes_out.fetch_add(messages.len() as u64, Relaxed);
                    news.records = Records::InMemory(messages.into());
                }
                Err(error) => *result = Err(error),
            }
        }
        // All that is left may be what the format cannot say, and an empty reply makes clients spin.
        if taken == 0 && budget.min_bytes > 0 && results.iter().all(Result::is_ok) {
            return None;
        }
        let permit = permit.and_then(|mut all| all.split(taken.min(REPLY_BYTES)));
        Some((results, HeldMemory { _permit: permit }))
    }

    /// One partition's messages. Only the first can exceed `room`.
    fn convert(
        self,
        read: &Read,
        room: usize,
        opens_reply: bool,
        news: &mut News,
    ) -> Result<Vec<u8>, PartitionError> {
        let room = room.min(read.max_bytes);
        let mut set = MessageSet::new(self.format, room);
        let (mut next, mut stored, mut first_batch_bytes) = (read.offset, Vec::new(), 0);
        // Batches that give no message are passed here, since the client cannot tell that they exist.
        'reading: while next < news.bounds.committed {
            let (from, piece) =
                read.partition.read_alive(next, room.min(PIECE_BYTES), true, read.isolation)?;
            news.bounds = piece.bounds;
            let Some(mut slice) = piece.slice else { break };
            if slice.len() > read.max_bytes && !opens_reply && !self.has_hard_limits {
                break;
            }
            stored.clear();
            slice.read_into(&mut stored, usize::MAX)?;
            let mut rest = &stored[..];
            while !rest.is_empty() {
                let was_empty = set.is_empty();
                let added = Batch::first(rest)
                    .map_err(Into::into)
                    .and_then(|batch| set.add(&batch, from).map(|()| batch.header));
                let header = match added {
                    Ok(header) => header,
                    Err(error) if was_empty => return Err(error.into()),
                    // The next fetch begins there, and gets the error.
                    Err(_) => break 'reading,
                };
                if was_empty {
                    first_batch_bytes = header.size;
                }
                if set.is_full() {
                    break 'reading;
                }
                (next, rest) = (header.next_offset().max(next + 1), &rest[header.size..]);
            }
        }
        let mut messages = set.into_bytes();
        // What fits as it is stored is sent whole, as in Kafka, even if converting has made it larger.
        if self.has_hard_limits && first_batch_bytes > read.max_bytes {
            messages.truncate(read.max_bytes);
        }
        Ok(messages)
    }
}
