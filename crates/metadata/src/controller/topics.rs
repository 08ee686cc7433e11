//! Creating topics and placing their partitions.

use std::sync::Arc;

use klamm_protocol::TopicId;
use serde::{Deserialize, Serialize};

use super::placement::{self, Placer, misassigned};
use super::{Decision, Outcome, Refusal, configs, storage};
use crate::settings::Scope;
use crate::{Image, Overrides, Partition, Record, Replicas, Topic, TopicName};

pub const MAX_TOPIC_PARTITIONS: usize = 100_000;
pub const MAX_CLUSTER_PARTITIONS: usize = 500_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewTopic {
    /// Drawn by the caller, since the controller has no randomness.
    pub id: TopicId,
    pub name: TopicName,
    pub layout: Layout,
    pub overrides: Overrides,
}

/// The numbers are as a client sent them; the controller checks them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    /// The controller places the replicas.
    Spread { partitions: i32, replication_factor: i16 },
    /// The brokers of each partition, in order of partition.
    Assigned(Vec<Vec<i32>>),
}

/// A quota may have been lowered below what a namespace had, and a restore brings all of that back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PartitionQuotas {
    Applied,
    Waived,
}

pub(super) fn create(image: &Image, new: NewTopic) -> Result<Decision, Refusal> {
    let topic = Arc::new(build(image, new, PartitionQuotas::Applied)?);
    Ok(Decision { records: vec![Record::Topic(topic.clone())], outcome: Outcome::Created(topic) })
}

pub(super) fn build(
    image: &Image,
    new: NewTopic,
    quotas: PartitionQuotas,
) -> Result<Topic, Refusal> {
    let NewTopic { id, name, layout, overrides } = new;
    image.tenancy().space(name.namespace()).ok_or(Refusal::UnknownNamespace)?;
    if image.topic(name.namespace(), name.as_str()).is_some() {
        return Err(Refusal::TopicExists(name));
    }
    if let Some(other) = image.colliding_topic(&name) {
        return Err(Refusal::TopicCollides(other.to_owned()));
    }
    let mut overrides = configs::check_new(Scope::Topic, image, overrides)?;
    storage::settle(image, &name, &mut overrides);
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
            check_room(image, &name, 0, count, quotas)?;
            spread(image, count, copies)?
        }
        Layout::Assigned(assignments) => {
            check_room(image, &name, 0, assignments.len(), quotas)?;
            let first = assignments.first().ok_or_else(|| misassigned("it names no partition"))?;
            assigned(image, &assignments, first.len())?
        }
    };
    let mut topic = Topic::new(id, name, overrides);
    topic.generation = image.version();
    topic.extend(&partitions);
    Ok(topic)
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
    check_room(image, &topic.name, topic.width(), count, PartitionQuotas::Applied)?;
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

fn check_room(
    image: &Image,
    name: &TopicName,
    present: usize,
    added: usize,
    quotas: PartitionQuotas,
) -> Result<(), Refusal> {
    let mut limits = vec![
        ("topic", present, MAX_TOPIC_PARTITIONS),
        ("cluster", image.partition_count(), MAX_CLUSTER_PARTITIONS),
    ];
    let (tenancy, namespace) = (image.tenancy(), name.namespace());
    if let Some(space) = tenancy
        .space(namespace)
        .filter(|_| !name.is_internal() && quotas == PartitionQuotas::Applied)
    {
        if let Some(limit) = space.limits.partitions {
            let holder = "namespace with this klamm.quota.partitions";
            limits.push((holder, image.partition_count_in(namespace), limit));
        }
        if let Some(limit) = space.tenant_limits.partitions {
            let siblings = tenancy.spaces_of(namespace.tenant()).into_iter();
            let present = siblings.map(|(sibling, _)| image.partition_count_in(sibling)).sum();
            limits.push(("tenant with this klamm.quota.partitions", present, limit));
        }
    }
    match limits.into_iter().find(|(_, present, limit)| present + added > *limit) {
        Some((holder, _, limit)) => {
            Err(Refusal::TooManyPartitions { holder: holder.into(), limit })
        }
        None => Ok(()),
    }
}

/// Goes on from where the last topic stopped.
fn spread(image: &Image, count: usize, copies: usize) -> Result<Vec<Partition>, Refusal> {
    let (placer, brokers) = (Placer::new(image), image.brokers().len());
    if copies > brokers {
        return Err(Refusal::InvalidReplicationFactor(format!(
            "A replication factor of {copies} needs {copies} broker(s), and the cluster has {brokers}."
        )));
    }
    if placer.active_count() == 0 {
        return Err(Refusal::InvalidReplicationFactor("No broker is up.".into()));
    }
    let turns = (image.partition_count()..).take(count);
    turns.map(|turn| new_partition(image, placer.fill(Replicas::new(), turn, copies))).collect()
}

fn assigned(image: &Image, all: &[Vec<i32>], copies: usize) -> Result<Vec<Partition>, Refusal> {
    let place = |brokers: &Vec<i32>| match placement::checked(image, brokers)? {
        replicas if replicas.len() == copies => new_partition(image, replicas),
        _ => Err(misassigned(&format!("every partition needs {copies} broker(s)"))),
    };
    all.iter().map(place).collect()
}

fn new_partition(image: &Image, replicas: Replicas) -> Result<Partition, Refusal> {
    let in_sync: Replicas = replicas.iter().copied().filter(|&id| image.is_active(id)).collect();
    let leader =
        *in_sync.first().ok_or_else(|| misassigned("all of a partition's brokers are down"))?;
    let (leader, elected_incarnation) = (Some(leader), image.incarnation(Some(leader)));
    Ok(Partition { replicas, in_sync, leader, elected_incarnation, ..Partition::default() })
}
