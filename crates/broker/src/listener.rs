//! Binds the listeners, and accepts their connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use klamm_engine::Engine;
use klamm_metadata::settings::Address;
use klamm_metadata::{Endpoint, NodeSettings};
use klamm_protocol::Release;
use klamm_security::{Gate, Reader, SetupError, Writer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::connection::{self, Hangup};
use crate::context::Server;
use crate::login::Door;
use crate::peer::Peer;
use crate::seats::{Seat, Seats};

const BACKLOG: u32 = 4096;
/// Left for the metadata log and the journal.
const RESERVED_FILES: usize = 64;
/// How long a shutdown waits for the replies to requests that it has already taken on.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; {}, or change the setting {key}", advice(cause))]
pub struct BindError {
    address: Address,
    key: &'static str,
    cause: io::Error,
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Security(#[from] SetupError),
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "stop the program that holds the port",
        io::ErrorKind::PermissionDenied => "run with the right to use this port",
        _ => "check that the address is one of this machine's",
    }
}

/// Binds the address that the setting `key` names.
pub async fn bind(
    address: &Address,
    key: &'static str,
    prepare: impl FnOnce(&TcpSocket) -> io::Result<()>,
) -> Result<(TcpListener, SocketAddr), BindError> {
    let bound = async {
        let resolved = tokio::net::lookup_host((address.host.as_str(), address.port)).await?;
        // Like Java, and so like most clients, prefer IPv4 where a name has both.
        let resolved = resolved.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
        let socket = if resolved.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        prepare(&socket)?;
        socket.bind(resolved)?;
        let listener = socket.listen(BACKLOG)?;
        listener.local_addr().map(|local| (listener, local))
    };
    bound.await.map_err(|cause| BindError { address: address.clone(), key, cause })
}

/// Binds the controller listener, if there is one. The quorum serves it.
pub async fn bind_controller(
    settings: &NodeSettings,
) -> Result<Option<(TcpListener, Endpoint)>, BindError> {
    let Some(listener) = &settings.quorum.listener else { return Ok(None) };
    let (socket, local) = bind(&listener.bind, "listeners", |_| Ok(())).await?;
    Ok(Some((socket, listener.endpoint(local.port(), machine_name))))
}

fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Bound, but not yet accepting. Clients that connect meanwhile wait in the kernel's queue.
pub struct Listeners(Vec<(TcpListener, Endpoint, Option<Release>, Door)>);

impl Listeners {
    pub async fn bind(settings: &NodeSettings) -> Result<Self, ListenError> {
        let size_buffers = |socket: &TcpSocket| {
            settings
                .send_buffer_bytes
                .map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
            settings.receive_buffer_bytes.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))
        };
        let mut bound = Vec::new();
        for listener in &settings.listeners {
            let door = Door {
                gate: Gate::new(&listener.security)?,
                namespace: listener.namespace.clone(),
            };
            let (socket, local) = bind(&listener.bind, "listeners", size_buffers).await?;
            let endpoint = listener.endpoint(local.port(), machine_name);
            bound.push((socket, endpoint, listener.release, door));
        }
        Ok(Self(bound))
    }

    /// The address that each listener gives its clients.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.0.iter().map(|(_, endpoint, ..)| endpoint.clone()).collect()
    }

    pub fn serve(self, engine: Arc<Engine>) -> Broker {
        let server = Arc::new(Server::new(engine));
        let (seats, stopping) = (Seats::default(), CancellationToken::new());
        let accept = |(socket, endpoint, release, door): (_, Endpoint, _, Door)| {
            let (server, seats) = (Arc::clone(&server), seats.clone());
            let (listener, stopping) = (endpoint.listener.into(), stopping.clone());
            Acceptor { socket, listener, release, door: door.into(), server, seats, stopping }.run()
        };
        Broker { acceptors: self.0.into_iter().map(accept).collect(), stopping }
    }
}

pub struct Broker {
    acceptors: JoinSet<()>,
    stopping: CancellationToken,
}

impl Broker {
    /// Stops accepting, answers the writes that are under way, and closes every connection.
    pub async fn shutdown(self) {
        self.stopping.cancel();
        self.acceptors.join_all().await;
    }
}

struct Acceptor {
    socket: TcpListener,
    listener: Arc<str>,
    release: Option<Release>,
    door: Arc<Door>,
    server: Arc<Server>,
    seats: Seats,
    stopping: CancellationToken,
}

impl Acceptor {
    async fn run(self) {
        let mut connections = JoinSet::new();
        let reserved = RESERVED_FILES + Engine::max_http_connections();
        let files = Engine::spare_files().saturating_sub(reserved).max(1);
        loop {
            let accepted = tokio::select! {
                accepted = self.socket.accept() => accepted,
                Some(_) = connections.join_next() => continue,
                () = self.stopping.cancelled() => break,
            };
            let (stream, address) = match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(listener = %self.listener, "cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let limits = self.server.engine.live_settings().connections;
            match self.seats.take(address.ip(), &limits, files) {
                Ok(seat) => drop(connections.spawn(self.serve(stream, address, seat))),
                Err(why) => self.server.meters.hung_up(address, &why),
            }
            if let Some(rate) = limits.per_second.filter(|_| !self.is_for_brokers_alone()) {
                let delay = self.server.engine.delay_after_accepting(rate);
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
            }
        }
        drop(self.socket);
        let finished = async { while connections.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(GRACE, finished).await;
        connections.shutdown().await;
    }

    fn is_for_brokers_alone(&self) -> bool {
        let settings = self.server.engine.settings();
        settings.listeners.len() > 1 && *self.listener == *settings.replication.listener
    }

    fn serve(
        &self,
        stream: TcpStream,
        address: SocketAddr,
        seat: Seat,
    ) -> impl Future<Output = ()> + use<> {
        let peer = Peer::new(&self.server, address, &self.listener, self.release, &self.door);
        let stopping = self.stopping.child_token();
        async move {
            // On the heap, the state of a TLS handshake does not outlast it.
            let admitted = stopping.run_until_cancelled(Box::pin(admit(&peer, stream))).await;
            match admitted.unwrap_or(Err(Hangup::Stopping)) {
                Ok((halves, deadline)) => connection::serve(halves, peer, deadline, stopping).await,
                Err(why) => peer.server.meters.hung_up(address, &why),
            }
            drop(seat);
        }
    }
}

/// Returns the time by which the connection must have logged in, too.
async fn admit(peer: &Peer, tcp: TcpStream) -> Result<((Reader, Writer), Instant), Hangup> {
    let (engine, host) = (&peer.server.engine, peer.address.ip());
    let delay = engine.delay_of_connection(host).ok_or(Hangup::ConnectsTooFast)?;
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    let patience = peer.door.gate.login_timeout;
    let deadline = Instant::now() + patience;
    let stream =
        timeout_at(deadline, peer.open(tcp)).await.or(Err(Hangup::LoginTooSlow(patience)))?;
    Ok((stream?.into_halves()?, deadline))
}
