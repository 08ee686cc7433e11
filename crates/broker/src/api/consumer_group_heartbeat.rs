//! ConsumerGroupHeartbeat (key 68) is all that a member of the consumer protocol sends (KIP-848).

use std::time::Duration;

use klamm_coordinator::{Heartbeat, Partitions};
use klamm_metadata::Operation;
use klamm_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use klamm_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use klamm_protocol::{PartitionId, StrBytes, TopicId};
use klamm_security::Resource;

use super::Api;
use super::items::{by_topic, wire_text};
use crate::context::Context;

pub(super) const API: Api =
    api!(ConsumerGroupHeartbeat, ConsumerGroupHeartbeatRequest, 0..=1, handle);

/// Before it, the coordinator names a new member (KIP-1082).
const FIRST_WITH_OWN_IDS: i16 = 1;

async fn handle(
    cx: &Context,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let response = ConsumerGroupHeartbeatResponse::default();
    let mut topics = request.subscribed_topic_names.iter().flatten();
    let denial = (cx.denial(Operation::Read, Resource::Group(&request.group_id)))
        .or_else(|| topics.find_map(|name| cx.denial(Operation::Describe, Resource::Topic(name))));
    if let Some((code, message)) = denial {
        return response.with_error_code(code).with_error_message(message);
    }
    let beat = convert(cx, &request);
    match cx.engine().consumer_heartbeat(cx.namespace(), &request.group_id, &beat).await {
        Ok(reply) => response
            .with_member_id(Some(wire_text(&reply.member)))
            .with_member_epoch(reply.epoch)
            .with_heartbeat_interval_ms(reply.interval.as_millis() as i32)
            .with_assignment(reply.assignment.map(assignment)),
        Err(error) => response
            .with_error_code(cx.group_code(&error))
            .with_error_message(Some(error.to_string().into())),
    }
}

fn convert(cx: &Context, request: &ConsumerGroupHeartbeatRequest) -> Heartbeat {
    let text = |text: &Option<StrBytes>| text.as_deref().map(Into::into);
    let is_nameless = request.member_id.is_empty() && request.member_epoch == 0;
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let topics = topics.iter().filter_map(|t| Some((TopicId::new(t.topic_id)?, &t.partitions)));
        topics
            .flat_map(|(topic, all)| all.iter().map(move |&index| PartitionId { topic, index }))
            .collect()
    });
    Heartbeat {
        member: match is_nameless && cx.version < FIRST_WITH_OWN_IDS {
            // Member ids are spelled as topic ids are.
            true => TopicId::random().to_string().into(),
            false => request.member_id.as_str().into(),
        },
        epoch: request.member_epoch,
        instance: text(&request.instance_id),
        client_id: cx.client_name(),
        client_host: cx.client_host(),
        rack: text(&request.rack_id),
        rebalance_timeout: request.rebalance_timeout_ms.try_into().ok().map(Duration::from_millis),
        topics: request
            .subscribed_topic_names
            .as_ref()
            .map(|all| all.iter().map(|name| name.as_str().into()).collect()),
        pattern: text(&request.subscribed_topic_regex),
        assignor: text(&request.server_assignor),
        owned,
        sight: cx.session.clone().filter(|_| cx.engine().settings().access.has_authorizer),
    }
}

fn assignment(partitions: Partitions) -> Assignment {
    let topics = by_topic(partitions).into_iter().map(|(id, indexes)| {
        TopicPartitions::default().with_topic_id(id.uuid()).with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
