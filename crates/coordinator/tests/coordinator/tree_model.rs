//! A queue of roots and those of three stages, while workers fan out, join, repeat themselves, stall and
//! die, news is lost and reordered, and every leader crashes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use fastrand::Rng;
use klamm_coordinator::queue::*;
use klamm_coordinator::{Now, Text};
use klamm_metadata::settings::DeliveryRules;
use klamm_protocol::{Offset, PartitionId};

use crate::world::{World, secs, topic_id};

/// The topic and the group. Two groups read the last topic.
const STAGES: [(&str, &str); 4] =
    [("roots", "root"), ("a", "first"), ("b", "left"), ("b", "right")];
const ROOTS: u32 = 40;

type Attempt = (Offset, u16);

struct Leader {
    rules: Arc<DeliveryRules>,
    queue: Queue,
    cursor: Cursor,
    /// On its way to the coordinator, with the acceptances and the deliveries that wait for it.
    update: Option<(Cursor, Vec<Offset>, Vec<Job>)>,
    accepted: Vec<Offset>,
    handed: Vec<Job>,
}

/// Records that a worker holds, and handles as one.
struct Job {
    stage: usize,
    taker: Taker,
    offsets: Vec<Offset>,
    attempts: Vec<Attempt>,
    children_left: u8,
    /// A child that is in the log, and whose producer has not been answered.
    unanswered: Option<Offset>,
}

#[derive(Default)]
struct Model {
    rng: Rng,
    is_calm: bool,
    leaders: Vec<Leader>,
    /// By topic, what each record derives from.
    logs: BTreeMap<&'static str, Vec<Vec<Attempt>>>,
    jobs: Vec<Job>,
    last_taker: u64,
    news: Vec<(usize, Tiding)>,
    delivered: HashSet<Attempt>,
    /// Those whose producer was answered, each with its stage.
    descendants: BTreeMap<Attempt, Vec<(usize, Offset)>>,
    confirmed: HashSet<(usize, Offset)>,
    checked: HashSet<Attempt>,
    last_notices: BTreeMap<Offset, bool>,
    dead: BTreeSet<Offset>,
}

fn partition(stage: usize) -> PartitionId {
    PartitionId { topic: topic_id(STAGES[stage].0), index: 0 }
}

fn readers(topic: &str) -> impl Iterator<Item = usize> {
    (0..STAGES.len()).filter(move |&stage| STAGES[stage].0 == topic)
}

impl Model {
    fn new(seed: u64, world: &mut World) -> Self {
        let mut model = Self { rng: Rng::with_seed(seed), ..Self::default() };
        world.configure(&[
            ("share.delivery.count.limit", "4"),
            ("share.record.lock.duration.ms", "15000"),
        ]);
        let plain = Arc::new(world.delivery_rules());
        world.configure(&[
            ("klamm.subscription.type", ["shared", "key_shared"][seed as usize % 2]),
            ("klamm.tree.stages", "a:first,b:left,b:right"),
            ("klamm.tree.timeout.ms", "60000"),
            ("klamm.tree.max.nodes", ["25", "1000"][model.rng.usize(..2)]),
            ("klamm.tree.max.open", "8"),
            ("klamm.tree.outcome.topic", "outcomes"),
            ("errors.deadletterqueue.topic.name", "dlq.roots"),
        ]);
        for rules in [Arc::new(world.delivery_rules()), plain.clone(), plain.clone(), plain] {
            let (cursor, update, accepted, handed) = Default::default();
            let queue = Queue::restore(rules.clone(), &cursor, Offset::ZERO);
            model.leaders.push(Leader { rules, queue, cursor, update, accepted, handed });
        }
        model.logs =
            [("roots", vec![Vec::new(); ROOTS as usize]), ("a", vec![]), ("b", vec![])].into();
        model
    }

    fn is_unlucky(&mut self, one_in: u32) -> bool {
        !self.is_calm && self.rng.u32(..one_in) == 0
    }

    fn end(&self, stage: usize) -> Offset {
        Offset::ZERO + self.logs[STAGES[stage].0].len() as u32
    }

