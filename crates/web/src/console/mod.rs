//! `/console/`: the page, and the routes that only it calls. `docs/console.md` is the manual.
//!
//! Each route takes the rights that Kafka's request for the same thing does.

mod cluster;
mod files;
mod groups;
mod records;
mod tickets;
mod topics;

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::middleware::map_response;
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use klamm_engine::{Denied, Engine};
use klamm_metadata::{Namespace, Operation, Refusal, Topic};
use klamm_security::{Resource, Session};

use self::tickets::Holder;
pub(crate) use self::tickets::Tickets;
use crate::Node;
use crate::admin::Failure;
use crate::admin::json::Named;

/// A record of a mebibyte, with room for JSON's escapes.
const MAX_BODY_BYTES: usize = 8 << 20;
/// A list has no more rows than this. A search finds the others.
const MAX_ROWS: usize = 2000;
/// Nothing runs but the console's own files, no text can become markup, and no site can frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(crate) fn routes() -> Router<Arc<Node>> {
    let inside = Router::new()
        .route("/topics", get(topics::list).post(topics::create))
        .route("/topic", get(topics::describe))
        .route("/browse", post(records::browse))
        .route("/send", post(records::send))
        .route("/groups", get(groups::list))
        .route("/group", get(groups::describe))
        .route("/reset", post(groups::reset))
        .route("/clients", get(cluster::clients))
        .route("/links", get(cluster::links));
    let api = Router::new()
        .route("/session", get(tickets::describe).post(tickets::issue).delete(tickets::revoke))
        .route("/brokers", get(cluster::brokers))
        .route("/namespaces", get(cluster::namespaces))
        .nest("/in/{tenant}/{namespace}", inside)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    files::routes()
        .route("/console", get(async || Redirect::temporary("console/")))
        .nest("/console/api", api)
        .layer(map_response(harden))
}

async fn harden(mut response: Response) -> Response {
    let headers = response.headers_mut();
    // The page has a form of its own, which the browser's would cover.
    headers.remove(WWW_AUTHENTICATE);
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// A ticket's holder, in the namespace that the path names.
struct Inside {
    engine: Arc<Engine>,
    session: Session,
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Search {
    search: String,
}

impl FromRequestParts<Arc<Node>> for Inside {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Failure> {
        let holder = Holder::from_request_parts(parts, node).await?;
        let Named(namespace) = Named::from_request_parts(parts, node).await?;
        Ok(Self { session: holder.enter(&namespace)?, engine: holder.engine })
    }
}

impl Inside {
    fn namespace(&self) -> &Namespace {
        self.session.namespace()
    }

    fn allows(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.engine.rights(&self.session).allows(operation, resource)
    }

    fn authorize(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Denied> {
        self.engine.authorize(&self.session, operation, resource)
    }

    /// The right comes first, or the error would reveal which topics exist.
    fn topic(&self, operation: Operation, name: &str) -> Result<Arc<Topic>, Failure> {
        self.authorize(operation, Resource::Topic(name))?;
        Ok(self
            .engine
            .image()
            .topic(self.namespace(), name)
            .cloned()
            .ok_or(Refusal::UnknownTopic)?)
    }
}

impl Search {
    fn finds(&self, name: &str) -> bool {
        self.search.is_empty() || name.to_lowercase().contains(&self.search.to_lowercase())
    }
}
