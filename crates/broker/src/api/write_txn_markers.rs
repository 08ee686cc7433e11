//! WriteTxnMarkers (key 27) ends transactions in partitions. It is how an operator aborts one that
//! hangs.

use klamm_coordinator::transactions::TransactionError;
use klamm_engine::Denied;
use klamm_metadata::Operation;
use klamm_protocol::ProducerId;
use klamm_protocol::batch::Marker;
use klamm_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use klamm_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use klamm_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use klamm_security::Resource;

use super::Api;
use super::items::{each_partition, merged, verdict};
use crate::context::Context;

pub(super) const API: Api = api!(WriteTxnMarkers, WriteTxnMarkersRequest, 1..=2, handle, untimed);

async fn handle(cx: &Context, request: WriteTxnMarkersRequest) -> WriteTxnMarkersResponse {
    let allowed = match cx.rights().allows(Operation::ClusterAction, Resource::Namespace) {
        true => Ok(()),
        false => cx.authorize(Operation::Alter, Resource::Namespace),
    };
    let mut results = Vec::new();
    for asked in request.markers {
        results.push(write(cx, asked, allowed).await);
    }
    WriteTxnMarkersResponse::default().with_markers(results)
}

async fn write(
    cx: &Context,
    asked: WritableTxnMarker,
    allowed: Result<(), Denied>,
) -> WritableTxnMarkerResult {
    let topics =
        merged(asked.topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)));
    let partitions = each_partition(&topics);
    let producer = ProducerId::new(*asked.producer_id).filter(|_| asked.producer_epoch >= 0);
    let results = match (allowed, producer) {
        (Err(denied), _) => vec![Err(denied.into()); partitions.len()],
        (_, Some(producer)) => {
            let marker = Marker {
                producer,
                epoch: asked.producer_epoch,
                verdict: verdict(asked.transaction_result),
                coordinator_epoch: asked.coordinator_epoch,
            };
            let results = cx.engine().write_markers(cx.namespace(), marker, &partitions).await;
            if let marked @ 1.. = results.iter().flatten().count() {
                let verdict = marker.verdict;
                cx.note_change(format_args!(
                    "wrote {verdict:?} for producer {producer} in {marked} partition(s)"
                ));
            }
            results
        }
        (_, None) => vec![Err(TransactionError::WrongProducer.into()); partitions.len()],
    };
    let mut results = results.into_iter();
    let topics = topics.into_iter().map(|(name, indexes)| {
        let answers = indexes.into_iter().zip(&mut results).map(|(index, result)| {
            let code = result.err().map_or(0, |error| cx.partition_code(&error));
            WritableTxnMarkerPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(code)
        });
        WritableTxnMarkerTopicResult::default().with_name(name).with_partitions(answers.collect())
    });
    WritableTxnMarkerResult::default()
        .with_producer_id(asked.producer_id)
        .with_topics(topics.collect())
}
