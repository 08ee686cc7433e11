//! What transactions promise about the disk.

use klamm_engine::Transactor;
use klamm_metadata::{Command, Layout, NewTopic, TRANSACTIONS_TOPIC, TopicName};
use klamm_protocol::TopicId;
use klamm_protocol::batch::Verdict;

use crate::node::Node;

/// Commits a transaction in `orders`, which has the node's durability, and in `other`. Returns the
/// topics whose own files were synced by the time the next transaction could begin.
async fn synced_topics(node_durability: &str, other_durability: &str) -> Vec<&'static str> {
    let node = Node::new(&[&format!("klamm.durability={node_durability}")]).await;
    let (engine, namespace) = (&node.engine, &node.namespace);
    let other = NewTopic {
        id: TopicId::random(),
        name: TopicName::new(namespace, "other").unwrap(),
        layout: Layout::Spread { partitions: 1, replication_factor: 1 },
        overrides: [("klamm.durability".to_owned(), other_durability.to_owned())].into(),
    };
    node.administer(Command::CreateTopic(other)).await;

    let caller = engine.init_transactions(namespace, "id", 60_000, None).await.unwrap();
    let both = ["orders", "other"].map(|topic| (topic.into(), [0].into())).into();
    engine.add_to_transaction(namespace, "id", caller, &both).await.unwrap();
    let transactor = Transactor { namespace, id: "id", is_implicit: false };
    engine.end_transaction(transactor, caller, Verdict::Commit).await.unwrap();
    engine.add_to_transaction(namespace, "id", caller, &both).await.unwrap();

    let synced = format!("{:?}", node.mood.synced.lock());
    let id = |name| engine.image().topic(namespace, name).unwrap().id.to_string();
    let topics = ["orders", "other", TRANSACTIONS_TOPIC].into_iter();
    topics.filter(|name| synced.contains(&id(name))).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_topic_that_syncs_makes_the_whole_transaction_sync() {
    assert!(synced_topics("sync", "os").await.contains(&"other"));
    let synced = synced_topics("os", "sync").await;
    assert!(synced.contains(&"orders") && synced.contains(&TRANSACTIONS_TOPIC), "{synced:?}");
    assert_eq!(synced_topics("os", "os").await, [""; 0]);
}
