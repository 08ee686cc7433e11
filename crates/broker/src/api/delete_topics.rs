//! DeleteTopics (key 20) removes topics by name, or from v6 by id.

use klamm_engine::AdminError;
use klamm_metadata::{Command, Image, Operation, Refusal};
use klamm_protocol::TopicId;
use klamm_protocol::messages::delete_topics_request::DeleteTopicState;
use klamm_protocol::messages::delete_topics_response::DeletableTopicResult;
use klamm_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::Api;
use super::items::{unambiguous, wire_text};
use crate::context::Context;

pub(super) const API: Api = api!(DeleteTopics, DeleteTopicsRequest, 0..=6, handle);

type Resolved = (DeleteTopicState, Result<TopicId, AdminError>);

async fn handle(cx: &Context, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let image = cx.engine().image();
    let named = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState::default().with_name(Some(name)));
    let topics = named.chain(request.topics).map(|asked| resolve(cx, &image, asked)).collect();
    let topics = unambiguous(topics, |(topic, _): &Resolved| (topic.name.clone(), topic.topic_id));
    let commands =
        topics.iter().map(|((_, id), once)| once.clone().and(id.clone()).map(Command::DeleteTopic));
    let commands = commands.collect();
    let results = cx.administer(commands, false).await;

    let answers = topics.into_iter().zip(results).map(|(((topic, _), _), result)| {
        let (code, message) = cx.admin_result(&result);
        DeletableTopicResult::default()
            .with_name(topic.name)
            .with_topic_id(topic.topic_id)
            .with_error_code(code)
            .with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(answers.collect())
}

/// Fills in whichever of the name and the id is missing, which also shows a topic that is named in
/// both ways to be one.
fn resolve(cx: &Context, image: &Image, asked: DeleteTopicState) -> Resolved {
    let authorize = |operation, name: &str| {
        cx.engine().authorize_deletion(cx.session(), operation, name).map_err(AdminError::from)
    };
    let found = match (&asked.name, TopicId::new(asked.topic_id)) {
        (Some(name), None) => authorize(Operation::Describe, name)
            .and_then(|()| image.topic(cx.namespace(), name).ok_or(Refusal::UnknownTopic.into()))
            .and_then(|topic| authorize(Operation::Delete, name).map(|()| topic)),
        (None, Some(id)) => (image.topic_by_id_in(cx.namespace(), id))
            .ok_or(AdminError::UnknownTopicId)
            .and_then(|topic| authorize(Operation::Describe, topic.name.as_str()).map(|()| topic)),
        _ => Err(AdminError::Malformed("Give either a topic's name or its id.")),
    };
    match found {
        Ok(topic) => {
            let name = topic.name.as_str();
            let found =
                asked.with_name(Some(wire_text(name).into())).with_topic_id(topic.id.uuid());
            (found, authorize(Operation::Delete, name).map(|()| topic.id))
        }
        Err(error) => (asked, Err(error)),
    }
}
