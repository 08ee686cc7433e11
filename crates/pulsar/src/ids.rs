//! A message's id is its offset, as the entry of the one ledger that a topic has.

use klamm_engine::Start;
use klamm_metadata::Topic;
use klamm_protocol::Offset;

use crate::wire::MessageId;

/// A topic that is made anew has a higher one. A consumer that lives through that would otherwise drop
/// the new messages, as ones that it has acknowledged.
#[derive(Clone, Copy, Debug)]
pub struct Ledger(pub i64);

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("The message id is from ledger {given}, and this topic's all have ledger {own}.")]
pub struct ForeignId {
    given: i64,
    own: i64,
}

impl Ledger {
    pub fn of(topic: &Topic) -> Self {
        Self(topic.generation.cast_signed())
    }

    /// A producer that batches gives its messages the id of the first, each with an `index`.
    pub fn start_at(self, ledger: i64, entry: i64, index: i64) -> Result<Start, ForeignId> {
        match Offset::new(entry.saturating_add(index.max(0))) {
            _ if ledger == i64::MAX => Ok(Start::Latest),
            _ if ledger > self.0 => Err(ForeignId { given: ledger, own: self.0 }),
            Some(offset) if ledger == self.0 => Ok(Start::At(offset)),
            _ => Ok(Start::Earliest),
        }
    }

    pub(crate) fn id(self, entry: i64, partition: Option<i32>) -> MessageId {
        MessageId { ledger: self.0, entry, partition, ..MessageId::default() }
    }

    /// A reader names the index, and a seek sets the bits from there on.
    pub(crate) fn start(self, id: &MessageId) -> Result<Start, ForeignId> {
        let wanted = (0..).zip(&id.ack_set).find(|(_, bits)| **bits != 0);
        let first_wanted = wanted.map(|(word, bits)| 64 * word + i64::from(bits.trailing_zeros()));
        let index = first_wanted.or(id.batch_index.map(i64::from));
        self.start_at(id.ledger, id.entry, index.unwrap_or(0))
    }

    /// Leaves out the ids that no consumer of this topic was given.
    pub(crate) fn offsets(self, ids: &[MessageId]) -> Vec<Offset> {
        let is_plain = |id: &&MessageId| {
            id.ledger == self.0 && id.ack_set.is_empty() && id.batch_index < Some(0)
        };
        ids.iter().filter(is_plain).filter_map(|id| Offset::new(id.entry)).collect()
    }
}
