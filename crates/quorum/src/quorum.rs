//! Starting, using and stopping this node's part in the quorum.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use klamm_metadata::settings::QuorumSettings;
use klamm_metadata::{Command, DirectoryId, Endpoint, Image, Outcome};
use klamm_protocol::NodeId;
use klamm_protocol::upgrade::Versions;
use openraft::{Config, Raft, SnapshotPolicy};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::admission::{self, Access};
use crate::format::Folder;
use crate::lines::{Failure, Lines};
use crate::network::Network;
use crate::node::Node;
use crate::presence::Standing;
use crate::proposer::{QUEUE_LENGTH, decide_all};
use crate::recovery::{Recovered, recover};
use crate::stored::Peer;
use crate::wire::{LeaderCall, Reply};
use crate::{StartError, Status, SubmitError, UpgradeError, VoterChange, VoterError, blocking};

/// How long a request waits for the leader, while this node is in touch with the quorum.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(20);
/// A leader that has just handed over may still be answering.
const HANDOVER_GRACE: Duration = Duration::from_millis(300);
/// An id that stays in use for this many sessions is not about to be freed.
const ID_SESSIONS: u32 = 5;
/// For entries, heartbeats and a snapshot.
const OFFERED_CONNECTIONS: usize = 3;

pub struct Options {
    /// Made if it is missing. The caller keeps other processes out of it.
    pub dir: PathBuf,
    pub node: NodeId,
    /// The id to give a new cluster, and to demand of an existing one.
    pub cluster_id: Option<String>,
    /// Without it nothing is synced or cached, and a power cut may ruin the directory.
    pub sync: bool,
    pub settings: QuorumSettings,
    /// The controller listener, and where others reach it.
    pub listener: Option<(TcpListener, Endpoint)>,
    pub access: Access,
}

pub struct Quorum {
    node: Arc<Node>,
    tasks: Mutex<Option<Tasks>>,
}

struct Tasks {
    others: JoinSet<()>,
    writer: JoinHandle<()>,
    cache: Option<(oneshot::Sender<()>, JoinHandle<Option<()>>)>,
}

impl Quorum {
    /// Returns once this node is a member, and its image holds all that was committed before.
    pub async fn start(options: Options) -> Result<Self, StartError> {
        let (dir, wanted) = (options.dir.clone(), options.cluster_id.clone());
        let quorum = Self::open(options).await?;
        let check = || match (quorum.node.stored_cluster_id(), &wanted) {
            (owner, Some(wanted)) if !owner.is_empty() && owner != *wanted => {
                Err(StartError::OtherCluster { path: dir.clone(), owner })
            }
            _ => Ok(()),
        };
        let joined = async {
            check()?;
            quorum.join().await?;
            check()
        };
        match joined.await {
            Ok(()) => Ok(quorum),
            Err(error) => {
                quorum.shutdown().await;
                Err(error)
            }
        }
    }

    async fn open(options: Options) -> Result<Self, StartError> {
        let Options { dir, node, cluster_id, sync, settings, listener, access } = options;
        let (door, dialer) = admission::prepare(&settings, access).await?;
        let newest_format = settings.newest_format;
        let folder = Folder { path: dir, durable: sync, newest: newest_format };
        let Recovered { me, log, writer, machine, cache, snapshot_bytes } =
            blocking(move || recover(folder, node)).await?;
        let writer = tokio::spawn(writer.run());
        let (socket, mut endpoint) = listener.unzip();
        let own_contact = settings.contacts.iter().find(|contact| contact.id == Some(node));
        if let Some((endpoint, own)) = endpoint.as_mut().zip(own_contact) {
            (endpoint.host, endpoint.port) = (own.address.host.clone(), own.address.port);
        }
        let can_vote = settings.is_controller && endpoint.is_some();
        let (aspires, version) = (own_contact.is_some(), env!("CARGO_PKG_VERSION").into());
        let peer = Peer { endpoint, can_vote, aspires, version, newest_format };
        let lines = Arc::new(Lines::new(settings.contacts.clone(), dialer, newest_format));
        let config =
            raft_config(&settings, log.only_member(&machine.applied().progress) == Some(me))?;
        let network = Network(Arc::clone(&lines));
        let raft = Raft::new(me, config, network, log.clone(), machine.clone()).await;
        let (jobs, queue) = mpsc::channel(QUEUE_LENGTH);
        let (office, visited, changing_members, presence, whereabouts, misses) = Default::default();
        let node = Arc::new(Node {
            me,
            peer: peer.into(),
            settings,
            wanted_cluster_id: cluster_id.clone(),
            raft: raft.map_err(StartError::raft)?,
            log,
            machine,
            lines,
            jobs,
            office,
            visited,
            changing_members,
            presence,
            whereabouts,
            misses,
        });
        let stored = Some(node.stored_cluster_id()).filter(|id| !id.is_empty());
        *node.lines.cluster.lock() = stored.or(cluster_id).unwrap_or_default();

        let mut others = JoinSet::new();
        others.spawn(Arc::clone(&node).run_proposer(queue));
        others.spawn(Arc::clone(&node).hold_office());
        others.spawn(Arc::clone(&node).take_snapshots(snapshot_bytes));
        match socket {
            Some(socket) => _ = others.spawn(Arc::clone(&node).listen(socket, door)),
            None if node.lines.contacts.is_empty() => {}
            None => (0..OFFERED_CONNECTIONS).for_each(|_| {
                others.spawn(Arc::clone(&node).offer_connections());
            }),
        }
        let (stop_cache, cache_stopped) = oneshot::channel();
        let follow = || tokio::spawn(cache.follow(node.machine.clone(), cache_stopped));
        let cache = sync.then(follow).map(|task| (stop_cache, task));
        Ok(Self { node, tasks: Mutex::new(Some(Tasks { others, writer, cache })) })
    }

