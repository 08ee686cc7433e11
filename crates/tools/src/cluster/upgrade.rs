//! `klamm cluster versions` and `klamm cluster finalize`.

use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::upgrade::{NodeVersion, UpgradeRequest, Versions};

use crate::output::table;

pub(super) async fn ask(cluster: &Cluster, finalize: bool) -> Result<Versions, ClientError> {
    let request = UpgradeRequest { finalize: finalize.into() };
    let subject = if finalize { "cannot finalize" } else { "cannot list the versions" };
    let attempt = || async {
        let reply = cluster.controller().await?.call_at(0, &request).await?;
        check(subject, reply.error_code, Some(&reply.error_message))?;
        Ok(reply.versions)
    };
    cluster.retry(attempt).await
}

pub(super) fn render(Versions { format, format_before, nodes }: &Versions) -> String {
    let row = |node: &NodeVersion| {
        let state = if node.is_up { "up" } else { "down" };
        [node.id.to_string(), state.into(), node.version.clone(), node.newest_format.to_string()]
    };
    let is_ready = nodes.iter().all(|node| node.is_up && node.newest_format > *format);
    let summary = match () {
        () if format > format_before => {
            format!("The cluster has moved from format {format_before} to format {format}.")
        }
        () if is_ready => format!(
            "The cluster has format {format}. Once you need no way back, run `klamm cluster finalize`."
        ),
        () => format!("The cluster has format {format}."),
    };
    let nodes = table(["NODE", "STATE", "VERSION", "NEWEST-FORMAT"], nodes.iter().map(row));
    format!("{nodes}\n\n{summary}")
}
