//! What clients and the metrics page can ask of the group coordinator.

use std::sync::Arc;

use klamm_coordinator::{
    Assigned, Caller, Commit, Committed, Description, GroupError, Join, Joined, Listing, Offsets,
    Reply, Sync, Ticket,
};
use klamm_metadata::{GroupName, Namespace};
use klamm_protocol::{Offset, PartitionId};

use super::shard::Turn;
use crate::Engine;

pub struct OffsetToCommit<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub committed: Committed,
}

type Each = Vec<Result<(), GroupError>>;

impl Engine {
    /// Waits for the group's next generation.
    pub async fn join_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        join: Join,
    ) -> Result<Joined, GroupError> {
        let ask = |turn: Turn, ticket| turn.coordinator.join(turn.step, group, join, ticket);
        match self.await_reply(namespace, group, ask).await? {
            Reply::Joined(joined) => Ok(joined),
            Reply::Refused(error) => Err(error),
            Reply::Assigned(_) => unreachable!("a join is not answered as a sync"),
        }
    }

    /// Waits for the leader's assignment.
    pub async fn sync_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        sync: Sync<'_>,
    ) -> Result<Assigned, GroupError> {
        let ask = |turn: Turn, ticket| turn.coordinator.sync(turn.step, group, sync, ticket);
        match self.await_reply(namespace, group, ask).await? {
            Reply::Assigned(assigned) => Ok(assigned),
            Reply::Refused(error) => Err(error),
            Reply::Joined(_) => unreachable!("a sync is not answered as a join"),
        }
    }

    /// Never waits for a sync.
    pub async fn heartbeat(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        caller: Caller<'_>,
    ) -> Result<(), GroupError> {
        let shard = self.shard_of(namespace, group).await?;
        shard.step(self, |turn| turn.coordinator.heartbeat(turn.step, group, caller))?.at_once()
    }

    pub async fn leave_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        leavers: &[(&str, Option<&str>)],
    ) -> Result<Each, GroupError> {
        self.with_group(namespace, group, |turn| turn.coordinator.leave(turn.step, group, leavers))
            .await?
    }

    /// Returns a result for each offset.
    pub async fn commit_offsets(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        caller: Caller<'_>,
        offsets: Vec<OffsetToCommit<'_>>,
    ) -> Each {
        let count = offsets.len();
        let results = self
            .with_group(namespace, group, |turn| commit(turn, namespace, group, caller, offsets))
            .await;
        results.unwrap_or_else(|error| vec![Err(error); count])
    }

    /// A group that does not exist has no offsets, which is not an error.
    pub async fn read_offsets<T>(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        read: impl FnOnce(&Offsets) -> T,
    ) -> Result<T, GroupError> {
        let read =
            |turn: Turn| read(turn.coordinator.offsets(group).unwrap_or(&Offsets::default()));
        self.with_group(namespace, group, read).await
    }

    pub async fn describe_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
    ) -> Result<Description, GroupError> {
        let description =
            self.with_group(namespace, group, |turn| turn.coordinator.describe(group));
        description.await?.ok_or(GroupError::GroupNotFound)
    }

    pub async fn delete_group(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
    ) -> Result<(), GroupError> {
        self.with_group(namespace, group, |turn| turn.coordinator.delete(turn.step, group)).await?
    }

    /// The namespace's groups that this node coordinates.
    pub async fn list_groups(
        self: &Arc<Self>,
        namespace: &Namespace,
    ) -> Result<Vec<Listing>, GroupError> {
        let mut held = Vec::new();
        for shard in self.led_shards(namespace) {
            shard.load(self).await?;
            held.push(shard.step(self, |turn| turn.coordinator.list().collect::<Vec<_>>())?);
        }
        let mut groups = Vec::new();
        for listings in held {
            groups.extend(listings.committed().await?);
        }
        Ok(groups)
    }

    /// The offsets of every group that this node coordinates, for metrics: it waits for no sync,
    /// and leaves out a partition of `__consumer_offsets` that cannot be loaded.
    pub async fn committed_offsets(self: &Arc<Self>) -> Vec<(GroupName, PartitionId, Offset)> {
        let mut all = Vec::new();
        let namespaces: Vec<_> = self.image().namespaces().cloned().collect();
        for namespace in &namespaces {
            for shard in self.led_shards(namespace) {
                if shard.load(self).await.is_ok() {
                    let _ = shard.step(self, |turn| gather_offsets(&turn, namespace, &mut all));
                }
            }
        }
        all
    }

    async fn with_group<T>(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        work: impl FnOnce(Turn) -> T,
    ) -> Result<T, GroupError> {
        let shard = self.shard_of(namespace, group).await?;
        let unless_backed_up = |turn: Turn| if turn.is_backed_up { None } else { Some(work(turn)) };
        let held = shard.step(self, unless_backed_up)?;
        held.transpose().ok_or(GroupError::Unavailable)?.committed().await
    }

    async fn await_reply(
        self: &Arc<Self>,
        namespace: &Namespace,
        group: &str,
        ask: impl FnOnce(Turn, Ticket),
    ) -> Result<Reply, GroupError> {
        let with_ticket = |mut turn: Turn| {
            let (ticket, reply) = turn.ticket();
            ask(turn, ticket);
            reply
        };
        let reply = self.with_group(namespace, group, with_ticket).await?;
        reply.await.map_err(|_unloaded| GroupError::Unavailable)?.committed().await
    }
}

/// Topics are looked up within the step, so no offset can slip in behind its topic's deletion.
fn commit(
    turn: Turn,
    namespace: &Namespace,
    group: &str,
    caller: Caller,
    offsets: Vec<OffsetToCommit>,
) -> Each {
    let mut commits = Vec::new();
    let resolve = |OffsetToCommit { topic, partition, committed }| {
        let topic =
            turn.image.topic(namespace, topic).filter(|topic| topic.partition(partition).is_some());
        let topic = topic.ok_or(GroupError::UnknownPartition)?;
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
    match turn.coordinator.commit(turn.step, group, caller, commits) {
        Ok(outcomes) => known.zip(outcomes).for_each(|(result, outcome)| *result = outcome),
        Err(error) => known.for_each(|result| *result = Err(error.clone())),
    }
    results
}

fn gather_offsets(
    turn: &Turn,
    namespace: &Namespace,
    all: &mut Vec<(GroupName, PartitionId, Offset)>,
) {
    for Listing { id, .. } in turn.coordinator.list() {
        let topics = turn.coordinator.offsets(&id).into_iter().flat_map(Offsets::topics);
        let group = GroupName { namespace: namespace.clone(), name: id };
        for (_, topic, partitions) in topics {
            all.extend(partitions.iter().filter_map(|(&index, committed)| {
                Some((group.clone(), PartitionId { topic, index }, Offset::new(committed.offset)?))
            }));
        }
    }
}
