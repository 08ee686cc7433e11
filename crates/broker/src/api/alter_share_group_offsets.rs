//! AlterShareGroupOffsets (key 91) moves the cursors of a share group that has no members.

use klamm_coordinator::GroupError;
use klamm_metadata::Operation;
use klamm_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition as Partition,
    AlterShareGroupOffsetsResponseTopic as Topic,
};
use klamm_protocol::messages::{AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse};
use klamm_protocol::{Offset, PartitionId};
use klamm_security::Resource;

use super::Api;
use crate::context::Context;

pub(super) const API: Api =
    api!(AlterShareGroupOffsets, AlterShareGroupOffsetsRequest, 0..=0, handle);

async fn handle(
    cx: &Context,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let (response, group) = (AlterShareGroupOffsetsResponse::default(), request.group_id.as_str());
    if let Some((code, message)) = cx.denial(Operation::Read, Resource::Group(group)) {
        return response.with_error_code(code).with_error_message(message);
    }
    let failure = |error: GroupError| (cx.group_code(&error), Some(error.to_string().into()));
    let (image, mut starts, mut topics) = (cx.engine().image(), Vec::new(), Vec::new());
    for asked in request.topics {
        let denial = cx.denial(Operation::Read, Resource::Topic(&asked.topic_name));
        let topic = image.topic(cx.namespace(), &asked.topic_name).filter(|_| denial.is_none());
        let partitions = asked.partitions.iter().map(|asked| {
            let (index, mut answer) = (asked.partition_index, Partition::default());
            (answer.error_code, answer.error_message) =
                match topic.filter(|it| it.partition(index).is_some()) {
                    None => denial.clone().unwrap_or_else(|| failure(GroupError::UnknownPartition)),
                    Some(_) if asked.start_offset < -1 => {
                        failure(GroupError::Malformed("The offset is negative."))
                    }
                    Some(topic) => {
                        starts.push((
                            PartitionId { topic: topic.id, index },
                            Offset::new(asked.start_offset),
                        ));
                        (0, None)
                    }
                };
            answer.with_partition_index(index)
        });
        let answer =
            Topic::default().with_topic_id(topic.map(|it| it.id.uuid()).unwrap_or_default());
        topics.push(answer.with_partitions(partitions.collect()).with_topic_name(asked.topic_name));
    }
    let count = starts.len();
    if let Err((code, message)) =
        cx.engine().seek_share(cx.namespace(), group, starts).await.map_err(failure)
    {
        return response.with_error_code(code).with_error_message(message);
    }
    if count > 0 {
        cx.note_change(format_args!("moved {count} cursor(s) of share group {group:?}"));
    }
    response.with_responses(topics)
}
