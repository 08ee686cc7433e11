//! Puts a node's parts together, and takes them apart.

use std::collections::HashMap;
use std::sync::Arc;

use klamm_coordinator::transactions::Transactions;
use klamm_metadata::settings::LiveSettings;
use klamm_metadata::{BrokerOverrides, Endpoint, Image, NodeSettings};
use klamm_protocol::NodeId;
use klamm_quorum::Quorum;
use klamm_security::Audit;
use klamm_storage::disk::{Disk, OsDisk, OsDiskOptions};
use klamm_storage::{Store, StoreOptions};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use crate::background::Background;
use crate::backups::CommitGate;
use crate::cluster::identity::Identity;
use crate::cluster::peers::Peers;
use crate::cluster::registration::register;
use crate::cluster::{Membership, ReplicationCounts};
use crate::connections::Connections;
use crate::coordinators::Shards;
use crate::crew::Crew;
use crate::data_dir::DataDir;
use crate::fetch::{ConversionMemory, Sessions};
use crate::groups::Groups;
use crate::lag::LagCache;
use crate::links::Boards;
use crate::overview::Browsers;
use crate::producer_ids::ProducerIds;
use crate::quotas::{DiskQuotas, Rates};
use crate::schemas::Registries;
use crate::subscriptions::Subscriptions;
use crate::topics::Topics;
use crate::transactions::{RecentMarkers, Stamp};
use crate::{Clients, DiskPool, StartError, now_ms};

/// Where a node's metrics are registered. Each node has its own, so several can share a process.
pub type Meters = Arc<dyn metrics::Recorder + Send + Sync>;

pub struct Options {
    pub settings: NodeSettings,
    /// The addresses that clients are sent to.
    pub endpoints: Vec<Endpoint>,
    /// The controller listener, and where the quorum reaches it.
    pub controller: Option<(tokio::net::TcpListener, Endpoint)>,
    pub meters: Meters,
    /// Without syncs, a power cut may ruin the data directory.
    pub sync: bool,
    /// Takes the place of the real disk under the logs.
    pub disk: Option<Arc<dyn Disk>>,
}

pub struct Engine {
    pub(crate) settings: Arc<NodeSettings>,
    /// With what they were resolved from.
    live: Mutex<Option<(Arc<BrokerOverrides>, LiveSettings)>>,
    pub(crate) quorum: Arc<Quorum>,
    pub(crate) membership: Arc<Membership>,
    pub(crate) peers: Peers,
    pub(crate) identity: Identity,
    pub(crate) store: Arc<Store>,
    pub(crate) topics: Topics,
    pub(crate) pool: DiskPool,
    pub(crate) crew: Crew,
    pub(crate) sessions: Sessions,
    pub(crate) conversion_memory: ConversionMemory,
    clients: Clients,
    pub(crate) connections: Connections,
    pub(crate) audit: Arc<Audit>,
    pub(crate) rates: Arc<Rates>,
    pub(crate) disk_quotas: DiskQuotas,
    pub(crate) producer_ids: ProducerIds,
    pub(crate) groups: Shards<Groups>,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) lag_cache: LagCache,
    pub(crate) browsers: Browsers,
    pub(crate) link_boards: Boards,
    pub(crate) registries: Registries,
    pub(crate) commit_gate: CommitGate,
    pub(crate) recent_markers: RecentMarkers,
    /// The newest that each other broker has given out.
    pub(crate) peer_stamps: Mutex<HashMap<NodeId, Stamp>>,
    pub(crate) transactions: Shards<Transactions>,
    pub(crate) background: Background,
    pub(crate) meters: Meters,
    pub(crate) started: std::time::Instant,
    data_dir: DataDir,
}

impl Engine {
    /// Returns once the node has joined its cluster and can serve what it leads. The node runs until
    /// [`Engine::shutdown`].
    pub async fn start(options: Options) -> Result<Arc<Self>, StartError> {
        let Options { settings, endpoints, controller, meters, sync, disk } = options;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let crew = Crew::new(cores).map_err(StartError::Thread)?;
        let identity = Identity::load(&settings).await?;
        let data_dir = DataDir::lock(&settings.data_dir)?;
        let audit = Arc::new(open_audit(&settings)?);
        let can_vote = controller.is_some();
        let quorum = Quorum::start(klamm_quorum::Options {
            dir: data_dir.metadata(),
            node: settings.node_id,
            cluster_id: settings.cluster_id.clone(),
            sync,
            settings: settings.quorum.clone(),
            listener: controller,
            access: klamm_quorum::Access {
                settings: settings.access.clone(),
                initial_users: Arc::clone(&identity.initial_users),
                audit: Arc::clone(&audit),
            },
        })
        .await
        .map(Arc::new)?;

        let pool = DiskPool::new(cores);
        let opened = async {
            identity.store_initial_users(&quorum).await?;
            let image = quorum.image();
            let has_served =
                image.broker(settings.node_id).is_some_and(|it| it.directory == quorum.directory());
            data_dir.prepare_logs(has_served && image.topics().len() > 0, sync)?;
            if can_vote {
                data_dir.write_identity(image.cluster_id(), settings.node_id, quorum.directory());
            }
            let disk = disk.map_or_else(|| os_disk(&data_dir, &settings, sync), Ok)?;
            let (root, options) =
                (data_dir.logs(), store_options(&LiveSettings::resolve(&settings, &image), sync));
            let open =
                move || Store::open(disk, root, options, |id| image.was_deleted(id), now_ms());
            let store = pool.run(open).await?;
            let broker_epoch = match settings.is_broker {
                true => register(&quorum, &settings, endpoints, &store, &data_dir).await?,
                false => -1,
            };
            Ok((store, broker_epoch))
        };
        let (store, broker_epoch) = match opened.await {
            Ok((store, broker_epoch)) => (Arc::new(store), broker_epoch),
            Err(error) => {
                quorum.shutdown().await;
                return Err(error);
            }
        };

        let engine = Arc::new(Self {
            topics: Topics::default(),
            sessions: Sessions::new(settings.fetch_session_slots),
            conversion_memory: ConversionMemory::default(),
            clients: Clients::default(),
            connections: Connections::new(&settings, &meters),
            audit,
            identity,
            rates: Arc::default(),
            disk_quotas: DiskQuotas::default(),
            producer_ids: ProducerIds::default(),
            groups: Shards::default(),
            subscriptions: Subscriptions::default(),
            lag_cache: LagCache::default(),
            link_boards: Boards::default(),
            registries: Registries::default(),
            commit_gate: CommitGate::default(),
            recent_markers: RecentMarkers::new(broker_epoch),
            peer_stamps: Mutex::default(),
            peers: Peers::default(),
            membership: Arc::new(Membership::new(&settings, Arc::clone(&quorum), broker_epoch)),
            transactions: Shards::default(),
            background: Background::default(),
            settings: Arc::new(settings),
            live: Mutex::default(),
            quorum,
            store,
            pool,
            crew,
            browsers: Browsers::default(),
            meters,
            started: std::time::Instant::now(),
            data_dir,
        });
        if let Err(error) = engine.start_background().await {
            engine.shutdown().await;
            return Err(StartError::Thread(error));
        }
        engine.start_groups();
        engine.review_coordinators();
        Ok(engine)
    }

