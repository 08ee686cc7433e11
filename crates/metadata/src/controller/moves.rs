//! Reassignments (KIP-455): the new replicas catch up beside the old ones, which then go.

use klamm_protocol::{NodeId, PartitionId};

use super::leaders::Edits;
use super::placement::{self, Placer};
use super::{Command, Decision, Refusal};
use crate::partition::Move;
use crate::{Image, Partition, Replicas, Topic};

/// A partition with its new brokers as a client sent them, or with none to cancel its move.
pub type Reassignment = (PartitionId, Option<Vec<i32>>);

pub(super) fn reassign(image: &Image, moves: Vec<Reassignment>, may_resize: bool) -> Decision {
    let mut edits = Edits::new(image);
    let carry_out = |(id, target): Reassignment| {
        edits.one(id, |_, partition| match target {
            Some(target) => begin(partition, placement::checked(image, &target)?, may_resize),
            None => cancel(partition),
        })
    };
    let results = moves.into_iter().map(carry_out).collect();
    edits.decide(results)
}

fn begin(partition: &mut Partition, target: Replicas, may_resize: bool) -> Result<(), Refusal> {
    let (now, wanted) = (partition.target().len(), target.len());
    if now != wanted && !may_resize {
        return Err(Refusal::InvalidReplicationFactor(format!(
            "This would change the replication factor from {now} to {wanted}."
        )));
    }
    let original = partition.original().clone();
    // What an earlier move has added may hold the only copy by now.
    let stays = |id: &NodeId| original.contains(id) || partition.relies_on(*id);
    let others = partition.replicas.iter().copied().filter(|id| !target.contains(id) && stays(id));
    partition.replicas = target.iter().copied().chain(others).collect();
    partition.moving = Some(Box::new(Move { original, target }));
    Ok(())
}

fn cancel(partition: &mut Partition) -> Result<(), Refusal> {
    let original = partition.moving.as_ref().ok_or(Refusal::NotMoving)?.original.clone();
    let is_whole = |id: &NodeId| partition.in_sync.contains(id) || partition.eligible.contains(id);
    if !original.iter().any(is_whole) && partition.adding().any(|id| partition.relies_on(id)) {
        let reason = "The move cannot be cancelled while only its new replicas have every record.";
        return Err(Refusal::InvalidAssignment(reason.into()));
    }
    end_with(partition, original);
    Ok(())
}

pub(super) fn finish_if_ready(image: &Image, topic: &Topic, partition: &mut Partition) {
    let Some(Move { original, target }) = partition.moving.as_deref() else { return };
    let mut added = target.iter().filter(|id| !original.contains(id)).peekable();
    let mut needed = image.wanted_in_sync(topic, partition);
    if added.peek().is_none() {
        // Nothing new makes up for what is dropped, so what stays has to catch up first.
        needed = needed.max(partition.in_sync.len());
    }
    let is_ready = |id: &&NodeId| partition.in_sync.contains(id) && image.is_active(**id);
    let is_safe = target.iter().filter(is_ready).count() >= needed.min(target.len());
    if added.all(|id| is_ready(&id)) && (is_safe || partition.removing().next().is_none()) {
        end_with(partition, target.clone());
    }
}

fn end_with(partition: &mut Partition, replicas: Replicas) {
    for set in [&mut partition.in_sync, &mut partition.eligible, &mut partition.last_known] {
        set.retain(|id| replicas.contains(id));
    }
    (partition.replicas, partition.moving) = (replicas, None);
}

/// What gives a topic's partitions up to `wanted` replicas, as far as brokers are active.
pub fn widening(image: &Image, topic: &Topic, wanted: usize) -> Option<Command> {
    let placer = Placer::new(image);
    let copies = wanted.min(placer.active_count());
    let narrow = topic.partitions().filter(|(_, it)| !it.is_moving() && it.replicas.len() < copies);
    let widen = |(index, partition): (i32, &Partition)| {
        let replicas = placer.fill(partition.replicas.clone(), index as usize, copies);
        (PartitionId { topic: topic.id, index }, Some(replicas.iter().map(|id| id.get()).collect()))
    };
    let moves: Vec<_> = narrow.map(widen).collect();
    (!moves.is_empty()).then_some(Command::Reassign { moves, may_resize: true })
}
