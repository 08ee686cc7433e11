//! Reads a connection's commands, and hands each to the task that it is for.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use klamm_engine::connections::{Arrival, Hangup, Inbox};
use metrics::Counter;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use crate::login::{self, Lease};
use crate::peer::Peer;
use crate::records::Sent;
use crate::refusal::{Refusal, check_schema};
use crate::server::Server;
use crate::wire::{self, Empty, Reply, Request, Verdict};
use crate::{consumer, producer};

/// No further command is read while those that wait for their tasks have this many bytes.
const ROOM_BYTES: usize = 2 << 20;
/// What a command counts for at least.
const MIN_COMMAND_BYTES: usize = 512;
/// What an id or a property takes once it is decoded, from as few as two bytes.
const ELEMENT_BYTES: usize = 64;
const MAX_ELEMENTS: usize = 100_000;

/// A command's part of the connection's room, until it has been carried out.
pub(crate) type Ticket = OwnedSemaphorePermit;
/// It is closed when the connection ends.
pub(crate) type Orders<T> = UnboundedReceiver<(T, Ticket)>;

pub(crate) async fn serve(server: Arc<Server>, arrival: Arrival) -> Hangup {
    let (stopping, patience) = (arrival.stopping.clone(), server.entrance.gate.login_timeout);
    // On the heap, the state of a TLS handshake does not outlast it.
    let open = Box::pin(timeout(patience, login::open(&server, arrival)));
    let (peer, inbox, lease) = match stopping.run_until_cancelled(open).await {
        Some(Ok(Ok(opened))) => opened,
        Some(Ok(Err(why))) => return why,
        Some(Err(_)) => return Hangup::LoginTooSlow(patience),
        None => return Hangup::Stopping,
    };
    let (producers, consumers, tasks, counters) = Default::default();
    let (peer, room) = (Arc::new(peer), Arc::new(Semaphore::new(ROOM_BYTES)));
    let mut connection =
        Connection { peer, inbox, lease, room, producers, consumers, tasks, counters };
    let Err(why) = connection.run(&stopping).await;
    let Connection { peer, inbox, producers, consumers, mut tasks, .. } = connection;
    if !matches!(why, Hangup::Stopping) {
        peer.broken.cancel();
    }
    // Each task carries out what it has been given, such as the last acknowledgements, and ends.
    drop((inbox, producers, consumers));
    while tasks.join_next().await.is_some() {}
    why
}

struct Connection<'a> {
    peer: Arc<Peer>,
    inbox: Inbox<'a>,
    lease: Option<Lease>,
    room: Arc<Semaphore>,
    producers: Roll<producer::Order>,
    consumers: Roll<consumer::Order>,
    tasks: JoinSet<()>,
    counters: Vec<(&'static str, Counter)>,
}

/// The ways to the tasks of one kind, by the client's numbers for them.
struct Roll<T>(HashMap<u64, UnboundedSender<(T, Ticket)>>);

impl<T> Default for Roll<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Roll<T> {
    /// A task that had the number ends.
    fn add(&mut self, id: u64) -> Orders<T> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, way| !way.is_closed());
            self.0.reserve(self.0.len());
        }
        let (way, orders) = unbounded_channel();
        self.0.insert(id, way);
        orders
    }

    /// Returns the order if there is nobody to take it.
    fn hand(&self, id: u64, order: T, ticket: Ticket) -> Option<T> {
        match self.0.get(&id) {
            Some(way) => way.send((order, ticket)).err().map(|refused| refused.0.0),
            None => Some(order),
        }
    }
}

