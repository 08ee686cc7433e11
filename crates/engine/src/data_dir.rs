//! The data directory, held by one process at a time.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use klamm_metadata::DirectoryId;
use klamm_protocol::{NodeId, TopicId};

use crate::StartError;

/// Kafka's tools read a node's ids from a file of this name.
const IDENTITY: &str = "meta.properties";
const IDENTITY_HEAD: &str =
    "# Written by Klamm for kafka-metadata-quorum.sh. Klamm does not read the ids from here.\n";
const STOPPED: &str = "stopped";

fn is_own_identity(root: &Path) -> bool {
    fs::read_to_string(root.join(IDENTITY))
        .is_ok_and(|text| text.is_empty() || text.starts_with("# Written by Klamm"))
}

fn stop_note(broker_epoch: i64) -> String {
    format!("format 1: every log was synced at the end of broker epoch {broker_epoch}\n")
}

pub(crate) struct DataDir {
    root: PathBuf,
    lock: File,
}

impl DataDir {
    pub(crate) fn lock(root: &Path) -> Result<Self, StartError> {
        let unwritable = |cause| StartError::Unwritable { path: root.into(), cause };
        if root.join(IDENTITY).exists() && !is_own_identity(root) {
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
    pub(crate) fn prepare_logs(&self, has_had_topics: bool, sync: bool) -> Result<(), StartError> {
        if has_had_topics && !self.logs().exists() {
            return Err(StartError::Incomplete { missing: self.logs(), present: self.metadata() });
        }
        // No broker registers before its start has got past these syncs.
        if !has_had_topics {
            self.create_logs(sync).map_err(|cause| self.unwritable(cause))?;
        }
        Ok(())
    }

    /// Only a tool reads it, so a failure is no reason not to start.
    pub(crate) fn write_identity(&self, cluster: &str, node: NodeId, directory: DirectoryId) {
        let directory = TopicId::new(directory.uuid()).map(|id| id.to_string()).unwrap_or_default();
        let text = format!(
            "{IDENTITY_HEAD}version=1\ncluster.id={cluster}\nnode.id={node}\ndirectory.id={directory}\n"
        );
        let path = self.root.join(IDENTITY);
        if fs::read_to_string(&path).ok().as_ref() != Some(&text)
            && let Err(error) = fs::write(&path, text)
        {
            tracing::warn!("cannot write {}: {error}", path.display());
        }
    }

    /// It needs no sync: without it, the next start is merely more careful.
    pub(crate) fn note_clean_stop(&self, broker_epoch: i64) {
        let _ = fs::write(self.root.join(STOPPED), stop_note(broker_epoch));
    }

    pub(crate) fn stopped_cleanly_in(&self, broker_epoch: i64) -> bool {
        fs::read_to_string(self.root.join(STOPPED))
            .is_ok_and(|note| note == stop_note(broker_epoch))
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
