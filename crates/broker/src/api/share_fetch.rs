//! ShareFetch (key 78) acknowledges records and acquires more. It answers with the first records that
//! it finds, whatever `min_bytes` says.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use klamm_engine::{Appetite, Served, ShareReply};
use klamm_metadata::QuotaKind;
use klamm_protocol::messages::share_fetch_response::{
    AcquiredRecords, NodeEndpoint, PartitionData, ShareFetchableTopicResponse,
};
use klamm_protocol::messages::{ApiKey, ShareFetchRequest, ShareFetchResponse};
use klamm_protocol::{PartitionId, encode_response, newer};

use super::leader_hints::Hints;
use super::share_requests::{
    FIRST_WITH_RENEWAL, Fetching, ShareRequest, by_topic, hint, partition_id, result, serve,
};
use super::{Api, Reply};
use crate::connection::{Hangup, Outgoing};
use crate::context::Context;

pub(super) const API: Api =
    Api::new(ApiKey::ShareFetch as i16, 1..=2, |cx, frame| Box::pin(handle(cx, frame)));

/// Replies have not changed since, and so need no translation, which would copy their records.
const REPLY_VERSION: i16 = 1;

async fn handle(mut cx: Context, frame: Bytes) -> Result<Reply, Hangup> {
    let request = cx.decode::<ShareFetchRequest>(frame)?;
    cx.await_turn(QuotaKind::Consume).await;
    let (response, size) = match serve(&cx, convert(&cx, &request)).await {
        Ok(reply) => {
            let size = reply.partitions.values().map(|it| it.delivery.batches.len()).sum();
            cx.peer.pace.lock().spend_bytes(QuotaKind::Consume, size);
            (respond(&cx, reply), size)
        }
        Err((code, message)) => {
            (ShareFetchResponse::default().with_error_code(code).with_error_message(message), 0)
        }
    };
    let mut bytes = BytesMut::with_capacity(size + size / 16 + 256);
    let response = response.with_throttle_time_ms(cx.throttle_ms());
    encode_response::<ShareFetchRequest>(&mut bytes, cx.correlation_id, REPLY_VERSION, &response)?;
    Ok(Reply::Now(Outgoing { bytes, ..Outgoing::default() }))
}

fn convert<'a>(cx: &Context, request: &'a ShareFetchRequest) -> ShareRequest<'a> {
    let renews =
        cx.version >= FIRST_WITH_RENEWAL && newer::fetch_renews(&request.unknown_tagged_fields);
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
        renews,
        partitions: partitions.collect(),
        fetch: Some(fetching(cx, request, renews)),
    }
}

fn fetching(
    cx: &Context,
    request: &ShareFetchRequest,
    renews: bool,
) -> Result<Fetching, &'static str> {
    let ShareFetchRequest { max_wait_ms, min_bytes, max_bytes, max_records, .. } = *request;
    if renews && [max_wait_ms, min_bytes, max_bytes, max_records] != [0; 4] {
        return Err("A fetch that renews locks cannot ask for records.");
    }
    let is_strict = newer::has_record_limit(&request.unknown_tagged_fields);
    let amount = |raw: i32| usize::try_from(raw).unwrap_or(0);
    // So that a throttled consumer waits often and briefly, and its locks do not run out.
    let burst = cx.peer.pace.lock().burst(QuotaKind::Consume).unwrap_or(usize::MAX);
    let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
        topic.partitions.iter().filter_map(|&index| partition_id(topic.topic_id, index))
    });
    Ok(Fetching {
        appetite: Appetite {
            max_records: amount(max_records),
            max_bytes: amount(max_bytes).min(burst.max(1)),
            is_strict: is_strict.ok_or("The acquire mode is unknown.")?,
        },
        max_wait: Duration::from_millis(amount(max_wait_ms) as u64),
        forgotten: forgotten.collect(),
    })
}

fn respond(cx: &Context, reply: ShareReply) -> ShareFetchResponse {
    let mut hints = Hints::new(cx);
    let answers = reply.partitions.into_iter().map(|(id, it)| (id, answer(cx, &mut hints, id, it)));
    let topics = by_topic(answers).into_iter().map(|(id, partitions)| {
        ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(partitions)
    });
    let endpoints = hints.endpoints().map(|(id, host, port, rack)| {
        NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port).with_rack(rack)
    });
    ShareFetchResponse::default()
        .with_acquisition_lock_timeout_ms(reply.lock_duration.as_millis() as i32)
        .with_responses(topics.collect())
        .with_node_endpoints(endpoints.collect())
}

fn answer(cx: &Context, hints: &mut Hints<'_>, id: PartitionId, served: Served) -> PartitionData {
    let mut data = PartitionData::default().with_partition_index(id.index);
    (data.error_code, data.error_message) = result(cx, served.fetch_error.as_ref());
    (data.acknowledge_error_code, data.acknowledge_error_message) =
        result(cx, served.acknowledge_error.as_ref());
    if let Some((leader, epoch)) = hint(hints, id, &served) {
        (data.current_leader.leader_id, data.current_leader.leader_epoch) = (*leader, epoch);
    }
    let acquired = served.delivery.acquired.into_iter().map(|(first, last, deliveries)| {
        AcquiredRecords::default()
            .with_first_offset(first.get())
            .with_last_offset(last.get())
            .with_delivery_count(deliveries.try_into().unwrap_or(i16::MAX))
    });
    data.with_records(Some(served.delivery.batches)).with_acquired_records(acquired.collect())
}
