use std::collections::BTreeMap;

use klamm_client::{ClientError, Cluster, Topic};
use klamm_protocol::NodeId;
use serde::Serialize;

use crate::offsets::{Place, locate_available};
use crate::output::{joined, optional, table};

/// A null value is one that is unset or secret.
type Configs = BTreeMap<String, Option<String>>;

#[derive(Serialize)]
pub(super) struct Summary {
    topic: String,
    partitions: usize,
    replication_factor: usize,
    internal: bool,
}

#[derive(Serialize)]
pub(super) struct Description {
    topic: String,
    id: Option<String>,
    internal: bool,
    /// Null if the broker is too old to tell.
    configs: Option<Configs>,
    partitions: Vec<PartitionState>,
}

#[derive(Serialize)]
struct PartitionState {
    partition: i32,
    leader: Option<NodeId>,
    replicas: Vec<NodeId>,
    in_sync: Vec<NodeId>,
    start_offset: Option<i64>,
    end_offset: Option<i64>,
}

pub(super) async fn list(cluster: &Cluster, internal: bool) -> Result<Vec<Summary>, ClientError> {
    let topics = cluster.retry(|| cluster.metadata(None)).await?.topics;
    let summary = |topic: Topic| Summary {
        partitions: topic.partitions.len(),
        replication_factor: topic.partitions.first().map_or(0, |first| first.replicas.len()),
        internal: topic.is_internal,
        topic: topic.name,
    };
    Ok(topics.into_iter().filter(|topic| internal || !topic.is_internal).map(summary).collect())
}

pub(super) fn render_list(topics: &[Summary]) -> String {
    let rows = topics
        .iter()
        .map(|t| [t.topic.clone(), t.partitions.to_string(), t.replication_factor.to_string()]);
    table(["TOPIC", "PARTITIONS", "REPLICAS"], rows)
}

pub(super) async fn describe(
    cluster: &Cluster,
    name: &str,
    all_configs: bool,
) -> Result<Description, ClientError> {
    let topic = cluster.retry(|| cluster.topic(name)).await?;
    let starts = locate_available(cluster, &topic, Place::Start).await?;
    let ends = locate_available(cluster, &topic, Place::End).await?;
    let partitions = topic.partitions.into_iter().map(|partition| PartitionState {
        partition: partition.index,
        leader: partition.leader,
        replicas: partition.replicas,
        in_sync: partition.in_sync,
        start_offset: starts.get(&partition.index).copied(),
        end_offset: ends.get(&partition.index).copied(),
    });
    let configs = match cluster.retry(|| configs(cluster, name, all_configs)).await {
        Err(ClientError::Version(_)) if !all_configs => None,
        outcome => Some(outcome?),
    };
    Ok(Description {
        topic: topic.name,
        id: topic.id.map(|id| id.to_string()),
        internal: topic.is_internal,
        configs,
        partitions: partitions.collect(),
    })
}

pub(crate) async fn configs(
    cluster: &Cluster,
    name: &str,
    all: bool,
) -> Result<Configs, ClientError> {
    let connection = cluster.any().await?;
    let configs = connection.only(connection.topic_configs(&[name]).await?)??.into_iter();
    Ok(configs.filter(|it| all || it.is_own).map(|it| (it.name, it.value)).collect())
}

pub(super) fn render(topic: &Description) -> String {
    let head = [topic.topic.clone(), optional(topic.id.as_ref())];
    let partitions = topic.partitions.iter().map(|p| {
        [
            p.partition.to_string(),
            optional(p.leader),
            joined(&p.replicas),
            joined(&p.in_sync),
            optional(p.start_offset),
            optional(p.end_offset),
        ]
    });
    let mut tables = vec![
        table(["TOPIC", "ID"], [head]),
        table(["PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"], partitions),
    ];
    match &topic.configs {
        None => tables.push("Its settings are unknown: the broker lacks DescribeConfigs.".into()),
        Some(configs) if configs.is_empty() => {}
        Some(configs) => {
            let rows = configs.iter().map(|(key, value)| [key.clone(), optional(value.as_ref())]);
            tables.push(table(["CONFIG", "VALUE"], rows));
        }
    }
    tables.join("\n\n")
}
