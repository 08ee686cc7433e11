//! Zeros after a busy segment's last batch, which the next ones overwrite.
//!
//! Linux caches a file in pieces no larger than the writes that extend it, and a piece costs about the
//! same whatever its size. So a write that enters a new stride of the file fills it, and small batches
//! take a third of the time to write.

use crate::disk::DiskFile;

pub(crate) const MAX_STRIDE_BYTES: usize = 64 << 10;
/// A log that takes longer over a stride would gain little, and its zeros might reach the disk.
const BUSY_MS: u64 = 1000;

static ZEROS: [u8; MAX_STRIDE_BYTES] = [0; MAX_STRIDE_BYTES];

/// When a log last entered a stride.
#[derive(Clone, Copy, Default)]
pub(crate) struct Gait {
    entered_ms: i64,
}

impl Gait {
    /// What is to follow a write of `bytes` at `position`.
    pub(crate) fn padding(
        &mut self,
        position: u64,
        bytes: usize,
        stride_bytes: usize,
        now_ms: i64,
    ) -> &'static [u8] {
        let (stride, end) = (stride_bytes as u64, position + bytes as u64);
        if position.div_ceil(stride) == end.div_ceil(stride) {
            return &[];
        }
        let is_busy = std::mem::replace(&mut self.entered_ms, now_ms).abs_diff(now_ms) <= BUSY_MS;
        if is_busy { &ZEROS[..(end.next_multiple_of(stride) - end) as usize] } else { &[] }
    }
}

/// The position, at or after `from`, where nothing but padding can begin in a file of this size. A
/// batch may end past it, in zeros of its own.
pub(super) fn start(file: &dyn DiskFile, from: u64, size: u64) -> std::io::Result<u64> {
    let at = from.max(size.saturating_sub(MAX_STRIDE_BYTES as u64));
    let mut last = vec![0; size.saturating_sub(at) as usize];
    if !last.is_empty() {
        file.read_exact_at(&mut last, at)?;
    }
    Ok(at + last.iter().rposition(|&byte| byte != 0).map_or(0, |place| place as u64 + 1))
}
