//! Evens out preferred leaders by reordering replicas, which copies no data.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use klamm_protocol::NodeId;

struct Leaders<'a> {
    partitions: &'a mut [Vec<NodeId>],
    led: BTreeMap<NodeId, usize>,
    /// By leader and follower, the partitions that one could hand to the other. An entry may be
    /// out of date.
    offers: BTreeMap<NodeId, BTreeMap<NodeId, Vec<usize>>>,
}

/// Reorders only the partitions that `free` lists, and its later ones for choice.
pub(super) fn even_out(
    brokers: impl Iterator<Item = NodeId>,
    partitions: &mut [Vec<NodeId>],
    free: &[usize],
) {
    let mut led: BTreeMap<_, _> = brokers.map(|id| (id, 0)).collect();
    for &first in partitions.iter().filter_map(|replicas| replicas.first()) {
        led.entry(first).and_modify(|count| *count += 1);
    }
    let mut leaders = Leaders { partitions, led, offers: BTreeMap::new() };
    free.iter().for_each(|&at| leaders.offer(at));
    loop {
        let mut busiest: Vec<_> = leaders.led.keys().copied().collect();
        busiest.sort_by_key(|id| Reverse(leaders.led[id]));
        if !busiest.into_iter().any(|id| leaders.relieve(id)) {
            return;
        }
    }
}

impl Leaders<'_> {
    fn offer(&mut self, at: usize) {
        let Some((&leader, followers)) = self.partitions[at].split_first() else { return };
        for &follower in followers.iter().filter(|id| self.led.contains_key(id)) {
            self.offers.entry(leader).or_default().entry(follower).or_default().push(at);
        }
    }

    /// Hands a partition on, through other brokers if need be, to one that leads at least two fewer.
    fn relieve(&mut self, source: NodeId) -> bool {
        let mut reached = BTreeMap::from([(source, None)]);
        let (mut queue, mut idlest) = (VecDeque::from([source]), source);
        let fewest = self.led.values().copied().min().unwrap_or(0);
        while self.led[&idlest] > fewest
            && let Some(giver) = queue.pop_front()
        {
            for (&taker, offered) in self.offers.entry(giver).or_default() {
                while offered.pop_if(|at| self.partitions[*at][0] != giver).is_some() {}
                if let Some(&at) = offered.last().filter(|_| !reached.contains_key(&taker)) {
                    reached.insert(taker, Some((giver, at)));
                    queue.push_back(taker);
                    idlest = std::cmp::min_by_key(idlest, taker, |id| self.led[id]);
                }
            }
        }
        if self.led[&idlest] + 2 > self.led[&source] {
            return false;
        }
        self.led.entry(source).and_modify(|count| *count -= 1);
        self.led.entry(idlest).and_modify(|count| *count += 1);
        let mut taker = idlest;
        while let Some((giver, at)) = reached[&taker] {
            self.partitions[at].sort_by_key(|&id| id != taker);
            self.offer(at);
            taker = giver;
        }
        true
    }
}
