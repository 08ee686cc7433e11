//! The records of a queue that have been seen and are not done, at 24 bytes each.

use std::collections::{BTreeMap, BTreeSet};

use klamm_protocol::Offset;

use super::cursor::{Cause, Pending, Run, Runs, locate, offset_at};
use super::lanes::Key;
use super::leases::LeaseId;

/// About what a chunk takes beside its slots.
const CHUNK_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Known from the stored cursor alone. Its key and its delay are yet to be read.
    Unread {
        not_before_ms: i64,
    },
    Delayed {
        until_ms: i64,
    },
    Ready,
    Held(LeaseId),
    /// It is a root that its consumer has accepted, and waits for the rest of its tree.
    Awaiting,
    /// It is a root that is done, or with a cause given up, and waits for its notice to be written.
    Telling(Option<Cause>),
    /// It waits to be written to the dead-letter topic.
    Dying(Cause),
    /// It is swept out with the next update.
    Done,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub(super) stage: Stage,
    pub(super) key: Option<Key>,
    pub(super) deliveries: u16,
    pub(super) place: u16,
}

#[derive(Debug, Default)]
struct Chunk {
    /// In order of place.
    slots: Vec<Slot>,
    /// None of its delays ends before this.
    alarm_ms: Option<i64>,
}

/// How many records are in each stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub unread: usize,
    pub delayed: usize,
    pub ready: usize,
    pub held: usize,
    pub awaiting: usize,
    pub telling: usize,
    pub dying: usize,
    done: usize,
}

#[derive(Debug, Default)]
pub(super) struct Slots {
    chunks: BTreeMap<i64, Chunk>,
    alarms: BTreeSet<(i64, i64)>,
    /// The chunks that differ from what the last update said.
    changed: BTreeSet<i64>,
    census: Census,
    /// Whether a delivery counts as soon as it is made.
    pub(super) counts_at_once: bool,
}

impl Census {
    fn of(&mut self, stage: Stage) -> &mut usize {
        match stage {
            Stage::Unread { .. } => &mut self.unread,
            Stage::Delayed { .. } => &mut self.delayed,
            Stage::Ready => &mut self.ready,
            Stage::Held(_) => &mut self.held,
            Stage::Awaiting => &mut self.awaiting,
            Stage::Telling(_) => &mut self.telling,
            Stage::Dying(_) => &mut self.dying,
            Stage::Done => &mut self.done,
        }
    }

    pub(super) fn total(self) -> usize {
        let Self { unread, delayed, ready, held, awaiting, telling, dying, done } = self;
        unread + delayed + ready + held + awaiting + telling + dying + done
    }
}

impl Slot {
    /// Unless it `counts_at_once`, a delivery counts once it has failed, so that taking a record changes
    /// nothing that is stored.
    fn stored(&self, counts_at_once: bool) -> Option<Pending> {
        let plain = Pending {
            deliveries: self.deliveries,
            not_before_ms: 0,
            cause: None,
            is_untold: false,
        };
        Some(match self.stage {
            Stage::Unread { not_before_ms } => Pending { not_before_ms, ..plain },
            Stage::Delayed { until_ms } if self.deliveries > 0 => {
                Pending { not_before_ms: until_ms, ..plain }
            }
            Stage::Delayed { .. } | Stage::Ready | Stage::Awaiting => plain,
            Stage::Held(_) if counts_at_once => plain,
            Stage::Telling(cause) => Pending { cause, is_untold: true, ..plain },
            Stage::Held(_) => Pending { deliveries: self.deliveries - 1, ..plain },
            Stage::Dying(cause) => Pending { cause: Some(cause), ..plain },
            Stage::Done => return None,
        })
    }
}

/// The holes are mostly near the front, so counting back from the end nearly always hits.
fn find(slots: &[Slot], place: u16) -> Option<usize> {
    let back = slots.last()?.place.checked_sub(place)?;
    let guess = (slots.len() - 1).checked_sub(back.into()).filter(|&at| slots[at].place == place);
    guess.or_else(|| slots.binary_search_by_key(&place, |slot| slot.place).ok())
}

impl Slots {
    pub(super) fn census(&self) -> Census {
        self.census
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.census.total() * size_of::<Slot>() + self.chunks.len() * CHUNK_BYTES
    }

    pub(super) fn get(&self, offset: Offset) -> Option<Slot> {
        let (number, place) = locate(offset);
        let slots = &self.chunks.get(&number)?.slots;
        let found = slots[find(slots, place)?];
        (found.stage != Stage::Done).then_some(found)
    }

    /// In order, from an offset on.
    pub(super) fn from(&self, first: Offset) -> impl Iterator<Item = (Offset, Slot)> {
        let (first_number, first_place) = locate(first);
        let all = self.chunks.range(first_number..).flat_map(move |(&number, chunk)| {
            let is_before = |slot: &Slot| number == first_number && slot.place < first_place;
            let slots = &chunk.slots[chunk.slots.partition_point(is_before)..];
            slots.iter().map(move |slot| (offset_at(number, slot.place), *slot))
        });
        all.filter(|(_, slot)| slot.stage != Stage::Done)
    }

