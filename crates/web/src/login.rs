//! Who an HTTP request is from: the user of its Basic login, of its Bearer token or of its
//! connection's certificate, as on a Kafka listener.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use klamm_engine::Engine;
use klamm_metadata::settings::HTTP_LISTENER;
use klamm_metadata::{NodeSettings, Operation};
use klamm_security::sasl::{LoginFailure, Proof};
use klamm_security::{Attempt, Certified, Gate, Resource, Session, SetupError};

use crate::Node;

/// What the HTTP listener asks of its clients.
pub struct Door {
    pub(crate) gate: Gate,
    takes_anonymous: bool,
    has_authorizer: bool,
}

impl Door {
    /// Reads the stores and the keys for tokens, and so may block.
    pub fn new(settings: &NodeSettings) -> Result<Self, SetupError> {
        Ok(Self {
            gate: Gate::new(&settings.http_security)?,
            takes_anonymous: settings.http_takes_anonymous,
            has_authorizer: settings.access.has_authorizer,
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
        let session = visitor(request).sign_in(&engine, request.headers.get(AUTHORIZATION)).await?;
        Ok(Self { engine, session })
    }
}

impl FromRequestParts<Arc<Node>> for Scraper {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        let door = &visitor(request).door;
        if door.takes_anonymous && !door.has_authorizer {
            return Ok(Self);
        }
        let Caller { engine, session } = Caller::from_request_parts(request, node).await?;
        match engine.authorize(&session, Operation::Describe, Resource::Cluster) {
            Ok(()) => Ok(Self),
            Err(_) if session.is_anonymous() => Err(Refusal::NoLogin),
            Err(_) => Err(Refusal::NoRight),
        }
    }
}

fn visitor(request: &Parts) -> &Visitor {
    request.extensions.get().expect("the server adds it to every request")
}

impl Visitor {
    async fn sign_in(
        &self,
        engine: &Engine,
        header: Option<&HeaderValue>,
    ) -> Result<Session, Refusal> {
        let (how, proved) = match (header, &self.certified) {
            (Some(header), _) => {
                let (how, proved) = self.prove(engine, header).await;
                (how, proved.map_err(|failure| (failure.login, failure.reason.to_owned())))
            }
            (None, Some(certified)) => {
                let proof = |login| Proof { login, checked: None, lifetime: None };
                (Gate::CERTIFICATE, certified.clone().map(proof).map_err(|why| ("".into(), why)))
            }
            (None, None) if self.door.takes_anonymous => {
                return engine.admit_anonymous(self.host, None).or(Err(Refusal::NoLogin));
            }
            (None, None) => return Err(Refusal::NoLogin),
        };
        let attempt = Attempt { login: "", how, listener: HTTP_LISTENER, host: self.host };
        match proved {
            Ok(Proof { login, checked, .. }) => {
                if let Ok(session) =
                    engine.sign_in(Attempt { login: &login, ..attempt }, checked, None)
                {
                    return Ok(session);
                }
            }
            Err((login, why)) => engine.refuse_login(Attempt { login: &login, ..attempt }, &why),
        }
        tokio::time::sleep(self.door.gate.failure_delay).await;
        Err(Refusal::BadLogin)
    }

    async fn prove(
        &self,
        engine: &Engine,
        header: &HeaderValue,
    ) -> (&'static str, Result<Proof, LoginFailure>) {
        let logins = self.door.gate.logins.as_ref().expect("the HTTP listener takes logins");
        let (scheme, value) =
            header.to_str().unwrap_or_default().split_once(' ').unwrap_or_default();
        if scheme.eq_ignore_ascii_case("Bearer") {
            return ("Bearer", logins.check_token(value.trim()).await);
        }
        let pair =
            BASE64_STANDARD.decode(value.trim()).ok().and_then(|it| String::from_utf8(it).ok());
        let pair = pair.as_deref().filter(|_| scheme.eq_ignore_ascii_case("Basic"));
        let Some((login, password)) = pair.and_then(|pair| pair.split_once(':')) else {
            let reason = "the Authorization header is neither Basic nor Bearer";
            return ("", Err(LoginFailure { login: String::new(), reason }));
        };
        let tenancy = engine.image().tenancy().clone();
        ("Basic", logins.check_password(login, password, engine.accounts(&tenancy, None)).await)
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

/// The body has the shape of the admin routes' errors.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (status, reason) = self.explain();
        let body = format!(r#"{{"reason":"{reason}"}}"#);
        (status, challenge(status), [("content-type", "application/json")], body).into_response()
    }
}
