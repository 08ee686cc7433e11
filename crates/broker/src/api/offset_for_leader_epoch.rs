//! OffsetForLeaderEpoch (key 23) tells where an epoch's records end, so that a reader can find out
//! whether its position has been truncated away (KIP-320).

use klamm_metadata::Operation;
use klamm_protocol::LeaderEpoch;
use klamm_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use klamm_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use klamm_security::Resource;

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(OffsetForLeaderEpoch, OffsetForLeaderEpochRequest, 0..=4, handle);

async fn handle(
    cx: &Context,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let sees_all = cx.rights().allows(Operation::ClusterAction, Resource::Namespace);
    let asks = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| {
            let partition = match sees_all {
                true => cx
                    .engine()
                    .topic_named(cx.namespace(), &topic.topic)?
                    .partition(asked.partition)?,
                false => cx.partition(Operation::Describe, &topic.topic, asked.partition)?,
            };
            let partition = partition.at_epoch(LeaderEpoch::new(asked.current_leader_epoch))?;
            Ok((partition, LeaderEpoch::new(asked.leader_epoch)))
        })
    });
    let asks = asks.collect();
    let mut results = cx.engine().epoch_ends(asks).await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            let answer = EpochEndOffset::default().with_partition(asked.partition);
            match result {
                Ok(Some(end)) => {
                    answer.with_leader_epoch(end.epoch.get()).with_end_offset(end.end.get())
                }
                Ok(None) => answer,
                Err(error) => answer.with_error_code(cx.partition_code(&error)),
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(answers.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
