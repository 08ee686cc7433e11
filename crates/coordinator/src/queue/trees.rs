//! Tuple trees: a root is done only once every record that derives from it has been accepted.
//!
//! Each delivery of a root is an *attempt*, with a set of the records that are pending for it. The set
//! is not stored: a new leader delivers the root again. A delivery is counted durably before it is
//! made, so no two attempts have the same number, and news of one that has ended can be ignored.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use klamm_protocol::{Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::slots::{Slot, Stage};
use super::{Cause, Queue};
use crate::{Now, Text};

/// About what a tree takes, and each of its records.
const TREE_BYTES: usize = 400;
const NODE_BYTES: usize = 32;

/// One attempt at one root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Anchor {
    pub group: Text,
    pub partition: PartitionId,
    pub offset: Offset,
    pub attempt: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Word {
    Added,
    Accepted,
    /// It was rejected, ran out of deliveries, or expired.
    Failed,
}

/// What has become of one derived record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tiding {
    pub root: Offset,
    pub attempt: u16,
    pub offset: Offset,
    pub word: Word,
}

/// Why an attempt has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The root's own consumer has released or rejected it, or lost its lock.
    Root,
    /// With the stage's group.
    Stage(Text, PartitionId, Offset),
    Timeout,
    TooLarge,
}

/// An outcome that is to be written to the outcome topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub offset: Offset,
    pub attempt: u16,
    pub is_ack: bool,
    /// A new leader does not know it.
    pub failure: Option<Failure>,
    pub is_replayed: bool,
}

/// An open tree, for those who ask. `None` is the stage of the root itself.
pub struct TreeView {
    pub offset: Offset,
    pub attempt: u16,
    pub began: Instant,
    pub waits_for: BTreeMap<Option<(TopicId, Text)>, u64>,
}

/// The stage's number, the partition and the offset.
type Node = (u16, i32, Offset);

#[derive(Debug)]
struct Tree {
    attempt: u16,
    began: Instant,
    /// Whether each is pending. One that is done stays, since a producer may repeat it, and since its
    /// acceptance may overtake the news that it was added.
    nodes: BTreeMap<Node, bool>,
    pending: usize,
    /// Set while the root is still held. To take it away would fail its holder's whole acknowledgement.
    failure: Option<Failure>,
}

#[derive(Debug, Default)]
pub(super) struct Trees {
    open: HashMap<Offset, Tree>,
    /// The open trees that have not failed.
    by_age: BTreeSet<(Instant, Offset)>,
    stages: Vec<(TopicId, Text)>,
    node_count: usize,
    notices: BTreeMap<(Offset, u16), Notice>,
    /// What the records of this queue derive from, from their delivery to their end.
    anchors: HashMap<Offset, Arc<[Anchor]>>,
    /// Ends that their roots are told of once they are stored.
    endings_to_store: Vec<Ending>,
    endings_being_stored: Vec<Ending>,
}

/// The end of a record that derives from roots.
#[derive(Debug)]
pub struct Ending {
    pub anchors: Arc<[Anchor]>,
    pub offset: Offset,
    pub word: Word,
}

impl Trees {
    /// The open trees, and those whose notice has yet to be written.
    pub(super) fn count(&self) -> usize {
        self.open.len() + self.notices.len()
    }

    pub(super) fn size_bytes(&self) -> usize {
        (self.count() + self.anchors.len()) * TREE_BYTES + self.node_count * NODE_BYTES
    }

    pub(super) fn oldest(&self) -> Option<Instant> {
        self.by_age.first().map(|(began, _)| *began)
    }

    pub(super) fn begin(&mut self, offset: Offset, attempt: u16, began: Instant) {
        let tree = Tree { attempt, began, nodes: BTreeMap::new(), pending: 0, failure: None };
        self.open.insert(offset, tree);
        self.by_age.insert((began, offset));
    }

    /// Returns why it has failed, if it has.
    fn close(&mut self, offset: Offset) -> Option<Failure> {
        let tree = self.open.remove(&offset)?;
        self.by_age.remove(&(tree.began, offset));
        self.node_count -= tree.nodes.len();
        if self.open.len() < self.open.capacity() / 8 {
            self.open.shrink_to(2 * self.open.len() + 64);
        }
        tree.failure
    }

    pub(super) fn end_record(&mut self, offset: Offset, word: Word) {
        if !self.anchors.is_empty()
            && let Some(anchors) = self.anchors.remove(&offset)
        {
            self.endings_to_store.push(Ending { anchors, offset, word });
        }
    }

    pub(super) fn begin_storing(&mut self) {
        self.endings_being_stored.append(&mut self.endings_to_store);
    }

    pub(super) fn stored(&mut self) -> Vec<Ending> {
        std::mem::take(&mut self.endings_being_stored)
    }

    pub(super) fn add_notice(&mut self, notice: Notice) {
        self.notices.insert((notice.offset, notice.attempt), notice);
    }

    fn stage_number(&mut self, topic: TopicId, group: &Text) -> u16 {
        if self.open.is_empty() {
            self.stages.clear();
        }
        let known = self.stages.iter().position(|it| (it.0, &it.1) == (topic, group));
        let number = known.unwrap_or_else(|| {
            self.stages.push((topic, group.clone()));
            self.stages.len() - 1
        });
        number as u16
    }
}

impl Queue {
    /// A record that has just been delivered derives from these roots.
    pub fn anchor(&mut self, offset: Offset, anchors: Arc<[Anchor]>) {
        self.trees.anchors.insert(offset, anchors);
    }

