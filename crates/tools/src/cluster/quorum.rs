//! Reads the state of the controllers' quorum.

use std::str::FromStr;

use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::NodeId;
use klamm_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use klamm_protocol::messages::describe_quorum_response::ReplicaState;
use klamm_protocol::messages::{DescribeQuorumRequest, TopicName};
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Quorum {
    pub leader: Option<NodeId>,
    pub epoch: i32,
    pub voters: Vec<Member>,
    pub observers: Vec<Member>,
}

#[derive(Serialize)]
pub(super) struct Member {
    pub id: NodeId,
    /// In records behind the leader. Null if the leader has not heard from it.
    pub lag: Option<i64>,
    #[serde(skip)]
    pub wire: ReplicaState,
    #[serde(skip)]
    pub endpoints: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub name: String,
    pub host: String,
    pub port: u16,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (name, address) = text.trim().split_once("://")?;
            let (host, port) = address.rsplit_once(':')?;
            let (name, host) = (name.to_uppercase(), host.trim_matches(['[', ']']).to_owned());
            (!name.is_empty() && !host.is_empty()).then_some(Self {
                name,
                host,
                port: port.parse().ok()?,
            })
        };
        parse().ok_or("write NAME://HOST:PORT, such as CONTROLLER://node4:9093")
    }
}

pub(super) async fn describe(cluster: &Cluster) -> Result<Quorum, ClientError> {
    let topic = TopicData::default()
        .with_topic_name(TopicName("__cluster_metadata".into()))
        .with_partitions(vec![PartitionData::default()]);
    let connection = cluster.controller().await?;
    let reply = connection.call(&DescribeQuorumRequest::default().with_topics(vec![topic])).await?;
    check("the quorum", reply.error_code, reply.error_message.as_ref())?;
    let state = connection.only(connection.only(reply.topics)?.partitions)?;
    check("the quorum", state.error_code, state.error_message.as_ref())?;

    let all = state.current_voters.iter().chain(&state.observers);
    let end = all.map(|member| member.log_end_offset).max().unwrap_or_default();
    let member = |wire: ReplicaState| {
        let nodes = reply.nodes.iter().filter(|node| node.node_id == wire.replica_id);
        let endpoints = nodes.flat_map(|node| &node.listeners).map(|listener| Endpoint {
            name: listener.name.to_string(),
            host: listener.host.to_string(),
            port: listener.port,
        });
        let lag = (wire.log_end_offset >= 0).then(|| end - wire.log_end_offset);
        let endpoints = endpoints.collect();
        Some(Member { id: NodeId::new(*wire.replica_id)?, lag, wire, endpoints })
    };
    let members = |wires: Vec<ReplicaState>| {
        let mut members: Vec<_> = wires.into_iter().filter_map(member).collect();
        members.sort_by_key(|member| member.id);
        members
    };
    Ok(Quorum {
        leader: NodeId::new(*state.leader_id),
        epoch: state.leader_epoch,
        voters: members(state.current_voters),
        observers: members(state.observers),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_read_as_in_the_settings() {
        let expected = Endpoint { name: "CONTROLLER".into(), host: "::1".into(), port: 9093 };
        assert_eq!(" controller://[::1]:9093".parse(), Ok(expected));
        for bad in ["host:9093", "C://host", "C://:9093", "://host:1", "C://host:70000"] {
            assert!(bad.parse::<Endpoint>().is_err(), "{bad}");
        }
    }
}
