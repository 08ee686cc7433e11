//! Who may lead a partition. Every change to a partition ends in [`settle`].
//!
//! Whoever is in sync or eligible has every committed record: the high watermark waits for the
//! first, and stands still while there are any of the second.

use std::collections::BTreeMap;

use klamm_protocol::{LeaderEpoch, NodeId, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Decision, Outcome, Refusal, moves};
use crate::{Image, Partition, Record, Replicas, Topic};

/// A leader's wish for another in-sync set. It holds only against the state that the leader saw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal {
    pub partition: PartitionId,
    pub leader_epoch: LeaderEpoch,
    pub version: u32,
    /// Each with the broker epoch in which it was found to have caught up.
    pub joining: Vec<(NodeId, i64)>,
    pub leaving: Replicas,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    Preferred,
    /// Gives a partition without a leader one that may lack committed records.
    Unclean,
}

/// What is left of a replica that leaves the in-sync set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remains {
    All,
    /// What a power cut may have spared.
    Synced,
    Damaged,
    Nothing,
}

/// The changes of one decision.
pub(super) struct Edits<'a> {
    image: &'a Image,
    changed: BTreeMap<TopicId, BTreeMap<i32, Partition>>,
}

impl<'a> Edits<'a> {
    pub(super) fn new(image: &'a Image) -> Self {
        Self { image, changed: BTreeMap::new() }
    }

    /// An error leaves the partition as it was.
    pub(super) fn one(
        &mut self,
        id: PartitionId,
        edit: impl FnOnce(&Topic, &mut Partition) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let image = self.image;
        let topic = image.topic_by_id(id.topic).ok_or(Refusal::UnknownTopic)?;
        let stored = topic.partition(id.index).ok_or(Refusal::UnknownPartition)?;
        let before = self.changed.get(&id.topic).and_then(|all| all.get(&id.index));
        let before = before.unwrap_or(stored);
        let mut after = before.clone();
        edit(topic, &mut after)?;
        settle(image, topic, &mut after);
        if after != *before {
            after.version = before.version + 1;
            // A replica that is dropped empties its log, so what a leader knows of it must not last.
            let drops_any = before.replicas.iter().any(|id| !after.replicas.contains(id));
            if after.leader != before.leader || drops_any {
                after.elected_epoch = image.leader_epoch(before) + 1;
                after.elected_incarnation = image.incarnation(after.leader);
            }
            self.changed.entry(id.topic).or_default().insert(id.index, after);
        }
        Ok(())
    }

    /// Edits each partition of these topics that `is_concerned` picks.
    pub(super) fn each<'t>(
        &mut self,
        topics: impl Iterator<Item = &'t Topic>,
        is_concerned: impl Fn(&Partition) -> bool,
        edit: impl Fn(PartitionId, &mut Partition),
    ) {
        for topic in topics {
            for (index, _) in topic.partitions().filter(|(_, it)| is_concerned(it)) {
                let id = PartitionId { topic: topic.id, index };
                let edit = |_: &_, partition: &mut _| {
                    edit(id, partition);
                    Ok(())
                };
                self.one(id, edit).expect("the partition is in the image");
            }
        }
    }

    pub(super) fn into_records(self) -> impl Iterator<Item = Record> + use<> {
        self.changed.into_iter().map(|(topic, partitions)| Record::PartitionsChanged {
            topic,
            partitions: partitions.into_iter().collect(),
        })
    }

    pub(super) fn decide(self, results: Vec<Result<(), Refusal>>) -> Decision {
        Decision { records: self.into_records().collect(), outcome: Outcome::Each(results) }
    }
}

impl Partition {
    pub(super) fn leave(&mut self, node: NodeId, remains: Remains) {
        let (was_in_sync, was_eligible) =
            (self.in_sync.contains(&node), self.eligible.contains(&node));
        let was_relied_on = self.relies_on(node);
        self.in_sync.retain(|id| *id != node);
        if remains != Remains::All {
            self.eligible.retain(|id| *id != node);
        }
        if matches!(remains, Remains::Damaged | Remains::Nothing) {
            self.last_known.retain(|id| *id != node);
        }
        let is_last = !self.replicas.iter().any(|&other| self.relies_on(other));
        match remains {
            Remains::All if was_in_sync => self.eligible.push(node),
            Remains::Synced if was_in_sync => self.last_known.insert(0, node),
            Remains::Synced if was_eligible => self.last_known.push(node),
            // Only one that is not relied on may be copied afresh.
            Remains::Damaged if was_relied_on && is_last => self.last_known.push(node),
            Remains::All | Remains::Synced | Remains::Damaged | Remains::Nothing => {}
        }
    }

    fn join(&mut self, node: NodeId) {
        self.leave(node, Remains::Nothing);
        self.in_sync.push(node);
    }

