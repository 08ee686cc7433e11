//! DescribeProducers (key 61) shows what a partition remembers of its producers.

use klamm_metadata::Operation;
use klamm_protocol::Offset;
use klamm_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use klamm_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};

use super::Api;
use super::items::merged;
use crate::context::Context;

pub(super) const API: Api = api!(DescribeProducers, DescribeProducersRequest, 0..=0, handle);

async fn handle(cx: &Context, request: DescribeProducersRequest) -> DescribeProducersResponse {
    let topics =
        merged(request.topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)));
    let asks = topics.iter().flat_map(|(name, all)| {
        all.iter().map(|&index| cx.partition(Operation::Read, name, index))
    });
    let asks = asks.collect();
    let mut results = cx.engine().describe_producers(asks).await.into_iter();

    let topics = topics.into_iter().map(|(name, indexes)| {
        let answers = indexes.into_iter().zip(&mut results).map(|(index, result)| {
            let answer = PartitionResponse::default().with_partition_index(index);
            let producers = match result {
                Ok(producers) => producers.into_iter(),
                Err(error) => {
                    let message = Some(error.to_string().into());
                    return answer
                        .with_error_code(cx.partition_code(&error))
                        .with_error_message(message);
                }
            };
            let states = producers.map(|producer| {
                ProducerState::default()
                    .with_producer_id(producer.id.get().into())
                    .with_producer_epoch(producer.epoch.into())
                    .with_last_sequence(producer.last_sequence.unwrap_or(-1))
                    .with_last_timestamp(producer.last_timestamp)
                    .with_coordinator_epoch(producer.coordinator_epoch.unwrap_or(-1))
                    .with_current_txn_start_offset(Offset::or_minus_one(producer.open_since))
            });
            answer.with_active_producers(states.collect())
        });
        TopicResponse::default().with_name(name).with_partitions(answers.collect())
    });
    DescribeProducersResponse::default().with_topics(topics.collect())
}
