//! Produce (key 0) appends one batch to each of its partitions.

use std::time::Duration;

use bytes::Bytes;
use klamm_engine::{Formats, LocalTopic, Partition, PartitionError, TopicKey, Transactor, Written};
use klamm_metadata::{Operation, QuotaKind};
use klamm_protocol::batch::{BatchError, BatchHeader, ProducerStamp};
use klamm_protocol::messages::produce_request::PartitionProduceData;
use klamm_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use klamm_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use klamm_protocol::milestones::produce::{FIRST_WITH_BATCHES, FIRST_WITH_ZSTD};
use klamm_protocol::{Compression, ErrorCode, Offset, StrBytes};
use klamm_security::Resource;
use tokio::time::{Instant, timeout_at};

use super::items::topic_key;
use super::leader_hints::Hints;
use super::{Api, Reply};
use crate::connection::{Hangup, Outgoing};
use crate::context::Context;

pub(super) const API: Api = Api {
    overlaps: true,
    ..Api::new(ApiKey::Produce as i16, 0..=13, |cx, frame| Box::pin(handle(cx, frame)))
};

const FIRST_WITH_HINTS: i16 = 10;
const FIRST_THAT_ADDS_PARTITIONS: i16 = 12;
const FIRST_WITH_IDS: i16 = 13;
/// Kafka does not count its own disk against a request's timeout, so clients send tiny ones.
const MIN_TIMEOUT_MS: i32 = 5_000;
const HOLD: Duration = Duration::from_millis(500);

type Results = Vec<Result<Written, PartitionError>>;

async fn handle(mut cx: Context, frame: Bytes) -> Result<Reply, Hangup> {
    let size = frame.len();
    let mut request = cx.decode::<ProduceRequest>(frame)?;
    cx.await_turn(QuotaKind::Produce).await;
    cx.peer.pace.lock().spend_bytes(QuotaKind::Produce, size);
    let (mut response, mut batches) = (ProduceResponse::default(), Vec::new());
    let (mut stamps, mut is_transactional) = (Vec::new(), false);
    for asked in std::mem::take(&mut request.topic_data) {
        let key = topic_key(cx.version >= FIRST_WITH_IDS, &asked.name, asked.topic_id);
        let topic = cx.engine().authorized_topic(cx.session(), Operation::Write, &key);
        let answers = asked.partition_data.into_iter().map(|data| {
            let answer = PartitionProduceResponse::default().with_index(data.index);
            let header = data.records.as_ref().and_then(|records| BatchHeader::parse(records).ok());
            is_transactional |= header.is_some_and(|header| header.is_transactional());
            stamps.push(header.and_then(|header| header.producer()));
            batches.push(batch(&topic, data, header, request.acks, cx.version));
            answer.with_base_offset(-1)
        });
        // A reply that waits for a sync must not keep the whole request in memory.
        let name = StrBytes::from_string(asked.name.to_string()).into();
        let answers = TopicProduceResponse::default().with_partition_responses(answers.collect());
        response.responses.push(answers.with_name(name).with_topic_id(asked.topic_id));
    }
    cx.client_id = StrBytes::new();
    if is_transactional && let Err(error) = authorize_transaction(&cx, &request) {
        batches.fill(Err(error));
    }

    if !(-1..=1).contains(&request.acks) {
        for (answer, batch) in answers(&mut response).zip(&batches) {
            let refusal = batch.as_ref().err().map(|error| cx.partition_code(error));
            answer.error_code = refusal.unwrap_or_else(|| cx.code(ErrorCode::InvalidRequiredAcks));
        }
        return cx.encode::<ProduceRequest>(&response).map(Reply::Now);
    }
    let is_old = cx.version < FIRST_WITH_BATCHES;
    let formats = if is_old { Formats::BatchOrMessages } else { Formats::Batch };
    let (id, is_implicit) =
        (request.transactional_id.take(), cx.version >= FIRST_THAT_ADDS_PARTITIONS);
    let transactor =
        id.as_ref().map(|id| Transactor { namespace: cx.namespace(), id, is_implicit });
    refuse_overtakers(&cx, &response, &stamps, &mut batches);
    let mut results = cx.engine().produce(batches, formats, transactor).await;
    let is_held =
        results.iter().any(|it| matches!(it, Err(PartitionError::OverQuota { holds: true })));
    if results.iter().any(Result::is_err) {
        let delay = cx.peer.muted_for() + if is_held { HOLD } else { Duration::ZERO };
        let mut refusals = cx.peer.refusals.lock();
        for (((topic, index), stamp), result) in named(&cx, &response).zip(stamps).zip(&results) {
            stamp
                .zip(result.as_ref().err())
                .inspect(|(stamp, error)| refusals.note(&topic, index, *stamp, error, delay));
        }
    }
    let held_since = is_held.then(Instant::now);
    let has_children = results.iter().flatten().any(Written::has_children);
    if has_children && request.acks != -1 {
        cx.engine().join_trees(&mut results).await;
    }
    match request.acks {
        0 => unanswered(&cx, &results),
        -1 if is_held || has_children || !results.iter().flatten().all(Written::is_committed) => {
            let patience = Duration::from_millis(request.timeout_ms.max(MIN_TIMEOUT_MS) as u64);
            let deadline = Instant::now() + patience;
            Ok(Reply::Later(Box::pin(async move {
                await_commits(&mut results, deadline).await;
                // Only now, since a tree would wait in vain for a record that a failover takes back.
                cx.engine().join_trees(&mut results).await;
                hold(held_since, &mut response).await;
                finish(&cx, response, results)
            })))
        }
        1 if is_held || cx.engine().quorum().is_in_doubt() => {
            Ok(Reply::Later(Box::pin(async move {
                hold(held_since, &mut response).await;
                for result in &mut results {
                    if let Ok(written) = result
                        && let Err(error) = written.still_led().await
                    {
                        *result = Err(error);
                    }
                }
                finish(&cx, response, results)
            })))
        }
        _ => finish(&cx, response, results).map(Reply::Now),
    }
}

