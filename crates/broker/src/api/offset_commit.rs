//! OffsetCommit (key 8) stores a group's positions.
//!
//! Version 0 once meant ZooKeeper; here every version has the same store. The commit time that
//! version 1 may give is ignored.

use klamm_coordinator::{Caller, Committed};
use klamm_engine::{OffsetToCommit, now_ms};
use klamm_protocol::LeaderEpoch;
use klamm_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use klamm_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(OffsetCommit, OffsetCommitRequest, 0..=9, handle);

/// Asks for the broker's retention, as every version after 4 does.
const USUAL_RETENTION: i64 = -1;

async fn handle(cx: &Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let committed_at_ms = now_ms();
    let retention_ms = Some(request.retention_time_ms).filter(|&ms| ms != USUAL_RETENTION);
    let expires_at_ms = retention_ms.map(|ms| committed_at_ms.saturating_add(ms));
    let offsets = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(move |asked| OffsetToCommit {
            topic: &topic.name,
            partition: asked.partition_index,
            committed: Committed {
                offset: asked.committed_offset,
                leader_epoch: LeaderEpoch::new(asked.committed_leader_epoch),
                metadata: asked
                    .committed_metadata
                    .as_deref()
                    .filter(|text| !text.is_empty())
                    .map(Into::into),
                committed_at_ms,
                expires_at_ms,
            },
        })
    });
    let offsets = offsets.collect();
    let caller = Caller {
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let results = cx.engine().commit_offsets(cx.namespace(), &request.group_id, caller, offsets);
    let mut results = results.await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(cx.group_result(&result))
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(answers.collect())
            .with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}
