//! Binds the listeners, and lets their connections in.

use std::sync::Arc;

use klamm_engine::Engine;
use klamm_engine::connections::{
    Acceptors, Arrival, BindError, Hangup, ListenError, Threads, bind, bind_for_clients,
    machine_name,
};
use klamm_metadata::{Endpoint, NodeSettings};
use klamm_protocol::Release;
use klamm_security::Gate;
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout_at};

use crate::connection;
use crate::context::Server;
use crate::login::Door;
use crate::peer::Peer;

/// Binds the controller listener, if there is one. The quorum serves it.
pub async fn bind_controller(
    settings: &NodeSettings,
) -> Result<Option<(TcpListener, Endpoint)>, BindError> {
    let Some(listener) = &settings.quorum.listener else { return Ok(None) };
    let (socket, local) = bind(&listener.bind, "listeners", |_| Ok(())).await?;
    Ok(Some((socket, listener.endpoint(local.port(), machine_name))))
}

/// Bound, but not yet accepting. Clients that connect meanwhile wait in the kernel's queue.
pub struct Listeners(Vec<(TcpListener, Endpoint, Option<Release>, Door)>);

impl Listeners {
    pub async fn bind(settings: &NodeSettings) -> Result<Self, ListenError> {
        let mut bound = Vec::new();
        for listener in &settings.listeners {
            let door = Door {
                gate: Gate::new(&listener.security)?,
                namespace: listener.namespace.clone(),
            };
            let (socket, local) = bind_for_clients(settings, &listener.bind, "listeners").await?;
            let endpoint = listener.endpoint(local.port(), machine_name);
            bound.push((socket, endpoint, listener.release, door));
        }
        Ok(Self(bound))
    }

    /// The address that each listener gives its clients.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.0.iter().map(|(_, endpoint, ..)| endpoint.clone()).collect()
    }

    pub fn serve(self, engine: Arc<Engine>) -> Acceptors {
        let (server, mut acceptors) =
            (Arc::new(Server::new(Arc::clone(&engine))), Acceptors::default());
        for (socket, endpoint, release, door) in self.0 {
            let (server, door) = (Arc::clone(&server), Arc::new(door));
            let listener = Arc::<str>::from(endpoint.listener);
            acceptors.add(
                &engine,
                (socket, Arc::clone(&listener)),
                Threads::Crew,
                move |arrival| {
                    serve(Peer::new(&server, arrival.address, &listener, release, &door), arrival)
                },
            );
        }
        acceptors
    }
}

async fn serve(peer: Peer, Arrival { tcp, stopping, .. }: Arrival) -> Hangup {
    let patience = peer.door.gate.login_timeout;
    let deadline = Instant::now() + patience;
    let open = async {
        let stream = timeout_at(deadline, peer.open(tcp)).await;
        Ok(stream.or(Err(Hangup::LoginTooSlow(patience)))??.into_halves()?)
    };
    // On the heap, the state of a TLS handshake does not outlast it.
    match stopping.run_until_cancelled(Box::pin(open)).await.unwrap_or(Err(Hangup::Stopping)) {
        Ok(halves) => connection::serve(halves, peer, deadline, stopping).await,
        Err(why) => why,
    }
}
