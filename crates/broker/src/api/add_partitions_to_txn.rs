//! AddPartitionsToTxn (key 24) tells a coordinator where a transaction writes. From v4 it is sent by
//! brokers, for many transactions, and may only ask.

use klamm_coordinator::transactions::{Identity, Participants, TransactionError};
use klamm_metadata::Operation;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use klamm_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use klamm_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use klamm_security::Resource;

use super::Api;
use super::items::{each_concurrently, each_partition, identity, merged};
use crate::context::Context;

pub(super) const API: Api = api!(AddPartitionsToTxn, AddPartitionsToTxnRequest, 0..=5, handle);

const FIRST_BATCHED: i16 = 4;

async fn handle(cx: &Context, request: AddPartitionsToTxnRequest) -> AddPartitionsToTxnResponse {
    let response = AddPartitionsToTxnResponse::default();
    if cx.version >= FIRST_BATCHED {
        if let Some(code) = cx.refusal(Operation::ClusterAction, Resource::Cluster) {
            return response.with_error_code(code);
        }
        let results = each_concurrently(request.transactions, |asked| answer(cx, asked));
        return response.with_results_by_transaction(results.await);
    }
    let asked = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(request.v3_and_below_transactional_id)
        .with_producer_id(request.v3_and_below_producer_id)
        .with_producer_epoch(request.v3_and_below_producer_epoch)
        .with_topics(request.v3_and_below_topics);
    response.with_results_by_topic_v3_and_below(answer(cx, asked).await.topic_results)
}

async fn answer(cx: &Context, asked: AddPartitionsToTxnTransaction) -> AddPartitionsToTxnResult {
    let topics = merged(
        asked
            .topics
            .into_iter()
            .map(|topic: AddPartitionsToTxnTopic| (topic.name, topic.partitions)),
    );
    let partitions = each_partition(&topics);
    let caller = identity(*asked.producer_id, asked.producer_epoch);
    let mut codes = codes(cx, &asked.transactional_id, caller, &partitions, asked.verify_only)
        .await
        .into_iter();
    let results = topics.into_iter().map(|(name, indexes)| {
        let results = indexes.into_iter().zip(&mut codes).map(|(index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(name)
            .with_results_by_partition(results.collect())
    });
    AddPartitionsToTxnResult::default()
        .with_topic_results(results.collect())
        .with_transactional_id(asked.transactional_id)
}

/// All are added or none.
async fn codes(
    cx: &Context,
    id: &str,
    caller: Identity,
    partitions: &[(&str, i32)],
    only_asks: bool,
) -> Vec<i16> {
    let is_clients = cx.version < FIRST_BATCHED;
    if is_clients && let Some(code) = cx.refusal(Operation::Write, Resource::TransactionalId(id)) {
        return vec![code; partitions.len()];
    }
    let (engine, image) = (cx.engine(), cx.engine().image());
    let mut participants = Participants::new();
    let mut admit = |&(name, index): &(&str, i32)| match image.topic(cx.namespace(), name) {
        _ if is_clients && cx.authorize(Operation::Write, Resource::Topic(name)).is_err() => {
            Some(ErrorCode::TopicAuthorizationFailed)
        }
        Some(topic) if topic.name.is_internal() && is_clients => {
            Some(ErrorCode::TopicAuthorizationFailed)
        }
        Some(topic) if topic.partition(index).is_some() => {
            participants.entry(topic.name.shared_str().clone()).or_default().insert(index);
            None
        }
        _ => Some(ErrorCode::UnknownTopicOrPartition),
    };
    let refusals: Vec<_> = partitions.iter().map(&mut admit).collect();
    if refusals.iter().any(Option::is_some) {
        let code =
            |refusal: Option<_>| cx.code(refusal.unwrap_or(ErrorCode::OperationNotAttempted));
        return refusals.into_iter().map(code).collect();
    }
    let results: Vec<Result<(), TransactionError>> = if only_asks {
        engine.verify_transaction(cx.namespace(), id, caller, partitions).await
    } else {
        vec![
            engine.add_to_transaction(cx.namespace(), id, caller, &participants).await;
            partitions.len()
        ]
    };
    results.iter().map(|result| cx.transaction_result(result)).collect()
}
