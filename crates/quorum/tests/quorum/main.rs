//! The quorum over real files.

mod cache;
mod damage;
mod members;
mod upgrades;

use std::fs;
use std::path::{Path, PathBuf};

use klamm_metadata::*;
use klamm_protocol::{NodeId, TopicId};
use klamm_quorum::{Options, Quorum, SubmitError};

struct Disk(tempfile::TempDir);

impl Disk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn options(&self) -> Options {
        Options {
            dir: self.file(""),
            node: NodeId::new(1).unwrap(),
            cluster_id: None,
            sync: true,
            settings: Default::default(),
            listener: None,
            access: Default::default(),
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join("metadata").join(name)
    }

    async fn start(&self) -> Quorum {
        let quorum = Quorum::start(self.options()).await.unwrap();
        let id = self.options().node;
        let (image, directory) = (quorum.image(), quorum.directory());
        let (after, process) = (image.broker(id).map(|it| it.epoch), image.version());
        let new = Registration { id, directory, after, process, ..Default::default() };
        quorum.submit(Command::RegisterBroker(new)).await.unwrap();
        quorum
    }

    /// Starts, creates the topics, stops, and returns the names of all topics.
    async fn live(&self, new_topics: &[&str]) -> Vec<String> {
        let quorum = self.start().await;
        for name in new_topics {
            quorum.submit(create(name, 1)).await.unwrap();
        }
        quorum.shutdown().await;
        names(&quorum)
    }

    /// Writes enough for a snapshot to replace the log, and leaves one topic.
    async fn live_long(&self, topic: &str) {
        let quorum = self.start().await;
        quorum.submit(create(topic, 60_000)).await.unwrap();
        while fs::metadata(self.file("log")).unwrap().len() > 300_000 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        quorum.shutdown().await;
    }

    async fn refusal(&self) -> String {
        Quorum::start(self.options()).await.err().expect("the start should fail").to_string()
    }
}

fn create(name: &str, partitions: i32) -> Command {
    Command::CreateTopic(NewTopic {
        id: TopicId::random(),
        name: TopicName::new(&Namespace::public_default(), name).unwrap(),
        layout: Layout::Spread { partitions, replication_factor: 1 },
        overrides: Overrides::new(),
    })
}

fn names(quorum: &Quorum) -> Vec<String> {
    quorum
        .image()
        .topics_in(&Namespace::public_default())
        .map(|topic| topic.name.to_string())
        .collect()
}

fn copy_tree(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

#[tokio::test]
async fn a_restart_keeps_the_cluster_and_raises_the_leader_epoch() {
    let disk = Disk::new();
    let first = disk.start().await;
    first.submit(create("orders", 3)).await.unwrap();
    first.shutdown().await;
    assert_eq!(first.submit(Command::AllocateProducerIds).await, Err(SubmitError::Stopped));

    let second = disk.start().await;
    let (before, after) = (first.image(), second.image());
    assert_eq!((after.cluster_id(), after.cluster_id().len()), (before.cluster_id(), 22));
    assert!(after.topics().eq(before.topics()));
    assert_eq!(after.leader_epoch(after.topics().next().unwrap().partition(2).unwrap()).get(), 1);
}

#[tokio::test]
async fn commands_that_race_are_decided_one_after_the_other() {
    let disk = Disk::new();
    let quorum = disk.start().await;
    let mut changes = quorum.watch();

    let results =
        futures_util::future::join_all((0..20).map(|_| quorum.submit(create("t", 1)))).await;

    let exists = |result: &&_| matches!(result, Err(SubmitError::Refused(Refusal::TopicExists(_))));
    assert_eq!(results.iter().filter(exists).count(), 19);
    assert!(changes.has_changed().unwrap());
    assert_eq!(changes.borrow_and_update().topics().len(), 1);
}

#[tokio::test]
async fn a_snapshot_stands_in_for_the_log_that_it_covers() {
    let disk = Disk::new();
    disk.live_long("wide").await;
    disk.live(&["later"]).await;
    fs::remove_dir_all(disk.file("cache")).unwrap();
    assert_eq!(disk.live(&[]).await, ["later", "wide"]);
}

#[tokio::test]
async fn a_directory_serves_only_its_own_node_and_cluster() {
    let disk = Disk::new();
    let named = |id: &str| Options { cluster_id: Some(id.into()), ..disk.options() };
    Quorum::start(named("blue")).await.unwrap().shutdown().await;

    let error = Quorum::start(named("green")).await.err().unwrap().to_string();
    assert!(error.contains("set klamm.cluster.id=blue"), "{error}");
    let error =
        Quorum::start(Options { node: NodeId::ZERO, ..disk.options() }).await.err().unwrap();
    assert!(error.to_string().contains("set node.id=1"), "{error}");
    assert_eq!(Quorum::start(named("blue")).await.unwrap().image().cluster_id(), "blue");
}
