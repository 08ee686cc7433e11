//! Frames, headers and the guard: no bytes may panic the decoder or make it allocate on a lie.

#![no_main]

use bytes::{Bytes, BytesMut};
use klamm_protocol::backup::BackupRequest;
use klamm_protocol::clients::ListClientsRequest;
use klamm_protocol::messages::*;
use klamm_protocol::namespaces::EnterNamespaceRequest;
use klamm_protocol::peer::PeerRequest;
use klamm_protocol::upgrade::UpgradeRequest;
use klamm_protocol::{
    FrameCodec, OldListOffsetsRequest, Release, Request, RequestHead, decode_request,
    decode_response, spoken_versions,
};
use tokio_util::codec::Decoder;

fn decode<R: Request>(head: RequestHead, frame: &Bytes) {
    let spoken = spoken_versions(R::KEY, R::VERSIONS);
    let newest = Release::NEWEST.versions(R::KEY).map_or(0, |range| range.max).max(spoken.max);
    if head.key == R::KEY && (spoken.min..=newest).contains(&head.version) {
        drop(decode_request::<R>(frame.clone()));
        drop(decode_response::<R>(frame.slice(4..), head.version));
    }
}

fn decode_any(frame: Bytes) {
    let Ok(head) = RequestHead::peek(&frame) else { return };
    macro_rules! each {
        ($($request:ty),*) => { $(decode::<$request>(head, &frame);)* };
    }
    each!(ProduceRequest, FetchRequest, ListOffsetsRequest, MetadataRequest, OffsetCommitRequest);
    each!(OffsetFetchRequest, FindCoordinatorRequest, JoinGroupRequest, HeartbeatRequest);
    each!(LeaveGroupRequest, SyncGroupRequest, DescribeGroupsRequest, ListGroupsRequest);
    each!(ApiVersionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DeleteRecordsRequest);
    each!(InitProducerIdRequest, OffsetForLeaderEpochRequest, DescribeConfigsRequest);
    each!(AlterConfigsRequest, CreatePartitionsRequest, DeleteGroupsRequest, OffsetDeleteRequest);
    each!(AddPartitionsToTxnRequest, AddOffsetsToTxnRequest, EndTxnRequest, TxnOffsetCommitRequest);
    each!(WriteTxnMarkersRequest, DescribeProducersRequest, DescribeTransactionsRequest);
    each!(ListTransactionsRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupDescribeRequest);
    each!(DescribeLogDirsRequest, DescribeTopicPartitionsRequest, ListConfigResourcesRequest);
    each!(UpdateFeaturesRequest, ElectLeadersRequest, UnregisterBrokerRequest);
    each!(AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest);
    each!(DescribeQuorumRequest, AddRaftVoterRequest, RemoveRaftVoterRequest);
    each!(SaslHandshakeRequest, SaslAuthenticateRequest);
    each!(DescribeAclsRequest, CreateAclsRequest, DeleteAclsRequest);
    each!(DescribeClientQuotasRequest, AlterClientQuotasRequest);
    each!(DescribeUserScramCredentialsRequest, AlterUserScramCredentialsRequest);
    each!(ShareGroupHeartbeatRequest, ShareGroupDescribeRequest);
    each!(ShareFetchRequest, ShareAcknowledgeRequest, DescribeShareGroupOffsetsRequest);
    each!(AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest);
    each!(IncrementalAlterConfigsRequest, DescribeClusterRequest);
    each!(OldListOffsetsRequest, ListClientsRequest, EnterNamespaceRequest);
    each!(BackupRequest, PeerRequest, UpgradeRequest);
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    decode_any(Bytes::copy_from_slice(data));
    let (mut codec, mut stream) = (FrameCodec::new(1 << 20), BytesMut::from(data));
    while let Ok(Some(frame)) = codec.decode(&mut stream) {
        decode_any(frame);
    }
});
