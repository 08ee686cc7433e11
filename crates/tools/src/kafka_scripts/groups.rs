//! `kafka-consumer-groups`.

use std::io::{self, Write};

use anyhow::ensure;
use jiff::Timestamp;
use klamm_client::Cluster;

use super::{Options, Server, columns, say};
use crate::group::describe::{Description, Member, Progress, describe};
use crate::group::{self, reset};
use crate::offsets::{Offsets, parse_time};
use crate::output::{joined, optional, printable};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("action").required(true))]
#[command(group = clap::ArgGroup::new("whose"), group = clap::ArgGroup::new("view"))]
pub(super) struct Args {
    #[arg(long, group = "action")]
    list: bool,
    #[arg(long, group = "action", requires = "whose")]
    describe: bool,
    #[arg(long, group = "action", requires = "whose")]
    delete: bool,
    #[arg(long, group = "action", requires_all = ["whose", "scope"])]
    reset_offsets: bool,
    #[arg(long, group = "whose")]
    group: Vec<String>,
    #[arg(long, group = "whose")]
    all_groups: bool,
    #[arg(long, group = "view")]
    offsets: bool,
    #[arg(long, group = "view")]
    members: bool,
    /// With --list, it may name the states to show
    #[arg(long, group = "view", num_args = 0.., value_delimiter = ',')]
    state: Option<Vec<String>>,
    #[arg(long, value_name = "TOPIC[:PARTITION,...]", group = "scope")]
    #[arg(conflicts_with = "delete")]
    topic: Vec<String>,
    #[arg(long, group = "scope", conflicts_with = "delete")]
    all_topics: bool,
    #[arg(long)]
    to_earliest: bool,
    #[arg(long)]
    to_latest: bool,
    #[arg(long)]
    to_offset: Option<i64>,
    /// In UTC, unless it has a zone
    #[arg(long, value_parser = instant)]
    to_datetime: Option<i64>,
    #[arg(long, value_parser = ago, conflicts_with = "to_datetime")]
    by_duration: Option<i64>,
    #[arg(long, allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// Commit the new offsets, which are otherwise only shown
    #[arg(long)]
    execute: bool,
    #[arg(long, conflicts_with_all = ["execute", "delete"])]
    dry_run: bool,
    #[command(flatten)]
    server: Server,
}

fn instant(text: &str) -> Result<i64, &'static str> {
    let parsed = text.parse::<Timestamp>().or_else(|_| format!("{text}Z").parse());
    parsed.map(|it| it.as_millisecond().max(0)).or(Err("write it as 2030-01-31T09:00:00.000"))
}

fn ago(text: &str) -> Result<i64, &'static str> {
    parse_time(text).ok().filter(|_| text.starts_with(['P', 'p'])).ok_or("write it as P1DT2H30M")
}

const GROUP: (&str, usize) = ("GROUP", 15);
const TOPIC: (&str, usize) = ("TOPIC", 15);
const PARTITION: (&str, usize) = ("PARTITION", 10);
const CONSUMER: (&str, usize) = ("CONSUMER-ID", 15);
const HOST: (&str, usize) = ("HOST", 15);
const CLIENT: (&str, usize) = ("CLIENT-ID", 15);

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let (cluster, mut names) = (&args.server.cluster().await?, args.group.clone());
    if args.list || args.all_groups {
        let mut all = cluster.retry(|| group::list(cluster)).await?;
        all.retain(|it| matches!(&*it.protocol_type, "" | "consumer"));
        if let Some(states) = args.state.as_ref().filter(|_| args.list) {
            all.retain(|it| {
                states.is_empty() || states.iter().any(|s| s.eq_ignore_ascii_case(&it.state))
            });
            let width = 10 + all.iter().map(|it| it.group.chars().count()).fold(15, usize::max);
            let rows = all.into_iter().map(|it| [it.group, it.state]).collect();
            return say(columns([("GROUP", width), ("STATE", 0)], rows));
        }
        names = all.into_iter().map(|it| it.group).collect();
    }
    names.sort();
    if args.list {
        names.iter().try_for_each(|name| say(printable(name)))
    } else if args.delete {
        delete(cluster, &names).await
    } else if args.reset_offsets {
        reset(cluster, &args, &names).await
    } else {
        for name in &names {
            show(cluster, &args, &describe(cluster, name).await?).await?;
        }
        Ok(())
    }
}

