//! DescribeShareGroupOffsets (key 90) tells where share groups stand, and from v1 how far behind.

use std::collections::{BTreeMap, HashMap};

use klamm_coordinator::Position;
use klamm_engine::Distance;
use klamm_metadata::{GroupName, Image, Operation};
use klamm_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as AskedGroup;
use klamm_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup as Group,
    DescribeShareGroupOffsetsResponsePartition as Partition,
    DescribeShareGroupOffsetsResponseTopic as Topic,
};
use klamm_protocol::messages::{
    DescribeShareGroupOffsetsRequest, DescribeShareGroupOffsetsResponse, TopicName,
};
use klamm_protocol::{Backlog, Offset, OpenTrees, PartitionId, newer};
use klamm_security::Resource;

use super::Api;
use super::items::{by_topic, distinct, each_concurrently, merged, wire_text};
use crate::context::Context;

pub(super) const API: Api =
    api!(DescribeShareGroupOffsets, DescribeShareGroupOffsetsRequest, 0..=1, handle);

const FIRST_WITH_LAG: i16 = 1;

type Positions = BTreeMap<PartitionId, Option<Position>>;

async fn handle(
    cx: &Context,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let groups = distinct(request.groups, |group| group.group_id.clone());
    let groups = each_concurrently(groups, |group| describe(cx, group)).await;
    DescribeShareGroupOffsetsResponse::default().with_groups(groups)
}

async fn describe(cx: &Context, asked: AskedGroup) -> Group {
    let (id, wants_backlog) = (asked.group_id, Backlog::is_requested(&asked.unknown_tagged_fields));
    let group = Group::default().with_group_id(id.clone());
    if let Some((code, message)) = cx.denial(Operation::Describe, Resource::Group(&id)) {
        return group.with_error_code(code).with_error_message(message);
    }
    let positions: Positions = match cx.engine().positions(cx.namespace(), &id, wants_backlog).await
    {
        Ok(positions) => positions.into_iter().collect(),
        Err(error) => {
            let message = Some(error.to_string().into());
            return group.with_error_code(cx.group_code(&error)).with_error_message(message);
        }
    };
    let (mut distances, mut trees) = (HashMap::new(), HashMap::new());
    if wants_backlog {
        let name = GroupName::new(cx.namespace(), &id);
        trees = cx.engine().open_trees(&name, positions.keys().copied().collect()).await;
    }
    if wants_backlog || cx.version >= FIRST_WITH_LAG {
        let name = GroupName::new(cx.namespace(), &id);
        let started = positions.iter().filter_map(|(&id, it)| Some((name.clone(), id, (*it)?)));
        let lags = cx.engine().lags(started.collect()).await.into_iter();
        distances
            .extend(lags.map(|it| ((it.topic.shared_str().clone(), it.partition), it.distance)));
    }

    let image = cx.engine().image();
    let named =
        asked.topics.map(|all| merged(all.into_iter().map(|it| (it.topic_name, it.partitions))));
    let answer = |(name, indexes): (TopicName, Vec<i32>)| {
        let denial = cx.denial(Operation::Describe, Resource::Topic(&name));
        let topic = image.topic(cx.namespace(), &name).filter(|_| denial.is_none());
        let partitions = indexes.into_iter().map(|index| {
            let position =
                topic.and_then(|it| *positions.get(&PartitionId { topic: it.id, index })?);
            let distance =
                topic.and_then(|it| distances.get(&(it.name.shared_str().clone(), index)));
            let mut partition = Partition::default()
                .with_partition_index(index)
                .with_start_offset(Offset::or_minus_one(position.map(|it| it.start)));
            (partition.error_code, partition.error_message) = denial.clone().unwrap_or_default();
            if cx.version >= FIRST_WITH_LAG {
                partition.unknown_tagged_fields =
                    newer::with_lag(distance.map_or(-1, |it| it.records as i64));
            } else if let Some(distance) = distance {
                let trees = topic.and_then(|it| trees.get(&PartitionId { topic: it.id, index }));
                let trees = trees.cloned().unwrap_or_default();
                partition.unknown_tagged_fields = backlog(distance, trees).to_tags();
            }
            partition
        });
        let answer =
            Topic::default().with_topic_id(topic.map(|it| it.id.uuid()).unwrap_or_default());
        answer.with_partitions(partitions.collect()).with_topic_name(name)
    };
    let topics = named.unwrap_or_else(|| visible(cx, &image, &positions));
    group.with_topics(topics.into_iter().map(answer).collect())
}

/// The group's partitions, as far as the client may know of their topics.
fn visible(cx: &Context, image: &Image, positions: &Positions) -> Vec<(TopicName, Vec<i32>)> {
    let named =
        by_topic(positions.keys().copied().collect()).into_iter().filter_map(|(id, all)| {
            let name = image.topic_by_id(id)?.name.as_str();
            cx.rights()
                .allows(Operation::Describe, Resource::Topic(name))
                .then(|| (wire_text(name).into(), all))
        });
    named.collect()
}

fn backlog(distance: &Distance, trees: OpenTrees) -> Backlog {
    Backlog {
        records: distance.records,
        in_flight: distance.in_flight as u64,
        delayed: distance.delayed as u64,
        age_ms: distance.age.as_millis() as u64,
        trees,
    }
}
