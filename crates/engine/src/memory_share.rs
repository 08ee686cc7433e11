//! One holder's part of the memory that many hold together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Dropping it gives the part back.
pub(crate) struct MemoryShare {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl MemoryShare {
    pub(crate) fn of(total: &Arc<AtomicUsize>) -> Self {
        Self { total: Arc::clone(total), bytes: 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub(crate) fn resize(&mut self, bytes: usize) {
        // Atomic addition wraps, so this shrinks the total too.
        self.total.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.resize(0);
    }
}
