//! JoinGroup (key 11) enters a member into its group's next generation, and waits for that.

use std::time::Duration;

use bytes::Bytes;
use klamm_coordinator::{GroupError, Join, Joined, Profile, Protocol};
use klamm_metadata::Operation;
use klamm_protocol::messages::join_group_response::JoinGroupResponseMember;
use klamm_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use klamm_security::Resource;
use uuid::Uuid;

use super::Api;
use super::items::wire_text;
use crate::context::Context;

pub(super) const API: Api = api!(JoinGroup, JoinGroupRequest, 0..=9, handle);

const FIRST_THAT_FETCHES_AN_ID: i16 = 4;
const FIRST_WITH_NULL_PROTOCOL: i16 = 7;
const FIRST_THAT_SKIPS_ASSIGNMENT: i16 = 9;

async fn handle(cx: &Context, request: JoinGroupRequest) -> JoinGroupResponse {
    if let Some(code) = cx.refusal(Operation::Read, Resource::Group(&request.group_id)) {
        return failed(cx, code);
    }
    let result = match convert(cx, &request) {
        Ok(join) => cx.engine().join_group(cx.namespace(), &request.group_id, join).await,
        Err(error) => Err(error),
    };
    result.map_or_else(|error| refused(cx, &error, request), joined)
}

fn convert(cx: &Context, request: &JoinGroupRequest) -> Result<Join, GroupError> {
    let duration = |ms: i32| u64::try_from(ms).ok().map(Duration::from_millis);
    let session_timeout =
        duration(request.session_timeout_ms).ok_or(GroupError::InvalidSessionTimeout)?;
    let protocols = request.protocols.iter().map(|protocol| Protocol {
        name: protocol.name.as_str().into(),
        metadata: Bytes::copy_from_slice(&protocol.metadata),
    });
    Ok(Join {
        member: request.member_id.as_str().into(),
        profile: Profile {
            instance: request.group_instance_id.as_deref().map(Into::into),
            client_id: cx.client_name(),
            client_host: cx.client_host(),
            session_timeout,
            // Version 0 has one timeout for both.
            rebalance_timeout: duration(request.rebalance_timeout_ms).unwrap_or(session_timeout),
        },
        protocol_type: request.protocol_type.as_str().into(),
        protocols: protocols.collect(),
        nonce: Uuid::new_v4(),
        fetches_id_first: cx.version >= FIRST_THAT_FETCHES_AN_ID,
        can_skip_assignment: cx.version >= FIRST_THAT_SKIPS_ASSIGNMENT,
    })
}

fn joined(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(wire_text(&member.id))
            .with_group_instance_id(member.instance.as_deref().map(wire_text))
            .with_metadata(member.metadata)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(wire_text(&joined.protocol_type)))
        .with_protocol_name(Some(wire_text(&joined.protocol)))
        .with_leader(wire_text(&joined.leader))
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(wire_text(&joined.member))
        .with_members(members.collect())
}

fn refused(cx: &Context, error: &GroupError, request: JoinGroupRequest) -> JoinGroupResponse {
    let member_id = match error {
        GroupError::MemberIdRequired(id) => wire_text(id),
        _ => request.member_id,
    };
    failed(cx, cx.group_code(error)).with_member_id(member_id)
}

fn failed(cx: &Context, code: i16) -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_error_code(code)
        .with_protocol_name((cx.version < FIRST_WITH_NULL_PROTOCOL).then(Default::default))
}
