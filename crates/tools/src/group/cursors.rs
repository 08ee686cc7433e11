//! Reads and moves a share group's cursors, which stand where another group's commits do.

use std::collections::BTreeMap;

use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::Backlog;
use klamm_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use klamm_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use klamm_protocol::messages::{AlterShareGroupOffsetsRequest, TopicName};

use super::commits::Commits;
use super::wire_id;

/// By topic and partition: the start, if it has been chosen, and the backlog, if its leader answers.
pub(crate) type Positions = BTreeMap<(String, i32), (Option<i64>, Option<Backlog>)>;

/// Klamm answers for a group of any kind. Kafka knows only of share groups, and of no backlog.
pub(crate) async fn positions(cluster: &Cluster, group: &str) -> Result<Positions, ClientError> {
    let asked = DescribeShareGroupOffsetsRequestGroup::default()
        .with_unknown_tagged_fields(Backlog::request());
    let attempt = || async {
        let mut positions = Positions::new();
        for topic in cluster.coordinator(group).await?.cursors(group, asked.clone()).await? {
            for found in topic.partitions {
                let start = Some(found.start_offset).filter(|&offset| offset >= 0);
                let backlog = Backlog::from_tags(&found.unknown_tagged_fields);
                positions.insert(
                    (topic.topic_name.to_string(), found.partition_index),
                    (start, backlog),
                );
            }
        }
        Ok(positions)
    };
    cluster.retry(attempt).await
}

pub(crate) async fn fetch(cluster: &Cluster, group: &str) -> Result<Commits, ClientError> {
    let mut starts = Commits::new();
    for ((topic, index), (start, _)) in positions(cluster, group).await? {
        starts.entry(topic).or_default().extend(start.map(|start| (index, start)));
    }
    Ok(starts)
}

pub(crate) async fn seek(
    cluster: &Cluster,
    group: &str,
    starts: &Commits,
) -> Result<(), ClientError> {
    let partition = |(&index, &offset)| {
        AlterShareGroupOffsetsRequestPartition::default()
            .with_partition_index(index)
            .with_start_offset(offset)
    };
    let topics = starts.iter().map(|(name, offsets)| {
        AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(TopicName(name.clone().into()))
            .with_partitions(offsets.iter().map(partition).collect())
    });
    let request = AlterShareGroupOffsetsRequest::default()
        .with_group_id(wire_id(group))
        .with_topics(topics.collect());
    let attempt = || async {
        let response = cluster.coordinator(group).await?.call(&request).await?;
        let subject = format!("cannot move group {group:?}");
        check(&subject, response.error_code, response.error_message.as_ref())?;
        let mut results = response.responses.iter().flat_map(|topic| &topic.partitions);
        results.try_for_each(|it| check(&subject, it.error_code, it.error_message.as_ref()))
    };
    cluster.retry(attempt).await
}
