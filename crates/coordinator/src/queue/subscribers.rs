//! What Pulsar's consumers may say of records.
//!
//! Their word counts whoever holds the record, and even if this queue has not read it yet: a client
//! acknowledges what it got before it reconnected, perhaps from another leader.

use klamm_protocol::Offset;

use super::slots::{Slot, Stage};
use super::{Queue, Taker, Word};
use crate::Now;

/// A record that lies further ahead of the reading than this cannot be accepted by itself, since all
/// before it need slots. It is delivered again.
const MAX_LEAP: u32 = 200_000;

impl Queue {
    /// Accepts a record, which must be in the log, whatever its stage. One that has not been read takes
    /// memory, which it `may_grow` by. False if it is out of reach.
    pub fn accept_any(&mut self, offset: Offset, may_grow: bool, now: Now) -> bool {
        while may_grow && self.frontier <= offset && offset < self.unread + MAX_LEAP {
            self.slots.push(self.frontier, Stage::Unread { not_before_ms: 0 }, None, 0);
            self.frontier = self.frontier + 1;
        }
        if let Some(slot) = self.slots.get(offset) {
            self.accept_slot(offset, slot, now);
        }
        offset < self.frontier
    }

    /// Accepts every record before `end`, which must not be beyond the log's.
    pub fn accept_before(&mut self, end: Offset, now: Now) {
        let before = self.slots.from(Offset::ZERO).take_while(|(offset, _)| *offset < end);
        for (offset, slot) in before.collect::<Vec<_>>() {
            self.accept_slot(offset, slot, now);
        }
        self.has_news |= end > self.frontier;
        self.resume_at(end.max(self.unread));
    }

    /// Releases a record if the taker holds it.
    pub fn release_own(&mut self, taker: Taker, offset: Offset, now: Now) {
        if let Some(slot @ Slot { stage: Stage::Held(lease), .. }) = self.slots.get(offset)
            && self.leases.holder(lease) == Some(taker)
        {
            self.leases.shrink(lease);
            self.release(offset, slot, now);
        }
    }

    /// Takes back all that a taker holds, as if it had never been delivered. A client fetches far
    /// ahead, and its restarts must not bring records that nobody has seen nearer to their end.
    pub fn take_back(&mut self, taker: Taker) {
        for lease in self.leases.of(taker) {
            for offset in self.leases.take_offsets(lease) {
                let held = self.slots.get(offset).filter(|it| it.stage == Stage::Held(lease));
                let Some(slot) = held else { continue };
                self.leases.shrink(lease);
                self.move_to(
                    offset,
                    Slot { deliveries: slot.deliveries - 1, ..slot },
                    Stage::Ready,
                );
                self.lanes.put(offset, slot.key, true);
                slot.key.into_iter().for_each(|key| self.lanes.free(key));
                if offset < self.log_start {
                    self.drop_waiting(offset, slot);
                }
            }
        }
    }

    fn accept_slot(&mut self, offset: Offset, slot: Slot, now: Now) {
        match slot.stage {
            Stage::Held(lease) => {
                self.leases.shrink(lease);
                return self.accept(offset, slot, now);
            }
            Stage::Ready | Stage::Delayed { .. } => self.lanes.take(offset, slot.key, None),
            Stage::Unread { .. } => {}
            Stage::Awaiting | Stage::Telling(_) | Stage::Dying(_) | Stage::Done => return,
        }
        self.tally.accepted += 1;
        self.trees.end_record(offset, Word::Accepted);
        self.move_to(offset, slot, Stage::Done);
    }
}
