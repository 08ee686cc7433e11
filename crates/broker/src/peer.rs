//! One connection, and who is on it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use klamm_engine::{Client, Crowded, Pace, ShareSessions};
use klamm_protocol::Release;
use klamm_security::Session;
use parking_lot::Mutex;

use crate::connection::Refusals;
use crate::context::Server;
use crate::login::{Door, Sasl};

pub(crate) struct Peer {
    pub(crate) server: Arc<Server>,
    pub(crate) address: SocketAddr,
    /// The name of the listener that it arrived on.
    pub(crate) listener: Arc<str>,
    /// The Kafka release to whose versions that listener keeps.
    pub(crate) release: Option<Release>,
    pub(crate) door: Arc<Door>,
    pub(crate) sasl: Mutex<Sasl>,
    pub(crate) client: Client,
    pub(crate) refusals: Mutex<Refusals>,
    pub(crate) pace: Mutex<Pace>,
    pub(crate) share_sessions: ShareSessions,
    /// It has shown itself to be a node's, which no quota slows.
    pub(crate) replicates: AtomicBool,
    /// It has produced or fetched.
    pub(crate) has_had_turn: AtomicBool,
    /// `None` before the login.
    session: Mutex<Option<Arc<Session>>>,
}

impl Peer {
    pub(crate) fn new(
        server: &Arc<Server>,
        address: SocketAddr,
        listener: &Arc<str>,
        release: Option<Release>,
        door: &Arc<Door>,
    ) -> Self {
        Self {
            server: Arc::clone(server),
            address,
            listener: Arc::clone(listener),
            release,
            door: Arc::clone(door),
            sasl: Mutex::default(),
            client: server.engine.clients().admit(address.ip(), listener),
            refusals: Mutex::default(),
            pace: Mutex::default(),
            share_sessions: ShareSessions::default(),
            replicates: false.into(),
            has_had_turn: false.into(),
            session: Mutex::default(),
        }
    }

    pub(crate) fn session(&self) -> Option<Arc<Session>> {
        self.session.lock().clone()
    }

    /// Has the requests from now on made in this session, if its namespace has room.
    pub(crate) fn begin(&self, session: Session) -> Result<(), Crowded> {
        let image = self.server.engine.image();
        let limits = (!self.is_nodes(&session)).then(|| &**image.tenancy());
        self.client.seat(&session, limits)?;
        *self.session.lock() = Some(Arc::new(session));
        (*self.refusals.lock(), *self.pace.lock()) = Default::default();
        self.has_had_turn.store(false, Relaxed);
        Ok(())
    }

    /// Whether it is a node's, on the listener that brokers use among themselves, in a cluster.
    pub(crate) fn is_between_brokers(&self) -> bool {
        self.session().is_some_and(|session| self.is_nodes(&session))
    }

    fn is_nodes(&self, session: &Session) -> bool {
        let engine = &self.server.engine;
        *self.listener == *engine.settings().replication.listener
            && engine.image().brokers().len() > 1
            && engine.is_node(session)
    }

    /// For how long its quotas keep it from being read.
    pub(crate) fn muted_for(&self) -> Duration {
        self.pace.lock().muted_for()
    }
}
