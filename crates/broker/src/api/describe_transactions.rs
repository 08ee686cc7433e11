//! DescribeTransactions (key 65) shows the state of transactional ids.

use klamm_metadata::Operation;
use klamm_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use klamm_protocol::messages::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TransactionalId,
};
use klamm_security::Resource;

use super::Api;
use super::items::{distinct, each_concurrently, wire_text};
use crate::context::Context;

pub(super) const API: Api = api!(DescribeTransactions, DescribeTransactionsRequest, 0..=0, handle);

async fn handle(
    cx: &Context,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let ids = distinct(request.transactional_ids, Clone::clone);
    let states = each_concurrently(ids, |id| describe(cx, id)).await;
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

async fn describe(cx: &Context, id: TransactionalId) -> TransactionState {
    if let Some(code) = cx.refusal(Operation::Describe, Resource::TransactionalId(&id)) {
        return TransactionState::default().with_transactional_id(id).with_error_code(code);
    }
    let result = cx.engine().describe_transaction(cx.namespace(), &id).await;
    let state = TransactionState::default()
        .with_transactional_id(id)
        .with_error_code(cx.transaction_result(&result));
    let Ok(transaction) = result else { return state };
    let (rights, topics) = (cx.rights(), transaction.participants.into_iter());
    let topics =
        topics.filter(|(name, _)| rights.allows(Operation::Describe, Resource::Topic(name)));
    let topics = topics.map(|(name, partitions)| {
        TopicData::default()
            .with_topic(wire_text(&name).into())
            .with_partitions(partitions.into_iter().collect())
    });
    state
        .with_transaction_state(transaction.stage.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms.unwrap_or(-1))
        .with_producer_id(transaction.identity.producer.get().into())
        .with_producer_epoch(transaction.identity.epoch)
        .with_topics(topics.collect())
}
