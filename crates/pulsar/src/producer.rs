//! One producer on one partition.
//!
//! Messages are appended and answered in order, and those that wait together share a batch. One that
//! can never be stored fails by itself. After any other failure nothing more is appended: the producer
//! is told to close, looks the topic up again, and sends all that is unanswered once more.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use klamm_engine::{AppendError, Pace, Partition, PartitionError, TopicKey, Written};
use klamm_metadata::{Operation, QuotaKind};
use klamm_protocol::PartitionId;
use klamm_protocol::batch::Publisher;
use klamm_security::Session;
use parking_lot::Mutex;

use crate::Ledger;
use crate::connection::{Orders, Ticket};
use crate::peer::{Peer, check_name};
use crate::records::{Sent, draft};
use crate::refusal::{Code, Refusal, check_schema};
use crate::server::{Attachment, HeldName};
use crate::wire::{self, ProducerSuccess, Reply, SendError, SendReceipt, Target};

/// Messages that wait together share a batch up to this size.
const RUN_BYTES: usize = 512 << 10;
/// Nothing more is appended while this many batches wait to be committed.
const MAX_PENDING: usize = 256;
/// Below a client's usual timeout for a send.
const COMMIT_PATIENCE: Duration = Duration::from_secs(20);

#[expect(clippy::large_enum_variant, reason = "nearly every order is a send")]
pub(crate) enum Order {
    Send(Sent),
    /// With the request's id.
    Close(u64),
}

/// The answers to some sends, once they are due.
type Pending = BoxFuture<'static, Result<Vec<u8>, Refusal>>;

struct Producer<'a> {
    peer: &'a Arc<Peer>,
    session: Arc<Session>,
    partition: PartitionId,
    ledger: Ledger,
    name: Arc<str>,
    pace: &'a Mutex<Pace>,
    pending: VecDeque<Pending>,
    /// An order that has been taken, and did not fit into the last batch.
    next: Option<(Order, Ticket)>,
    held: HeldName<'a>,
    _attachment: Attachment<'a>,
}

pub(crate) async fn serve(
    peer: Arc<Peer>,
    ask: wire::Producer,
    ticket: Ticket,
    mut orders: Orders<Order>,
) {
    let (id, request_id, pace) = (ask.producer_id, ask.request_id, Mutex::default());
    let mut last = None;
    match Box::pin(Producer::open(&peer, ask, &pace)).await {
        Ok((mut producer, success)) => {
            peer.send(success).await;
            drop(ticket);
            let outcome = Pace::timing(&pace, producer.run(&mut orders)).await;
            last = producer.next.take().map(|(order, _)| order);
            let is_closing = matches!(last, Some(Order::Close(_)));
            let mut pending = producer.end();
            let is_answered = answer_all(&peer, &mut pending).await.is_ok();
            if let Err(Refusal::Partition(PartitionError::Disk(cause))) = &outcome {
                peer.engine().disk_failed(cause);
            }
            // Its number may have passed to a successor, which is not the one to close.
            if !is_closing && !orders.is_closed() && (outcome.is_err() || !is_answered) {
                peer.send(Reply::CloseProducer(Target {
                    id,
                    request_id: crate::login::NO_REQUEST,
                }))
                .await;
            }
        }
        Err(refusal) => peer.answer(request_id, Err(refusal)).await,
    }
    orders.close();
    let unheard = std::iter::from_fn(|| orders.try_recv().ok()).map(|(order, _)| order);
    for order in last.into_iter().chain(unheard) {
        if let Order::Close(request_id) = order {
            peer.answer(request_id, Ok(())).await;
        }
    }
}

