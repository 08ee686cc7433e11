//! CreatePartitions (key 37) grows topics.

use klamm_engine::AdminError;
use klamm_metadata::{Command, Operation, Refusal};
use klamm_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use klamm_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use klamm_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use klamm_security::Resource;

use super::Api;
use super::items::unambiguous;
use crate::context::Context;

pub(super) const API: Api = api!(CreatePartitions, CreatePartitionsRequest, 0..=3, handle);

async fn handle(cx: &Context, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let topics = unambiguous(request.topics, |topic| topic.name.clone());
    let commands =
        topics.iter().map(|(topic, once)| once.clone().and_then(|()| convert(cx, topic))).collect();
    let results = cx.administer(commands, request.validate_only).await;
    let answers = topics.into_iter().zip(results).map(|((asked, _), result)| {
        let (code, message) = cx.admin_result(&result);
        CreatePartitionsTopicResult::default()
            .with_name(asked.name)
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(answers.collect())
}

fn convert(cx: &Context, asked: &CreatePartitionsTopic) -> Result<Command, AdminError> {
    cx.authorize(Operation::Alter, Resource::Topic(&asked.name))?;
    let topic =
        cx.engine().image().topic(cx.namespace(), &asked.name).ok_or(Refusal::UnknownTopic)?.id;
    let assignments = asked.assignments.as_ref().map(|assignments| {
        assignments
            .iter()
            .map(|assignment| assignment.broker_ids.iter().map(|id| id.0).collect())
            .collect()
    });
    Ok(Command::AddPartitions { topic, total: asked.count, assignments })
}