    /// Syncs everything and releases the data directory. Stop the listeners first. False if the last
    /// checkpoint failed, in which case the next start recovers as after a crash.
    pub async fn shutdown(self: &Arc<Self>) -> bool {
        self.transactions.stop().await;
        self.groups.stop().await;
        self.stop_background().await;
        let store = Arc::clone(&self.store);
        let closed = self.pool.run(move || store.close(now_ms())).await;
        if closed.is_ok() && self.store.offline_logs().is_empty() {
            self.data_dir.note_clean_stop(self.membership.broker_epoch);
        }
        self.quorum.shutdown().await;
        let audit = Arc::clone(&self.audit);
        self.pool.run(move || audit.close()).await;
        self.data_dir.unlock();
        closed.inspect_err(|error| tracing::error!("the last checkpoint failed: {error}")).is_ok()
    }

    pub fn settings(&self) -> &NodeSettings {
        &self.settings
    }

    pub fn live_settings(&self) -> LiveSettings {
        let (image, mut live) = (self.image(), self.live.lock());
        live.take_if(|(from, _)| !Arc::ptr_eq(from, image.broker_overrides()));
        let resolve = || LiveSettings::resolve(&self.settings, &image);
        live.get_or_insert_with(|| (Arc::clone(image.broker_overrides()), resolve())).1.clone()
    }

    /// The data directory's absolute path, with its disk's total and usable bytes.
    pub async fn describe_data_dir(&self) -> std::io::Result<(std::path::PathBuf, u64, u64)> {
        let path = std::path::absolute(&self.settings.data_dir)?;
        let describe = move || {
            let disk = rustix::fs::statvfs(&path)?;
            Ok((path, disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize))
        };
        self.pool.run(describe).await
    }

    pub fn image(&self) -> Arc<Image> {
        self.quorum.image()
    }

    pub fn quorum(&self) -> &Quorum {
        &self.quorum
    }

    pub fn replication_counts(&self) -> &ReplicationCounts {
        &self.membership.counts
    }

    pub fn clients(&self) -> &Clients {
        &self.clients
    }

    pub fn pool(&self) -> &DiskPool {
        &self.pool
    }

    pub fn meters(&self) -> &Meters {
        &self.meters
    }

    /// How many files the process may open for other things than logs.
    pub(crate) fn spare_files() -> usize {
        file_limit() - max_open_segments()
    }

    /// They count among the spare files.
    pub fn max_http_connections() -> usize {
        (file_limit() / 32).clamp(32, 256)
    }
}

fn open_audit(settings: &NodeSettings) -> Result<Audit, StartError> {
    let Some(dir) = &settings.access.audit_dir else { return Ok(Audit::default()) };
    let path = settings.data_dir.join(dir);
    Audit::open(&path, settings.access.audit_file_bytes)
        .map_err(|cause| StartError::Audit { path, cause })
}

fn os_disk(
    dir: &DataDir,
    settings: &NodeSettings,
    sync: bool,
) -> Result<Arc<dyn Disk>, StartError> {
    let options = OsDiskOptions { portable: settings.portable_io, skip_syncs: !sync };
    Ok(Arc::new(OsDisk::new(&dir.logs(), options).map_err(|cause| dir.unwritable(cause))?))
}

fn store_options(settings: &LiveSettings, sync: bool) -> StoreOptions {
    let usual = StoreOptions::default();
    StoreOptions {
        max_open_files: max_open_segments(),
        producer_expiry_ms: settings.producer_id_expiration_ms,
        // Data that nobody syncs is not worth disk space of its own.
        reserve_bytes: if sync { usual.reserve_bytes } else { 0 },
        journal_file_bytes: if sync { usual.journal_file_bytes } else { 0 },
        ..usual
    }
}

fn file_limit() -> usize {
    getrlimit(Resource::Nofile)
        .current
        .and_then(|limit| limit.try_into().ok())
        .unwrap_or(usize::MAX)
}

fn max_open_segments() -> usize {
    (file_limit() / 4).min(16_384)
}
