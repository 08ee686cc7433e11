//! OffsetFetch (key 9) reads a group's positions; from v8 those of many groups.
//!
//! Whatever is missing, be it the group, the topic or the commit, is offset -1 and no error.

use std::collections::{HashMap, HashSet};

use klamm_coordinator::{Committed, Offsets};
use klamm_protocol::LeaderEpoch;
use klamm_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use klamm_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use klamm_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::Api;
use super::items::{distinct, each_concurrently, wire_text};
use crate::context::Context;

pub(super) const API: Api = api!(OffsetFetch, OffsetFetchRequest, 0..=9, handle);

const FIRST_WITH_GROUP_ERROR: i16 = 2;
const FIRST_BATCHED: i16 = 8;

/// Topics with their partitions. `None` asks for all that have an offset.
type Asked = Option<Vec<(TopicName, Vec<i32>)>>;

async fn handle(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if cx.version < FIRST_BATCHED {
        return single_group(cx, request).await;
    }
    let groups = distinct(request.groups, |group| group.group_id.clone());
    let groups = each_concurrently(groups, |group| batched_group(cx, group)).await;
    OffsetFetchResponse::default().with_groups(groups)
}

async fn batched_group(cx: &Context, group: OffsetFetchRequestGroup) -> OffsetFetchResponseGroup {
    let asked = group
        .topics
        .map(|topics| merge(topics.into_iter().map(|topic| (topic.name, topic.partition_indexes))));
    let result = cx
        .engine()
        .read_offsets(cx.namespace(), &group.group_id, |offsets| look_up(offsets, &asked))
        .await;
    OffsetFetchResponseGroup::default()
        .with_group_id(group.group_id)
        .with_error_code(cx.group_result(&result))
        .with_topics(result.unwrap_or_default())
}

async fn single_group(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let asked = request
        .topics
        .map(|topics| merge(topics.into_iter().map(|topic| (topic.name, topic.partition_indexes))));
    let result = cx
        .engine()
        .read_offsets(cx.namespace(), &request.group_id, |offsets| look_up(offsets, &asked))
        .await;
    let code = cx.group_result(&result);
    let topics = match result {
        Ok(topics) => topics,
        // With nowhere else to put the error, every partition carries it.
        Err(_) if cx.version < FIRST_WITH_GROUP_ERROR => look_up(&Offsets::default(), &asked),
        Err(_) => Vec::new(),
    };
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|found| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(found.partition_index)
                .with_committed_offset(found.committed_offset)
                .with_committed_leader_epoch(found.committed_leader_epoch)
                .with_metadata(found.metadata)
                .with_error_code(code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(code).with_topics(topics.collect())
}

/// Names each partition once, since four bytes of a request can bring kilobytes of metadata.
fn merge(topics: impl Iterator<Item = (TopicName, Vec<i32>)>) -> Vec<(TopicName, Vec<i32>)> {
    let (mut merged, mut places, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
    for (name, indexes) in topics {
        let place = *places.entry(name.clone()).or_insert_with(|| {
            merged.push((name, Vec::new()));
            merged.len() - 1
        });
        merged[place].1.extend(indexes.into_iter().filter(|&index| seen.insert((place, index))));
    }
    merged
}

fn look_up(offsets: &Offsets, asked: &Asked) -> Vec<OffsetFetchResponseTopics> {
    let topic = |name, partitions| {
        OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions)
    };
    match asked {
        Some(topics) => {
            let answer = |(name, indexes): &(TopicName, Vec<i32>)| {
                topic(
                    name.clone(),
                    indexes
                        .iter()
                        .map(|&index| partition(index, offsets.get(name, index)))
                        .collect(),
                )
            };
            topics.iter().map(answer).collect()
        }
        None => offsets
            .topics()
            .map(|(name, _, all)| {
                topic(
                    wire_text(name).into(),
                    all.iter().map(|(&index, found)| partition(index, Some(found))).collect(),
                )
            })
            .collect(),
    }
}

fn partition(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.map_or(-1, |committed| committed.offset))
        .with_committed_leader_epoch(LeaderEpoch::or_minus_one(
            committed.and_then(|committed| committed.leader_epoch),
        ))
        .with_metadata(Some(wire_text(committed.map_or("", Committed::metadata))))
}
