//! A node's side of its dealings with the leader: finding it, and heartbeats.
//!
//! Each answered heartbeat is a lease. It is longer than a session, so that the election of a new
//! controller interrupts nobody. No committed record depends on it: it only sends clients away from
//! a broker that has been cut off. Between the session's end and the lease's, the broker is *in doubt*.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use klamm_metadata::ClusterFormat;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::StartError;
use crate::lines::{Failure, Route};
use crate::node::Node;
use crate::wire::{LeaderCall, Reply, Request};

/// A node whose image stays behind the leader's for this many sessions gives up its partitions.
const STALE_SESSIONS: u32 = 5;
const FOR_EVER: u64 = u64::MAX;

pub(crate) struct Presence {
    origin: Instant,
    /// In microseconds from `origin`.
    lease_end: AtomicU64,
    session_end: AtomicU64,
    /// Told after each heartbeat.
    pub(crate) beat: Notify,
    pub(crate) in_touch: watch::Sender<bool>,
    pub(crate) standing: watch::Sender<Standing>,
    pub(crate) broker_epoch: Mutex<Option<i64>>,
    /// Calls for a heartbeat at once.
    pub(crate) nudge: Notify,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Unknown,
    IdInUse,
    TooOld(ClusterFormat),
    /// With the version of the leader's image when it first said so.
    Member(u64),
}

impl Default for Presence {
    fn default() -> Self {
        let (lease_end, session_end, beat, in_touch, broker_epoch, nudge) = Default::default();
        let (origin, standing) = (Instant::now(), watch::Sender::new(Standing::Unknown));
        Self { origin, lease_end, session_end, beat, in_touch, standing, broker_epoch, nudge }
    }
}

impl Presence {
    pub(crate) fn has_lease(&self) -> bool {
        self.is_before(&self.lease_end)
    }

    pub(crate) fn has_session(&self) -> bool {
        self.is_before(&self.session_end)
    }

    fn is_before(&self, end: &AtomicU64) -> bool {
        let end = end.load(Relaxed);
        end == FOR_EVER || (self.origin.elapsed().as_micros() as u64) < end
    }

    fn set(&self, end: &AtomicU64, time: Instant) {
        end.store((time - self.origin).as_micros() as u64, Relaxed);
    }

    /// Tells those who wait if the lease has begun or ended.
    fn announce(&self) {
        self.beat.notify_waiters();
        let has_lease = self.has_lease();
        if self.in_touch.send_if_modified(|known| std::mem::replace(known, has_lease) != has_lease)
            && !has_lease
        {
            tracing::warn!("out of touch with the quorum: serving no partition until it is back");
        }
    }
}

impl Node {
    /// One attempt. It is never answered with [`Reply::NotLeader`].
    pub(crate) async fn ask_leader(&self, call: LeaderCall) -> Result<Reply, Failure> {
        let address = if self.raft.is_leader() { None } else { self.guess_leader() };
        // Counted first, since the caller may stop waiting.
        self.misses.fetch_add(1, Relaxed);
        let reply = match &address {
            None => self.answer_as_leader(call).await,
            Some(at) => self.lines.call(&Route::Address(at.clone()), Request::Leader(call)).await?,
        };
        let (found, result) = match reply {
            Reply::NotLeader(None) | Reply::Refused => return Err(Failure::NotSent),
            Reply::NotLeader(elsewhere) => (elsewhere, Err(Failure::NotSent)),
            reply => (address, Ok(reply)),
        };
        self.misses.store(0, Relaxed);
        self.note_leader(found);
        result
    }

    fn note_leader(&self, address: Option<String>) {
        self.whereabouts
            .send_if_modified(|known| std::mem::replace(known, address.clone()) != address);
    }

    /// Whoever led last, and after two misses each voter in turn.
    fn guess_leader(&self) -> Option<String> {
        let last = self.whereabouts.borrow().clone();
        let members = self.members();
        let voters = members.voter_ids().filter_map(|voter| self.address_of(voter));
        let contacts = self.lines.contacts.iter().map(|contact| contact.address.to_string());
        let mut all: Vec<_> =
            last.clone().into_iter().chain(last).chain(voters).chain(contacts).collect();
        let turn = self.misses.load(Relaxed).checked_rem(all.len())?;
        Some(all.swap_remove(turn))
    }

