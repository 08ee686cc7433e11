//! One consumer or reader on one partition.
//!
//! It is sent as many messages as it has given permits for. When its subscriber ends, as after a seek
//! or a failover, it is told to close: it then drops what it has queued, and subscribes again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use klamm_engine::{Acceptance, Appetite, Pace, Start, Subscriber, SubscriberAsk};
use klamm_metadata::settings::SubscriptionType;
use klamm_metadata::{Operation, QuotaKind};
use klamm_protocol::Offset;
use klamm_security::Session;
use parking_lot::Mutex;
use tokio::sync::mpsc::error::TryRecvError;

use crate::Ledger;
use crate::connection::{Orders, Ticket};
use crate::peer::{Peer, check_name};
use crate::records::put_message;
use crate::refusal::{Refusal, check_schema};
use crate::server::Attachment;
use crate::wire::{
    Ack, AckResponse, ActiveChange, Delivered, LastMessage, MessageId, Redeliver, Reply, Seek,
    Subscribe, Target, Unsubscribe,
};

/// In the order of Pulsar's numbers for them.
const TYPES: [SubscriptionType; 4] = [
    SubscriptionType::Exclusive,
    SubscriptionType::Shared,
    SubscriptionType::Failover,
    SubscriptionType::KeyShared,
];
/// The most that is written at a time, unless one record is larger.
const WRITE_BYTES: usize = 512 << 10;
const WRITE_RECORDS: usize = 4096;
/// About what a message takes beside its record.
const FRAMING_BYTES: usize = 64;

pub(crate) enum Order {
    Flow(u32),
    Ack(Ack),
    Redeliver(Redeliver),
    Seek(Seek),
    Unsubscribe(Unsubscribe),
    /// These have the request's id.
    LastMessageId(u64),
    Close(u64),
}

/// Why a consumer ends.
enum End {
    /// The connection has.
    Gone,
    /// The client has asked for it with this request.
    Closed(u64),
    /// The client is to subscribe again. It may wait for the answer to a seek.
    Dismissed(Option<u64>),
}

struct Consumer<'a> {
    peer: &'a Arc<Peer>,
    session: Arc<Session>,
    subscriber: Subscriber,
    id: u64,
    name: String,
    /// As message ids have them.
    ledger: Ledger,
    partition: Option<i32>,
    /// Only a failover consumer is told of it.
    told_active: Option<Option<bool>>,
    /// Clients acknowledge nothing on a non-persistent topic.
    is_unacknowledged: bool,
    permits: usize,
    /// A client drops the messages that were sent before its last request for all of them again.
    epoch: Option<u64>,
    pace: &'a Mutex<Pace>,
    /// The answers to acknowledgements, once those are stored.
    confirmations: FuturesOrdered<BoxFuture<'static, AckResponse>>,
    _attachment: Attachment<'a>,
}

pub(crate) async fn serve(
    peer: Arc<Peer>,
    ask: Subscribe,
    ticket: Ticket,
    mut orders: Orders<Order>,
) {
    let (id, request_id, pace) = (ask.consumer_id, ask.request_id, Mutex::default());
    match Box::pin(Consumer::open(&peer, ask, &pace)).await {
        Ok(mut consumer) => {
            peer.answer(request_id, Ok(())).await;
            drop(ticket);
            let Err(end) = Pace::timing(&pace, consumer.run(&mut orders)).await;
            let mut confirmations = consumer.end();
            while let Some(answer) = confirmations.next().await {
                peer.send(answer).await;
            }
            // Its number may have passed to a successor, which is not the one to close.
            if matches!(end, End::Dismissed(_)) && !orders.is_closed() {
                peer.send(Reply::CloseConsumer(Target {
                    id,
                    request_id: crate::login::NO_REQUEST,
                }))
                .await;
            }
            if let End::Closed(request_id) | End::Dismissed(Some(request_id)) = end {
                peer.answer(request_id, Ok(())).await;
            }
        }
        Err(refusal) => peer.answer(request_id, Err(refusal)).await,
    }
    orders.close();
    while let Ok((order, _)) = orders.try_recv() {
        order.turn_down(&peer).await;
    }
}

impl Order {
    /// Answers it for a consumer that is not there.
    pub(crate) async fn turn_down(self, peer: &Peer) {
        match self {
            Self::Flow(_) | Self::Redeliver(_) | Self::Ack(Ack { request_id: None, .. }) => {}
            Self::Ack(Ack { consumer_id, request_id: Some(request_id), .. }) => {
                let (error, message) = peer.error_fields(Some(&Refusal::NoConsumer));
                peer.send(AckResponse { consumer_id, error, message, request_id }).await;
            }
            Self::Close(request_id) => peer.answer(request_id, Ok(())).await,
            Self::Seek(Seek { request_id, .. })
            | Self::Unsubscribe(Unsubscribe { request_id, .. })
            | Self::LastMessageId(request_id) => {
                peer.answer(request_id, Err(Refusal::NoConsumer)).await;
            }
        }
    }
}

