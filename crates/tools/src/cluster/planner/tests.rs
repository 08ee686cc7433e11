use std::collections::BTreeSet;

use super::*;

const RACKS: [&str; 3] = ["a", "b", "c"];

#[derive(Default)]
struct World {
    nodes: BTreeMap<NodeId, Node<'static>>,
    names: Vec<Name>,
    replicas: Vec<Vec<NodeId>>,
    pinned: BTreeSet<usize>,
}

fn id(raw: usize) -> NodeId {
    NodeId::new(raw as i32).unwrap()
}

fn drain(node: usize) -> Goal {
    Goal::Drain { node: id(node), allow_fewer_racks: false }
}

fn spread(counts: &[usize]) -> usize {
    counts.iter().max().unwrap() - counts.iter().min().unwrap()
}

impl World {
    fn with_racks(racks: impl IntoIterator<Item = Option<&'static str>>) -> Self {
        let nodes =
            racks.into_iter().enumerate().map(|(n, rack)| (id(n), Node { rack, is_up: true }));
        Self { nodes: nodes.collect(), ..Self::default() }
    }

    /// Lays the topic out round the first `brokers`.
    fn add_topic(&mut self, partitions: usize, factor: usize, brokers: usize) {
        let topic = format!("t{}", self.names.len());
        for index in 0..partitions {
            self.names.push(Name { topic: topic.clone(), partition: index as i32 });
            self.replicas.push((0..factor).map(|n| id((index + n) % brokers)).collect());
        }
    }

    fn random(rng: &mut fastrand::Rng, has_racks: bool, factor: Option<usize>) -> Self {
        let count = rng.usize(3..9);
        let rack = |_| rng.choice(RACKS).filter(|_| has_racks && rng.u32(..10) > 0);
        let mut world = Self::with_racks((0..count).map(rack));
        for _ in 0..rng.usize(1..8) {
            let factor = factor.unwrap_or(rng.usize(1..=3));
            let mut ids: Vec<_> = (0..rng.usize(factor..=count)).map(id).collect();
            let first = world.replicas.len();
            world.add_topic(rng.usize(1..20), factor, count);
            for replicas in &mut world.replicas[first..] {
                rng.shuffle(&mut ids);
                *replicas = ids[..factor].to_vec();
            }
        }
        world
    }

    /// Carries the plan out, and returns how many replicas that copied.
    fn apply(&mut self, goal: Goal) -> anyhow::Result<usize> {
        let before =
            self.names.iter().zip(&self.replicas).enumerate().map(|(at, (name, replicas))| {
                Placement {
                    name,
                    replicas: replicas.clone(),
                    is_movable: !self.pinned.contains(&at),
                }
            });
        let after = plan(&self.nodes, &before.collect::<Vec<_>>(), goal)?;
        let racks = |ids: &[NodeId]| {
            ids.iter().filter_map(|id| self.nodes[id].rack).collect::<BTreeSet<_>>().len()
        };
        let may_narrow = matches!(goal, Goal::Drain { allow_fewer_racks: true, .. });
        let mut copies = 0;
        for (at, (old, new)) in self.replicas.iter().zip(&after).enumerate() {
            assert_eq!(
                (new.len(), new.iter().collect::<BTreeSet<_>>().len()),
                (old.len(), old.len())
            );
            assert!(may_narrow || racks(new) >= racks(old), "{old:?} to {new:?}");
            assert!(!self.pinned.contains(&at) || old == new);
            let added = new.iter().filter(|id| !old.contains(id));
            copies += added.inspect(|id| assert!(self.nodes[id].is_up)).count();
        }
        self.replicas = after;
        Ok(copies)
    }

    fn count(&self, counts: impl Fn(&[NodeId], &NodeId) -> bool) -> Vec<usize> {
        self.nodes.keys().map(|id| self.replicas.iter().filter(|r| counts(r, id)).count()).collect()
    }

    fn loads(&self) -> Vec<usize> {
        self.count(|replicas, id| replicas.contains(id))
    }

    fn leaders(&self) -> Vec<usize> {
        self.count(|replicas, id| replicas[0] == *id)
    }
}

