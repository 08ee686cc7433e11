//! Committing, reading and deleting a group's offsets.

use std::sync::Arc;

use klamm_coordinator::{
    Caller, Commit, Committed, Committer, GroupError, Listing, Offsets, Position, StaleMarker,
};
use klamm_metadata::{GroupName, Image, Namespace, Topic};
use klamm_protocol::PartitionId;
use klamm_protocol::batch::Marker;
use klamm_storage::AppendError;

use super::Groups;
use crate::coordinators::Turn;
use crate::transactions::Stamp;
use crate::{Engine, Partition, PartitionError, TopicKey};

#[derive(Clone)]
pub struct OffsetToCommit {
    pub topic: TopicKey,
    pub partition: i32,
    pub committed: Committed,
}

impl OffsetToCommit {
    /// An error unless the partition exists too.
    pub fn find_topic<'a>(
        &self,
        image: &'a Image,
        namespace: &Namespace,
    ) -> Result<&'a Topic, GroupError> {
        let topic = match &self.topic {
            TopicKey::Name(name) => image.topic(namespace, name),
            TopicKey::Id(id) => Some(
                id.and_then(|id| image.topic_by_id_in(namespace, id))
                    .ok_or(GroupError::UnknownTopicId)?,
            ),
        };
        Ok(topic
            .filter(|it| it.partition(self.partition).is_some())
            .ok_or(GroupError::UnknownPartition)?)
    }
}

type Each = Vec<Result<(), GroupError>>;

impl Engine {
    /// Returns a result for each offset.
    pub async fn commit_offsets(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        committer: Committer<'_>,
        offsets: Vec<OffsetToCommit>,
    ) -> Each {
        let count = offsets.len();
        let work = |turn: Turn<_>| commit(turn, namespace, group, committer, offsets);
        self.with_group(namespace, group, work)
            .await
            .unwrap_or_else(|error| vec![Err(error); count])
    }

    /// Ends a transaction in a partition of `__consumer_offsets`, unless it has had a marker `since`.
    pub(crate) async fn end_offsets(
        self: &Arc<Self>,
        partition: &Partition,
        marker: Marker,
        since: Stamp,
    ) -> Result<(), PartitionError> {
        let (id, image) = (partition.id(), self.image());
        let namespace =
            image.topic_by_id(id.topic).ok_or(PartitionError::Unknown)?.name.namespace();
        let shard = self.groups.get(namespace, id, partition.leader_epoch);
        let end = |turn: Turn<Groups>| {
            if shard.epoch != partition.leader_epoch
                || !self.recent_markers.admit(id, marker.producer, since)
            {
                return Err(PartitionError::Overtaken);
            }
            let ended = turn.machine.coordinator.end_transaction(turn.step, marker);
            ended.map_err(|StaleMarker { current }| {
                let (producer, sent) = (marker.producer, marker.epoch);
                AppendError::StaleProducerEpoch { producer, sent, current }.into()
            })
        };
        let ended = async {
            shard.load(self).await?;
            shard.step(self, end)?.committed().await
        };
        ended.await.or(Err(PartitionError::NotLeader))?
    }

    /// A group that does not exist has no offsets, which is not an error. A `reader` that names
    /// itself must be a member.
    pub async fn read_offsets<T>(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        reader: Option<Caller<'_>>,
        read: impl FnOnce(&Offsets) -> T,
    ) -> Result<T, GroupError> {
        let read = |turn: Turn<Groups>| {
            let coordinator = &turn.machine.coordinator;
            reader.map_or(Ok(()), |reader| coordinator.check_reader(group, reader))?;
            Ok(read(coordinator.offsets(group).unwrap_or(&Offsets::default())))
        };
        // A successor may have taken later commits.
        self.quorum.resolve_doubt().await;
        self.with_group(namespace, group, read).await?
    }

    pub async fn delete_offsets(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        partitions: &[(&str, i32)],
    ) -> Result<Each, GroupError> {
        let delete = |turn: Turn<Groups>| {
            let mut results =
                turn.machine.coordinator.delete_offsets(turn.step, group, partitions)?;
            for (&(topic, index), result) in partitions.iter().zip(&mut results) {
                if turn.image.topic(namespace, topic).and_then(|t| t.partition(index)).is_none() {
                    *result = Err(GroupError::UnknownPartition);
                }
            }
            Ok(results)
        };
        self.with_group(namespace, group, delete).await?
    }

    /// The position of every group that this node coordinates, for metrics: it waits for no sync,
    /// and leaves out a partition of `__consumer_offsets` that cannot be loaded.
    pub async fn committed_offsets(self: &Arc<Self>) -> Vec<(GroupName, PartitionId, Position)> {
        let mut all = Vec::new();
        for shard in self.all_led_shards::<Groups>() {
            if shard.load(self).await.is_ok() {
                let _ = shard
                    .step(self, |turn| gather_offsets(turn.machine, &shard.namespace, &mut all));
            }
        }
        all
    }
}

/// Topics are looked up within the step, so no offset can slip in behind its topic's deletion.
pub(crate) fn commit(
    turn: Turn<Groups>,
    namespace: &Namespace,
    group: &str,
    committer: Committer,
    offsets: Vec<OffsetToCommit>,
) -> Each {
    let mut commits = Vec::new();
    let resolve = |offset: OffsetToCommit| {
        let topic = offset.find_topic(turn.image, namespace)?;
        let OffsetToCommit { partition, committed, .. } = offset;
        commits.push(Commit {
            topic: Arc::clone(topic.name.shared_str()),
            topic_id: topic.id,
            partition,
            committed,
        });
        Ok(())
    };
    let mut results: Each = offsets.into_iter().map(resolve).collect();
    let known = results.iter_mut().filter(|result| result.is_ok());
    match turn.machine.coordinator.commit(turn.step, group, committer, commits) {
        Ok(outcomes) => known.zip(outcomes).for_each(|(result, outcome)| *result = outcome),
        Err(error) => known.for_each(|result| *result = Err(error.clone())),
    }
    results
}

fn gather_offsets(
    Groups { coordinator, .. }: &Groups,
    namespace: &Namespace,
    all: &mut Vec<(GroupName, PartitionId, Position)>,
) {
    for Listing { id, .. } in coordinator.list() {
        let cursors = coordinator.positions(&id).into_iter();
        let group = GroupName { namespace: namespace.clone(), name: id };
        all.extend(cursors.filter_map(|(id, position)| Some((group.clone(), id, position?))));
    }
}
