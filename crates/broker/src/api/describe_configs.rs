//! DescribeConfigs (key 32) reports the settings of topics, groups and brokers, and where each
//! comes from.

use std::collections::HashSet;

use klamm_engine::AdminError;
use klamm_metadata::settings::{Described, Kind, Layers, Scope, Source};
use klamm_metadata::{ConfigResource, Operation, Refusal};
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;
use klamm_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use klamm_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use klamm_security::Resource;

use super::items::{distinct, wire_text};
use super::{Api, configs};
use crate::context::Context;

pub(super) const API: Api = api!(DescribeConfigs, DescribeConfigsRequest, 0..=4, handle);

const SHOWN_TO_NAMESPACES: [&str; 8] = [
    "auto.create.topics.enable",
    "broker.id",
    "default.replication.factor",
    "delete.topic.enable",
    "inter.broker.protocol.version",
    "node.id",
    "num.partitions",
    "transaction.max.timeout.ms",
];

async fn handle(cx: &Context, mut request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let resources = std::mem::take(&mut request.resources);
    let mut answers = Vec::new();
    for resource in
        distinct(resources, |resource| (resource.resource_type, resource.resource_name.clone()))
    {
        // Consoles ask about every topic at once.
        klamm_engine::breathe().await;
        let result = describe(cx, &request, &resource);
        let (code, message) = cx.admin_result(&result);
        let answer = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(code)
            .with_error_message(message)
            .with_configs(result.unwrap_or_default());
        answers.push(answer);
    }
    DescribeConfigsResponse::default().with_results(answers)
}

fn describe(
    cx: &Context,
    request: &DescribeConfigsRequest,
    resource: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, AdminError> {
    let named = (resource.resource_type, resource.resource_name.as_str());
    configs::authorize(cx, Operation::DescribeConfigs, named, Resource::Namespace)?;
    let (image, node) = (cx.engine().image(), cx.engine().settings());
    let layers = Layers::new(node, &image);
    // Consoles in a namespace ask too. They learn what topics inherit, and nothing of the machine.
    let is_shown = |config: &Described| {
        config.setting.broker_key.is_some()
            || SHOWN_TO_NAMESPACES.contains(&config.setting.name)
            || cx.rights().allows(Operation::DescribeConfigs, Resource::Cluster)
    };
    let all: Vec<_> = match configs::resolve(cx, &image, named.0, named.1)? {
        ConfigResource::Topic(id) => {
            let topic = image.topic_by_id(id).ok_or(Refusal::UnknownTopic)?;
            Layers::of_topic(node, &image, &topic.name)
                .describe(Scope::Topic, &topic.overrides)
                .collect()
        }
        ConfigResource::Group(group) => {
            let layers = Layers::of_group(node, &image, &group);
            layers.describe(Scope::Group, image.group_overrides(&group)).collect()
        }
        ConfigResource::Broker(Some(_)) => layers.describe_broker().filter(is_shown).collect(),
        ConfigResource::Broker(None) => layers.describe_cluster().filter(is_shown).collect(),
        ConfigResource::Namespace(_) | ConfigResource::Tenant(_) => {
            unreachable!("Kafka has no resource type for these")
        }
    };
    let keys: HashSet<_> =
        resource.configuration_keys.iter().flatten().map(|key| key.as_str()).collect();
    let wanted =
        all.into_iter().filter(|config| keys.is_empty() || keys.contains(config.setting.name));
    // Version 0 says only whether a value is the default, which for a topic meant "not its own".
    let hides_layers = cx.version == 0 && resource.resource_type == configs::TOPIC;
    let entries = wanted.map(|config| match config.source {
        source if source == Source::Own || !hides_layers => {
            entry(request, resource.resource_type, config)
        }
        _ => {
            entry(request, resource.resource_type, Described { source: Source::Default, ..config })
        }
    });
    Ok(entries.collect())
}

fn entry(
    request: &DescribeConfigsRequest,
    kind: i8,
    config: Described,
) -> DescribeConfigsResourceResult {
    let Described { setting, value, source, synonyms } = config;
    let synonyms = synonyms.iter().filter(|_| request.include_synonyms).map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value((!setting.is_secret()).then(|| wire_text(synonym.value)))
            .with_source(configs::source_code(kind, synonym.source))
    });
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(value.filter(|_| !setting.is_secret()).map(Into::into))
        .with_is_sensitive(setting.is_secret())
        .with_read_only(!setting.dynamic)
        .with_config_source(configs::source_code(kind, source))
        .with_synonyms(synonyms.collect())
        .with_config_type(type_code(setting.kind))
        .with_documentation(request.include_documentation.then(|| setting.help.into()))
}

fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Bool | Kind::Off => 1,
        Kind::Text | Kind::Choice(_) | Kind::OffsetReset | Kind::Topic => 2,
        Kind::Int { .. } => 3,
        Kind::Short { .. } => 4,
        Kind::Long { .. } => 5,
        Kind::Ratio => 6,
        Kind::Password => 9,
        Kind::List | Kind::Choices(_) | Kind::ReplicaList | Kind::AddressCounts | Kind::Stages => 7,
    }
}