    /// The first replica in a set whose broker is active.
    pub(super) fn first_active(&self, image: &Image, among: &[NodeId]) -> Option<NodeId> {
        self.replicas.iter().copied().find(|&id| among.contains(&id) && image.is_active(id))
    }

    fn elect_cleanly(&mut self, image: &Image) {
        self.leader = self.first_active(image, &self.in_sync).or(self.in_sync.first().copied());
        if self.leader.is_none() {
            let best_known = self.last_known.first().filter(|_| self.eligible.is_empty());
            self.leader = self
                .first_active(image, &self.eligible)
                .or(best_known.copied().filter(|&id| image.is_active(id)));
            self.leader.into_iter().for_each(|leader| self.join(leader));
        }
    }

    /// False if no replica is up. One that was in sync last is best, and a new disk worst.
    fn elect_uncleanly(&mut self, image: &Image) -> bool {
        let brokers = self.replicas.iter().filter_map(|&id| image.broker(id));
        let best = brokers
            .filter(|broker| broker.is_active())
            .min_by_key(|broker| (!self.relies_on(broker.id), broker.replaced_in));
        let Some(best) = best else { return false };
        self.eligible.clear();
        self.last_known.clear();
        self.join(best.id);
        self.leader = Some(best.id);
        true
    }
}

/// Draws the consequences of a change to the partition, to its brokers or to its settings.
fn settle(image: &Image, topic: &Topic, partition: &mut Partition) {
    moves::finish_if_ready(image, topic, partition);
    if partition.leader.is_none_or(|leader| !partition.in_sync.contains(&leader)) {
        partition.elect_cleanly(image);
    }
    if partition.leader.is_none() && image.allows_unclean_election(topic, partition) {
        partition.elect_uncleanly(image);
    }
    if partition.in_sync.len() >= image.min_in_sync(topic, partition) {
        partition.eligible.clear();
        partition.last_known.clear();
    }
}

/// A proposal that is current always raises the partition's version, even if nobody may join. That
/// is how its leader learns that no late copy of it can take effect any more.
pub(super) fn change_in_sync(image: &Image, proposals: Vec<Proposal>) -> Decision {
    let mut edits = Edits::new(image);
    for Proposal { partition: id, leader_epoch, version, joining, leaving } in proposals {
        // A partition that is gone needs no answer.
        let _ = edits.one(id, |_, partition| {
            if (image.leader_epoch(partition), partition.version) != (leader_epoch, version) {
                return Ok(());
            }
            partition.version += 1;
            for (node, epoch) in joining {
                let is_fit = image.broker(node).is_some_and(|b| b.is_active() && b.epoch == epoch);
                if is_fit && partition.replicas.contains(&node) {
                    partition.join(node);
                }
            }
            leaving.into_iter().for_each(|node| partition.leave(node, Remains::All));
            Ok(())
        });
    }
    Decision::done(edits.into_records())
}

pub(super) fn resign(image: &Image, node: NodeId, partitions: Vec<PartitionId>) -> Decision {
    let mut edits = Edits::new(image);
    let leave = |_: &_, partition: &mut Partition| {
        partition.leave(node, Remains::Damaged);
        Ok(())
    };
    let results = partitions.into_iter().map(|id| edits.one(id, leave)).collect();
    edits.decide(results)
}

pub(super) fn elect(image: &Image, election: Election, partitions: Vec<PartitionId>) -> Decision {
    let mut edits = Edits::new(image);
    let elect = |_: &_, partition: &mut Partition| {
        let preferred = partition.replicas[0];
        match election {
            Election::Preferred if partition.leader == Some(preferred) => {
                return Err(Refusal::ElectionNotNeeded);
            }
            Election::Preferred if is_ready_to_lead(image, partition, preferred) => {
                partition.leader = Some(preferred);
            }
            Election::Preferred => return Err(Refusal::PreferredLeaderAway),
            Election::Unclean if partition.leader.is_some() => {
                return Err(Refusal::ElectionNotNeeded);
            }
            Election::Unclean if partition.elect_uncleanly(image) => {}
            Election::Unclean => return Err(Refusal::NoReplicaUp),
        }
        Ok(())
    };
    let results = partitions.into_iter().map(|id| edits.one(id, elect)).collect();
    edits.decide(results)
}

fn is_ready_to_lead(image: &Image, partition: &Partition, node: NodeId) -> bool {
    partition.in_sync.contains(&node) && image.is_active(node)
}

/// The partitions whose preferred leader could lead, and does not.
pub fn misled_partitions(image: &Image) -> impl Iterator<Item = PartitionId> {
    image.partitions().filter_map(|(id, _, partition)| {
        let preferred = partition.replicas[0];
        let is_misled = partition.leader != Some(preferred) && !partition.is_moving();
        (is_misled && is_ready_to_lead(image, partition, preferred)).then_some(id)
    })
}
