//! Pulsar's names for topics and partitions.

use std::sync::Arc;

use klamm_metadata::{Image, Namespace, Overrides, Topic};
use klamm_protocol::PartitionId;

const PARTITION: &str = "-partition-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    Persistent,
    /// A memory topic.
    NonPersistent,
}

/// A topic, or one of its partitions.
pub struct Place {
    pub topic: Arc<Topic>,
    pub index: Option<i32>,
}

impl Domain {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::Persistent, Self::NonPersistent].into_iter().find(|it| it.name() == text)
    }

    pub fn of(topic: &Topic) -> Self {
        if topic.is_in_memory() { Self::NonPersistent } else { Self::Persistent }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Persistent => "persistent",
            Self::NonPersistent => "non-persistent",
        }
    }

    /// The settings of a new topic, whatever its namespace has.
    pub fn overrides(self) -> Overrides {
        let storage = if self == Self::Persistent { "disk" } else { "memory" };
        [("klamm.storage".to_owned(), storage.to_owned())].into()
    }
}

impl Place {
    /// A partition comes before a topic that a Kafka client has named like one.
    pub fn find(image: &Image, namespace: &Namespace, name: &str) -> Option<Self> {
        let partition = Self::split(name).and_then(|(whole, index)| {
            let topic = image.topic(namespace, whole).filter(|it| it.partition(index).is_some())?;
            Some(Self { topic: Arc::clone(topic), index: Some(index) })
        });
        partition.or_else(|| {
            Some(Self { topic: Arc::clone(image.topic(namespace, name)?), index: None })
        })
    }

    /// The topic and the index, if the name has the form of a partition's.
    pub fn split(name: &str) -> Option<(&str, i32)> {
        let (whole, digits) = name.rsplit_once(PARTITION)?;
        Some((whole, digits.parse().ok().filter(|it: &i32| *it >= 0 && it.to_string() == digits)?))
    }

    /// The topic whose rights count for a name, whether or not it has been `found`.
    pub fn guarded_name<'a>(found: Option<&'a Self>, name: &'a str) -> &'a str {
        let whole = || Self::split(name).map_or(name, |(whole, _)| whole);
        found.map_or_else(whole, |place| place.topic.name.as_str())
    }

    /// As Pulsar counts them: none for a partition, and for a topic that is not partitioned.
    pub fn partition_count(&self) -> i32 {
        if self.index.is_none() && self.topic.is_partitioned() {
            self.topic.partition_count()
        } else {
            0
        }
    }

    /// All that it stands for.
    pub fn partitions(&self) -> Vec<PartitionId> {
        let indexes = self.index.map_or(0..self.topic.partition_count(), |it| it..it + 1);
        indexes.map(|index| PartitionId { topic: self.topic.id, index }).collect()
    }

    /// A client that found a topic with no partitions stays with the first when that grows.
    pub(crate) fn partition(&self) -> PartitionId {
        PartitionId { topic: self.topic.id, index: self.index.unwrap_or(0) }
    }
}

pub fn full_name(topic: &Topic) -> String {
    format!("{}://{}/{}", Domain::of(topic).name(), topic.name.namespace(), topic.name.as_str())
}

/// To Pulsar each partition is a topic.
pub fn partition_names(topic: &Topic) -> Vec<String> {
    let name = full_name(topic);
    match topic.is_partitioned() {
        true => (0..topic.partition_count()).map(|it| format!("{name}{PARTITION}{it}")).collect(),
        false => vec![name],
    }
}
