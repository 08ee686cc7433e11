//! `klamm group`, and what a consumer needs to take part in a group.

pub(crate) mod commits;
pub(crate) mod consumer_protocol;
mod describe;
mod reset;

use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::{DeleteGroupsRequest, GroupId, ListGroupsRequest};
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
struct Summary {
    group: String,
    state: String,
    protocol_type: String,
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
            cluster.retry(|| delete(cluster, &group)).await.map_err(|error| {
                match error.code() {
                    Some(ErrorCode::GroupIdNotFound) => no_such_group(&group),
                    Some(ErrorCode::NonEmptyGroup) => has_members(&group),
                    _ => error.into(),
                }
            })?;
            output.print(&json!({"group": group, "deleted": true}), |_| {
                format!("Deleted group {}.", printable(&group))
            })
        }
        Action::ResetOffsets(reset) => {
            output.print(&reset::reset(cluster, &reset).await?, reset::render)
        }
    }
}

pub(crate) fn wire_id(group: &str) -> GroupId {
    GroupId(group.to_owned().into())
}

fn no_such_group(group: &str) -> anyhow::Error {
    anyhow::anyhow!("group {group:?} does not exist")
}

fn has_members(group: &str) -> anyhow::Error {
    anyhow::anyhow!("group {group:?} has members: stop its consumers first")
}

/// Each broker knows only the groups that it coordinates.
async fn list(cluster: &Cluster) -> Result<Vec<Summary>, ClientError> {
    let mut groups = Vec::new();
    for broker in cluster.metadata(Some(&[])).await?.brokers {
        let listed = cluster.broker(broker.id).await?.call(&ListGroupsRequest::default()).await?;
        check(&broker.address, listed.error_code, None)?;
        groups.extend(listed.groups.iter().map(|group| Summary {
            group: group.group_id.to_string(),
            state: group.group_state.to_string(),
            protocol_type: group.protocol_type.to_string(),
        }));
    }
    groups.sort_by(|a, b| a.group.cmp(&b.group));
    Ok(groups)
}

async fn delete(cluster: &Cluster, group: &str) -> Result<(), ClientError> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![wire_id(group)]);
    let coordinator = cluster.coordinator(group).await?;
    let result = coordinator.only(coordinator.call(&request).await?.results)?;
    check(format_args!("cannot delete group {group:?}"), result.error_code, None)
}
