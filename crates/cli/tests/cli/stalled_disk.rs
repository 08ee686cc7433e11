//! One connection's wait for the disk stalls no other.

use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use bytes::Bytes;
use klamm_broker::Listeners;
use klamm_engine::{Engine, Options};
use klamm_metadata::NodeSettings;
use klamm_metadata::settings::Sources;
use klamm_protocol::Compression;
use klamm_protocol::batch::BatchBuilder;
use klamm_protocol::messages::{HeartbeatRequest, MetadataRequest};
use klamm_storage::disk::{Disk, DiskFile, OpenMode, OsDisk, OsDiskOptions};

use crate::calls::*;

/// Holds up every sync, and every read and write of partition 1, while it is shut.
#[derive(Default)]
struct Gate {
    /// Whether it is shut, and how many calls are waiting.
    state: Mutex<(bool, usize)>,
    opened: Condvar,
}

impl Gate {
    fn pass(&self) {
        let mut state = self.state.lock().unwrap();
        state.1 += 1;
        self.opened.wait_while(state, |state| state.0).unwrap().1 -= 1;
    }

    fn set_shut(&self, shut: bool) {
        self.state.lock().unwrap().0 = shut;
        self.opened.notify_all();
    }

    async fn until_waiting(&self, calls: usize) {
        while self.state.lock().unwrap().1 < calls {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

struct GatedDisk(OsDisk, Arc<Gate>);

struct GatedFile {
    file: Arc<dyn DiskFile>,
    gate: Arc<Gate>,
    is_cold: bool,
}

impl Disk for GatedDisk {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Arc<dyn DiskFile>> {
        let is_cold = path.file_name().unwrap().to_str().unwrap().starts_with("1-");
        Ok(Arc::new(GatedFile {
            file: self.0.open(path, mode)?,
            gate: Arc::clone(&self.1),
            is_cold,
        }))
    }
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.0.create_dir(path)
    }
    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.0.list(dir)
    }
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }
    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }
    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.0.remove_dir_all(path)
    }
    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.0.sync_dir(path)
    }
    fn sync_everything(&self) -> Option<io::Result<()>> {
        None
    }
    fn free_bytes(&self) -> io::Result<u64> {
        self.0.free_bytes()
    }
}

impl DiskFile for GatedFile {
    fn read_exact_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        self.is_cold.then(|| self.gate.pass());
        self.file.read_exact_at(buffer, at)
    }
    fn write_all_at(&self, parts: &mut [IoSlice<'_>], at: u64) -> io::Result<()> {
        self.is_cold.then(|| self.gate.pass());
        self.file.write_all_at(parts, at)
    }
    fn sync(&self) -> io::Result<()> {
        self.gate.pass();
        self.file.sync()
    }
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }
    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }
    fn allocate(&self, size: u64) -> io::Result<()> {
        self.file.allocate(size)
    }
}

fn batch(value: &str) -> Bytes {
    let mut builder = BatchBuilder::default();
    builder.push(0, None, Some(value.as_bytes()), &[]);
    builder.build(Compression::None, None)
}

async fn produce(address: String, topic: &str, partition: i32, value: &str) -> i64 {
    let request = produce_request(topic, partition, batch(value));
    base_offset(&connect(&address).await.call_at(9, &request).await.unwrap())
}

/// With one worker, so that any wait for the disk outside the pool would stop everything.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn stalled_syncs_reads_and_writes_hold_up_only_those_who_need_them() {
    let (folder, gate) = (tempfile::tempdir().unwrap(), Arc::new(Gate::default()));
    let mut sources = Sources::default();
    sources.set("log.dirs", folder.path().to_str().unwrap(), "the test");
    sources.set("listeners", "PLAINTEXT://127.0.0.1:0", "the test");
    let (settings, _) = NodeSettings::load(&sources).unwrap();
    let listeners = Listeners::bind(&settings).await.unwrap();
    let endpoints = listeners.endpoints();
    let address = format!("127.0.0.1:{}", endpoints[0].port);
    let disk =
        GatedDisk(OsDisk::new(folder.path(), OsDiskOptions::default()).unwrap(), Arc::clone(&gate));
    let meters = Arc::new(metrics::NoopRecorder);
    let options = Options {
        settings,
        endpoints,
        controller: None,
        meters,
        sync: true,
        disk: Some(Arc::new(disk)),
    };
    let engine = Engine::start(options).await.unwrap();
    let broker = listeners.serve(Arc::clone(&engine));
    let bystander = connect(&address).await;
    create_topic(&bystander, "synced", 2, &[]).await;
    create_topic(&bystander, "unsynced", 2, &[("klamm.durability", "os")]).await;
    committed(&bystander, "billing").await;
    produce(address.clone(), "synced", 1, "cold").await;

    gate.set_shut(true);
    let syncing = tokio::spawn(produce(address.clone(), "synced", 0, "waits for its sync"));
    let writing = tokio::spawn(produce(address.clone(), "unsynced", 1, "waits for its write"));
    let mut readers = Vec::new();
    for _ in 0..30 {
        let from = connect(&address).await;
        readers
            .push(tokio::spawn(async move { fetch(&from, "synced", 1, 0, 1_000).await.unwrap() }));
    }
    gate.until_waiting(32).await;

    assert_eq!(
        bystander.call(&MetadataRequest::default().with_topics(None)).await.unwrap().topics.len(),
        3
    );
    let beat =
        HeartbeatRequest::default().with_group_id(klamm_protocol::StrBytes::from("billing").into());
    assert_eq!(
        bystander.call(&beat).await.unwrap().error_code,
        klamm_protocol::ErrorCode::UnknownMemberId.code()
    );
    assert_eq!(produce(address.clone(), "unsynced", 0, "passes").await, 0);
    assert_eq!(
        fetch(&bystander, "unsynced", 0, 0, 1_000).await.unwrap(),
        [(0, b"passes".to_vec())]
    );
    assert_eq!(fetch(&bystander, "synced", 0, 0, 50).await.unwrap(), [], "shown before its sync");
    assert!(!syncing.is_finished(), "acknowledged before its sync");

    gate.set_shut(false);
    assert_eq!((syncing.await.unwrap(), writing.await.unwrap()), (0, 0));
    for reader in readers {
        assert_eq!(reader.await.unwrap(), [(0, b"cold".to_vec())]);
    }
    broker.shutdown().await;
    assert!(engine.shutdown().await);
}
