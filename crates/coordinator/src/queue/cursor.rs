//! What is stored of a queue: a frontier, and the records below it that are not done.
//!
//! Those are kept in chunks of offsets, so that a write costs what changed and not what is pending.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_protocol::Offset;
use serde::{Deserialize, Serialize};

pub(super) const CHUNK_OFFSETS: i64 = 1024;

/// Why a record is given up. This is a stored format: add a variant at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Rejected,
    Exhausted,
}

/// What is known of a record that is not done. The rest is read from the record again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Pending {
    /// The deliveries that have ended without an acceptance. For a root, all that have begun.
    pub(super) deliveries: u16,
    /// The end of its back-off, or zero.
    pub(super) not_before_ms: i64,
    /// Set if it has been given up.
    pub(super) cause: Option<Cause>,
    /// It is a root whose last outcome has yet to be written.
    pub(super) is_untold: bool,
}

/// Neighbours that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    /// Of the first one, within the chunk.
    pub(super) place: u16,
    pub(super) count: u16,
    pub(super) pending: Pending,
}

/// The runs of one chunk, kept as they are stored: at about 6 bytes each, and not 24.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runs(Arc<[u8]>);

impl Runs {
    pub(super) fn of(runs: &[Run]) -> Self {
        let encode = |out, run| postcard::to_extend(run, out).expect("memory takes anything");
        Self(runs.iter().fold(Vec::new(), encode).into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.0.len()
    }

    /// For those that come from a log.
    pub(crate) fn is_well_formed(&self) -> bool {
        Self::of(&self.iter().collect::<Vec<_>>()) == *self
    }

    fn iter(&self) -> impl Iterator<Item = Run> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let run;
            (run, rest) = postcard::take_from_bytes(rest).ok()?;
            Some(run)
        })
    }
}

/// Every record from the frontier on is pending too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub frontier: Offset,
    /// By number. In an update, only those that changed, and an empty one is a deletion.
    pub chunks: BTreeMap<i64, Runs>,
}

impl Cursor {
    pub fn at(frontier: Offset) -> Self {
        Self { frontier, chunks: BTreeMap::new() }
    }

    /// Every record below this is done.
    pub fn start(&self) -> Offset {
        let first =
            self.chunks.iter().find_map(|(&number, runs)| Some((number, runs.iter().next()?)));
        first.map_or(self.frontier, |(number, run)| offset_at(number, run.place))
    }

    /// How many records below the frontier are not done.
    pub fn pending(&self) -> u64 {
        self.chunks.values().flat_map(Runs::iter).map(|run| u64::from(run.count)).sum()
    }

    /// Takes in what [`super::Queue::take_update`] gave.
    pub fn apply(&mut self, update: Self) {
        self.frontier = update.frontier;
        for (number, runs) in update.chunks {
            if runs.is_empty() {
                self.chunks.remove(&number);
            } else {
                self.chunks.insert(number, runs);
            }
        }
    }

    pub(super) fn records(&self) -> impl Iterator<Item = (Offset, Pending)> {
        self.chunks.iter().flat_map(|(&number, runs)| {
            runs.iter().flat_map(move |run| {
                let first = offset_at(number, run.place);
                (0..run.count).map(move |step| (first + step.into(), run.pending))
            })
        })
    }
}

pub(super) fn offset_at(chunk: i64, place: u16) -> Offset {
    Offset::new(chunk.saturating_mul(CHUNK_OFFSETS)).unwrap_or_default() + place.into()
}

/// The chunk, and the place within it.
pub(super) fn locate(offset: Offset) -> (i64, u16) {
    (offset.get() / CHUNK_OFFSETS, (offset.get() % CHUNK_OFFSETS) as u16)
}
