use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use klamm_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use klamm_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use klamm_protocol::messages::{
    AlterConfigsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest,
    DeleteTopicsRequest, IncrementalAlterConfigsRequest, TopicName, alter_configs_request,
};

use super::describe;
use crate::configs::{TOPIC, alteration};
use crate::key_value;
use crate::names::{STORAGE, split_scheme};
use crate::offsets::{Offsets, Place, locate, parse_time, request_timeout_ms, select_partitions};
use crate::spread::await_spread;

/// The CreateTopics that lets the broker choose the numbers of partitions and replicas (KIP-464).
const FIRST_WITH_DEFAULTS: i16 = 4;

#[derive(Debug, clap::Args)]
pub(crate) struct NewTopic {
    pub topic: String,
    /// How many partitions a new topic gets [default: the broker's num.partitions]
    #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    pub partitions: Option<i32>,
    /// How many copies of each [default: the broker's default.replication.factor]
    #[arg(short, long, value_name = "COUNT", value_parser = clap::value_parser!(i16).range(1..))]
    pub replication_factor: Option<i16>,
    /// A setting of the topic; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value)]
    pub config: Vec<(String, String)>,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
pub(crate) struct Alteration {
    pub topic: String,
    /// The new number of partitions, which can only grow
    #[arg(short, long, value_name = "COUNT", group = "changes")]
    partitions: Option<i32>,
    /// Set a setting; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value, group = "changes")]
    config: Vec<(String, String)>,
    /// Return a setting to its default; may be repeated
    #[arg(long, value_name = "KEY", group = "changes")]
    delete_config: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("cutoff").required(true))]
pub(super) struct Trim {
    pub topic: String,
    /// Only these partitions [default: all]
    #[arg(short, long, value_name = "INDEX", value_delimiter = ',')]
    partition: Vec<i32>,
    /// Delete the records before this offset
    #[arg(long, value_name = "OFFSET", group = "cutoff")]
    #[arg(value_parser = clap::value_parser!(i64).range(0..))]
    before_offset: Option<i64>,
    /// Delete the records before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, group = "cutoff")]
    before_time: Option<i64>,
    /// Delete every record
    #[arg(long, group = "cutoff")]
    all: bool,
}

impl NewTopic {
    /// Asks for the storage that the scheme of its name stands for, if it has one.
    pub(crate) fn follow_scheme(&mut self) -> anyhow::Result<()> {
        let Some((storage, _)) = split_scheme(&self.topic) else { return Ok(()) };
        match self.config.iter().find(|(key, _)| key == STORAGE) {
            None => self.config.push((STORAGE.into(), storage.into())),
            Some((_, given)) => anyhow::ensure!(
                given.eq_ignore_ascii_case(storage),
                "{:?} means {STORAGE}={storage}, not {given}",
                self.topic
            ),
        }
        Ok(())
    }
}

fn wire_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

/// Returns false if the topic exists already.
pub(crate) async fn create(cluster: &Cluster, new: &NewTopic) -> Result<bool, ClientError> {
    let config = |(key, value): &(String, String)| {
        CreatableTopicConfig::default()
            .with_name(key.clone().into())
            .with_value(Some(value.clone().into()))
    };
    let attempt = || async {
        let controller = cluster.controller().await?;
        let (partitions, replicas) = match controller.version::<CreateTopicsRequest>()? {
            FIRST_WITH_DEFAULTS.. => (-1, -1),
            _ => (1, cluster.metadata(Some(&[])).await?.brokers.len().min(3) as i16),
        };
        let topic = CreatableTopic::default()
            .with_name(wire_name(&new.topic))
            .with_num_partitions(new.partitions.unwrap_or(partitions))
            .with_replication_factor(new.replication_factor.unwrap_or(replicas))
            .with_configs(new.config.iter().map(config).collect());
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(request_timeout_ms(cluster));
        let result = controller.only(controller.call(&request).await?.topics)?;
        if result.error_code == ErrorCode::TopicAlreadyExists.code() {
            return Ok(false);
        }
        let subject = format!("cannot create {:?}", new.topic);
        check(subject, result.error_code, result.error_message.as_ref()).map(|()| true)
    };
    let created = cluster.retry(attempt).await?;
    await_partitions(cluster, &new.topic, |partitions| partitions > 0).await;
    Ok(created)
}

/// Returns false if there is no such topic.
pub(crate) async fn delete(cluster: &Cluster, name: &str) -> Result<bool, ClientError> {
    let request = DeleteTopicsRequest::default()
        .with_topic_names(vec![wire_name(name)])
        .with_timeout_ms(request_timeout_ms(cluster));
    let attempt = || async {
        let controller = cluster.controller().await?;
        // Later versions only add deletion by id.
        let version = controller.version_up_to::<DeleteTopicsRequest>(5)?;
        let result = controller.only(controller.call_at(version, &request).await?.responses)?;
        if result.error_code == ErrorCode::UnknownTopicOrPartition.code() {
            return Ok(false);
        }
        let subject = format!("cannot delete {name:?}");
        check(subject, result.error_code, result.error_message.as_ref()).map(|()| true)
    };
    let deleted = cluster.retry(attempt).await?;
    await_partitions(cluster, name, |partitions| partitions == 0).await;
    Ok(deleted)
}

