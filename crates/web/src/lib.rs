//! The HTTP listener: `/metrics`, `/healthz`, `/readyz`, `/admin/v2`, the schema registry and the console.

mod admin;
mod body;
mod cluster;
mod console;
mod exposition;
mod links;
mod login;
mod metrics;
mod namespaces;
mod registry;
mod server;
mod sites;
mod subscriptions;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use klamm_engine::{Engine, Meters};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

pub use crate::login::Door;
use crate::login::Scraper;
use crate::metrics::Metrics;

/// Serves from before the node has started, so that a long recovery does not look like a death.
/// Dropping it stops it.
pub struct Web {
    node: Arc<Node>,
    tasks: JoinSet<()>,
}

struct Node {
    engine: OnceLock<Arc<Engine>>,
    is_stopping: AtomicBool,
    has_caught_up: AtomicBool,
    metrics: Metrics,
    tickets: console::Tickets,
}

impl Web {
    pub fn start(listener: TcpListener, door: Door) -> Self {
        let node = Arc::new(Node {
            engine: OnceLock::new(),
            is_stopping: false.into(),
            has_caught_up: false.into(),
            metrics: Metrics::new(),
            tickets: Default::default(),
        });
        let routes = Router::new()
            .route("/healthz", get(health))
            .route("/readyz", get(readiness))
            .route("/metrics", get(|_: Scraper, node| metrics::page(node)))
            .nest("/admin/v2", admin::routes())
            .nest("/registry/{tenant}/{namespace}", registry::routes())
            .merge(registry::routes())
            .merge(console::routes())
            .layer(axum::middleware::from_fn(sites::guard))
            .with_state(Arc::clone(&node));
        let mut tasks = JoinSet::new();
        tasks.spawn(server::serve(listener, door.into(), routes));
        tasks.spawn(node.metrics.keep_up());
        Self { node, tasks }
    }

    pub fn meters(&self) -> Meters {
        self.node.metrics.recorder()
    }

    /// The node is serving clients.
    pub fn ready(&self, engine: Arc<Engine>) {
        self.node.engine.get_or_init(|| engine);
    }

    /// The node takes no new clients.
    pub fn stopping(&self) {
        self.node.is_stopping.store(true, Relaxed);
    }

    /// Returns once the port is free.
    pub async fn shutdown(mut self) {
        self.tasks.shutdown().await;
    }
}

impl Node {
    /// Whether its replicas have been in sync since the start, so that the next node may stop. One that
    /// falls behind later must not take the node away from its clients.
    fn has_caught_up(&self, engine: &Engine) -> bool {
        if self.has_caught_up.load(Relaxed) {
            return true;
        }
        let (image, me) = (engine.image(), engine.settings().node_id);
        let all = image.topics().flat_map(|topic| topic.partitions()).map(|(_, it)| it);
        let mut behind =
            all.filter(|it| it.original().contains(&me) && !it.in_sync.contains(&me)).peekable();
        self.has_caught_up.fetch_or(behind.peek().is_none(), Relaxed);
        // Without a leader there is nothing to copy yet.
        behind.all(|it| it.leader.is_none())
    }

    fn has_failed(&self) -> bool {
        !self.is_stopping.load(Relaxed)
            && self.engine.get().is_some_and(|engine| !engine.is_healthy())
    }
}

type Verdict = (StatusCode, &'static str);

async fn health(State(node): State<Arc<Node>>) -> Verdict {
    if node.has_failed() {
        (StatusCode::INTERNAL_SERVER_ERROR, "background work has died; see the log\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

async fn readiness(State(node): State<Arc<Node>>) -> Verdict {
    if node.is_stopping.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else if node.engine.get().is_none() {
        (StatusCode::SERVICE_UNAVAILABLE, "starting\n")
    } else if node.engine.get().is_some_and(|engine| !engine.quorum().is_in_touch()) {
        (StatusCode::SERVICE_UNAVAILABLE, "out of touch with the quorum\n")
    } else if node.engine.get().is_some_and(|engine| !node.has_caught_up(engine)) {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "catching up; klamm cluster status names the partitions\n",
        )
    } else {
        health(State(node)).await
    }
}
