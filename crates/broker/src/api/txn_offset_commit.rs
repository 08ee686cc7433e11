//! TxnOffsetCommit (key 28) stores a group's positions as a part of a transaction.

use klamm_coordinator::Caller;
use klamm_engine::{OffsetToCommit, Transactor, now_ms};
use klamm_metadata::Operation;
use klamm_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use klamm_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use klamm_protocol::newer;
use klamm_security::Resource;

use super::Api;
use super::items::{identity, interleave, topic_key, topic_refusal};
use super::offset_commit::committed;
use crate::context::Context;

pub(super) const API: Api = api!(TxnOffsetCommit, TxnOffsetCommitRequest, 0..=6, handle);

const FIRST_THAT_ADDS_ITS_PARTITION: i16 = 5;
const FIRST_WITH_IDS: i16 = 6;

async fn handle(cx: &Context, request: TxnOffsetCommitRequest) -> TxnOffsetCommitResponse {
    let now_ms = now_ms();
    let offsets = request.topics.iter().flat_map(|topic| {
        let id = newer::topic_id(&topic.unknown_tagged_fields);
        let key = topic_key(cx.version >= FIRST_WITH_IDS, &topic.name, id);
        topic.partitions.iter().map(move |asked| OffsetToCommit {
            topic: key.clone(),
            partition: asked.partition_index,
            committed: committed(
                asked.committed_offset,
                asked.committed_leader_epoch,
                &asked.committed_metadata,
                now_ms,
            ),
        })
    });
    let (image, mut offsets) = (cx.engine().image(), offsets.collect::<Vec<_>>());
    let mut refusals = Vec::new();
    let for_all = (cx
        .refusal(Operation::Write, Resource::TransactionalId(&request.transactional_id)))
    .or_else(|| cx.refusal(Operation::Read, Resource::Group(&request.group_id)));
    offsets.retain(|offset| {
        let unknown =
            || offset.find_topic(&image, cx.namespace()).err().map(|it| cx.group_code(&it));
        let refusal = for_all.or_else(|| topic_refusal(cx, Operation::Read, &offset.topic));
        refusals.push_mut(refusal.or_else(unknown)).is_none()
    });
    let caller = Caller {
        member: &request.member_id,
        instance: request.group_instance_id.as_deref(),
        generation: request.generation_id,
    };
    let is_implicit = cx.version >= FIRST_THAT_ADDS_ITS_PARTITION;
    let transactor =
        Transactor { namespace: cx.namespace(), id: &request.transactional_id, is_implicit };
    let (producer, count) = (identity(*request.producer_id, request.producer_epoch), offsets.len());
    let results = cx.engine().commit_offsets_in_transaction(
        transactor,
        producer,
        &request.group_id,
        caller,
        offsets,
    );
    // With no offset to hold, no transaction is begun.
    let codes: Vec<_> = match if count > 0 { results.await } else { Ok(Vec::new()) } {
        Ok(results) => results.iter().map(|result| cx.group_result(result)).collect(),
        refusal => vec![cx.transaction_result(&refusal); count],
    };

    let mut codes = interleave(refusals, codes);
    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().zip(&mut codes).map(|(asked, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code)
        });
        let answer = TxnOffsetCommitResponseTopic::default().with_partitions(answers.collect());
        match cx.version {
            FIRST_WITH_IDS.. => answer.with_unknown_tagged_fields(topic.unknown_tagged_fields),
            _ => answer.with_name(topic.name),
        }
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}
