//! AlterPartitionReassignments (key 45) moves partitions to other brokers, or cancels their moves.

use klamm_metadata::{Command, Operation};
use klamm_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use klamm_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse,
};
use klamm_security::Resource;

use super::Api;
use super::partition_commands::administer_each;
use crate::context::Context;

pub(super) const API: Api =
    api!(AlterPartitionReassignments, AlterPartitionReassignmentsRequest, 0..=1, handle);

async fn handle(
    cx: &Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let mut asked = Vec::new();
    for topic in &request.topics {
        for partition in &topic.partitions {
            let target = partition.replicas.as_ref().map(|all| all.iter().map(|id| id.0).collect());
            asked.push((topic.name.as_str(), partition.partition_index, target));
        }
    }
    let may_resize = request.allow_replication_factor_change;
    let command = |moves| Command::Reassign { moves, may_resize };
    let allowed = cx.authorize(Operation::Alter, Resource::Cluster);
    let (code, message) = cx.admin_result(&allowed.map_err(Into::into));
    let mut results = administer_each(cx, allowed, asked, command).await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            let (code, message) = cx.admin_result(&result);
            ReassignablePartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
                .with_error_message(message)
        });
        ReassignableTopicResponse::default()
            .with_partitions(answers.collect())
            .with_name(topic.name)
    });
    AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(may_resize)
        .with_error_code(code)
        .with_error_message(message)
        .with_responses(topics.collect())
}
