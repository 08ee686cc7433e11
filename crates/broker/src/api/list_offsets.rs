//! ListOffsets (key 2) finds an offset by time, or at one end of a partition.

use std::collections::HashMap;

use klamm_engine::Target;
use klamm_metadata::Operation;
use klamm_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use klamm_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use klamm_protocol::{ErrorCode, LeaderEpoch};
use klamm_security::Resource;

use super::items::isolation;
use super::{Api, list_offsets_0};
use crate::codes::denial_code;
use crate::context::Context;

pub(super) const API: Api = Api::new(FROM_1.key, 0..=11, |cx, frame| {
    (if cx.version == 0 { list_offsets_0::API } else { FROM_1 }.serve)(cx, frame)
});
const FROM_1: Api = api!(ListOffsets, ListOffsetsRequest, 1..=11, handle);

const FIRST_WITH_EPOCHS: i16 = 4;

async fn handle(cx: &Context, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut mentions: HashMap<_, u32> = HashMap::new();
    for topic in &request.topics {
        for asked in &topic.partitions {
            *mentions.entry((&topic.name, asked.partition_index)).or_default() += 1;
        }
    }

    let (mut response, mut asks) = (ListOffsetsResponse::default(), Vec::new());
    // Whether each finding is wanted, or the partition is only being checked.
    let mut wanted = Vec::new();
    for topic in &request.topics {
        let answers = topic.partitions.iter().map(|asked| {
            let index = asked.partition_index;
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
            let is_repeated = mentions[&(&topic.name, index)] > 1;
            match if let Err(denied) =
                cx.authorize(Operation::Describe, Resource::Topic(&topic.name))
            {
                Err(denial_code(denied))
            } else if is_repeated {
                Err(ErrorCode::InvalidRequest)
            } else {
                target(asked.timestamp, cx.version)
            } {
                Ok(target) => {
                    let epoch = LeaderEpoch::new(asked.current_leader_epoch);
                    let partition = cx
                        .partition(Operation::Describe, &topic.name, index)
                        .and_then(|p| p.at_epoch(epoch));
                    asks.push(
                        partition.map(|partition| (partition, target.unwrap_or(Target::Latest))),
                    );
                    wanted.push(target.is_some());
                    answer
                }
                Err(error) => answer.with_error_code(cx.code(error)),
            }
        });
        let answers = ListOffsetsTopicResponse::default().with_partitions(answers.collect());
        response.topics.push(answers.with_name(topic.name.clone()));
    }

    let results =
        cx.engine().look_up(asks, isolation(request.isolation_level)).await.into_iter().zip(wanted);
    let open = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
    for (answer, result) in open.filter(|answer| answer.error_code == 0).zip(results) {
        match result {
            (Ok(Some(found)), true) => {
                (answer.offset, answer.timestamp) = (found.offset.get(), found.timestamp);
                let epoch = found.leader_epoch.filter(|_| cx.version >= FIRST_WITH_EPOCHS);
                answer.leader_epoch = LeaderEpoch::or_minus_one(epoch);
            }
            (Ok(_), _) => {}
            (Err(error), _) => answer.error_code = cx.partition_code(&error),
        }
    }
    response
}

/// `None` asks about tiered storage, of which there is none: every record is local.
fn target(timestamp: i64, version: i16) -> Result<Option<Target>, ErrorCode> {
    match (timestamp, version) {
        (0.., _) => Ok(Some(Target::Time(timestamp))),
        (-1, _) => Ok(Some(Target::Latest)),
        (-2, _) => Ok(Some(Target::Earliest)),
        (-4, 8..) => Ok(Some(Target::EarliestStored)),
        (-3, 7..) => Ok(Some(Target::MaxTimestamp)),
        (-5, 9..) | (-6, 11..) => Ok(None),
        _ => Err(ErrorCode::UnsupportedVersion),
    }
}
