//! DeleteShareGroupOffsets (key 92) drops whole topics from a share group that has no members.

use klamm_metadata::Operation;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic as Topic;
use klamm_protocol::messages::{DeleteShareGroupOffsetsRequest, DeleteShareGroupOffsetsResponse};
use klamm_security::Resource;

use super::Api;
use super::items::distinct;
use crate::context::Context;

pub(super) const API: Api =
    api!(DeleteShareGroupOffsets, DeleteShareGroupOffsetsRequest, 0..=0, handle);

async fn handle(
    cx: &Context,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let (response, group) = (DeleteShareGroupOffsetsResponse::default(), request.group_id.as_str());
    if let Some((code, message)) = cx.denial(Operation::Delete, Resource::Group(group)) {
        return response.with_error_code(code).with_error_message(message);
    }
    let image = cx.engine().image();
    let asked = distinct(request.topics, |topic| topic.topic_name.clone()).into_iter().map(|it| {
        let denial = cx.denial(Operation::Read, Resource::Topic(&it.topic_name));
        let topic = image.topic(cx.namespace(), &it.topic_name).filter(|_| denial.is_none());
        (it.topic_name, topic.map(|topic| topic.id), denial)
    });
    let asked: Vec<_> = asked.collect();
    let ids = asked.iter().filter_map(|(_, id, _)| *id).collect();
    let deleted = match cx.engine().delete_cursors(cx.namespace(), group, &ids).await {
        Ok(deleted) => deleted,
        Err(error) => {
            let message = Some(error.to_string().into());
            return response.with_error_code(cx.group_code(&error)).with_error_message(message);
        }
    };
    if let count @ 1.. = deleted.len() {
        cx.note_change(format_args!("dropped {count} topic(s) from share group {group:?}"));
    }
    let topics = asked.into_iter().map(|(name, id, denial)| {
        let topic = Topic::default().with_topic_name(name);
        if let Some(id) = id.filter(|id| deleted.contains(id)) {
            return topic.with_topic_id(id.uuid());
        }
        let message = Some("The group has no position in such a topic.".into());
        let (code, message) =
            denial.unwrap_or_else(|| (cx.code(ErrorCode::UnknownTopicOrPartition), message));
        topic.with_error_code(code).with_error_message(message)
    });
    response.with_responses(topics.collect())
}
