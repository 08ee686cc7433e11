//! `klamm subscription`. A subscription is a group, and its type is one of that group's settings.

mod describe;
mod settings;
mod trees;

use anyhow::{Context, ensure};
use klamm_client::{Cluster, Topic};
use klamm_protocol::ErrorCode;
use serde_json::json;

pub(crate) use self::settings::Kind;
use self::settings::TYPE_KEY;
use crate::connect::Connect;
use crate::group::commits::Commits;
use crate::group::describe::{Membership, membership};
use crate::group::{self, cursors, reset};
use crate::key_value;
use crate::offsets::{Place, locate, parse_time};
use crate::output::{Output, printable};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Create a subscription, whose cursor starts at the end of its topics
    Create(Creation),
    /// List subscriptions with their types
    List,
    /// Show a subscription's type, consumers, cursor, backlog, records in flight and open trees
    Describe { name: String },
    /// Change a subscription's settings
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Alter {
        name: String,
        /// A setting; may be repeated
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value, group = "change")]
        config: Vec<(String, String)>,
        /// A setting to return to what is inherited; may be repeated
        #[arg(long, value_name = "KEY", group = "change")]
        delete_config: Vec<String>,
    },
    /// Move the cursor of a subscription that has no consumers
    Seek(reset::Reset),
    /// Delete a subscription that has no consumers, with its cursor and its settings
    Delete { name: String },
}

#[derive(Debug, clap::Args)]
struct Creation {
    name: String,
    /// A topic to subscribe to; may be repeated
    #[arg(short, long, required = true)]
    topic: Vec<String>,
    /// Who gets which records [default: the namespace's, or else exclusive]
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    kind: Option<Kind>,
    /// Start at the oldest record
    #[arg(long)]
    from_beginning: bool,
    /// Start at the first record at or after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "from_beginning")]
    since: Option<i64>,
    /// A setting, such as klamm.key.max.in.flight=1; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
}

pub(crate) async fn run(Args { mut action, output, mut connect }: Args) -> anyhow::Result<()> {
    match &mut action {
        Action::Create(new) => connect.enter_for_topics(&mut new.topic)?,
        Action::Seek(seek) => connect.enter_for_topics(&mut seek.topic)?,
        _ => {}
    }
    let cluster = &connect.cluster().await?;
    let report = |name: &str, verb: &str| {
        let line = format!("{verb} subscription {}.", printable(name));
        output.print(&json!({"subscription": name, verb.to_lowercase(): true}), |_| line)
    };
    match action {
        Action::Create(Creation { name, topic, kind, from_beginning, since, config }) => {
            ensure!(
                membership(cluster, &name).await?.is_none(),
                "subscription {name:?} exists already"
            );
            ensure!(
                config.iter().all(|(key, _)| key != TYPE_KEY),
                "write --type, and not {TYPE_KEY}"
            );
            let topics = find_topics(cluster, &topic).await?;
            let kind = set_up(cluster, &name, kind, config).await?;
            let starts =
                starts(cluster, &topics, kind, Place::of_start(from_beginning, since)).await?;
            reset::place(cluster, &name, kind.is_per_record(), &starts).await?;
            report(&name, "Created")
        }
        Action::List => {
            output.print(&describe::list(cluster).await?, |all| describe::render_list(all))
        }
        Action::Describe { name } => {
            output.print(&describe::describe(cluster, &name).await?, describe::render)
        }
        Action::Alter { name, config, delete_config } => {
            existing(cluster, &name).await?;
            let sets = config.into_iter().map(|(key, value)| (key, Some(value)));
            settings::change(
                cluster,
                &name,
                sets.chain(delete_config.into_iter().map(|key| (key, None))),
            )
            .await?;
            report(&name, "Altered")
        }
        Action::Seek(seek) => {
            existing(cluster, &seek.group).await?;
            output.print(&reset::reset(cluster, &seek).await?, reset::render)
        }
        Action::Delete { name } => {
            // Settings outlast a group whose offsets have expired.
            let own = settings::fetch(cluster, &name).await?.own;
            ensure!(group::delete(cluster, &name).await? || !own.is_empty(), missing(&name));
            settings::change(cluster, &name, own.into_keys().map(|key| (key, None))).await?;
            report(&name, "Deleted")
        }
    }
}

/// Returns a subscription's type, once it exists. A per-record one is also made to read the topic.
pub(crate) async fn open(
    cluster: &Cluster,
    name: &str,
    wanted: Option<Kind>,
    (topic, start): (&str, Place),
) -> anyhow::Result<Kind> {
    let topics = find_topics(cluster, &[topic.to_owned()]).await?;
    let kind = match membership(cluster, name).await? {
        Some(found) => settings::fetch(cluster, name).await?.kind_of(found.is_share),
        None => set_up(cluster, name, wanted, Vec::new()).await?,
    };
    if let Some(wanted) = wanted {
        ensure!(
            wanted == kind,
            "subscription {name:?} is {}, and not {}",
            kind.name(),
            wanted.name()
        );
    }
    if kind.is_per_record() && !cursors::fetch(cluster, name).await?.contains_key(topic) {
        match cursors::seek(cluster, name, &starts(cluster, &topics, kind, start).await?).await {
            // Others have joined, so `share.auto.offset.reset` decides.
            Err(error) if error.code() == Some(ErrorCode::NonEmptyGroup) => {}
            outcome => outcome?,
        }
    }
    Ok(kind)
}

/// Writes the settings of a new subscription. An inherited type is left to be inherited.
async fn set_up(
    cluster: &Cluster,
    name: &str,
    wanted: Option<Kind>,
    config: Vec<(String, String)>,
) -> anyhow::Result<Kind> {
    let present = settings::fetch(cluster, name).await?.kind;
    let kind = wanted.or(present).unwrap_or(Kind::Exclusive);
    let own = (present != Some(kind)).then(|| (TYPE_KEY.to_owned(), kind.name().to_owned()));
    settings::change(cluster, name, config.into_iter().chain(own).map(|(key, it)| (key, Some(it))))
        .await?;
    Ok(kind)
}

async fn find_topics(cluster: &Cluster, names: &[String]) -> anyhow::Result<Vec<Topic>> {
    let mut topics = Vec::new();
    for name in names {
        topics.push(cluster.retry(|| cluster.topic(name)).await?);
    }
    Ok(topics)
}

async fn starts(
    cluster: &Cluster,
    topics: &[Topic],
    kind: Kind,
    place: Place,
) -> anyhow::Result<Commits> {
    let (mut starts, place) = (Commits::new(), place.for_group(kind.is_per_record()));
    for topic in topics {
        starts.insert(
            topic.name.clone(),
            locate(cluster, &topic.name, &topic.indexes(), place).await?,
        );
    }
    Ok(starts)
}

async fn existing(cluster: &Cluster, name: &str) -> anyhow::Result<Membership> {
    membership(cluster, name).await?.with_context(|| missing(name))
}

fn missing(name: &str) -> String {
    format!("subscription {name:?} does not exist")
}

/// Connect's workers and the like form groups too. One that has only commits has no protocol type.
fn is_subscription(group: &group::Summary) -> bool {
    ["", "consumer", "share"].contains(&group.protocol_type.as_str())
}
