//! The group's cursors, and who may write each.
//!
//! A partition's leader claims a cursor with a random token, and numbers its updates. So a write
//! that is late, repeated or a former leader's changes nothing, and neither does one that comes
//! after an administrator has moved the cursor.

use std::collections::BTreeMap;

use klamm_metadata::Image;
use klamm_metadata::settings::SubscriptionType;
use klamm_protocol::{LeaderEpoch, Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Share, ShareRecord};
use crate::queue::{Cursor, Runs};
use crate::{GroupError, MAX_WRITE_BYTES, Step};

/// About what a cursor and a chunk take, in memory or in the log, beside the group's name.
const ENTRY_BYTES: usize = 128;
/// A group below this size may draw on the reserve, so that a large one cannot stop it.
const MODEST_GROUP_BYTES: usize = 256 << 10;

/// A leader's right to write a cursor. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub leader_epoch: LeaderEpoch,
    pub token: u64,
    /// Counts the updates.
    pub sequence: u64,
}

/// This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    claim: Option<Claim>,
    /// `None` until a leader has applied `share.auto.offset.reset`.
    frontier: Option<Offset>,
    /// How many partitions the topic had when the cursor was made or moved.
    partitions: i32,
    /// The type that its last subscribers asked for.
    kind: Option<SubscriptionType>,
}

#[derive(Debug, Default)]
pub(super) struct Stored {
    /// Loading may meet the chunks first.
    head: Option<Head>,
    cursor: Cursor,
}

/// How far a group has come in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Every record below this is done.
    pub start: Offset,
    /// How many from there on are done too, or were never to be delivered.
    pub done: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum CursorError {
    #[error("The partition has not been assigned to the share group.")]
    Unassigned,
    #[error("The share group's position has been moved, or another broker has taken over.")]
    Fenced,
    #[error("Groups have reached klamm.groups.max.bytes.")]
    Full,
}

impl Stored {
    fn position(&self) -> Option<Position> {
        let (frontier, start) = (self.head?.frontier?, self.cursor.start());
        let span = frontier.get().saturating_sub(start.get()).unsigned_abs();
        Some(Position { start, done: span.saturating_sub(self.cursor.pending()) })
    }
}

impl Share {
    /// `None` for a partition whose start is yet to be chosen.
    pub(crate) fn positions(&self) -> impl Iterator<Item = (PartitionId, Option<Position>)> {
        self.cursors.iter().map(|(&partition, stored)| (partition, stored.position()))
    }

    pub(crate) fn start(&self, partition: PartitionId) -> Option<Offset> {
        let stored = self.cursors.get(&partition)?;
        stored.head?.frontier.map(|_| stored.cursor.start())
    }

    /// Those in which it has a cursor.
    pub(crate) fn topics(&self) -> impl Iterator<Item = TopicId> {
        let after = |&topic: &TopicId| {
            self.cursors
                .range(PartitionId { topic, index: i32::MAX }..)
                .next()
                .map(|(it, _)| it.topic)
        };
        std::iter::successors(self.cursors.keys().next().map(|it| it.topic), after)
    }

    /// A partition that is added to a topic starts at zero, or its first records would be missed.
    pub(super) fn open_cursors(
        &mut self,
        step: &mut Step,
        sizes: &BTreeMap<TopicId, i32>,
    ) -> Result<(), GroupError> {
        let mut new = Vec::new();
        for (&topic, &count) in sizes {
            let id = |index| PartitionId { topic, index };
            let first_added = self.first_added(topic).unwrap_or(count);
            let head = |index| {
                let frontier = (index >= first_added).then_some(Offset::ZERO);
                Head { claim: None, frontier, partitions: count, kind: None }
            };
            let lacking = (0..count).filter(|&index| !self.cursors.contains_key(&id(index)));
            new.extend(lacking.map(|it| (id(it), head(it))));
        }
        self.check_room(step, new.len())?;
        for (partition, head) in new {
            self.log(step, ShareRecord::Head(partition, Some(head)));
        }
        Ok(())
    }

    /// The first partition that has been added since the group came to a topic.
    fn first_added(&self, topic: TopicId) -> Option<i32> {
        let id = |index| PartitionId { topic, index };
        let heads = self.cursors.range(id(0)..id(i32::MAX)).filter_map(|(_, it)| it.head);
        heads.map(|head| head.partitions).min()
    }

