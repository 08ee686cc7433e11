//! Decides where replicas go. A plan keeps each replication factor and each partition's number of
//! racks, and the same cluster always gets the same plan.

mod leaders;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, ensure};
use klamm_protocol::NodeId;

use super::state::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// Evens out the brokers that are up. The others keep what they have.
    Even,
    /// Changes only the partitions that have a replica on `node`.
    Drain { node: NodeId, allow_fewer_racks: bool },
}

pub(super) struct Node<'a> {
    pub rack: Option<&'a str>,
    pub is_up: bool,
}

#[derive(Clone)]
pub(super) struct Placement<'a> {
    pub name: &'a Name,
    /// The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub is_movable: bool,
}

struct Layout<'a> {
    nodes: &'a BTreeMap<NodeId, Node<'a>>,
    partitions: Vec<Placement<'a>>,
    /// How many replicas each broker has that may take more.
    load: BTreeMap<NodeId, usize>,
    topic_load: HashMap<(&'a str, NodeId), isize>,
}

/// Returns the replicas of each partition, in the order given.
pub(super) fn plan(
    nodes: &BTreeMap<NodeId, Node<'_>>,
    before: &[Placement<'_>],
    goal: Goal,
) -> anyhow::Result<Vec<Vec<NodeId>>> {
    let mut layout = Layout::new(nodes, before);
    match goal {
        Goal::Even => layout.even_out(),
        Goal::Drain { node, allow_fewer_racks } => layout.drain(node, allow_fewer_racks)?,
    }
    let Layout { partitions, load, .. } = layout;
    let mut after: Vec<_> = partitions.into_iter().map(|partition| partition.replicas).collect();
    let (moved, still): (Vec<_>, Vec<_>) = (0..before.len())
        .filter(|&at| before[at].is_movable)
        .partition(|&at| after[at] != before[at].replicas);
    let free = if goal == Goal::Even { [still, moved].concat() } else { moved };
    leaders::even_out(load.into_keys(), &mut after, &free);
    Ok(after)
}

impl<'a> Layout<'a> {
    fn new(nodes: &'a BTreeMap<NodeId, Node<'a>>, partitions: &[Placement<'a>]) -> Self {
        let load = nodes.iter().filter(|(_, node)| node.is_up).map(|(&id, _)| (id, 0)).collect();
        let mut layout =
            Self { nodes, partitions: partitions.to_vec(), load, topic_load: HashMap::new() };
        for partition in partitions {
            partition.replicas.iter().for_each(|&id| layout.count(partition.name, id, 1));
        }
        layout
    }

    fn drain(&mut self, node: NodeId, allow_fewer_racks: bool) -> anyhow::Result<()> {
        self.load.remove(&node);
        let mut leaving = self.movable_on(node);
        // Those with the fewest brokers to choose from choose first.
        leaving.sort_by_key(|&at| Reverse(self.partitions[at].replicas.len()));
        for at in leaving {
            let Placement { name, replicas, .. } = &self.partitions[at];
            let free = self.load.iter().filter(|(id, _)| !replicas.contains(id));
            let best = free.min_by_key(|&(&id, load)| {
                (!self.keeps_racks(at, node, id), load, self.topic_load(at, id))
            });
            let (&to, _) = best.with_context(|| {
                format!(
                    "too few brokers to drain {node}: {name} has {} replicas, and every other \
                     broker that is up ({}) holds one; add a broker first",
                    replicas.len(),
                    self.load.len(),
                )
            })?;
            ensure!(
                allow_fewer_racks || self.keeps_racks(at, node, to),
                "without broker {node}, {name} would be in fewer racks; add a broker to its rack \
                 first, or pass --allow-fewer-racks"
            );
            self.shift(at, node, to);
        }
        Ok(())
    }

    fn even_out(&mut self) {
        // Moves that even out their topic too come first, or a new broker would get whole topics.
        // They go from above the mean to below it, so that none has to be made up for.
        let (total, brokers) = (self.load.values().sum::<usize>(), self.load.len().max(1));
        let across_mean = |more, less| more > total.div_ceil(brokers) && less < total / brokers;
        for topic_lead in [4, 2, 1] {
            self.sweep(topic_lead, across_mean);
        }
        while self.sweep(isize::MIN, |more, less| more >= less + 2) {}
    }

    /// Moves replicas from the fullest brokers to the emptiest, while their loads are `uneven` and
    /// the giver has at least `topic_lead` more of the topic. Each pair of brokers looks at a
    /// replica once. False if nothing moved.
    fn sweep(&mut self, topic_lead: isize, uneven: impl Fn(usize, usize) -> bool + Copy) -> bool {
        let held: HashMap<_, _> = self.load.keys().map(|&id| (id, self.movable_on(id))).collect();
        let mut unseen = HashMap::new();
        let mut moved = false;
        loop {
            let mut by_load: Vec<_> = self.load.iter().map(|(&id, &load)| (load, id)).collect();
            by_load.sort_unstable();
            let mut pairs = by_load.iter().rev().flat_map(|&(more, from)| {
                let emptier = by_load.iter().take_while(move |(less, _)| uneven(more, *less));
                emptier.map(move |&(_, to)| (from, to))
            });
            let next = pairs.find_map(|(from, to)| {
                let at = unseen.entry((from, to)).or_insert_with(|| held[&from].iter()).find(
                    |&&at| {
                        let replicas = &self.partitions[at].replicas;
                        replicas.contains(&from)
                            && !replicas.contains(&to)
                            && self.topic_load(at, from) - self.topic_load(at, to) >= topic_lead
                            && self.keeps_racks(at, from, to)
                    },
                )?;
                Some((*at, from, to))
            });
            let Some((at, from, to)) = next else { return moved };
            self.shift(at, from, to);
            moved = true;
        }
    }

    /// In an order that favours no topic.
    fn movable_on(&self, id: NodeId) -> Vec<usize> {
        let holds = |&at: &usize| {
            self.partitions[at].is_movable && self.partitions[at].replicas.contains(&id)
        };
        let mut held: Vec<_> = (0..self.partitions.len()).filter(holds).collect();
        fastrand::Rng::with_seed(id.get() as u64).shuffle(&mut held);
        held
    }

    /// A broker without a rack adds to no partition's spread.
    fn keeps_racks(&self, at: usize, from: NodeId, to: NodeId) -> bool {
        let rack = |id| self.nodes.get(&id).and_then(|node| node.rack);
        let others = || self.partitions[at].replicas.iter().filter(|&&id| id != from);
        let adds_rack = |id| rack(id).is_some() && others().all(|&other| rack(other) != rack(id));
        adds_rack(to) || !adds_rack(from)
    }

    fn topic_load(&self, at: usize, id: NodeId) -> isize {
        self.topic_load.get(&(&*self.partitions[at].name.topic, id)).copied().unwrap_or(0)
    }

    fn shift(&mut self, at: usize, from: NodeId, to: NodeId) {
        let Placement { name, ref mut replicas, .. } = self.partitions[at];
        replicas.iter_mut().filter(|id| **id == from).for_each(|id| *id = to);
        self.count(name, from, -1);
        self.count(name, to, 1);
    }

    fn count(&mut self, name: &'a Name, id: NodeId, change: isize) {
        self.load.entry(id).and_modify(|load| *load = load.saturating_add_signed(change));
        *self.topic_load.entry((&name.topic, id)).or_default() += change;
    }
}
