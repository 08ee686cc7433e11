//! Keeps a full disk usable.
//!
//! A file of ballast is given up when the disk fills, and ordinary appends are refused until it fits
//! again. Its space goes to what must still work: recording deletions, and the internal logs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::disk::{Disk, OpenMode};
use crate::error::{Result, StorageError};
use crate::segment::Files;

/// A refused producer retries at once, and each look at the disk costs a few calls.
const RETRY_MS: u64 = 100;

pub(crate) struct Reserve {
    files: Arc<Files>,
    bytes: u64,
    full: AtomicBool,
    tried_ms: Mutex<i64>,
}

impl Reserve {
    pub(crate) fn new(files: Arc<Files>, bytes: u64) -> Self {
        let reserve = Self { files, bytes, full: false.into(), tried_ms: Mutex::new(0) };
        if reserve.resize(bytes).is_err() {
            reserve.give_up();
        }
        reserve
    }

    pub(crate) fn is_full(&self) -> bool {
        self.full.load(Relaxed)
    }

    /// Refuses while the disk is full.
    pub(crate) fn admit(&self, now_ms: i64) -> Result<()> {
        if !self.is_full() {
            return Ok(());
        }
        let mut tried_ms = self.tried_ms.lock();
        if self.is_full() && now_ms.abs_diff(*tried_ms) >= RETRY_MS {
            *tried_ms = now_ms;
            let roomy = self.disk().free_bytes().is_ok_and(|free| free >= 2 * self.bytes);
            if roomy && self.resize(self.bytes).inspect_err(|_| drop(self.resize(0))).is_ok() {
                tracing::info!("the disk has room again; writes resume");
                self.full.store(false, Relaxed);
            }
        }
        if self.is_full() { Err(StorageError::DiskFull) } else { Ok(()) }
    }

    /// Runs `write`, and once more in the reserve's space if the disk turns out to be full.
    pub(crate) fn insist<T>(&self, mut write: impl FnMut() -> Result<T>) -> Result<T> {
        match write() {
            Err(error) if error.is_out_of_space() => {
                self.give_up();
                write()
            }
            outcome => outcome,
        }
    }

    /// What to tell the sender of a write that failed.
    pub(crate) fn refusal(&self, error: StorageError) -> StorageError {
        if !error.is_out_of_space() {
            return error;
        }
        self.give_up();
        StorageError::DiskFull
    }

    fn give_up(&self) {
        let _turn = self.tried_ms.lock();
        if !self.full.swap(true, Relaxed) {
            let folder = self.files.layout.root().display();
            tracing::error!(
                "the disk of {folder} is full: writes are refused until space is freed"
            );
            if let Err(error) = self.resize(0) {
                tracing::warn!("cannot release the reserved space: {error}");
            }
        }
    }

    fn resize(&self, bytes: u64) -> std::io::Result<()> {
        let file = self.disk().open(&self.files.layout.reserve(), OpenMode::Create)?;
        if bytes == 0 { file.truncate(0) } else { file.allocate(bytes) }
    }

    fn disk(&self) -> &dyn Disk {
        &*self.files.disk
    }
}
