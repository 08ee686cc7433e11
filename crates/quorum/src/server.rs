//! Answers other nodes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::links::{MAX_IDLE, Route};
use crate::node::Node;
use crate::wire::{Connection, Envelope, Reply, Request};

/// Each node of a large cluster may have a few.
const MAX_CONNECTIONS: usize = 4096;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// Enough for the largest snapshot to arrive.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);

impl Node {
    pub(crate) async fn listen(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((stream, address)) = listener.accept().await else {
                sleep(PAUSE).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            if connections.len() >= MAX_CONNECTIONS {
                continue;
            }
            let node = Arc::clone(&self);
            connections.spawn(async move {
                match timeout(GREETING_TIMEOUT, Connection::accept(stream)).await {
                    Ok(Ok(connection)) => drop(node.serve(connection, REQUEST_TIMEOUT).await),
                    Ok(Err(error)) if error.kind() == io::ErrorKind::Other => {
                        tracing::warn!(%address, "closing a connection to the controller listener: {error}");
                    }
                    _ => {}
                }
            });
        }
    }

    /// For a node with no listener: keeps a connection open on which the leader can reach it.
    pub(crate) async fn offer_connections(self: Arc<Self>) {
        let mut leaders = self.whereabouts.subscribe();
        loop {
            let leader = leaders.borrow_and_update().clone();
            let offer = async {
                let mut connection = self.links.dial(&leader?).await.ok()?;
                connection.send(&self.links.envelope(Request::Offer(self.me))).await.ok()?;
                self.serve(connection, MAX_IDLE).await.ok()
            };
            tokio::select! {
                _ = offer => sleep(PAUSE).await,
                _ = leaders.changed() => {}
            }
        }
    }

    async fn serve(&self, mut connection: Connection, patience: Duration) -> io::Result<()> {
        loop {
            let Envelope { cluster, request } = timeout(patience, connection.receive()).await??;
            let is_ours = cluster == *self.links.cluster.lock();
            let reply = match request {
                Request::Identify => Reply::Identity(self.identity()),
                // A member's random directory id is proof enough of its cluster.
                Request::Raft(member, call) if member == self.me => {
                    self.answer_raft(call).await.unwrap_or(Reply::Refused)
                }
                Request::Offer(member) if is_ours => {
                    self.links.keep(Route::Back(member), connection);
                    return Ok(());
                }
                Request::Leader(call) if is_ours => self.answer_as_leader(call).await,
                Request::Raft(..) | Request::Offer(_) | Request::Leader(_) => Reply::Refused,
            };
            connection.send(&reply).await?;
        }
    }
}
