//! The commands that talk to a cluster, Klamm's or any other. `docs/commands.md` is their manual.

mod acl;
mod admin_api;
mod api_versions;
mod backup;
mod bench;
mod clients;
mod cluster;
mod configs;
mod connect;
mod consume;
mod data_dir;
mod group;
mod json_record;
mod kafka_scripts;
mod link;
mod log;
mod names;
mod offsets;
mod output;
mod produce;
mod schema;
mod spread;
mod subscription;
mod tenancy;
mod topic;
mod topic_schemas;
mod user;

pub use output::printable;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Create, list, describe, change and delete topics
    Topic(topic::Args),
    /// List, describe, reset and delete consumer groups
    Group(group::Args),
    /// Create, list, describe, change, seek and delete subscriptions
    Subscription(subscription::Args),
    /// Show a cluster's health, move partitions, and change its members
    Cluster(cluster::Args),
    /// Create, list and delete users, and set their passwords
    User(user::Args),
    /// Add, list and remove the ACLs that say who may do what
    Acl(acl::Args),
    /// Create, list, describe, change and delete tenants
    Tenant(tenancy::tenant::Args),
    /// Create, list, describe, change and delete a tenant's namespaces
    Namespace(tenancy::namespace::Args),
    /// Mirror or merge the topics of another cluster, and move to this one
    Link(link::Args),
    /// Declare a topic's fields, and register, show and delete schemas
    Schema(schema::Args),
    /// Write each line of standard input or a file as a record
    Produce(produce::Args),
    /// Print a topic's records
    Consume(consume::Args),
    /// Show which API versions each broker serves
    BrokerApiVersions(api_versions::Args),
    /// Show who is connected to Klamm, with which software and API versions
    Clients(clients::Args),
    /// Measure throughput and latency
    Bench(bench::Args),
    /// Copy a running cluster to a folder or to S3
    Backup(backup::take::Args),
    /// Bring back a backup, or one of its topics, at the same offsets
    Restore(backup::restore::Args),
    /// Print, check and repair the logs in a data directory
    Log(log::Args),
    #[command(skip)]
    KafkaScript(kafka_scripts::Script),
}

impl Command {
    /// The command, if the program was called by the name of one of Kafka's scripts.
    pub fn of_kafka_script() -> Option<Self> {
        kafka_scripts::Script::of(std::env::args_os()).map(Self::KafkaScript)
    }

    /// Runs the command to its end. A reader that stops early, as `head` does, is no failure.
    pub fn run(self) -> anyhow::Result<()> {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        let outcome = runtime.block_on(async {
            match self {
                Self::Topic(args) => topic::run(args).await,
                Self::Group(args) => group::run(args).await,
                Self::Subscription(args) => subscription::run(args).await,
                Self::Cluster(args) => cluster::run(args).await,
                Self::User(args) => user::run(args).await,
                Self::Acl(args) => acl::run(args).await,
                Self::Tenant(args) => tenancy::tenant::run(args).await,
                Self::Namespace(args) => tenancy::namespace::run(args).await,
                Self::Link(args) => link::run(args).await,
                Self::Schema(args) => schema::run(args).await,
                Self::Produce(args) => produce::run(args).await,
                Self::Consume(args) => consume::run(args).await,
                Self::BrokerApiVersions(args) => api_versions::run(args).await,
                Self::Clients(args) => clients::run(args).await,
                Self::Bench(args) => bench::run(args).await,
                Self::Backup(args) => backup::take::run(args).await,
                Self::Restore(args) => backup::restore::run(args).await,
                Self::Log(args) => log::run(args),
                Self::KafkaScript(script) => script.run().await,
            }
        });
        // A name lookup that hangs must not keep the process from ending.
        runtime.shutdown_background();
        outcome.or_else(|error| if output::is_closed_pipe(&error) { Ok(()) } else { Err(error) })
    }
}

/// Reads an option's `KEY=VALUE`.
pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
