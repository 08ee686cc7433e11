//! SyncGroup (key 14) takes the leader's assignment, and gives each member its share.

use klamm_coordinator::{Caller, GroupError, Sync};
use klamm_metadata::Operation;
use klamm_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use klamm_security::Resource;

use super::Api;
use super::items::wire_text;
use crate::context::Context;

pub(super) const API: Api = api!(SyncGroup, SyncGroupRequest, 0..=5, handle);

const FIRST_THAT_NAMES_THE_PROTOCOL: i16 = 5;

async fn handle(cx: &Context, request: SyncGroupRequest) -> SyncGroupResponse {
    if let Some(code) = cx.refusal(Operation::Read, Resource::Group(&request.group_id)) {
        return SyncGroupResponse::default().with_error_code(code);
    }
    let shares = request.assignments.iter();
    let sync = Sync {
        caller: Caller {
            member: &request.member_id,
            instance: request.group_instance_id.as_deref(),
            generation: request.generation_id,
        },
        protocol_type: request.protocol_type.as_deref(),
        protocol: request.protocol_name.as_deref(),
        assignments: shares
            .map(|share| (share.member_id.as_str(), &share.assignment[..]))
            .collect(),
    };
    let names_protocol = sync.protocol_type.is_some() && sync.protocol.is_some();
    let result = if cx.version >= FIRST_THAT_NAMES_THE_PROTOCOL && !names_protocol {
        Err(GroupError::InconsistentProtocol)
    } else {
        cx.engine().sync_group(cx.namespace(), &request.group_id, sync).await
    };
    match result {
        Ok(assigned) => SyncGroupResponse::default()
            .with_protocol_type(Some(wire_text(&assigned.protocol_type)))
            .with_protocol_name(Some(wire_text(&assigned.protocol)))
            .with_assignment(assigned.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(cx.group_code(&error)),
    }
}
