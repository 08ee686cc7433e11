//! What every request to the registry brings.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use klamm_engine::{Engine, SchemaError};
use klamm_metadata::{Namespace, Operation, StoredSchema};
use klamm_schema::{Catalog, Changed, Draft, Fault, Pick, topic_of};
use klamm_security::{Resource, Session};
use serde::de::{DeserializeOwned, Deserializer, Error as _};
use serde::{Deserialize, Serialize};

use super::Failure;
use crate::Node;
use crate::body::{bare, media_type};
use crate::login::Caller;

pub(super) const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

pub(super) struct Call {
    pub(super) engine: Arc<Engine>,
    /// In the registry's namespace.
    pub(super) session: Session,
    pub(super) path: Names,
    pub(super) query: Options,
}

#[derive(Deserialize)]
pub(super) struct Names {
    tenant: Option<String>,
    namespace: Option<String>,
    pub(super) subject: Option<Arc<str>>,
    pub(super) version: Option<String>,
    pub(super) id: Option<String>,
    pub(super) guid: Option<String>,
}

/// Each route heeds those that it has a use for.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Options {
    #[serde(deserialize_with = "flag")]
    pub(super) deleted: bool,
    #[serde(deserialize_with = "flag")]
    pub(super) deleted_only: bool,
    #[serde(deserialize_with = "flag")]
    pub(super) latest_only: bool,
    #[serde(deserialize_with = "flag")]
    pub(super) permanent: bool,
    #[serde(deserialize_with = "flag")]
    pub(super) force: bool,
    #[serde(deserialize_with = "flag")]
    pub(super) verbose: bool,
    #[serde(deserialize_with = "flag")]
    pub(super) default_to_global: bool,
    subject_prefix: String,
    format: String,
    offset: usize,
    limit: Option<i64>,
}

/// Python's clients write `True`.
fn flag<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    String::deserialize(from)?.to_lowercase().parse().map_err(D::Error::custom)
}

impl FromRequestParts<Arc<Node>> for Call {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Failure> {
        let Caller { engine, mut session, .. } = Caller::from_request_parts(parts, node).await?;
        let path = Path::<Names>::from_request_parts(parts, node).await;
        let Path(path) = path.map_err(|error| Failure::plain(error.status(), error.body_text()))?;
        let query = Query::try_from_uri(&parts.uri);
        let Query(query) =
            query.map_err(|error| Failure::plain(error.status(), error.body_text()))?;
        if let (Some(tenant), Some(namespace)) = (&path.tenant, &path.namespace) {
            let namespace = Namespace::new(tenant, namespace);
            let namespace =
                namespace.map_err(|why| Failure::plain(StatusCode::BAD_REQUEST, why))?;
            session = engine.enter(&session, &namespace)?;
        }
        Ok(Self { engine, session, path, query })
    }
}

impl Call {
    /// The path's subject, for whoever has this right on it.
    pub(super) fn subject(&self, operation: Operation) -> Result<Arc<str>, Failure> {
        let subject = self.path.subject.clone().expect("the route has a subject");
        self.engine.authorize_subject(&self.session, operation, Some(&subject))?;
        Ok(subject)
    }

    /// A schema that refers to another shows what that one holds.
    pub(super) fn check_references(&self, draft: &Draft) -> Result<(), Failure> {
        for reference in draft.references.iter().flatten() {
            let subject = Some(&*reference.subject);
            self.engine.authorize_subject(&self.session, Operation::Describe, subject)?;
        }
        Ok(())
    }

    /// Whether the user may see a subject.
    pub(super) fn sight(&self) -> impl Fn(&str) -> bool {
        let rights = self.engine.rights(&self.session);
        move |subject| rights.allows(Operation::Describe, Resource::Topic(topic_of(subject)))
    }

    pub(super) fn pick(&self) -> Result<Pick, Fault> {
        self.path.version.as_deref().map_or(Ok(Pick::Latest), str::parse)
    }

    pub(super) fn prefix(&self) -> &str {
        // These stand for all contexts, and for the default one.
        let prefix = self.query.subject_prefix.as_str();
        prefix.strip_prefix(":*:").or(prefix.strip_prefix(":.:")).unwrap_or(prefix)
    }

    pub(super) fn page<T>(&self, all: impl Iterator<Item = T>) -> Vec<T> {
        let limit = self.query.limit.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        all.skip(self.query.offset).take(limit).collect()
    }

    pub(super) async fn read<T>(
        &self,
        read: impl FnOnce(&Catalog) -> Result<T, Fault>,
    ) -> Result<T, Failure> {
        self.consult(async |catalog| Ok(read(&catalog)?)).await
    }

    pub(super) async fn consult<T>(
        &self,
        read: impl AsyncFnOnce(Catalog) -> Result<T, SchemaError>,
    ) -> Result<T, Failure> {
        Ok(self.engine.read_schemas(self.session.namespace(), read).await?)
    }

    pub(super) async fn change<T: Send + 'static>(
        &self,
        decide: impl Fn(&Catalog) -> Changed<T> + Send + Sync + 'static,
    ) -> Result<T, Failure> {
        Ok(self.engine.change_schemas(&self.session, decide).await?)
    }

    /// A schema's text, in the format that the query asks for.
    pub(super) async fn text(
        &self,
        catalog: Catalog,
        stored: Arc<StoredSchema>,
    ) -> Result<Arc<str>, SchemaError> {
        let text = stored.text.clone();
        if !self.query.format.eq_ignore_ascii_case("serialized") {
            return Ok(text);
        }
        let serialize = move || Ok(catalog.compiled(&stored)?.serialized());
        Ok(self.engine.compare_schemas(serialize).await?.map_or(text, Arc::from))
    }
}

pub(super) struct Json<T>(pub T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        let body = serde_json::to_vec(&self.0).expect("every key is text");
        ([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response()
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Json<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let kind = media_type(request.headers());
        // A web page can post none of these to another site without asking first.
        let kinds = [CONTENT_TYPE, "application/vnd.schemaregistry+json", "application/json"];
        if !kinds.contains(&&*kind) && kind != "application/octet-stream" {
            let why = format!("The body must have the header Content-Type: {CONTENT_TYPE}.");
            return Err(Failure::plain(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        let body = Bytes::from_request(request, state).await;
        let body = body.map_err(|error| Failure::plain(error.status(), error.body_text()))?;
        serde_json::from_slice(bare(&body)).map(Self).map_err(|error| {
            let is_json = error.is_data();
            let status =
                if is_json { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::BAD_REQUEST };
            Failure::plain(status, format!("The body is not valid here: {error}."))
        })
    }
}
