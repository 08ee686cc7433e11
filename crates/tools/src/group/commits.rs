//! Reads and writes a group's committed offsets.

use std::collections::BTreeMap;

pub(crate) use klamm_client::Identity;
use klamm_client::{ClientError, Cluster, Commit};

use crate::offsets::Offsets;

/// Offsets by topic.
pub(crate) type Commits = BTreeMap<String, Offsets>;

pub(crate) async fn fetch(cluster: &Cluster, group: &str) -> Result<Commits, ClientError> {
    let attempt = || async {
        let coordinator = cluster.coordinator(group).await?;
        let topics = match coordinator.lists_commits() {
            true => Vec::new(),
            false => cluster.metadata(None).await?.topics,
        };
        let (topics, stable) = (Vec::from_iter(&topics), cluster.options().read_committed);
        let mut commits = Commits::new();
        for found in coordinator.commits(group, &topics, stable).await? {
            let Commit { topic, index, offset, .. } = found.map_err(|(_, error)| error)?;
            commits.entry(topic).or_default().insert(index, offset);
        }
        Ok(commits)
    };
    cluster.retry(attempt).await
}

pub(crate) async fn commit(
    cluster: &Cluster,
    group: &str,
    identity: &Identity,
    commits: &Commits,
) -> Result<(), ClientError> {
    let each = commits.iter().flat_map(|(topic, offsets)| {
        let commit = |(&index, &offset)| Commit {
            topic: topic.clone(),
            index,
            offset,
            metadata: String::new(),
        };
        offsets.iter().map(commit)
    });
    let commits: Vec<_> = each.collect();
    cluster.retry(|| cluster.commit(group, identity, &commits)).await
}
