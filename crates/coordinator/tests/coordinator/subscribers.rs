//! A queue under Pulsar's consumers, against a plain set of what is done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use klamm_coordinator::queue::*;
use klamm_metadata::settings::SubscriptionType;
use klamm_protocol::Offset;

use crate::world::World;

const RECORDS: u32 = 300;
const KEYS: u32 = 7;

fn at(number: u32) -> Offset {
    Offset::ZERO + number
}

struct Model {
    world: World,
    kind: SubscriptionType,
    queue: Queue,
    cursor: Cursor,
    done: BTreeSet<u32>,
    held: BTreeMap<u32, Taker>,
    failures: BTreeMap<u32, u16>,
}

impl Model {
    fn new(kind: SubscriptionType) -> Self {
        let world = World::new();
        let queue = Self::restore(&world, kind, &Cursor::default());
        let (cursor, done, held, failures) = Default::default();
        Self { world, kind, queue, cursor, done, held, failures }
    }

    fn restore(world: &World, kind: SubscriptionType, cursor: &Cursor) -> Queue {
        let rules = Arc::new(world.delivery_rules().for_subscribers(kind, true));
        let mut queue = Queue::restore(rules, cursor, at(RECORDS));
        (1..=2).for_each(|number| queue.join(Taker(number)));
        queue
    }

    fn read(&mut self, count: u32) {
        let from = self.queue.unread().unwrap().get() as u32;
        let end = RECORDS.min(from + count);
        let sighting = |number| Sighting {
            offset: at(number),
            key: Some(Key::of(&[(number % KEYS) as u8])),
            due_ms: 0,
            expires_ms: i64::MAX,
        };
        self.queue.read(at(from)..at(end), (from..end).map(sighting), 0);
    }

    fn take(&mut self, taker: Taker, mut count: usize) -> usize {
        let look = |_, _| match count.checked_sub(1).inspect(|&left| count = left) {
            Some(_) => Look::Deliver,
            None => Look::Stop,
        };
        let grants = self.queue.acquire(taker, self.world.now, look);
        for Grant { offset, deliveries } in &grants {
            let number = offset.get() as u32;
            assert!(!self.done.contains(&number), "{number} is done");
            assert_eq!(self.held.insert(number, taker), None, "{number} is held twice");
            assert_eq!(deliveries - 1, self.failures.get(&number).copied().unwrap_or(0));
            let step = if self.kind.is_solo() { 1 } else { KEYS as usize };
            let mut earlier = (0..=number).rev().step_by(step);
            let is_settled = |it| self.done.contains(&it) || self.held.get(&it) == Some(&taker);
            assert!(self.kind == SubscriptionType::Shared || earlier.all(is_settled), "{number}");
        }
        grants.len()
    }

    fn finish(&mut self, numbers: impl IntoIterator<Item = u32>) {
        for number in numbers {
            self.done.insert(number);
            self.held.remove(&number);
        }
    }

    fn store(&mut self) {
        self.cursor.apply(self.queue.take_update());
        self.queue.stored();
    }

    fn random_step(&mut self, random: &mut fastrand::Rng) {
        let (is_solo, now) = (self.kind.is_solo(), self.world.now);
        let taker = Taker(if is_solo { 1 } else { random.u64(1..=2) });
        let start = (0..RECORDS).find(|it| !self.done.contains(it)).unwrap_or(0);
        let number = (start + random.u32(..40)).min(RECORDS - 1);
        match random.u8(..20) {
            0..3 => self.read(random.u32(1..20)),
            3..8 => _ = self.take(taker, random.usize(1..10)),
            8..13 => {
                assert!(self.queue.accept_any(at(number), true, now));
                self.finish([number]);
            }
            13 if is_solo => {
                self.queue.accept_before(at(number), now);
                self.finish(0..number);
            }
            13..17 if !is_solo => {
                self.queue.release_own(taker, at(number), now);
                if self.held.get(&number) == Some(&taker) {
                    self.held.remove(&number);
                    *self.failures.entry(number).or_default() += 1;
                }
            }
            17 => {
                self.queue.take_back(taker);
                self.held.retain(|_, holder| *holder != taker);
            }
            18 => {
                self.store();
                self.queue = Self::restore(&self.world, self.kind, &self.cursor);
                self.held.clear();
            }
            _ => self.store(),
        }
    }
}

#[test]
fn exactly_what_was_not_accepted_is_delivered_in_order_and_with_its_count() {
    let kinds =
        [SubscriptionType::Exclusive, SubscriptionType::Shared, SubscriptionType::KeyShared];
    for (seed, kind) in (0..60).zip(kinds.into_iter().cycle()) {
        println!("seed {seed}");
        let (mut model, mut random) = (Model::new(kind), fastrand::Rng::with_seed(seed));
        (0..300).for_each(|_| model.random_step(&mut random));

        (1..=2).for_each(|number| model.queue.take_back(Taker(number)));
        model.held.clear();
        model.store();
        model.read(RECORDS);
        (1..=2).for_each(|number| _ = model.take(Taker(number), usize::MAX));
        assert_eq!(model.held.len() + model.done.len(), RECORDS as usize);
    }
}

#[test]
fn an_acceptance_far_ahead_of_the_reading_takes_no_memory() {
    let world = World::new();
    let rules = world.delivery_rules().for_subscribers(SubscriptionType::Shared, true);
    let mut queue = Queue::restore(rules.into(), &Cursor::default(), at(u32::MAX));
    assert!(!queue.accept_any(at(u32::MAX - 1), true, world.now));
    assert!(!queue.accept_any(at(1_000), false, world.now));
    assert_eq!((queue.size_bytes(), queue.has_update()), (0, false));
}
