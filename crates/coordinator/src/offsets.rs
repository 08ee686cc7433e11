//! One group's committed offsets.

use std::collections::BTreeMap;

use klamm_protocol::{LeaderEpoch, TopicId};

use crate::Text;

/// About what an offset takes beside its text, in memory or in the log.
const OFFSET_OVERHEAD_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// Whatever the client sent: Kafka does not check it against the log, or even for its sign.
    pub offset: i64,
    pub leader_epoch: Option<LeaderEpoch>,
    /// `None` if it is empty, as it nearly always is.
    pub metadata: Option<Text>,
    pub committed_at_ms: i64,
    /// Replaces the broker's retention. Only OffsetCommit up to v4 can ask for it.
    pub expires_at_ms: Option<i64>,
}

impl Committed {
    pub fn metadata(&self) -> &str {
        self.metadata.as_deref().unwrap_or_default()
    }

    /// Counts the names too, since each offset's record repeats them.
    pub(crate) fn size_bytes(&self, group: &str, topic: &str) -> usize {
        OFFSET_OVERHEAD_BYTES + group.len() + topic.len() + self.metadata().len()
    }
}

/// An offset to commit, for a partition that exists.
#[derive(Clone, Debug)]
pub struct Commit {
    pub topic: Text,
    pub topic_id: TopicId,
    pub partition: i32,
    pub committed: Committed,
}

#[derive(Clone, Debug)]
struct TopicOffsets {
    id: TopicId,
    partitions: BTreeMap<i32, Committed>,
}

#[derive(Clone, Debug, Default)]
pub struct Offsets {
    topics: BTreeMap<Text, TopicOffsets>,
    size_bytes: usize,
}

impl Offsets {
    pub fn get(&self, topic: &str, partition: i32) -> Option<&Committed> {
        self.topics.get(topic)?.partitions.get(&partition)
    }

    /// Each topic's name and id with its offsets by partition, in order of name.
    pub fn topics(&self) -> impl Iterator<Item = (&Text, TopicId, &BTreeMap<i32, Committed>)> {
        self.topics.iter().map(|(name, topic)| (name, topic.id, &topic.partitions))
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The only writer, for live traffic and recovery alike.
    pub(crate) fn set(
        &mut self,
        group: &str,
        topic: &Text,
        partition: i32,
        value: Option<(TopicId, Committed)>,
    ) {
        let before = match value {
            Some((id, committed)) => {
                self.size_bytes += committed.size_bytes(group, topic);
                let empty = || TopicOffsets { id, partitions: BTreeMap::new() };
                let offsets = self.topics.entry(topic.clone()).or_insert_with(empty);
                offsets.id = id;
                offsets.partitions.insert(partition, committed)
            }
            None => {
                let Some(offsets) = self.topics.get_mut(topic) else { return };
                let before = offsets.partitions.remove(&partition);
                if offsets.partitions.is_empty() {
                    self.topics.remove(topic);
                }
                before
            }
        };
        self.size_bytes -= before.map_or(0, |before| before.size_bytes(group, topic));
    }
}