    /// Takes in news of records in `partition`, as `group` consumes them. False if one has been added to
    /// an attempt that is not open here: a later leader might have it open.
    pub fn hear(
        &mut self,
        (group, partition): (&Text, PartitionId),
        tidings: &[Tiding],
        now: Now,
    ) -> bool {
        let max_nodes = self.rules.trees.as_ref().map_or(0, |rules| rules.max_nodes);
        let (stage, mut knows_all) = (self.trees.stage_number(partition.topic, group), true);
        for &Tiding { root, attempt, offset, word } in tidings {
            let Some(tree) = self.trees.open.get_mut(&root).filter(|it| it.attempt == attempt)
            else {
                knows_all &= word != Word::Added;
                continue;
            };
            let is_full = tree.nodes.len() >= max_nodes;
            match (tree.nodes.entry((stage, partition.index, offset)), word) {
                _ if tree.failure.is_some() => {}
                (_, Word::Failed) => {
                    self.fail_tree(root, Failure::Stage(group.clone(), partition, offset), now);
                }
                (Entry::Vacant(_), _) if is_full => self.fail_tree(root, Failure::TooLarge, now),
                (Entry::Vacant(entry), _) => {
                    tree.pending += usize::from(*entry.insert(word == Word::Added));
                    self.trees.node_count += 1;
                }
                (Entry::Occupied(_), Word::Added) => {}
                (Entry::Occupied(mut entry), Word::Accepted) => {
                    tree.pending -= usize::from(entry.insert(false));
                    if tree.pending == 0
                        && let Some(slot) =
                            self.slots.get(root).filter(|it| it.stage == Stage::Awaiting)
                    {
                        self.complete(root, slot);
                    }
                }
            }
        }
        knows_all
    }

    /// The earliest outcomes that wait for the outcome topic.
    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.trees.notices.values()
    }

    /// These are in the outcome topic now.
    pub fn told(&mut self, notices: &[Notice]) {
        for Notice { offset, attempt, is_replayed, .. } in notices {
            if self.trees.notices.remove(&(*offset, *attempt)).is_some()
                && !is_replayed
                && let Some(slot @ Slot { stage: Stage::Telling(cause), .. }) =
                    self.slots.get(*offset)
            {
                let stage = self.last_stage(*offset, cause);
                self.move_to(*offset, slot, stage);
            }
        }
    }

    pub fn open_trees(&self) -> usize {
        self.trees.open.len()
    }

    /// In no order. It costs time for every record of every tree.
    pub fn view_trees(&self) -> impl Iterator<Item = TreeView> {
        self.trees.open.iter().map(|(&offset, tree)| {
            let mut waits_for = BTreeMap::new();
            for ((stage, ..), _) in tree.nodes.iter().filter(|(_, is_pending)| **is_pending) {
                *waits_for
                    .entry(self.trees.stages.get(usize::from(*stage)).cloned())
                    .or_default() += 1;
            }
            let is_held = self.slots.get(offset).is_some_and(|slot| slot.stage != Stage::Awaiting);
            waits_for.extend(is_held.then_some((None, 1)));
            TreeView { offset, attempt: tree.attempt, began: tree.began, waits_for }
        })
    }

    pub(super) fn accept(&mut self, offset: Offset, slot: Slot, now: Now) {
        let tree = self.rules.trees.as_ref().and_then(|_| self.trees.open.get(&offset));
        match tree {
            Some(Tree { failure: Some(_), .. }) => self.release(offset, slot, now),
            Some(Tree { pending: 1.., .. }) => self.move_to(offset, slot, Stage::Awaiting),
            _ => self.complete(offset, slot),
        }
    }

    pub(super) fn time_trees_out(&mut self, now: Now) {
        let Some(timeout) = self.rules.trees.as_ref().map(|rules| rules.timeout) else { return };
        while let Some(&(began, offset)) = self.trees.by_age.first()
            && began + timeout <= now.instant
        {
            self.fail_tree(offset, Failure::Timeout, now);
        }
    }

    fn fail_tree(&mut self, offset: Offset, failure: Failure, now: Now) {
        let Some(tree) = self.trees.open.get_mut(&offset) else { return };
        tree.failure = Some(failure);
        self.trees.by_age.remove(&(tree.began, offset));
        if let Some(slot) = self.slots.get(offset).filter(|it| it.stage == Stage::Awaiting) {
            self.release(offset, slot, now);
        }
    }

    fn complete(&mut self, offset: Offset, slot: Slot) {
        self.tally.accepted += 1;
        self.end_attempt(offset, slot, true, false);
        self.settle(offset, slot, None);
    }

    /// Call it whenever a delivery ends, for whatever reason.
    pub(super) fn end_attempt(
        &mut self,
        offset: Offset,
        slot: Slot,
        is_ack: bool,
        is_replayed: bool,
    ) {
        if self.rules.trees.is_none() {
            return;
        }
        let failure = self.trees.close(offset).or(Some(Failure::Root)).filter(|_| !is_ack);
        self.tally.failed_trees += u64::from(!is_ack);
        if self.tells_outcomes() {
            let attempt = slot.deliveries;
            self.trees.add_notice(Notice { offset, attempt, is_ack, failure, is_replayed });
        }
    }

    pub(super) fn tells_outcomes(&self) -> bool {
        self.rules.trees.as_ref().is_some_and(|rules| rules.outcome_topic.is_some())
    }

    /// For a record whose outcome has been told, or need not be. With no `cause` it was accepted.
    pub(super) fn last_stage(&mut self, offset: Offset, cause: Option<Cause>) -> Stage {
        match cause {
            Some(cause) if self.rules.dead_letters.is_some() => {
                self.dying.insert(offset);
                Stage::Dying(cause)
            }
            _ => {
                self.tally.discarded += u64::from(cause.is_some());
                Stage::Done
            }
        }
    }
}
