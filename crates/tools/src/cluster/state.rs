//! Reads where a cluster's partitions are, and where they are going.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use klamm_client::{ClientError, Cluster, Partition, check};
use klamm_protocol::NodeId;
use klamm_protocol::messages::{
    BrokerId, DescribeClusterRequest, ListPartitionReassignmentsRequest,
};
use serde::Serialize;

use super::namespaces::{Namespaces, Place, qualified};
use crate::offsets::request_timeout_ms;

/// Longer than a healthy broker lags behind the controller.
const SETTLING: Duration = Duration::from_millis(300);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Name {
    /// In full, unless it is in the namespace that the command connected to.
    pub topic: String,
    pub partition: i32,
}

/// The replicas that moves lead to.
pub(super) type Targets = BTreeMap<Name, Vec<NodeId>>;

pub(super) struct Broker {
    pub address: String,
    pub rack: Option<String>,
    pub is_up: bool,
}

/// A move under way. `replicas` includes both other lists.
#[derive(Serialize)]
pub(super) struct Moving {
    pub replicas: Vec<NodeId>,
    pub adding: Vec<NodeId>,
    pub removing: Vec<NodeId>,
}

pub(super) struct State {
    pub cluster_id: String,
    /// Before Kafka 4.0, only those that are up.
    pub brokers: BTreeMap<NodeId, Broker>,
    pub partitions: BTreeMap<Name, Partition>,
    pub moving: BTreeMap<Name, Moving>,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

impl State {
    /// Asks one broker, and not the controller, so it knows of no moves.
    pub(super) async fn at_rest(all: &Namespaces) -> Result<Self, ClientError> {
        let (cluster_id, brokers) = all.home().retry(|| brokers(all.home())).await?;
        let partitions =
            all.visit_all(&all.places().await?, partitions).await?.into_iter().collect();
        Ok(Self { cluster_id, brokers, partitions, moving: BTreeMap::new() })
    }

    pub(super) async fn read(all: &Namespaces) -> Result<Self, ClientError> {
        let moving = moving(all, &all.places().await?).await?;
        Ok(Self { moving, ..Self::at_rest(all).await? })
    }

    /// Reads until two readings agree. A broker that has not heard of a move's end lists the old
    /// replicas with the new, and a plan made from that would raise the replication factor.
    pub(super) async fn settled(all: &Namespaces) -> anyhow::Result<Self> {
        let started = Instant::now();
        let mut earlier = Self::read(all).await?;
        loop {
            tokio::time::sleep(SETTLING).await;
            let later = Self::read(all).await?;
            let agrees = |name| later.target(name).is_none_or(|t| Some(t) == earlier.target(name));
            if earlier.partitions.keys().all(agrees) {
                return Ok(later);
            }
            anyhow::ensure!(
                started.elapsed() < all.home().options().retry_timeout,
                "something else keeps moving partitions; try again when it has finished"
            );
            earlier = later;
        }
    }

    /// Reads until the broker shows where moves have ended. After thousands it may lag by seconds.
    pub(super) async fn showing(all: &Namespaces, targets: &Targets) -> anyhow::Result<Self> {
        let started = Instant::now();
        loop {
            let state = Self::settled(all).await?;
            let differs = |(name, target): &(&Name, &Vec<NodeId>)| {
                state.target(name).is_some_and(|found| found != **target)
            };
            let Some((name, _)) = targets.iter().find(differs) else { return Ok(state) };
            anyhow::ensure!(
                started.elapsed() < all.home().options().retry_timeout,
                "{name} is not where it was moved; something else may have changed or cancelled the move"
            );
        }
    }

    /// A partition's replicas once its move, if it has one, has ended.
    pub(super) fn target(&self, name: &Name) -> Option<Vec<NodeId>> {
        match self.moving.get(name) {
            Some(Moving { replicas, removing, .. }) => {
                Some(replicas.iter().copied().filter(|id| !removing.contains(id)).collect())
            }
            None => self.partitions.get(name).map(|partition| partition.replicas.clone()),
        }
    }

    pub(super) fn is_up(&self, id: NodeId) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.is_up)
    }

    pub(super) fn live_brokers(&self) -> impl Iterator<Item = NodeId> {
        self.brokers.keys().copied().filter(|&id| self.is_up(id))
    }

    pub(super) fn replicas_on(&self, id: NodeId) -> usize {
        self.partitions.values().filter(|partition| partition.replicas.contains(&id)).count()
    }

    pub(super) fn topics(&self) -> Vec<&str> {
        let mut topics: Vec<_> = self.partitions.keys().map(|name| &*name.topic).collect();
        topics.dedup();
        topics
    }
}

pub(super) async fn brokers(
    cluster: &Cluster,
) -> Result<(String, BTreeMap<NodeId, Broker>), ClientError> {
    let connection = cluster.any().await?;
    let version = connection.version::<DescribeClusterRequest>()?;
    let request = DescribeClusterRequest::default().with_include_fenced_brokers(version >= 2);
    let reply = connection.call_at(version, &request).await?;
    check("the cluster", reply.error_code, reply.error_message.as_ref())?;
    let brokers = reply.brokers.iter().filter_map(|wire| {
        let address = klamm_client::Broker::address_of(&wire.host, wire.port);
        let rack = wire.rack.as_deref().map(str::to_owned);
        Some((NodeId::new(*wire.broker_id)?, Broker { address, rack, is_up: !wire.is_fenced }))
    });
    Ok((reply.cluster_id.to_string(), brokers.collect()))
}

async fn partitions(
    cluster: &Cluster,
    place: &Place,
) -> Result<Vec<(Name, Partition)>, ClientError> {
    let mut partitions = Vec::new();
    for topic in cluster.metadata(None).await?.topics {
        let full = qualified(place, &topic.name);
        let name = |index| Name { topic: full.clone(), partition: index };
        partitions.extend(topic.partitions.into_iter().map(|p| (name(p.index), p)));
    }
    Ok(partitions)
}

pub(super) async fn moving(
    all: &Namespaces,
    places: &BTreeSet<Place>,
) -> Result<BTreeMap<Name, Moving>, ClientError> {
    Ok(all.visit_all(places, moving_in).await?.into_iter().collect())
}

async fn moving_in(cluster: &Cluster, place: &Place) -> Result<Vec<(Name, Moving)>, ClientError> {
    let request = ListPartitionReassignmentsRequest::default()
        .with_topics(None)
        .with_timeout_ms(request_timeout_ms(cluster));
    let reply = cluster.controller().await?.call(&request).await?;
    check("cannot list moves", reply.error_code, reply.error_message.as_ref())?;
    let nodes = |ids: &[BrokerId]| ids.iter().filter_map(|id| NodeId::new(**id)).collect();
    let mut moving = Vec::new();
    for topic in &reply.topics {
        for wire in &topic.partitions {
            let name =
                Name { topic: qualified(place, &topic.name), partition: wire.partition_index };
            let (adding, removing) = (nodes(&wire.adding_replicas), nodes(&wire.removing_replicas));
            moving.push((name, Moving { replicas: nodes(&wire.replicas), adding, removing }));
        }
    }
    Ok(moving)
}
