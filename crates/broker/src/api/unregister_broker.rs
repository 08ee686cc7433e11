//! UnregisterBroker (key 64) forgets a broker that has gone for good.

use klamm_engine::AdminError;
use klamm_metadata::{Command, Operation};
use klamm_protocol::NodeId;
use klamm_protocol::messages::{UnregisterBrokerRequest, UnregisterBrokerResponse};
use klamm_security::Resource;

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(UnregisterBroker, UnregisterBrokerRequest, 0..=0, handle);

async fn handle(cx: &Context, request: UnregisterBrokerRequest) -> UnregisterBrokerResponse {
    let id = NodeId::new(*request.broker_id)
        .ok_or(AdminError::Malformed("A broker's id cannot be negative."));
    let id = cx.authorize(Operation::Alter, Resource::Cluster).map_err(AdminError::from).and(id);
    let result = cx.administer(vec![id.map(Command::UnregisterBroker)], false).await.remove(0);
    let (code, message) = cx.admin_result(&result);
    UnregisterBrokerResponse::default().with_error_code(code).with_error_message(message)
}
