//! ElectLeaders (key 43) puts preferred leaders back, or from v1 gives a partition that has no leader
//! one that may lack records.

use klamm_engine::{AdminError, SubmitError};
use klamm_metadata::{Command, Election, Operation, Refusal};
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use klamm_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};
use klamm_security::Resource;

use super::Api;
use super::items::{each_partition, merged, wire_text};
use super::partition_commands::administer_each;
use crate::codes::denial_code;
use crate::context::Context;

pub(super) const API: Api = api!(ElectLeaders, ElectLeadersRequest, 0..=2, handle);

async fn handle(cx: &Context, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let allowed = cx.authorize(Operation::Alter, Resource::Cluster);
    let code = allowed.err().map_or(0, |denied| cx.code(denial_code(denied)));
    // Version 0 has an error only for each partition.
    let response =
        ElectLeadersResponse::default().with_error_code(if cx.version > 0 { code } else { 0 });
    let election = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        _ => return response.with_error_code(cx.code(ErrorCode::InvalidRequest)),
    };
    let (image, is_for_all) = (cx.engine().image(), request.topic_partitions.is_none());
    let topics = match request.topic_partitions {
        Some(named) => merged(named.into_iter().map(|topic| (topic.topic, topic.partitions))),
        None if allowed.is_err() => Vec::new(),
        None => image
            .topics_in(cx.namespace())
            .map(|it| (wire_text(it.name.as_str()).into(), (0..it.partition_count()).collect()))
            .collect(),
    };
    let asked = each_partition(&topics).into_iter().map(|(name, index)| (name, index, ()));
    let command = |all: Vec<_>| Command::Elect {
        election,
        partitions: all.into_iter().map(|(id, ())| id).collect(),
    };
    let mut results = administer_each(cx, allowed, asked.collect(), command).await.into_iter();

    let topics = topics.into_iter().map(|(name, indexes)| {
        let answers = indexes.into_iter().zip(&mut results).filter_map(|(index, result)| {
            let is_needless = matches!(
                result,
                Err(AdminError::Submit(SubmitError::Refused(Refusal::ElectionNotNeeded)))
            );
            let (code, message) =
                (!(is_for_all && is_needless)).then(|| cx.admin_result(&result))?;
            Some(
                PartitionResult::default()
                    .with_partition_id(index)
                    .with_error_code(code)
                    .with_error_message(message),
            )
        });
        ReplicaElectionResult::default().with_topic(name).with_partition_result(answers.collect())
    });
    response.with_replica_election_results(topics.collect())
}
