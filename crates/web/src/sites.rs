//! Keeps the pages of other sites out, though they run in a browser that can reach this listener.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header::{ACCEPT, ACCEPT_LANGUAGE, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use klamm_metadata::NodeSettings;

use crate::admin::Failure;
use crate::login::visitor;

/// The names by which a browser may call this listener. `None` is any.
pub(crate) struct OwnNames(Option<Vec<String>>);

impl OwnNames {
    /// Whoever owns a name can point it here, and its pages then pass for ours. That gains them nothing
    /// where it takes a login, or where a certificate proves the name.
    pub(crate) fn new(settings: &NodeSettings) -> Self {
        let is_exposed = settings.http.takes_anonymous && settings.http.security.tls.is_none();
        let is_any = settings.http_hosts.iter().any(|it| it == "*");
        Self((is_exposed && !is_any).then(|| settings.http_hosts.clone()))
    }

    fn has(&self, host: &str) -> bool {
        let Some(listed) = &self.0 else { return true };
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        // Nobody can register these.
        name.parse::<IpAddr>().is_ok()
            || !name.contains('.')
            || name.ends_with(".localhost")
            || listed.iter().any(|it| it.eq_ignore_ascii_case(&name))
    }
}

pub(crate) async fn guard(request: Request, next: Next) -> Response {
    let (head, body) = request.into_parts();
    let (headers, path) = (&head.headers, head.uri.path());
    let host = text(headers, HOST.as_str()).unwrap_or_default();
    let is_consoles = path.starts_with("/console/api/");
    // Browsers keep another site from reading a reply, and people follow its links here.
    let is_link = head.method.is_safe() && !is_consoles;
    if !is_link && is_from_another_site(headers, host) {
        let reason = "The request comes from a page of another site.";
        return Failure::new(StatusCode::FORBIDDEN, reason).into_response();
    }
    // A page may choose its user agent, but cannot keep its browser from naming a language.
    let is_browser = headers.contains_key(ORIGIN)
        || headers.contains_key(ACCEPT_LANGUAGE)
        || is_consoles
        || text(headers, "user-agent").is_some_and(|it| it.starts_with("Mozilla/"));
    // The console's own files are served, so that it can show the reason.
    let is_public = matches!(path, "/" | "/healthz" | "/readyz")
        || path.starts_with("/console") && !is_consoles;
    if is_browser && !is_public && !visitor(&head).door.names.has(host) {
        let reason = format!(
            "This broker asks for no login, so a browser may call it {host:?} only if \
             klamm.http.hosts has that name."
        );
        return Failure::new(StatusCode::MISDIRECTED_REQUEST, reason).into_response();
    }
    if path == "/" && text(headers, ACCEPT.as_str()).is_some_and(|it| it.starts_with("text/html")) {
        return Redirect::temporary("console/").into_response();
    }
    next.run(Request::from_parts(head, body)).await
}

/// `Sec-Fetch-Site` holds behind a proxy that changes the host, but browsers send it only to HTTPS and
/// loopback addresses. Elsewhere `Origin` decides.
fn is_from_another_site(headers: &HeaderMap, host: &str) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, own)| own != host),
        (None, None) => false,
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
