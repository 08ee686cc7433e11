//! Bodies, paths and queries, with failures in the same shape as all others.

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use klamm_metadata::Namespace;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Failure;
use crate::body::{bare, media_type};

const JSON: &str = "application/json";

/// No body at all reads as `null`.
pub(crate) struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let body = serde_json::to_vec(&self.0).expect("every key is text");
        ([(header::CONTENT_TYPE, JSON)], body).into_response()
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let is_json = media_type(request.headers()) == JSON;
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|error| Failure::new(error.status(), error.body_text()))?;
        let text = match bare(&body) {
            b"" => b"null",
            text if is_json => text,
            _ => return Err(not_json()),
        };
        serde_json::from_slice(text).map(Self).map_err(|error| {
            Failure::new(StatusCode::BAD_REQUEST, format!("The body is not valid here: {error}."))
        })
    }
}

/// A POST that needs no body, and is marked as JSON all the same.
pub(crate) struct NotAForm;

impl<S: Sync> FromRequestParts<S> for NotAForm {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        if media_type(&parts.headers) == JSON { Ok(Self) } else { Err(not_json()) }
    }
}

/// A web page can post any other type to any address, with the browser's credentials.
fn not_json() -> Failure {
    let reason = format!("The request must have the header Content-Type: {JSON}.");
    Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, reason)
}

pub(crate) struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = extract::Query::try_from_uri(&parts.uri);
        query.map(|it| Self(it.0)).map_err(|error| Failure::new(error.status(), error.body_text()))
    }
}

/// The namespace that a path names.
pub(crate) struct Named(pub Namespace);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Names {
            tenant: String,
            namespace: String,
        }
        let names: Names = path(parts, state).await?;
        Namespace::new(&names.tenant, &names.namespace).map(Self).map_err(Failure::invalid)
    }
}

pub(crate) async fn path<T: DeserializeOwned + Send>(
    parts: &mut Parts,
    state: &(impl Send + Sync),
) -> Result<T, Failure> {
    let found = extract::Path::from_request_parts(parts, state).await;
    found.map(|it| it.0).map_err(|error| Failure::new(error.status(), error.body_text()))
}
