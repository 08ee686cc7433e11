//! Puts a new revision in the place of closed segments. Until a checkpoint records the swap, a crash
//! simply leaves the old ones in charge.

use super::Log;
use crate::error::Result;
use crate::layout::{Branch, Part, SegmentName};
use crate::segment::Extent;

/// A segment that is removed unless the log takes it.
pub(super) struct Draft(Option<Extent>);

impl Draft {
    pub(super) fn extent(&mut self) -> &mut Extent {
        self.0.as_mut().expect("only a swap takes it")
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.as_ref().map(|extent| extent.segment.remove()) {
            tracing::warn!("{error}");
        }
    }
}

impl Log {
    /// An empty next revision of `first`.
    pub(super) fn draft(&self, first: &Extent) -> Draft {
        let name = SegmentName { revision: first.segment.name.revision + 1, ..first.segment.name };
        let mut extent = self.new_extent(name, first.span.created_ms);
        (extent.span.appended_ms, extent.span.due_ms) = (first.span.appended_ms, None);
        Draft(Some(extent))
    }

    /// False if the log has been cut since it was on `branch`, or has lost the front of `group`.
    pub(super) fn swap(&self, group: &[Extent], mut draft: Draft, branch: Branch) -> Result<bool> {
        let files = &self.shared.files;
        if !self.is_in_memory() {
            draft.extent().segment.sync(Part::Data)?;
            files.sync_dir(&files.layout.topic_dir(self.id.topic))?;
        }

        // A deletion may have taken the front of the group meanwhile, but never its middle.
        let mut state = self.online()?;
        let at = state.extents.iter().position(|extent| extent.shares_file_with(&group[0]));
        let Some(at) = at.filter(|_| state.branch == branch) else { return Ok(false) };
        state.retire(at..at + group.len(), draft.0.take());
        self.changed(&mut state);
        self.shared.checkpoints.hurry_if(!state.retired.is_empty());
        Ok(true)
    }
}
