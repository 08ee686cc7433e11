//! A subscription's feeds and sessions, and who is told of what.
//!
//! A session looks only at its *lively* partitions. One where it finds nothing it leaves, and joins
//! that feed's hungry, until the feed has something for it. Of the fetches that wait for a record
//! that anyone may take, only one is woken; it wakes the next as it ends.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use klamm_coordinator::queue::{Taker, Tally};
use klamm_coordinator::{Now, Text};
use klamm_metadata::GroupName;
use klamm_metadata::settings::{DeliveryRules, GroupConfig, SubscriptionType};
use klamm_protocol::PartitionId;
use klamm_storage::Isolation;

use super::ShareError;
use super::feed::Feed;
use super::party::Party;
use super::sessions::Session;
use super::trees::Outbox;
use crate::watch::Watcher;
use crate::{Engine, now_ms};

pub(super) struct State {
    pub(super) now: Now,
    pub(super) rules: Arc<DeliveryRules>,
    pub(super) is_durable: bool,
    /// Of the image that the rules come from.
    version: u64,
    pub(super) max_memory_bytes: usize,
    pub(super) feeds: HashMap<PartitionId, Feed>,
    pub(super) sessions: HashMap<Taker, Session>,
    pub(super) by_member: HashMap<Text, Taker>,
    /// The partitions that have subscribers.
    pub(super) parties: HashMap<PartitionId, Party>,
    /// The partitions whose cursor is being claimed, with the sessions that wait for each.
    pub(super) unclaimed: HashMap<PartitionId, Vec<Taker>>,
    /// The feeds that have an update to store, and dead letters or notices to write.
    pub(super) unstored: BTreeSet<PartitionId>,
    pub(super) unwritten: BTreeSet<PartitionId>,
    /// What the roots of records that have ended here have yet to hear.
    pub(super) outbox: Outbox,
    timers: BTreeSet<(Instant, PartitionId)>,
    /// No session has been silent for too long before this.
    pub(super) silence_check: Option<Instant>,
    watcher: Arc<Watcher>,
    watches: HashMap<usize, PartitionId>,
    last_watch: usize,
    pub(super) tally: Tally,
    /// When the driver will look again by itself, and whether it must before.
    pub(super) alarm: Option<Instant>,
    pub(super) needs_driver: bool,
}

impl State {
    pub(super) fn new(
        engine: &Engine,
        group: &GroupName,
        is_durable: bool,
        watcher: Arc<Watcher>,
    ) -> Self {
        let image = engine.image();
        Self {
            now: now(),
            rules: Arc::new(GroupConfig::new(&engine.settings, &image, group).delivery()),
            is_durable,
            version: image.version(),
            max_memory_bytes: engine.settings.groups.max_subscription_bytes,
            feeds: HashMap::new(),
            sessions: HashMap::new(),
            by_member: HashMap::new(),
            parties: HashMap::new(),
            unclaimed: HashMap::new(),
            unstored: BTreeSet::new(),
            unwritten: BTreeSet::new(),
            outbox: Outbox::default(),
            timers: BTreeSet::new(),
            silence_check: None,
            watcher,
            watches: HashMap::new(),
            last_watch: 0,
            tally: Tally::default(),
            alarm: None,
            needs_driver: false,
        }
    }

    pub(super) fn observe(&mut self, engine: &Engine, group: &GroupName) {
        self.now = now();
        let image = engine.image();
        if std::mem::replace(&mut self.version, image.version()) == image.version() {
            return;
        }
        let rules = GroupConfig::new(&engine.settings, &image, group).delivery();
        if rules != *self.rules {
            // A queue keeps what it has read, and these decide what that is.
            let reading = |rules: &DeliveryRules| {
                (rules.is_keyed, rules.reads_committed, rules.trees.is_some())
            };
            let reads_alike = reading(&rules) == reading(&self.rules);
            self.rules = Arc::new(rules);
            for id in self.feeds.keys().copied().collect::<Vec<_>>() {
                if reads_alike { self.apply_rules(id) } else { self.retire(id) }
            }
        }
    }

    /// The group's rules, or what they are for subscribers of a type.
    pub(super) fn rules_for(&self, kind: Option<SubscriptionType>) -> Arc<DeliveryRules> {
        match kind {
            Some(kind) => Arc::new(self.rules.for_subscribers(kind, self.is_durable)),
            None => Arc::clone(&self.rules),
        }
    }

    fn apply_rules(&mut self, id: PartitionId) {
        let rules = self.rules_for(self.feeds.get(&id).and_then(|feed| feed.kind));
        self.change(id, |feed, _| {
            feed.isolation = isolation(&rules);
            feed.queue.set_rules(rules);
        });
    }

