//! A queue and its coordinator against a plain model, while consumers join, die and stall, and both
//! the leader and the coordinator crash.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use klamm_coordinator::queue::*;
use klamm_coordinator::{Claim, CursorError, Now};
use klamm_metadata::settings::DeliveryRules;
use klamm_protocol::{LeaderEpoch, Offset, PartitionId};

use crate::world::{GROUP, World, secs, topic_id};

fn offset(raw: i64) -> Offset {
    Offset::new(raw).unwrap()
}

fn partition() -> PartitionId {
    PartitionId { topic: topic_id("jobs"), index: 0 }
}

struct Model {
    rng: Rng,
    world: World,
    rules: Arc<DeliveryRules>,
    log: BTreeMap<Offset, Sighting>,
    log_start: Offset,
    log_end: Offset,
    queue: Queue,
    claim: Claim,
    /// On its way to the coordinator, with the acceptances that it would confirm.
    update: Option<(Cursor, Vec<Offset>)>,
    /// Those of former leaders, which may still arrive.
    late: Vec<(Claim, Cursor)>,
    consumers: Vec<Taker>,
    last_taker: u64,
    /// Under this leader: who holds a record and until when, and when one may come again.
    locks: BTreeMap<Offset, (Taker, Instant)>,
    backoffs: HashMap<Offset, i64>,
    deliveries: HashMap<Offset, u16>,
    unconfirmed: Vec<Offset>,
    accepted: BTreeSet<Offset>,
    confirmed: BTreeSet<Offset>,
    dead: BTreeSet<Offset>,
    last_of_key: HashMap<Key, Offset>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let (mut rng, mut world) = (Rng::with_seed(seed), World::new());
        world.create_topic("jobs", 1);
        world.configure(&[
            ("klamm.subscription.type", ["shared", "key_shared", "key_shared"][seed as usize % 3]),
            ("klamm.key.max.in.flight", ["1", "1", "3"][seed as usize % 3]),
            ("klamm.subscription.look.ahead", "100"),
            ("klamm.redelivery.backoff.ms", ["0", "2000"][rng.usize(..2)]),
            ("share.partition.max.record.locks", "100"),
            ("share.delivery.count.limit", "3"),
            ("errors.deadletterqueue.topic.name", "dlq.jobs"),
        ]);
        world.step(|it, step| it.seek(step, GROUP, &[(partition(), Some(Offset::ZERO))])).unwrap();
        let rules = Arc::new(world.delivery_rules());
        let mut model = Self {
            queue: Queue::restore(rules.clone(), &Cursor::default(), Offset::ZERO),
            claim: Claim { leader_epoch: LeaderEpoch::ZERO, token: 0, sequence: 0 },
            rng,
            world,
            rules,
            log: BTreeMap::new(),
            log_start: Offset::ZERO,
            log_end: Offset::ZERO,
            update: None,
            late: Vec::new(),
            consumers: Vec::new(),
            last_taker: 0,
            locks: BTreeMap::new(),
            backoffs: HashMap::new(),
            deliveries: HashMap::new(),
            unconfirmed: Vec::new(),
            accepted: BTreeSet::new(),
            confirmed: BTreeSet::new(),
            dead: BTreeSet::new(),
            last_of_key: HashMap::new(),
        };
        model.change_leader();
        model
    }

    fn produce(&mut self) {
        let now_ms = self.world.now.unix_ms;
        for _ in 0..self.rng.usize(1..20) {
            let gap = if self.rng.u8(..30) == 0 { self.rng.u32(1..1500) } else { 0 };
            let key = (self.rng.u8(..8) > 0).then(|| Key::of(&[self.rng.u8(..12)]));
            let due_ms = if self.rng.u8(..15) == 0 { now_ms + self.rng.i64(0..90_000) } else { 0 };
            let lives_ms = if self.rng.u8(..10) == 0 { self.rng.i64(0..60_000) } else { i64::MAX };
            let (offset, expires_ms) =
                (self.log_end + gap, due_ms.max(now_ms).saturating_add(lives_ms));
            self.log.insert(offset, Sighting { offset, key, due_ms, expires_ms });
            self.log_end = offset + 1;
        }
    }

    /// A page may begin before what was asked for, as a batch does.
    fn read(&mut self) {
        let Some(from) = self.queue.unread().filter(|from| *from < self.log_end) else { return };
        let start = offset((from.get() - self.rng.i64(0..5)).max(0)).max(self.log_start);
        let after = self.log.range(from..).nth(self.rng.usize(1..40));
        let span = start..after.map_or(self.log_end, |(offset, _)| *offset);
        let records = self.log.range(span.clone()).map(|(_, record)| *record);
        self.queue.read(span, records, self.world.now.unix_ms);
    }

    fn fetch(&mut self, taker: Taker) {
        self.queue.join(taker);
        self.read();
        let (now, mut room) = (self.world.now, self.rng.usize(1..30));
        let grants = self.queue.acquire(taker, now, |offset, _| match self.log.get(&offset) {
            _ if room == 0 => Look::Stop,
            None => Look::Gone,
            Some(record) if record.expires_ms <= now.unix_ms => Look::Expired,
            Some(_) => {
                room -= 1;
                Look::Deliver
            }
        });
        assert!(grants.is_sorted_by(|a, b| a.offset < b.offset));
        grants.into_iter().for_each(|grant| self.check_delivery(taker, grant));
        assert!(self.locks.len() <= self.rules.max_locks);
        assert_eq!(self.locks.len(), self.queue.census().held);
    }

    fn check_delivery(&mut self, taker: Taker, Grant { offset, deliveries }: Grant) {
        let (now, record) = (self.world.now, self.log[&offset]);
        assert!(!self.confirmed.contains(&offset), "{offset} came again after its acceptance");
        assert!(record.due_ms <= now.unix_ms, "{offset} came early");
        assert!(
            self.backoffs.get(&offset).is_none_or(|ms| *ms <= now.unix_ms),
            "{offset} had no back-off"
        );
        assert!(deliveries <= self.rules.max_deliveries);
        assert!(self.deliveries.insert(offset, deliveries).is_none_or(|it| it + 1 == deliveries));
        if let Some(key) = record.key.filter(|_| self.rules.is_keyed) {
            let of_key =
                |(it, _): &(&Offset, _)| self.log.get(it).is_some_and(|it| it.key == Some(key));
            let holders: Vec<_> =
                self.locks.iter().filter(of_key).map(|(_, lock)| lock.0).collect();
            assert!(
                holders.iter().all(|it| *it == taker),
                "two consumers have the key of {offset}"
            );
            assert!(holders.len() < self.rules.max_in_flight_per_key);
            if self.rules.max_in_flight_per_key == 1 {
                let last = self.last_of_key.insert(key, offset);
                assert!(last <= Some(offset), "{offset} came after {last:?} of the same key");
            }
        }
        let lock = (taker, now.instant + self.rules.lock_duration);
        assert_eq!(self.locks.insert(offset, lock), None, "{offset} is held twice");
    }

    fn held_by(&self, taker: Taker) -> Vec<Offset> {
        self.locks.iter().filter(|(_, lock)| lock.0 == taker).map(|(offset, _)| *offset).collect()
    }

    fn acknowledge(&mut self, taker: Taker, outcomes: &[Outcome]) {
        let mut held = self.held_by(taker);
        self.rng.shuffle(&mut held);
        held.truncate(self.rng.usize(1..40));
        let run = |offset, outcome| Acknowledgement {
            first: offset,
            last: offset,
            outcomes: vec![outcome],
        };
        let mut runs: Vec<_> =
            held.iter().map(|&it| run(it, outcomes[self.rng.usize(..outcomes.len())])).collect();
        // One record that is another's spoils it all.
        if let Some((&foreign, _)) = self.locks.iter().find(|(_, lock)| lock.0 != taker) {
            runs.push(run(foreign, Outcome::Accept));
            let refused = self.queue.acknowledge(taker, &runs, self.world.now);
            assert_eq!(refused, Err(AcknowledgeError::NotHeld(foreign)));
            runs.pop();
        }
        self.queue.acknowledge(taker, &runs, self.world.now).unwrap();
        for Acknowledgement { first: offset, outcomes, .. } in runs {
            self.locks.remove(&offset);
            match outcomes[0] {
                Outcome::Accept => {
                    self.accepted.insert(offset);
                    self.unconfirmed.push(offset);
                }
                Outcome::Release => self.back_off(offset),
                Outcome::Reject => {}
                Outcome::Renew => {
                    self.locks
                        .insert(offset, (taker, self.world.now.instant + self.rules.lock_duration));
                }
            }
        }
    }

    fn back_off(&mut self, offset: Offset) {
        let wait_ms = self.rules.backoff_ms * 2i64.pow(u32::from(self.deliveries[&offset]) - 1);
        self.backoffs.insert(offset, self.world.now.unix_ms + wait_ms);
    }

    fn end_locks(&mut self, offsets: Vec<Offset>) {
        for offset in offsets {
            self.locks.remove(&offset);
            self.back_off(offset);
        }
    }

    fn die(&mut self, taker: Taker) {
        self.consumers.retain(|it| *it != taker);
        self.queue.step_aside(taker);
        self.queue.release_all(taker, self.world.now);
        self.end_locks(self.held_by(taker));
    }

    fn advance(&mut self, time: Duration) {
        self.world.advance(time);
        let now = self.world.now;
        if self.queue.next_deadline(now).is_some_and(|due| due <= now.instant) {
            self.queue.tick(now);
        }
        let ended = self.locks.iter().filter(|(_, lock)| lock.1 <= now.instant);
        self.end_locks(ended.map(|(offset, _)| *offset).collect());
    }

    fn send(&mut self, claim: Claim, update: Cursor) -> Result<(), CursorError> {
        self.world.step(|it, step| it.store_cursor(step, GROUP, (partition(), claim), update))
    }

    /// Half of a write: its start, or its arrival, which may be repeated.
    fn store(&mut self) {
        match self.update.take() {
            None if self.queue.has_update() => {
                self.claim.sequence += 1;
                self.update =
                    Some((self.queue.take_update(), std::mem::take(&mut self.unconfirmed)));
            }
            None => assert_eq!(self.unconfirmed, []),
            Some((update, acceptances)) => {
                (0..self.rng.u8(1..3)).for_each(|_| self.send(self.claim, update.clone()).unwrap());
                self.confirmed.extend(acceptances);
                self.queue.stored();
            }
        }
    }

    fn change_leader(&mut self) {
        if let Some((update, _)) = self.update.take() {
            match self.rng.bool() {
                true => self.send(self.claim, update).unwrap(),
                false => self.late.push((self.claim, update)),
            }
        }
        self.claim = Claim {
            leader_epoch: self.claim.leader_epoch + 1,
            token: self.rng.u64(..),
            sequence: 0,
        };
        let claim = self.claim;
        let cursor = self.world.step(|it, step| it.claim_cursor(step, GROUP, partition(), claim));
        self.queue = Queue::restore(self.rules.clone(), &cursor.unwrap().unwrap(), self.log_end);
        self.queue.trim(self.log_start);
        self.unconfirmed.clear();
        self.locks.clear();
        self.deliveries.clear();
        self.backoffs.clear();
    }

    fn write_dead_letters(&mut self) {
        let letters: Vec<_> = self.queue.dead_letters().take(self.rng.usize(1..30)).collect();
        for letter in &letters {
            assert!(
                letter.cause == Cause::Rejected || letter.deliveries == self.rules.max_deliveries
            );
            self.dead.insert(letter.offset);
        }
        self.queue.dead_lettered(&letters.iter().map(|it| it.offset).collect::<Vec<_>>());
    }

    fn join(&mut self) {
        self.last_taker += 1;
        self.consumers.push(Taker(self.last_taker));
    }

    fn random_step(&mut self) {
        use Outcome::{Accept, Reject, Release, Renew};
        let Some(taker) = self.rng.choice(self.consumers.iter().copied()) else {
            return self.join();
        };
        match self.rng.u8(..100) {
            0..10 => self.produce(),
            10..40 => self.fetch(taker),
            40..62 => self.acknowledge(
                taker,
                &[Accept, Accept, Accept, Accept, Release, Release, Reject, Renew],
            ),
            62..78 => self.store(),
            78..84 => {
                let time = Duration::from_millis(self.rng.u64(..15_000));
                self.advance(time);
            }
            84..87 => self.write_dead_letters(),
            87..90 if self.consumers.len() < 6 => self.join(),
            90..92 => self.die(taker),
            92..94 => self.queue.step_aside(taker),
            94 => self.change_leader(),
            95 => self.world.crash_and_recover(),
            96 if self.rng.u8(..4) == 0 => {
                self.log_start = self.log_end.min(self.log_start + self.rng.u32(..300));
                self.queue.trim(self.log_start);
            }
            97 => {
                let compacted = self.rng.choice(self.log.keys().copied());
                compacted.filter(|it| !self.locks.contains_key(it)).map(|it| self.log.remove(&it));
            }
            _ => {
                if let Some((claim, update)) = self.late.pop() {
                    assert_eq!(self.send(claim, update), Err(CursorError::Fenced));
                }
            }
        }
    }

    fn drain(&mut self) {
        self.join();
        for round in 0.. {
            assert!(round < 2000, "it is stuck: {:?}", self.queue.census());
            for taker in self.consumers.clone() {
                self.fetch(taker);
                self.acknowledge(taker, &[Outcome::Accept]);
            }
            self.write_dead_letters();
            (0..2).for_each(|_| self.store());
            self.advance(secs(1));
            if self.queue.start() == self.log_end
                && self.update.is_none()
                && !self.queue.has_update()
            {
                break;
            }
        }
    }

    fn check_end(&mut self) {
        for (offset, record) in self.log.range(self.log_start..) {
            let is_settled = self.accepted.contains(offset) || self.dead.contains(offset);
            assert!(is_settled || record.expires_ms <= self.world.now.unix_ms, "{offset} is lost");
        }
        assert!(self.confirmed.len() > 50 && !self.dead.is_empty());
        assert_eq!(self.queue.size_bytes(), 0);
        self.world.crash_and_recover();
        let position = self.world.coordinator.cursors(GROUP)[0].1.unwrap();
        assert_eq!((position.start, position.done), (self.log_end, 0));
    }
}

