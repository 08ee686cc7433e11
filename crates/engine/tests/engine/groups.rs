//! What the coordinator's shell promises about the disk.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use klamm_coordinator::{Caller, Committed, Committer, GroupError};
use klamm_engine::{OffsetToCommit, TopicKey};
use klamm_metadata::{Command, OFFSETS_TOPIC};

use crate::node::Node;

const OUTSIDER: Caller = Caller { member: "", instance: None, generation: -1 };

impl Node {
    async fn commit(&self, group: &str, offset: i64) -> Result<(), GroupError> {
        self.commit_until(group, offset, None).await
    }

    async fn commit_until(
        &self,
        group: &str,
        offset: i64,
        expires_at_ms: Option<i64>,
    ) -> Result<(), GroupError> {
        let committed_at_ms = klamm_engine::now_ms();
        let committed = Committed {
            offset,
            leader_epoch: None,
            metadata: None,
            committed_at_ms,
            expires_at_ms,
        };
        let offsets = vec![OffsetToCommit {
            topic: TopicKey::Name("orders".into()),
            partition: 0,
            committed,
        }];
        self.engine
            .commit_offsets(
                &self.namespace,
                group,
                Committer { caller: OUTSIDER, transaction: None, knows_epochs: true },
                offsets,
            )
            .await
            .remove(0)
    }

    async fn offset(&self, group: &str) -> Result<Option<i64>, GroupError> {
        self.engine
            .read_offsets(&self.namespace, group, None, |all| {
                all.get("orders", 0).map(|found| found.offset)
            })
            .await
    }

    fn logged_records(&self) -> i64 {
        let topic = self.engine.topic_named(&self.namespace, OFFSETS_TOPIC).unwrap();
        topic.partition(0).unwrap().bounds().unwrap().end.get()
    }
}

async fn wait_until(mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the condition never held");
}

#[tokio::test]
async fn while_a_sync_stalls_heartbeats_go_on_and_commits_gather_unseen() {
    let node = Node::new(&[]).await;
    node.commit("billing", 1).await.unwrap();
    let stall = node.mood.stall();
    let syncs = node.mood.syncs.load(SeqCst);
    let mut first = pin!(node.commit("billing", 2));
    assert!(first.as_mut().now_or_never().is_none());
    wait_until(async || node.mood.syncs.load(SeqCst) > syncs).await;

    let groups: Vec<_> = (0..20).map(|n| n.to_string()).collect();
    let mut others = pin!(join_all(groups.iter().map(|group| node.commit(group, 7))));
    let mut read = pin!(node.offset("billing"));
    assert!(
        others.as_mut().now_or_never().is_none()
            && read.as_mut().now_or_never().is_none()
            && first.as_mut().now_or_never().is_none()
    );
    assert_eq!(
        node.engine.heartbeat(&node.namespace, "billing", OUTSIDER).await,
        Err(GroupError::UnknownMember)
    );

    drop(stall);
    assert_eq!((first.await, read.await, others.await), (Ok(()), Ok(Some(2)), vec![Ok(()); 20]));
    assert_eq!(node.mood.syncs.load(SeqCst) - syncs, 2);
    node.engine.shutdown().await;
}

#[tokio::test]
async fn a_commit_that_could_not_be_written_is_forgotten() {
    let node = Node::new(&[]).await;
    node.commit("billing", 1).await.unwrap();

    node.mood.refuses_writes.store(true, SeqCst);
    assert_eq!(node.commit("billing", 2).await, Err(GroupError::Unavailable));
    node.mood.refuses_writes.store(false, SeqCst);

    wait_until(async || node.offset("billing").await.is_ok()).await;
    assert_eq!(node.offset("billing").await, Ok(Some(1)));
    assert_eq!(node.commit("billing", 3).await, Ok(()));
    node.engine.shutdown().await;
}

#[tokio::test]
async fn offsets_go_with_a_topic_that_was_deleted_while_they_were_not_loaded() {
    let node = Node::new(&[]).await;
    node.commit("billing", 1).await.unwrap();
    let node = node.restart(&[]).await;
    assert_eq!(node.engine.committed_offsets().await.len(), 1);
    let node = node.restart(&[]).await;

    let orders = node.engine.image().topic(&node.namespace, "orders").unwrap().id;
    node.administer(Command::DeleteTopic(orders)).await;
    node.create_orders().await;
    let node = node.restart(&[]).await;

    assert_eq!(node.offset("billing").await, Ok(None));
    node.engine.shutdown().await;
}

#[tokio::test]
async fn offsets_expire_though_nobody_asks_for_them_after_a_restart() {
    let node = Node::new(&[]).await;
    node.commit_until("billing", 1, Some(0)).await.unwrap();
    let node = node.restart(&["offsets.retention.check.interval.ms=10"]).await;
    wait_until(async || node.logged_records() == 2).await;
    assert_eq!(node.offset("billing").await, Ok(None));
    node.engine.shutdown().await;
}

#[tokio::test]
async fn deleting_a_group_makes_room_for_another() {
    let node = Node::new(&["klamm.groups.max.bytes=1"]).await;
    node.commit("first", 1).await.unwrap();
    assert_eq!(node.commit("second", 1).await, Err(GroupError::CommitTooLarge));
    assert_eq!(node.commit("first", 2).await, Ok(()));
    node.engine.delete_group(&node.namespace, "first").await.unwrap();
    assert_eq!(node.commit("second", 1).await, Ok(()));
    node.engine.shutdown().await;
}

#[tokio::test]
async fn offsets_outlive_the_compaction_of_their_log() {
    let settings = ["offsets.topic.segment.bytes=1048576", "log.cleaner.backoff.ms=10"];
    let node = Node::new(&settings).await;
    let groups: Vec<_> = (0..100).map(|n| format!("{n:1000}")).collect();
    node.commit("quiet", 5).await.unwrap();
    for offset in 0..40 {
        assert_eq!(
            join_all(groups.iter().map(|group| node.commit(group, offset))).await,
            vec![Ok(()); 100]
        );
    }
    // Compaction waits for a checkpoint, which a restart brings.
    let node = node.restart(&settings).await;
    let log =
        node.engine.topic_named(&node.namespace, OFFSETS_TOPIC).unwrap().partition(0).unwrap();
    wait_until(async || log.bounds().unwrap().bytes < 2 << 20).await;

    assert_eq!(
        (node.offset("quiet").await, node.offset(&groups[7]).await),
        (Ok(Some(5)), Ok(Some(39)))
    );
    node.engine.shutdown().await;
}
