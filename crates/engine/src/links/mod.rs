//! Links to other clusters. `docs/links.md` is the manual.
//!
//! Each broker runs a *puller* for a link, which copies into the partitions that it leads. One broker
//! is also the link's *steward*: it makes topics, copies groups' offsets and schemas, and carries out
//! cut-overs. Neither keeps anything that the logs and the metadata do not, so either can stop at any
//! point.

mod admin;
mod board;
mod bookmarks;
mod cutover;
mod groups;
mod intake;
mod lane;
mod pull;
mod puller;
mod schemas;
mod status;
mod steward;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::time::Duration;

use klamm_client::{ClientError, Cluster, Metadata};
use klamm_links::{Selection, own_group};
use klamm_metadata::{Command, Image, Link, LinkChange, LinkEdit, LinkState, Namespace};
use klamm_protocol::NodeId;
use klamm_replication::Throttle;
use klamm_security::{Dialer, HttpSource, vault};
use parking_lot::Mutex;
use siphasher::sip::SipHasher13;
use tokio::sync::OnceCell;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

pub use self::admin::{LinkOrder, LinkRequest, NewLink, RegistryRequest, Taken};
pub(crate) use self::board::Boards;
use self::board::{Board, Concern};
pub(crate) use self::cutover::Ending;
use self::puller::Puller;
pub use self::status::{LinkReport, LinkStatus, LinkedTopic};
use crate::summary::summarize;
use crate::{Engine, SubmitError};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How long something that can do without the source waits for it.
const SOURCE_PATIENCE: Duration = Duration::from_secs(3);
/// By then no broker is still committing for a link that has gone.
const LAST_COMMIT: Duration = Duration::from_secs(1);

/// One broker's work on a link, until the link changes.
struct Run {
    engine: Arc<Engine>,
    namespace: Namespace,
    link: Arc<Link>,
    selection: Selection,
    board: Arc<Board>,
    /// A failover works even if the credentials cannot be opened.
    source: Result<Source, ClientError>,
    registry: OnceCell<HttpSource>,
    throttle: Mutex<Throttle>,
    /// What one fetch asks for. It shrinks on a line that is too slow for it.
    fetch_bytes: AtomicI32,
}

/// A broker answers a connection in order, and a slow question about a group must not hold up copying.
struct Source {
    for_copying: Cluster,
    for_the_rest: Cluster,
}

struct Running {
    namespace: Namespace,
    link: Arc<Link>,
    is_steward: bool,
    task: AbortHandle,
}

impl Engine {
    /// Ends only if one of its tasks has panicked.
    pub(crate) async fn run_links(self: Arc<Self>) {
        let (mut images, mut tasks) = (self.quorum.watch(), JoinSet::new());
        let mut running = HashMap::new();
        images.mark_changed();
        loop {
            tokio::select! {
                _ = images.changed() => self.review_links(&mut running, &mut tasks),
                Some(ended) = tasks.join_next() => {
                    if ended.is_err_and(|error| error.is_panic()) {
                        return;
                    }
                }
            }
        }
    }

    fn review_links(
        self: &Arc<Self>,
        running: &mut HashMap<u64, Running>,
        tasks: &mut JoinSet<()>,
    ) {
        let (image, mut before) = (self.image(), std::mem::take(running));
        for (namespace, link) in image.tenancy().links() {
            let is_steward = steward(&image, link) == Some(self.settings.node_id);
            let current = match before.remove(&link.id) {
                Some(same) if same.link == *link && same.is_steward == is_steward => same,
                outdated => {
                    outdated.inspect(|outdated| outdated.task.abort());
                    let (namespace, link) = (namespace.clone(), Arc::clone(link));
                    let run = Run::new(Arc::clone(self), namespace.clone(), Arc::clone(&link));
                    let task = tasks.spawn(async move {
                        if let Some(run) = run.await {
                            Arc::new(run).work(is_steward).await;
                        }
                    });
                    Running { namespace, link, is_steward, task }
                }
            };
            running.insert(link.id, current);
        }
        for Running { namespace, link, is_steward, task } in before.into_values() {
            task.abort();
            let engine = Arc::clone(self);
            tasks.spawn(async move {
                let id = link.id;
                sleep(LAST_COMMIT).await;
                if is_steward
                    && link.state != LinkState::Ended
                    && let Some(run) = Run::new(Arc::clone(&engine), namespace, link).await
                {
                    run.leave_source().await;
                }
                engine.link_boards.remove(id);
            });
        }
    }

