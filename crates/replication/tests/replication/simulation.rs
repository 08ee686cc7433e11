//! Five brokers and the real controller, on a network that loses, repeats and delays messages. Raft is
//! taken on trust: there is one series of images, which each broker sees late and with gaps.
//! `KLAMM_SEEDS=100000 cargo test --release -p klamm-replication` looks further.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use klamm_metadata::*;
use klamm_protocol::{NodeId, PartitionId, TopicId};
use klamm_replication::Role;
use uuid::Uuid;

use crate::log::{Record, raw};
use crate::node::{Answer, Fetch, Node, Process};

const BROKERS: usize = 5;
const SESSION: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(10);
/// Stands for the controller where a link is named.
const CONTROLLER: usize = BROKERS;

#[derive(Clone)]
enum Message {
    Command(Command),
    Heartbeat(NodeId, i64),
    Fetch(Fetch),
    Answer(u64, Answer),
}

struct World {
    rng: fastrand::Rng,
    now: Instant,
    id: PartitionId,
    /// Under `os` an append is durable at once, and no power is cut.
    syncs: bool,
    images: Vec<Image>,
    liveness: Liveness,
    nodes: Vec<Node>,
    /// By time of arrival, each with its receiver.
    network: BTreeMap<(Instant, u64), (usize, Message)>,
    /// From and to.
    cut_links: BTreeSet<(usize, usize)>,
    is_stormy: bool,
    serial: u64,
    /// Whatever any broker has ever taken for committed.
    history: Vec<Record>,
    seen: BTreeMap<&'static str, usize>,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let node = |n| Node { id: NodeId::new(n).unwrap(), ..Node::default() };
        let mut world = Self {
            syncs: rng.u32(..3) > 0,
            rng,
            now,
            id: PartitionId { topic: TopicId::new(Uuid::max()).unwrap(), index: 0 },
            images: vec![Image::default()],
            liveness: Liveness::new(SESSION, now),
            nodes: (0..BROKERS as i32).map(node).collect(),
            network: BTreeMap::new(),
            cut_links: BTreeSet::new(),
            is_stormy: false,
            serial: 0,
            history: Vec::new(),
            seen: BTreeMap::new(),
        };
        while world.image().brokers().len() < BROKERS {
            world.step();
        }
        let name = TopicName::new(&Namespace::public_default(), "t").unwrap();
        let overrides = [("min.insync.replicas".into(), world.rng.u32(1..=3).to_string())].into();
        let layout = Layout::Spread { partitions: 1, replication_factor: 3 };
        world.decide(Command::CreateTopic(NewTopic {
            id: world.id.topic,
            name,
            layout,
            overrides,
        }));
        world
    }

    fn image(&self) -> &Image {
        self.images.last().unwrap()
    }

    fn partition(&self) -> &Partition {
        self.image().partition(self.id).unwrap().1
    }

    fn saw(&mut self, event: &'static str, happened: bool) {
        *self.seen.entry(event).or_default() += usize::from(happened);
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn decide(&mut self, command: Command) {
        let Ok(decision) = decide(self.image(), command) else { return };
        if decision.records.is_empty() {
            return;
        }
        let mut next = self.image().clone();
        next.apply(self.images.len() as u64, &decision.records);
        if let Some((_, was)) =
            self.image().partition(self.id).map(|(topic, it)| (topic, it.clone()))
        {
            let (before, is) =
                (self.image().leader_epoch(&was), next.partition(self.id).unwrap().1);
            let has_new_leader = is.leader != was.leader;
            assert!(next.leader_epoch(is) >= before + u32::from(has_new_leader));
            let comes_from = |set: &[NodeId]| is.leader.is_some_and(|it| set.contains(&it));
            self.saw("a failover", has_new_leader && comes_from(&was.in_sync));
            self.saw("an eligible leader", comes_from(&was.eligible));
            self.saw("a last known leader", comes_from(&was.last_known));
            self.saw("a follower joining", is.in_sync.len() > was.in_sync.len());
            self.saw("a move ending", was.is_moving() && !is.is_moving());
        }
        self.images.push(next);
    }

    fn send(&mut self, from: usize, to: usize, message: Message) {
        let copies = if self.is_stormy {
            *self.rng.choice(&[0, 1, 1, 1, 1, 1, 1, 1, 1, 2]).unwrap()
        } else {
            1
        };
        for _ in 0..copies * usize::from(!self.cut_links.contains(&(from, to))) {
            let is_late = self.is_stormy && self.rng.u32(..12) == 0;
            let delay = Duration::from_millis(self.rng.u64(..if is_late { 6_000 } else { 30 }));
            let key = (self.now + delay, self.next_serial());
            self.network.insert(key, (to, message.clone()));
        }
    }

    fn deliver(&mut self, to: usize, message: Message) {
        match message {
            Message::Command(command) => self.decide(command),
            Message::Heartbeat(id, epoch) => self.liveness.heard(id, epoch),
            Message::Fetch(fetch) => {
                let answer = self.nodes[to].answer(&fetch, self.now, &mut self.rng);
                self.send(to, fetch.from.get() as usize, Message::Answer(fetch.number, answer));
            }
            Message::Answer(number, answer) => {
                let was_cut = self.nodes[to].take_in(number, answer);
                self.saw("a log cut back", was_cut);
            }
        }
    }

    fn step(&mut self) {
        self.now += STEP;
        while let Some(first) = self.network.first_entry().filter(|it| it.key().0 <= self.now) {
            let (to, message) = first.remove();
            self.deliver(to, message);
            self.check();
        }
        let image = self.images.last().unwrap();
        self.liveness
            .check(image, self.now, |it| self.nodes[it.id.get() as usize].process.is_none())
            .into_iter()
            .for_each(|command| self.decide(command));
        for n in 0..BROKERS {
            self.work(n);
            self.check();
        }
        if self.is_stormy && self.rng.u32(..25) == 0 {
            self.disturb();
            self.check();
        }
    }

    fn work(&mut self, n: usize) {
        let (serial, latest) = (self.next_serial(), self.images.len() - 1);
        let (node, rng) = (&mut self.nodes[n], &mut self.rng);
        let Some(process) = &mut node.process else {
            if rng.u32(..if self.is_stormy { 120 } else { 2 }) == 0 {
                node.process =
                    Some(Process { number: serial, applied: latest, ..Process::default() });
            }
            return;
        };
        if rng.u32(..8) == 0 && !self.cut_links.contains(&(CONTROLLER, n)) {
            process.applied = rng.usize(process.applied..=latest).max(rng.usize(..=latest));
        }
        let image = &self.images[process.applied];
        let own = image.broker(node.id);
        // The model tells a process's own registration by the rack that it names.
        let rack = Some(process.number.to_string());
        let Some(own) = own.filter(|own| own.rack == rack) else {
            let after = own.map(|own| own.epoch);
            let is_unsynced = !self.syncs && (after.is_none() || after != node.stopped_in);
            let unsynced = is_unsynced.then_some(self.id.topic).into_iter().collect();
            let (id, directory, process) = (node.id, node.directory, process.number);
            let new = Registration {
                id,
                directory,
                process,
                after,
                rack,
                unsynced,
                ..Default::default()
            };
            if rng.u32(..10) == 0 {
                self.send(n, CONTROLLER, Message::Command(Command::RegisterBroker(new)));
            }
            return;
        };
        let (id, epoch) = (node.id, own.epoch);
        process.broker_epoch = Some(epoch);
        let set_state = |state| Message::Command(Command::SetBrokerState { id, epoch, state });
        let mut messages = Vec::new();
        if rng.u32(..8) == 0 {
            messages.push((CONTROLLER, Message::Heartbeat(id, epoch)));
            match (process.is_stopping, own.state) {
                (false, BrokerState::Fenced) => {
                    messages.push((CONTROLLER, set_state(BrokerState::Active)))
                }
                (true, BrokerState::Active) => {
                    messages.push((CONTROLLER, set_state(BrokerState::Stopping)))
                }
                (true, _) => {
                    messages.push((CONTROLLER, set_state(BrokerState::Fenced)));
                    node.sync();
                    (node.process, node.stopped_in) = (None, Some(epoch));
                    node.log.limit = 0;
                }
                _ => {}
            }
        }
        node.adopt(image, self.id);
        match rng.u32(..10) {
            0..3 => node.produce(serial),
            3 => node.review(self.now, rng.bool()),
            4..7 => node.sync(),
            _ => {}
        }
        if !self.syncs {
            node.sync();
        }
        if let Some(Role::Leader(leadership)) = node.role().filter(|_| rng.u32(..5) == 0) {
            let command = leadership.proposal().map(|it| Command::ChangeInSync(vec![it.clone()]));
            messages.extend(command.map(|command| (CONTROLLER, Message::Command(command))));
        }
        if let Some(leader) = image.partition(self.id).and_then(|(_, it)| it.leader) {
            messages.extend(
                node.fetch(serial, self.now).map(|it| (leader.get() as usize, Message::Fetch(it))),
            );
        }
        messages.into_iter().for_each(|(to, message)| self.send(n, to, message));
    }

    fn disturb(&mut self) {
        let leader = self.partition().leader.filter(|_| self.rng.bool());
        let n = leader.map_or(self.rng.usize(..BROKERS), |leader| leader.get() as usize);
        let (id, partitions) = (self.id, vec![self.id]);
        match self.rng.u32(..100) {
            0..12 => self.crash(n, false),
            12..24 => self.crash(n, self.syncs),
            24 => (0..BROKERS).for_each(|n| self.crash(n, self.syncs)),
            25..27 if self.partition().in_sync.len() > 1 => {
                let directory = DirectoryId::new(Uuid::from_u128(self.next_serial().into()));
                self.nodes[n] = Node { id: self.nodes[n].id, directory, ..Node::default() };
            }
            27..33 => self.nodes[n].process.iter_mut().for_each(|it| it.is_stopping = true),
            33..45 => {
                let (is_out, is_in) =
                    *self.rng.choice(&[(true, true), (true, false), (false, true)]).unwrap();
                for other in (0..=CONTROLLER).filter(|_| self.rng.u32(..3) > 0) {
                    self.cut_links.extend(is_out.then_some((n, other)));
                    self.cut_links.extend(is_in.then_some((other, n)));
                }
            }
            45..65 => self.cut_links.clear(),
            65..77 => {
                let mut brokers: Vec<_> = (0..BROKERS as i32).collect();
                self.rng.shuffle(&mut brokers);
                brokers.truncate(self.rng.usize(1..=4));
                let target = (self.rng.u32(..4) > 0).then_some(brokers);
                self.decide(Command::Reassign { moves: vec![(id, target)], may_resize: true });
            }
            77..85 => self.decide(Command::Elect { election: Election::Preferred, partitions }),
            85..90 => {
                let change = ConfigChange::Set(self.rng.u32(1..=3).to_string());
                let (resource, changes) =
                    (ConfigResource::Topic(id.topic), vec![("min.insync.replicas".into(), change)]);
                self.decide(Command::AlterConfigs { resource, changes, replace: false });
            }
            90..95 => self.liveness = Liveness::new(SESSION, self.now),
            _ => {
                let log = &mut self.nodes[n].log;
                log.start = self.rng.usize(log.start..=log.committed);
            }
        }
    }

    fn crash(&mut self, n: usize, loses_power: bool) {
        let Node { process, log, .. } = &mut self.nodes[n];
        if loses_power {
            log.cut(self.rng.usize(log.durable..=log.end()));
        }
        // Recovery syncs what it finds, and knows only an old high watermark.
        (*process, log.durable, log.limit) = (None, log.end(), 0);
        log.committed = self.rng.usize(log.start..=log.committed);
    }

    fn check(&mut self) {
        let image = self.images.last().unwrap();
        let Some((_, partition)) = image.partition(self.id) else { return };
        for Node { id, log, .. } in &self.nodes {
            for at in self.history.len()..log.committed {
                self.history
                    .push(log.get(at).unwrap_or_else(|| panic!("{id} starts past all commits")));
            }
            // Epochs only rise within a log, so its newest committed records stand for the rest.
            for at in (log.first..log.committed).rev().take(3) {
                assert_eq!(log.get(at), Some(self.history[at]), "offset {at} has two values");
            }
        }
        assert!(partition.leader.is_none_or(|leader| partition.in_sync.contains(&leader)));
        assert!(partition.in_sync.iter().all(|&id| !image.broker(id).unwrap().is_fenced()));
        assert_eq!(partition.leader.is_none(), partition.in_sync.is_empty());
        for Node { id, log, directory, process, .. } in &self.nodes {
            let is_trusted =
                partition.relies_on(*id) && image.broker(*id).unwrap().directory == *directory;
            if let Some(last) = self.history.len().checked_sub(1).filter(|_| is_trusted) {
                assert!(
                    log.durable > last,
                    "{id} could lead, and lacks a committed record: {partition:?}"
                );
                assert!(last < log.first || log.get(last) == Some(self.history[last]));
            }
            if let Some(Process { role: Role::Leader(leadership), .. }) = process
                && leadership.epoch() == image.leader_epoch(partition)
                && leadership.epoch_start().is_some_and(|start| raw(start) <= log.committed)
            {
                assert_eq!(log.committed, self.history.len(), "the high watermark went back");
            }
        }
    }

    /// Once the faults end, every replica catches up and records are committed again.
    fn recover(&mut self) {
        (self.is_stormy, self.cut_links) = (false, BTreeSet::new());
        (0..800).for_each(|_| self.step());
        let partition = self.partition();
        if !partition.replicas.iter().any(|&id| partition.relies_on(id)) {
            return self.saw("every trusted disk wiped", true);
        }
        let before = self.history.len();
        for _ in 0..3_000 {
            self.step();
            let partition = self.partition();
            let is_whole =
                partition.in_sync.len() == partition.replicas.len() && !partition.is_moving();
            if is_whole && self.history.len() > before {
                for id in partition.replicas.iter() {
                    let log = &self.nodes[id.get() as usize].log;
                    assert!(
                        (log.first..self.history.len())
                            .all(|at| log.get(at) == Some(self.history[at]))
                    );
                }
                return self.saw("a full recovery", true);
            }
        }
        panic!(
            "no recovery: {:?}\n{:?}",
            self.partition(),
            self.image().brokers().collect::<Vec<_>>()
        );
    }
}

#[test]
fn no_fault_loses_or_changes_a_committed_record() {
    let seeds = std::env::var("KLAMM_SEEDS").map_or(60, |count| count.parse().unwrap());
    let mut seen = BTreeMap::<_, usize>::new();
    for seed in 0..seeds {
        let run = || {
            let mut world = World::new(seed);
            world.is_stormy = true;
            (0..3_000).for_each(|_| world.step());
            world.recover();
            world.seen
        };
        let events = std::panic::catch_unwind(run).unwrap_or_else(|_| panic!("seed {seed}"));
        events.into_iter().for_each(|(event, count)| *seen.entry(event).or_default() += count);
    }
    println!("{seen:#?}");
    assert!(seen.values().all(|&count| count > 0), "the runs were too tame: {seen:?}");
    assert!(seen["a full recovery"] > seeds as usize / 2);
}