    fn fetch(&mut self, stage: usize, now: Now) {
        let (end, log, mut room) =
            (self.end(stage), &self.logs[STAGES[stage].0], self.rng.u8(1..3));
        self.last_taker += 1;
        let (taker, leader) = (Taker(self.last_taker), &mut self.leaders[stage]);
        let sighting = |at: u32| Sighting {
            offset: Offset::ZERO + at,
            key: Some(Key::of(&[at as u8 % 30])),
            due_ms: 0,
            expires_ms: i64::MAX,
        };
        leader.queue.read(Offset::ZERO..end, (0..log.len() as u32).map(sighting), now.unix_ms);
        leader.queue.join(taker);
        let grants = leader.queue.acquire(taker, now, |_, _| {
            room = room.wrapping_sub(1);
            if room < 3 { Look::Deliver } else { Look::Stop }
        });
        leader.queue.step_aside(taker);
        let mut attempts = Vec::new();
        for &Grant { offset, deliveries } in &grants {
            let own = if stage == 0 {
                vec![(offset, deliveries)]
            } else {
                log[offset.get() as usize].clone()
            };
            let anchor = |&(offset, attempt): &Attempt| Anchor {
                group: "root".into(),
                partition: partition(0),
                offset,
                attempt,
            };
            if stage > 0 {
                leader.queue.anchor(offset, own.iter().map(anchor).collect());
            }
            attempts.extend(own);
        }
        let (offsets, children_left) = (
            grants.iter().map(|it| it.offset).collect(),
            if stage < 2 { self.rng.u8(..3) } else { 0 },
        );
        let job = Job { stage, taker, offsets, attempts, children_left, unanswered: None };
        match stage {
            _ if grants.is_empty() => {}
            0 => leader.handed.push(job),
            _ => self.jobs.push(job),
        }
    }

    /// One step of a worker: it writes a child, hears of that, or gives its verdict.
    fn work(&mut self, now: Now) {
        let Some(place) = self.rng.choice(0..self.jobs.len()) else { return };
        let mut job = self.jobs.swap_remove(place);
        let topic = STAGES.get(job.stage + 1).map_or("", |next| next.0);
        if self.is_unlucky(60) {
            return;
        } else if let Some(child) = job.unanswered {
            self.join(&job.attempts, topic, child, now);
            // The answer may be lost, and the repeat is then stored once or twice.
            if !self.is_unlucky(5) {
                job.attempts.iter().for_each(|it| {
                    self.descendants
                        .entry(*it)
                        .or_default()
                        .extend(readers(topic).map(|stage| (stage, child)))
                });
                (job.unanswered, job.children_left) = (None, job.children_left - 1);
            } else if self.rng.bool() {
                job.unanswered = None;
            }
        } else if job.children_left > 0 {
            job.unanswered = Some(self.end(job.stage + 1));
            self.logs.get_mut(topic).unwrap().push(job.attempts.clone());
        } else {
            return self.judge(job, now);
        }
        self.jobs.push(job);
    }

    fn join(&mut self, attempts: &[Attempt], topic: &str, offset: Offset, now: Now) {
        for stage in readers(topic) {
            let added =
                |&(root, attempt): &Attempt| Tiding { root, attempt, offset, word: Word::Added };
            self.tell(stage, &attempts.iter().map(added).collect::<Vec<_>>(), now);
        }
    }

    fn tell(&mut self, stage: usize, tidings: &[Tiding], now: Now) {
        self.leaders[0].queue.hear((&Text::from(STAGES[stage].1), partition(stage)), tidings, now);
    }

    fn judge(&mut self, job: Job, now: Now) {
        for &offset in &job.offsets {
            let outcome = match () {
                () if self.is_unlucky(15) => Outcome::Release,
                () if self.is_unlucky(60) => Outcome::Reject,
                () => Outcome::Accept,
            };
            let leader = &mut self.leaders[job.stage];
            let verdict = Acknowledgement { first: offset, last: offset, outcomes: vec![outcome] };
            // One below the start is ignored without an error, and is done either way.
            let is_open = offset >= leader.queue.start();
            if leader.queue.acknowledge(job.taker, &[verdict], now).is_ok()
                && outcome == Outcome::Accept
                && is_open
            {
                leader.accepted.push(offset);
            }
        }
    }