impl Connection<'_> {
    async fn run(&mut self, stopping: &CancellationToken) -> Result<Infallible, Hangup> {
        let (peer, mut is_heard, mut is_pinged) = (Arc::clone(&self.peer), false, false);
        let next_check = || Instant::now() + peer.server.keep_alive;
        let mut check = std::pin::pin!(sleep_until(next_check()));
        let mut stopped = std::pin::pin!(stopping.cancelled());
        let mut broken = std::pin::pin!(peer.broken.cancelled());
        loop {
            let lease_end = self.lease.as_ref().map(|lease| lease.due);
            tokio::select! {
                biased;
                () = &mut stopped => return Err(Hangup::Stopping),
                () = &mut broken => return Err(peer.fault.lock().take().unwrap_or(Hangup::Closed)),
                () = async { sleep_until(lease_end.expect("it is enabled")).await }, if lease_end.is_some() => {
                    self.lease.as_mut().expect("it has an end").challenge(&peer).await?;
                }
                frame = self.inbox.next() => {
                    is_heard = true;
                    self.handle(frame?).await?;
                }
                Some(_) = self.tasks.join_next() => {}
                () = &mut check => {
                    let is_silent = !std::mem::take(&mut is_heard);
                    if std::mem::replace(&mut is_pinged, is_silent) && is_silent {
                        return Err(Hangup::Unresponsive);
                    } else if is_silent {
                        peer.send(Reply::Ping(Empty {})).await;
                    }
                    check.as_mut().reset(next_check());
                }
            }
        }
    }

    async fn handle(&mut self, frame: Bytes) -> Result<(), Hangup> {
        let size = frame.len();
        let (request, rest) = wire::read_command(frame)?;
        self.count(request.name());
        self.route(request, rest, size).await?;
        if size > ROOM_BYTES {
            // So it counts against the broker's memory for requests until it has been carried out.
            drop(self.ticket(size, 0).await?);
        }
        self.inbox.charge_buffer();
        Ok(())
    }

    async fn route(&mut self, request: Request, rest: Bytes, size: usize) -> Result<(), Hangup> {
        use consumer::Order;
        let (id, elements, order) = match request {
            Request::Send(send) => {
                let (id, sent) = (send.producer_id, Sent::read(send, rest)?);
                let ticket = self.ticket(size, sent.property_count()).await?;
                // One that has been told to close sends it again once it has reconnected.
                self.producers.hand(id, producer::Order::Send(sent), ticket);
                return Ok(());
            }
            Request::Ack(ack) => (ack.consumer_id, ack.ids.len(), Order::Ack(ack)),
            Request::Flow(flow) => (flow.consumer_id, 0, Order::Flow(flow.permits)),
            Request::Redeliver(ask) => (ask.consumer_id, ask.ids.len(), Order::Redeliver(ask)),
            Request::Seek(seek) => (seek.consumer_id, 0, Order::Seek(seek)),
            Request::Unsubscribe(ask) => (ask.consumer_id, 0, Order::Unsubscribe(ask)),
            Request::LastMessageId(ask) => (ask.id, 0, Order::LastMessageId(ask.request_id)),
            Request::CloseConsumer(ask) => (ask.id, 0, Order::Close(ask.request_id)),
            other => {
                let ticket = self.ticket(size, 0).await?;
                // On the heap, what is rare does not make every command's state larger.
                return Box::pin(self.route_rare(other, ticket)).await;
            }
        };
        let ticket = self.ticket(size, elements).await?;
        if let Some(order) = self.consumers.hand(id, order, ticket) {
            order.turn_down(&self.peer).await;
        }
        Ok(())
    }

    async fn route_rare(&mut self, request: Request, ticket: Ticket) -> Result<(), Hangup> {
        let peer = Arc::clone(&self.peer);
        let verdict = |request_id, result: Result<(), Refusal>| {
            let (error, message) = peer.error_fields(result.as_ref().err());
            Verdict { request_id, error, message, schema_version: result.ok().map(|()| Vec::new()) }
        };
        while self.tasks.try_join_next().is_some() {}
        match request {
            Request::Ping(_) => peer.send(Reply::Pong(Empty {})).await,
            Request::Pong(_) => {}
            Request::Partitions(ask) => {
                self.spawn(ticket, async move { peer.send(peer.count_partitions(ask).await).await })
            }
            Request::Lookup(ask) => {
                self.spawn(ticket, async move { peer.send(peer.look_up(ask).await).await })
            }
            Request::Topics(ask) => self.spawn(ticket, async move {
                let _turn = peer.turn().await;
                peer.send(peer.list_topics(ask)).await;
            }),
            Request::Producer(ask) => {
                let orders = self.producers.add(ask.producer_id);
                self.tasks.spawn(producer::serve(peer, ask, ticket, orders));
            }
            Request::Subscribe(ask) => {
                let orders = self.consumers.add(ask.consumer_id);
                self.tasks.spawn(consumer::serve(peer, ask, ticket, orders));
            }
            Request::CloseProducer(ask) => {
                let close = producer::Order::Close(ask.request_id);
                if self.producers.hand(ask.id, close, ticket).is_some() {
                    peer.answer(ask.request_id, Ok(())).await;
                }
            }
            Request::GetSchema(ask) => {
                peer.send(Reply::NoSchema(verdict(ask.request_id, Err(Refusal::NoSchema)))).await;
            }
            Request::RegisterSchema(ask) => {
                let result = check_schema(ask.schema.as_ref());
                peer.send(Reply::SchemaVersion(verdict(ask.request_id, result))).await;
            }
            Request::ConsumerStats(ask) => {
                let refusal = Refusal::NotServed("a consumer's statistics; ask /admin/v2");
                peer.send(Reply::NoStats(verdict(ask.request_id, Err(refusal)))).await;
            }
            Request::NewTransaction(ask) | Request::ConnectToTransactions(ask) => {
                peer.answer(ask.request_id, Err(Refusal::NotServed("Pulsar's transactions"))).await;
            }
            Request::WatchTopics(ask) => {
                peer.answer(ask.request_id, Err(Refusal::NotServed("watches on topics"))).await;
            }
            Request::AuthResponse(ref answer)
                if let Some((lease, shown)) = self.lease.as_mut().zip(answer.response.as_ref()) =>
            {
                lease.renew(&peer, shown).await?;
            }
            other => {
                return Err(Hangup::Malformed(format!("it sent {} out of turn", other.name())));
            }
        }
        Ok(())
    }

    fn spawn(&mut self, ticket: Ticket, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async move {
            work.await;
            drop(ticket);
        });
    }

    /// Waits for room for a command of this size, with so many ids or properties.
    async fn ticket(&self, size: usize, elements: usize) -> Result<Ticket, Hangup> {
        if elements > MAX_ELEMENTS {
            let why = format!("a command has more than {MAX_ELEMENTS} ids or properties");
            return Err(Hangup::Malformed(why));
        }
        let bytes = (size + elements * ELEMENT_BYTES).clamp(MIN_COMMAND_BYTES, ROOM_BYTES);
        Ok(Arc::clone(&self.room)
            .acquire_many_owned(bytes as u32)
            .await
            .expect("it is never closed"))
    }

    fn count(&mut self, name: &'static str) {
        let known = self.counters.iter().position(|(it, _)| *it == name);
        let place = known.unwrap_or_else(|| {
            self.counters.push((name, self.peer.server.command_counter(name)));
            self.counters.len() - 1
        });
        self.counters[place].1.increment(1);
    }
}
