//! ListOffsets 0 tells where segments begin, which is as close as it can come to a time.

use std::collections::HashSet;

use klamm_engine::Target;
use klamm_metadata::Operation;
use klamm_protocol::{ErrorCode, OldListOffsetsRequest, OldListOffsetsResponse, OldOffsets};

use super::Api;
use crate::context::Context;

pub(super) const API: Api = api!(ListOffsets, OldListOffsetsRequest, 0..=0, handle, untimed);

async fn handle(cx: &Context, mut request: OldListOffsetsRequest) -> OldListOffsetsResponse {
    // Sixteen bytes can ask for a long list, so a partition is answered once.
    let mut seen = HashSet::new();
    for (name, asks) in &mut request.topics {
        asks.retain(|ask| seen.insert((name.clone(), ask.partition)));
    }
    let asks = request.topics.iter().flat_map(|(name, asks)| {
        asks.iter().filter_map(|ask| {
            let target = target(ask.timestamp)?;
            Some(
                cx.partition(Operation::Describe, name, ask.partition)
                    .map(|partition| (partition, target)),
            )
        })
    });
    let asks = asks.collect();
    let mut results = cx.engine().segment_starts(asks).await.into_iter();

    let topics = request.topics.into_iter().map(|(name, asks)| {
        let answers = asks.into_iter().map(|ask| {
            let (error_code, found) = match target(ask.timestamp).and_then(|_| results.next()) {
                Some(Ok(found)) => (0, found),
                Some(Err(error)) => (cx.partition_code(&error), Vec::new()),
                None => (cx.code(ErrorCode::UnsupportedVersion), Vec::new()),
            };
            let wanted = found.iter().take(ask.max_offsets.try_into().unwrap_or(0));
            let offsets = wanted.map(|offset| offset.get()).collect();
            OldOffsets { partition: ask.partition, error_code, offsets }
        });
        (name, answers.collect())
    });
    OldListOffsetsResponse { topics: topics.collect() }
}

fn target(timestamp: i64) -> Option<Target> {
    match timestamp {
        0.. => Some(Target::Time(timestamp)),
        -1 => Some(Target::Latest),
        -2 => Some(Target::Earliest),
        _ => None,
    }
}
