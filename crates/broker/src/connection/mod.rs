//! One client's connection.
//!
//! Requests take effect in order and are answered in order. Only produces overlap: the next is
//! appended while earlier ones wait for their sync. Any other request waits for all before it.

mod outbox;
mod refusals;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
pub(crate) use klamm_engine::connections::Hangup;
use klamm_engine::connections::Inbox;
use klamm_protocol::RequestHead;
use klamm_security::{Reader, Writer};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use self::outbox::Outbox;
pub(crate) use self::outbox::Outgoing;
pub(crate) use self::refusals::Refusals;
use crate::api::{self, Pending, Reply};
use crate::context::Context;
use crate::login::Answer;
use crate::peer::Peer;

/// No further request is read while this many wait for their replies, or this many bytes of them.
const MAX_PENDING: usize = 1024;
const MAX_PENDING_BYTES: usize = 32 << 20;
/// A request that waits longer than this is dropped if its client has gone. A quicker one is
/// answered even then, since a client may close only its sending half.
const PATIENCE: Duration = Duration::from_secs(1);

pub(crate) async fn serve(
    (reading, writing): (Reader, Writer),
    peer: Peer,
    login_deadline: Instant,
    stopping: CancellationToken,
) -> Hangup {
    let peer = Arc::new(peer);
    let mut connection = Connection {
        inbox: Inbox::new(reading, &peer.server.engine),
        outbox: Outbox::new(writing, &peer.server.engine),
        pending: VecDeque::new(),
        pending_bytes: 0,
        peer: &peer,
        stopping,
    };
    let Err(why) = connection.run(login_deadline).await;
    if why.leaves_replies_possible() {
        let _ = connection.flush().await;
    }
    why
}

struct Connection<'a> {
    peer: &'a Arc<Peer>,
    inbox: Inbox<'a>,
    outbox: Outbox<'a>,
    /// Replies to come, oldest first, each with the size of its request.
    pending: VecDeque<(Pending, usize)>,
    pending_bytes: usize,
    stopping: CancellationToken,
}

impl Connection<'_> {
    async fn run(&mut self, login_deadline: Instant) -> Result<std::convert::Infallible, Hangup> {
        if let Some(logins) = self.peer.logins() {
            let too_slow = Hangup::LoginTooSlow(self.peer.door.gate.login_timeout);
            let log_in = Box::pin(self.log_in(logins.max_request_bytes()));
            timeout_at(login_deadline, log_in).await.or(Err(too_slow))??;
        }
        loop {
            let has_room =
                self.pending.len() < MAX_PENDING && self.pending_bytes < MAX_PENDING_BYTES;
            tokio::select! {
                biased;
                reply = oldest(&mut self.pending) => self.send_from(reply).await?,
                () = self.stopping.cancelled() => return Err(Hangup::Stopping),
                frame = next_frame(&mut self.inbox, self.peer), if has_room => self.handle(frame?).await?,
            }
        }
    }

    async fn log_in(&mut self, max_bytes: usize) -> Result<(), Hangup> {
        while self.peer.session().is_none() {
            let next = self.inbox.next_before_login(max_bytes);
            let frame = self.stopping.run_until_cancelled(next).await.ok_or(Hangup::Stopping)??;
            if !self.peer.expects_bare_message() {
                self.handle(frame).await?;
                continue;
            }
            match self.peer.answer_sasl(&frame).await {
                Answer::Message(message, _) => self.outbox.send(Outgoing::bare(&message)).await?,
                Answer::Failed(_, why) => return Err(why),
                Answer::OutOfPlace => unreachable!("a login is under way"),
            }
        }
        Ok(())
    }

    async fn handle(&mut self, frame: Bytes) -> Result<(), Hangup> {
        let (head, size) = (RequestHead::peek(&frame)?, frame.len());
        let api = api::find(head, self.peer)?;
        let serve = api.begin(Context::new(self.peer, head), frame)?;
        let reply = if api.overlaps {
            serve.await?
        } else {
            self.flush().await?;
            let client_gone = async {
                tokio::time::sleep(PATIENCE).await;
                self.inbox.closed().await
            };
            tokio::select! {
                biased;
                reply = serve => reply?,
                () = self.stopping.cancelled() => return Err(Hangup::Stopping),
                why = client_gone => return Err(why),
            }
        };
        self.inbox.charge_buffer();
        let pending = match reply {
            Reply::Nothing => return Ok(()),
            Reply::Last(outgoing, why) => return self.outbox.send(outgoing).await.and(Err(*why)),
            Reply::Now(outgoing) if self.pending.is_empty() => {
                return self.outbox.send(outgoing).await;
            }
            Reply::Now(outgoing) => std::future::ready(Ok(outgoing)).boxed(),
            Reply::Later(pending) => pending,
        };
        self.pending.push_back((pending, size));
        self.pending_bytes += size;
        Ok(())
    }

    /// Sends the oldest reply, and with it all after it that are ready too.
    async fn send_from(&mut self, oldest_reply: Result<Outgoing, Hangup>) -> Result<(), Hangup> {
        let mut outgoing = Outgoing::default();
        let mut next = Some(oldest_reply);
        while let Some(reply) = next {
            self.pending_bytes -= self.pending.pop_front().map_or(0, |(_, size)| size);
            outgoing.append(reply?);
            next = oldest(&mut self.pending).now_or_never();
        }
        self.outbox.send(outgoing).await
    }

    async fn flush(&mut self) -> Result<(), Hangup> {
        while !self.pending.is_empty() {
            let reply = oldest(&mut self.pending).await;
            self.send_from(reply).await?;
        }
        Ok(())
    }
}

/// Loses nothing if cancelled.
async fn next_frame(inbox: &mut Inbox<'_>, peer: &Peer) -> Result<Bytes, Hangup> {
    let muted_for = peer.muted_for();
    if !muted_for.is_zero() {
        tokio::time::sleep(muted_for).await;
    }
    inbox.next().await
}

/// Waits for the oldest reply, which stays in the queue; for ever if there is none.
async fn oldest(pending: &mut VecDeque<(Pending, usize)>) -> Result<Outgoing, Hangup> {
    match pending.front_mut() {
        Some((reply, _)) => reply.await,
        None => std::future::pending().await,
    }
}