pub(crate) async fn alter(cluster: &Cluster, change: &Alteration) -> Result<(), ClientError> {
    cluster.retry(|| cluster.topic(&change.topic)).await?;
    // Added partitions cannot be taken back, so a bad setting must not be found after them.
    cluster.retry(|| alter_configs(cluster, change, true)).await?;
    if let Some(count) = change.partitions {
        cluster.retry(|| grow(cluster, &change.topic, count)).await?;
        await_partitions(cluster, &change.topic, |partitions| partitions >= count as usize).await;
    }
    cluster.retry(|| alter_configs(cluster, change, false)).await
}

async fn alter_configs(
    cluster: &Cluster,
    change: &Alteration,
    validate_only: bool,
) -> Result<(), ClientError> {
    let sets = change.config.iter().map(|(key, value)| (key, Some(value.clone())));
    let deletions = change.delete_config.iter().map(|key| (key, None));
    let resource = alteration(TOPIC, &change.topic, sets.chain(deletions));
    if resource.configs.is_empty() {
        return Ok(());
    }
    let request = IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource])
        .with_validate_only(validate_only);
    let connection = cluster.any().await?;
    if connection.version::<IncrementalAlterConfigsRequest>().is_err() {
        return replace_configs(cluster, change, validate_only).await;
    }
    let result = connection.only(connection.call(&request).await?.responses)?;
    let subject = format!("cannot alter {:?}", change.topic);
    check(subject, result.error_code, result.error_message.as_ref())
}

/// Before Kafka 2.3 a topic's settings can only be replaced all at once.
async fn replace_configs(
    cluster: &Cluster,
    change: &Alteration,
    validate_only: bool,
) -> Result<(), ClientError> {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};

    let connection = cluster.any().await?;
    let version = connection.version::<AlterConfigsRequest>()?;
    let mut configs = describe::configs(cluster, &change.topic, false).await?;
    configs.extend(change.config.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
    configs.retain(|key, _| !change.delete_config.contains(key));
    let configs = configs.into_iter().map(|(key, value)| {
        AlterableConfig::default().with_name(key.into()).with_value(value.map(Into::into))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(change.topic.clone().into())
        .with_configs(configs.collect());
    let request = AlterConfigsRequest::default()
        .with_resources(vec![resource])
        .with_validate_only(validate_only);
    let result = connection.only(connection.call_at(version, &request).await?.responses)?;
    let subject = format!("cannot alter {:?}", change.topic);
    check(subject, result.error_code, result.error_message.as_ref())
}

async fn grow(cluster: &Cluster, name: &str, count: i32) -> Result<(), ClientError> {
    let topic = CreatePartitionsTopic::default()
        .with_name(wire_name(name))
        .with_count(count)
        .with_assignments(None);
    let request = CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(request_timeout_ms(cluster));
    let controller = cluster.controller().await?;
    let result = controller.only(controller.call(&request).await?.results)?;
    check(format!("cannot grow {name:?}"), result.error_code, result.error_message.as_ref())
}

async fn await_partitions(cluster: &Cluster, name: &str, shows_change: impl Fn(usize) -> bool) {
    let ask = async |id| match cluster.topic_at(id, name).await {
        Err(ClientError::NoSuchTopic(_)) => Ok(shows_change(0)),
        found => found.map(|topic| shows_change(topic.partitions.len())),
    };
    await_spread(cluster, ask).await;
}

/// Returns where each partition now starts.
pub(super) async fn delete_records(cluster: &Cluster, trim: &Trim) -> anyhow::Result<Offsets> {
    let name = &trim.topic;
    let topic = cluster.retry(|| cluster.topic(name)).await?;
    let partitions = select_partitions(&topic, &trim.partition)?;
    let place = trim.before_time.map_or(Place::End, Place::Time);
    let mut cutoffs = locate(cluster, name, &partitions, place).await?;
    if let Some(offset) = trim.before_offset {
        for (index, cutoff) in &mut cutoffs {
            anyhow::ensure!(
                offset <= *cutoff,
                "{name}-{index} ends at offset {cutoff}, before {offset}; nothing was deleted"
            );
            *cutoff = offset;
        }
    }
    Ok(cluster.retry(|| cut(cluster, name, &partitions, &cutoffs)).await?)
}

async fn cut(
    cluster: &Cluster,
    name: &str,
    partitions: &[i32],
    cutoffs: &Offsets,
) -> Result<Offsets, ClientError> {
    let mut starts = Offsets::new();
    for (leader, indexes) in cluster.topic(name).await?.by_leader(partitions)? {
        let ask = |index: &i32| {
            DeleteRecordsPartition::default()
                .with_partition_index(*index)
                .with_offset(cutoffs[index])
        };
        let asks = DeleteRecordsTopic::default()
            .with_name(wire_name(name))
            .with_partitions(indexes.iter().map(ask).collect());
        let request = DeleteRecordsRequest::default()
            .with_topics(vec![asks])
            .with_timeout_ms(request_timeout_ms(cluster));
        let connection = cluster.broker(leader).await?;
        for result in connection.only(connection.call(&request).await?.topics)?.partitions {
            let index = result.partition_index;
            check(format_args!("cannot delete from {name}-{index}"), result.error_code, None)?;
            starts.insert(index, result.low_watermark);
        }
    }
    Ok(starts)
}