    async fn join(&self) -> Result<(), StartError> {
        let node = &self.node;
        let me = node.me;
        let can_win_alone = node.raft.with_raft_state(move |state| {
            !state.server_state.is_leader()
                && state.membership_state.effective().voter_ids().eq([me])
        });
        let can_win_alone = can_win_alone.await.map_err(StartError::raft)?;
        node.find_cluster().await?;
        if can_win_alone {
            node.raft.trigger().elect(false).await.map_err(StartError::raft)?;
        }
        if let Some(tasks) = &mut *self.tasks.lock().await {
            tasks.others.spawn(Arc::clone(node).send_heartbeats());
        }
        let (mut standings, mut refusals) = (node.presence.standing.subscribe(), 0);
        let session = node.settings.session_timeout;
        loop {
            let welcomed = async {
                let version = loop {
                    match *standings.borrow_and_update() {
                        Standing::Member(version) => break version,
                        Standing::TooOld(format) => return Err(StartError::TooOld(format)),
                        Standing::Unknown | Standing::IdInUse => {}
                    }
                    let _ = standings.changed().await;
                };
                self.reach(version).await;
                Ok(())
            };
            if let Ok(outcome) = timeout(session, welcomed).await {
                return outcome;
            }
            if !node.is_running() {
                return Err(StartError::raft("its log cannot be written"));
            }
            refusals += u32::from(*standings.borrow() == Standing::IdInUse);
            if refusals > ID_SESSIONS {
                return Err(StartError::IdInUse(node.me.node));
            }
            tracing::info!("waiting to be let into the quorum, which needs most of its voters up");
            node.find_cluster().await?;
        }
    }

    pub fn directory(&self) -> DirectoryId {
        self.node.me.directory
    }

    /// Takes no lock.
    pub fn image(&self) -> Arc<Image> {
        self.node.machine.image()
    }

    /// [`Image::topics_changed_since`] tells what lies between two images, however many were skipped.
    pub fn watch(&self) -> watch::Receiver<Arc<Image>> {
        self.node.machine.watch()
    }

    /// From now on, this node's heartbeats keep that broker's session alive.
    pub fn vouch_for_broker(&self, epoch: i64) {
        *self.node.presence.broker_epoch.lock() = Some(epoch);
    }

    /// Whether the controller has answered of late.
    pub fn is_in_touch(&self) -> bool {
        self.node.presence.has_lease()
    }

    /// Whether this broker may have been fenced without knowing it.
    pub fn is_in_doubt(&self) -> bool {
        !self.node.presence.has_session()
    }

    /// Waits until the node is no longer in doubt, or is out of touch.
    pub async fn resolve_doubt(&self) {
        while self.is_in_doubt() {
            let beat = self.node.presence.beat.notified();
            if !self.is_in_doubt() || !self.is_in_touch() {
                return;
            }
            beat.await;
        }
    }

    /// It follows [`Self::is_in_touch`] within a heartbeat.
    pub fn watch_touch(&self) -> watch::Receiver<bool> {
        self.node.presence.in_touch.subscribe()
    }

    /// False once the log has failed.
    pub fn is_running(&self) -> bool {
        self.node.is_running()
    }

    /// What this node knows by itself.
    pub fn status(&self) -> Status {
        self.node.status()
    }

    /// What the leader knows.
    pub async fn describe(&self) -> Option<Status> {
        let Reply::Status(status) = self.ask(LeaderCall::Describe).await? else { return None };
        Some(status)
    }

    pub async fn change_voters(&self, change: VoterChange) -> Result<(), VoterError> {
        match self.ask(LeaderCall::ChangeVoters(change)).await {
            Some(Reply::VotersChanged(result)) => result,
            _ => Err(VoterError::Unavailable),
        }
    }