impl Subscribe {
    fn check(&self) -> Result<SubscriptionType, Refusal> {
        check_schema(self.schema.as_ref())?;
        check_name(&self.name).and(check_name(&self.subscription))?;
        Err(Refusal::NotServed(match TYPES.get(self.kind as usize) {
            _ if self.priority_level != 0 => "priority levels of consumers",
            _ if self.property.is_some() => "a subscription's properties",
            _ if self.replicates_state => "replicated subscriptions",
            _ if self.key_sharing.as_ref().is_some_and(|it| it.is_sticky) => "sticky hash ranges",
            Some(kind) => return Ok(*kind),
            None => "this type of subscription",
        }))
    }

    fn start(&self, ledger: Ledger) -> Result<Start, Refusal> {
        Ok(match &self.start {
            _ if self.rollback_seconds > 0 => {
                Start::ago(Duration::from_secs(self.rollback_seconds))
            }
            Some(id) => ledger.start(id)?,
            None if self.starts_at_earliest => Start::Earliest,
            None => Start::Latest,
        })
    }
}

impl<'a> Consumer<'a> {
    async fn open(
        peer: &'a Arc<Peer>,
        ask: Subscribe,
        pace: &'a Mutex<Pace>,
    ) -> Result<Self, Refusal> {
        let (kind, server) = (ask.check()?, &*peer.server);
        let may_create = ask.may_create != Some(false);
        let (session, place) = peer.place(&ask.topic, Operation::Read, may_create).await?;
        let ledger = Ledger::of(&place.topic);
        let start = ask.start(ledger)?;
        let _attachment = server.attach(session.namespace(), &server.consumers)?;
        let wanted = SubscriberAsk {
            subscription: &ask.subscription,
            kind,
            is_durable: ask.is_durable != Some(false),
            start,
            name: &ask.name,
            address: peer.address,
        };
        let subscriber = peer.engine().subscribe(&session, place.partition(), wanted).await?;
        // A seek does not name a message inside a producer's batch, but a reader that returns does.
        let is_inside = ask.start.as_ref().is_some_and(|id| id.batch_index > Some(0));
        if let Start::At(offset) = start
            && let Some(before) = Offset::new(offset.get() - 1).filter(|_| is_inside)
            && (kind, ask.is_durable) == (SubscriptionType::Exclusive, Some(false))
        {
            subscriber.accept(Acceptance::Through(before))?;
        }
        pace.lock().follow(peer.engine(), &session, &ask.name);
        Ok(Self {
            peer,
            session,
            subscriber,
            id: ask.consumer_id,
            name: ask.name,
            ledger,
            partition: place.index,
            is_unacknowledged: place.topic.is_in_memory(),
            told_active: (kind == SubscriptionType::Failover).then_some(None),
            permits: 0,
            epoch: ask.epoch,
            pace,
            confirmations: FuturesOrdered::new(),
            _attachment,
        })
    }

    async fn run(&mut self, orders: &mut Orders<Order>) -> Result<std::convert::Infallible, End> {
        let first_wait = self.pace.lock().first_wait(QuotaKind::Consume);
        if !first_wait.is_zero() {
            tokio::time::sleep(first_wait).await;
        }
        loop {
            match orders.try_recv() {
                Ok((order, ticket)) => {
                    self.obey(order, ticket).await?;
                    continue;
                }
                Err(TryRecvError::Disconnected) => return Err(End::Gone),
                Err(TryRecvError::Empty) => {}
            }
            while let Some(Some(answer)) = self.confirmations.next().now_or_never() {
                self.peer.send(answer).await;
            }
            let pause = self.pace.lock().muted_for();
            if self.deliver(pause.is_zero()).await? {
                continue;
            }
            tokio::select! {
                order = orders.recv() => {
                    let (order, ticket) = order.ok_or(End::Gone)?;
                    self.obey(order, ticket).await?;
                }
                Some(answer) = self.confirmations.next() => self.peer.send(answer).await,
                () = self.subscriber.woken() => {}
                () = async { tokio::time::sleep(pause).await }, if !pause.is_zero() => {}
            }
        }
    }

