//! ListPartitionReassignments (key 46) names the moves that are under way.

use klamm_metadata::{Operation, Topic};
use klamm_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use klamm_protocol::messages::{
    ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};
use klamm_security::Resource;

use super::Api;
use super::items::{broker_ids, merged, wire_text};
use crate::context::Context;

pub(super) const API: Api =
    api!(ListPartitionReassignments, ListPartitionReassignmentsRequest, 0..=0, handle);

async fn handle(
    cx: &Context,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    if let Some((code, message)) = cx.denial(Operation::Describe, Resource::Namespace) {
        let echoes = request.topics.into_iter().flatten().map(|topic| {
            let echo = |index| OngoingPartitionReassignment::default().with_partition_index(index);
            let partitions = topic.partition_indexes.into_iter().map(echo).collect();
            OngoingTopicReassignment::default().with_name(topic.name).with_partitions(partitions)
        });
        let response = ListPartitionReassignmentsResponse::default().with_topics(echoes.collect());
        return response.with_error_code(code).with_error_message(message);
    }
    let image = cx.engine().image();
    let mut topics: Vec<_> = match request.topics {
        None => {
            image.topics_in(cx.namespace()).map(|it| moves(it, 0..it.partition_count())).collect()
        }
        Some(named) => merged(named.into_iter().map(|topic| (topic.name, topic.partition_indexes)))
            .into_iter()
            .filter_map(|(name, indexes)| Some(moves(image.topic(cx.namespace(), &name)?, indexes)))
            .collect(),
    };
    topics.retain(|topic| !topic.partitions.is_empty());
    ListPartitionReassignmentsResponse::default().with_error_message(None).with_topics(topics)
}

fn moves(topic: &Topic, indexes: impl IntoIterator<Item = i32>) -> OngoingTopicReassignment {
    let partitions = indexes.into_iter().filter_map(|index| {
        let partition = topic.partition(index).filter(|it| it.is_moving())?;
        let described = OngoingPartitionReassignment::default()
            .with_partition_index(index)
            .with_replicas(broker_ids(&partition.replicas))
            .with_adding_replicas(broker_ids(&partition.adding().collect::<Vec<_>>()))
            .with_removing_replicas(broker_ids(&partition.removing().collect::<Vec<_>>()));
        Some(described)
    });
    OngoingTopicReassignment::default()
        .with_name(wire_text(topic.name.as_str()).into())
        .with_partitions(partitions.collect())
}
