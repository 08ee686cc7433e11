//! Syncs the files of many logs with as few calls as the disk allows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::error::{Context, Result};
use crate::layout::Part;
use crate::log::Unsynced;
use crate::segment::Files;

/// Up to this many files are synced one by one. One sync of the whole disk is cheaper for more,
/// though it writes other programs' data too and cannot name a file that failed.
const MAX_SINGLE_SYNCS: usize = 32;

impl Files {
    /// Returns each log's outcome, in order. A log whose sync fails goes offline.
    pub(crate) fn sync_logs(&self, logs: &[&Unsynced]) -> Vec<Result<()>> {
        let all_synced = self.sync_whole_disk_for(logs.iter().map(|log| log.segments.len()).sum());
        let mut dirs: HashMap<PathBuf, Result<()>> = HashMap::new();
        let mut sync_singly = |log: &Unsynced| {
            log.segments.iter().try_for_each(|segment| segment.sync(Part::Data))?;
            if log.has_new_name {
                for dir in [self.layout.topic_dir(log.log.id().topic), self.layout.topics_dir()] {
                    dirs.entry(dir).or_insert_with_key(|dir| self.sync_dir(dir)).clone()?;
                }
            }
            Ok(())
        };
        logs.iter()
            .map(|log| log.settle(if all_synced { Ok(()) } else { sync_singly(log) }))
            .collect()
    }

    /// Syncs everything if `files` are too many to sync singly. False if they still have to be.
    pub(crate) fn sync_whole_disk_for(&self, files: usize) -> bool {
        if files <= MAX_SINGLE_SYNCS {
            return false;
        }
        // A failure is reported once and names no file, and the file may be one that a later caller
        // cares about. From then on only a file's own sync, which reports it too, can be believed.
        let mut failed = self.whole_disk_sync_failed.lock();
        let outcome = if *failed { None } else { self.disk.sync_everything() };
        if let Some(Err(error)) = &outcome {
            tracing::warn!("syncing files one by one from now on: the disk's sync failed: {error}");
            *failed = true;
        }
        outcome.is_some_and(|outcome| outcome.is_ok())
    }

    pub(crate) fn sync_dir(&self, dir: &Path) -> Result<()> {
        self.disk.sync_dir(dir).context("sync", dir)
    }
}
