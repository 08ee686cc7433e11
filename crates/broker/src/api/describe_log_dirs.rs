//! DescribeLogDirs (key 35) reports the size of each partition, and of the disk.

use klamm_metadata::{Operation, Topic};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use klamm_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use klamm_security::Resource;

use super::Api;
use super::items::{merged, wire_text};
use crate::context::Context;

pub(super) const API: Api = api!(DescribeLogDirs, DescribeLogDirsRequest, 0..=5, handle);

async fn handle(cx: &Context, request: DescribeLogDirsRequest) -> DescribeLogDirsResponse {
    if let Some(code) = cx.refusal(Operation::Describe, Resource::Namespace) {
        return DescribeLogDirsResponse::default().with_error_code(code);
    }
    let image = cx.engine().image();
    let asked: Vec<_> = match request.topics {
        None => image.topics_in(cx.namespace()).map(|topic| (topic, None)).collect(),
        Some(topics) => merged(topics.into_iter().map(|topic| (topic.topic, topic.partitions)))
            .into_iter()
            .filter_map(|(name, indexes)| {
                Some((image.topic(cx.namespace(), &name)?, Some(indexes)))
            })
            .collect(),
    };
    let mut topics = Vec::new();
    for (topic, indexes) in asked {
        klamm_engine::breathe().await;
        let indexes = indexes.unwrap_or_else(|| (0..topic.partition_count()).collect());
        topics.extend(Some(describe(cx, topic, indexes)).filter(|it| !it.partitions.is_empty()));
    }
    // A namespace's own clients learn their sizes, and nothing of the machine.
    if !cx.rights().allows(Operation::Describe, Resource::Cluster) {
        let result =
            DescribeLogDirsResult::default().with_log_dir(wire_text(cx.namespace().as_str()));
        return DescribeLogDirsResponse::default().with_results(vec![result.with_topics(topics)]);
    }
    let result = match cx.engine().describe_data_dir().await {
        Ok((path, total, usable)) => DescribeLogDirsResult::default()
            .with_log_dir(path.display().to_string().into())
            .with_topics(topics)
            .with_total_bytes(total.cast_signed())
            .with_usable_bytes(usable.cast_signed()),
        Err(_) => DescribeLogDirsResult::default()
            .with_log_dir(cx.engine().settings().data_dir.display().to_string().into())
            .with_error_code(cx.code(ErrorCode::KafkaStorageError)),
    };
    DescribeLogDirsResponse::default().with_results(vec![result])
}

fn describe(cx: &Context, topic: &Topic, indexes: Vec<i32>) -> DescribeLogDirsTopic {
    let (sizes, node) = (cx.engine().log_sizes(topic.id), cx.engine().settings().node_id);
    let is_here =
        |&index: &i32| topic.partition(index).is_some_and(|it| it.replicas.contains(&node));
    let partitions = indexes.into_iter().filter(is_here).map(|index| {
        let size = sizes.get(&index).map_or(0, |bytes| bytes.cast_signed());
        DescribeLogDirsPartition::default().with_partition_index(index).with_partition_size(size)
    });
    DescribeLogDirsTopic::default()
        .with_name(wire_text(topic.name.as_str()).into())
        .with_partitions(partitions.collect())
}
