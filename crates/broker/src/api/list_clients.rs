//! ListClients, which is Klamm's own, lists the connections other than the one that asks.

use klamm_protocol::Request;
use klamm_protocol::clients::{ListClientsRequest, ListClientsResponse};

use super::{Api, Reply};

pub(super) const API: Api = Api {
    is_own: true,
    ..Api::new(ListClientsRequest::KEY, 0..=0, |mut cx, frame| {
        Box::pin(async move {
            cx.decode::<ListClientsRequest>(frame)?;
            // With many connections this takes a while.
            let engine = cx.engine().clone();
            let list = move || {
                let response = ListClientsResponse { connections: cx.peer.client.others() };
                cx.encode::<ListClientsRequest>(&response)
            };
            engine.pool().run(list).await.map(Reply::Now)
        })
    })
};
