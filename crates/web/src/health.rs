//! `/healthz` says whether to restart the node, and `/readyz` whether to send it clients.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::StatusCode;
use klamm_engine::Engine;

use crate::Node;

impl Node {
    /// Whether its replicas have been in sync since the start, so that the next node may stop. One that
    /// falls behind later must not take the node away from its clients.
    fn has_caught_up(&self, engine: &Engine) -> bool {
        if self.has_caught_up.load(Relaxed) {
            return true;
        }
        let (image, me) = (engine.image(), engine.settings().node_id);
        let all = image.partitions().map(|(.., it)| it);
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

pub(crate) async fn health(State(node): State<Arc<Node>>) -> Verdict {
    if node.has_failed() {
        (StatusCode::INTERNAL_SERVER_ERROR, "background work has died; see the log\n")
    } else {
        (StatusCode::OK, "ok\n")
    }
}

pub(crate) async fn readiness(State(node): State<Arc<Node>>) -> Verdict {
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
