//! Gets the batches before a log's start off the disk, where they share a segment with later ones.

use super::{Log, State};
use crate::error::Result;
use crate::format::HEADER_BYTES;
use crate::segment::{Cursor, Extent, IndexEntry};

/// The rest of a segment is copied if it is no larger than this, or than so many times what goes.
const CHEAP_BYTES: u64 = 1 << 20;
const MAX_COPIED_PER_SHED: u64 = 4;

impl Log {
    /// Ends the active segment if the log starts inside it, so that it can go before long.
    pub fn close_begun_segment(&self) -> Result<()> {
        self.online()?.close_begun_segment();
        Ok(())
    }

    /// Rewrites the first segment without them, if that is worth its cost. False if it has to be
    /// tried again later.
    pub fn shed(&self) -> Result<bool> {
        let Some(_turn) = self.rewriting.try_lock() else { return Ok(false) };
        let mut state = self.online()?;
        state.close_begun_segment();
        let (bounds, branch) = (state.bounds, state.branch);
        let first = state.extents.first().filter(|first| first.base() < bounds.start).cloned();
        drop(state);
        let Some(first) = first else { return Ok(true) };
        if first.span.end > bounds.committed {
            return Ok(false);
        }
        let (position, _) = first.locate(bounds.start)?;
        let (dead, live) = (position - HEADER_BYTES, first.span.size - position);
        if dead == 0 || live > CHEAP_BYTES.max(MAX_COPIED_PER_SHED * dead) {
            return Ok(true);
        }
        let mut draft = self.draft(&first);
        first.copy_from(position, draft.extent())?;
        self.swap(&[first], draft, branch)
    }
}

impl State {
    fn close_begun_segment(&mut self) {
        self.sealed |= self.active().is_some_and(|active| active.base() < self.bounds.start);
    }
}

impl Extent {
    fn copy_from(&self, position: u64, output: &mut Self) -> Result<()> {
        let mut cursor = self.segment.cursor(position, self.span.size, Cursor::SCANNING)?;
        let mut buffer = Vec::new();
        while let Some(header) = cursor.header()? {
            cursor.with_batch(&header, |batch| {
                buffer.extend_from_slice(batch.bytes());
                Ok(())
            })?;
            output.grow(&header, IndexEntry::USUAL_INTERVAL_BYTES);
            cursor.skip(&header);
            if buffer.len() >= Cursor::SCANNING || cursor.position() == self.span.size {
                output.segment.write([&buffer], output.span.size - buffer.len() as u64)?;
                buffer.clear();
            }
        }
        // No checksum covers a base offset.
        if output.span.end != self.span.end {
            return Err(cursor.damaged("the batch's offsets are out of order"));
        }
        output.span.due_ms = self.span.due_ms;
        Ok(())
    }
}