    /// What each node runs. With `finalize`, the cluster first moves to their newest format.
    pub async fn upgrade(&self, finalize: bool) -> Result<Versions, UpgradeError> {
        match self.ask(LeaderCall::Upgrade { finalize }).await {
            Some(Reply::Versions(result)) => result,
            _ => Err(SubmitError::Unavailable.into()),
        }
    }

    /// Returns once the change is committed and in this node's image. If the caller stops waiting,
    /// the command is still carried out whole or not at all.
    pub async fn submit(&self, command: Command) -> Result<Outcome, SubmitError> {
        self.submit_all(vec![command]).await.pop().expect("each command has a result")
    }

    /// Carries out commands in order, with one sync for many. Each succeeds or fails on its own.
    pub async fn submit_all(&self, commands: Vec<Command>) -> Vec<Result<Outcome, SubmitError>> {
        let count = commands.len();
        if count == 0 || self.node.jobs.is_closed() {
            return vec![Err(SubmitError::Stopped); count];
        }
        match self.ask(LeaderCall::Submit(commands)).await {
            Some(Reply::Results(results, _)) if results.len() == count => results,
            _ => vec![Err(SubmitError::Unavailable); count],
        }
    }

    /// Returns once this node's image has all that the controller has decided so far. Nothing is written.
    pub async fn catch_up(&self) -> Result<(), SubmitError> {
        // A cluster that has a name keeps it.
        let image = self.image();
        self.submit(Command::NameCluster(image.cluster_id().into(), image.format())).await.map(drop)
    }

    /// What [`Self::submit_all`] would return now. It changes nothing.
    pub async fn rehearse(&self, commands: Vec<Command>) -> Vec<Result<Outcome, SubmitError>> {
        let image = Image::clone(&self.image());
        blocking(move || decide_all(image, commands).1).await
    }

    /// Boxed, or every request that may come to ask would carry the room for it.
    fn ask(&self, call: LeaderCall) -> BoxFuture<'_, Option<Reply>> {
        Box::pin(self.keep_asking(call))
    }

    /// Repeats the call only while it is sure to have done nothing.
    async fn keep_asking(&self, call: LeaderCall) -> Option<Reply> {
        let node = &self.node;
        let attempts = async {
            loop {
                let leader = node.leader();
                let is_deposed = async {
                    node.leader_changes_from(leader).await;
                    sleep(HANDOVER_GRACE).await;
                };
                tokio::select! {
                    biased;
                    reply = node.ask_leader(call.clone()) => match reply {
                        Err(Failure::NotSent) if node.is_running() => sleep(RETRY_PAUSE).await,
                        reply => return reply.ok(),
                    },
                    () = is_deposed, if leader.is_some() => return None,
                }
            }
        };
        let seen = async {
            let reply = attempts.await?;
            if let Reply::Results(_, version) = reply {
                self.reach(version).await;
            }
            Some(reply)
        };
        let mut touch = self.watch_touch();
        tokio::select! {
            biased;
            reply = timeout(PATIENCE, seen) => reply.ok()?,
            _ = touch.wait_for(|is_in_touch| !is_in_touch) => None,
        }
    }

    async fn reach(&self, version: u64) {
        let _ = self.watch().wait_for(|image| image.version() >= version).await;
    }

    /// Passes the lead on, if it is here. After this, another quorum may start in the same directory.
    pub async fn shutdown(&self) {
        let mut tasks = self.tasks.lock().await;
        let Some(Tasks { mut others, writer, cache }) = tasks.take() else { return };
        self.node.hand_over().await;
        others.shutdown().await;
        self.node.log.stop_waiting_for_space();
        if let Err(error) = self.node.raft.shutdown().await {
            tracing::warn!(%error, "the metadata quorum did not stop cleanly");
        }
        let _ = self.node.log.flush().await;
        writer.abort();
        self.node.machine.stop_snapshots().await;
        if let Some((stop, task)) = cache {
            drop(stop);
            let _ = task.await;
        }
    }
}

fn raft_config(settings: &QuorumSettings, is_alone: bool) -> Result<Arc<Config>, StartError> {
    let election_ms = settings.election_timeout.as_millis() as u64;
    let config = Config {
        heartbeat_interval: election_ms / 5,
        election_timeout_min: election_ms / 2,
        election_timeout_max: election_ms,
        enable_pre_vote: Some(true),
        // A leader sends entries before it has synced them. If it then lost them and went on in the
        // same term, two entries would have one id.
        enable_leader_restore: Some(is_alone && settings.listener.is_none()),
        backoff: "10ms 20ms ...200ms".into(),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        purge_batch_size: 1,
        ..Config::default()
    };
    Ok(Arc::new(config.validate().map_err(StartError::raft)?))
}
