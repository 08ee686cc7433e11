//! ConsumerGroupDescribe (key 69) shows groups that use the consumer protocol.

use std::collections::BTreeSet;

use klamm_coordinator::{ConsumerMember, Partitions};
use klamm_metadata::{Image, Operation};
use klamm_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use klamm_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, GroupId,
};
use klamm_security::Resource;

use super::items::{by_topic, distinct, each_concurrently, wire_text};
use super::{Api, operations};
use crate::context::Context;

pub(super) const API: Api =
    api!(ConsumerGroupDescribe, ConsumerGroupDescribeRequest, 0..=1, handle);

async fn handle(
    cx: &Context,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let with_operations = request.include_authorized_operations;
    let ids = distinct(request.group_ids, Clone::clone);
    let groups = each_concurrently(ids, |id| describe(cx, id, with_operations)).await;
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

async fn describe(cx: &Context, id: GroupId, with_operations: bool) -> DescribedGroup {
    let group = DescribedGroup::default().with_group_id(id.clone());
    if let Some((code, message)) = cx.denial(Operation::Describe, Resource::Group(&id)) {
        return group.with_error_code(code).with_error_message(message);
    }
    let result = cx.engine().describe_consumers(cx.namespace(), &id).await;
    let image = cx.engine().image();
    let members = result.iter().flat_map(|found| &found.members);
    let topics: BTreeSet<_> =
        members.flat_map(|it| it.assigned.iter().chain(&it.target)).map(|it| it.topic).collect();
    let mut names = topics.into_iter().filter_map(|id| Some(image.topic_by_id(id)?.name.as_str()));
    if let Some((code, message)) =
        names.find_map(|it| cx.denial(Operation::Describe, Resource::Topic(it)))
    {
        return group.with_error_code(code).with_error_message(message);
    }
    match result {
        Ok(found) => group
            .with_group_state(found.state.name().into())
            .with_group_epoch(found.epoch)
            .with_assignment_epoch(found.target_epoch)
            .with_assignor_name(found.assignor.into())
            .with_members(found.members.into_iter().map(|it| member(&image, it)).collect())
            .with_authorized_operations(operations::on_group(cx, with_operations, &id)),
        Err(error) => group
            .with_error_code(cx.group_code(&error))
            .with_error_message(Some(error.to_string().into())),
    }
}

fn member(
    image: &Image,
    ConsumerMember { id, epoch, subscription, assigned, target }: ConsumerMember,
) -> Member {
    let profile = &subscription.profile;
    Member::default()
        .with_member_id(wire_text(&id))
        .with_instance_id(profile.instance.as_deref().map(wire_text))
        .with_rack_id(subscription.rack.as_deref().map(wire_text))
        .with_member_epoch(epoch)
        .with_client_id(wire_text(&profile.client_id))
        .with_client_host(wire_text(&profile.client_host))
        .with_subscribed_topic_names(
            subscription.topics.iter().map(|name| wire_text(name).into()).collect(),
        )
        .with_subscribed_topic_regex(Some(wire_text(
            subscription.pattern.as_deref().unwrap_or_default(),
        )))
        .with_assignment(assignment(image, assigned))
        .with_target_assignment(assignment(image, target))
        .with_member_type(subscription.classic.is_none().into())
}

fn assignment(image: &Image, partitions: Partitions) -> Assignment {
    let topics = by_topic(partitions).into_iter().filter_map(|(id, indexes)| {
        let name = wire_text(image.topic_by_id(id)?.name.as_str());
        Some(
            TopicPartitions::default()
                .with_topic_id(id.uuid())
                .with_topic_name(name.into())
                .with_partitions(indexes),
        )
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
