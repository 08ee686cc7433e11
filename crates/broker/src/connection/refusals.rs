//! Keeps a producer's batches in order across a passing refusal.
//!
//! A log lets a producer that it does not know start at any sequence. So if the first batch is refused
//! and the cause passes, the second, which is already on its way, would overtake it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use klamm_engine::{AppendError, PartitionError, TopicKey};
use klamm_protocol::ProducerId;
use klamm_protocol::batch::ProducerStamp;

/// What comes later was sent after the refusal had arrived. The refused batch may well have gone to
/// another broker by then.
const IN_FLIGHT: Duration = Duration::from_millis(500);
const MAX_REMEMBERED: usize = 100_000;

type Key = (TopicKey, i32, ProducerId);

#[derive(Default)]
pub(crate) struct Refusals {
    /// Each producer's first refused batch, and until when it bars later ones.
    firsts: HashMap<Key, (ProducerStamp, Instant)>,
    next_sweep: Option<Instant>,
}

impl Refusals {
    pub(crate) fn is_empty(&self) -> bool {
        self.firsts.is_empty()
    }

    /// `delay` is how long quotas hold up the refusal, or the batches behind it.
    pub(crate) fn note(
        &mut self,
        topic: &TopicKey,
        index: i32,
        stamp: ProducerStamp,
        error: &PartitionError,
        delay: Duration,
    ) {
        use PartitionError::{Disk, NotLeader, TooFewInSync, Transaction, Unknown, UnknownTopicId};
        let passes = match error {
            Transaction(error) => error.is_passing(),
            PartitionError::OverQuota { holds } => *holds,
            PartitionError::Mirror { opens_soon } => *opens_soon,
            PartitionError::Append(AppendError::MemoryFull) | PartitionError::Unchecked(_) => true,
            error => matches!(error, Disk(_) | NotLeader | TooFewInSync | Unknown | UnknownTopicId),
        };
        if passes && self.firsts.len() < MAX_REMEMBERED {
            let now = Instant::now();
            let refusal = (stamp, now + delay + IN_FLIGHT);
            let first = self.firsts.entry((topic.clone(), index, stamp.id)).or_insert(refusal);
            if first.1 <= now {
                *first = refusal;
            }
        }
    }

    /// Refuses a batch that follows a refused one.
    pub(crate) fn check(
        &mut self,
        topic: &TopicKey,
        index: i32,
        stamp: ProducerStamp,
    ) -> Result<(), PartitionError> {
        let key = (topic.clone(), index, stamp.id);
        match self.firsts.get(&key) {
            Some((first, until))
                if first.epoch == stamp.epoch
                    && first.base_sequence < stamp.base_sequence
                    && Instant::now() < *until =>
            {
                return Err(PartitionError::Overtakes);
            }
            _ => self.firsts.remove(&key),
        };
        Ok(())
    }

    /// Walks them only now and then, so that a request's cost does not follow their number.
    pub(crate) fn forget_old(&mut self) {
        let now = Instant::now();
        if self.next_sweep.is_none_or(|due| due <= now) {
            self.firsts.retain(|_, (_, until)| now < *until);
            self.next_sweep = Some(now + IN_FLIGHT);
        }
    }
}