    /// Ends the wait for a partition's cursor.
    pub(super) fn install(&mut self, id: PartitionId, feed: Result<Feed, ShareError>) {
        for taker in self.unclaimed.remove(&id).unwrap_or_default() {
            if let Some(session) = self.sessions.get_mut(&taker) {
                session.claimed(id, feed.as_ref().err());
            }
        }
        let Ok(feed) = feed else { return self.disband(id) };
        self.retire(id);
        self.feeds.insert(id, feed);
        self.apply_rules(id);
        self.parties.get(&id).inspect(|party| party.wake_all());
    }

    /// Drops a feed. Whoever still wants the partition claims its cursor anew.
    pub(super) fn retire(&mut self, id: PartitionId) {
        let Some(feed) = self.feeds.remove(&id) else { return };
        self.disband(id);
        feed.timer.inspect(|&due| _ = self.timers.remove(&(due, id)));
        feed.watch.inspect(|number| _ = self.watches.remove(number));
        self.unstored.remove(&id);
        self.unwritten.remove(&id);
        for taker in feed.hungry {
            self.sessions.get_mut(&taker).map(|session| session.enliven(id));
        }
        self.needs_driver |= self.feeds.is_empty();
    }

    /// Every change of a feed goes through here, which draws its consequences.
    pub(super) fn change<T>(
        &mut self,
        id: PartitionId,
        work: impl FnOnce(&mut Feed, Now) -> T,
    ) -> Option<T> {
        let feed = self.feeds.get_mut(&id)?;
        let result = work(feed, self.now);
        feed.tidy();
        self.tally += feed.queue.take_tally();
        self.needs_driver |= feed.queue.has_update() && self.unstored.insert(id);
        self.needs_driver |= feed.has_unwritten() && self.unwritten.insert(id);
        let timer = feed.queue.next_deadline(self.now).into_iter().chain(feed.expiry()).min();
        if let Some(before) = std::mem::replace(&mut feed.timer, timer) {
            self.timers.remove(&(before, id));
        }
        if let Some(due) = timer {
            self.timers.insert((due, id));
            self.expect_driver(due);
        }
        self.rouse(id);
        Some(result)
    }

    pub(super) fn expect_driver(&mut self, due: Instant) {
        if self.alarm.is_none_or(|alarm| due < alarm) {
            (self.alarm, self.needs_driver) = (Some(due), true);
        }
    }

    /// Tells those of a feed's hungry for whom it has something.
    pub(super) fn rouse(&mut self, id: PartitionId) {
        let Some(feed) = self.feeds.get_mut(&id).filter(|it| !it.hungry.is_empty()) else { return };
        // The watch comes before the look at the log, so that no append falls between them.
        if feed.watch.is_none() {
            self.last_watch += 1;
            feed.watch = Some(self.last_watch);
            self.watches.insert(self.last_watch, id);
            feed.partition.replica.watchers.add(&self.watcher, self.last_watch);
        }
        if feed.partition.bounds().is_err() || !feed.is_still_led() {
            return self.retire(id);
        }
        let can_scan = feed.next_scan().is_some() && !feed.lacks_memory(self.max_memory_bytes);
        let (queue, mut has_common) = (&feed.queue, can_scan || feed.queue.has_common());
        if !has_common && !queue.rules().is_keyed {
            return;
        }
        feed.hungry.retain(|&taker| {
            let has_own = queue.has_own(taker);
            if !(has_own || has_common) || queue.free_locks(taker) == 0 {
                return true;
            }
            let will_look = match self.parties.get(&id) {
                Some(party) => party.wake(taker),
                None => self.sessions.get_mut(&taker).is_some_and(|it| it.enliven(id)),
            };
            has_common &= has_own || !will_look;
            false
        });
    }

    /// Does what is due, and what the logs' changes call for. Returns when to do so again.
    pub(super) fn tick(&mut self) -> Option<Instant> {
        for number in self.watcher.take_changed() {
            if let Some(id) = self.watches.remove(&number) {
                self.change(id, |feed, _| feed.watch = None);
            }
        }
        let now = self.now.instant;
        let due = self.timers.iter().take_while(|(due, _)| *due <= now).map(|&(_, id)| id);
        for id in due.collect::<Vec<_>>() {
            self.change(id, |feed, now| feed.queue.tick(now));
            if self.feeds.get(&id).and_then(Feed::expiry).is_some_and(|expiry| expiry <= now) {
                self.retire(id);
            }
        }
        if self.silence_check.is_some_and(|due| due <= now) {
            self.set_silent_aside();
        }
        self.alarm =
            self.timers.first().map(|(due, _)| *due).into_iter().chain(self.silence_check).min();
        self.alarm
    }

    pub(super) fn is_unused(&self) -> bool {
        self.sessions.is_empty()
            && self.parties.is_empty()
            && self.feeds.is_empty()
            && self.unclaimed.is_empty()
    }
}

pub(super) fn isolation(rules: &DeliveryRules) -> Isolation {
    if rules.reads_committed { Isolation::Committed } else { Isolation::Uncommitted }
}

fn now() -> Now {
    Now { instant: Instant::now(), unix_ms: now_ms() }
}
