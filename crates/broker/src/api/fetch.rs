//! Fetch (key 1) reads batches, and waits for them if there are none. From v13 it names topics by id.
//!
//! A fetch is a follower's only if it names a broker and its epoch, on a node's connection.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use klamm_engine::fetch::{
    Abilities, Conversion, Fetch, Fetched, Follower, HeldMemory, News, PartitionKey, Records,
    SessionAsk, SessionError, Want,
};
use klamm_engine::{Denied, Isolation, PartitionError, Slice, TopicKey};
use klamm_metadata::{Operation, QuotaKind, ResourceKind};
use klamm_protocol::batch::old::OldFormat;
use klamm_protocol::messages::fetch_request::FetchPartition;
use klamm_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, NodeEndpoint, PartitionData,
};
use klamm_protocol::messages::{ApiKey, FetchRequest, FetchResponse};
use klamm_protocol::milestones::fetch::{
    FIRST_WITH_BATCHES, FIRST_WITH_TOTAL_LIMIT, LAST_WITH_NAMES,
};
use klamm_protocol::{
    ErrorCode, Hole, LeaderEpoch, NodeId, Offset, RequestHead, StrBytes, TopicId,
    encode_response_with_holes,
};
use klamm_security::Resource;

use super::items::{isolation, topic_key};
use super::leader_hints::Hints;
use super::{Api, Reply};
use crate::connection::{Hangup, Outgoing};
use crate::context::Context;
use crate::peer::Peer;

pub(super) const API: Api =
    Api::new(ApiKey::Fetch as i16, 0..=18, |cx, frame| Box::pin(handle(cx, frame)));

/// kafka-python 2.0, which has only the version before, fails on a reply whose batches are all empty.
const FIRST_WITH_GAPS: i16 = 5;
const FIRST_WITH_ZSTD: i16 = 10;
const FIRST_WITH_HINTS: i16 = 12;
const FIRST_WITH_IDS: i16 = LAST_WITH_NAMES + 1;
const FIRST_WITH_BROKER_EPOCH: i16 = 15;
const FIRST_WITH_ENDPOINTS: i16 = 16;

/// Replication goes on over a listener that poses as an older release.
pub(super) fn may_be_followers(head: RequestHead, peer: &Peer) -> bool {
    (head.key, head.version) == (API.key, FIRST_WITH_BROKER_EPOCH) && peer.is_between_brokers()
}

async fn handle(mut cx: Context, frame: Bytes) -> Result<Reply, Hangup> {
    let request = cx.decode::<FetchRequest>(frame)?;
    let read_committed = isolation(request.isolation_level) == Isolation::Committed;
    let names_replica = *request.replica_id >= 0 || *request.replica_state.replica_id >= 0;
    // Nothing of the frame is kept while the request waits.
    let mut fetch = convert(&cx, request);
    cx.client_id = StrBytes::new();
    let is_follower = fetch.abilities.follower.is_some();
    if is_follower {
        cx.peer.replicates.store(true, Relaxed);
    } else {
        cx.await_turn(QuotaKind::Consume).await;
        // So that a throttled consumer waits often and briefly, and its requests do not time out.
        let burst = cx.peer.pace.lock().burst(QuotaKind::Consume);
        let burst = burst.filter(|_| cx.version >= FIRST_WITH_TOTAL_LIMIT);
        fetch.max_bytes = fetch.max_bytes.min(burst.unwrap_or(usize::MAX));
    }
    let fetched = match names_replica && !is_follower {
        true if cx.authorize(Operation::ClusterAction, Resource::Cluster).is_err() => {
            Ok(refuse(fetch))
        }
        _ => cx.engine().fetch(cx.session(), fetch).await,
    };

    let (mut slices, mut memory, mut is_recent) = (Vec::new(), HeldMemory::default(), false);
    let response = match fetched {
        Ok(mut fetched) => {
            if !is_follower {
                let news = fetched.partitions.iter().flat_map(|(_, result)| result);
                let bytes = news.map(|news| news.records.len()).sum();
                cx.peer.pace.lock().spend_bytes(QuotaKind::Consume, bytes);
            }
            (memory, is_recent) = (std::mem::take(&mut fetched.memory), fetched.is_recent);
            respond(&cx, fetched, read_committed, &mut slices)
        }
        Err(error) => FetchResponse::default().with_error_code(cx.code(match error {
            SessionError::NotFound => ErrorCode::FetchSessionIdNotFound,
            SessionError::WrongEpoch => ErrorCode::InvalidFetchSessionEpoch,
            SessionError::WrongNaming => ErrorCode::FetchSessionTopicIdError,
        })),
    };
    let mut bytes = BytesMut::with_capacity(256);
    let holes = encode_response_with_holes::<FetchRequest>(
        &mut bytes,
        cx.correlation_id,
        cx.version,
        &response.with_throttle_time_ms(cx.throttle_ms()),
    )?;
    Ok(Reply::Now(Outgoing {
        bytes,
        slices: holes.iter().map(|hole| hole.at).zip(slices).collect(),
        is_recent,
        _memory: memory,
    }))
}

/// Kafka answers one who poses as a replica as if every topic were forbidden.
fn refuse(fetch: Fetch) -> Fetched {
    let denied = Denied { operation: Operation::Read, kind: ResourceKind::Topic };
    let partitions = fetch.wants.into_iter().map(|(key, _)| (key, Err(denied.into()))).collect();
    Fetched { session_id: 0, partitions, memory: HeldMemory::default(), is_recent: false }
}

