use bytes::{Bytes, BytesMut};
use klamm_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use klamm_protocol::messages::metadata_request::MetadataRequestTopic;
use klamm_protocol::messages::*;
use klamm_protocol::*;
use tokio_util::codec::Decoder;

fn frame_of<R: Request>(version: i16, request: &R) -> Bytes {
    let mut out = BytesMut::new();
    encode_request(&mut out, 7, &"test".into(), version, request).unwrap();
    FrameCodec::new(usize::MAX).decode(&mut out).unwrap().unwrap()
}

/// Bytes made of small numbers often decode. Whatever does must encode again and pass the guard,
/// which fails if the guard and the decoder disagree on the layout; a missed count aborts the test.
fn guard_agrees_with_decoder<R: Request + Default>() {
    for version in spoken_versions(R::KEY, R::VERSIONS).min..=R::VERSIONS.max {
        let mut head = frame_of(version, &R::default());
        head.truncate(14 + usize::from(R::header_version(version) == 2));
        let (mut requests, mut responses) = (0, 0);
        let mut rng = fastrand::Rng::with_seed(version as u64);
        for _ in 0..2_000 {
            let alphabets: [&[u8]; 3] =
                [&[0, 0, 0, 0, 0, 0, 0, 1], &[0, 0, 1, 1, 1, 2], &[0, 0, 0, 0, 1, 0x7f, 0xff]];
            let alphabet = rng.choice(alphabets).unwrap();
            let body: Vec<u8> = (0..200).map(|_| *rng.choice(alphabet).unwrap()).collect();
            if let Ok((_, request)) = decode_request::<R>([&head[..], &body].concat().into()) {
                decode_request::<R>(frame_of(version, &request)).unwrap();
                requests += 1;
            }
            if let Ok(response) = decode_response::<R>(body.into(), version) {
                let mut out = BytesMut::new();
                encode_response::<R>(&mut out, 7, version, &response).unwrap();
                decode_response::<R>(out.freeze().slice(4..), version).unwrap();
                responses += 1;
            }
        }
        assert!(requests > 0 && responses > 0, "key {} v{version}: nothing decoded", R::KEY);
    }
}

