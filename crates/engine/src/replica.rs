//! This node's copy of a partition. It has no task and no timer.
//!
//! Its role changes without waiting for the disk. Whatever changes the log passes a gate and looks
//! at the role there, so that no write of one role comes after the first write of the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use klamm_metadata::Image;
use klamm_protocol::Offset;
use klamm_replication::{Role, Span};
use klamm_storage::{Bounds, Log};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::background::Trimmed;
use crate::cluster::Membership;
use crate::now_ms;
use crate::watch::Watchers;

pub(crate) struct Replica {
    pub(crate) log: Arc<Log>,
    pub(crate) membership: Arc<Membership>,
    pub(crate) watchers: Watchers,
    pub(crate) changed: Notify,
    /// Set while the log is queued for retention or compaction.
    pub(crate) awaits_upkeep: AtomicBool,
    /// Set while it is queued to be trimmed.
    pub(crate) awaits_trim: AtomicBool,
    pub(crate) trimmed: Mutex<Trimmed>,
    /// Set while it is queued to have its followers' lag looked at.
    pub(crate) awaits_review: AtomicBool,
    /// With the version of the image that it comes from.
    role: Mutex<(Role, u64)>,
    /// Has the limit on commits that the log was last given.
    gate: Mutex<Offset>,
}

/// The right to change a replica's log. Getting and using it may wait for the disk.
pub(crate) struct Gate<'a> {
    replica: &'a Replica,
    limit: MutexGuard<'a, Offset>,
}

pub(crate) fn span(bounds: Bounds) -> Span {
    Span { committed: bounds.committed, end: bounds.end }
}

impl Replica {
    pub(crate) fn new(log: Arc<Log>, membership: Arc<Membership>) -> Self {
        let (watchers, changed, awaits_upkeep, awaits_review, role, gate) = Default::default();
        let (awaits_trim, trimmed) = Default::default();
        Self {
            log,
            membership,
            watchers,
            changed,
            awaits_upkeep,
            awaits_trim,
            trimmed,
            awaits_review,
            role,
            gate,
        }
    }

    /// Tells everyone who waits that the bounds or the role have changed, or that the log is gone.
    pub(crate) fn wake(&self) {
        self.changed.notify_waiters();
        self.watchers.wake();
    }

    pub(crate) fn role(&self) -> MappedMutexGuard<'_, Role> {
        MutexGuard::map(self.role.lock(), |(role, _)| role)
    }

    /// Takes on the role that `image` gives it, unless it has seen a later image.
    pub(crate) fn adopt(&self, image: &Image) {
        let (role, version) = &mut *self.role.lock();
        if *version < image.version() {
            role.adopt(image, self.log.id(), self.membership.node, self.membership.broker_epoch);
            *version = image.version();
        }
    }

    pub(crate) fn enter(&self) -> Gate<'_> {
        let mut gate = Gate { replica: self, limit: self.gate.lock() };
        gate.pass_on_limit();
        gate
    }
}

impl Gate<'_> {
    /// Lets the log commit as far as the role allows.
    pub(crate) fn pass_on_limit(&mut self) {
        if self.replica.log.has_lost_records() {
            self.get_over_loss();
        }
        let (replica, mut role) = (self.replica, self.replica.role());
        if let (Role::Leader(leadership), Ok(bounds)) = (&mut *role, replica.log.bounds())
            && !replica.log.has_lost_records()
        {
            leadership.begin(bounds.end);
        }
        let limit = role.commit_limit();
        drop(role);
        if std::mem::replace(&mut *self.limit, limit) != limit {
            let committed = || replica.log.bounds().ok().map(|bounds| bounds.committed);
            let before = committed();
            replica.log.limit_commits(limit);
            if committed() != before {
                replica.wake();
            }
        }
    }

    /// A memory log is empty after a start, and must not give out its old offsets again.
    fn get_over_loss(&self) {
        let log = &self.replica.log;
        let epoch = match &*self.replica.role() {
            Role::Leader(leadership) => leadership.epoch(),
            Role::Follower(following) if following.is_in_sync => return log.note_refilled(),
            Role::Follower(_) | Role::None => return,
        };
        if log.skip_lost_records(epoch, now_ms()).is_ok() {
            self.replica.wake();
        }
    }

    /// Has the followers looked at before long, if there are any to wait for.
    pub(crate) fn expect_followers(&self) {
        let Replica { awaits_review, membership, log, .. } = self.replica;
        if *self.limit != Offset::MAX
            && !awaits_review.load(SeqCst)
            && !awaits_review.swap(true, SeqCst)
        {
            membership.reviews.add(log.id());
        }
    }

    /// As a leader, draws the consequences of how far the followers have come.
    pub(crate) fn review(&mut self) {
        let (replica, now) = (self.replica, Instant::now());
        let max_lag = replica.membership.settings.max_lag;
        let Ok(before) = replica.log.bounds() else { return };
        if let Role::Leader(leadership) = &mut *replica.role() {
            leadership.review(span(before), now, max_lag);
        }
        self.pass_on_limit();
        let Ok(after) = replica.log.bounds() else { return };
        let mut role = replica.role();
        let Role::Leader(leadership) = &mut *role else { return };
        if leadership.propose(after.committed, now, max_lag) {
            replica.membership.proposals.add(replica.log.id());
        }
        if leadership.is_waiting(after.end) {
            self.expect_followers();
        }
    }
}
