//! Reads and writes a group's committed offsets.

use std::collections::BTreeMap;

use klamm_client::{ClientError, Cluster, Topic, check};
use klamm_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use klamm_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use klamm_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest, TopicName};

use super::wire_id;
use crate::offsets::Offsets;

/// Offsets by topic.
pub(crate) type Commits = BTreeMap<String, Offsets>;

/// A member of one generation of a group.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    pub member_id: String,
    pub generation: i32,
}

impl Identity {
    /// Someone outside the group, who may commit only while it is empty.
    pub(crate) const OUTSIDER: Self = Self { member_id: String::new(), generation: -1 };
}

pub(crate) async fn fetch(cluster: &Cluster, group: &str) -> Result<Commits, ClientError> {
    let attempt = || async {
        let coordinator = cluster.coordinator(group).await?;
        // Later versions only add a way to ask about many groups.
        let version = coordinator.version_within::<OffsetFetchRequest>(1, 7)?;
        let topics = if version < 2 { Some(every_partition(cluster).await?) } else { None };
        let request = OffsetFetchRequest::default()
            .with_group_id(wire_id(group))
            .with_topics(topics)
            .with_require_stable(cluster.options().read_committed && version >= 7);
        let response = coordinator.call_at(version, &request).await?;
        check(format_args!("group {group:?}"), response.error_code, None)?;
        let mut commits = Commits::new();
        for topic in response.topics {
            for found in topic.partitions {
                check(format_args!("group {group:?}"), found.error_code, None)?;
                if found.committed_offset >= 0 {
                    let offsets = commits.entry(topic.name.to_string()).or_default();
                    offsets.insert(found.partition_index, found.committed_offset);
                }
            }
        }
        Ok(commits)
    };
    cluster.retry(attempt).await
}

/// For a broker that cannot be asked for all of a group's offsets.
async fn every_partition(cluster: &Cluster) -> Result<Vec<OffsetFetchRequestTopic>, ClientError> {
    let ask = |topic: &Topic| {
        OffsetFetchRequestTopic::default()
            .with_name(topic.wire_name())
            .with_partition_indexes(topic.indexes())
    };
    Ok(cluster.metadata(None).await?.topics.iter().map(ask).collect())
}

pub(crate) async fn commit(
    cluster: &Cluster,
    group: &str,
    identity: &Identity,
    commits: &Commits,
) -> Result<(), ClientError> {
    let partition = |(&index, &offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
    };
    let topics = commits.iter().map(|(name, offsets)| {
        OffsetCommitRequestTopic::default()
            .with_name(TopicName(name.clone().into()))
            .with_partitions(offsets.iter().map(partition).collect())
    });
    let request = OffsetCommitRequest::default()
        .with_group_id(wire_id(group))
        .with_member_id(identity.member_id.clone().into())
        .with_generation_id_or_member_epoch(identity.generation)
        .with_topics(topics.collect());
    let attempt = || async {
        let response = cluster.coordinator(group).await?.call(&request).await?;
        let mut results = response.topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|result| {
            check(format_args!("cannot commit for group {group:?}"), result.error_code, None)
        })
    };
    cluster.retry(attempt).await
}
