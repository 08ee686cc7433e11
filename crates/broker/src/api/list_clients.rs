//! ListClients, which is Klamm's own, lists the connections other than the one that asks.

use klamm_metadata::Operation;
use klamm_protocol::Request;
use klamm_protocol::clients::{ListClientsRequest, ListClientsResponse};
use klamm_security::Resource;

use super::{Api, Reply};
use crate::context::Context;

pub(super) const API: Api = Api {
    is_own: true,
    ..Api::new(ListClientsRequest::KEY, 0..=0, |mut cx, frame| {
        Box::pin(async move {
            cx.decode::<ListClientsRequest>(frame)?;
            // With many connections this takes a while.
            let engine = cx.engine().clone();
            let answer = move || cx.encode::<ListClientsRequest>(&list(&cx));
            engine.pool().run(answer).await.map(Reply::Now)
        })
    })
};

/// Those of the client's namespace. The cluster's operators see all from `public/default`.
fn list(cx: &Context) -> ListClientsResponse {
    if let Err(denied) = cx.authorize(Operation::Describe, Resource::Namespace) {
        return ListClientsResponse { connections: Vec::new(), refusal: Some(denied.to_string()) };
    }
    let (namespace, mut connections) = (cx.namespace(), cx.peer.client.others());
    if !(namespace.is_public_default()
        && cx.rights().allows(Operation::Describe, Resource::Cluster))
    {
        connections.retain(|connection| connection.namespace == namespace.as_str());
    }
    ListClientsResponse { connections, refusal: None }
}
