//! `kafka-topics`.

use std::collections::HashMap;

use anyhow::{Context, bail};
use klamm_client::{ClientError, Cluster, Partition, Topic};
use klamm_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use klamm_protocol::messages::{BrokerId, DescribeTopicPartitionsRequest};
use regex::Regex;

use super::{Options, Server, say};
use crate::output::{joined, optional, printable};
use crate::topic::change;

const BUT_CREATE: [&str; 4] = ["list", "describe", "alter", "delete"];
const BUT_DESCRIBE: [&str; 4] = ["list", "create", "alter", "delete"];

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true))]
pub(super) struct Args {
    #[arg(long, group = "action")]
    list: bool,
    #[arg(long, group = "action", requires = "topic")]
    create: bool,
    #[arg(long, group = "action")]
    describe: bool,
    #[arg(long, group = "action", requires_all = ["topic", "partitions"])]
    alter: bool,
    #[arg(long, group = "action", requires = "topic")]
    delete: bool,
    /// A name, or but for --create a regular expression
    #[arg(long)]
    topic: Option<String>,
    #[arg(long, conflicts_with_all = ["list", "describe", "delete"])]
    partitions: Option<i32>,
    #[arg(long, conflicts_with_all = BUT_CREATE)]
    replication_factor: Option<i16>,
    #[arg(long, value_name = "KEY=VALUE", conflicts_with_all = BUT_CREATE)]
    config: Vec<String>,
    #[arg(long)]
    if_exists: bool,
    #[arg(long)]
    if_not_exists: bool,
    #[arg(long)]
    exclude_internal: bool,
    #[arg(long, conflicts_with_all = BUT_DESCRIBE)]
    under_replicated_partitions: bool,
    #[arg(long, conflicts_with_all = BUT_DESCRIBE)]
    unavailable_partitions: bool,
    #[command(flatten)]
    server: Server,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let outcome = act(&args).await;
    // Scripts look for these words on standard output.
    if let Err(error) = &outcome {
        say(format!("Error while executing topic command : {}", printable(&format!("{error:#}"))))?;
    }
    outcome
}

async fn act(args: &Args) -> anyhow::Result<()> {
    let (cluster, given) = (&args.server.cluster().await?, args.topic.as_deref());
    let options = || Options::default().with("partitions", args.partitions);
    if let Some(name) = given.filter(|_| args.create) {
        let options = options().with("replication-factor", args.replication_factor);
        let new = options.with("config", &args.config).parse(given);
        return match change::create(cluster, &new).await? {
            true => say(format!("Created topic {name}.")),
            false if args.if_not_exists => Ok(()),
            false => bail!("Topic '{name}' already exists."),
        };
    }
    let pattern = Regex::new(&format!("^(?:{})$", given.unwrap_or(".*").replace(',', "|")));
    let pattern = pattern.context("--topic is no regular expression")?;
    let mut topics = cluster.retry(|| cluster.metadata(None)).await?.topics;
    topics.retain(|it| pattern.is_match(&it.name) && !(args.exclude_internal && it.is_internal));
    if args.list {
        return say(joined_lines(&topics));
    }
    if let Some(name) = given.filter(|_| topics.is_empty() && !args.if_exists) {
        bail!("Topic '{name}' does not exist as expected");
    }
    for topic in &topics {
        if args.delete {
            change::delete(cluster, &topic.name).await?;
        } else if args.alter {
            change::alter(cluster, &options().parse(Some(&topic.name))).await?;
        } else {
            describe(cluster, args, topic).await?;
        }
    }
    Ok(())
}

fn joined_lines(topics: &[Topic]) -> String {
    topics.iter().map(|it| printable(&it.name)).collect::<Vec<_>>().join("\n")
}

async fn describe(cluster: &Cluster, args: &Args, topic: &Topic) -> anyhow::Result<()> {
    let name = printable(&topic.name);
    let shows_all = !args.under_replicated_partitions && !args.unavailable_partitions;
    if shows_all {
        let configs = cluster.retry(|| async {
            let connection = cluster.any().await?;
            connection.only(connection.topic_configs(&[&topic.name]).await?)?
        });
        let configs = configs.await?.into_iter().filter(|it| !it.is_default);
        let mut configs =
            Vec::from_iter(configs.map(|it| format!("{}={}", it.name, optional(it.value))));
        configs.sort();
        say(format!(
            "Topic: {name}{}\tPartitionCount: {}\tReplicationFactor: {}\tConfigs: {}",
            optional(topic.id.map(|id| format!("\tTopicId: {id}"))),
            topic.partitions.len(),
            topic.partitions.first().map_or(0, |it| it.replicas.len()),
            printable(&joined(&configs)),
        ))?;
    }
    let is_shown = |it: &&Partition| {
        shows_all
            || (args.under_replicated_partitions && it.in_sync.len() < it.replicas.len())
            || (args.unavailable_partitions && it.leader.is_none())
    };
    let eligible = cluster.retry(|| eligible(cluster, topic)).await?;
    for it in topic.partitions.iter().filter(is_shown) {
        say(format!(
            "\tTopic: {name}\tPartition: {}\tLeader: {}\tReplicas: {}\tIsr: {}\t{}",
            it.index,
            it.leader.map_or("none".into(), |id| id.to_string()),
            joined(&it.replicas),
            joined(&it.in_sync),
            eligible.get(&it.index).map_or("Elr: N/A\tLastKnownElr: N/A", String::as_str),
        ))?;
    }
    Ok(())
}

/// The last two fields of each partition's line. Brokers before Kafka 3.8 tell none.
async fn eligible(cluster: &Cluster, topic: &Topic) -> Result<HashMap<i32, String>, ClientError> {
    let (connection, mut found) = (cluster.any().await?, HashMap::new());
    let mut request = DescribeTopicPartitionsRequest::default()
        .with_topics(vec![TopicRequest::default().with_name(topic.wire_name())]);
    let ids =
        |all: &Option<Vec<BrokerId>>| joined(&Vec::from_iter(all.iter().flatten().map(|it| it.0)));
    while connection.version::<DescribeTopicPartitionsRequest>().is_ok() {
        let reply = connection.call(&request).await?;
        found.extend(reply.topics.iter().flat_map(|it| &it.partitions).map(|it| {
            let (now, last) = (ids(&it.eligible_leader_replicas), ids(&it.last_known_elr));
            (it.partition_index, format!("Elr: {now}\tLastKnownElr: {last}"))
        }));
        let Some(next) = reply.next_cursor else { break };
        let cursor = Cursor::default().with_topic_name(next.topic_name);
        request.cursor = Some(cursor.with_partition_index(next.partition_index));
    }
    Ok(found)
}
