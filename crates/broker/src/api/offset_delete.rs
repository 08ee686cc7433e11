//! OffsetDelete (key 47) removes a group's offsets of topics that it no longer reads.

use klamm_metadata::Operation;
use klamm_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use klamm_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};
use klamm_security::Resource;

use super::Api;
use super::items::{each_partition, interleave, merged};
use crate::context::Context;

pub(super) const API: Api = api!(OffsetDelete, OffsetDeleteRequest, 0..=0, handle);

async fn handle(cx: &Context, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let group = request.group_id.as_str();
    if let Some(code) = cx.refusal(Operation::Delete, Resource::Group(group)) {
        return OffsetDeleteResponse::default().with_error_code(code);
    }
    let topics = merged(request.topics.into_iter().map(|topic| {
        (topic.name, topic.partitions.iter().map(|asked| asked.partition_index).collect())
    }));
    let (mut partitions, mut refusals) = (each_partition(&topics), Vec::new());
    partitions.retain(|(name, _)| {
        refusals.push_mut(cx.refusal(Operation::Read, Resource::Topic(name))).is_none()
    });
    let results = match cx.engine().delete_offsets(cx.namespace(), group, &partitions).await {
        Ok(results) => results,
        Err(error) => {
            return OffsetDeleteResponse::default().with_error_code(cx.group_code(&error));
        }
    };
    if let deleted @ 1.. = results.iter().flatten().count() {
        cx.note_change(format_args!("deleted {deleted} offset(s) of group {group:?}"));
    }
    let mut codes = interleave(refusals, results.iter().map(|result| cx.group_result(result)));
    let topics = topics.into_iter().map(|(name, indexes)| {
        let answers = indexes.into_iter().zip(&mut codes).map(|(index, code)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        OffsetDeleteResponseTopic::default().with_name(name).with_partitions(answers.collect())
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
