use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use klamm_protocol::{Offset, ProducerId};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("the broker's disk is full; writes resume when space is freed")]
    DiskFull,
    #[error("{} is damaged at byte {position}: {cause}", path.display())]
    Damaged { path: PathBuf, position: u64, cause: String },
    #[error(
        "{} is in format {found}, and this Klamm reads up to format {supported}; run a newer Klamm",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error("the topic has been deleted")]
    Deleted,
}

impl StorageError {
    pub(crate) fn damaged(path: impl Into<PathBuf>, position: u64, cause: impl ToString) -> Self {
        Self::Damaged { path: path.into(), position, cause: cause.to_string() }
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.io_kind(), Some(StorageFull | QuotaExceeded))
    }

    pub(crate) fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { cause, .. } => Some(cause.kind()),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("the batch has {size} bytes, more than a segment (segment.bytes={segment_bytes})")]
    LargerThanSegment { size: usize, segment_bytes: u64 },
    #[error("the batch has {size} bytes, more than fits in memory ({setting}={limit})")]
    LargerThanMemory { size: u64, setting: &'static str, limit: u64 },
    #[error("the memory for the topic is full of records that its followers have yet to copy")]
    MemoryFull,
    #[error("producer {producer} sent epoch {sent}, but has reached epoch {current}")]
    StaleProducerEpoch { producer: ProducerId, sent: i16, current: i16 },
    #[error("producer {producer} sent sequence {sent}, but {expected} is next")]
    OutOfOrder { producer: ProducerId, sent: i32, expected: i32 },
    #[error("the producer's sequence ids up to {last} are in the log already")]
    Repeated { last: u64 },
    #[error("the batch would open a transaction that its coordinator has not confirmed")]
    Unverified,
    #[error("producer {0} has an open transaction, and the batch is not part of it")]
    OutsideTransaction(ProducerId),
    #[error("the marker has coordinator epoch {sent}, but the log has seen {current}")]
    StaleCoordinator { sent: i32, current: i32 },
    #[error("a batch cannot be copied: {0}")]
    Misfit(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error("offset {offset} is outside the log's range, {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Names what was being done when I/O failed.
pub(crate) trait Context<T>: Sized {
    /// The path is worked out only on failure.
    fn context_with(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T>;

    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.context_with(action, || path.to_owned())
    }
}

impl<T> Context<T> for io::Result<T> {
    fn context_with(self, action: &'static str, path: impl FnOnce() -> PathBuf) -> Result<T> {
        self.map_err(|cause| StorageError::Io { action, path: path(), cause: Arc::new(cause) })
    }
}
