//! ShareGroupHeartbeat (key 76) is how a share consumer joins its group, and learns its partitions.

use klamm_coordinator::{GroupError, Partitions, ShareHeartbeat};
use klamm_metadata::Operation;
use klamm_protocol::messages::share_group_heartbeat_response::{Assignment, TopicPartitions};
use klamm_protocol::messages::{ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse};
use klamm_security::Resource;

use super::Api;
use super::items::{by_topic, wire_text};
use super::share_requests::check_member_id;
use crate::context::Context;

pub(super) const API: Api = api!(ShareGroupHeartbeat, ShareGroupHeartbeatRequest, 1..=1, handle);

async fn handle(cx: &Context, request: ShareGroupHeartbeatRequest) -> ShareGroupHeartbeatResponse {
    let response = ShareGroupHeartbeatResponse::default();
    let failure = |error: GroupError| (cx.group_code(&error), Some(error.to_string().into()));
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let refusal = (cx.denial(Operation::Read, Resource::Group(&request.group_id)))
        .or_else(|| {
            check_member_id(&request.member_id).err().map(GroupError::Malformed).map(failure)
        })
        .or_else(|| topics.find_map(|name| cx.denial(Operation::Describe, Resource::Topic(name))));
    if let Some((code, message)) = refusal {
        return response.with_error_code(code).with_error_message(message);
    }
    let beat = ShareHeartbeat {
        member: request.member_id.as_str().into(),
        epoch: request.member_epoch,
        client_id: cx.client_name(),
        client_host: cx.client_host(),
        rack: request.rack_id.as_deref().map(Into::into),
        topics: (request.subscribed_topic_names.as_ref())
            .map(|all| all.iter().map(|name| name.as_str().into()).collect()),
    };
    match cx
        .engine()
        .share_heartbeat(cx.namespace(), &request.group_id, &beat)
        .await
        .map_err(failure)
    {
        Ok(reply) => response
            .with_member_id(Some(wire_text(&reply.member)))
            .with_member_epoch(reply.epoch)
            .with_heartbeat_interval_ms(reply.interval.as_millis() as i32)
            .with_assignment(reply.assignment.map(assignment)),
        Err((code, message)) => response.with_error_code(code).with_error_message(message),
    }
}

fn assignment(partitions: Partitions) -> Assignment {
    let topics = by_topic(partitions).into_iter().map(|(id, indexes)| {
        TopicPartitions::default().with_topic_id(id.uuid()).with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
