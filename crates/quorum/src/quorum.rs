//! Starting, using and stopping this node's part in the quorum.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use klamm_metadata::{Command, Image, Outcome};
use klamm_protocol::{NodeId, TopicId};
use openraft::{BasicNode, Config, Raft, ServerState, SnapshotPolicy};
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use crate::cache::Cache;
use crate::format::Folder;
use crate::log_file::{self, LogFile};
use crate::log_store::LogStore;
use crate::network::NoPeers;
use crate::proposer::{Proposer, QUEUE_LENGTH, Request, decide_all};
use crate::snapshot::{self, Snapshot};
use crate::state_machine::{Applied, StateMachine};
use crate::stored::{Progress, Records, Types};
use crate::{StartError, SubmitError, blocking};

#[derive(Clone, Debug)]
pub struct Options {
    /// Made if it is missing. The caller keeps other processes out of it.
    pub dir: PathBuf,
    pub node: NodeId,
    /// The id to give a new cluster, and to demand of an existing one.
    pub cluster_id: Option<String>,
    /// Without it nothing is synced or cached, and a power cut may ruin the directory.
    pub sync: bool,
}

pub struct Quorum {
    machine: StateMachine,
    requests: mpsc::Sender<Request>,
    task: Mutex<Option<JoinHandle<()>>>,
    is_new: bool,
}

impl Quorum {
    /// Returns once this node leads, and the image holds everything that was ever committed.
    pub async fn start(options: Options) -> Result<Self, StartError> {
        let Options { dir, node, cluster_id, sync } = options;
        let folder = Folder { path: dir.clone(), durable: sync };
        let Recovered { log, machine, cache, log_bytes, snapshot_bytes } =
            blocking(move || recover(folder, node)).await?;
        let raft = lead(node, &log, &machine).await?;
        let proposer = Proposer { raft, log, machine: machine.clone(), log_bytes, snapshot_bytes };

        let (requests, queue) = mpsc::channel(QUEUE_LENGTH);
        let (stop_cache, cache_stopped) = oneshot::channel();
        let caching = sync.then(|| tokio::spawn(cache.follow(machine.clone(), cache_stopped)));
        let task = tokio::spawn(async move {
            proposer.run(queue).await;
            drop(stop_cache);
            if let Some(caching) = caching {
                let _ = caching.await;
            }
        });
        let is_new = machine.image().cluster_id().is_empty();
        let quorum = Self { machine, requests, task: Mutex::new(Some(task)), is_new };
        match quorum.name_cluster(dir, cluster_id).await {
            Ok(()) => Ok(quorum),
            Err(error) => {
                quorum.shutdown().await;
                Err(error)
            }
        }
    }

    async fn name_cluster(&self, path: PathBuf, wanted: Option<String>) -> Result<(), StartError> {
        if self.is_new {
            // Kafka spells a cluster id as it does a topic id.
            let id = wanted.unwrap_or_else(|| TopicId::random().to_string());
            return self.submit(Command::NameCluster(id)).await.map(drop).map_err(StartError::raft);
        }
        let owner = self.image().cluster_id().to_owned();
        if wanted.is_some_and(|wanted| wanted != owner) {
            return Err(StartError::OtherCluster { path, owner });
        }
        Ok(())
    }

    /// Whether this start founded the cluster.
    pub fn is_new(&self) -> bool {
        self.is_new
    }

    /// Takes no lock.
    pub fn image(&self) -> Arc<Image> {
        self.machine.image()
    }

