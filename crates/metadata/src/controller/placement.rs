//! Chooses brokers for replicas: evenly, and over as many racks as there are.

use std::collections::BTreeMap;

use klamm_protocol::NodeId;

use super::Refusal;
use crate::{Broker, Image, Replicas};

pub(super) struct Placer<'a> {
    image: &'a Image,
    /// One from each rack in turn.
    active: Vec<NodeId>,
}

impl<'a> Placer<'a> {
    pub(super) fn new(image: &'a Image) -> Self {
        let mut seen = BTreeMap::new();
        let rank = |broker: &'a Broker| {
            let count = seen.entry(&broker.rack).and_modify(|count| *count += 1).or_insert(0);
            (*count, &broker.rack, broker.id)
        };
        let active = image.brokers().map(|broker| &**broker).filter(|it| it.is_active());
        let mut ranked: Vec<_> = active.map(rank).collect();
        ranked.sort_unstable();
        Self { image, active: ranked.into_iter().map(|(.., id)| id).collect() }
    }

    pub(super) fn active_count(&self) -> usize {
        self.active.len()
    }

    /// Adds brokers until there are `copies`. Successive turns go to successive leaders, and each
    /// round of those to other followers, so that a broker's load is shared out when it fails.
    /// A broker that is down is taken only if the active ones are too few.
    pub(super) fn fill(&self, mut replicas: Replicas, turn: usize, copies: usize) -> Replicas {
        let count = self.active.len();
        let rack = |id: NodeId| self.image.broker(id).and_then(|broker| broker.rack.as_deref());
        let distance =
            |n: usize| n.checked_sub(1).map_or(0, |n| 1 + (turn / count + n) % (count - 1));
        while replicas.len() < copies {
            let in_order = (0..count).map(|n| self.active[(turn + distance(n)) % count]);
            let crowd = |id: &NodeId| replicas.iter().filter(|&&r| rack(r) == rack(*id)).count();
            let is_free = |id: &NodeId| !replicas.contains(id);
            let down = || self.image.brokers().map(|it| it.id).filter(is_free).min_by_key(crowd);
            let next = in_order.filter(is_free).min_by_key(crowd).or_else(down);
            replicas.push(next.expect("there are as many brokers as copies"));
        }
        replicas
    }
}

/// One partition's brokers, as a client named them.
pub(super) fn checked(image: &Image, brokers: &[i32]) -> Result<Replicas, Refusal> {
    let mut replicas = Replicas::new();
    for &raw in brokers {
        let broker = NodeId::new(raw).filter(|&id| image.broker(id).is_some());
        let broker = broker.ok_or_else(|| misassigned(&format!("there is no broker {raw}")))?;
        if replicas.contains(&broker) {
            return Err(misassigned(&format!("a partition names broker {raw} twice")));
        }
        replicas.push(broker);
    }
    if replicas.is_empty() { Err(misassigned("a partition has no broker")) } else { Ok(replicas) }
}

pub(super) fn misassigned(reason: &str) -> Refusal {
    Refusal::InvalidAssignment(format!("The replica assignment is invalid: {reason}."))
}
