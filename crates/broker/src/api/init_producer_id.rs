//! InitProducerId (key 22) gives a producer its id, and a transactional one its next epoch.

use klamm_coordinator::transactions::{Identity, TransactionError};
use klamm_metadata::Operation;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use klamm_security::Resource;

use super::Api;
use super::items::identity;
use crate::context::Context;

pub(super) const API: Api = api!(InitProducerId, InitProducerIdRequest, 0..=5, handle);

async fn handle(cx: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default().with_producer_epoch(-1);
    let refusal = match &request.transactional_id {
        Some(id) => cx.refusal(Operation::Write, Resource::TransactionalId(id)),
        // Since Kafka 2.8 the right to write any topic is enough (KIP-679).
        None if cx.rights().may_write_some_topic() => None,
        None => cx.refusal(Operation::IdempotentWrite, Resource::Namespace),
    };
    if let Some(code) = refusal {
        return response.with_error_code(code);
    }
    let claims = (*request.producer_id != -1)
        .then(|| identity(*request.producer_id, request.producer_epoch));
    if claims.is_none() != (request.producer_epoch == -1) {
        return response.with_error_code(cx.code(ErrorCode::InvalidRequest));
    }
    let (engine, timeout_ms) = (cx.engine(), request.transaction_timeout_ms);
    let result = match &request.transactional_id {
        Some(id) => engine.init_transactions(cx.namespace(), id, timeout_ms, claims).await,
        // One that names its old id still gets a new one, as in Kafka.
        None => match engine.new_producer_id().await {
            Ok(producer) => Ok(Identity { producer, epoch: 0 }),
            Err(_) => Err(TransactionError::NeedsProducerId),
        },
    };
    match result {
        Ok(given) => {
            response.with_producer_id(given.producer.get().into()).with_producer_epoch(given.epoch)
        }
        refusal => response.with_error_code(cx.transaction_result(&refusal)),
    }
}
