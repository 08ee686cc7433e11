//! Single requests, with nothing between the test and the broker that could retry or reorder.

use bytes::Bytes;
use klamm_client::{ClientError, Connection, Options};
use klamm_protocol::StrBytes;
use klamm_protocol::batch::Batch;
use klamm_protocol::messages::*;

/// The last version of Fetch that names its topics, and of OffsetFetch that asks for one group.
const FETCH: i16 = 12;
const OFFSET_FETCH: i16 = 7;

fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

pub(crate) async fn connect(address: &str) -> Connection {
    Connection::open(address, &Options::default()).await.unwrap()
}

pub(crate) async fn create_topic(
    to: &Connection,
    name: &str,
    partitions: i32,
    configs: &[(&str, &str)],
) {
    let config = |&(key, value): &(&str, &str)| {
        create_topics_request::CreatableTopicConfig::default()
            .with_name(text(key))
            .with_value(Some(text(value)))
    };
    let topic = create_topics_request::CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(1)
        .with_configs(configs.iter().map(config).collect());
    let reply = to.call(&CreateTopicsRequest::default().with_topics(vec![topic])).await.unwrap();
    assert_eq!(reply.topics[0].error_code, 0, "{reply:?}");
}

pub(crate) fn produce_request(topic: &str, partition: i32, batch: Bytes) -> ProduceRequest {
    let data = produce_request::PartitionProduceData::default()
        .with_index(partition)
        .with_records(Some(batch));
    let topic = produce_request::TopicProduceData::default()
        .with_name(text(topic))
        .with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic])
}

pub(crate) fn base_offset(reply: &ProduceResponse) -> i64 {
    let result = &reply.responses[0].partition_responses[0];
    assert_eq!(result.error_code, 0, "{result:?}");
    result.base_offset
}

/// The offsets and values that one fetch gives, from `offset` on.
pub(crate) async fn fetch(
    from: &Connection,
    topic: &str,
    partition: i32,
    offset: i64,
    max_wait_ms: i32,
) -> Result<Vec<(i64, Vec<u8>)>, ClientError> {
    let ask = fetch_request::FetchPartition::default()
        .with_partition(partition)
        .with_fetch_offset(offset)
        .with_partition_max_bytes(4 << 20);
    let topic =
        fetch_request::FetchTopic::default().with_topic(text(topic)).with_partitions(vec![ask]);
    let request = FetchRequest::default()
        .with_topics(vec![topic])
        .with_min_bytes(1)
        .with_max_wait_ms(max_wait_ms);
    let result = from.call_at(FETCH, &request).await?.responses.remove(0).partitions.remove(0);
    assert_eq!(result.error_code, 0, "fetching at {offset}");
    let mut found = Vec::new();
    for batch in Batch::split(&result.records.unwrap()).map(Result::unwrap) {
        batch.verify_checksum().unwrap();
        let records = batch.records(usize::MAX).unwrap();
        found.extend(
            records.iter().map(Result::unwrap).map(|r| (r.offset.get(), r.value.unwrap().to_vec())),
        );
    }
    found.retain(|record| record.0 >= offset);
    Ok(found)
}

pub(crate) async fn commit(
    to: &Connection,
    group: &str,
    topic: &str,
    offset: i64,
) -> Result<(), ClientError> {
    let partition = offset_commit_request::OffsetCommitRequestPartition::default()
        .with_committed_offset(offset);
    let topic = offset_commit_request::OffsetCommitRequestTopic::default()
        .with_name(text(topic))
        .with_partitions(vec![partition]);
    let reply = to
        .call(&OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]))
        .await?;
    assert_eq!(reply.topics[0].partitions[0].error_code, 0);
    Ok(())
}

/// Makes the coordinator ready too.
pub(crate) async fn committed(to: &Connection, group: &str) -> Option<i64> {
    let found =
        to.call_at(3, &FindCoordinatorRequest::default().with_key(text(group))).await.unwrap();
    let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None);
    let reply = to.call_at(OFFSET_FETCH, &request).await.unwrap();
    assert_eq!((found.error_code, reply.error_code), (0, 0));
    reply.topics.first().map(|topic| topic.partitions[0].committed_offset)
}
