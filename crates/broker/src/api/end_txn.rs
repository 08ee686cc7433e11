//! EndTxn (key 26) commits or aborts a transaction. From v5 it also ends the producer's epoch.

use klamm_engine::Transactor;
use klamm_metadata::Operation;
use klamm_protocol::messages::{EndTxnRequest, EndTxnResponse};
use klamm_security::Resource;

use super::Api;
use super::items::{identity, verdict};
use crate::context::Context;

pub(super) const API: Api = api!(EndTxn, EndTxnRequest, 0..=5, handle);

const FIRST_THAT_ENDS_THE_EPOCH: i16 = 5;

async fn handle(cx: &Context, request: EndTxnRequest) -> EndTxnResponse {
    if let Some(code) =
        cx.refusal(Operation::Write, Resource::TransactionalId(&request.transactional_id))
    {
        return EndTxnResponse::default().with_error_code(code);
    }
    let is_implicit = cx.version >= FIRST_THAT_ENDS_THE_EPOCH;
    let transactor =
        Transactor { namespace: cx.namespace(), id: &request.transactional_id, is_implicit };
    let caller = identity(*request.producer_id, request.producer_epoch);
    let result = cx.engine().end_transaction(transactor, caller, verdict(request.committed)).await;
    let response = EndTxnResponse::default().with_error_code(cx.transaction_result(&result));
    match result {
        Ok(next) => {
            response.with_producer_id(next.producer.get().into()).with_producer_epoch(next.epoch)
        }
        Err(_) => response,
    }
}
