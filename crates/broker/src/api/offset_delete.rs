//! OffsetDelete (key 47) removes a group's offsets of topics that it no longer reads.

use klamm_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use klamm_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::Api;
use super::items::{each_partition, merged};
use crate::context::Context;

pub(super) const API: Api = api!(OffsetDelete, OffsetDeleteRequest, 0..=0, handle);

async fn handle(cx: &Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let topics = merged(request.topics.into_iter().map(|topic| {
        (topic.name, topic.partitions.iter().map(|asked| asked.partition_index).collect())
    }));
    let partitions = each_partition(&topics);
    let mut results =
        match cx.engine().delete_offsets(cx.namespace(), &request.group_id, &partitions).await {
            Ok(results) => results.into_iter(),
            Err(error) => {
                return OffsetDeleteResponse::default().with_error_code(cx.group_code(&error));
            }
        };
    let topics = topics.into_iter().map(|(name, indexes)| {
        let answers = indexes.into_iter().zip(&mut results).map(|(index, result)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(cx.group_result(&result))
        });
        OffsetDeleteResponseTopic::default().with_name(name).with_partitions(answers.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
