//! Producers that go by a name, and whose batches each carry a number.
//!
//! The id is a hash of the name under a prefix, and the epoch and the sequence hold the number. So one
//! write stores the records and the number, every replica learns both, and no offset is spent on it.

use twox_hash::XxHash64;

use super::ProducerStamp;
use crate::ProducerId;

const HASH_BITS: u32 = 56;
const SEQUENCE_BITS: u32 = 31;

/// The top byte of the ids. Brokers count theirs up from zero.
#[derive(Clone, Copy)]
pub(super) enum Prefix {
    Origin = 0x4b,
    Publisher = 0x50,
}

impl Prefix {
    pub(super) fn id_for(self, name: &[u8]) -> ProducerId {
        let hash = (XxHash64::oneshot(0, name) >> (u64::BITS - HASH_BITS)).cast_signed();
        ProducerId::new((self as i64) << HASH_BITS | hash).expect("the prefix is positive")
    }

    pub(super) fn begins(self, id: ProducerId) -> bool {
        id.get() >> HASH_BITS == self as i64
    }
}

impl ProducerStamp {
    /// `None` if the number needs more than 46 bits.
    pub(super) fn carrying(id: ProducerId, number: u64) -> Option<Self> {
        let epoch = (number >> SEQUENCE_BITS).try_into().ok()?;
        Some(Self { id, epoch, base_sequence: number as i32 & i32::MAX })
    }

    /// The number, if it is a named producer's.
    pub fn carried(self) -> Option<u64> {
        (i64::from(self.epoch) << SEQUENCE_BITS | i64::from(self.base_sequence)).try_into().ok()
    }
}

/// A producer that numbers its own messages, in any rising order, as Pulsar's do. A batch carries the
/// highest of its numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Publisher(ProducerId);

impl Publisher {
    pub fn named(name: &str) -> Self {
        Self(Prefix::Publisher.id_for(name.as_bytes()))
    }

    pub fn with_id(id: ProducerId) -> Option<Self> {
        Prefix::Publisher.begins(id).then_some(Self(id))
    }

    pub fn id(self) -> ProducerId {
        self.0
    }

    pub fn stamp(self, highest: u64) -> Option<ProducerStamp> {
        ProducerStamp::carrying(self.0, highest)
    }
}
