//! What a coordinator knows of the cluster around it.

use std::sync::Arc;

use klamm_metadata::settings::{GroupConfig, GroupSettings, GroupTiming};
use klamm_metadata::{GroupName, Image, Namespace, NodeSettings, Topic};
use klamm_protocol::PartitionId;

use crate::Text;

#[derive(Clone, Debug)]
pub struct Surroundings {
    pub node: Arc<NodeSettings>,
    pub namespace: Namespace,
    pub image: Arc<Image>,
}

impl Surroundings {
    pub(crate) fn settings(&self) -> &GroupSettings {
        &self.node.groups
    }

    pub(crate) fn config(&self, group: &Text) -> GroupConfig<'_> {
        let group = GroupName { namespace: self.namespace.clone(), name: group.clone() };
        GroupConfig::new(&self.node, &self.image, &group)
    }

    pub(crate) fn timing(&self, group: &Text) -> GroupTiming {
        self.config(group).consumer_timing()
    }

    /// Gathers sorted partitions by topic, and leaves out the topics that have been deleted.
    pub(crate) fn by_topic(
        &self,
        sorted: impl Iterator<Item = PartitionId>,
    ) -> Vec<(&Topic, Vec<i32>)> {
        let sorted: Vec<_> = sorted.collect();
        let topic = |run: &[PartitionId]| {
            Some((&**self.image.topic_by_id(run[0].topic)?, run.iter().map(|p| p.index).collect()))
        };
        sorted.chunk_by(|a, b| a.topic == b.topic).filter_map(topic).collect()
    }
}
