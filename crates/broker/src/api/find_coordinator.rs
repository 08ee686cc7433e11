//! FindCoordinator (key 10) names the broker that coordinates a group or a transactional id. From v4
//! it takes many.

use klamm_metadata::Operation;
use klamm_protocol::messages::find_coordinator_response::Coordinator;
use klamm_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use klamm_protocol::{ErrorCode, StrBytes};
use klamm_security::Resource;

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(FindCoordinator, FindCoordinatorRequest, 0..=6, handle);

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const FIRST_BATCHED: i16 = 4;

async fn handle(cx: &Context, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let response = FindCoordinatorResponse::default();
    if cx.version < FIRST_BATCHED {
        let found = find(cx, request.key_type, request.key).await;
        return response
            .with_error_code(found.error_code)
            .with_error_message(found.error_message)
            .with_node_id(found.node_id)
            .with_host(found.host)
            .with_port(found.port);
    }
    let mut coordinators = Vec::new();
    for key in request.coordinator_keys {
        coordinators.push(find(cx, request.key_type, key).await);
    }
    response.with_coordinators(coordinators)
}

async fn find(cx: &Context, key_type: i8, key: StrBytes) -> Coordinator {
    let (engine, namespace) = (cx.engine(), cx.namespace());
    let nobody =
        Coordinator::default().with_node_id((-1).into()).with_port(-1).with_key(key.clone());
    let resource = match key_type {
        GROUP => Some(Resource::Group(&key)),
        TRANSACTION => Some(Resource::TransactionalId(&key)),
        _ => None,
    };
    if let Some((code, message)) = resource.and_then(|it| cx.denial(Operation::Describe, it)) {
        return nobody.with_error_code(code).with_error_message(message);
    }
    let refuse = |code, message: &'static str| {
        nobody.with_error_code(cx.code(code)).with_error_message(Some(message.into()))
    };
    let node = match key_type {
        GROUP => engine.group_coordinator(namespace, &key).await.ok(),
        TRANSACTION => engine.transaction_coordinator(namespace, &key).await.ok(),
        // Not a code that clients retry, so that they fail at once and show the message.
        _ => {
            return refuse(
                ErrorCode::InvalidRequest,
                "Klamm coordinates only groups and transactions.",
            );
        }
    };
    let image = engine.image();
    match cx.reachable_brokers(&image).find(|(broker, _)| Some(broker.id) == node) {
        Some((broker, endpoint)) => Coordinator::default()
            .with_key(key)
            .with_node_id(broker.id.get().into())
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_error_message(None),
        None => refuse(ErrorCode::CoordinatorNotAvailable, "The coordinator is not available."),
    }
}