    fn source_of(&self, link: &Link, security: Dialer) -> Cluster {
        let options = klamm_client::Options {
            client_id: format!("klamm-link-{}", link.name),
            request_timeout: REQUEST_TIMEOUT,
            namespace: link.source_namespace.as_ref().map(Namespace::to_string),
            security,
            ..Default::default()
        };
        Cluster::new(link.options.source.clone(), options)
    }

    async fn open_credentials(&self, link: &Link) -> Result<Dialer, String> {
        let (sealed, secret) = (link.options.client.clone(), self.settings.link_secret.clone());
        self.pool.run(move || vault::open(&sealed, secret.as_ref())).await
    }
}

/// Two brokers may briefly both take themselves for it, which the controller's checks make harmless.
fn steward(image: &Image, link: &Link) -> Option<NodeId> {
    // The standard library's hash may change, and brokers of two releases must agree.
    let weight =
        |node: &NodeId| SipHasher13::new_with_keys(link.id, 0).hash(&node.get().to_be_bytes());
    image.brokers().filter(|broker| broker.is_active()).map(|broker| broker.id).max_by_key(weight)
}

/// The source's topics.
async fn survey(source: &Cluster) -> Result<Metadata, ClientError> {
    match source.metadata(None).await {
        Err(error) => Err(source.explain(error).await),
        found => found,
    }
}

impl Run {
    async fn new(engine: Arc<Engine>, namespace: Namespace, link: Arc<Link>) -> Option<Self> {
        let board = engine.link_boards.of(&namespace, &link);
        board.begin();
        let selection = Selection::new(&link);
        let selection = selection.map_err(|why| board.fail(Concern::Source, Some(why))).ok()?;
        let source = engine.open_credentials(&link).await.map_err(ClientError::BadRequest);
        let source = source.map(|security| Source {
            for_copying: engine.source_of(&link, security.clone()),
            for_the_rest: engine.source_of(&link, security),
        });
        let (throttle, fetch_bytes) = (Mutex::default(), lane::MAX_FETCH_BYTES.into());
        let registry = OnceCell::new();
        Some(Self {
            engine,
            namespace,
            link,
            selection,
            board,
            source,
            registry,
            throttle,
            fetch_bytes,
        })
    }

    async fn work(self: Arc<Self>, is_steward: bool) {
        let pull = async {
            if self.is_copying() {
                tokio::join!(Puller::new(Arc::clone(&self)).run(), self.keep_bookmarks());
            }
        };
        let steward = async {
            if is_steward {
                tokio::join!(self.steward(), self.follow_schemas());
            }
        };
        tokio::join!(pull, steward);
    }

    fn is_copying(&self) -> bool {
        matches!(self.link.state, LinkState::Running | LinkState::Promoting)
    }

    fn source(&self) -> Result<&Cluster, ClientError> {
        self.source.as_ref().map(|it| &it.for_the_rest).map_err(Clone::clone)
    }

    fn source_for_copying(&self) -> Result<&Cluster, ClientError> {
        self.source.as_ref().map(|it| &it.for_copying).map_err(Clone::clone)
    }

    async fn survey(&self) -> Result<Metadata, ClientError> {
        survey(self.source()?).await
    }

    /// Has the controller make the link's own changes, and returns a result for each.
    async fn submit(&self, edits: Vec<LinkEdit>) -> Vec<Result<(), SubmitError>> {
        if edits.is_empty() {
            return Vec::new();
        }
        let command =
            |edit| Command::ChangeLink(self.namespace.clone(), LinkChange::To(self.link.id, edit));
        let (commands, image): (Vec<_>, _) =
            (edits.into_iter().map(command).collect(), self.engine.image());
        let summaries: Vec<_> = commands.iter().map(|command| summarize(&image, command)).collect();
        let quorum = Arc::clone(&self.engine.quorum);
        // The change itself may end the caller's wait, and is still to be logged.
        let submitted = tokio::spawn(async move {
            let outcomes = quorum.submit_all(commands).await.into_iter().zip(summaries);
            outcomes
                .map(|(outcome, summary)| outcome.map(|_| tracing::info!("{summary}")))
                .collect()
        });
        submitted.await.unwrap_or_default()
    }

    /// Deletes the link's group there, which would otherwise hold records until they are acknowledged.
    async fn leave_source(&self) {
        if let Ok(source) = self.source() {
            let _ = timeout(SOURCE_PATIENCE, source.delete_group(&own_group(&self.link))).await;
        }
    }
}