    /// Gives these partitions their starts unless they have one, and notes the type that is asked for.
    pub(crate) fn open(
        &mut self,
        step: &mut Step,
        image: &Image,
        starts: &[(PartitionId, Offset)],
        kind: Option<SubscriptionType>,
    ) -> Result<(), GroupError> {
        self.check_room(step, starts.iter().filter(|it| !self.has_cursor(it.0)).count())?;
        let mut first_added = BTreeMap::new();
        for &(id, start) in starts {
            let known = self.cursors.get(&id).and_then(|it| it.head);
            let mut head = known.unwrap_or_else(|| {
                let first =
                    first_added.entry(id.topic).or_insert_with(|| self.first_added(id.topic));
                let frontier = first.filter(|&first| id.index >= first).map(|_| Offset::ZERO);
                Head { frontier, partitions: width(image, id), ..Head::default() }
            });
            (head.frontier, head.kind) = (head.frontier.or(Some(start)), kind.or(head.kind));
            if known != Some(head) {
                self.log_itself(step);
                self.log(step, ShareRecord::Head(id, Some(head)));
            }
        }
        Ok(())
    }

    pub(crate) fn has_cursor(&self, partition: PartitionId) -> bool {
        self.cursors.contains_key(&partition)
    }

    /// The type that subscribers last asked for in one of the partitions that `counts`.
    pub(crate) fn kind(&self, counts: impl Fn(PartitionId) -> bool) -> Option<SubscriptionType> {
        self.cursors.iter().filter(|(id, _)| counts(**id)).find_map(|(_, it)| it.head?.kind)
    }

    fn log_itself(&mut self, step: &mut Step) {
        if !self.is_logged {
            self.log(step, ShareRecord::Epoch(Some(self.epoch)));
        }
    }

    /// Returns the cursor, unless its start is yet to be chosen.
    pub(crate) fn claim(
        &mut self,
        step: &mut Step,
        partition: PartitionId,
        claim: Claim,
    ) -> Result<Option<Cursor>, CursorError> {
        let stored = self.cursors.get(&partition).ok_or(CursorError::Unassigned)?;
        let head = stored.head.ok_or(CursorError::Unassigned)?;
        if head.claim.is_some_and(|held| held.leader_epoch > claim.leader_epoch) {
            return Err(CursorError::Fenced);
        }
        let cursor = head.frontier.map(|_| stored.cursor.clone());
        // A claim that is repeated may have been overtaken by its own updates.
        if head.claim.is_none_or(|held| held.token != claim.token) {
            self.log(step, ShareRecord::Head(partition, Some(Head { claim: Some(claim), ..head })));
        }
        Ok(cursor)
    }

