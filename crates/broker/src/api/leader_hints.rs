//! Tells a client that has asked the wrong broker which one leads, and where that is (KIP-951).

use std::collections::BTreeSet;
use std::sync::Arc;

use klamm_engine::{PartitionError, TopicKey};
use klamm_metadata::Image;
use klamm_protocol::messages::BrokerId;
use klamm_protocol::{NodeId, StrBytes};

use crate::context::Context;

pub(super) struct Hints<'a> {
    cx: &'a Context,
    /// Taken with the first error.
    image: Option<Arc<Image>>,
    named: BTreeSet<NodeId>,
}

impl<'a> Hints<'a> {
    pub(super) fn new(cx: &'a Context) -> Self {
        Self { cx, image: None, named: BTreeSet::new() }
    }

    /// The leader and its epoch, if the error is one that they cure.
    pub(super) fn leader(
        &mut self,
        error: &PartitionError,
        topic: &TopicKey,
        index: i32,
    ) -> Option<(BrokerId, i32)> {
        let (engine, namespace) = (self.cx.engine(), self.cx.namespace());
        let is_misdirected =
            matches!(error, PartitionError::NotLeader | PartitionError::FencedEpoch);
        if !is_misdirected || !engine.quorum().is_in_touch() {
            return None;
        }
        let image = self.image.get_or_insert_with(|| engine.image());
        let topic = match topic {
            TopicKey::Name(name) => image.topic(namespace, name),
            TopicKey::Id(id) => image.topic_by_id_in(namespace, (*id)?),
        };
        let partition = topic?.partition(index)?;
        self.named.insert(partition.leader?);
        Some((partition.leader?.get().into(), image.leader_epoch(partition).get()))
    }

    /// The id, host, port and rack of each leader that has been named.
    pub(super) fn endpoints(
        &self,
    ) -> impl Iterator<Item = (BrokerId, StrBytes, i32, Option<StrBytes>)> {
        let all = self.image.iter().flat_map(|image| self.cx.reachable_brokers(image));
        all.filter(|(broker, _)| self.named.contains(&broker.id)).map(|(broker, endpoint)| {
            let rack = broker.rack.clone().map(StrBytes::from);
            (broker.id.get().into(), endpoint.host.clone().into(), endpoint.port.into(), rack)
        })
    }
}
