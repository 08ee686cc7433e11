//! Keeps readers between requests, so that a client names only what changed (KIP-227).

use std::collections::HashMap;
use std::time::Duration;

use klamm_metadata::{Namespace, User};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::reader::Reader;

/// All sessions together follow at most this many partitions.
const MAX_WEIGHT: usize = 500_000;
/// What followers may have beyond that, so that consumers cannot crowd them out.
const FOLLOWER_SLOTS: usize = 1_000;
const FOLLOWER_WEIGHT: usize = 1_000_000;
/// A session that has been silent this long is dropped. Its client just starts another.
const MAX_IDLE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
pub enum SessionAsk {
    /// A full request, with no session after it. `closing` ends.
    Without {
        closing: i32,
    },
    /// A full request that starts a session if there is room. `closing` ends.
    Start {
        closing: i32,
    },
    Continue {
        id: i32,
        epoch: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionError {
    NotFound,
    WrongEpoch,
    /// The session names its topics by id and the request by name, or the other way round.
    WrongNaming,
}

pub(crate) struct Sessions {
    slots: usize,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    sessions: HashMap<i32, Session>,
    weight: usize,
}

/// Only it may use or end a session.
type Owner = (Namespace, User);

struct Session {
    owner: Owner,
    by_id: bool,
    next_epoch: i32,
    weight: usize,
    used: Instant,
    /// Away while a request uses it, and lost if that request is cancelled.
    reader: Option<Reader>,
}

/// The right to put a reader back.
#[derive(Clone, Copy)]
pub(super) struct Lease {
    id: i32,
    is_new: bool,
    is_follower: bool,
}

impl Sessions {
    pub(crate) fn new(slots: usize) -> Self {
        Self { slots, cache: Mutex::default() }
    }

    pub(super) fn take(
        &self,
        client: &klamm_security::Session,
        ask: SessionAsk,
        by_id: bool,
        is_follower: bool,
    ) -> Result<(Reader, Option<Lease>), SessionError> {
        let is_clients = |Session { owner: (namespace, user), .. }: &Session| {
            namespace == client.namespace() && user == client.user()
        };
        let mut cache = self.cache.lock();
        let closing = match ask {
            SessionAsk::Without { closing } | SessionAsk::Start { closing } => closing,
            SessionAsk::Continue { id, epoch } => {
                let session = cache.sessions.get_mut(&id).filter(|it| is_clients(it));
                let reader = session.ok_or(SessionError::NotFound)?.resume(epoch, by_id)?;
                return Ok((reader, Some(Lease { id, is_new: false, is_follower })));
            }
        };
        let is_own = cache.sessions.get(&closing).is_some_and(is_clients);
        let closed = is_own.then(|| cache.remove(closing));
        let slots = self.slots + if is_follower { FOLLOWER_SLOTS } else { 0 };
        let starts = matches!(ask, SessionAsk::Start { .. }) && cache.sessions.len() < slots;
        let owner = || (client.namespace().clone(), client.user().clone());
        let lease =
            starts.then(|| Lease { id: cache.insert(owner(), by_id), is_new: true, is_follower });
        drop((cache, closed));
        Ok((Reader::default(), lease))
    }

    /// Accounts for the reader's new size. An empty or oversized session ends here.
    pub(super) fn reserve(
        &self,
        lease: Lease,
        reader: &Reader,
    ) -> Result<Option<Lease>, SessionError> {
        let mut cache = self.cache.lock();
        let Some(session) = cache.sessions.get_mut(&lease.id) else { return Ok(None) };
        let before = std::mem::replace(&mut session.weight, reader.weight());
        cache.weight = cache.weight - before + reader.weight();
        let is_oversized = cache.weight
            > MAX_WEIGHT + if lease.is_follower { FOLLOWER_WEIGHT } else { 0 }
            && (lease.is_new || reader.weight() > before);
        if !is_oversized && !reader.is_empty() {
            return Ok(Some(lease));
        }
        cache.remove(lease.id);
        if is_oversized && !lease.is_new { Err(SessionError::NotFound) } else { Ok(None) }
    }

    /// Returns the session's id.
    pub(super) fn put_back(&self, lease: Lease, reader: Reader) -> i32 {
        if let Some(session) = self.cache.lock().sessions.get_mut(&lease.id) {
            (session.reader, session.used) = (Some(reader), Instant::now());
        }
        lease.id
    }

    pub(crate) fn drop_idle(&self) {
        let mut cache = self.cache.lock();
        let idle: Vec<_> = cache.sessions.extract_if(|_, s| s.used.elapsed() > MAX_IDLE).collect();
        cache.weight -= idle.iter().map(|(_, session)| session.weight).sum::<usize>();
        drop(cache);
    }
}

impl Cache {
    fn insert(&mut self, owner: Owner, by_id: bool) -> i32 {
        let mut ids = std::iter::repeat_with(|| fastrand::i32(1..));
        let id = ids.find(|id| !self.sessions.contains_key(id)).expect("the draws never end");
        let used = Instant::now();
        self.sessions
            .insert(id, Session { owner, by_id, next_epoch: 1, weight: 0, used, reader: None });
        id
    }

    fn remove(&mut self, id: i32) -> Option<Session> {
        self.sessions.remove(&id).inspect(|session| self.weight -= session.weight)
    }
}

impl Session {
    fn resume(&mut self, epoch: i32, by_id: bool) -> Result<Reader, SessionError> {
        if epoch == self.next_epoch && by_id != self.by_id {
            return Err(SessionError::WrongNaming);
        }
        let reader =
            self.reader.take_if(|_| epoch == self.next_epoch).ok_or(SessionError::WrongEpoch)?;
        (self.next_epoch, self.used) = (epoch.checked_add(1).unwrap_or(1), Instant::now());
        Ok(reader)
    }
}
