//! DescribeTopicPartitions (key 75) describes topics in order of name, a page at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use klamm_metadata::{Image, Operation, Topic, TopicName};
use klamm_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use klamm_protocol::messages::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse};
use klamm_protocol::{ErrorCode, NodeId};
use klamm_security::Resource;

use super::items::{broker_ids, offline_replicas, wire_text};
use super::{Api, operations};
use crate::context::Context;

pub(super) const API: Api =
    api!(DescribeTopicPartitions, DescribeTopicPartitionsRequest, 0..=0, handle);

async fn handle(
    cx: &Context,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let (image, mut response) = (cx.engine().image(), DescribeTopicPartitionsResponse::default());
    let asked: BTreeSet<_> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let (first_name, first_index) =
        request.cursor.as_ref().map_or(("", 0), |at| (at.topic_name.as_str(), at.partition_index));
    if first_index < 0
        || request.cursor.is_some() && !asked.is_empty() && !asked.contains(first_name)
    {
        let refusals = asked.iter().map(|name| failed(cx, name, ErrorCode::InvalidRequest));
        return response.with_topics(refusals.collect());
    }
    let rights = cx.rights();
    let all = asked.is_empty().then(|| image.topics_from(cx.namespace(), first_name));
    let names = all
        .into_iter()
        .flatten()
        .map(|topic| topic.name.as_str())
        .filter(|name| rights.allows(Operation::Describe, Resource::Topic(name)))
        .chain(asked.range(first_name..).copied());

    let most = cx.engine().settings().max_described_partitions as i32;
    let mut room = request.response_partition_limit.clamp(1, most);
    let cursor = |name, index| {
        Cursor::default().with_topic_name(wire_text(name).into()).with_partition_index(index)
    };
    for name in names {
        if room == 0 {
            return response.with_next_cursor(Some(cursor(name, 0)));
        }
        if cx.authorize(Operation::Describe, Resource::Topic(name)).is_err() {
            response.topics.push(failed(cx, name, ErrorCode::TopicAuthorizationFailed));
            continue;
        }
        let allowed = operations::on_topic(cx, true, name);
        let Some(topic) = image.topic(cx.namespace(), name) else {
            let is_valid = TopicName::check(name).is_ok();
            let error = if is_valid {
                ErrorCode::UnknownTopicOrPartition
            } else {
                ErrorCode::InvalidTopicException
            };
            response.topics.push(failed(cx, name, error).with_topic_authorized_operations(allowed));
            continue;
        };
        let start = if name == first_name { first_index.min(topic.partition_count()) } else { 0 };
        let end = topic.partition_count().min(start.saturating_add(room));
        room -= end - start;
        response
            .topics
            .push(describe(&image, topic, start..end).with_topic_authorized_operations(allowed));
        if end < topic.partition_count() {
            return response.with_next_cursor(Some(cursor(name, end)));
        }
    }
    response
}

fn failed(cx: &Context, name: &str, error: ErrorCode) -> DescribeTopicPartitionsResponseTopic {
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(wire_text(name).into()))
        .with_error_code(cx.code(error))
}

fn describe(
    image: &Image,
    topic: &Topic,
    indexes: Range<i32>,
) -> DescribeTopicPartitionsResponseTopic {
    let partitions = indexes.filter_map(|index| {
        let partition = topic.partition(index)?;
        let described = DescribeTopicPartitionsResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(NodeId::or_minus_one(partition.leader).into())
            .with_leader_epoch(image.leader_epoch(partition).get())
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_isr_nodes(broker_ids(&partition.in_sync))
            .with_eligible_leader_replicas(Some(broker_ids(&partition.eligible)))
            .with_offline_replicas(offline_replicas(image, partition))
            .with_last_known_elr(Some(broker_ids(&partition.last_known)));
        Some(described)
    });
    DescribeTopicPartitionsResponseTopic::default()
        .with_name(Some(wire_text(topic.name.as_str()).into()))
        .with_topic_id(topic.id.uuid())
        .with_is_internal(topic.name.is_internal())
        .with_partitions(partitions.collect())
}
