//! How a queue learns of its log: of the records in it, and of those that have gone.

use std::ops::Range;

use klamm_protocol::Offset;

use super::slots::{Slot, Stage};
use super::{Key, Queue};

/// A record, as far as it matters to who gets it and when.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub offset: Offset,
    pub key: Option<Key>,
    /// It is not delivered before this.
    pub due_ms: i64,
    /// Nor from this on.
    pub expires_ms: i64,
}

impl Queue {
    /// Where to go on reading, unless enough records wait already. Delayed ones do not count.
    pub fn unread(&self) -> Option<Offset> {
        let census = self.census();
        (census.ready + census.dying < self.rules.look_ahead).then_some(self.unread)
    }

    /// Takes in all that is to be delivered within `span`, in order. What it knows already, or
    /// what lies beyond a gap in its knowledge, it ignores.
    pub fn read(&mut self, span: Range<Offset>, all: impl Iterator<Item = Sighting>, now_ms: i64) {
        if !span.contains(&self.unread) {
            return;
        }
        let mut next = self.unread;
        for sighting in all {
            if sighting.offset >= next {
                self.skip(next..sighting.offset);
                self.admit(sighting, now_ms);
                next = sighting.offset + 1;
            }
        }
        self.skip(next..span.end);
        self.resume_at(span.end);
    }

    /// Drops what the log no longer has. A record that is held may still be acknowledged.
    pub fn trim(&mut self, log_start: Offset) {
        if log_start <= self.log_start {
            return;
        }
        self.log_start = log_start;
        let gone = self.slots.from(Offset::ZERO).take_while(|(offset, _)| *offset < log_start);
        for (offset, slot) in gone.collect::<Vec<_>>() {
            match slot.stage {
                Stage::Delayed { .. } | Stage::Ready => self.drop_waiting(offset, slot),
                Stage::Unread { .. } => self.move_to(offset, slot, Stage::Done),
                Stage::Held(_)
                | Stage::Awaiting
                | Stage::Telling(_)
                | Stage::Dying(_)
                | Stage::Done => {}
            }
        }
        self.has_news |= log_start > self.frontier;
        self.resume_at(log_start.max(self.unread));
    }

    fn admit(&mut self, sighting: Sighting, now_ms: i64) {
        let Sighting { offset, expires_ms, .. } = sighting;
        let due_ms = if self.rules.heeds_delays { sighting.due_ms } else { 0 };
        let (key, known) = (sighting.key.filter(|_| self.rules.is_keyed), self.slots.get(offset));
        let until_ms = match known.map(|slot| slot.stage) {
            Some(Stage::Unread { not_before_ms }) if self.rules.heeds_delays => {
                due_ms.max(not_before_ms)
            }
            Some(Stage::Unread { .. }) => 0,
            _ if offset < self.frontier => return,
            _ => due_ms,
        };
        let stage = match until_ms {
            _ if expires_ms <= now_ms => Stage::Done,
            until_ms if until_ms > now_ms => Stage::Delayed { until_ms },
            _ => Stage::Ready,
        };
        match known {
            Some(slot) => self.move_to(offset, Slot { key, ..slot }, stage),
            None if stage == Stage::Done => self.has_news = true,
            None => self.slots.push(offset, stage, key, 0),
        }
        if stage == Stage::Done {
            self.tally.expired += 1;
        } else {
            self.lanes.put(offset, key, stage == Stage::Ready);
        }
    }

    /// There is nothing to deliver there: compaction has been, or it was a transaction's.
    fn skip(&mut self, span: Range<Offset>) {
        if span.is_empty() {
            return;
        }
        self.has_news |= span.end > self.frontier;
        let within = self.slots.from(span.start).take_while(|(offset, _)| *offset < span.end);
        let unread = within.filter(|(_, slot)| matches!(slot.stage, Stage::Unread { .. }));
        for (offset, slot) in unread.collect::<Vec<_>>() {
            self.move_to(offset, slot, Stage::Done);
        }
    }

    /// Below the frontier, only the records that are pending need to be read again.
    pub(super) fn resume_at(&mut self, offset: Offset) {
        self.frontier = self.frontier.max(offset);
        let is_unread = |(_, slot): &(_, Slot)| matches!(slot.stage, Stage::Unread { .. });
        let next = (self.census().unread > 0).then(|| self.slots.from(offset).find(is_unread));
        self.unread = next.flatten().map_or(self.frontier, |(offset, _)| offset);
    }
}