#[test]
fn without_racks_brokers_end_even_with_the_fewest_copies() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let factor = [None, Some(1), Some(3)][seed as usize % 3];
        let mut world = World::random(&mut rng, false, factor);
        let mut loads = world.loads();
        loads.sort_by_key(|&load| Reverse(load));
        let (total, count) = (loads.iter().sum::<usize>(), loads.len());
        let share = |rank| total / count + usize::from(rank < total % count);
        let surplus = loads.iter().enumerate().map(|(rank, load)| load.saturating_sub(share(rank)));

        assert_eq!(world.apply(Goal::Even).unwrap(), surplus.sum::<usize>(), "seed {seed}");
        assert!(spread(&world.loads()) <= 1, "seed {seed}");
        assert!(factor.is_none() || spread(&world.leaders()) <= 1, "seed {seed}");
    }
}

#[test]
fn with_racks_outages_and_offline_partitions_a_second_run_changes_nothing() {
    let mut copies = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::random(&mut rng, true, None);
        world.nodes.get_mut(&id(0)).unwrap().is_up = rng.bool();
        world.pinned = (0..world.names.len()).filter(|_| rng.u32(..10) == 0).collect();
        let before = world.loads();
        copies += world.apply(Goal::Even).unwrap();
        assert!(spread(&world.loads()) <= spread(&before), "seed {seed}");
        assert!(world.nodes[&id(0)].is_up || world.loads()[0] == before[0], "seed {seed}");

        let first = world.replicas.clone();
        world.apply(Goal::Even).unwrap();
        assert_eq!(world.replicas, first, "seed {seed}");
    }
    assert!(copies > 3_000);
}

#[test]
fn a_drain_copies_just_what_the_node_had() {
    let mut drained = 0;
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::random(&mut rng, seed % 2 == 0, None);
        world.nodes.get_mut(&id(1)).unwrap().is_up = rng.bool();
        let (before, had) = (world.replicas.clone(), world.loads()[1]);
        let Ok(copies) = world.apply(drain(1)) else {
            assert!(seed % 2 == 0 || world.nodes.len() == 3, "seed {seed}");
            continue;
        };
        assert_eq!((copies, world.loads()[1]), (had, 0), "seed {seed}");
        assert!(
            before.iter().zip(&world.replicas).all(|(old, new)| old.contains(&id(1)) || old == new)
        );
        drained += 1;
    }
    assert!(drained > 200);
}

#[test]
fn a_drain_says_what_it_lacks() {
    let mut world = World::with_racks(RACKS.map(Some));
    world.add_topic(1, 3, 3);
    let refusal = world.apply(drain(2)).unwrap_err().to_string();
    assert!(refusal.starts_with("too few brokers to drain 2: t0-0 has 3 replicas"), "{refusal}");

    world.nodes.insert(id(3), Node { rack: Some("a"), is_up: true });
    assert!(
        world.apply(drain(2)).unwrap_err().to_string().contains("t0-0 would be in fewer racks")
    );
    world.apply(Goal::Drain { node: id(2), allow_fewer_racks: true }).unwrap();
    assert_eq!(world.loads(), [1, 1, 0, 1]);
}

#[test]
fn a_new_broker_gets_its_share_of_every_topic() {
    let mut world = World::with_racks([None; 4]);
    (0..10).for_each(|_| world.add_topic(12, 3, 3));
    world.apply(Goal::Even).unwrap();
    for topic in world.replicas.chunks(12) {
        let share = topic.iter().filter(|replicas| replicas.contains(&id(3))).count();
        assert!((8..=10).contains(&share), "{share} of 36");
    }
    assert_eq!(world.leaders(), [30; 4]);
}

#[test]
fn fifty_thousand_partitions_spread_over_new_brokers_in_every_rack() {
    let mut world = World::with_racks(RACKS.into_iter().cycle().take(12).map(Some));
    (0..500).for_each(|_| world.add_topic(102, 3, 6));
    assert_eq!(world.apply(Goal::Even).unwrap(), 51_000 * 3 / 2);
    assert_eq!((spread(&world.loads()), spread(&world.leaders())), (0, 0));
    world.apply(drain(0)).unwrap();
    assert_eq!([3, 6, 9].map(|n| world.loads()[n]), [17_000; 3]);
    assert!(world.leaders().iter().all(|&led| led < 51_000 / 10), "{:?}", world.leaders());
}
