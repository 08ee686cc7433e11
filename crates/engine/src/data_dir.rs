//! The data directory, held by one process at a time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use crate::StartError;

pub(crate) struct DataDir {
    root: PathBuf,
    lock: File,
}

impl DataDir {
    pub(crate) fn lock(root: &Path) -> Result<Self, StartError> {
        let unwritable = |cause| StartError::Unwritable { path: root.into(), cause };
        if root.join("meta.properties").exists() {
            return Err(StartError::KafkaData(root.into()));
        }
        fs::create_dir_all(root).map_err(unwritable)?;
        let lock = File::create(root.join("lock")).map_err(unwritable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StartError::Locked(root.into()),
            TryLockError::Error(cause) => unwritable(cause),
        })?;
        let dir = Self { root: root.into(), lock };
        // A new quorum would found a cluster that knows none of these logs.
        if dir.logs().exists() && !dir.metadata().exists() {
            return Err(StartError::Incomplete { missing: dir.metadata(), present: dir.logs() });
        }
        Ok(dir)
    }

    pub(crate) fn metadata(&self) -> PathBuf {
        self.root.join("metadata")
    }

    pub(crate) fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// Makes the folder of the logs. One that has been lost is not replaced in silence, since its
    /// topics would start again at offset 0.
    pub(crate) fn prepare_logs(&self, has_topics: bool, sync: bool) -> Result<(), StartError> {
        if has_topics && !self.logs().exists() {
            return Err(StartError::Incomplete { missing: self.logs(), present: self.metadata() });
        }
        // No topic is made before a start has got past these syncs.
        if !has_topics {
            self.create_logs(sync).map_err(|cause| self.unwritable(cause))?;
        }
        Ok(())
    }

    pub(crate) fn unwritable(&self, cause: io::Error) -> StartError {
        StartError::Unwritable { path: self.root.clone(), cause }
    }

    pub(crate) fn unlock(&self) {
        if let Err(error) = self.lock.unlock() {
            tracing::warn!("cannot unlock {}: {error}", self.root.display());
        }
    }

    fn create_logs(&self, sync: bool) -> io::Result<()> {
        fs::create_dir_all(self.logs())?;
        if sync {
            File::open(&self.root)?.sync_all()?;
            // Whoever may not list the parent did not just make a folder in it.
            File::open(self.root.join("..")).iter().try_for_each(File::sync_all)?;
        }
        Ok(())
    }
}
