//! How far the groups have passed the partitions that keep records until they are acknowledged.

use std::collections::BTreeMap;

use klamm_metadata::Topic;
use klamm_protocol::{Offset, PartitionId, TopicId};

use crate::Coordinator;
use crate::group::Group;
use crate::membership::Membership;

/// For each partition that some group holds, the offset before which all have passed it.
pub type Holds = BTreeMap<PartitionId, Offset>;

impl Coordinator {
    /// The holds of this coordinator's groups on these topics' partitions.
    pub fn holds(&self, asked: &BTreeMap<TopicId, Vec<i32>>) -> Holds {
        let mut holds = Holds::new();
        let mut hold = |topic, index, offset: Offset| {
            let slowest = holds.entry(PartitionId { topic, index }).or_insert(offset);
            *slowest = offset.min(*slowest);
        };
        let mut topics = Vec::new();
        for (&id, indexes) in asked {
            match self.around.image.topic_by_id(id) {
                Some(topic) => topics.push((topic, indexes)),
                // The asker's metadata is ahead of ours, or behind.
                None => indexes.iter().for_each(|&index| hold(id, index, Offset::ZERO)),
            }
        }
        for group in self.groups.values() {
            let is_joined_for = group.joined_for();
            for &(topic, indexes) in &topics {
                let passed = group.passed(topic, indexes, is_joined_for(topic.name.as_str()));
                for (&index, offset) in indexes.iter().zip(passed.unwrap_or_default()) {
                    hold(topic.id, index, offset);
                }
            }
        }
        holds
    }
}

impl Group {
    /// How far the group has passed each of these partitions. This is the one place that says what a
    /// cursor is.
    ///
    /// `None` if it is no subscription of the topic. One that is holds every partition, and from the
    /// beginning where it has no cursor.
    fn passed(&self, topic: &Topic, indexes: &[i32], is_joined: bool) -> Option<Vec<Offset>> {
        if let Membership::Share(group) = &self.members {
            let start = |&index: &i32| group.start(PartitionId { topic: topic.id, index });
            let starts = indexes.iter().map(|index| start(index).unwrap_or(Offset::ZERO));
            return (is_joined || group.has_cursors(topic.id)).then(|| starts.collect());
        }
        let is_subscription = is_joined
            || self.offsets.topics().any(|(_, id, _)| id == topic.id)
            || self.offsets.pending().any(|commit| commit.topic_id == topic.id);
        let cursor = |&index: &i32| {
            let committed = self.offsets.get(topic.name.as_str(), index);
            committed.and_then(|it| Offset::new(it.offset)).unwrap_or(Offset::ZERO)
        };
        is_subscription.then(|| indexes.iter().map(cursor).collect())
    }

    /// Tells whether a member has asked for a topic.
    fn joined_for(&self) -> Box<dyn Fn(&str) -> bool + '_> {
        match &self.members {
            Membership::Consumer(group) => Box::new(|topic| group.is_subscribed_to(topic)),
            Membership::Share(group) => Box::new(|topic| group.is_subscribed_to(topic)),
            Membership::Classic(group) => {
                let wanted = group.wanted_topics();
                Box::new(move |topic| wanted.contains(topic))
            }
        }
    }
}
