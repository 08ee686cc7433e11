//! When a log's batches were appended, by their leader's clock. A batch has no room for that.
//!
//! Neighbouring batches share a period, which may grow with their age. So a log of any age needs
//! few, and the error in an age is a small part of that age, whatever time to live is asked about.

use klamm_protocol::Offset;
use serde::{Deserialize, Serialize};

/// How long a period may be: this many milliseconds, or else its age divided by the second number.
const FINE: (i64, i64) = (10, 64);
const COARSE: (i64, i64) = (1_000, 8);

/// The batches from the end of the period before were appended between these times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub end: Offset,
    pub first_ms: i64,
    pub last_ms: i64,
    /// Some record's life depends on it. The others matter only if a time to live is set later.
    pub is_fine: bool,
}

/// Ends and times ascend. One period that lies before the log's start is kept.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Step>", into = "Vec<Step>")]
pub(super) struct Timeline(Vec<Period>);

/// A period as the manifest has it: small differences take few bytes.
#[derive(Serialize, Deserialize)]
struct Step {
    offsets: u64,
    pause_ms: u64,
    length_ms: u64,
    is_fine: bool,
}

impl Period {
    pub(super) fn at(now_ms: i64, is_fine: bool) -> Self {
        Self { end: Offset::MAX, first_ms: now_ms, last_ms: now_ms, is_fine }
    }

    /// Whether a follower that copies its batches now can go by its own clock instead.
    pub fn goes_without_saying(&self, now_ms: i64) -> bool {
        !self.is_fine && now_ms.saturating_sub(self.first_ms) <= COARSE.0
    }

    fn slack_ms(&self, (least_ms, share): (i64, i64), now_ms: i64) -> i64 {
        least_ms.max(now_ms.saturating_sub(self.last_ms) / share)
    }

    /// The start of a fine period, so that nothing outlives its time. A coarse one counts from
    /// nearer its end, so that nothing dies much too early.
    fn appended_ms(&self, now_ms: i64) -> i64 {
        self.first_ms.max(self.last_ms.saturating_sub(self.slack_ms(FINE, now_ms)))
    }

    /// False if that would make it too long.
    fn absorb(&mut self, next: &Self, now_ms: i64) -> bool {
        let both = Self { first_ms: self.first_ms, is_fine: self.is_fine || next.is_fine, ..*next };
        let allowed_ms = both.slack_ms(if both.is_fine { FINE } else { COARSE }, now_ms);
        // A follower is told of one long period with each of several fetches.
        let is_same = (self.first_ms, self.last_ms) == (next.first_ms, next.last_ms);
        let fits = is_same || both.last_ms.saturating_sub(both.first_ms) <= allowed_ms;
        if fits {
            *self = both;
        }
        fits
    }
}

impl Timeline {
    /// Goes on to `end`, with as much of `told` as is news, and the present time for the rest.
    /// `note` gets each fine period.
    pub(super) fn extend(
        &mut self,
        end: Offset,
        told: &[Period],
        now_ms: i64,
        mut note: impl FnMut(Period),
    ) {
        for period in told.iter().chain([&Period::at(now_ms, false)]) {
            let period = Period { end: period.end.min(end), ..*period };
            if period.end > self.0.last().map_or(Offset::ZERO, |last| last.end) {
                if period.is_fine {
                    note(period);
                }
                self.push(period, now_ms);
            }
        }
    }

    fn push(&mut self, mut next: Period, now_ms: i64) {
        // Clocks go backwards, and the next leader's may be behind.
        next.first_ms = next.first_ms.max(self.0.last().map_or(0, |last| last.first_ms));
        next.last_ms = next.last_ms.max(next.first_ms);
        if let Some(last) = self.0.last_mut() {
            next.last_ms = next.last_ms.max(last.last_ms);
            if last.absorb(&next, now_ms) {
                return;
            }
        }
        if self.0.len() == self.0.capacity() {
            self.0.dedup_by(|next, earlier| earlier.absorb(next, now_ms));
            self.0.reserve_exact(self.0.len() / 4 + 1);
        }
        self.0.push(next);
    }

    pub(super) fn appended_ms(&self, offset: Offset, now_ms: i64) -> Option<i64> {
        self.0.get(self.count_before(offset)).map(|period| period.appended_ms(now_ms))
    }

    /// Where the batches end that count as appended at `time_ms` or before.
    pub(super) fn end_of_those_until(&self, time_ms: i64, now_ms: i64) -> Offset {
        let count = self.0.partition_point(|period| period.appended_ms(now_ms) <= time_ms);
        self.0[..count].last().map_or(Offset::ZERO, |period| period.end)
    }

    /// A time by which all before `end` had been appended.
    pub(super) fn reached_ms(&self, end: Offset) -> Option<i64> {
        self.0.get(self.0.partition_point(|period| period.end < end)).map(|period| period.last_ms)
    }

    /// The periods of the batches from the one that holds `from`, up to `until`.
    pub(super) fn between(&self, from: Offset, until: Offset) -> &[Period] {
        let later = &self.0[self.count_before(from)..];
        &later[..later.len().min(later.partition_point(|period| period.end < until) + 1)]
    }

    pub(super) fn forget_before(&mut self, start: Offset) {
        self.0.drain(..self.count_before(start).saturating_sub(1));
    }

    pub(super) fn forget_from(&mut self, end: Offset) {
        let reaching = self.0.partition_point(|period| period.end < end);
        self.0.truncate(if end > Offset::ZERO { reaching + 1 } else { 0 });
        if let Some(last) = self.0.last_mut() {
            last.end = last.end.min(end);
        }
    }

    fn count_before(&self, offset: Offset) -> usize {
        self.0.partition_point(|period| period.end <= offset)
    }
}

impl From<Timeline> for Vec<Step> {
    fn from(timeline: Timeline) -> Self {
        let mut before = Period::default();
        let step = |period: Period| {
            let before = std::mem::replace(&mut before, period);
            Step {
                offsets: period.end.get().abs_diff(before.end.get()),
                pause_ms: period.first_ms.abs_diff(before.first_ms),
                length_ms: period.last_ms.abs_diff(period.first_ms),
                is_fine: period.is_fine,
            }
        };
        timeline.0.into_iter().map(step).collect()
    }
}

impl From<Vec<Step>> for Timeline {
    fn from(steps: Vec<Step>) -> Self {
        let mut last = Period::default();
        let period = |Step { offsets, pause_ms, length_ms, is_fine }| {
            let end = Offset::new(last.end.get().saturating_add_unsigned(offsets));
            let first_ms = last.first_ms.saturating_add_unsigned(pause_ms);
            let last_ms = first_ms.saturating_add_unsigned(length_ms);
            last = Period { end: end.unwrap_or(Offset::MAX), first_ms, last_ms, is_fine };
            last
        };
        Self(steps.into_iter().map(period).collect())
    }
}
