//! The page's files, which are part of the binary. A browser runs them as they are written.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::Node;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../console/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "index.html",
    "api.js",
    "chart.js",
    "console.css",
    "dom.js",
    "format.js",
    "icon.svg",
    "main.js",
    "page.js",
    "pages/brokers.js",
    "pages/clients.js",
    "pages/group.js",
    "pages/groups.js",
    "pages/links.js",
    "pages/namespaces.js",
    "pages/records.js",
    "pages/topic.js",
    "pages/topics.js",
    "pages/value.js",
    "sign-in.js",
    "widgets.js",
];

pub(super) fn routes() -> Router<Arc<Node>> {
    FILES.iter().fold(Router::new(), |routes, &(name, text)| {
        let (path, kind) = match name.rsplit_once('.') {
            Some((_, "js")) => (name, "text/javascript; charset=utf-8"),
            Some((_, "css")) => (name, "text/css; charset=utf-8"),
            Some((_, "svg")) => (name, "image/svg+xml"),
            _ => ("", "text/html; charset=utf-8"),
        };
        let serve = move || async move { ([(CONTENT_TYPE, kind)], text) };
        routes.route(&format!("/console/{path}"), get(serve))
    })
}