    /// The offset must lie beyond all the others.
    pub(super) fn push(&mut self, offset: Offset, stage: Stage, key: Option<Key>, deliveries: u16) {
        let (number, place) = locate(offset);
        self.chunks.entry(number).or_default().slots.push(Slot { stage, key, deliveries, place });
        *self.census.of(stage) += 1;
        self.changed.insert(number);
        self.set_alarm(number, stage);
    }

    /// Whether that changes what is to be stored. The slot must exist.
    pub(super) fn set(&mut self, offset: Offset, slot: Slot) -> bool {
        let (number, place) = locate(offset);
        let slots = &mut self.chunks.get_mut(&number).expect("the slot exists").slots;
        let at = find(slots, place).expect("the slot exists");
        let before = std::mem::replace(&mut slots[at], slot);
        *self.census.of(before.stage) -= 1;
        *self.census.of(slot.stage) += 1;
        self.set_alarm(number, slot.stage);
        let is_news = before.stored(self.counts_at_once) != slot.stored(self.counts_at_once);
        if is_news {
            self.changed.insert(number);
        }
        is_news
    }

    fn set_alarm(&mut self, number: i64, stage: Stage) {
        if let Stage::Delayed { until_ms } = stage
            && let Some(chunk) = self.chunks.get_mut(&number)
            && chunk.alarm_ms.is_none_or(|alarm_ms| until_ms < alarm_ms)
        {
            if let Some(later_ms) = chunk.alarm_ms.replace(until_ms) {
                self.alarms.remove(&(later_ms, number));
            }
            self.alarms.insert((until_ms, number));
        }
    }

    pub(super) fn next_alarm_ms(&self) -> Option<i64> {
        self.alarms.first().map(|&(alarm_ms, _)| alarm_ms)
    }

    /// The records of one chunk whose delay has ended. The caller must move them on.
    pub(super) fn pop_due(&mut self, now_ms: i64) -> Option<Vec<(Offset, Slot)>> {
        let &(alarm_ms, number) = self.alarms.first().filter(|(due_ms, _)| *due_ms <= now_ms)?;
        self.alarms.remove(&(alarm_ms, number));
        let chunk = self.chunks.get_mut(&number).expect("an alarm goes with its chunk");
        let (mut due, mut next_ms) = (Vec::new(), None::<i64>);
        for slot in &chunk.slots {
            match slot.stage {
                Stage::Delayed { until_ms } if until_ms <= now_ms => {
                    due.push((offset_at(number, slot.place), *slot));
                }
                Stage::Delayed { until_ms } => {
                    next_ms = Some(next_ms.map_or(until_ms, |next_ms| next_ms.min(until_ms)));
                }
                _ => {}
            }
        }
        chunk.alarm_ms = next_ms;
        self.alarms.extend(next_ms.map(|next_ms| (next_ms, number)));
        Some(due)
    }

    pub(super) fn changed_chunks(&self) -> usize {
        self.changed.len()
    }

    /// For slots that were pushed from what is stored. Those that are done go at once, since new
    /// records may take their offsets.
    pub(super) fn finish_restoring(&mut self) {
        let has_done = |chunk: &Chunk| chunk.slots.iter().any(|slot| slot.stage == Stage::Done);
        self.changed.retain(|number| has_done(&self.chunks[number]));
        self.changed.clone().into_iter().for_each(|number| drop(self.sweep(number)));
    }

    /// Each chunk that has changed, as it is to be stored.
    pub(super) fn take_changes(&mut self) -> BTreeMap<i64, Runs> {
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|number| (number, self.sweep(number))).collect()
    }

    fn sweep(&mut self, number: i64) -> Runs {
        let Some(Chunk { slots, alarm_ms }) = self.chunks.get_mut(&number) else {
            return Runs::default();
        };
        let before = slots.len();
        slots.retain(|slot| slot.stage != Stage::Done);
        self.census.done -= before - slots.len();
        if slots.len() < slots.capacity() / 4 * 3 {
            // Shrunk in place, it would leave a hole that is too small for the next chunk.
            *slots = slots.to_vec();
        }
        let mut runs = Vec::<Run>::new();
        for (place, pending) in
            slots.iter().filter_map(|slot| Some((slot.place, slot.stored(self.counts_at_once)?)))
        {
            match runs.last_mut() {
                Some(run) if run.pending == pending && run.place + run.count == place => {
                    run.count += 1;
                }
                _ => runs.push(Run { place, count: 1, pending }),
            }
        }
        if runs.is_empty() {
            alarm_ms.inspect(|&alarm_ms| _ = self.alarms.remove(&(alarm_ms, number)));
            self.chunks.remove(&number);
        }
        Runs::of(&runs)
    }
}
