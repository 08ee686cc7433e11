//! `kafka-configs`, for one topic, one broker, or the default of all brokers.

use anyhow::Context;
use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;
use klamm_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsSynonym,
};
use klamm_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use klamm_protocol::{NodeId, StrBytes};

use super::{Server, say};
use crate::configs::{BROKER, TOPIC, alteration, keeper};
use crate::key_value;
use crate::output::printable;

// The sources of a value, as DescribeConfigs numbers them.
const SET_ON_TOPIC: i8 = 1;
const SET_ON_BROKER: i8 = 2;
const SET_ON_ALL_BROKERS: i8 = 3;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true))]
#[command(group = clap::ArgGroup::new("entity").required(true))]
#[command(group = clap::ArgGroup::new("changes").multiple(true).conflicts_with("describe"))]
pub(super) struct Args {
    #[arg(long, group = "action", requires = "changes")]
    alter: bool,
    #[arg(long, group = "action")]
    describe: bool,
    #[arg(long, value_parser = ["topics", "brokers"], conflicts_with_all = ["topic", "broker", "broker_defaults"])]
    entity_type: Option<String>,
    #[arg(long, group = "entity", requires = "entity_type")]
    entity_name: Option<String>,
    #[arg(long, group = "entity", requires = "entity_type")]
    entity_default: bool,
    #[arg(long, group = "entity")]
    topic: Option<String>,
    #[arg(long, group = "entity")]
    broker: Option<String>,
    #[arg(long, group = "entity")]
    broker_defaults: bool,
    /// A value that has commas goes in square brackets
    #[arg(long, group = "changes", value_name = "KEY=VALUE,...")]
    add_config: Option<String>,
    #[arg(long, group = "changes", value_name = "KEY,...", value_delimiter = ',')]
    delete_config: Vec<String>,
    #[command(flatten)]
    server: Server,
}

enum Entity {
    Topic(String),
    Broker(NodeId),
    AllBrokers,
}

impl Entity {
    fn of(args: &Args) -> anyhow::Result<Self> {
        let name = args.entity_name.as_ref().or(args.topic.as_ref()).or(args.broker.as_ref());
        if args.topic.is_some() || args.entity_type.as_deref() == Some("topics") {
            return Ok(Self::Topic(name.context("topics have no --entity-default")?.clone()));
        }
        let Some(name) = name else { return Ok(Self::AllBrokers) };
        let id = name.parse().ok().and_then(NodeId::new);
        id.map(Self::Broker).with_context(|| format!("{name:?} is not the id of a broker"))
    }

    /// Its type and name on the wire, and the source of a value that is set on it.
    fn resource(&self) -> (i8, StrBytes, i8) {
        match self {
            Self::Topic(name) => (TOPIC, name.clone().into(), SET_ON_TOPIC),
            Self::Broker(id) => (BROKER, id.to_string().into(), SET_ON_BROKER),
            Self::AllBrokers => (BROKER, StrBytes::new(), SET_ON_ALL_BROKERS),
        }
    }

    fn title(&self) -> String {
        match self {
            Self::Topic(name) => format!("topic {}", printable(name)),
            Self::Broker(id) => format!("broker {id}"),
            Self::AllBrokers => "brokers in the cluster".into(),
        }
    }

    fn broker(&self) -> Option<NodeId> {
        if let &Self::Broker(id) = self { Some(id) } else { None }
    }
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let (entity, changes) = (Entity::of(&args)?, changes(&args)?);
    let (cluster, title) = (args.server.cluster().await?, entity.title());
    let is_default = matches!(entity, Entity::AllBrokers);
    if args.alter {
        cluster.retry(|| alter(&cluster, &entity, &changes)).await?;
        let what = if is_default { "default config" } else { "config" };
        return say(format!("Completed updating {what} for {title}."));
    }
    let configs = cluster.retry(|| describe(&cluster, &entity)).await?;
    say(format!("{} configs for {title} are:", if is_default { "Default" } else { "Dynamic" }))?;
    configs.iter().try_for_each(|config| say(printable(&line(config))))
}

fn changes(args: &Args) -> anyhow::Result<Vec<(String, Option<String>)>> {
    let mut is_in_list = false;
    let is_between = |it: char| {
        is_in_list = it == '[' || (is_in_list && it != ']');
        it == ',' && !is_in_list
    };
    let mut all =
        Vec::from_iter(args.delete_config.iter().map(|key| (key.trim().to_owned(), None)));
    let pairs = args.add_config.as_deref().unwrap_or_default().split(is_between);
    for pair in pairs.filter(|pair| !pair.trim().is_empty()) {
        let (key, value) =
            key_value(pair).map_err(|advice| anyhow::anyhow!("--add-config {pair:?}: {advice}"))?;
        all.push((key, Some(value.trim().trim_matches(['[', ']']).to_owned())));
    }
    Ok(all)
}

async fn alter(
    cluster: &Cluster,
    entity: &Entity,
    changes: &[(String, Option<String>)],
) -> Result<(), ClientError> {
    let (kind, name, _) = entity.resource();
    let resource = alteration(kind, &name, changes.to_vec());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let keeper = keeper(cluster, entity.broker()).await?;
    let result = keeper.only(keeper.call(&request).await?.responses)?;
    check(entity.title(), result.error_code, result.error_message.as_ref())
}

/// The settings that were made on the entity itself, by name.
async fn describe(
    cluster: &Cluster,
    entity: &Entity,
) -> Result<Vec<DescribeConfigsResourceResult>, ClientError> {
    let (kind, name, source) = entity.resource();
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name)
        .with_configuration_keys(None);
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource])
        .with_include_synonyms(true);
    let keeper = keeper(cluster, entity.broker()).await?;
    let mut result = keeper.only(keeper.call(&request).await?.results)?;
    check(entity.title(), result.error_code, result.error_message.as_ref())?;
    result.configs.retain(|config| config.config_source == source);
    result.configs.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(result.configs)
}

fn line(config: &DescribeConfigsResourceResult) -> String {
    let pair = |name: &str, value: &Option<StrBytes>| {
        format!("{name}={}", value.as_deref().unwrap_or("null"))
    };
    let synonym = |it: &DescribeConfigsSynonym| {
        let source = match it.source {
            SET_ON_TOPIC => "DYNAMIC_TOPIC_CONFIG",
            SET_ON_BROKER => "DYNAMIC_BROKER_CONFIG",
            SET_ON_ALL_BROKERS => "DYNAMIC_DEFAULT_BROKER_CONFIG",
            4 => "STATIC_BROKER_CONFIG",
            5 => "DEFAULT_CONFIG",
            _ => "UNKNOWN",
        };
        format!("{source}:{}", pair(&it.name, &it.value))
    };
    let synonyms = Vec::from_iter(config.synonyms.iter().map(synonym)).join(", ");
    let (setting, is_sensitive) = (pair(&config.name, &config.value), config.is_sensitive);
    format!("  {setting} sensitive={is_sensitive} synonyms={{{synonyms}}}")
}