    /// Ends the claim of an earlier leader, and leaves one of the same epoch alone.
    pub(crate) fn fence(
        &mut self,
        step: &mut Step,
        partition: PartitionId,
        claim: Claim,
    ) -> Result<(), CursorError> {
        match self.cursors.get(&partition).and_then(|stored| stored.head?.claim) {
            Some(held) if held.leader_epoch != claim.leader_epoch => {
                self.claim(step, partition, claim).map(drop)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn store(
        &mut self,
        step: &mut Step,
        partition: PartitionId,
        claim: Claim,
        update: Cursor,
    ) -> Result<(), CursorError> {
        let stored = self.cursors.get(&partition).ok_or(CursorError::Fenced)?;
        let head = stored.head.ok_or(CursorError::Fenced)?;
        match head.claim.filter(|held| held.token == claim.token) {
            Some(held) if claim.sequence <= held.sequence => return Ok(()),
            Some(held) if claim.sequence == held.sequence + 1 => {}
            _ => return Err(CursorError::Fenced),
        }
        let known = |number| stored.cursor.chunks.get(&number).cloned().unwrap_or_default();
        let mut changes: Vec<_> = update.chunks.into_iter().collect();
        changes.retain(|(number, runs)| known(*number) != *runs);
        let before: usize = changes.iter().map(|(number, _)| known(*number).size_bytes()).sum();
        let after: usize = changes.iter().map(|(_, runs)| runs.size_bytes()).sum();
        let has_room = step.has_room || step.has_reserve && self.size_bytes < MODEST_GROUP_BYTES;
        if !has_room && after > before {
            return Err(CursorError::Full);
        }
        for (number, runs) in changes {
            self.log(step, ShareRecord::Chunk(partition, number, runs));
        }
        let head = Head { claim: Some(claim), frontier: Some(update.frontier), ..head };
        self.log(step, ShareRecord::Head(partition, Some(head)));
        Ok(())
    }

    /// `None` has `share.auto.offset.reset` choose again.
    pub(crate) fn seek(
        &mut self,
        step: &mut Step,
        image: &Image,
        starts: &[(PartitionId, Option<Offset>)],
    ) -> Result<(), GroupError> {
        self.check_room(
            step,
            starts.iter().filter(|it| !self.cursors.contains_key(&it.0)).count(),
        )?;
        for &(partition, frontier) in starts {
            let kind = self.cursors.get(&partition).and_then(|it| it.head?.kind);
            let head = Head { claim: None, frontier, partitions: width(image, partition), kind };
            self.log_itself(step);
            self.drop_chunks(step, partition);
            self.log(step, ShareRecord::Head(partition, Some(head)));
        }
        Ok(())
    }

    /// Returns the partitions that had one.
    pub(crate) fn drop_cursors(
        &mut self,
        step: &mut Step,
        is_doomed: impl Fn(TopicId) -> bool,
    ) -> Vec<PartitionId> {
        let doomed: Vec<_> =
            self.cursors.keys().copied().filter(|it| is_doomed(it.topic)).collect();
        doomed.iter().for_each(|&partition| self.drop_cursor(step, partition));
        doomed
    }

    pub(crate) fn drop_cursor(&mut self, step: &mut Step, partition: PartitionId) {
        if self.has_cursor(partition) {
            self.drop_chunks(step, partition);
            self.log(step, ShareRecord::Head(partition, None));
        }
    }

    fn drop_chunks(&mut self, step: &mut Step, partition: PartitionId) {
        let chunks =
            self.cursors.get(&partition).into_iter().flat_map(|it| it.cursor.chunks.keys());
        for number in chunks.copied().collect::<Vec<_>>() {
            self.log(step, ShareRecord::Chunk(partition, number, Runs::default()));
        }
    }

    fn check_room(&self, step: &Step, new_cursors: usize) -> Result<(), GroupError> {
        let fits = step.has_room && new_cursors * (ENTRY_BYTES + self.id.len()) <= MAX_WRITE_BYTES;
        if new_cursors == 0 || fits { Ok(()) } else { Err(GroupError::GroupFull) }
    }

    pub(super) fn apply_head(&mut self, partition: PartitionId, head: Option<Head>) {
        let size = |head: Option<Head>| head.map_or(0, |_| ENTRY_BYTES + self.id.len());
        let stored = self.cursors.entry(partition).or_default();
        self.size_bytes = self.size_bytes + size(head) - size(stored.head);
        stored.head = head;
        stored.cursor.frontier = head.and_then(|head| head.frontier).unwrap_or_default();
        self.forget_if_blank(partition);
    }

    pub(super) fn apply_chunk(&mut self, partition: PartitionId, number: i64, runs: Runs) {
        let size = |runs: &Runs| match runs.size_bytes() {
            0 => 0,
            bytes => ENTRY_BYTES + self.id.len() + bytes,
        };
        let chunks = &mut self.cursors.entry(partition).or_default().cursor.chunks;
        self.size_bytes += size(&runs);
        let before =
            if runs.is_empty() { chunks.remove(&number) } else { chunks.insert(number, runs) };
        self.size_bytes -= before.map_or(0, |runs| size(&runs));
        self.forget_if_blank(partition);
    }

    fn forget_if_blank(&mut self, partition: PartitionId) {
        let is_blank = |it: &Stored| it.head.is_none() && it.cursor.chunks.is_empty();
        if self.cursors.get(&partition).is_some_and(is_blank) {
            self.cursors.remove(&partition);
        }
    }
}

fn width(image: &Image, partition: PartitionId) -> i32 {
    image.topic_by_id(partition.topic).map_or(0, |it| it.partition_count())
}