fn convert(cx: &Context, request: FetchRequest) -> Fetch {
    let (version, broker_epoch) = (cx.version, request.replica_state.replica_epoch);
    let follower = NodeId::new(*request.replica_state.replica_id)
        .filter(|_| broker_epoch >= 0 && cx.peer.is_between_brokers())
        .map(|node| Follower { node, broker_epoch });
    let reads_nearby = cx.engine().settings().replication.reads_nearby && follower.is_none();
    let by_id = version >= FIRST_WITH_IDS;
    let wants = request.topics.iter().flat_map(|asked| {
        let topic = topic_key(by_id, &asked.topic, asked.topic_id);
        let key = move |index| PartitionKey { topic: topic.clone(), index };
        asked.partitions.iter().map(move |partition| (key(partition.partition), want(partition)))
    });
    let forgotten = request.forgotten_topics_data.iter().flat_map(|asked| {
        let topic = topic_key(by_id, &asked.topic, asked.topic_id);
        asked.partitions.iter().map(move |&index| PartitionKey { topic: topic.clone(), index })
    });
    let session = match (request.session_id, request.session_epoch) {
        (closing, -1) => SessionAsk::Without { closing },
        (closing, 0) => SessionAsk::Start { closing },
        (id, epoch) => SessionAsk::Continue { id, epoch },
    };
    let continues = matches!(session, SessionAsk::Continue { .. });
    Fetch {
        session,
        by_id,
        wants: wants.collect(),
        forgotten: forgotten.filter(|_| continues).collect(),
        max_wait: Duration::from_millis(amount(request.max_wait_ms) as u64),
        min_bytes: amount(request.min_bytes),
        max_bytes: amount(request.max_bytes),
        abilities: Abilities {
            isolation: isolation(request.isolation_level),
            follower,
            rack: (reads_nearby && !request.rack_id.is_empty())
                .then(|| request.rack_id.as_str().into()),
            reads_zstd: version >= FIRST_WITH_ZSTD,
            reads_gaps: version >= FIRST_WITH_GAPS,
            conversion: OldFormat::for_version(version, FIRST_WITH_BATCHES).map(|format| {
                Conversion { format, has_hard_limits: version < FIRST_WITH_TOTAL_LIMIT }
            }),
        },
    }
}

fn want(asked: &FetchPartition) -> Want {
    Want {
        offset: Offset::new(asked.fetch_offset),
        max_bytes: amount(asked.partition_max_bytes),
        leader_epoch: LeaderEpoch::new(asked.current_leader_epoch),
        last_fetched_epoch: LeaderEpoch::new(asked.last_fetched_epoch),
        start: Offset::new(asked.log_start_offset).unwrap_or_default(),
    }
}

fn amount(raw: i32) -> usize {
    raw.try_into().unwrap_or(0)
}

fn respond(
    cx: &Context,
    fetched: Fetched,
    read_committed: bool,
    slices: &mut Vec<Slice>,
) -> FetchResponse {
    let mut response = FetchResponse::default().with_session_id(fetched.session_id);
    let (mut last_topic, mut hints) = (None, Hints::new(cx));
    for (PartitionKey { topic, index }, result) in fetched.partitions {
        if last_topic.as_ref() != Some(&topic) {
            let opening = FetchableTopicResponse::default();
            response.responses.push(match last_topic.insert(topic.clone()) {
                TopicKey::Name(name) => opening.with_topic(StrBytes::from(name.to_string()).into()),
                TopicKey::Id(id) => {
                    opening.with_topic_id(id.map(TopicId::uuid).unwrap_or_default())
                }
            });
        }
        // librdkafka cannot parse null records, even beside an error.
        let data =
            PartitionData::default().with_partition_index(index).with_records(Some(Bytes::new()));
        let data = match result {
            Ok(news) => {
                let aborted = news.aborted.iter().map(|aborted| {
                    AbortedTransaction::default()
                        .with_producer_id(aborted.producer.get().into())
                        .with_first_offset(aborted.first.get())
                });
                let aborted = read_committed.then(|| aborted.collect());
                with_news(data, news, slices).with_aborted_transactions(aborted)
            }
            Err(PartitionError::Nearer(node, bounds)) => data
                .with_preferred_read_replica(node.get().into())
                .with_high_watermark(bounds.committed.get())
                .with_last_stable_offset(bounds.stable.get())
                .with_log_start_offset(bounds.start.get()),
            Err(error) => {
                let mut data =
                    data.with_error_code(cx.partition_code(&error)).with_high_watermark(-1);
                if cx.version >= FIRST_WITH_HINTS
                    && let Some(leader) = hints.leader(&error, &topic, index)
                {
                    (data.current_leader.leader_id, data.current_leader.leader_epoch) = leader;
                }
                data
            }
        };
        response.responses.last_mut().expect("opened above").partitions.push(data);
    }
    for (id, host, port, rack) in hints.endpoints().filter(|_| cx.version >= FIRST_WITH_ENDPOINTS) {
        let endpoint = NodeEndpoint::default().with_node_id(id).with_host(host).with_port(port);
        response.node_endpoints.push(endpoint.with_rack(rack));
    }
    response
}

fn with_news(mut data: PartitionData, news: News, slices: &mut Vec<Slice>) -> PartitionData {
    data.high_watermark = news.bounds.committed.get();
    data.last_stable_offset = news.bounds.stable.get();
    data.log_start_offset = news.bounds.start.get();
    data.unknown_tagged_fields = news.own_fields();
    if let Some(diverging) = news.diverging {
        data.diverging_epoch.epoch = diverging.epoch.get();
        data.diverging_epoch.end_offset = diverging.end.get();
    }
    data.with_records(Some(match news.records {
        Records::InMemory(bytes) => bytes,
        Records::OnDisk(slice) => {
            let placeholder = Hole::placeholder(slice.len());
            slices.push(slice);
            placeholder
        }
    }))
}
