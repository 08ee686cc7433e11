//! Connections to other nodes. A name is resolved anew for each.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use klamm_metadata::ClusterFormat;
use klamm_metadata::settings::Contact;
use klamm_security::Dialer;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::admission::enter;
use crate::stored::{Member, Peer};
use crate::wire::{Connection, Envelope, Reply, Request};

/// An older connection may have been lost to a partition without a sign.
pub(crate) const MAX_IDLE: Duration = Duration::from_secs(5);
const MAX_IDLE_PER_NODE: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
const COMPLAINT_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Route {
    Address(String),
    /// A connection that the member has offered.
    Back(Member),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    NotSent,
    /// The request may have taken effect.
    NoReply,
}

pub(crate) struct Lines {
    pub(crate) contacts: Vec<Contact>,
    /// The cluster that this node belongs to, or is about to. Empty until that is known.
    pub(crate) cluster: Mutex<String>,
    /// What members have told the leader of themselves. Raft keeps what it knew when it began to lead.
    pub(crate) announced: Mutex<HashMap<Member, Peer>>,
    /// When each address last refused a connection, unless it has taken one since.
    refusals: Mutex<HashMap<String, Instant>>,
    idle: Mutex<HashMap<Route, Vec<(Connection, Instant)>>>,
    dialer: Dialer,
    newest: ClusterFormat,
    /// When a failure of TLS or of a login was last logged.
    complained: Mutex<Option<Instant>>,
}

impl Lines {
    pub(crate) fn new(contacts: Vec<Contact>, dialer: Dialer, newest: ClusterFormat) -> Self {
        Self {
            contacts,
            cluster: Mutex::default(),
            announced: Mutex::default(),
            refusals: Mutex::default(),
            idle: Mutex::default(),
            dialer,
            newest,
            complained: Mutex::default(),
        }
    }

    /// The settings outrank the log, so that a whole cluster can be given new addresses.
    pub(crate) fn address(&self, member: Member, peer: &Peer) -> Option<String> {
        let listed = self.contacts.iter().find(|contact| contact.id == Some(member.node));
        let stored = peer.endpoint.as_ref()?;
        Some(listed.map_or_else(|| stored.address(), |contact| contact.address.to_string()))
    }

    pub(crate) fn route(&self, member: Member, known: &Peer) -> Route {
        let announced = self.announced.lock();
        self.address(member, announced.get(&member).unwrap_or(known))
            .map_or(Route::Back(member), Route::Address)
    }

    pub(crate) fn envelope(&self, request: Request) -> Envelope {
        Envelope { cluster: self.cluster.lock().clone(), request }
    }

    /// It waits for the reply for as long as the caller does.
    pub(crate) async fn call(
        self: &Arc<Self>,
        route: &Route,
        request: Request,
    ) -> Result<Reply, Failure> {
        let mut connection = match (self.take(route), route) {
            (Some(idle), _) => idle,
            (None, Route::Address(address)) => self.dial(address).await?,
            (None, Route::Back(_)) => return Err(Failure::NotSent),
        };
        connection.send(&self.envelope(request)).await.or(Err(Failure::NotSent))?;
        let reply = connection.receive().await.or(Err(Failure::NoReply))?;
        self.keep(route.clone(), connection);
        Ok(reply)
    }

    /// TLS and a login may take longer than a caller waits. The connection is then kept for the next.
    pub(crate) async fn dial(self: &Arc<Self>, address: &str) -> Result<Connection, Failure> {
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
        match &connected {
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {
                self.refusals.lock().insert(address.to_owned(), Instant::now())
            }
            _ => self.refusals.lock().remove(address),
        };
        let tcp = connected.ok().and_then(Result::ok).ok_or(Failure::NotSent)?;
        let (lines, address, (done, entered)) =
            (Arc::clone(self), address.to_owned(), oneshot::channel());
        tokio::spawn(async move {
            match timeout(LOGIN_TIMEOUT, enter(&lines.dialer, lines.newest, &address, tcp)).await {
                Ok(Ok(connection)) => {
                    if let Err(unwanted) = done.send(connection) {
                        lines.keep(Route::Address(address), unwanted);
                    }
                }
                Ok(Err(error)) => lines.complain(&address, &error),
                Err(_) => {}
            }
        });
        timeout(CONNECT_TIMEOUT, entered).await.ok().and_then(Result::ok).ok_or(Failure::NotSent)
    }

    /// Logs what will not pass by itself, but not each of the many attempts.
    fn complain(&self, address: &str, error: &std::io::Error) {
        let mut last = self.complained.lock();
        if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData)
            && last.is_none_or(|last| last.elapsed() > COMPLAINT_PAUSE)
        {
            *last = Some(Instant::now());
            tracing::warn!(%address, "cannot log in to a controller listener: {error}");
        }
    }

    /// Whether its machine has just said that nothing listens there.
    pub(crate) fn is_refused(&self, address: &str) -> bool {
        self.refusals.lock().get(address).is_some_and(|time| time.elapsed() < CONNECT_TIMEOUT)
    }

    pub(crate) fn keep(&self, route: Route, connection: Connection) {
        let mut all = self.idle.lock();
        if !all.contains_key(&route) {
            all.retain(|_, idle| idle.iter().any(|(_, since)| since.elapsed() < MAX_IDLE));
        }
        let idle = all.entry(route).or_default();
        if idle.len() == MAX_IDLE_PER_NODE {
            idle.remove(0);
        }
        idle.push((connection, Instant::now()));
    }

    fn take(&self, route: &Route) -> Option<Connection> {
        let mut all = self.idle.lock();
        let idle = all.get_mut(route)?;
        let is_usable =
            |(it, since): &(Connection, Instant)| since.elapsed() < MAX_IDLE && it.is_open();
        std::iter::from_fn(|| idle.pop()).find(is_usable).map(|(connection, _)| connection)
    }
}