    /// Gives back what it holds, and leaves what has yet to be answered.
    fn end(self) -> FuturesOrdered<BoxFuture<'static, AckResponse>> {
        self.confirmations
    }

    /// Whether there was anything.
    async fn deliver(&mut self, is_allowed: bool) -> Result<bool, End> {
        let max_records = if is_allowed { self.permits.min(WRITE_RECORDS) } else { 0 };
        let _turn = if max_records > 0 { Some(self.peer.turn().await) } else { None };
        self.pace.lock().follow(self.peer.engine(), &self.session, &self.name);
        let burst = self.pace.lock().burst(QuotaKind::Consume).unwrap_or(WRITE_BYTES);
        let appetite =
            Appetite { max_records, max_bytes: burst.clamp(1, WRITE_BYTES), is_strict: true };
        let taking = self.subscriber.take(appetite).await.or(Err(End::Dismissed(None)))?;
        let (is_active, count) = (taking.is_active, taking.records().len());
        if self.told_active.as_mut().is_some_and(|told| told.replace(is_active) != Some(is_active))
        {
            self.peer.send(ActiveChange { consumer_id: self.id, is_active }).await;
        }
        if count > 0 {
            let mut frames = Vec::with_capacity(taking.bytes + count * FRAMING_BYTES);
            for (record, batch, failures) in taking.records() {
                let command = Delivered {
                    consumer_id: self.id,
                    id: Some(self.ledger.id(record.offset.get(), self.partition)),
                    redeliveries: failures.into(),
                    epoch: self.epoch,
                };
                put_message(&mut frames, command, &record, batch);
            }
            if self.is_unacknowledged {
                let offsets: Vec<_> = taking.records().map(|(record, ..)| record.offset).collect();
                self.subscriber.accept(Acceptance::Each(&offsets)).or(Err(End::Dismissed(None)))?;
            }
            drop(taking);
            self.permits -= count;
            self.pace.lock().spend_bytes(QuotaKind::Consume, frames.len());
            self.peer.write(&frames).await;
        }
        Ok(count > 0)
    }

    async fn obey(&mut self, order: Order, ticket: Ticket) -> Result<(), End> {
        match order {
            Order::Flow(more) => self.permits = self.permits.saturating_add(more as usize),
            Order::Ack(ack) => self.acknowledge(&ack, ticket),
            Order::Redeliver(Redeliver { ids, epoch, .. }) => {
                self.epoch = self.epoch.max(epoch);
                let some = (!ids.is_empty()).then(|| self.ledger.offsets(&ids));
                self.subscriber.release(some.as_deref()).or(Err(End::Dismissed(None)))?;
            }
            rare => return Box::pin(self.obey_request(rare)).await,
        }
        Ok(())
    }

    async fn obey_request(&mut self, order: Order) -> Result<(), End> {
        let (request_id, outcome) = match order {
            Order::Seek(Seek { request_id, id, time_ms, .. }) => {
                let sought = self.seek(id, time_ms).await;
                (request_id, sought.map(|()| End::Dismissed(Some(request_id))))
            }
            Order::Unsubscribe(Unsubscribe { request_id, is_forced, .. }) => {
                let done = self.subscriber.unsubscribe(is_forced).await;
                (request_id, done.map(|()| End::Closed(request_id)).map_err(Refusal::from))
            }
            Order::LastMessageId(request_id) => match self.subscriber.position().await {
                Ok((last, start)) => {
                    let id = |entry| Some(self.ledger.id(entry, self.partition));
                    let (last, passed) = (id(Offset::or_minus_one(last)), id(start.get() - 1));
                    self.peer.send(LastMessage { last, request_id, passed }).await;
                    return Ok(());
                }
                Err(error) => (request_id, Err(error.into())),
            },
            Order::Close(request_id) => {
                // So that what it has acknowledged does not come again. If that fails, it may.
                if let Ok(confirmation) = self.subscriber.accept(Acceptance::Each(&[])) {
                    let _ = confirmation.stored().await;
                }
                (request_id, Ok(End::Closed(request_id)))
            }
            Order::Flow(_) | Order::Ack(_) | Order::Redeliver(_) => return Ok(()),
        };
        match outcome {
            Ok(end) => Err(end),
            Err(refusal) => {
                self.peer.answer(request_id, Err(refusal)).await;
                Ok(())
            }
        }
    }

    async fn seek(&mut self, id: Option<MessageId>, time_ms: Option<i64>) -> Result<(), Refusal> {
        let start = match (id, time_ms) {
            (Some(id), _) => self.ledger.start(&id)?,
            (None, Some(time_ms)) => Start::Time(time_ms),
            (None, None) => return Err(Refusal::Invalid("A seek needs an id or a time.".into())),
        };
        Ok(self.subscriber.seek(start).await?)
    }

    /// If it fails for want of a leader or a right, the next delivery does too, and ends the consumer.
    fn acknowledge(&mut self, ack: &Ack, ticket: Ticket) {
        let offsets = self.ledger.offsets(&ack.ids);
        let accepted = match offsets.iter().max() {
            _ if ack.transaction.is_some() => Err(Refusal::NotServed("Pulsar's transactions")),
            Some(&last) if ack.is_cumulative => {
                self.subscriber.accept(Acceptance::Through(last)).map_err(Refusal::from)
            }
            _ => self.subscriber.accept(Acceptance::Each(&offsets)).map_err(Refusal::from),
        };
        let Some(request_id) = ack.request_id else { return };
        let (peer, consumer_id) = (Arc::clone(self.peer), self.id);
        self.confirmations.push_back(Box::pin(async move {
            let stored = async { Ok::<_, Refusal>(accepted?.stored().await?) };
            let (error, message) = peer.error_fields(stored.await.as_ref().err());
            drop(ticket);
            AckResponse { consumer_id, error, message, request_id }
        }));
    }
}