impl<'a> Producer<'a> {
    async fn open(
        peer: &'a Arc<Peer>,
        ask: wire::Producer,
        pace: &'a Mutex<Pace>,
    ) -> Result<(Self, ProducerSuccess), Refusal> {
        if ask.is_encrypted {
            return Err(Refusal::NotServed("end-to-end encryption"));
        } else if ask.access_mode != 0 {
            return Err(Refusal::NotServed("a producer's exclusive access"));
        }
        check_schema(ask.schema.as_ref())?;
        check_name(&ask.name).and(check_name(&ask.initial_subscription))?;
        let (server, engine) = (&*peer.server, peer.engine());
        let (session, place) = peer.place(&ask.topic, Operation::Write, true).await?;
        let (partition, is_made_up) = (place.partition(), ask.has_own_name == Some(false));
        let name: Arc<str> = match &*ask.name {
            "" => format!("klamm-{:032x}", fastrand::u128(..)).into(),
            given => given.into(),
        };
        let _attachment = server.attach(session.namespace(), &server.producers)?;
        let holder = (peer.address, ask.producer_id);
        let held = server.hold_name((partition, Arc::clone(&name)), holder, is_made_up)?;
        let (ledger, pending) = (Ledger::of(&place.topic), VecDeque::new());
        let producer = Self {
            peer,
            session,
            partition,
            ledger,
            name,
            pace,
            pending,
            next: None,
            held,
            _attachment,
        };
        let target = producer.target()?;
        engine.check_takes_records(&target)?;
        if !ask.initial_subscription.is_empty() {
            engine
                .open_subscription(&producer.session, partition, &ask.initial_subscription)
                .await?;
        }
        let last = engine.last_sequence(target, Publisher::named(&producer.name));
        let last = tokio::time::timeout(COMMIT_PATIENCE, last).await;
        let success = ProducerSuccess {
            request_id: ask.request_id,
            name: producer.name.to_string(),
            last_sequence_id: last.or(Err(PartitionError::TimedOut))??.map_or(-1, u64::cast_signed),
            schema_version: Vec::new(),
        };
        pace.lock().follow(engine, &producer.session, &producer.name);
        Ok((producer, success))
    }

    /// Ends with the connection, with a request to close as the next order, or with a failure.
    async fn run(&mut self, orders: &mut Orders<Order>) -> Result<(), Refusal> {
        let mut pause = self.pace.lock().first_wait(QuotaKind::Produce);
        loop {
            let take = async {
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
                if self.next.is_some() { self.next.take() } else { orders.recv().await }
            };
            let has_room = self.pending.len() < MAX_PENDING;
            tokio::select! {
                biased;
                answers = oldest(&mut self.pending) => answer_ready(self.peer, &mut self.pending, answers).await?,
                () = self.held.replaced.cancelled() => return Err(Refusal::NameTaken),
                order = take, if has_room => match order {
                    Some((Order::Send(first), ticket)) => self.append_waiting(first, ticket, orders).await?,
                    last => {
                        self.next = last;
                        return Ok(());
                    }
                },
            }
            pause = self.pace.lock().muted_for();
        }
    }

    /// Gives up its name, and leaves what has yet to be answered.
    fn end(self) -> VecDeque<Pending> {
        self.pending
    }

    /// Appends a send with those that wait behind it.
    async fn append_waiting(
        &mut self,
        first: Sent,
        mut ticket: Ticket,
        orders: &mut Orders<Order>,
    ) -> Result<(), Refusal> {
        self.pace.lock().follow(self.peer.engine(), &self.session, &self.name);
        let limit = self.pace.lock().burst(QuotaKind::Produce).unwrap_or(RUN_BYTES).min(RUN_BYTES);
        let (mut bytes, mut run) = (first.plain_bytes(), vec![first]);
        self.next = loop {
            match orders.try_recv().ok() {
                Some((Order::Send(sent), more))
                    if bytes + sent.plain_bytes() <= limit && sent.follows(&run[run.len() - 1]) =>
                {
                    bytes += sent.plain_bytes();
                    run.push(sent);
                    ticket.merge(more);
                }
                other => break other,
            }
        };
        self.pace.lock().spend_bytes(QuotaKind::Produce, run.iter().map(|it| it.size).sum());
        let run = Arc::<[Sent]>::from(run);
        if run.len() > 1 {
            match self.append(&run, 0..run.len(), None).await {
                // Each is tried by itself, to find the one that it is about.
                Err(refusal) if refusal.is_final() || repeated(&refusal).is_some() => {}
                outcome => return outcome,
            }
        }
        for at in 0..run.len() {
            self.append_alone(&run, at).await?;
        }
        Ok(())
    }

    async fn append_alone(&mut self, run: &Arc<[Sent]>, at: usize) -> Result<(), Refusal> {
        let mut known = None;
        loop {
            match self.append(run, at..at + 1, known).await {
                Err(refusal) if let Some(last) = repeated(&refusal) => known = Some(last),
                Err(refusal) if refusal.is_final() => {
                    let mut answer = Vec::new();
                    wire::put_command(&mut answer, self.send_error(&run[at], &refusal));
                    self.pending.push_back(std::future::ready(Ok(answer)).boxed());
                    return Ok(());
                }
                outcome => return outcome,
            }
        }
    }

