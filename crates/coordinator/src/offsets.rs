//! One group's committed offsets.

use std::collections::BTreeMap;

use klamm_protocol::batch::Verdict;
use klamm_protocol::{LeaderEpoch, ProducerId, TopicId};

use crate::{Caller, Text};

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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub topic: Text,
    pub topic_id: TopicId,
    pub partition: i32,
    pub committed: Committed,
}

impl Commit {
    fn pending_bytes(&self, group: &str) -> usize {
        self.committed.size_bytes(group, &self.topic)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Committer<'a> {
    /// With a negative generation it is not a member, and may commit while there are none.
    pub caller: Caller<'a>,
    /// The producer, and its epoch, in whose transaction the offsets are.
    pub transaction: Option<(ProducerId, i16)>,
    /// Whether its request is new enough for a member of the consumer protocol.
    pub knows_epochs: bool,
}

#[derive(Clone, Debug)]
struct TopicOffsets {
    id: TopicId,
    partitions: BTreeMap<i32, Committed>,
}

#[derive(Clone, Debug, Default)]
pub struct Offsets {
    topics: BTreeMap<Text, TopicOffsets>,
    /// Those of open transactions, in the order of the log. As compaction does, whatever takes
    /// effect supersedes all that was written before it.
    pending: BTreeMap<(Text, i32), Vec<(ProducerId, Commit)>>,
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
        self.topics.is_empty() && self.pending.is_empty()
    }

    /// Whether an open transaction may yet change the offset.
    pub fn is_pending(&self, topic: &str, partition: i32) -> bool {
        !self.pending.is_empty() && self.pending.contains_key(&(topic.into(), partition))
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Commit> {
        self.pending.values().flatten().map(|(_, commit)| commit)
    }

    pub(crate) fn hold(&mut self, group: &str, producer: ProducerId, commit: Commit) {
        self.size_bytes += commit.pending_bytes(group);
        let held = self.pending.entry((commit.topic.clone(), commit.partition)).or_default();
        for (_, replaced) in held.extract_if(.., |(holder, _)| *holder == producer) {
            self.size_bytes -= replaced.pending_bytes(group);
        }
        held.push((producer, commit));
    }

    pub(crate) fn settle(
        &mut self,
        group: &str,
        key: (Text, i32),
        producer: ProducerId,
        verdict: Verdict,
    ) {
        let Some(held) = self.pending.get_mut(&key) else { return };
        let Some(own) = held.iter().position(|(holder, _)| *holder == producer) else { return };
        let first = if verdict == Verdict::Commit { 0 } else { own };
        let mut settled: Vec<_> = held.drain(first..=own).map(|(_, commit)| commit).collect();
        if held.is_empty() {
            self.pending.remove(&key);
        }
        self.size_bytes -= settled.iter().map(|commit| commit.pending_bytes(group)).sum::<usize>();
        if let Some(commit) = settled.pop().filter(|_| verdict == Verdict::Commit) {
            self.replace(group, &key.0, key.1, Some((commit.topic_id, commit.committed)));
        }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub(crate) fn set(
        &mut self,
        group: &str,
        topic: &Text,
        partition: i32,
        value: Option<(TopicId, Committed)>,
    ) {
        for (_, superseded) in self.pending.remove(&(topic.clone(), partition)).unwrap_or_default()
        {
            self.size_bytes -= superseded.pending_bytes(group);
        }
        self.replace(group, topic, partition, value);
    }

    fn replace(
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
