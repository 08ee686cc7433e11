//! ListTransactions (key 66) names the transactional ids that this broker coordinates.

use std::collections::HashSet;

use klamm_coordinator::transactions::{Stage, Transaction};
use klamm_coordinator::{Pattern, Text};
use klamm_engine::now_ms;
use klamm_metadata::Operation;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::list_transactions_response::TransactionState;
use klamm_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use klamm_security::Resource;

use super::Api;
use super::items::{distinct, wire_text};
use crate::context::Context;

pub(super) const API: Api = api!(ListTransactions, ListTransactionsRequest, 0..=2, handle);

/// Kafka has these states too, though it never lists an id in one.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

async fn handle(cx: &Context, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    let source = request.transactional_id_pattern.filter(|source| !source.is_empty());
    let Ok(pattern) = source.map(|source| Pattern::new(&source)).transpose() else {
        return response.with_error_code(cx.code(ErrorCode::InvalidRegularExpression));
    };
    let mut unknown = distinct(request.state_filters, Clone::clone);
    let is_wanted =
        |stage: &Stage| unknown.is_empty() || unknown.iter().any(|name| name == stage.name());
    let stages: Vec<_> = Stage::ALL.into_iter().filter(is_wanted).collect();
    let known: Vec<_> = Stage::ALL.map(Stage::name).into_iter().chain(PASSING_STATES).collect();
    unknown.retain(|name| !known.contains(&name.as_str()));
    let producers: HashSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let (now_ms, min_ms) = (now_ms(), request.duration_filter);

    let pick = |id: &Text, Transaction { identity, stage, started_ms, .. }: &Transaction| {
        let passes = stages.contains(stage)
            && (producers.is_empty() || producers.contains(&identity.producer.get()))
            && (min_ms < 0 || now_ms - started_ms.unwrap_or(-1) > min_ms);
        passes.then(|| {
            TransactionState::default()
                .with_transactional_id(wire_text(id).into())
                .with_producer_id(identity.producer.get().into())
                .with_transaction_state(stage.name().into())
        })
    };
    let result = cx.engine().list_transactions(cx.namespace(), pick).await;
    let code = cx.transaction_result(&result);
    let mut found = result.unwrap_or_default();
    let rights = cx.rights();
    found.retain(|it| {
        rights.allows(Operation::Describe, Resource::TransactionalId(&it.transactional_id))
    });
    if let Some(pattern) = pattern {
        // Long ids and a large pattern take a while, for which no coordinator or worker waits.
        let matching = cx.engine().pool().run(move || {
            found.retain(|state| pattern.matches(&state.transactional_id));
            found
        });
        found = matching.await;
    }
    response
        .with_error_code(code)
        .with_unknown_state_filters(unknown)
        .with_transaction_states(found)
}
