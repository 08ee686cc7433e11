//! The shell of per-record subscriptions, on the leaders of their partitions.
//!
//! A group that has consumers here has one [`Subscription`]: their sessions, and a *feed* for each
//! partition, which is a queue with the pages of log that it is working through. Requests change it
//! under a lock that is never held across the disk or the network. One driver task runs its timers,
//! stores its cursors, writes its dead letters and notices and tells other trees' roots, and ends a minute
//! after the last consumer.
//!
//! A partition's consumers are either Kafka's, which fetch in share sessions, or [`Subscriber`]s.

mod attendance;
mod basket;
mod cursors;
mod dead_letters;
mod driver;
mod feed;
mod fetch;
mod notices;
mod page;
mod party;
mod places;
mod sessions;
mod state;
mod subscriber;
mod trees;
mod writing;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use klamm_coordinator::CursorError;
use klamm_coordinator::queue::{AcknowledgeError, Census, Tally};
use klamm_metadata::{GroupName, Namespace};
use klamm_protocol::PartitionId;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::attendance::{Among, Attendee};
pub use self::basket::{Appetite, Delivery};
pub use self::fetch::{Served, ShareAsk, ShareReply};
pub(crate) use self::page::Page;
pub use self::places::{Extent, Start};
pub use self::sessions::{ShareSessions, ShareTurn};
use self::state::State;
pub use self::subscriber::{
    Acceptance, Confirmation, SubscribeError, Subscriber, SubscriberAsk, Taking,
};
pub(crate) use self::trees::Tidings;
use crate::watch::Watcher;
use crate::{Engine, PartitionError};

/// Why a whole request of a share consumer failed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum ShareSessionError {
    #[error("The member has no share session on this broker.")]
    NotFound,
    #[error("The share session is in another epoch.")]
    WrongEpoch,
    #[error(
        "The namespace has reached group.share.max.share.sessions on this broker, or subscriptions \
         have reached klamm.subscriptions.max.bytes."
    )]
    TooMany,
    #[error("Share groups are off, since the feature share.version is 0.")]
    Off,
}

/// Why one partition of such a request failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ShareError {
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Acknowledge(#[from] AcknowledgeError),
    #[error(transparent)]
    Cursor(#[from] CursorError),
    #[error("The group's coordinator has not confirmed the acknowledgement in time.")]
    Unconfirmed,
}

type Roll = Mutex<HashMap<GroupName, Arc<Subscription>>>;

#[derive(Default)]
pub(crate) struct Subscriptions {
    /// Their locks come before any subscription's.
    by_group: Roll,
    /// Those that store no cursor, and have nothing to do with a group of their name.
    transient: Roll,
    /// How many each namespace has.
    sessions: Mutex<HashMap<Namespace, Arc<AtomicUsize>>>,
    queue_bytes: Arc<AtomicUsize>,
    page_bytes: Arc<AtomicUsize>,
}

struct Subscription {
    /// A transient one has the empty name here, which no tree's stage and no settings can have.
    group: GroupName,
    /// The name of a transient one.
    alias: Option<GroupName>,
    state: Mutex<State>,
    /// Tells the driver that it has work, or an earlier deadline.
    wakeup: Notify,
    watcher: Arc<Watcher>,
}

/// One group, in the partitions that this node leads.
pub struct SubscriptionStats {
    pub group: GroupName,
    /// Since the group came to this node.
    pub tally: Tally,
    pub in_flight: usize,
    pub delayed: usize,
    pub awaiting_dead_letter: usize,
    pub open_trees: usize,
    pub unwritten_notices: usize,
}

impl Subscription {
    fn is_durable(&self) -> bool {
        self.alias.is_none()
    }

    /// Its roll must stay locked until it has a consumer, or its driver would find it unused.
    fn start(engine: &Arc<Engine>, name: &GroupName, is_durable: bool) -> Arc<Self> {
        let (group, alias) = match is_durable {
            true => (name.clone(), None),
            false => (GroupName::new(&name.namespace, ""), Some(name.clone())),
        };
        let watcher = Arc::<Watcher>::default();
        let state = Mutex::new(State::new(engine, &group, is_durable, Arc::clone(&watcher)));
        let new = Arc::new(Self { group, alias, state, wakeup: Notify::new(), watcher });
        engine.groups.spawn(Arc::clone(&new).drive(Arc::clone(engine)));
        new
    }

    /// Every change goes through here, so that it sees the time and the settings as they are.
    fn with<T>(&self, engine: &Engine, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        state.observe(engine, &self.group);
        let result = work(&mut state);
        if std::mem::take(&mut state.needs_driver) {
            self.wakeup.notify_one();
        }
        result
    }
}

impl Subscriptions {
    fn roll(&self, is_durable: bool) -> &Roll {
        if is_durable { &self.by_group } else { &self.transient }
    }
}

impl Engine {
    pub fn subscription_stats(&self) -> Vec<SubscriptionStats> {
        let all: Vec<_> = self.subscriptions.by_group.lock().values().cloned().collect();
        let stats = |subscription: Arc<Subscription>| {
            let state = subscription.state.lock();
            let sum = |count: fn(Census) -> usize| {
                state.feeds.values().map(|feed| count(feed.queue.census())).sum()
            };
            SubscriptionStats {
                group: subscription.group.clone(),
                tally: state.tally,
                in_flight: sum(|census| census.held),
                delayed: sum(|census| census.delayed),
                awaiting_dead_letter: sum(|census| census.dying),
                open_trees: state.feeds.values().map(|feed| feed.queue.open_trees()).sum(),
                unwritten_notices: sum(|census| census.telling),
            }
        };
        all.into_iter().map(stats).collect()
    }

    /// Nothing is in flight in a partition that no consumer has asked this node for.
    pub(crate) fn census(&self, group: &GroupName, partition: PartitionId) -> Census {
        let census =
            |it: Arc<Subscription>| Some(it.state.lock().feeds.get(&partition)?.queue.census());
        self.subscription(group).and_then(census).unwrap_or_default()
    }

    /// Drops what this node knows of cursors that an administrator has moved or deleted.
    pub(crate) fn forget_cursors(&self, group: &GroupName, partitions: &[PartitionId]) {
        if let Some(subscription) = self.subscription(group) {
            subscription.with(self, |state| partitions.iter().for_each(|&id| state.retire(id)));
        }
    }

    fn subscription(&self, group: &GroupName) -> Option<Arc<Subscription>> {
        self.subscriptions.by_group.lock().get(group).cloned()
    }
}
