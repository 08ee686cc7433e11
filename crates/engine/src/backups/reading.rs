//! Reads batches for a backup. This waits for the disk.

use klamm_backup::{Got, Want};
use klamm_protocol::batch::Batch;
use klamm_storage::Isolation;

use super::BackupError;
use super::cut::name_of;
use crate::{Engine, Partition, PartitionError};

/// A reply becomes one file of the backup, and a restore reads it a piece at a time.
const REPLY_BYTES: usize = 8 << 20;
const PIECE_BYTES: usize = 4 << 20;
/// With less room than this, a reply is full.
const MIN_PIECE_BYTES: usize = 1 << 20;

impl Engine {
    /// An error only if nothing comes before it.
    pub(super) fn read_for_backup(
        &self,
        wants: Vec<Want>,
    ) -> Result<(Vec<Got>, Vec<u8>), BackupError> {
        let (mut got, mut bytes) = (Vec::<Got>::new(), Vec::with_capacity(REPLY_BYTES));
        for mut want in wants {
            while want.from < want.until && bytes.len() + MIN_PIECE_BYTES <= REPLY_BYTES {
                let before = bytes.len();
                let partition = self.partition(want.partition).map_err(BackupError::from);
                match partition.and_then(|it| self.read_piece(&it, want, &mut bytes)) {
                    Ok(piece) => {
                        want.from = piece.next;
                        got.push(piece);
                    }
                    Err(error) if got.is_empty() => return Err(error),
                    Err(_) => {
                        bytes.truncate(before);
                        return Ok((got, bytes));
                    }
                }
            }
        }
        Ok((got, bytes))
    }

    fn read_piece(
        &self,
        partition: &Partition,
        want: Want,
        out: &mut Vec<u8>,
    ) -> Result<Got, BackupError> {
        let (bounds, at) = (partition.bounds()?, out.len());
        let name = || name_of(&self.image(), want.partition);
        if bounds.end < want.until {
            return Err(BackupError::Refused(format!("{} has been cut back meanwhile", name())));
        } else if bounds.committed < want.until {
            return Err(PartitionError::CatchingUp.into());
        }
        let room = PIECE_BYTES.min(REPLY_BYTES - at);
        let read = partition.replica.log.read(
            want.from.max(bounds.start),
            room,
            true,
            Isolation::Uncommitted,
        );
        let read = read.map_err(|why| match why.into() {
            // Retention has just moved the start.
            PartitionError::OutOfRange => PartitionError::CatchingUp,
            other => other,
        })?;
        if let Some(mut slice) = read.slice {
            slice.read_into(out, usize::MAX).map_err(PartitionError::from)?;
        }
        let (mut next, mut size) = (None, 0);
        for batch in Batch::split(&out[at..]) {
            let batch =
                batch.and_then(|batch| batch.verify_checksum().map(|()| batch)).map_err(|why| {
                    let offset = next.unwrap_or(want.from);
                    BackupError::Refused(format!("{} is damaged at offset {offset}: {why}", name()))
                })?;
            if batch.header.base_offset >= want.until {
                break;
            }
            (next, size) = (Some(batch.header.next_offset()), size + batch.header.size);
        }
        out.truncate(at + size);
        let next = next.unwrap_or(want.until);
        Ok(Got { partition: want.partition, start: bounds.start, next, bytes: size as u32 })
    }
}