#[test]
fn every_record_is_accepted_dead_lettered_or_expired_and_keys_keep_their_order() {
    let seeds = std::env::var("KLAMM_SEEDS").map_or(30, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut model = Model::new(seed);
        (0..1500).for_each(|_| model.random_step());
        model.drain();
        model.check_end();
    }
}

/// A queue that has read these records, by key and due time, from offset zero on.
fn queue_of(world: &World, records: impl Iterator<Item = (u32, i64)>) -> Queue {
    let mut queue = Queue::restore(world.delivery_rules().into(), &Cursor::default(), Offset::ZERO);
    for (raw, (key, due_ms)) in (0..).zip(records) {
        let (offset, key) = (offset(raw), Some(Key::of(&key.to_be_bytes())));
        let record = Sighting { offset, key, due_ms, expires_ms: i64::MAX };
        if queue.unread().is_some() {
            queue.read(offset..offset + 1, [record].into_iter(), world.now.unix_ms);
        }
    }
    queue
}

fn take_all(queue: &mut Queue, taker: Taker, now: Now) -> Vec<i64> {
    queue.join(taker);
    queue.acquire(taker, now, |_, _| Look::Deliver).iter().map(|it| it.offset.get()).collect()
}

#[test]
fn a_stuck_key_holds_up_no_other_until_the_look_ahead_is_full() {
    let mut world = World::new();
    world.configure(&[
        ("klamm.subscription.type", "key_shared"),
        ("klamm.key.max.in.flight", "1"),
        ("klamm.subscription.look.ahead", "100"),
    ]);
    let stuck_then_other = |stuck| std::iter::repeat_n((7, 0), stuck).chain([(8, 0)]);

    assert_eq!(take_all(&mut queue_of(&world, stuck_then_other(99)), Taker(1), world.now), [0, 99]);
    assert_eq!(take_all(&mut queue_of(&world, stuck_then_other(100)), Taker(1), world.now), [0]);
}

