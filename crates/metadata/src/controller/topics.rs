//! Creating topics and placing their partitions.

use std::sync::Arc;

use klamm_protocol::{LeaderEpoch, NodeId, TopicId};

use super::{Decision, Outcome, Refusal, configs};
use crate::{Image, Overrides, Partition, Record, Replicas, Topic, TopicName};

pub const MAX_TOPIC_PARTITIONS: usize = 100_000;
pub const MAX_CLUSTER_PARTITIONS: usize = 500_000;

#[derive(Clone, Debug)]
pub struct NewTopic {
    /// Drawn by the caller, since the controller has no randomness.
    pub id: TopicId,
    pub name: TopicName,
    pub layout: Layout,
    pub overrides: Overrides,
}

/// The numbers are as a client sent them; the controller checks them.
#[derive(Clone, Debug)]
pub enum Layout {
    /// The controller places the replicas.
    Spread { partitions: i32, replication_factor: i16 },
    /// The brokers of each partition, in order of partition.
    Assigned(Vec<Vec<i32>>),
}

pub(super) fn create(image: &Image, new: NewTopic) -> Result<Decision, Refusal> {
    let NewTopic { id, name, layout, overrides } = new;
    if image.topic(name.namespace(), name.as_str()).is_some() {
        return Err(Refusal::TopicExists(name));
    }
    if let Some(other) = image.colliding_topic(&name) {
        return Err(Refusal::TopicCollides(other.to_owned()));
    }
    let overrides = configs::check_topic_overrides(image, overrides)?;
    let partitions = match layout {
        Layout::Spread { partitions, replication_factor } => {
            let copies = positive(replication_factor.into()).ok_or_else(|| {
                let advice = "The replication factor must be at least 1, or -1 for the default.";
                Refusal::InvalidReplicationFactor(advice.into())
            })?;
            let count = positive(partitions).ok_or_else(|| {
                let advice = "The number of partitions must be at least 1, or -1 for the default.";
                Refusal::InvalidPartitions(advice.into())
            })?;
            check_room(image, 0, count)?;
            spread(image, count, copies)?
        }
        Layout::Assigned(assignments) => {
            check_room(image, 0, assignments.len())?;
            let first = assignments.first().ok_or_else(|| misassigned("it names no partition"))?;
            assigned(image, &assignments, first.len())?
        }
    };
    let topic = Arc::new(Topic { id, name, overrides, partitions: partitions.into() });
    Ok(Decision { records: vec![Record::Topic(topic.clone())], outcome: Outcome::Created(topic) })
}

pub(super) fn add_partitions(
    image: &Image,
    id: TopicId,
    total: i32,
    assignments: Option<Vec<Vec<i32>>>,
) -> Result<Decision, Refusal> {
    let topic = image.topic_by_id(id).ok_or(Refusal::UnknownTopic)?;
    let present = topic.partition_count();
    let count = positive(total.saturating_sub(present)).ok_or_else(|| {
        Refusal::InvalidPartitions(format!(
            "The topic has {present} partition(s) and can only grow, so it cannot have {total}."
        ))
    })?;
    check_room(image, topic.partitions.len(), count)?;
    let partitions = match assignments {
        None => spread(image, count, topic.replication_factor())?,
        Some(given) if given.len() == count => assigned(image, &given, topic.replication_factor())?,
        Some(given) => {
            let given = given.len();
            return Err(misassigned(&format!("it places {given} of {count} new partition(s)")));
        }
    };
    Ok(Decision::done([Record::PartitionsAdded { topic: id, partitions }]))
}

fn positive(number: i32) -> Option<usize> {
    usize::try_from(number).ok().filter(|&number| number > 0)
}

fn check_room(image: &Image, present: usize, added: usize) -> Result<(), Refusal> {
    let limits = [
        ("topic", present, MAX_TOPIC_PARTITIONS),
        ("cluster", image.partition_count(), MAX_CLUSTER_PARTITIONS),
    ];
    match limits.into_iter().find(|(_, present, limit)| present + added > *limit) {
        Some((holder, _, limit)) => Err(Refusal::TooManyPartitions { holder, limit }),
        None => Ok(()),
    }
}

/// Deals replicas to the brokers in turn, going on from where the last topic stopped.
fn spread(image: &Image, count: usize, copies: usize) -> Result<Vec<Partition>, Refusal> {
    let brokers: Vec<NodeId> = image.brokers().map(|broker| broker.id).collect();
    if copies > brokers.len() {
        return Err(Refusal::InvalidReplicationFactor(format!(
            "A replication factor of {copies} needs {copies} broker(s), and the cluster has {}.",
            brokers.len()
        )));
    }
    let replicas = |first: usize| (first..first + copies).map(|n| brokers[n % brokers.len()]);
    let firsts = (image.partition_count()..).take(count);
    Ok(firsts.map(|first| new_partition(image, replicas(first).collect())).collect())
}

fn assigned(image: &Image, all: &[Vec<i32>], copies: usize) -> Result<Vec<Partition>, Refusal> {
    let place = |brokers: &Vec<i32>| {
        let mut replicas = Replicas::new();
        for &raw in brokers {
            let broker = NodeId::new(raw).filter(|&id| image.broker(id).is_some());
            let broker = broker.ok_or_else(|| misassigned(&format!("there is no broker {raw}")))?;
            if replicas.contains(&broker) {
                return Err(misassigned(&format!("a partition names broker {raw} twice")));
            }
            replicas.push(broker);
        }
        match replicas.len() {
            0 => Err(misassigned("a partition has no broker")),
            given if given == copies => Ok(new_partition(image, replicas)),
            _ => Err(misassigned(&format!("every partition needs {copies} broker(s)"))),
        }
    };
    all.iter().map(place).collect()
}

fn misassigned(reason: &str) -> Refusal {
    Refusal::InvalidAssignment(format!("The replica assignment is invalid: {reason}."))
}

fn new_partition(image: &Image, replicas: Replicas) -> Partition {
    let leader = replicas.first().and_then(|&id| image.broker(id));
    Partition {
        in_sync: replicas.clone(),
        replicas,
        leader: leader.map(|broker| broker.id),
        elected_epoch: LeaderEpoch::ZERO,
        elected_incarnation: leader.map_or(0, |broker| broker.incarnation),
    }
}
