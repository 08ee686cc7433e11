//! Reads and changes settings of many topics at once, above all the throttles on replication.

use std::collections::{BTreeMap, BTreeSet};

use klamm_client::{ClientError, Cluster, Connection, check};
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;
use klamm_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use klamm_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use klamm_protocol::{ErrorCode, NodeId};

use super::namespaces::{Namespaces, batches, located, qualified};
use super::state::{State, Targets};
use crate::configs::{BROKER, TOPIC, alteration, keeper};
use crate::output::optional;

const TOPICS_PER_REQUEST: usize = 500;
/// A longer list of replicas becomes `*`. A setting cannot have more than 32,767 bytes.
const MAX_LIST_BYTES: usize = 30_000;

const RATES: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const REPLICAS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

/// The values, other than empty ones, that `keys` have, each with its topic.
pub(super) async fn of_topics(
    all: &Namespaces,
    topics: &[&str],
    keys: &[&'static str],
) -> Result<Vec<(String, String)>, ClientError> {
    let resource = |topic: &&str| {
        DescribeConfigsResource::default()
            .with_resource_type(TOPIC)
            .with_resource_name(located(topic).1.to_owned().into())
            .with_configuration_keys(Some(keys.iter().map(|&key| key.into()).collect()))
    };
    let mut found = Vec::new();
    for (place, topics) in batches(topics, TOPICS_PER_REQUEST, |topic| topic) {
        let request =
            DescribeConfigsRequest::default().with_resources(topics.iter().map(resource).collect());
        let reply = all.visit(&place, async |cluster| cluster.any().await?.call(&request).await);
        let results = reply.await?.unwrap_or_default().results;
        for result in results.iter().filter(|result| !is_gone(result.error_code)) {
            let topic = qualified(&place, &result.resource_name);
            check(
                format_args!("topic {topic:?}"),
                result.error_code,
                result.error_message.as_ref(),
            )?;
            let values = result.configs.iter().filter_map(|config| config.value.as_deref());
            found.extend(values.filter(|v| !v.is_empty()).map(|v| (topic.clone(), v.to_owned())));
        }
    }
    Ok(found)
}

/// Limits what each broker sends and receives for `moves`.
pub(super) async fn throttle(
    all: &Namespaces,
    state: &State,
    moves: &Targets,
    bytes_per_second: i64,
) -> Result<(), ClientError> {
    let mut lists: BTreeMap<&str, [Vec<String>; 2]> = BTreeMap::new();
    for (name, target) in moves {
        let Some(partition) = state.partitions.get(name) else { continue };
        let adding = state.moving.get(name).map_or(&[][..], |moving| &moving.adding);
        let holds = |id: &&NodeId| partition.replicas.contains(id) && !adding.contains(id);
        if !target.iter().all(|id| holds(&id)) {
            let entry = |id: &NodeId| format!("{}:{id}", name.partition);
            let [senders, receivers] = lists.entry(&name.topic).or_default();
            senders.extend(partition.replicas.iter().filter(holds).map(entry));
            receivers.extend(target.iter().filter(|id| !holds(id)).map(entry));
        }
    }
    if lists.is_empty() {
        return Ok(());
    }
    let value = |list: Vec<String>| {
        Some(list.join(",")).filter(|text| text.len() <= MAX_LIST_BYTES).or(Some("*".to_owned()))
    };
    let topics = lists.into_iter().map(|(topic, two)| (topic, two.map(value)));
    set_rates(all.home(), state, Some(bytes_per_second)).await?;
    set_replicas(all, topics.collect()).await
}

pub(super) async fn throttled_topics(
    all: &Namespaces,
    state: &State,
) -> Result<BTreeSet<String>, ClientError> {
    let found = of_topics(all, &state.topics(), &REPLICAS).await?;
    Ok(found.into_iter().map(|(topic, _)| topic).collect())
}

/// Covers every topic, since a run that was interrupted has left no list of those that it throttled.
pub(super) async fn lift_throttles(all: &Namespaces, state: &State) -> Result<(), ClientError> {
    let topics = throttled_topics(all, state).await?;
    let topics = topics.iter().map(|topic| (&**topic, [None, None]));
    set_replicas(all, topics.collect()).await?;
    set_rates(all.home(), state, None).await
}

async fn set_rates(cluster: &Cluster, state: &State, rate: Option<i64>) -> Result<(), ClientError> {
    for id in state.live_brokers() {
        let values = [rate, rate].map(|rate| rate.map(|rate| rate.to_string()));
        let resources = [resource(BROKER, &id.to_string(), RATES, values)];
        // A broker checks its own settings, so only it takes them.
        cluster.retry(|| async { alter(&*cluster.broker(id).await?, &resources).await }).await?;
    }
    Ok(())
}

/// With no node, the default of all. With no level, what the settings file says.
pub(super) async fn set_log_level(
    cluster: &Cluster,
    node: Option<NodeId>,
    level: Option<String>,
) -> Result<(), ClientError> {
    let resources = [resource(BROKER, &optional(node), ["klamm.log.level"], [level])];
    cluster.retry(|| async { alter(&*keeper(cluster, node).await?, &resources).await }).await
}

async fn set_replicas(
    all: &Namespaces,
    lists: Vec<(&str, [Option<String>; 2])>,
) -> Result<(), ClientError> {
    let one =
        |(topic, two): &(&str, [_; 2])| resource(TOPIC, located(topic).1, REPLICAS, two.clone());
    for (place, some) in batches(&lists, TOPICS_PER_REQUEST, |(topic, _)| topic) {
        let resources: Vec<_> = some.iter().map(one).collect();
        all.visit(&place, async |cluster| alter(&*cluster.any().await?, &resources).await).await?;
    }
    Ok(())
}

async fn alter(broker: &Connection, resources: &[AlterConfigsResource]) -> Result<(), ClientError> {
    let request = IncrementalAlterConfigsRequest::default().with_resources(resources.to_vec());
    let results = broker.call(&request).await?.responses;
    results.iter().filter(|result| !is_gone(result.error_code)).try_for_each(|result| {
        let kind = if result.resource_type == BROKER { "broker" } else { "topic" };
        let subject = format!("cannot change the settings of {kind} {}", &*result.resource_name);
        check(subject, result.error_code, result.error_message.as_ref())
    })
}

/// A key without a value is deleted.
fn resource<const N: usize>(
    kind: i8,
    name: &str,
    keys: [&'static str; N],
    values: [Option<String>; N],
) -> AlterConfigsResource {
    alteration(kind, name, keys.into_iter().zip(values))
}

/// The topic has been deleted since it was listed.
pub(super) fn is_gone(code: i16) -> bool {
    code == ErrorCode::UnknownTopicOrPartition.code()
}
