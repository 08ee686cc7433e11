//! Helpers for the things that requests name: groups, topics, producers and resources.
//!
//! A name that a request repeats is answered once, so that a small request cannot ask for a large
//! reply many times over.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use futures_util::future::join_all;
use klamm_coordinator::Partitions;
use klamm_coordinator::transactions::Identity;
use klamm_engine::{AdminError, Isolation, TopicKey};
use klamm_metadata::{Image, Operation, Partition};
use klamm_protocol::batch::Verdict;
use klamm_protocol::messages::{BrokerId, TopicName};
use klamm_protocol::{NodeId, ProducerId, StrBytes, TopicId};
use klamm_security::Resource;
use uuid::Uuid;

use crate::context::Context;

/// Enough for many groups to share a sync.
const CONCURRENT_ITEMS: usize = 256;

pub(super) fn wire_text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub(super) fn topic_key(by_id: bool, name: &str, id: Uuid) -> TopicKey {
    if by_id { TopicKey::Id(TopicId::new(id)) } else { TopicKey::Name(name.into()) }
}

/// The code that refuses a topic, unless the client has the right. An unknown id passes, and is found
/// to be unknown by whoever looks it up next.
pub(super) fn topic_refusal(cx: &Context, operation: Operation, topic: &TopicKey) -> Option<i16> {
    let image = cx.engine().image();
    let name = match topic {
        TopicKey::Name(name) => name,
        TopicKey::Id(id) => image.topic_by_id_in(cx.namespace(), (*id)?)?.name.as_str(),
    };
    cx.refusal(operation, Resource::Topic(name))
}

/// A code for each item: its refusal, or else the next of the codes of those that went ahead.
pub(super) fn interleave(
    refusals: Vec<Option<i16>>,
    codes: impl IntoIterator<Item = i16>,
) -> impl Iterator<Item = i16> {
    let mut codes = codes.into_iter();
    refusals.into_iter().filter_map(move |refusal| refusal.or_else(|| codes.next()))
}

/// A negative id becomes one that no producer has.
pub(super) fn identity(producer: i64, epoch: i16) -> Identity {
    Identity { producer: ProducerId::new(producer).unwrap_or(ProducerId::MAX), epoch }
}

pub(super) fn isolation(level: i8) -> Isolation {
    if level == 1 { Isolation::Committed } else { Isolation::Uncommitted }
}

pub(super) fn verdict(commits: bool) -> Verdict {
    if commits { Verdict::Commit } else { Verdict::Abort }
}

pub(super) fn by_topic(partitions: Partitions) -> Vec<(TopicId, Vec<i32>)> {
    let sorted: Vec<_> = partitions.into_iter().collect();
    let runs = sorted.chunk_by(|a, b| a.topic == b.topic);
    runs.map(|run| (run[0].topic, run.iter().map(|partition| partition.index).collect())).collect()
}

/// Each topic once, with each of its partitions once.
pub(super) fn merged<K: Clone + Eq + Hash>(
    topics: impl Iterator<Item = (K, Vec<i32>)>,
) -> Vec<(K, Vec<i32>)> {
    let (mut merged, mut places, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
    for (topic, indexes) in topics {
        let place = *places.entry(topic.clone()).or_insert_with(|| {
            merged.push((topic, Vec::new()));
            merged.len() - 1
        });
        merged[place].1.extend(indexes.into_iter().filter(|&index| seen.insert((place, index))));
    }
    merged
}

/// What [`merged`] returns, as one list.
pub(super) fn each_partition(topics: &[(TopicName, Vec<i32>)]) -> Vec<(&str, i32)> {
    topics.iter().flat_map(|(name, all)| all.iter().map(|&index| (name.as_str(), index))).collect()
}

pub(super) fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.get())).collect()
}

/// The replicas whose brokers are down.
pub(super) fn offline_replicas(image: &Image, partition: &Partition) -> Vec<BrokerId> {
    let is_down = |id: &&NodeId| image.broker(**id).is_none_or(|broker| broker.is_fenced());
    let doubtful = partition.replicas.iter().filter(|id| !partition.in_sync.contains(id));
    doubtful.filter(is_down).map(|node| BrokerId(node.get())).collect()
}

/// The first item with each key.
pub(super) fn distinct<T, K: Eq + Hash>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
    items
}

/// The first item with each key, and an error if there were more: two changes to one thing in one
/// request are ambiguous, so neither is made.
pub(super) fn unambiguous<T, K: Eq + Hash>(
    items: Vec<T>,
    key: impl Fn(&T) -> K,
) -> Vec<(T, Result<(), AdminError>)> {
    let (mut firsts, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        match places.entry(key(&item)) {
            Entry::Vacant(place) => {
                place.insert(firsts.len());
                firsts.push((item, Ok(())));
            }
            Entry::Occupied(place) => {
                firsts[*place.get()].1 =
                    Err(AdminError::Malformed("The request names this more than once."));
            }
        }
    }
    firsts
}

/// The answers are in the order of the items.
pub(super) async fn each_concurrently<T, F: Future>(
    items: Vec<T>,
    answer: impl Fn(T) -> F,
) -> Vec<F::Output> {
    let mut answers = Vec::with_capacity(items.len());
    let mut items = items.into_iter();
    while items.len() > 0 {
        let some: Vec<F> = items.by_ref().take(CONCURRENT_ITEMS).map(&answer).collect();
        answers.extend(join_all(some).await);
    }
    answers
}
