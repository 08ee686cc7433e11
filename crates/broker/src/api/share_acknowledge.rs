//! ShareAcknowledge (key 79) accepts, releases, rejects or renews records, and acquires none.

use klamm_protocol::messages::share_acknowledge_response::{
    NodeEndpoint, PartitionData, ShareAcknowledgeTopicResponse,
};
use klamm_protocol::messages::{ShareAcknowledgeRequest, ShareAcknowledgeResponse};
use klamm_protocol::newer;

use super::Api;
use super::leader_hints::Hints;
use super::share_requests::{FIRST_WITH_RENEWAL, ShareRequest, by_topic, hint, result, serve};
use crate::context::Context;

pub(super) const API: Api = api!(ShareAcknowledge, ShareAcknowledgeRequest, 1..=2, handle);

async fn handle(cx: &Context, request: ShareAcknowledgeRequest) -> ShareAcknowledgeResponse {
    let mut response = ShareAcknowledgeResponse::default();
    let reply = match serve(cx, convert(cx, &request)).await {
        Ok(reply) => reply,
        Err((code, message)) => return response.with_error_code(code).with_error_message(message),
    };
    let mut hints = Hints::new(cx);
    let answers = reply.partitions.iter().map(|(&id, served)| {
        let mut data = PartitionData::default().with_partition_index(id.index);
        (data.error_code, data.error_message) = result(cx, served.acknowledge_error.as_ref());
        if let Some((leader, epoch)) = hint(&mut hints, id, served) {
            (data.current_leader.leader_id, data.current_leader.leader_epoch) = (*leader, epoch);
        }
        (id, data)
    });
    let topics = by_topic(answers).into_iter().map(|(id, partitions)| {
        ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let endpoints = hints.endpoints().map(|(id, host, port, rack)| {
        NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    });
    if cx.version >= FIRST_WITH_RENEWAL {
        response.unknown_tagged_fields =
            newer::with_lock_timeout(reply.lock_duration.as_millis() as i32);
    }
    response.with_responses(topics.collect()).with_node_endpoints(endpoints.collect())
}

fn convert<'a>(cx: &Context, request: &'a ShareAcknowledgeRequest) -> ShareRequest<'a> {
    let partitions = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            let runs = partition.acknowledgement_batches.iter();
            let runs = runs.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..]));
            (topic.topic_id, partition.partition_index, runs.collect())
        })
    });
    ShareRequest {
        group: request.group_id.as_ref(),
        member: request.member_id.as_deref(),
        epoch: request.share_session_epoch,
        renews: cx.version >= FIRST_WITH_RENEWAL
            && newer::acknowledge_renews(&request.unknown_tagged_fields),
        partitions: partitions.collect(),
        fetch: None,
    }
}
