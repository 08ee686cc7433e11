//! AddOffsetsToTxn (key 25) adds a group's partition of `__consumer_offsets` to a transaction.

use klamm_metadata::Operation;
use klamm_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use klamm_security::Resource;

use super::Api;
use super::items::identity;
use crate::context::Context;

pub(super) const API: Api = api!(AddOffsetsToTxn, AddOffsetsToTxnRequest, 0..=4, handle);

async fn handle(cx: &Context, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let caller = identity(*request.producer_id, request.producer_epoch);
    let (id, group) = (&request.transactional_id, &request.group_id);
    let refusal = (cx.refusal(Operation::Write, Resource::TransactionalId(id)))
        .or_else(|| cx.refusal(Operation::Read, Resource::Group(group)));
    if let Some(code) = refusal {
        return AddOffsetsToTxnResponse::default().with_error_code(code);
    }
    let result = cx.engine().add_group_to_transaction(cx.namespace(), id, caller, group).await;
    AddOffsetsToTxnResponse::default().with_error_code(cx.transaction_result(&result))
}