#[test]
fn the_guard_knows_every_version_of_every_message() {
    macro_rules! each {
        ($($request:ty),*) => { $(guard_agrees_with_decoder::<$request>();)* };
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
    each!(
        UpdateFeaturesRequest,
        ElectLeadersRequest,
        DescribeQuorumRequest,
        UnregisterBrokerRequest
    );
    each!(AlterPartitionReassignmentsRequest, ListPartitionReassignmentsRequest);
    each!(AddRaftVoterRequest, RemoveRaftVoterRequest);
    each!(IncrementalAlterConfigsRequest, DescribeClusterRequest, OldListOffsetsRequest);
    each!(SaslHandshakeRequest, SaslAuthenticateRequest);
    each!(DescribeAclsRequest, CreateAclsRequest, DeleteAclsRequest);
    each!(DescribeClientQuotasRequest, AlterClientQuotasRequest);
    each!(DescribeUserScramCredentialsRequest, AlterUserScramCredentialsRequest);
    each!(ShareGroupHeartbeatRequest, ShareGroupDescribeRequest);
    each!(ShareFetchRequest, ShareAcknowledgeRequest, DescribeShareGroupOffsetsRequest);
    each!(AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest);
}

#[test]
fn a_count_of_two_billion_is_refused_before_anything_is_allocated() {
    let frame = b"\0\x03\0\x01\0\0\0\x07\0\0\x77\x35\x94\0";
    let refusal = decode_request::<MetadataRequest>(Bytes::from_static(frame));
    assert_eq!(refusal.unwrap_err(), DecodeError::Truncated);
}

#[test]
fn elements_are_counted_against_a_limit() {
    let decode = |count| {
        let topics = vec![MetadataRequestTopic::default(); count];
        let request = MetadataRequest::default().with_topics(Some(topics));
        decode_request::<MetadataRequest>(frame_of(1, &request)).map(|_| ())
    };
    assert_eq!(decode(MAX_ELEMENTS), Ok(()));
    assert_eq!(decode(MAX_ELEMENTS + 1), Err(DecodeError::TooManyElements { limit: MAX_ELEMENTS }));
}

#[test]
fn a_known_tag_cannot_hide_bytes_behind_a_wrong_size() {
    let request = FetchRequest::default().with_cluster_id(Some("abc".into()));
    let mut frame = frame_of(12, &request).to_vec();
    let size_at = frame.len() - 5;
    frame[size_at] = 1;
    let refusal = decode_request::<FetchRequest>(frame.into()).unwrap_err();
    assert_eq!(refusal, DecodeError::Malformed("tag 0 declares a wrong size".into()));
}

#[test]
fn every_cut_of_a_request_is_an_error() {
    let frame = frame_of(12, &FetchRequest::default());
    for length in 0..frame.len() {
        assert!(decode_request::<FetchRequest>(frame.slice(..length)).is_err(), "{length}");
    }
}

#[test]
fn a_frame_is_refused_by_its_prefix_and_reserves_nothing() {
    let mut codec = FrameCodec::new(100 << 20);
    let mut half_sent = BytesMut::from(&b"\x05\0\0\0abc"[..]);
    assert!(codec.decode(&mut half_sent).unwrap().is_none());
    assert_eq!(half_sent.capacity(), 7);
    for (prefix, cause) in
        [(b"\xff\xff\xff\xff", "-1 bytes"), (b"GET ", "HTTP"), (b"\x16\x03\x01\x02", "TLS")]
    {
        let refusal = codec.decode(&mut BytesMut::from(&prefix[..])).unwrap_err();
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[test]
fn a_fetch_reply_with_its_holes_filled_equals_the_plain_one() {
    let payloads = [vec![1; 1_100_000], vec![], vec![2; 3]];
    let reply = |records: &dyn Fn(&Vec<u8>) -> Bytes| {
        let partitions =
            payloads.iter().map(|p| PartitionData::default().with_records(Some(records(p))));
        let topic = FetchableTopicResponse::default().with_partitions(partitions.collect());
        FetchResponse::default().with_responses(vec![topic])
    };
    for version in FetchRequest::VERSIONS.min..=FetchRequest::VERSIONS.max {
        let (mut plain, mut holed) = (BytesMut::new(), BytesMut::new());
        let real = reply(&|payload| payload.clone().into());
        encode_response::<FetchRequest>(&mut plain, 7, version, &real).unwrap();
        let hollow = reply(&|payload| Hole::placeholder(payload.len()));
        let holes =
            encode_response_with_holes::<FetchRequest>(&mut holed, 7, version, &hollow).unwrap();

        let mut filled = holed.to_vec();
        for (hole, payload) in holes.iter().zip([&payloads[0], &payloads[2]]).rev() {
            filled.splice(hole.at..hole.at, payload.iter().copied());
        }
        assert_eq!(filled, plain, "v{version}");
    }
}

#[test]
fn negotiation_takes_the_highest_common_version_or_names_the_api() {
    let fetch = api_versions_response::ApiVersion::default()
        .with_api_key(1)
        .with_min_version(0)
        .with_max_version(11);
    let peer = PeerVersions::new(&ApiVersionsResponse::default().with_api_keys(vec![fetch]));
    let pick = |api, min, max| {
        peer.highest_common(api, VersionRange { min, max }).map_err(|error| error.to_string())
    };
    assert_eq!(pick(ApiKey::Fetch, 4, 18), Ok(11));
    assert_eq!(pick(ApiKey::Produce, 3, 9), Err("the broker does not serve Produce".into()));
    let missing = "the broker does not serve DeleteGroups, which came with Kafka 1.1";
    assert_eq!(pick(ApiKey::DeleteGroups, 0, 2), Err(missing.into()));
    let too_old = "the broker serves Fetch versions 0 to 11, and this client needs 12 to 18, \
                   which came with Kafka 2.7";
    assert_eq!(pick(ApiKey::Fetch, 12, 18), Err(too_old.into()));
}

#[test]
fn a_request_is_never_sent_without_a_field_that_changes_its_meaning() {
    let encode = |version| {
        let request = CreateTopicsRequest::default().with_validate_only(true);
        encode_request(&mut BytesMut::new(), 7, &"test".into(), version, &request)
    };
    assert!(encode(1).is_ok());
    assert!(encode(0).unwrap_err().to_string().contains("a field that version 0 lacks"));
}

#[test]
fn a_lying_count_in_a_removed_version_is_refused() {
    let ending_in_a_lie =
        |frame: Bytes| Bytes::from([&frame[..frame.len() - 4], &i32::MAX.to_be_bytes()].concat());
    let fetch = ending_in_a_lie(frame_of(0, &FetchRequest::default()));
    assert_eq!(decode_request::<FetchRequest>(fetch).unwrap_err(), DecodeError::Truncated);
    let commit = ending_in_a_lie(frame_of(1, &OffsetCommitRequest::default()));
    assert_eq!(decode_request::<OffsetCommitRequest>(commit).unwrap_err(), DecodeError::Truncated);
    let list = ending_in_a_lie(frame_of(0, &OldListOffsetsRequest::default()));
    assert_eq!(decode_request::<OldListOffsetsRequest>(list).unwrap_err(), DecodeError::Truncated);
}

#[test]
fn a_release_is_named_by_its_line_or_by_a_patch() {
    let line = |text: &str| text.parse::<Release>().ok().map(|release| release.to_string());
    for (text, name) in [("0.10.0.1", "0.10.0"), ("0.11.0.3", "0.11"), ("2.8", "2.8")] {
        assert_eq!(line(text).as_deref(), Some(name));
    }
    for text in ["", "0.9", "0.10", "0.10.3", "2", "2.80", "2.8.", "2.8.x", "2.9", "9.0"] {
        assert_eq!(line(text), None, "{text}");
    }
}

#[test]
fn a_reply_in_a_version_that_its_type_cannot_stand_for_is_an_error() {
    let frame = Bytes::from([&[1][..], &[0; 11]].concat());
    assert!(decode_response::<OldListOffsetsRequest>(frame, 2).is_err());
}
