//! ShareGroupDescribe (key 77) shows share groups and their members. The assignor of a group that Pulsar's
//! consumers have used is named after their type.

use std::collections::BTreeSet;

use klamm_coordinator::{Partitions, ShareMember, Text};
use klamm_metadata::settings::SubscriptionType;
use klamm_metadata::{Image, Operation};
use klamm_protocol::messages::share_group_describe_response::{
    Assignment, DescribedGroup, Member, TopicPartitions,
};
use klamm_protocol::messages::{GroupId, ShareGroupDescribeRequest, ShareGroupDescribeResponse};
use klamm_security::Resource;

use super::items::{by_topic, distinct, each_concurrently, wire_text};
use super::{Api, operations};
use crate::context::Context;

pub(super) const API: Api = api!(ShareGroupDescribe, ShareGroupDescribeRequest, 1..=1, handle);

async fn handle(cx: &Context, request: ShareGroupDescribeRequest) -> ShareGroupDescribeResponse {
    let with_operations = request.include_authorized_operations;
    let ids = distinct(request.group_ids, Clone::clone);
    let groups = each_concurrently(ids, |id| describe(cx, id, with_operations)).await;
    ShareGroupDescribeResponse::default().with_groups(groups)
}

async fn describe(cx: &Context, id: GroupId, with_operations: bool) -> DescribedGroup {
    let group = DescribedGroup::default().with_group_id(id.clone());
    if let Some((code, message)) = cx.denial(Operation::Describe, Resource::Group(&id)) {
        return group.with_error_code(code).with_error_message(message);
    }
    let found = match cx.engine().describe_share(cx.namespace(), &id).await {
        Ok(found) => found,
        Err(error) => {
            let message = Some(error.to_string().into());
            return group.with_error_code(cx.group_code(&error)).with_error_message(message);
        }
    };
    let topics: BTreeSet<_> = found.members.iter().flat_map(|(_, it, _)| &it.topics).collect();
    let denial = |name: &Text| cx.denial(Operation::Describe, Resource::Topic(name));
    if let Some((code, message)) = topics.into_iter().find_map(denial) {
        return group.with_error_code(code).with_error_message(message);
    }
    let image = cx.engine().image();
    group
        .with_group_state(found.state.name().into())
        .with_group_epoch(found.epoch)
        .with_assignment_epoch(found.epoch)
        .with_assignor_name(found.kind.map_or("simple", SubscriptionType::name).into())
        .with_members(found.members.into_iter().map(|it| member(&image, it)).collect())
        .with_authorized_operations(operations::on_group(cx, with_operations, &id))
}

fn member(image: &Image, (id, member, assigned): (Text, ShareMember, Partitions)) -> Member {
    let topics = by_topic(assigned).into_iter().filter_map(|(id, indexes)| {
        let name = wire_text(image.topic_by_id(id)?.name.as_str());
        let topic = TopicPartitions::default().with_topic_id(id.uuid());
        Some(topic.with_topic_name(name.into()).with_partitions(indexes))
    });
    Member::default()
        .with_member_id(wire_text(&id))
        .with_rack_id(member.rack.as_deref().map(wire_text))
        .with_member_epoch(member.epoch)
        .with_client_id(wire_text(&member.client_id))
        .with_client_host(wire_text(&member.client_host))
        .with_subscribed_topic_names(member.topics.iter().map(|it| wire_text(it).into()).collect())
        .with_assignment(Assignment::default().with_topic_partitions(topics.collect()))
}
