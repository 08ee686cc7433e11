//! Who an HTTP request is from: the user of its Basic login, of its Bearer token or of its
//! connection's certificate, as on a Kafka listener.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use klamm_engine::Engine;
use klamm_engine::connections::{Credential, Entrance, LoginRefusal};
use klamm_metadata::{NodeSettings, Operation};
use klamm_security::{Certified, Resource, Session, SetupError};

use crate::Node;
use crate::admin::Failure;
use crate::sites::OwnNames;

/// What the HTTP listener asks of its clients.
pub struct Door {
    pub(crate) entrance: Entrance,
    has_authorizer: bool,
    pub(crate) names: OwnNames,
}

impl Door {
    /// Reads the stores and the keys for tokens, and so may block.
    pub fn new(settings: &NodeSettings) -> Result<Self, SetupError> {
        Ok(Self {
            entrance: Entrance::new(&settings.http)?,
            has_authorizer: settings.access.has_authorizer,
            names: OwnNames::new(settings),
        })
    }
}

/// What is known of a connection. Each of its requests carries it.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub(crate) door: Arc<Door>,
    pub(crate) host: IpAddr,
    pub(crate) certified: Option<Certified>,
}

/// A request's user, in the namespace of its login.
pub(crate) struct Caller {
    pub(crate) engine: Arc<Engine>,
    pub(crate) session: Session,
    /// How long until it would have to log in again, if it stayed.
    pub(crate) lifetime: Option<Duration>,
}

/// Somebody who may read the metrics, which tell of every namespace.
pub(crate) struct Scraper;

pub(crate) enum Refusal {
    Starting,
    NoLogin,
    BadLogin,
    NoRight,
}

impl FromRequestParts<Arc<Node>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        let engine = Arc::clone(node.engine.get().ok_or(Refusal::Starting)?);
        let header = request.headers.get(AUTHORIZATION);
        let (session, lifetime) = visitor(request).sign_in(&engine, header).await?;
        Ok(Self { engine, session, lifetime })
    }
}

impl FromRequestParts<Arc<Node>> for Scraper {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        let door = &visitor(request).door;
        if door.entrance.takes_anonymous && !door.has_authorizer {
            return Ok(Self);
        }
        let Caller { engine, session, .. } = Caller::from_request_parts(request, node).await?;
        match engine.authorize(&session, Operation::Describe, Resource::Cluster) {
            Ok(()) => Ok(Self),
            Err(_) if session.is_anonymous() => Err(Refusal::NoLogin),
            Err(_) => Err(Refusal::NoRight),
        }
    }
}

pub(crate) fn visitor(request: &Parts) -> &Visitor {
    request.extensions.get().expect("the server adds it to every request")
}

impl Visitor {
    async fn sign_in(
        &self,
        engine: &Engine,
        header: Option<&HeaderValue>,
    ) -> Result<(Session, Option<Duration>), Refusal> {
        let parts = header.map(|it| it.to_str().unwrap_or_default().split_once(' '));
        let (scheme, value) = parts.flatten().unwrap_or_default();
        let pair = (scheme.eq_ignore_ascii_case("Basic"))
            .then(|| String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok());
        let shown = match (header, &pair) {
            (None, _) => {
                self.certified.as_ref().map_or(Credential::Nothing, Credential::Certificate)
            }
            (_, Some(Some(pair))) => Credential::Password(pair),
            _ if scheme.eq_ignore_ascii_case("Bearer") => Credential::Token(value),
            _ => Credential::Unreadable("the Authorization header is neither Basic nor Bearer"),
        };
        match self.door.entrance.log_in(engine, self.host, shown).await {
            Ok((session, proof)) => Ok((session, proof.and_then(|it| it.lifetime))),
            Err(LoginRefusal::Missing) => Err(Refusal::NoLogin),
            Err(LoginRefusal::Failed(_)) => Err(Refusal::BadLogin),
        }
    }
}

impl Refusal {
    pub(crate) fn explain(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Starting => (StatusCode::SERVICE_UNAVAILABLE, "The node is starting."),
            Self::NoLogin => (StatusCode::UNAUTHORIZED, "This needs a login."),
            Self::BadLogin => (StatusCode::UNAUTHORIZED, "The login failed."),
            Self::NoRight => (StatusCode::FORBIDDEN, "This needs Describe on the cluster."),
        }
    }
}

pub(crate) fn challenge(status: StatusCode) -> Option<[(HeaderName, &'static str); 1]> {
    (status == StatusCode::UNAUTHORIZED)
        .then_some([(WWW_AUTHENTICATE, r#"Basic realm="Klamm", charset="UTF-8""#)])
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        Failure::from(self).into_response()
    }
}
