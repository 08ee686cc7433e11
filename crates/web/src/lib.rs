//! The HTTP listener: `/metrics`, `/healthz`, `/readyz`, `/admin/v2`, the schema registry and the console.

mod admin;
mod body;
mod cluster;
mod console;
mod exposition;
mod health;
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
            .route("/healthz", get(health::health))
            .route("/readyz", get(health::readiness))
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
