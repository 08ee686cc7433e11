//! `klamm group`, and what a consumer needs to take part in a group.

pub(crate) mod commits;
pub(crate) mod consumer_protocol;
pub(crate) mod cursors;
pub(crate) mod describe;
pub(crate) mod reset;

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
pub(crate) async fn list(cluster: &Cluster) -> Result<Vec<Summary>, ClientError> {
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

/// False if there is no such group.
pub(crate) async fn delete(cluster: &Cluster, group: &str) -> anyhow::Result<bool> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![wire_id(group)]);
    let attempt = || async {
        let coordinator = cluster.coordinator(group).await?;
        let result = coordinator.only(coordinator.call(&request).await?.results)?;
        check(format_args!("cannot delete group {group:?}"), result.error_code, None)
    };
    cluster.retry(attempt).await.map(|()| true).or_else(|error| match error.code() {
        Some(ErrorCode::GroupIdNotFound) => Ok(false),
        Some(ErrorCode::NonEmptyGroup) => Err(has_members(group)),
        _ => Err(error.into()),
    })
}