/// One group's failure does not keep the others from their turn.
fn outcome(failures: &[String]) -> anyhow::Result<()> {
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

async fn delete(cluster: &Cluster, names: &[String]) -> anyhow::Result<()> {
    let (mut deleted, mut failures) = (Vec::new(), Vec::new());
    for name in names {
        match group::delete(cluster, name).await {
            Ok(true) => deleted.push(printable(name)),
            Ok(false) => failures.push(format!("group {name:?} does not exist")),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    if !deleted.is_empty() {
        let names = deleted.join("', '");
        say(format!("Deletion of requested consumer groups ('{names}') was successful."))?;
    }
    outcome(&failures)
}

async fn reset(cluster: &Cluster, args: &Args, names: &[String]) -> anyhow::Result<()> {
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for name in names {
        // A dry run comes first, so that a mistake in one topic changes no other.
        let moves = match reset_group(cluster, args, name, true).await {
            Ok(_) if args.execute => reset_group(cluster, args, name, false).await,
            planned => planned,
        };
        let moves = moves.map_err(|error| failures.push(format!("{error:#}"))).unwrap_or_default();
        rows.extend(moves.into_iter().map(|it| {
            [name.clone(), it.topic, it.partition.to_string(), it.new_offset.to_string()]
        }));
    }
    if !args.execute && !args.dry_run {
        crate::output::warn("nothing has changed; add --execute to commit these offsets");
    }
    say(format!("\n{}", columns([GROUP, TOPIC, PARTITION, ("NEW-OFFSET", 0)], rows)))?;
    outcome(&failures)
}

async fn reset_group(
    cluster: &Cluster,
    args: &Args,
    name: &str,
    is_dry: bool,
) -> anyhow::Result<Vec<reset::Move>> {
    let mut scopes = args.topic.clone();
    if args.all_topics {
        // As in Kafka, a partition without a commit stays so.
        let commits = group::commits::fetch(cluster, name).await?;
        let scope = |(topic, it): (String, Offsets)| {
            format!("{topic}:{}", joined(&Vec::from_iter(it.keys())))
        };
        scopes.extend(commits.into_iter().filter(|(_, it)| !it.is_empty()).map(scope));
    }
    let mut moves = Vec::new();
    for scope in &scopes {
        let mut parts = scope.splitn(2, ':');
        let options = Options::default()
            .with("topic", parts.next())
            .with("partition", parts.next())
            .flag("to-earliest", args.to_earliest)
            .flag("to-latest", args.to_latest)
            .with("to-offset", args.to_offset)
            .with("to-time", args.to_datetime.or(args.by_duration))
            .with("shift-by", args.shift_by)
            .flag("dry-run", is_dry);
        moves.extend(reset::reset(cluster, &options.parse(Some(name))).await?.offsets);
    }
    Ok(moves)
}

async fn show(cluster: &Cluster, args: &Args, found: &Description) -> anyhow::Result<()> {
    let (group, membership) = (&found.group, &found.membership);
    let members = &membership.members;
    if members.is_empty() {
        writeln!(io::stderr(), "\nConsumer group '{}' has no active members.", printable(group))?;
    }
    let table = if args.members {
        let row = |it: &Member| {
            let count = it.assignment.values().map(Vec::len).sum::<usize>().to_string();
            [group, &it.member_id, &it.host, &it.client_id, &count].map(String::clone)
        };
        let head = [GROUP, CONSUMER, HOST, CLIENT, ("#PARTITIONS", 0)];
        columns(head, members.iter().map(row).collect())
    } else if args.state.is_some() {
        let connection = cluster.retry(|| cluster.coordinator(group)).await?;
        let (address, all) = (connection.address(), cluster.metadata(Some(&[])).await?.brokers);
        let id = optional(all.iter().find(|it| it.address == address).map(|it| it.id));
        let (coordinator, count) = (format!("{address}  ({id})"), members.len().to_string());
        let row = [group, &coordinator, &membership.assignor, &membership.state, &count];
        let strategy = ("ASSIGNMENT-STRATEGY", 20);
        let head = [GROUP, ("COORDINATOR (ID)", 25), strategy, ("STATE", 20), ("#MEMBERS", 0)];
        columns(head, vec![row.map(String::clone)])
    } else {
        let row = |it: &Progress| {
            let owner =
                members.iter().find(|owner| Some(&owner.member_id) == it.member_id.as_ref());
            [
                group.clone(),
                it.topic.clone(),
                it.partition.to_string(),
                optional(it.committed_offset),
                optional(it.end_offset),
                optional(it.lag),
                optional(it.member_id.as_ref()),
                optional(owner.map(|it| &it.host)),
                optional(owner.map(|it| &it.client_id)),
            ]
        };
        let [current, end, lag] = ["CURRENT-OFFSET", "LOG-END-OFFSET", "LAG"].map(|it| (it, 15));
        let head = [GROUP, TOPIC, PARTITION, current, end, lag, CONSUMER, HOST, CLIENT];
        columns(head, found.offsets.iter().map(row).collect())
    };
    say(format!("\n{table}"))
}
