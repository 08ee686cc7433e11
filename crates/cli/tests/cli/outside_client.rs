//! A client that shares no code with Klamm, against the broker that the library starts.

use std::collections::BTreeMap;

use klamm::Broker;
use rskafka::client::ClientBuilder;
use rskafka::client::partition::{Compression, OffsetAt, PartitionClient, UnknownTopicHandling};
use rskafka::record::Record;

async fn partition(broker: &Broker, create: bool) -> PartitionClient {
    let client = ClientBuilder::new(vec![broker.bootstrap_server().into()]).build().await.unwrap();
    if create {
        client.controller_client().unwrap().create_topic("orders", 2, 1, 5_000).await.unwrap();
    }
    client.partition_client("orders", 1, UnknownTopicHandling::Error).await.unwrap()
}

fn record(value: &str) -> Record {
    Record {
        key: Some(b"key".to_vec()),
        value: Some(value.into()),
        headers: BTreeMap::from([("origin".into(), b"test".to_vec())]),
        timestamp: chrono::DateTime::from_timestamp_millis(1_700_000_000_000).unwrap(),
    }
}

#[tokio::test]
async fn records_come_back_from_an_ephemeral_broker_which_then_leaves_nothing() {
    let broker = Broker::ephemeral().unwrap();
    let orders = partition(&broker, true).await;
    assert_eq!(
        orders.produce(vec![record("a"), record("b")], Compression::Snappy).await.unwrap(),
        [0, 1]
    );
    assert_eq!(orders.produce(vec![record("c")], Compression::NoCompression).await.unwrap(), [2]);

    let (fetched, high_watermark) = orders.fetch_records(1, 1..1_000_000, 1_000).await.unwrap();
    let fetched: Vec<_> = fetched.into_iter().map(|found| (found.offset, found.record)).collect();
    assert_eq!((fetched, high_watermark), (vec![(1, record("b")), (2, record("c"))], 3));

    let (folder, address) = (broker.data_dir().to_owned(), broker.http_address().unwrap());
    drop(broker);
    assert!(!folder.exists() && std::net::TcpStream::connect(address).is_err());
}

#[tokio::test]
async fn a_program_can_start_a_broker_again_on_the_same_folder() {
    let folder = tempfile::tempdir().unwrap();
    let builder = Broker::builder()
        .set("log.dirs", folder.path().display())
        .set("listeners", "PLAINTEXT://127.0.0.1:0")
        .set("klamm.http.listener", "");
    let first = builder.clone().start().unwrap();
    let orders = partition(&first, true).await;
    orders.produce(vec![record("a"), record("b")], Compression::NoCompression).await.unwrap();
    orders.delete_records(1, 5_000).await.unwrap();
    first.shutdown().unwrap();

    let second = builder.start().unwrap();
    let orders = partition(&second, false).await;
    assert_eq!(orders.get_offset(OffsetAt::Earliest).await.unwrap(), 1);
    assert_eq!(orders.fetch_records(1, 1..1_000, 1_000).await.unwrap().0[0].record, record("b"));
}
