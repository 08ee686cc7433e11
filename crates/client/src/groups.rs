//! Lists groups, and reads and writes their offsets.

use klamm_protocol::NodeId;
use klamm_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use klamm_protocol::messages::describe_share_group_offsets_response::DescribeShareGroupOffsetsResponseTopic;
use klamm_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use klamm_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use klamm_protocol::messages::{
    CreateTopicsRequest, DeleteGroupsRequest, DescribeShareGroupOffsetsRequest, GroupId,
    ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest, TopicName,
};

use crate::{ClientError, Cluster, Connection, Topic, check};

#[derive(Clone, Debug)]
pub struct ListedGroup {
    pub name: String,
    /// Empty before Kafka 2.6.
    pub state: String,
    pub protocol_type: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub topic: String,
    pub index: i32,
    pub offset: i64,
    pub metadata: String,
}

/// A topic with a partition whose commit could not be told.
pub type Unread = (String, ClientError);

/// A member of one generation of a group.
#[derive(Clone, Debug)]
pub struct Identity {
    pub member_id: String,
    pub generation: i32,
}

impl Identity {
    /// Someone outside the group, who may commit only while it is empty.
    pub const OUTSIDER: Self = Self { member_id: String::new(), generation: -1 };
}

pub fn wire_id(group: &str) -> GroupId {
    GroupId(group.to_owned().into())
}

impl Cluster {
    /// Those that one broker coordinates.
    pub async fn groups_at(&self, broker: NodeId) -> Result<Vec<ListedGroup>, ClientError> {
        let connection = self.broker(broker).await?;
        let listed = connection.call(&ListGroupsRequest::default()).await?;
        check(connection.address(), listed.error_code, None)?;
        let groups = listed.groups.iter().map(|group| ListedGroup {
            name: group.group_id.to_string(),
            state: group.group_state.to_string(),
            protocol_type: group.protocol_type.to_string(),
        });
        Ok(groups.collect())
    }

    /// The commits of one topic should be next to each other.
    pub async fn commit(
        &self,
        group: &str,
        identity: &Identity,
        commits: &[Commit],
    ) -> Result<(), ClientError> {
        let partition = |commit: &Commit| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(commit.index)
                .with_committed_offset(commit.offset)
                .with_committed_metadata(Some(commit.metadata.clone().into()))
        };
        let topics = commits.chunk_by(|a, b| a.topic == b.topic).map(|some| {
            OffsetCommitRequestTopic::default()
                .with_name(TopicName(some[0].topic.clone().into()))
                .with_partitions(some.iter().map(partition).collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(wire_id(group))
            .with_member_id(identity.member_id.clone().into())
            .with_generation_id_or_member_epoch(identity.generation)
            .with_topics(topics.collect());
        let response = self.coordinator(group).await?.call(&request).await?;
        let mut results = response.topics.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|result| {
            check(format_args!("cannot commit for group {group:?}"), result.error_code, None)
        })
    }

    pub async fn delete_group(&self, group: &str) -> Result<(), ClientError> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![wire_id(group)]);
        let coordinator = self.coordinator(group).await?;
        let result = coordinator.only(coordinator.call(&request).await?.results)?;
        check(format_args!("cannot delete group {group:?}"), result.error_code, None)
    }
}

/// These are for a group's coordinator.
impl Connection {
    /// Kafka 0.10.0 lists a group only while it has members. CreateTopics came with the next release.
    pub fn lists_idle_groups(&self) -> bool {
        self.version::<CreateTopicsRequest>().is_ok()
    }

    /// Whether [`Self::commits`] can do without being told the topics.
    pub fn lists_commits(&self) -> bool {
        self.version_within::<OffsetFetchRequest>(2, i16::MAX).is_ok()
    }

    /// All of a group's, or on an old broker those in `topics`. With `stable`, one that an open
    /// transaction may yet change is not told.
    pub async fn commits(
        &self,
        group: &str,
        topics: &[&Topic],
        stable: bool,
    ) -> Result<Vec<Result<Commit, Unread>>, ClientError> {
        // Later versions only add a way to ask about many groups.
        let version = self.version_within::<OffsetFetchRequest>(1, 7)?;
        let ask = |topic: &&Topic| {
            OffsetFetchRequestTopic::default()
                .with_name(topic.wire_name())
                .with_partition_indexes(topic.indexes())
        };
        let request = OffsetFetchRequest::default()
            .with_group_id(wire_id(group))
            .with_topics((!self.lists_commits()).then(|| topics.iter().map(ask).collect()))
            .with_require_stable(stable && version >= 7);
        let response = self.call_at(version, &request).await?;
        check(format_args!("group {group:?}"), response.error_code, None)?;
        let mut commits = Vec::new();
        for topic in &response.topics {
            for found in &topic.partitions {
                let (topic, offset) = (topic.name.to_string(), found.committed_offset);
                let metadata = found.metadata.as_deref().unwrap_or_default().to_owned();
                match check(format_args!("group {group:?}"), found.error_code, None) {
                    Err(error) => commits.push(Err((topic, error))),
                    Ok(()) if offset < 0 => {}
                    Ok(()) => {
                        commits.push(Ok(Commit {
                            topic,
                            index: found.partition_index,
                            offset,
                            metadata,
                        }));
                    }
                }
            }
        }
        Ok(commits)
    }

    /// A share group's cursors, with whatever more the tagged fields of `asked` call for.
    pub async fn cursors(
        &self,
        group: &str,
        asked: DescribeShareGroupOffsetsRequestGroup,
    ) -> Result<Vec<DescribeShareGroupOffsetsResponseTopic>, ClientError> {
        let asked = asked.with_group_id(wire_id(group)).with_topics(None);
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]);
        let found = self.only(self.call(&request).await?.groups)?;
        check(format_args!("group {group:?}"), found.error_code, found.error_message.as_ref())?;
        for partition in found.topics.iter().flat_map(|topic| &topic.partitions) {
            check(format_args!("group {group:?}"), partition.error_code, None)?;
        }
        Ok(found.topics)
    }
}
