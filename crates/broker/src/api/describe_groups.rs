//! DescribeGroups (key 15) shows groups with their members.

use klamm_coordinator::{Description, GroupError};
use klamm_metadata::Operation;
use klamm_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use klamm_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse, GroupId};
use klamm_security::Resource;

use super::items::{distinct, each_concurrently, wire_text};
use super::{Api, operations};
use crate::context::Context;

pub(super) const API: Api = api!(DescribeGroups, DescribeGroupsRequest, 0..=6, handle);

/// Before it, a group that does not exist is dead but no error (KIP-1043).
const FIRST_WITH_NOT_FOUND: i16 = 6;

async fn handle(cx: &Context, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let with_operations = request.include_authorized_operations;
    let ids = distinct(request.groups, Clone::clone);
    DescribeGroupsResponse::default()
        .with_groups(each_concurrently(ids, |id| describe(cx, id, with_operations)).await)
}

async fn describe(cx: &Context, id: GroupId, with_operations: bool) -> DescribedGroup {
    if let Some((code, message)) = cx.denial(Operation::Describe, Resource::Group(&id)) {
        let message = message.filter(|_| cx.version >= FIRST_WITH_NOT_FOUND);
        return DescribedGroup::default()
            .with_group_id(id)
            .with_error_code(code)
            .with_error_message(message);
    }
    let allowed = operations::on_group(cx, with_operations, &id);
    let dead = DescribedGroup::default().with_group_state("Dead".into());
    let group = match cx.engine().describe_group(cx.namespace(), &id).await {
        Ok(description) => described(description).with_authorized_operations(allowed),
        Err(GroupError::GroupNotFound | GroupError::OtherProtocol)
            if cx.version < FIRST_WITH_NOT_FOUND =>
        {
            dead.with_authorized_operations(allowed)
        }
        Err(error) => {
            let message = (cx.version >= FIRST_WITH_NOT_FOUND).then(|| error.to_string().into());
            let group = if matches!(error, GroupError::GroupNotFound | GroupError::OtherProtocol) {
                dead
            } else {
                DescribedGroup::default()
            };
            group.with_error_code(cx.group_code(&error)).with_error_message(message)
        }
    };
    group.with_group_id(id)
}

fn described(description: Description) -> DescribedGroup {
    let members = description.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(wire_text(&member.id))
            .with_group_instance_id(member.profile.instance.as_deref().map(wire_text))
            .with_client_id(wire_text(&member.profile.client_id))
            .with_client_host(wire_text(&member.profile.client_host))
            .with_member_metadata(member.metadata)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(description.state.name().into())
        .with_protocol_type(wire_text(&description.protocol_type))
        .with_protocol_data(wire_text(&description.protocol))
        .with_members(members.collect())
}
