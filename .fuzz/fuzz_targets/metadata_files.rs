//! The metadata log and snapshot: damage stops the start with an error, or loses no topic.

#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use klamm_metadata::{Command, Layout, Namespace, NewTopic, Overrides, TopicName};
use klamm_protocol::{NodeId, TopicId};
use klamm_quorum::{Options, Quorum, StartError};
use tokio::runtime::{Builder, Runtime};

const NAMES: [&str; 2] = ["log", "snapshot"];

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

async fn start(dir: &Path) -> Result<Quorum, StartError> {
    let (dir, node, (settings, access)) = (dir.into(), NodeId::ZERO, Default::default());
    let options =
        Options { dir, node, cluster_id: None, sync: false, settings, listener: None, access };
    Quorum::start(options).await
}

fn create(name: &str, partitions: i32) -> Command {
    Command::CreateTopic(NewTopic {
        id: TopicId::random(),
        name: TopicName::new(&Namespace::public_default(), name).unwrap(),
        layout: Layout::Spread { partitions, replication_factor: 1 },
        overrides: Overrides::new(),
    })
}

/// One topic in the snapshot and one in the log. A wide one, deleted again, calls for the snapshot.
static FILES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    RUNTIME.block_on(async {
        let quorum = start(dir.path()).await.unwrap();
        let broker = Command::RegisterBroker(Default::default());
        quorum.submit_all(vec![broker, create("early", 2)]).await;
        while !dir.path().join("snapshot").exists() {
            let wide = create("wide", 100);
            let Command::CreateTopic(NewTopic { id, .. }) = wide else { unreachable!() };
            quorum.submit_all(vec![wide, Command::DeleteTopic(id)]).await;
        }
        quorum.submit(create("late", 2)).await.unwrap();
        quorum.shutdown().await;
    });
    NAMES.map(|name| fs::read(dir.path().join(name)).unwrap())
});

libfuzzer_sys::fuzz_target!(|edits: Vec<(bool, u16, Option<u8>)>| {
    let (dir, mut files) = (tempfile::tempdir().unwrap(), FILES.clone());
    let mut spares_mark = true;
    for (is_snapshot, place, byte) in edits {
        let bytes = &mut files[usize::from(is_snapshot)];
        let at = usize::from(place) % 4096 % (bytes.len() + 1);
        spares_mark &= is_snapshot || !(512..1024).contains(&at);
        match byte {
            Some(byte) if at < bytes.len() => bytes[at] = byte,
            Some(byte) => bytes.push(byte),
            None => bytes.truncate(at),
        }
    }
    for (name, bytes) in NAMES.iter().zip(files) {
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    RUNTIME.block_on(async {
        let Ok(quorum) = start(dir.path()).await else { return };
        // Without the mark, damage to the last entries looks like a torn write.
        assert!(!spares_mark || quorum.image().topics().len() == 2);
        quorum.shutdown().await;
    });
});
