//! The schema registry, with the routes and shapes of Confluent's. `docs/schemas.md` is the manual.
//!
//! A right is checked before anything is looked up, so that a 404 tells nothing to a stranger.

mod call;
mod failure;
mod rules;
mod schemas;
mod subjects;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{any, get, post};
use serde_json::json;

use self::call::{Call, Json};
use self::failure::Failure;
use crate::Node;

/// A schema of the largest size, with its escapes and its metadata.
const MAX_BODY_BYTES: usize = 4 << 20;

type Reply<T> = Result<Json<T>, Failure>;

pub(crate) fn routes() -> Router<Arc<Node>> {
    let version = |rest| format!("/subjects/{{subject}}/versions/{{version}}{rest}");
    let level = get(rules::level).put(rules::set_level).delete(rules::unset_level);
    let mode = get(rules::mode).put(rules::set_mode).delete(rules::unset_mode);
    let routes = [
        ("/schemas", get(schemas::list)),
        ("/schemas/types", get(async |_: Call| Json(["JSON", "PROTOBUF", "AVRO"]))),
        ("/schemas/ids/{id}", get(schemas::read)),
        ("/schemas/ids/{id}/schema", get(schemas::text)),
        ("/schemas/ids/{id}/subjects", get(schemas::subjects)),
        ("/schemas/ids/{id}/versions", get(schemas::versions)),
        ("/schemas/guids/{guid}", get(schemas::read)),
        ("/schemas/guids/{guid}/ids", get(schemas::ids)),
        ("/subjects", get(subjects::list)),
        ("/subjects/{subject}", post(subjects::look_up).delete(subjects::delete)),
        ("/subjects/{subject}/versions", get(subjects::versions).post(subjects::register)),
        ("/subjects/{subject}/metadata", get(subjects::by_metadata)),
        (&version(""), get(subjects::version).delete(subjects::delete_version)),
        (&version("/schema"), get(subjects::text)),
        (&version("/referencedby"), get(subjects::referrers)),
        ("/compatibility/subjects/{subject}/versions", post(subjects::compatibility)),
        ("/compatibility/subjects/{subject}/versions/{version}", post(subjects::compatibility)),
        ("/config", level.clone()),
        ("/config/{subject}", level),
        ("/mode", mode.clone()),
        ("/mode/{subject}", mode),
        ("/contexts", get(async |_: Call| Json(["."]))),
    ];
    // Clients differ in whether they end a path with a slash.
    let add = |router: Router<_>, (path, methods): (&str, axum::routing::MethodRouter<_>)| {
        router.route(&format!("{path}/"), methods.clone()).route(path, methods)
    };
    (routes.into_iter().fold(Router::new(), add))
        .route("/", get(async || Json(json!({}))))
        // Serializers ask here first, and go on if the error has the registry's shape.
        .route("/associations/{*rest}", any(async || Failure::no_route()))
        .route("/v1/{*rest}", any(async || Failure::no_route()))
        .route(&version("/tags"), any(async || Failure::no_route()))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}
