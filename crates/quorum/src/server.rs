//! Answers other nodes.

use std::collections::VecDeque;
use std::io;
use std::io::ErrorKind::{InvalidData, PermissionDenied};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::admission::Door;
use crate::lines::{MAX_IDLE, Route};
use crate::node::Node;
use crate::wire::{Connection, Envelope, Reply, Request};

/// Each node of a large cluster may have a few.
const MAX_CONNECTIONS: usize = 4096;
/// Past this many that have not been let in, the oldest is closed, so strangers cannot keep nodes out.
const MAX_STRANGERS: usize = 256;
const COMPLAINT_PAUSE: Duration = Duration::from_secs(1);
/// Enough for the largest snapshot to arrive.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(100);

impl Node {
    pub(crate) async fn listen(self: Arc<Self>, listener: TcpListener, door: Door) {
        let (mut strangers, mut nodes, door) = (JoinSet::new(), JoinSet::new(), Arc::new(door));
        let (mut oldest_first, mut complained) = (VecDeque::<AbortHandle>::new(), None::<Instant>);
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    let Ok((tcp, address)) = accepted else {
                        sleep(PAUSE).await;
                        continue;
                    };
                    oldest_first.retain(|stranger| !stranger.is_finished());
                    if oldest_first.len() >= MAX_STRANGERS {
                        oldest_first.pop_front().inspect(|oldest| oldest.abort());
                    }
                    let (door, tenancy) = (Arc::clone(&door), self.machine.image().tenancy().clone());
                    oldest_first.push_back(strangers.spawn(async move {
                        let admission = door.admit(tcp, address.ip(), tenancy);
                        (address, timeout(door.gate.login_timeout, admission).await)
                    }));
                }
                Some(outcome) = strangers.join_next() => match outcome {
                    Ok((_, Ok(Ok(connection)))) if nodes.len() < MAX_CONNECTIONS => {
                        let node = Arc::clone(&self);
                        nodes.spawn(async move { node.serve(connection, REQUEST_TIMEOUT).await });
                    }
                    Ok((address, Ok(Err(error))))
                        if matches!(error.kind(), InvalidData | PermissionDenied)
                            && complained.is_none_or(|last| last.elapsed() > COMPLAINT_PAUSE) =>
                    {
                        complained = Some(Instant::now());
                        tracing::warn!(%address, "closing a connection to the controller listener: {error}");
                    }
                    _ => {}
                },
                Some(_) = nodes.join_next() => {}
            }
        }
    }

    /// For a node with no listener: keeps a connection open on which the leader can reach it.
    pub(crate) async fn offer_connections(self: Arc<Self>) {
        let mut leaders = self.whereabouts.subscribe();
        loop {
            let leader = leaders.borrow_and_update().clone();
            let offer = async {
                let mut connection = self.lines.dial(&leader?).await.ok()?;
                connection.send(&self.lines.envelope(Request::Offer(self.me))).await.ok()?;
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
            if connection.has_expired() {
                return Ok(());
            }
            let is_ours = cluster == *self.lines.cluster.lock();
            let reply = match request {
                Request::Identify => Reply::Identity(self.identity()),
                // A member's random directory id is proof enough of its cluster.
                Request::Raft(member, call) if member == self.me => {
                    self.answer_raft(call).await.unwrap_or(Reply::Refused)
                }
                Request::Offer(member) if is_ours => {
                    self.lines.keep(Route::Back(member), connection);
                    return Ok(());
                }
                Request::Leader(call) if is_ours => self.answer_as_leader(call).await,
                Request::Raft(..) | Request::Offer(_) | Request::Leader(_) => Reply::Refused,
            };
            connection.send(&reply).await?;
        }
    }
}
