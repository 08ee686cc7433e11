//! Heartbeat (key 12) keeps a member's session alive, and tells it of a rebalance.

use klamm_coordinator::Caller;
use klamm_metadata::Operation;
use klamm_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use klamm_security::Resource;

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(Heartbeat, HeartbeatRequest, 0..=4, handle);

async fn handle(cx: &Context, request: HeartbeatRequest) -> HeartbeatResponse {
    if let Some(code) = cx.refusal(Operation::Read, Resource::Group(&request.group_id)) {
        return HeartbeatResponse::default().with_error_code(code);
    }
    let instance = request.group_instance_id.as_deref();
    let caller = Caller { member: &request.member_id, instance, generation: request.generation_id };
    let result = cx.engine().heartbeat(cx.namespace(), &request.group_id, caller).await;
    HeartbeatResponse::default().with_error_code(cx.group_result(&result))
}
