//! What the binary does when it is called by the name of one of Kafka's scripts.

mod configs;
mod console;
mod groups;
mod topics;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::Parser;
use klamm_client::Cluster;

use crate::connect::Connect;
use crate::output::printable;

#[derive(Debug, Parser)]
#[command(multicall = true)]
pub struct Script {
    #[command(subcommand)]
    tool: Tool,
}

#[derive(Debug, clap::Subcommand)]
enum Tool {
    /// Create, list, describe, grow and delete topics
    #[command(name = "kafka-topics")]
    Topics(topics::Args),
    /// List, describe, reset and delete consumer groups
    #[command(name = "kafka-consumer-groups")]
    Groups(groups::Args),
    /// Show and change the settings of a topic or of brokers
    #[command(name = "kafka-configs")]
    Configs(configs::Args),
    /// Write each line of standard input as a record
    #[command(name = "kafka-console-producer")]
    Producer(console::Producer),
    /// Print a topic's records
    #[command(name = "kafka-console-consumer")]
    Consumer(console::Consumer),
    /// Show which API versions each broker serves
    #[command(name = "kafka-broker-api-versions")]
    ApiVersions(Server),
    /// Show the cluster's id
    #[command(name = "kafka-cluster", subcommand)]
    Cluster(ClusterAction),
}

#[derive(Debug, clap::Subcommand)]
enum ClusterAction {
    /// Print the cluster's id
    ClusterId(Server),
}

#[derive(Debug, clap::Args)]
struct Server {
    /// Brokers to start from, separated by commas
    #[arg(short, long, alias = "broker-list", value_name = "HOST:PORT")]
    bootstrap_server: String,
    /// A properties file of client settings
    #[arg(short, long, aliases = ["producer.config", "consumer.config"], value_name = "FILE")]
    command_config: Option<String>,
}

impl Server {
    fn connect(&self) -> Connect {
        // Java's clients take any listener's name before an address, and no host for this one.
        let address = |given: &str| match given.rsplit("://").next().unwrap_or_default().trim() {
            port if port.starts_with(':') => format!("localhost{port}"),
            address => address.to_owned(),
        };
        let addresses = Vec::from_iter(self.bootstrap_server.split(',').map(address)).join(",");
        let options = Options::default().with("bootstrap-server", [addresses]);
        let mut connect: Connect = options.with("command-config", &self.command_config).parse(None);
        connect.is_patient = true;
        connect
    }

    async fn cluster(&self) -> anyhow::Result<Cluster> {
        self.connect().cluster().await
    }
}

/// The command line of one of Klamm's own commands, so that its checks apply.
#[derive(Default)]
struct Options(Vec<String>);

impl Options {
    fn with(mut self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        self.0.extend(values.into_iter().map(|it| format!("--{name}={}", it.to_string())));
        self
    }

    fn flag(mut self, name: &str, is_set: bool) -> Self {
        self.0.extend(is_set.then(|| format!("--{name}")));
        self
    }

    /// Exits on a mistake, as for any command line.
    fn parse<A: clap::Args>(self, subject: Option<&str>) -> A {
        let command = A::augment_args(clap::Command::new("klamm").no_binary_name(true));
        let words = self.0.iter().map(String::as_str).chain(["--"]).chain(subject);
        A::from_arg_matches(&command.get_matches_from(words)).unwrap_or_else(|error| error.exit())
    }
}

impl Script {
    /// `None` unless the program's name is like theirs. Exits on a mistake in the arguments.
    pub(crate) fn of(mut words: impl Iterator<Item = OsString>) -> Option<Self> {
        let program = words.next()?;
        let name = Path::new(&program).file_stem()?.to_str()?;
        let words = words.map(|word| match word.to_str() {
            // kafka-topics has a --config of another meaning.
            Some("--config") if name == "kafka-cluster" => "--command-config".into(),
            _ => word,
        });
        name.starts_with("kafka-").then(|| Self::parse_from([name.into()].into_iter().chain(words)))
    }

    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self.tool {
            Tool::Topics(args) => topics::run(args).await,
            Tool::Groups(args) => groups::run(args).await,
            Tool::Configs(args) => configs::run(args).await,
            Tool::Producer(args) => args.run().await,
            Tool::Consumer(args) => args.run().await,
            Tool::ApiVersions(server) => api_versions(&server.cluster().await?).await,
            Tool::Cluster(ClusterAction::ClusterId(server)) => {
                let cluster = server.cluster().await?;
                say(match cluster.retry(|| cluster.metadata(Some(&[]))).await?.cluster_id {
                    Some(id) => format!("Cluster ID: {}", printable(&id)),
                    None => "No cluster ID found. The Kafka version is probably too old.".into(),
                })
            }
        }
    }
}

/// A broker may advertise an address that only others can reach, and that is no failure.
async fn api_versions(cluster: &Cluster) -> anyhow::Result<()> {
    for broker in cluster.retry(|| cluster.metadata(Some(&[]))).await?.brokers {
        let connection = cluster.broker(broker.id).await;
        say(crate::api_versions::of_broker(broker, connection.as_deref()))?;
    }
    Ok(())
}

fn say(line: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Each column has a title and a least width.
fn columns<const N: usize>(head: [(&str, usize); N], rows: Vec<[String; N]>) -> String {
    let shown = |cell: String| if cell.is_empty() { "-".into() } else { printable(&cell) };
    let mut lines = vec![head.map(|(title, _)| title.to_owned())];
    lines.extend(rows.into_iter().map(|row| row.map(shown)));
    let width =
        |at: usize| lines.iter().map(|it| it[at].chars().count()).fold(head[at].1, usize::max);
    let widths: [usize; N] = std::array::from_fn(width);
    let pad = |(cell, width): (&String, usize)| {
        cell.clone() + &" ".repeat(width + 1 - cell.chars().count())
    };
    let line =
        |it: &[String; N]| it.iter().zip(widths).map(pad).collect::<String>().trim_end().into();
    lines.iter().map(line).collect::<Vec<String>>().join("\n")
}
