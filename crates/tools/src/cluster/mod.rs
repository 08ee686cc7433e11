//! `klamm cluster`.

mod membership;
mod moves;
mod namespaces;
mod planner;
mod quorum;
mod recover;
mod settings;
mod state;
mod status;
mod upgrade;

use std::path::PathBuf;

use klamm_protocol::NodeId;
use serde_json::json;

use self::namespaces::Namespaces;
use self::planner::Goal;
use crate::connect::Connect;
use crate::output::Output;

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
    /// Show the quorum, the brokers, partitions in trouble and moves under way
    Status,
    /// Even out replicas and leaders over the brokers that are up
    Rebalance(moves::Options),
    /// Move every replica off a broker, be it up or down
    Drain {
        #[arg(value_parser = node_id)]
        node: NodeId,
        /// Go on where a partition has to end up in fewer racks
        #[arg(long)]
        allow_fewer_racks: bool,
        #[command(flatten)]
        options: moves::Options,
    },
    /// Give a controller that follows the quorum a vote in it
    AddVoter {
        #[arg(value_parser = node_id)]
        node: NodeId,
        /// Its controller listener, where the quorum does not know that, as in Apache Kafka
        #[arg(long, value_name = "NAME://HOST:PORT")]
        listener: Option<quorum::Endpoint>,
    },
    /// Take a controller's vote away
    RemoveVoter {
        #[arg(value_parser = node_id)]
        node: NodeId,
    },
    /// Unregister a broker that is down and has no replicas
    Forget {
        #[arg(value_parser = node_id)]
        node: NodeId,
    },
    /// Show the release that each node runs, and the format that the cluster stores
    Versions,
    /// After an upgrade of every node: move to their newest format, which ends the way back
    Finalize,
    /// Change what running nodes log, until it is changed again
    LogLevel {
        /// With default, each goes by its own klamm.log.level again
        #[arg(value_parser = ["error", "warn", "info", "debug", "trace", "default"], ignore_case = true)]
        level: String,
        /// Only this broker [default: every node]
        #[arg(long, value_parser = node_id)]
        node: Option<NodeId>,
    },
    /// After most voters' disks are lost: say what a stopped node has, or make it the only voter
    Recover {
        /// The node's log.dirs
        data_dir: PathBuf,
        #[arg(long)]
        execute: bool,
    },
}

pub(crate) async fn run(Args { action, output, connect }: Args) -> anyhow::Result<()> {
    anyhow::ensure!(
        connect.namespace.is_none() || matches!(action, Action::Status | Action::Rebalance(_)),
        "this concerns every namespace: leave out --namespace"
    );
    if let Action::Recover { data_dir, execute } = &action {
        return recover::run(data_dir, *execute, output);
    }
    let all = &Namespaces::of(connect.cluster().await?).await?;
    let cluster = all.home();
    match action {
        Action::Status => output.print(&status::gather(all).await?, status::render),
        Action::Rebalance(options) => {
            output.print(&moves::run(all, Goal::Even, &options).await?, moves::render)
        }
        Action::Drain { node, allow_fewer_racks, options } => {
            let goal = Goal::Drain { node, allow_fewer_racks };
            output.print(&moves::run(all, goal, &options).await?, moves::render)
        }
        Action::AddVoter { node, listener } => {
            let added = membership::add_voter(cluster, node, listener).await?;
            output.print(&json!({"node": node, "added": added}), |_| match added {
                true => format!("Node {node} is now a voter."),
                false => format!("Node {node} is a voter already."),
            })
        }
        Action::RemoveVoter { node } => {
            membership::remove_voter(cluster, node).await?;
            output.print(&json!({"node": node, "removed": true}), |_| {
                format!("Node {node} is no longer a voter.")
            })
        }
        Action::Versions | Action::Finalize => {
            anyhow::ensure!(all.is_all_of_klamm(), "this needs a cluster of Klamm");
            let finalize = matches!(action, Action::Finalize);
            output.print(&upgrade::ask(cluster, finalize).await?, upgrade::render)
        }
        Action::LogLevel { level, node } => {
            let level = level.to_lowercase();
            settings::set_log_level(
                cluster,
                node,
                Some(level.clone()).filter(|it| it != "default"),
            )
            .await?;
            output.print(&json!({"node": node, "level": level}), |_| {
                format!("The log level is now {level}.")
            })
        }
        Action::Recover { .. } => unreachable!("it needs no cluster"),
        Action::Forget { node } => {
            membership::forget(all, node).await?;
            output.print(&json!({"node": node, "forgotten": true}), |_| {
                format!("Forgot broker {node}.")
            })
        }
    }
}

fn node_id(text: &str) -> Result<NodeId, &'static str> {
    text.trim().parse().ok().and_then(NodeId::new).ok_or("write a node.id, such as 3")
}
