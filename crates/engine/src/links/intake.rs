//! Puts what a source has answered into the logs here. This waits for the disk.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use klamm_protocol::batch::old::{OldFormat, as_batches};
use klamm_protocol::batch::{
    Aborts, Batch, BatchError, CheckedBatch, Mirrored, Origin, agrees, gap_until,
};
use klamm_protocol::messages::fetch_response::AbortedTransaction;
use klamm_protocol::{LeaderEpoch, Offset};
use klamm_storage::Isolation;

use super::Run;
use super::board::Warning;
use super::pull::{Kind, Pull, Trouble, Trust};
use crate::{Partition, PartitionError, now_ms};

/// Its length, and the offset before that.
const MESSAGE_PREFIX_BYTES: i32 = 12;

#[derive(Default)]
pub(super) struct Answer {
    pub(super) records: Bytes,
    pub(super) aborted: Vec<AbortedTransaction>,
}

#[derive(Default)]
pub(super) struct Intake {
    pub(super) newest_ms: Option<i64>,
    /// The log's start has yet to reach the source's, which it can only once that is committed.
    pub(super) is_trimming: bool,
}

/// What a merge makes of an answer.
struct Adopted {
    batches: Vec<CheckedBatch>,
    position: Offset,
    last_epoch: Option<LeaderEpoch>,
    newest_ms: Option<i64>,
}

fn overtaken() -> Trouble {
    Trouble::Passing("another link has appended the same records".into())
}

impl Run {
    pub(super) fn take_in(&self, pull: &mut Pull, answer: &Answer) -> Result<Intake, Trouble> {
        let mut partition = pull.partition(&self.engine)?;
        if !answer.records.is_empty() {
            partition = partition.with_enough_in_sync()?;
            self.engine.check_quota(&partition)?;
        }
        let before = pull.fetch_offset();
        let intake = match pull.kind {
            Kind::Mirror(_) => self.mirror(pull, &partition, &answer.records)?,
            Kind::Merge { origin, stored, .. } => {
                self.merge(pull, &partition, (origin, stored), answer)?
            }
        };
        // Before KIP-74 a broker cuts off a message that is larger than what was asked for.
        let size =
            answer.records.get(8..).and_then(<[u8]>::first_chunk).map(|it| i32::from_be_bytes(*it));
        pull.needs_bytes = match size.filter(|_| pull.fetch_offset() == before) {
            Some(size) => size.saturating_add(MESSAGE_PREFIX_BYTES),
            None => 0,
        };
        pull.has_succeeded |= !matches!(pull.kind, Kind::Mirror(Trust::Comparing | Trust::Probing));
        Ok(intake)
    }

    /// The source has refused the offset to fetch, and has the offsets from `start` to `end`.
    pub(super) fn return_to_range(
        &self,
        pull: &mut Pull,
        start: Offset,
        end: Offset,
    ) -> Result<(), Trouble> {
        let (asked, position, name) = (pull.fetch_offset(), pull.position, pull.name());
        (pull.source_start, pull.source_end) = (start, Some(end));
        if asked < start {
            if Offset::ZERO < position && position < start {
                self.board.missed_records.fetch_add(start.get().abs_diff(position.get()), Relaxed);
                let last = start.get() - 1;
                let text = format!(
                    "the source deleted offsets {position} to {last} of {name} before they were copied"
                );
                self.board.warn(Warning::Missed(pull.source.topic.clone()), Some(text));
            }
            pull.position = position.max(start);
            match &mut pull.kind {
                Kind::Mirror(trust) => *trust = Trust::Verified,
                Kind::Merge { last_epoch, .. } => *last_epoch = None,
            }
        } else if asked <= end {
            // Kafka answers so for an epoch that it does not know.
            pull.forget_epoch();
            return Err(Trouble::Passing(format!(
                "the source has refused offset {asked} of {name}"
            )));
        } else if matches!(pull.kind, Kind::Mirror(_)) {
            return Err(Trouble::Diverged(format!(
                "the source's {name} ends at offset {end} and the mirror at {position}: the source's \
                 log was truncated, or its topic was created again"
            )));
        } else {
            self.rewind(pull, end);
        }
        Ok(())
    }

    /// A merge's source has been cut back to `end`.
    pub(super) fn rewind(&self, pull: &mut Pull, end: Offset) {
        let (position, name) = (pull.position, pull.name());
        let text = format!("the source's {name} was truncated from offset {position} to {end}");
        self.board.warn(Warning::Cut(pull.source.topic.clone()), Some(text));
        pull.position = position.min(end);
        pull.forget_epoch();
    }

    fn max_batch_bytes(&self) -> usize {
        self.engine.settings.max_decompressed_batch_bytes
    }

    fn mirror(
        &self,
        pull: &mut Pull,
        partition: &Partition,
        fetched: &[u8],
    ) -> Result<Intake, Trouble> {
        if !self.verify(pull, partition, fetched)? {
            return Ok(Intake::default());
        }
        let end = partition.bounds()?.end;
        let mirrored = Mirrored::new(fetched, end, pull.epoch, self.max_batch_bytes());
        let Mirrored { bytes, records, max_timestamp, .. } =
            mirrored.map_err(|it| pull.unreadable(it))?;
        let mut batches = Bytes::from(bytes);
        // The source has deleted everything, and its next record must still get the same offset.
        if batches.is_empty() && end < pull.position && pull.source_end == Some(pull.position) {
            batches = gap_until(pull.position, pull.epoch);
        }
        if !batches.is_empty() {
            pull.appended = self.engine.append_for_link(
                partition,
                (records, batches.len()),
                |log, options| match log.bounds()?.end == end {
                    true => Ok(log.copy(&batches, &[], options, now_ms())?),
                    false => Err(overtaken()),
                },
            )?;
            pull.position = pull.appended.max(pull.position);
        }
        let is_trimming = self.follow_start(partition, pull.source_start)?;
        Ok(Intake { newest_ms: (max_timestamp >= 0).then_some(max_timestamp), is_trimming })
    }

