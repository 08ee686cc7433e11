//! Binds the listener, and serves its connections.

use std::sync::Arc;

use klamm_engine::Engine;
use klamm_engine::connections::{
    Acceptors, Entrance, ListenError, Threads, bind_for_clients, machine_name,
};
use klamm_metadata::settings::{PULSAR_LISTENER, PulsarSettings};
use klamm_metadata::{Endpoint, NodeSettings};
use tokio::net::TcpListener;

use crate::connection;
use crate::server::Server;

/// Bound, but not yet accepting.
pub struct Listener {
    socket: TcpListener,
    settings: PulsarSettings,
    entrance: Entrance,
    /// The address that clients are sent to.
    pub endpoint: Endpoint,
}

impl Listener {
    /// `None` if the settings ask for none.
    pub async fn bind(node: &NodeSettings) -> Result<Option<Self>, ListenError> {
        let Some(settings) = node.pulsar.clone() else { return Ok(None) };
        let entrance = Entrance::new(&settings.entrance)?;
        let (socket, local) =
            bind_for_clients(node, &settings.bind, PulsarSettings::LISTENER).await?;
        let endpoint = settings.endpoint(local.port(), machine_name);
        Ok(Some(Self { socket, settings, entrance, endpoint }))
    }

    /// As a client takes it.
    pub fn url(&self) -> String {
        url(&self.endpoint, self.settings.entrance.security.tls.is_some())
    }

    pub fn serve(self, engine: &Arc<Engine>, acceptors: &mut Acceptors) {
        let server = Arc::new(Server::new(Arc::clone(engine), &self.settings, self.entrance));
        acceptors.add(
            engine,
            (self.socket, PULSAR_LISTENER.into()),
            Threads::Runtime,
            move |arrival| connection::serve(Arc::clone(&server), arrival),
        );
    }
}

pub(crate) fn url(endpoint: &Endpoint, has_tls: bool) -> String {
    format!("pulsar{}://{}", if has_tls { "+ssl" } else { "" }, endpoint.address())
}
