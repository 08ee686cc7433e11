//! FindCoordinator (key 10) names the broker that coordinates a group. From v4 it takes many.

use klamm_coordinator::GroupError;
use klamm_protocol::messages::find_coordinator_response::Coordinator;
use klamm_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use klamm_protocol::{ErrorCode, StrBytes};

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(FindCoordinator, FindCoordinatorRequest, 0..=6, handle);

const GROUP: i8 = 0;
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
    let nobody = Coordinator::default().with_node_id((-1).into()).with_port(-1);
    let coordinator = if key_type == GROUP {
        locate(cx, &key).await.unwrap_or_else(|error| {
            nobody
                .with_error_code(cx.group_code(&error))
                .with_error_message(Some(error.to_string().into()))
        })
    } else {
        // Not a code that clients retry, so that they fail at once and show the message.
        let message = "Klamm coordinates only consumer groups, not transactions or share groups.";
        nobody
            .with_error_code(cx.code(ErrorCode::InvalidRequest))
            .with_error_message(Some(message.into()))
    };
    coordinator.with_key(key)
}

async fn locate(cx: &Context, group: &str) -> Result<Coordinator, GroupError> {
    let node = cx.engine().group_coordinator(cx.namespace(), group).await?;
    let image = cx.engine().image();
    let broker = cx.reachable_brokers(&image).find(|(broker, _)| broker.id == node);
    let (_, endpoint) = broker.ok_or(GroupError::Unavailable)?;
    Ok(Coordinator::default()
        .with_node_id(node.get().into())
        .with_host(endpoint.host.clone().into())
        .with_port(endpoint.port.into())
        .with_error_message(None))
}
