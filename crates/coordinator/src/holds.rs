//! How far the groups have passed the partitions that keep records until they are acknowledged.

use std::collections::{BTreeMap, BTreeSet};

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
        let mut topics = BTreeMap::new();
        for (&id, indexes) in asked {
            match self.around.image.topic_by_id(id) {
                Some(topic) => _ = topics.insert(id, (topic, indexes)),
                // The asker's metadata is ahead of ours, or behind.
                None => indexes.iter().for_each(|&index| hold(id, index, Offset::ZERO)),
            }
        }
        for group in self.groups.values() {
            let mut subscribed = group.topics_with_cursors();
            if !group.members.is_idle() {
                let is_joined_for = group.joined_for();
                let joined = topics.values().filter(|(it, _)| is_joined_for(it.name.as_str()));
                subscribed.extend(joined.map(|(topic, _)| topic.id));
            }
            for (topic, indexes) in subscribed.iter().filter_map(|id| topics.get(id)) {
                indexes.iter().for_each(|&index| hold(topic.id, index, group.passed(topic, index)));
            }
        }
        holds
    }
}

impl Group {
    /// How far the group has passed a partition of one of its topics. This is the one place that says
    /// what a cursor is. Where it has none, it holds the partition from the beginning.
    fn passed(&self, topic: &Topic, index: i32) -> Offset {
        let cursor = match &self.members {
            Membership::Share(group) => group.start(PartitionId { topic: topic.id, index }),
            _ => self.offsets.get(topic.name.as_str(), index).and_then(|it| Offset::new(it.offset)),
        };
        cursor.unwrap_or(Offset::ZERO)
    }

    fn topics_with_cursors(&self) -> BTreeSet<TopicId> {
        if let Membership::Share(group) = &self.members {
            return group.topics().collect();
        }
        let committed = self.offsets.topics().map(|(_, id, _)| id);
        committed.chain(self.offsets.pending().map(|commit| commit.topic_id)).collect()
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
