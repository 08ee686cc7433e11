//! OffsetCommit (key 8) stores a group's positions.
//!
//! Version 0 once meant ZooKeeper; here every version has the same store. The commit time that
//! version 1 may give is ignored.

use klamm_coordinator::{Caller, Committed, Committer};
use klamm_engine::{OffsetToCommit, now_ms};
use klamm_metadata::Operation;
use klamm_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use klamm_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use klamm_protocol::{LeaderEpoch, StrBytes, newer};
use klamm_security::Resource;

use super::Api;
use super::items::{interleave, topic_key, topic_refusal};
use crate::context::Context;

pub(super) const API: Api = api!(OffsetCommit, OffsetCommitRequest, 0..=10, handle);

const FIRST_WITH_MEMBER_EPOCHS: i16 = 9;
const FIRST_WITH_IDS: i16 = 10;
/// Asks for the broker's retention, as every version after 4 does.
const USUAL_RETENTION: i64 = -1;

async fn handle(cx: &Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let committed_at_ms = now_ms();
    let retention_ms = Some(request.retention_time_ms).filter(|&ms| ms != USUAL_RETENTION);
    let expires_at_ms = retention_ms.map(|ms| committed_at_ms.saturating_add(ms));
    let offsets = request.topics.iter().flat_map(|topic| {
        let id = newer::topic_id(&topic.unknown_tagged_fields);
        let key = topic_key(cx.version >= FIRST_WITH_IDS, &topic.name, id);
        topic.partitions.iter().map(move |asked| {
            let usual = committed(
                asked.committed_offset,
                asked.committed_leader_epoch,
                &asked.committed_metadata,
                committed_at_ms,
            );
            let committed = Committed { expires_at_ms, ..usual };
            OffsetToCommit { topic: key.clone(), partition: asked.partition_index, committed }
        })
    });
    let (mut offsets, mut refusals) = (offsets.collect::<Vec<_>>(), Vec::new());
    let for_all = cx.refusal(Operation::Read, Resource::Group(&request.group_id));
    let refusal = |topic: &_| for_all.or_else(|| topic_refusal(cx, Operation::Read, topic));
    offsets.retain(|offset| refusals.push_mut(refusal(&offset.topic)).is_none());
    let is_all_refused = offsets.is_empty() && (for_all.is_some() || !refusals.is_empty());
    let caller = Caller {
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id_or_member_epoch,
    };
    let knows_epochs = cx.version >= FIRST_WITH_MEMBER_EPOCHS;
    let committer = Committer { caller, transaction: None, knows_epochs };
    let results = cx.engine().commit_offsets(cx.namespace(), &request.group_id, committer, offsets);
    let results = if is_all_refused { Vec::new() } else { results.await };
    let mut codes = interleave(refusals, results.iter().map(|result| cx.group_result(result)));

    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut codes).map(|(asked, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(answers.collect())
            .with_topic_id(newer::topic_id(&topic.unknown_tagged_fields))
            .with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub(super) fn committed(
    offset: i64,
    leader_epoch: i32,
    metadata: &Option<StrBytes>,
    now_ms: i64,
) -> Committed {
    Committed {
        offset,
        leader_epoch: LeaderEpoch::new(leader_epoch),
        metadata: metadata.as_deref().filter(|text| !text.is_empty()).map(Into::into),
        committed_at_ms: now_ms,
        expires_at_ms: None,
    }
}
