//! `klamm group`, and what a consumer needs to take part in a group.

pub(crate) mod commits;
pub(crate) mod consumer_protocol;
pub(crate) mod cursors;
pub(crate) mod describe;
pub(crate) mod reset;

pub(crate) use klamm_client::wire_id;
use klamm_client::{ClientError, Cluster};
use klamm_protocol::ErrorCode;
use serde::Serialize;
use serde_json::json;

use crate::connect::Connect;
use crate::output::{Output, printable, table};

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
    /// List groups
    List,
    /// Show a group's members, offsets and lag
    Describe { group: String },
    /// Delete a group that has no members, and its offsets
    Delete { group: String },
    /// Move the offsets of a group that has no members
    ResetOffsets(reset::Reset),
}

#[derive(Serialize)]
pub(crate) struct Summary {
    pub group: String,
    pub state: String,
    pub protocol_type: String,
}

pub(crate) async fn run(Args { mut action, output, mut connect }: Args) -> anyhow::Result<()> {
    if let Action::ResetOffsets(reset) = &mut action {
        connect.enter_for_topics(&mut reset.topic)?;
    }
    let cluster = &connect.cluster().await?;
    match action {
        Action::List => output.print(&cluster.retry(|| list(cluster)).await?, |groups| {
            let row = |g: &Summary| [&g.group, &g.state, &g.protocol_type].map(String::clone);
            table(["GROUP", "STATE", "PROTOCOL"], groups.iter().map(row))
        }),
        Action::Describe { group } => {
            output.print(&describe::describe(cluster, &group).await?, describe::render)
        }
        Action::Delete { group } => {
            if !delete(cluster, &group).await? {
                return Err(no_such_group(&group));
            }
            output.print(&json!({"group": group, "deleted": true}), |_| {
                format!("Deleted group {}.", printable(&group))
            })
        }
        Action::ResetOffsets(reset) => {
            output.print(&reset::reset(cluster, &reset).await?, reset::render)
        }
    }
}

fn no_such_group(group: &str) -> anyhow::Error {
    anyhow::anyhow!("group {group:?} does not exist")
}

fn has_members(group: &str) -> anyhow::Error {
    anyhow::anyhow!("group {group:?} has members: stop its consumers first")
}

/// Each broker knows only the groups that it coordinates.
pub(crate) async fn list(cluster: &Cluster) -> Result<Vec<Summary>, ClientError> {
    let mut groups = Vec::new();
    for broker in cluster.metadata(Some(&[])).await?.brokers {
        groups.extend(cluster.groups_at(broker.id).await?.into_iter().map(|group| Summary {
            group: group.name,
            state: group.state,
            protocol_type: group.protocol_type,
        }));
    }
    groups.sort_by(|a, b| a.group.cmp(&b.group));
    Ok(groups)
}

/// False if there is no such group.
pub(crate) async fn delete(cluster: &Cluster, group: &str) -> anyhow::Result<bool> {
    let attempt = || cluster.delete_group(group);
    cluster.retry(attempt).await.map(|()| true).or_else(|error| match error.code() {
        Some(ErrorCode::GroupIdNotFound) => Ok(false),
        Some(ErrorCode::NonEmptyGroup) => Err(has_members(group)),
        _ => Err(error.into()),
    })
}