#[test]
fn delayed_records_use_up_no_locks_and_no_look_ahead() {
    let mut world = World::new();
    world.configure(&[("klamm.subscription.look.ahead", "100")]);
    let tomorrow = world.now.unix_ms + 86_400_000;
    let mut queue = queue_of(&world, std::iter::repeat_n((1, tomorrow), 20_000).chain([(1, 0)]));

    assert_eq!(take_all(&mut queue, Taker(1), world.now), [20_000]);
    assert!(queue.size_bytes() < 20_000 * 25);
    assert!(queue.take_update().chunks.values().map(Runs::size_bytes).sum::<usize>() < 200);
}

#[test]
fn a_back_off_and_its_count_outlast_the_leader() {
    let mut world = World::new();
    world.configure(&[("klamm.redelivery.backoff.ms", "5000")]);
    let mut queue = queue_of(&world, [(1, 0)].into_iter());
    take_all(&mut queue, Taker(1), world.now);
    queue.release_all(Taker(1), world.now);

    let mut queue = Queue::restore(world.delivery_rules().into(), &queue.take_update(), offset(1));
    let record = Sighting { offset: offset(0), key: None, due_ms: 0, expires_ms: i64::MAX };
    queue.read(offset(0)..offset(1), [record].into_iter(), world.now.unix_ms);
    assert_eq!(queue.next_deadline(world.now), Some(world.now.instant + secs(5)));
    assert!(take_all(&mut queue, Taker(2), world.now).is_empty());
    world.advance(secs(5));
    queue.tick(world.now);
    let grants = queue.acquire(Taker(2), world.now, |_, _| Look::Deliver);
    assert_eq!(grants, [Grant { offset: offset(0), deliveries: 2 }]);
}

#[test]
fn a_cursor_past_the_end_of_the_log_is_taken_back() {
    let world = World::new();
    let mut cursor = queue_of(&world, std::iter::repeat_n((1, 0), 2000)).take_update();

    let mut queue = Queue::restore(world.delivery_rules().into(), &cursor, offset(10));
    cursor.apply(queue.take_update());

    assert_eq!((cursor.frontier, cursor.start(), cursor.pending()), (offset(10), offset(0), 10));
}
