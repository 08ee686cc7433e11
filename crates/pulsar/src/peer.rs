//! One connection that has logged in, as its tasks share it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use klamm_engine::connections::Hangup;
use klamm_engine::{Client, Crowded, Engine};
use klamm_metadata::Namespace;
use klamm_metadata::settings::PULSAR_LISTENER;
use klamm_security::{Session, Writer};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use crate::refusal::Refusal;
use crate::server::Server;
use crate::wire::{self, Failure, Reply, Success};

/// So many large replies may be in memory at once, however many consumers share the connection.
const TURNS: usize = 4;
/// The longest name of a producer, a consumer or a subscription.
const MAX_NAME_BYTES: usize = 2048;

pub(crate) struct Peer {
    pub(crate) server: Arc<Server>,
    pub(crate) address: SocketAddr,
    /// As the client names itself and its version.
    software: String,
    home: Arc<Session>,
    /// The connection counts against the limits of each namespace that it has used.
    entered: Mutex<HashMap<Namespace, (Arc<Session>, Client)>>,
    socket: tokio::sync::Mutex<Writer>,
    turns: Semaphore,
    /// Nothing more is written once this is cancelled.
    pub(crate) broken: CancellationToken,
    pub(crate) fault: Mutex<Option<Hangup>>,
}

impl Peer {
    pub(crate) fn new(
        server: Arc<Server>,
        (socket, address): (Writer, SocketAddr),
        home: Session,
        software: String,
    ) -> Self {
        let (entered, broken, fault) = Default::default();
        let (home, socket, turns) = (home.into(), socket.into(), Semaphore::new(TURNS));
        Self { server, address, software, home, entered, socket, turns, broken, fault }
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.server.engine
    }

    /// The library beneath Python's and Node's clients too.
    pub(crate) fn is_cpp_client(&self) -> bool {
        self.software.starts_with("Pulsar-CPP")
    }

    pub(crate) fn enter_home(&self) -> Result<(), Crowded> {
        self.seat(Arc::clone(&self.home)).map(drop)
    }

    /// Every topic's name has its namespace, so one connection may use several.
    pub(crate) fn session_in(&self, namespace: &Namespace) -> Result<Arc<Session>, Refusal> {
        let mut entered = self.entered.lock();
        match entered.get(namespace) {
            Some((known, _)) if self.engine().rights(known).is_admitted() => Ok(Arc::clone(known)),
            _ => {
                entered.remove(namespace);
                drop(entered);
                Ok(self.seat(self.engine().enter(&self.home, namespace)?.into())?)
            }
        }
    }

    fn seat(&self, session: Arc<Session>) -> Result<Arc<Session>, Crowded> {
        let mut entered = self.entered.lock();
        if let Some((known, _)) = entered.get(session.namespace()) {
            return Ok(Arc::clone(known));
        }
        let client = self.engine().clients().admit(self.address.ip(), PULSAR_LISTENER);
        let (name, version) = self.software.split_once("-v").unwrap_or((&self.software, ""));
        client.runs(name, version);
        client.seat(&session, Some(self.engine().image().tenancy()))?;
        entered.insert(session.namespace().clone(), (Arc::clone(&session), client));
        Ok(session)
    }

    /// Take one before gathering a large reply, and keep it until that has been written.
    pub(crate) async fn turn(&self) -> SemaphorePermit<'_> {
        self.turns.acquire().await.expect("it is never closed")
    }

    /// Whole frames. A failure ends the connection, which its tasks learn from their channels.
    pub(crate) async fn write(&self, frames: &[u8]) {
        let write = async {
            let socket = self.socket.lock().await;
            if let Err(why) = self.engine().send(&socket, frames).await {
                self.fault.lock().get_or_insert(why);
                self.broken.cancel();
            }
        };
        self.broken.run_until_cancelled(write).await;
    }

    pub(crate) async fn send(&self, reply: impl Into<Reply>) {
        let mut frame = Vec::new();
        wire::put_command(&mut frame, reply);
        self.write(&frame).await;
    }

    pub(crate) async fn answer(&self, request_id: u64, result: Result<(), Refusal>) {
        match result {
            Ok(()) => self.send(Success { request_id }).await,
            Err(refusal) => self.send(self.failure(request_id, &refusal)).await,
        }
    }

    pub(crate) fn failure(&self, request_id: u64, refusal: &Refusal) -> Failure {
        let (code, message) = self.server.explain(refusal);
        Failure { request_id, error: code as i32, message }
    }

    /// For the replies that have optional fields for a failure.
    pub(crate) fn error_fields(&self, refusal: Option<&Refusal>) -> (Option<i32>, Option<String>) {
        refusal.map(|it| self.server.explain(it)).map(|(code, text)| (code as i32, text)).unzip()
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Refusal> {
    match name.len() {
        ..=MAX_NAME_BYTES => Ok(()),
        _ => Err(Refusal::Invalid(format!("A name can have at most {MAX_NAME_BYTES} bytes."))),
    }
}
