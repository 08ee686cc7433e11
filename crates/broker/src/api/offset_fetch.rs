//! OffsetFetch (key 9) reads a group's positions; from v8 those of many groups.
//!
//! Whatever is missing, be it the group, the topic or the commit, is offset -1 and no error.

use klamm_coordinator::{Caller, Committed, Offsets};
use klamm_engine::TopicKey;
use klamm_metadata::Operation;
use klamm_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use klamm_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use klamm_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use klamm_protocol::{ErrorCode, LeaderEpoch, TopicId, newer};
use klamm_security::Resource;

use super::Api;
use super::items::{distinct, each_concurrently, merged, topic_key, wire_text};
use crate::context::Context;

pub(super) const API: Api = api!(OffsetFetch, OffsetFetchRequest, 0..=10, handle);

const FIRST_WITH_GROUP_ERROR: i16 = 2;
const FIRST_BATCHED: i16 = 8;
const FIRST_WITH_IDS: i16 = 10;

struct Question {
    /// Each partition once, since four bytes of a request can bring kilobytes of metadata. `None`
    /// asks for all that have an offset.
    topics: Option<Vec<(TopicKey, Vec<i32>)>>,
    /// Refuses an offset that an open transaction may yet change (KIP-447).
    require_stable: bool,
}

async fn handle(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if cx.version < FIRST_BATCHED {
        return single_group(cx, request).await;
    }
    let groups = distinct(request.groups, |group| group.group_id.clone());
    let groups =
        each_concurrently(groups, |group| batched_group(cx, group, request.require_stable)).await;
    OffsetFetchResponse::default().with_groups(groups)
}

async fn batched_group(
    cx: &Context,
    group: OffsetFetchRequestGroup,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let topics = group.topics.map(|topics| {
        merged(topics.into_iter().map(|topic| {
            let id = newer::topic_id(&topic.unknown_tagged_fields);
            (topic_key(cx.version >= FIRST_WITH_IDS, &topic.name, id), topic.partition_indexes)
        }))
    });
    let member = group.member_id.as_deref();
    let reader = (member.is_some() || group.member_epoch >= 0).then(|| Caller {
        member: member.unwrap_or_default(),
        instance: None,
        generation: group.member_epoch,
    });
    let result = read(cx, &group.group_id, reader, &Question { topics, require_stable }).await;
    OffsetFetchResponseGroup::default()
        .with_group_id(group.group_id)
        .with_error_code(result.as_ref().err().copied().unwrap_or(0))
        .with_topics(result.unwrap_or_default())
}

async fn single_group(cx: &Context, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let topics = request.topics.map(|topics| {
        merged(
            topics
                .into_iter()
                .map(|it| (TopicKey::Name(it.name.as_str().into()), it.partition_indexes)),
        )
    });
    let question = Question { topics, require_stable: request.require_stable };
    let result = read(cx, &request.group_id, None, &question).await;
    let code = result.as_ref().err().copied().unwrap_or(0);
    let topics = match result {
        Ok(topics) => topics,
        // With nowhere else to put the error, every partition carries it.
        Err(_) if cx.version < FIRST_WITH_GROUP_ERROR => {
            look_up(cx, &Offsets::default(), &question)
        }
        Err(_) => Vec::new(),
    };
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|found| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(found.partition_index)
                .with_committed_offset(found.committed_offset)
                .with_committed_leader_epoch(found.committed_leader_epoch)
                .with_metadata(found.metadata)
                .with_error_code(if code == 0 { found.error_code } else { code })
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_error_code(code).with_topics(topics.collect())
}

/// An error is its code.
async fn read(
    cx: &Context,
    group: &str,
    reader: Option<Caller<'_>>,
    question: &Question,
) -> Result<Vec<OffsetFetchResponseTopics>, i16> {
    cx.refusal(Operation::Describe, Resource::Group(group)).map_or(Ok(()), Err)?;
    cx.engine()
        .read_offsets(cx.namespace(), group, reader, |offsets| look_up(cx, offsets, question))
        .await
        .map_err(|error| cx.group_code(&error))
}

fn look_up(cx: &Context, offsets: &Offsets, question: &Question) -> Vec<OffsetFetchResponseTopics> {
    let refuse = |index, error| partition(index, None).with_error_code(cx.code(error));
    let topic =
        |name: Option<&str>, id: Option<TopicId>, indexes: &mut dyn Iterator<Item = &i32>| {
            let is_denied = name
                .is_some_and(|it| cx.authorize(Operation::Describe, Resource::Topic(it)).is_err());
            let partitions = indexes.map(|&index| match name {
                _ if is_denied => refuse(index, ErrorCode::TopicAuthorizationFailed),
                None => refuse(index, ErrorCode::UnknownTopicId),
                Some(name) if question.require_stable && offsets.is_pending(name, index) => {
                    refuse(index, ErrorCode::UnstableOffsetCommit)
                }
                Some(name) => partition(index, offsets.get(name, index)),
            });
            OffsetFetchResponseTopics::default()
                .with_name(wire_text(name.unwrap_or_default()).into())
                .with_topic_id(id.map(TopicId::uuid).unwrap_or_default())
                .with_partitions(partitions.collect())
        };
    let Some(topics) = &question.topics else {
        let rights = cx.rights();
        return offsets
            .topics()
            .filter(|(name, ..)| rights.allows(Operation::Describe, Resource::Topic(name)))
            .map(|(name, id, all)| topic(Some(name), Some(id), &mut all.keys()))
            .collect();
    };
    let image = cx.engine().image();
    let answer = |(key, indexes): &(TopicKey, Vec<i32>)| match key {
        TopicKey::Name(name) => topic(Some(name), None, &mut indexes.iter()),
        TopicKey::Id(id) => {
            let found = id.and_then(|id| image.topic_by_id_in(cx.namespace(), id));
            topic(found.map(|found| found.name.as_str()), *id, &mut indexes.iter())
        }
    };
    topics.iter().map(answer).collect()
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