    pub(crate) async fn send_heartbeats(self: Arc<Self>) {
        let (presence, session) = (&self.presence, self.settings.session_timeout);
        let interval = self.settings.heartbeat_interval.min(session / 4);
        // A version that the image has yet to reach, and since when.
        let mut owed: Option<(u64, Instant)> = None;
        let mut known_leader = None;
        loop {
            let leader = self.leader();
            if std::mem::replace(&mut known_leader, leader) != leader
                && let Some(leader) = leader
            {
                if !self.is_alone() {
                    tracing::info!(node = %leader.node, "the quorum has a leader");
                }
                self.misses.store(0, Relaxed);
                self.note_leader(self.address_of(leader).filter(|_| leader != self.me));
            }
            if !self.machine.image().cluster_id().is_empty() {
                // A founder learns the name only from the log.
                *self.lines.cluster.lock() = self.stored_cluster_id();
            }
            owed.take_if(|(version, _)| *version <= self.machine.image().version());
            let is_current =
                owed.is_none_or(|(_, since)| since.elapsed() < STALE_SESSIONS * session);
            let broker_epoch = presence.broker_epoch.lock().filter(|_| is_current);
            let peer = self.peer.lock().clone();
            let (sent, beat) =
                (Instant::now(), LeaderCall::Heartbeat { member: self.me, peer, broker_epoch });
            let reply = tokio::select! {
                biased;
                reply = timeout(session / 4, self.ask_leader(beat)) => reply.ok().and_then(Result::ok),
                () = self.leader_changes_from(leader) => None,
            };
            let pause = if reply.is_some() { interval } else { interval / 4 };
            match reply {
                Some(Reply::Welcome { version, lease, session }) if is_current => {
                    owed.get_or_insert((version, sent));
                    presence.set(&presence.lease_end, sent + lease);
                    // It may have been fenced already, which only the image tells.
                    let mut images = self.machine.watch();
                    if timeout(interval, images.wait_for(|it| it.version() >= version))
                        .await
                        .is_ok()
                    {
                        presence.set(&presence.session_end, sent + session);
                    }
                    presence.announce();
                    presence.standing.send_if_modified(|standing| {
                        let is_news = !matches!(standing, Standing::Member(_));
                        *standing = if is_news { Standing::Member(version) } else { *standing };
                        is_news
                    });
                    self.rest_while_alone(lease).await;
                }
                Some(Reply::IdInUse) => _ = presence.standing.send_replace(Standing::IdInUse),
                Some(Reply::TooOld(format)) => {
                    if let Standing::Member(_) =
                        presence.standing.send_replace(Standing::TooOld(format))
                    {
                        // It was let in just as the cluster was finalized, and can follow no further.
                        tracing::error!("{}", StartError::TooOld(format));
                        let _ = self.raft.shutdown().await;
                    }
                }
                _ => {}
            }
            presence.announce();
            if !self.is_running() {
                presence.set(&presence.lease_end, presence.origin);
                return presence.announce();
            }
            tokio::select! {
                () = sleep(pause) => {}
                () = presence.nudge.notified() => {}
                () = self.leader_changes_from(leader) => {}
            }
        }
    }

    /// A lone node has no timer.
    async fn rest_while_alone(&self, lease: Duration) {
        let mut metrics = self.raft.server_metrics();
        if self.is_alone() {
            let ends = [&self.presence.lease_end, &self.presence.session_end];
            ends.iter().for_each(|end| end.store(FOR_EVER, Relaxed));
            self.raft.runtime_config().tick(false);
            while self.is_alone() {
                if metrics.changed().await.is_err() {
                    // Raft has failed. With nobody to take over, the partitions go on.
                    return std::future::pending().await;
                }
            }
            self.raft.runtime_config().tick(true);
            self.presence.set(ends[0], Instant::now() + lease);
            self.presence.set(ends[1], Instant::now());
        }
    }
}
