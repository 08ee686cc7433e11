//! Shares out partitions among members.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};

use klamm_protocol::{PartitionId, TopicId};

use super::Partitions;

/// Members are known by their place in `members`.
pub(super) struct Problem<'a> {
    /// The distinct subscriptions, as topics with their numbers of partitions.
    pub(super) classes: Vec<BTreeMap<TopicId, i32>>,
    /// Each member's class, and its target so far.
    pub(super) members: Vec<(usize, &'a Partitions)>,
}

impl Problem<'_> {
    /// Each topic's size and the classes that want it.
    fn topics(&self) -> BTreeMap<TopicId, (i32, Vec<usize>)> {
        let mut topics = BTreeMap::new();
        for (class, wanted) in self.classes.iter().enumerate() {
            for (&topic, &size) in wanted {
                topics.entry(topic).or_insert((size, Vec::new())).1.push(class);
            }
        }
        topics
    }

    /// Gives each subscriber of a topic one run of its partitions, so that members have the same
    /// numbers in topics of the same size.
    pub(super) fn range(&self) -> Vec<Partitions> {
        let mut by_class = vec![Vec::new(); self.classes.len()];
        (0..self.members.len()).for_each(|member| by_class[self.members[member].0].push(member));
        let mut targets = vec![Partitions::new(); self.members.len()];
        for (topic, (size, classes)) in self.topics() {
            let size = size as usize;
            let count: usize = classes.iter().map(|&class| by_class[class].len()).sum();
            let firsts = classes.iter().flat_map(|&class| by_class[class].iter().take(size));
            let takers: BTreeSet<_> = firsts.collect();
            let mut partitions = (0..size as i32).map(|index| PartitionId { topic, index });
            for (place, &member) in takers.into_iter().enumerate() {
                let share = size / count + usize::from(place < size % count);
                targets[member].extend(partitions.by_ref().take(share));
            }
        }
        targets
    }

    /// Evens out the members' loads, and moves a partition only if that makes them more even.
    pub(super) fn uniform(&self) -> Vec<Partitions> {
        // Topics that the same classes want are alike, so a search looks at one of them.
        let topics = self.topics();
        let audiences: BTreeSet<&[usize]> =
            topics.values().map(|(_, classes)| &classes[..]).collect();
        let audiences: Vec<_> = audiences.into_iter().collect();
        let audience_of: HashMap<_, _> = topics
            .iter()
            .map(|(topic, (_, classes))| (topic, audiences.partition_point(|a| *a < &classes[..])))
            .collect();
        let mut loads = Loads::new(self, audiences);

        let mut taken = HashSet::new();
        for (member, &(class, target)) in self.members.iter().enumerate() {
            for &partition in target {
                let size = self.classes[class].get(&partition.topic);
                if size.is_some_and(|&size| partition.index < size) && taken.insert(partition) {
                    loads.give(member, audience_of[&partition.topic], partition);
                }
            }
        }
        let mut scarce_first: Vec<_> = topics.iter().collect();
        scarce_first.sort_by_key(|(_, (_, classes))| classes.len());
        for (&topic, &(size, _)) in scarce_first {
            let audience = audience_of[&topic];
            let all = (0..size).map(|index| PartitionId { topic, index });
            for partition in all.filter(|partition| !taken.contains(partition)) {
                loads.give(loads.lightest(audience).1, audience, partition);
            }
        }
        while loads.even_out() {}
        loads.held.into_iter().map(|held| held.into_values().flatten().collect()).collect()
    }
}

struct Loads<'a> {
    problem: &'a Problem<'a>,
    audiences: Vec<&'a [usize]>,
    /// Each member's partitions, by audience.
    held: Vec<BTreeMap<usize, Vec<PartitionId>>>,
    counts: Vec<usize>,
    /// Each class's members, each after its count.
    ranks: Vec<BTreeSet<(usize, usize)>>,
}

impl<'a> Loads<'a> {
    fn new(problem: &'a Problem<'a>, audiences: Vec<&'a [usize]>) -> Self {
        let mut ranks = vec![BTreeSet::new(); problem.classes.len()];
        for (member, (class, _)) in problem.members.iter().enumerate() {
            ranks[*class].insert((0, member));
        }
        let members = problem.members.len();
        Self {
            problem,
            audiences,
            held: vec![BTreeMap::new(); members],
            counts: vec![0; members],
            ranks,
        }
    }

    fn lightest(&self, audience: usize) -> (usize, usize) {
        let firsts = self.audiences[audience].iter().filter_map(|&class| self.ranks[class].first());
        *firsts.min().expect("a topic is here because some member wants it")
    }

    fn give(&mut self, member: usize, audience: usize, partition: PartitionId) {
        self.held[member].entry(audience).or_default().push(partition);
        self.set_count(member, self.counts[member] + 1);
    }

    fn set_count(&mut self, member: usize, count: usize) {
        let ranks = &mut self.ranks[self.problem.members[member].0];
        ranks.remove(&(std::mem::replace(&mut self.counts[member], count), member));
        ranks.insert((count, member));
    }

    /// Lets the heaviest member give away one partition at a time. False if none could.
    fn even_out(&mut self) -> bool {
        let mut givers: BinaryHeap<_> = self.counts.iter().copied().zip(0..).collect();
        let mut moved_any = false;
        while let Some((_, giver)) = givers.pop() {
            let count = self.counts[giver];
            let mut takers =
                self.held[giver].keys().map(|&audience| (audience, self.lightest(audience)));
            let Some((audience, (_, taker))) =
                takers.find(|(_, (lightest, _))| lightest + 1 < count)
            else {
                continue;
            };
            let own = self.held[giver].get_mut(&audience).expect("it was just found");
            let partition = own.pop().expect("an empty list is removed");
            if own.is_empty() {
                self.held[giver].remove(&audience);
            }
            self.set_count(giver, count - 1);
            self.give(taker, audience, partition);
            givers.push((count - 1, giver));
            moved_any = true;
        }
        moved_any
    }
}
