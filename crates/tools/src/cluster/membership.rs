//! Changes who votes in the quorum, and which brokers the cluster knows.

use anyhow::{Context, ensure};
use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::messages::add_raft_voter_request::Listener;
use klamm_protocol::messages::{
    AddRaftVoterRequest, BrokerId, RemoveRaftVoterRequest, UnregisterBrokerRequest,
};
use klamm_protocol::{ErrorCode, NodeId};

use super::namespaces::Namespaces;
use super::quorum::{self, Endpoint, Member};
use super::state::{self, State};
use crate::offsets::request_timeout_ms;
use crate::output::joined;

/// False if it is a voter already.
pub(super) async fn add_voter(
    cluster: &Cluster,
    node: NodeId,
    listener: Option<Endpoint>,
) -> anyhow::Result<bool> {
    let quorum = cluster.retry(|| quorum::describe(cluster)).await?;
    // A node whose disk was replaced is listed once for each directory that it has had.
    let observers = quorum.observers.iter().filter(|observer| observer.id == node);
    let observer = observers.max_by_key(|observer| observer.wire.last_fetch_timestamp);
    if let Some(voter) = quorum.voters.iter().find(|voter| voter.id == node) {
        ensure!(
            observer.is_none_or(|o| o.wire.last_fetch_timestamp <= voter.wire.last_fetch_timestamp),
            "node {node} is a voter with another data directory; run `klamm cluster remove-voter {node}` first"
        );
        return Ok(false);
    }
    let observer = observer.with_context(|| {
        format!("node {node} does not follow the quorum; start it with the controller role first")
    })?;
    let endpoints = listener.map_or_else(|| observer.endpoints.clone(), |given| vec![given]);
    ensure!(
        !endpoints.is_empty(),
        "the quorum knows no controller listener of node {node}; if it has one, name it with --listener"
    );
    let listener = |Endpoint { name, host, port }| {
        Listener::default().with_name(name.into()).with_host(host.into()).with_port(port)
    };
    let request = AddRaftVoterRequest::default()
        .with_cluster_id(Some(cluster_id(cluster).await?.into()))
        .with_timeout_ms(request_timeout_ms(cluster))
        .with_voter_id(node.get())
        .with_voter_directory_id(observer.wire.replica_directory_id)
        .with_listeners(endpoints.into_iter().map(listener).collect());
    let attempt = || async {
        let reply = cluster.controller().await?.call(&request).await?;
        check(
            format_args!("cannot add voter {node}"),
            reply.error_code,
            reply.error_message.as_ref(),
        )
    };
    done_despite(ErrorCode::DuplicateVoter, cluster.retry(attempt).await)?;
    Ok(true)
}

pub(super) async fn remove_voter(cluster: &Cluster, node: NodeId) -> anyhow::Result<()> {
    let voters = cluster.retry(|| quorum::describe(cluster)).await?.voters;
    let ids: Vec<_> = voters.iter().map(|voter| voter.id).collect();
    let Member { wire, .. } = voters
        .iter()
        .find(|voter| voter.id == node)
        .with_context(|| format!("node {node} is not a voter; the voters are {}", joined(&ids)))?;
    ensure!(voters.len() > 1, "node {node} is the only voter");
    let request = RemoveRaftVoterRequest::default()
        .with_cluster_id(Some(cluster_id(cluster).await?.into()))
        .with_voter_id(node.get())
        .with_voter_directory_id(wire.replica_directory_id);
    let attempt = || async {
        let reply = cluster.controller().await?.call(&request).await?;
        check(
            format_args!("cannot remove voter {node}"),
            reply.error_code,
            reply.error_message.as_ref(),
        )
    };
    Ok(done_despite(ErrorCode::VoterNotFound, cluster.retry(attempt).await)?)
}

pub(super) async fn forget(all: &Namespaces, node: NodeId) -> anyhow::Result<()> {
    let (cluster, state) = (all.home(), State::settled(all).await?);
    let replicas = state.replicas_on(node);
    ensure!(
        replicas == 0,
        "broker {node} still has replicas ({replicas}); run `klamm cluster drain {node}` first"
    );
    ensure!(!state.is_up(node), "broker {node} is up; stop it first");
    let request = UnregisterBrokerRequest::default().with_broker_id(BrokerId(node.get()));
    let attempt = || async {
        let reply = cluster.controller().await?.call(&request).await?;
        check(
            format_args!("cannot forget broker {node}"),
            reply.error_code,
            reply.error_message.as_ref(),
        )
    };
    let outcome = cluster.retry(attempt).await;
    if state.brokers.contains_key(&node) {
        return Ok(done_despite(ErrorCode::BrokerIdNotRegistered, outcome)?);
    }
    Ok(outcome?)
}

async fn cluster_id(cluster: &Cluster) -> Result<String, ClientError> {
    Ok(cluster.retry(|| state::brokers(cluster)).await?.0)
}

/// `code` is what a retry hears when the attempt before it worked, and only its answer was lost.
fn done_despite(code: ErrorCode, outcome: Result<(), ClientError>) -> Result<(), ClientError> {
    outcome.or_else(|error| if error.code() == Some(code) { Ok(()) } else { Err(error) })
}