/// With acks=0 a client learns of a failure only by losing its connection.
fn unanswered(cx: &Context, results: &Results) -> Result<Reply, Hangup> {
    let mut errors = results.iter().filter_map(|result| result.as_ref().err());
    // No code is sent, but each is counted, and a disk's failure is logged.
    errors.clone().for_each(|error| _ = cx.partition_code(error));
    match errors.next() {
        Some(first) => Err(Hangup::UnacknowledgedFailure(first.to_string())),
        None => Ok(Reply::Nothing),
    }
}

fn authorize_transaction(cx: &Context, request: &ProduceRequest) -> Result<(), PartitionError> {
    let id = request.transactional_id.as_ref().ok_or(PartitionError::NoTransactionalId)?;
    Ok(cx.authorize(Operation::Write, Resource::TransactionalId(id))?)
}

/// Slows a producer that is going to retry until its namespace has room.
async fn hold(since: Option<Instant>, response: &mut ProduceResponse) {
    if let Some(since) = since {
        tokio::time::sleep_until(since + HOLD).await;
        response.throttle_time_ms = HOLD.as_millis() as i32;
    }
}

fn batch(
    topic: &Result<LocalTopic<'_>, PartitionError>,
    data: PartitionProduceData,
    header: Option<BatchHeader>,
    acks: i16,
    version: i16,
) -> Result<(Partition, Bytes), PartitionError> {
    let partition = topic.as_ref().map_err(Clone::clone)?.partition(data.index)?;
    if version < FIRST_WITH_ZSTD && header.is_some_and(|it| it.compression == Compression::Zstd) {
        return Err(PartitionError::NeedsZstd);
    }
    let partition = if acks == -1 { partition.with_enough_in_sync()? } else { partition };
    Ok((partition, data.records.unwrap_or_default()))
}

/// The partitions of a request, in order.
fn named(cx: &Context, response: &ProduceResponse) -> impl Iterator<Item = (TopicKey, i32)> {
    response.responses.iter().flat_map(|topic| {
        let key = topic_key(cx.version >= FIRST_WITH_IDS, &topic.name, topic.topic_id);
        topic.partition_responses.iter().map(move |answer| (key.clone(), answer.index))
    })
}

fn refuse_overtakers<T>(
    cx: &Context,
    response: &ProduceResponse,
    stamps: &[Option<ProducerStamp>],
    batches: &mut [Result<T, PartitionError>],
) {
    let mut refusals = cx.peer.refusals.lock();
    if refusals.is_empty() {
        return;
    }
    refusals.forget_old();
    for (((topic, index), stamp), batch) in named(cx, response).zip(stamps).zip(batches) {
        if batch.is_ok()
            && let Some(Err(error)) = stamp.map(|it| refusals.check(&topic, index, it))
        {
            *batch = Err(error);
        }
    }
}

async fn await_commits(results: &mut Results, deadline: Instant) {
    for result in results {
        if let Ok(written) = result
            && let Err(error) = timeout_at(deadline, written.committed())
                .await
                .unwrap_or(Err(PartitionError::TimedOut))
        {
            *result = Err(error);
        }
    }
}

fn answers(response: &mut ProduceResponse) -> impl Iterator<Item = &mut PartitionProduceResponse> {
    response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses)
}

fn finish(
    cx: &Context,
    mut response: ProduceResponse,
    results: Results,
) -> Result<Outgoing, Hangup> {
    let (mut hints, mut leaders) = (Hints::new(cx), Vec::new());
    if cx.version >= FIRST_WITH_HINTS && results.iter().any(Result::is_err) {
        let hint = |((topic, index), result): (_, &Result<_, _>)| {
            hints.leader(result.as_ref().err()?, &topic, index)
        };
        leaders.extend(named(cx, &response).zip(&results).map(hint));
    }
    for (answer, leader) in
        answers(&mut response).zip(leaders).filter_map(|(it, leader)| Some((it, leader?)))
    {
        (answer.current_leader.leader_id, answer.current_leader.leader_epoch) = leader;
    }
    for (id, host, port, rack) in hints.endpoints() {
        let endpoint = NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port);
        response.node_endpoints.push(endpoint.with_rack(rack));
    }
    for (answer, result) in answers(&mut response).zip(results) {
        match result {
            Ok(written) => {
                answer.base_offset = written.base_offset().get();
                answer.log_append_time_ms = written.append_time().unwrap_or(-1);
                answer.log_start_offset = Offset::or_minus_one(written.log_start());
            }
            Err(error) => {
                answer.error_code = cx.partition_code(&error);
                answer.error_message = Some(error.to_string().into());
                answer.record_errors.extend(record_error(&error));
            }
        }
    }
    response.throttle_time_ms = response.throttle_time_ms.max(cx.throttle_ms());
    cx.encode::<ProduceRequest>(&response)
}

fn record_error(error: &PartitionError) -> Option<BatchIndexAndErrorMessage> {
    let index = match error {
        PartitionError::Batch(
            BatchError::MissingKey { index }
            | BatchError::TimestampOutOfRange { index, .. }
            | BatchError::BadRoot { index }
            | BatchError::BadTiming { index, .. },
        ) => index,
        PartitionError::Unfit(unfit) => &unfit.index,
        _ => return None,
    };
    let named = BatchIndexAndErrorMessage::default().with_batch_index(index.cast_signed());
    Some(named.with_batch_index_error_message(Some(error.to_string().into())))
}
