//! What the admin routes and the registry do alike with a request's body.

use axum::http::{HeaderMap, header};

/// In lower case, and without its parameters.
pub(crate) fn media_type(headers: &HeaderMap) -> String {
    let kind = headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
    kind.and_then(|it| it.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
}

/// Without a byte-order mark, and without white space around it.
pub(crate) fn bare(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii()
}