    /// False until the source has shown what it holds where the mirror ends.
    fn verify(
        &self,
        pull: &mut Pull,
        partition: &Partition,
        fetched: &[u8],
    ) -> Result<bool, Trouble> {
        let Kind::Mirror(trust) = &mut pull.kind else { return Ok(true) };
        let is_short = fetched.is_empty() && pull.source_end.is_some_and(|end| end < pull.position);
        match trust {
            Trust::Verified => return Ok(true),
            Trust::Comparing if !is_short => {}
            _ => {
                *trust = if *trust == Trust::Probing { Trust::Comparing } else { Trust::Probing };
                return Ok(false);
            }
        }
        let (last, max_bytes) = (pull.fetch_offset(), self.max_batch_bytes());
        let Some(theirs) = as_batches(fetched, max_bytes).next() else { return Ok(false) };
        let mut ours = Vec::new();
        // Retention here may have taken it meanwhile.
        if last >= partition.bounds()?.start {
            let piece = partition.replica.log.read(last, 1, true, Isolation::Replica);
            if let Some(mut slice) = piece.map_err(PartitionError::from)?.slice {
                slice.read_into(&mut ours, usize::MAX)?;
            }
        }
        let is_compacted = partition.settings.cleanup.compact;
        let compare = || {
            let theirs = theirs?;
            let theirs = Batch::first(&theirs)?;
            theirs.verify_checksum()?;
            Ok(ours.is_empty() || agrees(&Batch::first(&ours)?, &theirs, is_compacted, max_bytes)?)
        };
        if !compare().map_err(|error: BatchError| pull.unreadable(error))? {
            return Err(Trouble::Diverged(format!(
                "the source's {} has other records than the mirror at offset {last}: the source's \
                 log was truncated, or its topic was created again",
                pull.name()
            )));
        }
        pull.kind = Kind::Mirror(Trust::Verified);
        Ok(true)
    }

    /// True if it has to be done again.
    fn follow_start(&self, partition: &Partition, start: Offset) -> Result<bool, PartitionError> {
        let bounds = partition.bounds()?;
        // The subscriptions here may be slower than those for which the source has deleted.
        if start <= bounds.start || partition.settings.until_acked {
            return Ok(false);
        }
        let _gate = partition.enter_as_leader()?;
        let reached = partition.replica.log.delete_before(start.min(bounds.committed))?;
        partition.replica.wake();
        self.engine.note_shrinking(partition.id().topic);
        Ok(reached < start)
    }

    fn merge(
        &self,
        pull: &mut Pull,
        partition: &Partition,
        (origin, mut stored): (Origin, Option<Offset>),
        answer: &Answer,
    ) -> Result<Intake, Trouble> {
        let Adopted { batches, position, last_epoch, newest_ms } =
            self.adopt(pull, origin, answer).map_err(|error| pull.unreadable(error))?;
        if !batches.is_empty() {
            let headers = || batches.iter().map(CheckedBatch::header);
            let size = (
                headers().map(|it| u64::from(it.record_count)).sum(),
                headers().map(|it| it.size).sum(),
            );
            pull.appended = self.engine.append_for_link(partition, size, |log, options| {
                if log.position(origin)? != stored {
                    return Err(overtaken());
                }
                batches
                    .iter()
                    .try_for_each(|batch| log.append(batch, options, now_ms()).map(drop))?;
                stored = log.position(origin)?;
                Ok(())
            })?;
        }
        (pull.position, pull.kind) = (position, Kind::Merge { origin, stored, last_epoch });
        Ok(Intake { newest_ms, is_trimming: false })
    }

    /// A bad batch is an error only if nothing comes before it.
    fn adopt(&self, pull: &Pull, origin: Origin, answer: &Answer) -> Result<Adopted, BatchError> {
        let (position, max_bytes) = (pull.position, self.max_batch_bytes());
        let last_epoch =
            if let Kind::Merge { last_epoch, .. } = pull.kind { last_epoch } else { None };
        let mut adopted = Adopted { batches: Vec::new(), position, last_epoch, newest_ms: None };
        // That gathers single messages into batches, and keeps their codec.
        let converted = OldFormat::of(&answer.records)
            .map(|_| Mirrored::new(&answer.records, position, pull.epoch, max_bytes))
            .transpose()?;
        let mut aborts = Aborts::new(&answer.aborted);
        let mut add = |batch: Batch<'_>, adopted: &mut Adopted| {
            batch.verify_checksum()?;
            let (header, is_aborted) = (batch.header, aborts.hide(&batch.header));
            if header.next_offset() > adopted.position {
                if !is_aborted {
                    let label = &self.link.name;
                    adopted.batches.extend(origin.adopt(
                        &batch,
                        adopted.position,
                        label,
                        max_bytes,
                    )?);
                }
                adopted.position = header.next_offset();
                adopted.last_epoch = header.leader_epoch.filter(|_| converted.is_none());
                adopted.newest_ms =
                    adopted.newest_ms.max(Some(header.max_timestamp).filter(|&ms| ms >= 0));
            }
            Ok(())
        };
        for batch in Batch::split(converted.as_ref().map_or(&answer.records, |it| &it.bytes)) {
            match batch.and_then(|batch| add(batch, &mut adopted)) {
                Err(error) if adopted.position == position => return Err(error),
                Err(_) => break,
                Ok(()) => {}
            }
        }
        Ok(adopted)
    }
}
