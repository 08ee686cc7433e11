//! Records that are soon dead need small segments, since those go whole. The segments
//! grow with the log, so that one which is held up does not come to have millions.

use super::{AppendOptions, State};

/// A new segment is about this many times smaller than its log.
const SHARE: u8 = 8;
const MIN_SEGMENT_MS: i64 = 1_000;
const SMALL_SEGMENT_BYTES: u64 = 1 << 20;

/// What ends the life of a log's records before retention by time and size does.
#[derive(Clone, Copy, Debug)]
pub struct Lifespan {
    pub ttl_ms: Option<i64>,
    pub until_acked: bool,
    /// For a memory log: the most that it holds.
    pub ring_bytes: Option<u64>,
}

impl Lifespan {
    pub const UNLIMITED: Self = Self { ttl_ms: None, until_acked: false, ring_bytes: None };
}

impl State {
    /// The size at which the active segment is closed.
    pub(super) fn segment_bytes(&self, options: &AppendOptions) -> u64 {
        let share = |bytes| bytes / u64::from(SHARE);
        options.segment_bytes.min(match options.lifespan {
            Lifespan { ring_bytes: Some(ring), .. } => SMALL_SEGMENT_BYTES.min(share(ring)),
            Lifespan { until_acked: true, .. } => SMALL_SEGMENT_BYTES.max(share(self.bounds.bytes)),
            _ => u64::MAX,
        })
    }

    /// The age at which the active segment is closed.
    pub(super) fn segment_ms(&self, options: &AppendOptions, now_ms: i64) -> i64 {
        let Some(ttl_ms) = options.lifespan.ttl_ms else { return options.segment_ms };
        let age_ms = self.extents.first().map_or(0, |it| now_ms.saturating_sub(it.span.created_ms));
        options.segment_ms.min(MIN_SEGMENT_MS.max(ttl_ms.max(age_ms) / i64::from(SHARE)))
    }
}