    /// Leaves out the messages up to the sequence id that is `known`.
    async fn append(
        &mut self,
        run: &Arc<[Sent]>,
        some: std::ops::Range<usize>,
        known: Option<u64>,
    ) -> Result<(), Refusal> {
        let (engine, target) = (Arc::clone(self.peer.engine()), self.target()?);
        let publisher =
            target.settings().deduplicates.then(|| (Publisher::named(&self.name), known));
        let (shared, part) = (Arc::clone(run), some.clone());
        let max_bytes = engine.settings().max_decompressed_batch_bytes;
        let written =
            engine.append_draft(target, move || draft(&shared[part], publisher, max_bytes)).await?;
        let answers = receipts(&run[some], self.ledger, known.is_none().then_some(&written));
        self.pending.push_back(Box::pin(async move {
            let committed = tokio::time::timeout(COMMIT_PATIENCE, written.committed()).await;
            let mut results =
                [committed.unwrap_or(Err(PartitionError::TimedOut)).map(|()| written)];
            engine.join_trees(&mut results).await;
            let [result] = results;
            Ok(result.map(|_| answers)?)
        }));
        Ok(())
    }

    fn target(&self) -> Result<Partition, PartitionError> {
        let key = TopicKey::Id(Some(self.partition.topic));
        let topic = self.peer.engine().authorized_topic(&self.session, Operation::Write, &key)?;
        topic.partition(self.partition.index)?.with_enough_in_sync()
    }

    /// Each client has one code that fails a message and keeps the connection. Java knows a batch by
    /// its last sequence id, and C++ by the one that it sent first.
    fn send_error(&self, sent: &Sent, refusal: &Refusal) -> SendError {
        let send = &sent.command;
        let (code, sequence_id) = match self.peer.is_cpp_client() {
            true => (Code::Checksum, send.sequence_id),
            false => (Code::NotAllowed, sent.highest()),
        };
        let (_, message) = self.peer.server.explain(refusal);
        SendError { producer_id: send.producer_id, sequence_id, error: code as i32, message }
    }
}

fn repeated(refusal: &Refusal) -> Option<u64> {
    match refusal {
        Refusal::Partition(PartitionError::Append(AppendError::Repeated { last })) => Some(*last),
        _ => None,
    }
}

/// Sends that held duplicates have no `place`.
fn receipts(run: &[Sent], ledger: Ledger, place: Option<&Written>) -> Vec<u8> {
    let (mut out, mut next) = (Vec::new(), place.map(Written::base_offset));
    for sent in run {
        let wire::Send { producer_id, sequence_id, highest_sequence_id, .. } = sent.command;
        let id = Some(next.map_or_else(|| Ledger(-1).id(-1, None), |it| ledger.id(it.get(), None)));
        wire::put_command(
            &mut out,
            SendReceipt { producer_id, sequence_id, id, highest_sequence_id },
        );
        next = next.map(|offset| offset + sent.count());
    }
    out
}

/// Waits for the oldest answers, which stay in the queue; for ever if there are none.
async fn oldest(pending: &mut VecDeque<Pending>) -> Result<Vec<u8>, Refusal> {
    match pending.front_mut() {
        Some(answers) => answers.await,
        None => std::future::pending().await,
    }
}

/// Writes the oldest answers, with all after them that are ready too. None follows a failure.
async fn answer_ready(
    peer: &Peer,
    pending: &mut VecDeque<Pending>,
    first: Result<Vec<u8>, Refusal>,
) -> Result<(), Refusal> {
    let (mut frames, mut next) = (Vec::new(), Some(first));
    while let Some(Ok(answers)) = &next {
        pending.pop_front();
        frames.extend_from_slice(answers);
        next = oldest(pending).now_or_never();
    }
    peer.write(&frames).await;
    next.map_or(Ok(()), |failed| failed.map(drop).inspect_err(|_| pending.clear()))
}

async fn answer_all(peer: &Peer, pending: &mut VecDeque<Pending>) -> Result<(), Refusal> {
    while !pending.is_empty() {
        let Some(first) = peer.broken.run_until_cancelled(oldest(pending)).await else { break };
        answer_ready(peer, pending, first).await?;
    }
    Ok(())
}