    /// [`Image::topics_changed_since`] tells what lies between two images, however many were skipped.
    pub fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.machine.watch()
    }

    /// Returns once the change is committed and in the image. If the caller stops waiting, the
    /// command is still carried out whole or not at all.
    pub async fn submit(&self, command: Command) -> Result<Outcome, SubmitError> {
        self.submit_all(vec![command]).await.pop().expect("each command has a result")
    }

    /// Carries out commands in order, with one sync for many. Each succeeds or fails on its own.
    pub async fn submit_all(&self, commands: Vec<Command>) -> Vec<Result<Outcome, SubmitError>> {
        let count = commands.len();
        let (reply, results) = oneshot::channel();
        // If the proposer has stopped, `reply` is dropped.
        drop(self.requests.send(Request::Submit(commands, reply)).await);
        results.await.unwrap_or_else(|_| vec![Err(SubmitError::Stopped); count])
    }

    /// What [`Self::submit_all`] would return now. It changes nothing.
    pub async fn rehearse(&self, commands: Vec<Command>) -> Vec<Result<Outcome, SubmitError>> {
        let image = Image::clone(&self.image());
        blocking(move || decide_all(image, commands).1).await
    }

    /// Finishes what was submitted. After this, another quorum may start in the same directory.
    pub async fn shutdown(&self) {
        let mut task = self.task.lock().await;
        if let Some(task) = task.take() {
            drop(self.requests.send(Request::Stop).await);
            if let Err(error) = task.await {
                tracing::error!(%error, "the metadata quorum failed");
            }
        }
    }
}

struct Recovered {
    log: LogStore,
    machine: StateMachine,
    cache: Cache,
    log_bytes: usize,
    snapshot_bytes: usize,
}

fn recover(folder: Folder, node: NodeId) -> Result<Recovered, StartError> {
    let missing = |name| StartError::Missing { path: folder.path.join(name) };
    let snapshot = Snapshot::read(&folder)?;
    let (file, changes) = match folder.read(log_file::NAME)? {
        Some(bytes) => LogFile::recover(&folder, &bytes)?,
        None if snapshot.is_some() => return Err(missing(log_file::NAME)),
        None => (LogFile::create(&folder, node).map_err(StartError::io(&folder.path))?, Vec::new()),
    };
    let (owner, log_bytes) = (file.owner(), file.used_bytes());
    if owner.node != node {
        return Err(StartError::OtherNode { path: folder.path, owner: owner.node });
    }
    let log = LogStore::new(file, changes);
    let fits_log = |progress: &Progress| progress.last.is_some_and(|last| log.reaches(last));
    match &snapshot {
        None if log.purged().is_some() => return Err(missing(snapshot::NAME)),
        Some(snapshot) if !fits_log(&snapshot.progress) => {
            let what = "the log does not go on from this snapshot";
            return Err(StartError::damaged(&folder.path.join(snapshot::NAME), 0, what));
        }
        _ => {}
    }

    let mut cache = Cache::new(&folder.path, owner);
    let snapshot_index = snapshot.as_ref().and_then(|snapshot| snapshot.progress.index());
    let cached = cache.load(|progress| fits_log(progress) && progress.index() >= snapshot_index);
    let applied = match (cached, &snapshot) {
        (Some(applied), _) => applied,
        (None, Some(snapshot)) => snapshot.decode(&folder)?,
        (None, None) => Applied::default(),
    };
    let snapshot_bytes = snapshot.map_or(0, |snapshot| snapshot.size_bytes());
    Ok(Recovered {
        log,
        machine: StateMachine::new(folder, applied),
        cache,
        log_bytes,
        snapshot_bytes,
    })
}

/// Starts Raft and makes this node its leader, without waiting for any timer.
async fn lead(
    node: NodeId,
    log: &LogStore,
    machine: &StateMachine,
) -> Result<Raft<Types, StateMachine>, StartError> {
    let id = node.get().cast_unsigned().into();
    let config = Config {
        // A lone voter has nobody to time out, and an idle node must not wake.
        enable_tick: false,
        enable_leader_restore: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(StartError::raft)?);
    let (is_empty, was_leader) =
        (log.last().is_none(), log.vote().is_some_and(|vote| vote.elected(id)));
    let raft = Raft::new(id, config, NoPeers, log.clone(), machine.clone())
        .await
        .map_err(StartError::raft)?;
    if is_empty {
        raft.initialize(BTreeMap::from([(id, BasicNode::default())]))
            .await
            .map_err(StartError::raft)?;
    } else if !was_leader {
        raft.trigger().elect(false).await.map_err(StartError::raft)?;
    }
    raft.wait(None).state(ServerState::Leader, "start").await.map_err(StartError::raft)?;
    if !is_empty {
        // Once a new entry is applied, so is every one before it.
        raft.client_write(Records::default()).await.map_err(StartError::raft)?;
    }
    Ok(raft)
}
