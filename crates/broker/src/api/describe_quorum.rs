//! DescribeQuorum (key 55) reports the metadata quorum as its leader sees it. An offset is the index
//! of an entry of the log.

use klamm_engine::{MemberStatus, Status, now_ms};
use klamm_metadata::{METADATA_TOPIC, Operation};
use klamm_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use klamm_protocol::messages::{DescribeQuorumRequest, DescribeQuorumResponse};
use klamm_protocol::{ErrorCode, NodeId};
use klamm_security::Resource;

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(DescribeQuorum, DescribeQuorumRequest, 0..=2, handle, untimed);

const FIRST_WITH_NODES: i16 = 2;

async fn handle(cx: &Context, request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    if let Some((code, message)) = cx.denial(Operation::Describe, Resource::Cluster) {
        let response = DescribeQuorumResponse::default().with_error_code(code);
        return if cx.version >= FIRST_WITH_NODES {
            response.with_error_message(message)
        } else {
            response
        };
    }
    let is_ours = matches!(&request.topics[..], [only]
        if only.topic_name.as_str() == METADATA_TOPIC && matches!(&only.partitions[..], [it] if it.partition_index == 0));
    let status = match is_ours {
        true => cx.engine().quorum().describe().await.ok_or(ErrorCode::NotLeaderOrFollower),
        false => Err(ErrorCode::UnknownTopicOrPartition),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().map(|asked| {
            let answer = PartitionData::default().with_partition_index(asked.partition_index);
            match &status {
                Ok(status) => describe(answer, status, cx.version),
                Err(error) => answer.with_error_code(cx.code(*error)),
            }
        });
        TopicData::default().with_partitions(answers.collect()).with_topic_name(topic.topic_name)
    });
    let response = DescribeQuorumResponse::default().with_topics(topics.collect());
    let mut nodes: Vec<_> = status.iter().flat_map(|it| &it.members).filter_map(node).collect();
    nodes.dedup_by_key(|node| node.node_id);
    if cx.version >= FIRST_WITH_NODES { response.with_nodes(nodes) } else { response }
}

fn describe(answer: PartitionData, status: &Status, version: i16) -> PartitionData {
    let now_ms = now_ms();
    let state = |member: &MemberStatus| {
        let answered_ms = member.silence.map_or(-1, |silence| now_ms - silence.as_millis() as i64);
        let state = ReplicaState::default()
            .with_replica_id(member.node.get().into())
            .with_log_end_offset(if member.log_end == 0 {
                -1
            } else {
                member.log_end.cast_signed()
            })
            .with_last_fetch_timestamp(answered_ms)
            .with_last_caught_up_timestamp(if member.log_end >= status.committed_end {
                answered_ms
            } else {
                -1
            });
        if version >= FIRST_WITH_NODES {
            state.with_replica_directory_id(member.directory.uuid())
        } else {
            state
        }
    };
    let states = |votes| status.members.iter().filter(|it| it.votes == votes).map(state).collect();
    answer
        .with_leader_id(NodeId::or_minus_one(status.leader).into())
        .with_leader_epoch(status.term.try_into().unwrap_or(i32::MAX))
        .with_high_watermark(status.committed_end.cast_signed())
        .with_current_voters(states(true))
        .with_observers(states(false))
}

fn node(member: &MemberStatus) -> Option<Node> {
    let endpoint = member.endpoint.clone()?;
    let listener = Listener::default()
        .with_name(endpoint.listener.into())
        .with_host(endpoint.host.into())
        .with_port(endpoint.port);
    Some(Node::default().with_node_id(member.node.get().into()).with_listeners(vec![listener]))
}
