//! CreateTopics (key 19) makes topics. They can be used as soon as it answers.

use klamm_engine::AdminError;
use klamm_metadata::settings::{Layers, Scope};
use klamm_metadata::{
    Command, Layout, METADATA_TOPIC, NewTopic, Operation, Outcome, Refusal, Topic, TopicName,
};
use klamm_protocol::messages::create_topics_request::CreatableTopic;
use klamm_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use klamm_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use klamm_protocol::{ErrorCode, TopicId};
use klamm_security::Resource;

use super::items::unambiguous;
use super::{Api, configs};
use crate::context::Context;

pub(super) const API: Api = api!(CreateTopics, CreateTopicsRequest, 0..=7, handle);

/// As a number of partitions or replicas, it leaves the choice to the broker.
const UNSET: i16 = -1;
const FIRST_THAT_REPORTS_SETTINGS: i16 = 5;

async fn handle(cx: &Context, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let topics = unambiguous(request.topics, |topic| topic.name.clone());
    let commands =
        topics.iter().map(|(topic, once)| once.clone().and_then(|()| convert(cx, topic))).collect();
    let results = cx.administer(commands, request.validate_only).await;

    let mut answers = Vec::new();
    for ((asked, _), result) in topics.into_iter().zip(results) {
        klamm_engine::breathe().await;
        let (code, message) = cx.admin_result(&result);
        let answer = match result {
            Ok(Outcome::Created(topic)) if cx.version >= FIRST_THAT_REPORTS_SETTINGS => {
                created(cx, &topic)
            }
            _ => CreatableTopicResult::default(),
        };
        answers
            .push(answer.with_name(asked.name).with_error_code(code).with_error_message(message));
    }
    CreateTopicsResponse::default().with_topics(answers)
}

fn convert(cx: &Context, topic: &CreatableTopic) -> Result<Command, AdminError> {
    cx.engine().authorize_creation(cx.session(), &topic.name)?;
    if topic.name.as_str() == METADATA_TOPIC {
        return Err(AdminError::Malformed("This name is reserved."));
    }
    let name = TopicName::new(cx.namespace(), &topic.name)?;
    let overrides = topic.configs.iter().map(|config| {
        let value = config
            .value
            .as_ref()
            .ok_or_else(|| Refusal::InvalidConfig("A topic config cannot be null.".into()))?;
        Ok((config.name.to_string(), value.to_string()))
    });
    let overrides = overrides.collect::<Result<_, Refusal>>()?;
    Ok(Command::CreateTopic(NewTopic {
        id: TopicId::random(),
        name,
        layout: layout(cx, topic)?,
        overrides,
    }))
}

fn layout(cx: &Context, topic: &CreatableTopic) -> Result<Layout, AdminError> {
    let partitions = Some(topic.num_partitions).filter(|&count| count != i32::from(UNSET));
    let replication_factor = Some(topic.replication_factor).filter(|&count| count != UNSET);
    if topic.assignments.is_empty() {
        let settings = cx.engine().settings();
        return Ok(Layout::Spread {
            partitions: partitions.unwrap_or(settings.default_partitions),
            replication_factor: replication_factor.unwrap_or(settings.default_replication_factor),
        });
    }
    if partitions.is_some() || replication_factor.is_some() {
        let advice = "With a replica assignment, the number of partitions and the replication factor must be -1.";
        return Err(AdminError::Malformed(advice));
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_unstable_by_key(|assignment| assignment.partition_index);
    if (0..).zip(&assignments).any(|(index, assignment)| assignment.partition_index != index) {
        let advice = "A replica assignment must name each partition once, counting from 0.";
        return Err(Refusal::InvalidAssignment(advice.into()).into());
    }
    let brokers =
        assignments.iter().map(|assignment| assignment.broker_ids.iter().map(|id| id.0).collect());
    Ok(Layout::Assigned(brokers.collect()))
}

fn created(cx: &Context, topic: &Topic) -> CreatableTopicResult {
    let answer = CreatableTopicResult::default().with_topic_id(topic.id.uuid());
    if !cx.rights().allows(Operation::DescribeConfigs, Resource::Topic(topic.name.as_str())) {
        return answer.with_topic_config_error_code(ErrorCode::TopicAuthorizationFailed.code());
    }
    let image = cx.engine().image();
    let settings = Layers::of_topic(cx.engine().settings(), &image, &topic.name)
        .describe(Scope::Topic, &topic.overrides)
        .map(|config| {
            CreatableTopicConfigs::default()
                .with_name(config.setting.name.into())
                .with_value(config.value.map(Into::into))
                .with_config_source(configs::source_code(configs::TOPIC, config.source))
        });
    answer
        .with_num_partitions(topic.partition_count())
        .with_replication_factor(topic.replication_factor().try_into().unwrap_or(i16::MAX))
        .with_configs(Some(settings.collect()))
}
