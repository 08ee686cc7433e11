//! DeleteRecords (key 21) advances a partition's log start.

use std::time::Duration;

use klamm_engine::{Cutoff, PartitionError};
use klamm_metadata::Operation;
use klamm_protocol::Offset;
use klamm_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use klamm_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(DeleteRecords, DeleteRecordsRequest, 0..=2, handle);

async fn handle(cx: &Context, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let asks = request.topics.iter().flat_map(|topic| {
        let partition = |index| cx.partition(Operation::Delete, &topic.name, index);
        topic
            .partitions
            .iter()
            .map(move |asked| Ok((partition(asked.partition_index)?, cutoff(asked.offset)?)))
    });
    let asks = asks.collect();
    let mut results = cx
        .engine()
        .delete_records(asks, Duration::from_millis(request.timeout_ms.max(0) as u64))
        .await
        .into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            if let Ok(start) = &result {
                let (topic, index) = (topic.name.as_str(), asked.partition_index);
                cx.note_change(format_args!(
                    "deleted the records of {topic}-{index} before offset {start}"
                ));
            }
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(Offset::or_minus_one(result.as_ref().ok().copied()))
                .with_error_code(result.err().map_or(0, |error| cx.partition_code(&error)))
        });
        DeleteRecordsTopicResult::default().with_partitions(answers.collect()).with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}

fn cutoff(raw: i64) -> Result<Cutoff, PartitionError> {
    match raw {
        -1 => Ok(Cutoff::HighWatermark),
        _ => Offset::new(raw).map(Cutoff::Before).ok_or(PartitionError::OutOfRange),
    }
}
