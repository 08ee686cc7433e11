//! Which release each node runs, and the cluster's move to a newer format, which cannot be undone.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use klamm_metadata::{ClusterFormat, Command};
use klamm_protocol::NodeId;
use klamm_protocol::upgrade::{NodeVersion, Versions};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::SubmitError;
use crate::node::Node;
use crate::stored::Peer;

const PAUSE: Duration = Duration::from_millis(20);
/// Well below the time for which a request waits for the leader.
const MAX_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum UpgradeError {
    #[error("Node {node} lacks format {format}: upgrade it first.")]
    Behind { node: NodeId, format: ClusterFormat },
    #[error("Node {0} is down: start it, or remove it from the cluster.")]
    Down(NodeId),
    #[error(transparent)]
    Submit(#[from] SubmitError),
}

/// What a node last said of itself, and whether it has just done so.
type Roll = BTreeMap<NodeId, (Peer, bool)>;

impl Node {
    pub(crate) async fn upgrade(&self, finalize: bool) -> Result<Versions, UpgradeError> {
        let roll = self.call_roll().await.ok_or(SubmitError::Unavailable)?;
        let before = self.machine.image().format();
        if finalize && let Some(format) = next_format(before, &roll)? {
            let results = self.propose(vec![Command::Finalize(format)]).await;
            results.and_then(|mut it| it.pop()).ok_or(SubmitError::Unavailable)??;
            tracing::info!(%format, "the cluster has moved to a newer format");
        }
        let describe = |(id, (peer, is_up)): (NodeId, (Peer, bool))| NodeVersion {
            id,
            version: peer.version,
            newest_format: peer.newest_format.get(),
            is_up,
        };
        let (format, nodes) = (self.machine.image().format(), roll.into_iter().map(describe));
        Ok(Versions { format: format.get(), format_before: before.get(), nodes: nodes.collect() })
    }

    /// Waits for a heartbeat of each node. An earlier one may be from a process that has since been
    /// replaced by an older release. `None` if this node no longer leads.
    async fn call_roll(&self) -> Option<Roll> {
        let patience =
            MAX_PATIENCE.min(self.settings.session_timeout + self.settings.election_timeout);
        let since = Instant::now();
        loop {
            let roll = self.roll(since)?;
            if roll.values().all(|(_, is_up)| *is_up) || since.elapsed() > patience {
                return Some(roll);
            }
            sleep(PAUSE).await;
        }
    }

    /// The voters and the brokers, and any other node that is up.
    fn roll(&self, since: Instant) -> Option<Roll> {
        let (members, image) = (self.members(), self.machine.image());
        let voters = members.voter_ids().map(|voter| voter.node);
        let needed = voters.chain(image.brokers().map(|broker| broker.id));
        let mut roll: Roll = needed.map(|node| (node, Default::default())).collect();
        for (member, peer) in members.nodes() {
            roll.entry(member.node).and_modify(|(known, _)| *known = peer.clone());
        }
        let own = self.peer.lock().clone();
        let office = self.office.lock();
        let heard = office.as_ref()?.heard.iter().filter(|(_, (time, _))| *time > since);
        roll.extend(heard.map(|(member, (_, peer))| (member.node, (peer.clone(), true))));
        roll.insert(self.me.node, (own, true));
        Some(roll)
    }
}

/// The newest that any node has, if that is a step forward. Every node must be up and have it.
fn next_format(current: ClusterFormat, roll: &Roll) -> Result<Option<ClusterFormat>, UpgradeError> {
    let newest = roll.values().map(|(peer, _)| peer.newest_format).max();
    let Some(format) = newest.filter(|newest| *newest > current) else { return Ok(None) };
    for (&node, (peer, is_up)) in roll {
        if !is_up {
            return Err(UpgradeError::Down(node));
        }
        if peer.newest_format < format {
            return Err(UpgradeError::Behind { node, format });
        }
    }
    Ok(Some(format))
}
