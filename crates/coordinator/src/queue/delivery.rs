//! Handing records out, and what becomes of them.

use klamm_protocol::Offset;

use super::leases::LeaseId;
use super::slots::{Slot, Stage};
use super::{Cause, Queue, Taker, Word};
use crate::Now;

/// What the shell finds when it looks at a record that it could deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Look {
    /// Its bytes are at hand, and go into the reply.
    Deliver,
    Expired,
    /// Compaction has removed it.
    Gone,
    /// Leave it for now, with all after it.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub offset: Offset,
    /// How often the record has been delivered, counting this time.
    pub deliveries: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accept,
    Release,
    Reject,
    Renew,
}

/// A consumer's word on a run of records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acknowledgement {
    pub first: Offset,
    pub last: Offset,
    /// One for all of them, or one for each.
    pub outcomes: Vec<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AcknowledgeError {
    #[error("{0}")]
    Malformed(&'static str),
    #[error("The record at offset {0} is not held by this member; its lock may have run out.")]
    NotHeld(Offset),
    #[error("Locks cannot be renewed, since the group's share.renew.acknowledge.enable is false.")]
    NoRenewal,
}

impl Queue {
    /// Locks records for a taker, in order of offset, for as long as `look` has them at hand. It is
    /// told of a record's last chance: that one should go alone, or a record that makes its consumer
    /// crash would take its neighbours with it.
    pub fn acquire(
        &mut self,
        taker: Taker,
        now: Now,
        mut look: impl FnMut(Offset, bool) -> Look,
    ) -> Vec<Grant> {
        let (lease, most, mut grants) = (self.leases.next_id(), self.free_locks(taker), Vec::new());
        while grants.len() < most
            && let Some(offset) = self.lanes.next_for(taker)
        {
            let slot = self.slots.get(offset).expect("only a waiting record is on offer");
            let deliveries = slot.deliveries.saturating_add(1);
            match look(offset, deliveries >= 3 && self.rules.is_spent(deliveries)) {
                Look::Deliver => {
                    self.lanes.take(offset, slot.key, Some(taker));
                    self.move_to(offset, Slot { deliveries, ..slot }, Stage::Held(lease));
                    self.tally.redelivered += u64::from(deliveries > 1);
                    if self.rules.trees.is_some() {
                        self.trees.begin(offset, deliveries, now.instant);
                    }
                    grants.push(Grant { offset, deliveries });
                }
                Look::Expired => {
                    self.tally.expired += 1;
                    self.drop_waiting(offset, slot);
                }
                Look::Gone => self.drop_waiting(offset, slot),
                Look::Stop => break,
            }
        }
        self.tally.delivered += grants.len() as u64;
        let offsets = grants.iter().map(|grant| grant.offset).collect();
        self.leases.open(lease, taker, now.instant + self.rules.lock_duration, offsets);
        grants
    }

    /// All of it or nothing. As in Kafka, offsets below the start are done already, and ignored.
    pub fn acknowledge(
        &mut self,
        taker: Taker,
        runs: &[Acknowledgement],
        now: Now,
    ) -> Result<(), AcknowledgeError> {
        let (renewal, mut renewed) = (self.leases.next_id(), Vec::new());
        for (offset, slot, lease, outcome) in self.check(taker, runs)? {
            self.leases.shrink(lease);
            match outcome {
                Outcome::Accept => self.accept(offset, slot, now),
                Outcome::Release => self.release(offset, slot, now),
                Outcome::Reject => self.give_up(offset, slot, Cause::Rejected),
                Outcome::Renew => {
                    self.move_to(offset, slot, Stage::Held(renewal));
                    renewed.push(offset);
                }
            }
        }
        self.leases.open(renewal, taker, now.instant + self.rules.lock_duration, renewed);
        Ok(())
    }

    /// Releases all that a taker holds.
    pub fn release_all(&mut self, taker: Taker, now: Now) {
        if self.leases.locks_of(taker) > 0 {
            self.leases.of(taker).into_iter().for_each(|lease| self.end_lease(lease, now));
        }
    }

    /// The cost follows the records that the taker holds, however long the runs say that they are.
    fn check(
        &self,
        taker: Taker,
        runs: &[Acknowledgement],
    ) -> Result<Vec<(Offset, Slot, LeaseId, Outcome)>, AcknowledgeError> {
        let mut runs: Vec<_> = runs.iter().collect();
        runs.sort_by_key(|run| run.first);
        if runs.windows(2).any(|pair| pair[0].last >= pair[1].first) {
            return Err(AcknowledgeError::Malformed("Two acknowledgements overlap."));
        }
        let (start, mut checked) = (self.start(), Vec::new());
        for Acknowledgement { first, last, outcomes } in runs {
            let span = (last.get() - first.get()).try_into().ok();
            if span.is_none() || outcomes.len() != 1 && outcomes.len().checked_sub(1) != span {
                let reason =
                    "An acknowledgement needs one type for all its offsets, or one for each.";
                return Err(AcknowledgeError::Malformed(reason));
            }
            if *last >= self.frontier {
                return Err(AcknowledgeError::Malformed("The offset has never been delivered."));
            }
            if !self.rules.allows_renewal && outcomes.contains(&Outcome::Renew) {
                return Err(AcknowledgeError::NoRenewal);
            }
            for raw in first.max(&start).get()..=last.get() {
                let offset = Offset::new(raw).expect("it is no less than another");
                let outcome = *outcomes.get((raw - first.get()) as usize).unwrap_or(&outcomes[0]);
                match self.slots.get(offset) {
                    Some(slot @ Slot { stage: Stage::Held(lease), .. })
                        if self.leases.holder(lease) == Some(taker) =>
                    {
                        checked.push((offset, slot, lease, outcome));
                    }
                    _ => return Err(AcknowledgeError::NotHeld(offset)),
                }
            }
        }
        Ok(checked)
    }

    pub(super) fn end_lease(&mut self, lease: LeaseId, now: Now) {
        for offset in self.leases.take_offsets(lease) {
            if let Some(slot) = self.slots.get(offset).filter(|it| it.stage == Stage::Held(lease)) {
                self.leases.shrink(lease);
                self.release(offset, slot, now);
            }
        }
    }

    pub(super) fn release(&mut self, offset: Offset, slot: Slot, now: Now) {
        if self.rules.is_spent(slot.deliveries) {
            return self.give_up(offset, slot, Cause::Exhausted);
        } else if offset < self.log_start {
            // Nothing is left of it to deliver, or to copy into a dead letter.
            self.end_attempt(offset, slot, false, false);
            return self.put_away(offset, slot, Stage::Done, Word::Failed);
        }
        self.end_attempt(offset, slot, false, true);
        // The settings are below 2^31, so this cannot overflow.
        let doubled_ms = self.rules.backoff_ms << (slot.deliveries - 1).min(31);
        let stage = match doubled_ms.min(self.rules.max_backoff_ms) {
            0 => Stage::Ready,
            wait_ms => Stage::Delayed { until_ms: now.unix_ms + wait_ms },
        };
        self.move_to(offset, slot, stage);
        self.lanes.put(offset, slot.key, stage == Stage::Ready);
        slot.key.into_iter().for_each(|key| self.lanes.free(key));
    }

    fn give_up(&mut self, offset: Offset, slot: Slot, cause: Cause) {
        self.end_attempt(offset, slot, false, false);
        self.settle(offset, slot, Some(cause));
    }

    /// With no `cause` it has been accepted.
    pub(super) fn settle(&mut self, offset: Offset, slot: Slot, cause: Option<Cause>) {
        let stage = match self.tells_outcomes() {
            true => Stage::Telling(cause),
            false => self.last_stage(offset, cause),
        };
        self.put_away(offset, slot, stage, cause.map_or(Word::Accepted, |_| Word::Failed));
    }

    /// Its key stays held until this is stored, or a new leader could deliver it again after the
    /// key's next record. Nor do its roots hear of it before.
    fn put_away(&mut self, offset: Offset, slot: Slot, stage: Stage, word: Word) {
        self.move_to(offset, slot, stage);
        self.keys_to_store.extend(slot.key);
        self.trees.end_record(offset, word);
    }
}
