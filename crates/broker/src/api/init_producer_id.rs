//! InitProducerId (key 22) gives an idempotent producer its id. Transactional ids are not served.

use klamm_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use klamm_protocol::{ErrorCode, ProducerId};

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(InitProducerId, InitProducerIdRequest, 0..=5, handle);

async fn handle(cx: &Context, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let response = InitProducerIdResponse::default();
    match allocate(cx, &request).await {
        Ok(id) => response.with_producer_id(id.get().into()).with_producer_epoch(0),
        Err(error) => response.with_error_code(cx.code(error)).with_producer_epoch(-1),
    }
}

/// A producer that names its old id still gets a new one, as in Kafka.
async fn allocate(cx: &Context, request: &InitProducerIdRequest) -> Result<ProducerId, ErrorCode> {
    match &request.transactional_id {
        Some(id) if id.is_empty() => Err(ErrorCode::InvalidRequest),
        Some(_) => Err(ErrorCode::UnsupportedVersion),
        None if (*request.producer_id == -1) != (request.producer_epoch == -1) => {
            Err(ErrorCode::InvalidRequest)
        }
        // Every client retries this code.
        None => cx.engine().new_producer_id().await.or(Err(ErrorCode::CoordinatorLoadInProgress)),
    }
}
