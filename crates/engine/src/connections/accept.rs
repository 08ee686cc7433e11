//! Accepts a listener's connections, as far as the limits on them allow.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Hangup;
use crate::Engine;

/// Left for the metadata log and the journal.
const RESERVED_FILES: usize = 64;
/// How long a shutdown waits for the replies to requests that it has already taken on.
const GRACE: Duration = Duration::from_secs(5);

/// The listeners of one protocol, while they accept.
#[derive(Default)]
pub struct Acceptors {
    tasks: JoinSet<()>,
    stopping: CancellationToken,
}

/// A connection, of which nothing has been read yet.
pub struct Arrival {
    pub tcp: TcpStream,
    pub address: SocketAddr,
    pub stopping: CancellationToken,
}

/// Where a listener's connections run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    /// For one task that does all of a connection's work, its appends and reads included.
    Crew,
    /// For one that passes its work on to other tasks.
    Runtime,
}

impl Acceptors {
    /// Runs `serve` for each connection, until that says why it has ended.
    pub fn add<F: Future<Output = Hangup> + Send + 'static>(
        &mut self,
        engine: &Arc<Engine>,
        (socket, listener): (TcpListener, Arc<str>),
        threads: Threads,
        serve: impl Fn(Arrival) -> F + Send + Sync + 'static,
    ) {
        let (engine, stopping) = (Arc::clone(engine), self.stopping.clone());
        self.tasks.spawn(engine.accept(socket, listener, threads, stopping, Arc::new(serve)));
    }

    /// Stops accepting, answers the writes that are under way, and closes every connection.
    pub async fn shutdown(self) {
        self.stopping.cancel();
        self.tasks.join_all().await;
    }
}

impl Engine {
    async fn accept<F: Future<Output = Hangup> + Send + 'static>(
        self: Arc<Self>,
        socket: TcpListener,
        listener: Arc<str>,
        threads: Threads,
        stopping: CancellationToken,
        serve: Arc<impl Fn(Arrival) -> F + Send + Sync + 'static>,
    ) {
        // Each connection holds a sender, and nothing is ever sent.
        let ((open, mut any_open), ending) = (mpsc::channel::<()>(1), CancellationToken::new());
        let end_all = ending.clone().drop_guard();
        let reserved = RESERVED_FILES + Self::max_http_connections();
        let files = Self::spare_files().saturating_sub(reserved).max(1);
        let is_for_brokers_alone =
            self.settings.listeners.len() > 1 && *listener == *self.settings.replication.listener;
        loop {
            let accepted = tokio::select! {
                accepted = socket.accept() => accepted,
                () = stopping.cancelled() => break,
            };
            let adopt = |(tcp, address)| match threads {
                Threads::Crew => Ok((self.crew.adopt(tcp)?, address)),
                Threads::Runtime => Ok((tcp, address)),
            };
            let (tcp, address) = match accepted.and_then(adopt) {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!(%listener, "cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let limits = self.live_settings().connections;
            match self.connections.seats.take(address.ip(), &limits, files) {
                Ok(seat) => {
                    let (engine, serve) = (Arc::clone(&self), Arc::clone(&serve));
                    let arrival = Arrival { tcp, address, stopping: stopping.child_token() };
                    let connection = Box::pin(async move {
                        let why = match engine.await_turn(&arrival).await {
                            Ok(()) => serve(arrival).await,
                            Err(why) => why,
                        };
                        engine.hung_up(address, &why);
                        drop(seat);
                    });
                    let (open, ending) = (open.clone(), ending.child_token());
                    let task = async move {
                        ending.run_until_cancelled(connection).await;
                        drop(open);
                    };
                    match threads {
                        Threads::Crew => self.crew.spawn(task),
                        Threads::Runtime => drop(tokio::spawn(task)),
                    }
                }
                Err(why) => self.hung_up(address, &why),
            }
            if let Some(rate) = limits.per_second.filter(|_| !is_for_brokers_alone) {
                let delay = self.delay_after_accepting(rate);
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
            }
        }
        drop((socket, open));
        let _ = tokio::time::timeout(GRACE, any_open.recv()).await;
        drop(end_all);
        any_open.recv().await;
    }

    async fn await_turn(&self, arrival: &Arrival) -> Result<(), Hangup> {
        match self.delay_of_connection(arrival.address.ip()).ok_or(Hangup::ConnectsTooFast)? {
            Duration::ZERO => Ok(()),
            delay => (arrival.stopping.run_until_cancelled(tokio::time::sleep(delay)).await)
                .ok_or(Hangup::Stopping),
        }
    }
}
