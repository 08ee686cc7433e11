//! LeaveGroup (key 13) removes one member, or from v3 many.

use klamm_metadata::Operation;
use klamm_protocol::messages::leave_group_response::MemberResponse;
use klamm_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};
use klamm_security::Resource;

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(LeaveGroup, LeaveGroupRequest, 0..=5, handle);

const FIRST_BATCHED: i16 = 3;

async fn handle(cx: &Context, request: LeaveGroupRequest) -> LeaveGroupResponse {
    if let Some(code) = cx.refusal(Operation::Read, Resource::Group(&request.group_id)) {
        return LeaveGroupResponse::default().with_error_code(code);
    }
    let leavers: Vec<_> = if cx.version < FIRST_BATCHED {
        vec![(request.member_id.as_str(), None)]
    } else {
        request
            .members
            .iter()
            .map(|member| (member.member_id.as_str(), member.group_instance_id.as_deref()))
            .collect()
    };
    let response = LeaveGroupResponse::default();
    match cx.engine().leave_group(cx.namespace(), &request.group_id, &leavers).await {
        Err(error) => response.with_error_code(cx.group_code(&error)),
        Ok(results) if cx.version < FIRST_BATCHED => {
            response.with_error_code(cx.group_result(&results[0]))
        }
        Ok(results) => {
            let members = request.members.into_iter().zip(results).map(|(member, result)| {
                MemberResponse::default()
                    .with_member_id(member.member_id)
                    .with_group_instance_id(member.group_instance_id)
                    .with_error_code(cx.group_result(&result))
            });
            response.with_members(members.collect())
        }
    }
}
