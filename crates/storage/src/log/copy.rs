//! The follower's append: takes batches with the offsets and epochs that the leader gave them.

use bytes::Bytes;
use klamm_protocol::Offset;
use klamm_protocol::batch::{Batch, BatchError, BatchHeader, Marker};

use super::append::Run;
use super::{AppendOptions, Durability, Log, Period, State};
use crate::error::AppendError;
use crate::manifest::Frame;
use crate::notes::{Gap, Notes};

type Checked = (BatchHeader, Option<Marker>);

impl Log {
    /// Appends whole batches as a leader's [`Log::read`] gave them, whatever the epoch and the
    /// admission in `options`. Offsets may be skipped, which costs one sync, and an empty log takes
    /// a batch that begins before its end. After a misfit the log is as it was; after a failed
    /// write it may have taken some of the batches. Those that `times` does not cover count as
    /// appended now.
    pub fn copy(
        &self,
        batches: &Bytes,
        times: &[Period],
        options: &AppendOptions,
        now_ms: i64,
    ) -> Result<(), AppendError> {
        let checked = check(batches)?;
        if options.durability == Durability::Sync && !checked.is_empty() {
            self.shared.rounds.wait_for_room();
        }
        let mut state = self.online()?;
        let mut noted = Vec::new();
        while let gaps = state.gaps_before(&checked)?
            && gaps != noted
            && !self.is_in_memory()
        {
            drop(state);
            self.shared.reserve.admit(now_ms)?;
            self.note(gaps.clone())?;
            (state, noted) = (self.online()?, gaps);
        }

        let (mut rest, mut at) = (&checked[..], 0);
        while let Some((first, _)) = rest.first() {
            let taken = state.roomy(first.size, options, now_ms).map_or(0, |active| active.bytes());
            let (mut size, segment_bytes) = (first.size, state.segment_bytes(options));
            let fitting = rest[1..].iter().take_while(|(header, _)| {
                let fits = taken + (size + header.size) as u64 <= segment_bytes;
                size += if fits { header.size } else { 0 };
                fits
            });
            let (together, later) = rest.split_at(1 + fitting.count());
            // What is not committed has to be taken all the same, or it never would be.
            self.fit_into_ring(&mut state, size, options.lifespan);
            let body = batches.slice(at..at + size);
            let run = Run { batches: together, head: None, body, times, due_ms: None };
            self.extend(&mut state, run, false, options, now_ms)?;
            (rest, at) = (later, at + size);
        }
        Ok(())
    }

    fn note(&self, gaps: Vec<Gap>) -> Result<(), AppendError> {
        let mut frame = Frame::default();
        frame.notes.insert(self.id, Notes { gaps, ..Notes::default() });
        Ok(self
            .shared
            .amend_manifest(frame, &[self])
            .map_err(|e| self.shared.reserve.refusal(e))?)
    }
}

impl State {
    fn gaps_before(&self, batches: &[Checked]) -> Result<Vec<Gap>, AppendError> {
        let (mut end, mut is_empty) = (self.bounds.end, self.extents.is_empty());
        let mut gaps = Vec::new();
        for (header, _) in batches {
            let (base, next) = (header.base_offset, header.next_offset());
            if base < end && !(is_empty && next > end) {
                let last = header.last_offset();
                return Err(AppendError::Misfit(format!(
                    "it holds offsets {base} to {last}, and the log has reached {end}"
                )));
            }
            gaps.extend((base != end).then_some(Gap { branch: self.branch, from: end, to: base }));
            (end, is_empty) = (next, false);
        }
        Ok(gaps)
    }
}

fn check(bytes: &[u8]) -> Result<Vec<Checked>, AppendError> {
    let one = |bytes| {
        let batch = Batch::first(bytes)?;
        batch.verify_checksum()?;
        if batch.header.next_offset() == Offset::MAX {
            return Err(BatchError::Invalid("its offsets run past the largest"));
        }
        Ok((batch.header, Marker::of(&batch)?))
    };
    let (mut checked, mut at) = (Vec::new(), 0);
    while at < bytes.len() {
        let batch = one(&bytes[at..])
            .map_err(|error| AppendError::Misfit(format!("at byte {at}, {error}")))?;
        at += batch.0.size;
        checked.push(batch);
    }
    Ok(checked)
}
