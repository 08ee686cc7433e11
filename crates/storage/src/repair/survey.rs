//! Finds the sound batches of one segment file. It only reads.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use klamm_protocol::Offset;
use klamm_protocol::batch::BatchHeader;

use super::Damage;
use crate::disk::OsFile;
use crate::error::{Context, Result, StorageError};
use crate::format::{self, HEADER_BYTES};
use crate::segment::Cursor;

/// Sound batches that follow each other, in the file and in their offsets.
#[derive(Clone)]
pub(super) struct Run {
    pub(super) bytes: Range<u64>,
    pub(super) offsets: Range<Offset>,
    /// It is one batch after a gap, so nothing vouches for its base offset, which no checksum covers.
    is_lone: bool,
}

pub(super) struct Survey {
    pub(super) path: PathBuf,
    pub(super) runs: Vec<Run>,
    /// In order. Each lies before, between or after the runs.
    pub(super) damage: Vec<Damage>,
}

impl Survey {
    /// Of the `bytes` that should hold `offsets`. With an end at the largest value, it is not known.
    pub(super) fn of(path: &Path, bytes: Range<u64>, offsets: Range<Offset>) -> Result<Self> {
        let mut survey = Self { path: path.into(), runs: Vec::new(), damage: Vec::new() };
        let file = match OsFile::read_only(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                survey.note(0, "the file is missing", offsets);
                return Ok(survey);
            }
            opened => opened.context("open", path)?,
        };
        match format::SEGMENT.check(&file, || path.into()) {
            Err(StorageError::Damaged { cause, .. }) if bytes.start == HEADER_BYTES => {
                survey.note(0, &cause, offsets.start..offsets.start);
            }
            Err(StorageError::Damaged { .. }) | Ok(()) => {}
            Err(error) => return Err(error),
        }
        let mut cursor = Cursor::over(path, bytes.start, bytes.end)?;
        let mut flaw = None;
        loop {
            let position = cursor.position();
            let cause = match next_sound(&mut cursor, &offsets) {
                Ok(None) => break,
                Ok(Some(header)) => {
                    cursor.skip(&header);
                    survey.take(position, &header, offsets.start, &mut flaw);
                    continue;
                }
                Err(StorageError::Damaged { cause, .. }) => cause,
                Err(error) => return Err(error),
            };
            let is_first = flaw.is_none();
            flaw.get_or_insert((position, cause));
            resume(&mut cursor, path, &offsets, is_first)?;
        }
        let reached = survey.runs.last().map_or(offsets.start, |run| run.offsets.end);
        if offsets.end != Offset::MAX && reached < offsets.end {
            flaw.get_or_insert((cursor.position(), "the last batches are missing".into()));
        }
        if let Some((position, cause)) = flaw {
            survey.note(position, &cause, reached..offsets.end);
        }
        Ok(survey)
    }

    fn note(&mut self, position: u64, cause: &str, lost: Range<Offset>) {
        self.damage.push(Damage { path: self.path.clone(), position, cause: cause.into(), lost });
    }

    fn take(
        &mut self,
        position: u64,
        header: &BatchHeader,
        first: Offset,
        flaw: &mut Option<(u64, String)>,
    ) {
        let (base, next) = (header.base_offset, header.next_offset());
        let end_of = |runs: &[Run]| runs.last().map(|run| run.offsets.end);
        if let Some((last, earlier)) = self.runs.split_last().filter(|it| base < it.0.offsets.end) {
            let cause = String::from("the batch's offsets are out of order");
            if !last.is_lone || end_of(earlier).is_some_and(|end| base < end) {
                flaw.get_or_insert((position, cause));
                return;
            }
            let at = last.bytes.start;
            // What was noted as lost just before that batch is noted again, up to this one.
            let before = self.damage.pop_if(|it| it.lost.end == last.offsets.start);
            *flaw = Some(before.map_or((at, cause), |it| (it.position, it.cause)));
            self.runs.pop();
        }
        let (reached, end) = (end_of(&self.runs).unwrap_or(first), position + header.size as u64);
        if let Some((at, cause)) = flaw.take() {
            self.note(at, &cause, reached..base.max(reached));
        }
        match self.runs.last_mut().filter(|it| (it.bytes.end, it.offsets.end) == (position, base)) {
            Some(run) => (run.bytes.end, run.offsets.end, run.is_lone) = (end, next, false),
            None => self.runs.push(Run {
                bytes: position..end,
                offsets: base..next,
                is_lone: base > reached,
            }),
        }
    }
}

/// Leaves the cursor where it is.
fn next_sound(cursor: &mut Cursor, offsets: &Range<Offset>) -> Result<Option<BatchHeader>> {
    let Some(header) = cursor.header()? else { return Ok(None) };
    if header.next_offset() <= offsets.start || header.next_offset() > offsets.end {
        return Err(cursor.damaged("the batch's offsets do not belong in this file"));
    }
    cursor.with_batch(&header, |_| Ok(Some(header)))
}

/// Moves past a bad batch. Its own length is tried first, since a record may hold what looks like a
/// batch.
fn resume(cursor: &mut Cursor, path: &Path, offsets: &Range<Offset>, is_first: bool) -> Result<()> {
    if let Some(header) = cursor.header().ok().flatten().filter(|_| is_first) {
        let mut ahead = Cursor::over(path, cursor.position() + header.size as u64, u64::MAX)?;
        if next_sound(&mut ahead, offsets).is_ok() {
            cursor.skip(&header);
            return Ok(());
        }
    }
    cursor.seek_magic()
}