    /// Half of a write: its start, or its arrival.
    fn store(&mut self, stage: usize) {
        let leader = &mut self.leaders[stage];
        let Some((update, accepted, handed)) = leader.update.take() else {
            assert!(leader.handed.is_empty() || leader.queue.has_update());
            let (accepted, handed) =
                (std::mem::take(&mut leader.accepted), std::mem::take(&mut leader.handed));
            return leader.update = Some((leader.queue.take_update(), accepted, handed));
        };
        leader.cursor.apply(update);
        self.confirmed.extend(accepted.into_iter().map(|offset| (stage, offset)));
        for Ending { anchors, offset, word } in leader.queue.stored() {
            let tiding = |it: &Anchor| {
                (stage, Tiding { root: it.offset, attempt: it.attempt, offset, word })
            };
            self.news.extend(anchors.iter().map(tiding));
        }
        for job in handed {
            assert!(
                job.attempts.iter().all(|it| self.delivered.insert(*it)),
                "an attempt has come twice"
            );
            self.jobs.push(job);
        }
    }

    fn crash(&mut self, stage: usize) {
        let end = self.end(stage);
        let leader = &mut self.leaders[stage];
        if let Some((update, ..)) = leader.update.take().filter(|_| self.rng.bool()) {
            leader.cursor.apply(update);
        }
        leader.queue = Queue::restore(leader.rules.clone(), &leader.cursor, end);
        (leader.accepted, leader.handed) = Default::default();
    }

    fn pass_news(&mut self, now: Now) {
        let Some(place) = self.rng.choice(0..self.news.len()) else { return };
        let (stage, tiding) =
            if self.is_unlucky(10) { self.news[place] } else { self.news.swap_remove(place) };
        if !self.is_unlucky(100) {
            self.tell(stage, &[tiding], now);
        }
    }

    /// As the shell does, once the cursor has them.
    fn write_out(&mut self) {
        let queue = &mut self.leaders[0].queue;
        let notices: Vec<_> = queue.notices().cloned().collect();
        let letters: Vec<_> = queue.dead_letters().map(|letter| letter.offset).collect();
        (0..2 + usize::from(self.leaders[0].update.is_some())).for_each(|_| self.store(0));
        for notice in notices.iter().filter(|it| !it.is_replayed) {
            let earlier = self.last_notices.insert(notice.offset, notice.is_ack);
            assert!(earlier.is_none_or(|is_ack| is_ack == notice.is_ack), "a root has two fates");
        }
        self.dead.extend(&letters);
        self.leaders[0].queue.told(&notices);
        self.leaders[0].queue.dead_lettered(&letters);
    }

    fn check(&mut self) {
        let queue = &self.leaders[0].queue;
        assert!(queue.open_trees() <= 8);
        for notice in
            queue.notices().filter(|it| it.is_ack && self.checked.insert((it.offset, it.attempt)))
        {
            for descendant in
                self.descendants.get(&(notice.offset, notice.attempt)).into_iter().flatten()
            {
                assert!(self.confirmed.contains(descendant), "{notice:?} before {descendant:?}");
            }
        }
    }

    fn step(&mut self, world: &mut World) {
        let (stage, now) = (self.rng.usize(..STAGES.len()), world.now);
        match self.rng.u32(..400) {
            0 if !self.is_calm => self.crash(stage),
            0..4 => {
                world.advance(secs(self.rng.u64(..4)));
                self.leaders.iter_mut().for_each(|leader| leader.queue.tick(world.now));
            }
            4..14 => self.write_out(),
            14..70 => self.fetch(stage, now),
            70..170 => self.store(stage),
            170..300 => self.work(now),
            _ => self.pass_news(now),
        }
        self.check();
    }
}

#[test]
fn no_root_is_acknowledged_before_its_descendants_and_every_root_ends() {
    let seeds = std::env::var("KLAMM_SEEDS").map_or(40, |count| count.parse().unwrap());
    let (mut acked, mut dead, mut replays) = (0, 0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new();
        let mut model = Model::new(seed, &mut world);
        (0..12_000).for_each(|_| model.step(&mut world));
        model.is_calm = true;
        let is_over = |model: &Model| model.leaders[0].cursor.start() == Offset::ZERO + ROOTS;
        for _ in 0..2_000_000 {
            if is_over(&model) {
                break;
            }
            model.step(&mut world);
        }

        assert!(is_over(&model) && model.leaders[0].queue.size_bytes() < 1_000);
        for root in (0..ROOTS).map(|at| Offset::ZERO + at) {
            assert_eq!(model.last_notices[&root], !model.dead.contains(&root), "root {root}");
        }
        (acked, dead) = (acked + ROOTS as usize - model.dead.len(), dead + model.dead.len());
        replays += model.delivered.len() - ROOTS as usize;
    }
    assert!(
        acked > dead && dead > 0 && replays > 0,
        "{acked} acked, {dead} dead, {replays} replays"
    );
}
