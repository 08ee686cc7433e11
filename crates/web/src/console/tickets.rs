//! The console logs in once, as a Kafka connection does, and shows a ticket from then on. Otherwise each
//! refresh would cost a password's hash and a line of the audit log.
//!
//! A ticket is no cookie, so no browser sends it for another site's page, or to another port.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use klamm_engine::{Engine, NotAdmitted};
use klamm_metadata::{Namespace, Operation};
use klamm_security::{Resource, Session};
use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Node;
use crate::admin::json::{Json, NotAForm};
use crate::login::{Caller, Refusal, visitor};

const HEADER: &str = "klamm-ticket";
const MAX_LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
/// Past either, the oldest goes.
const MAX_TICKETS: usize = 10_000;
const MAX_FOR_A_USER: usize = 100;

#[derive(Default)]
pub(crate) struct Tickets(Mutex<HashMap<Uuid, Arc<Ticket>>>);

struct Ticket {
    session: Session,
    issued: Instant,
    lifetime: Duration,
    /// The last that it has entered, as the audit log knows.
    namespace: Mutex<Namespace>,
}

pub(super) struct Holder {
    pub(super) engine: Arc<Engine>,
    id: Uuid,
    ticket: Arc<Ticket>,
}

impl Ticket {
    fn is_valid(&self) -> bool {
        self.issued.elapsed() < self.lifetime
    }
}

impl Tickets {
    fn add(&self, ticket: Ticket) -> Uuid {
        let mut all = self.0.lock();
        all.retain(|_, it| it.is_valid());
        let is_own = |it: &Ticket| it.session.user() == ticket.session.user();
        let has_too_many = all.values().filter(|it| is_own(it)).count() >= MAX_FOR_A_USER;
        if has_too_many || all.len() >= MAX_TICKETS {
            let rivals = all.iter().filter(|(_, it)| !has_too_many || is_own(it));
            let oldest = rivals.min_by_key(|(_, it)| it.issued).map(|(id, _)| *id);
            oldest.map(|id| all.remove(&id));
        }
        let id = Uuid::new_v4();
        all.insert(id, Arc::new(ticket));
        id
    }
}

impl FromRequestParts<Arc<Node>> for Holder {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        let engine = Arc::clone(node.engine.get().ok_or(Refusal::Starting)?);
        let id = parts.headers.get(HEADER).and_then(|it| Uuid::try_parse_ascii(it.as_bytes()).ok());
        let found = id.and_then(|id| Some((id, Arc::clone(node.tickets.0.lock().get(&id)?))));
        // ACLs can name an address, so a ticket holds only at its own.
        let holds = |it: &Ticket| {
            it.is_valid()
                && it.session.host().to_canonical() == visitor(parts).host.to_canonical()
                && engine.rights(&it.session).is_admitted()
        };
        let (id, ticket) = found.filter(|(_, it)| holds(it)).ok_or(Refusal::NoLogin)?;
        Ok(Self { engine, id, ticket })
    }
}

impl Holder {
    pub(super) fn session(&self) -> &Session {
        &self.ticket.session
    }

    /// Only a change of namespace, and a refusal, are audited.
    pub(super) fn enter(&self, namespace: &Namespace) -> Result<Session, NotAdmitted> {
        let mut last = self.ticket.namespace.lock();
        if let Some(session) = self.peek_into(namespace).filter(|_| *last == *namespace) {
            return Ok(session);
        }
        self.engine.enter(self.session(), namespace).inspect(|_| last.clone_from(namespace))
    }

    pub(super) fn peek_into(&self, namespace: &Namespace) -> Option<Session> {
        let moved = self.session().moved_to(namespace, self.engine.image().tenancy());
        moved.filter(|it| self.engine.rights(it).is_admitted())
    }
}

pub(super) async fn issue(
    State(node): State<Arc<Node>>,
    _: NotAForm,
    caller: Caller,
) -> Json<Value> {
    let Caller { engine, session, lifetime } = caller;
    let limits = [lifetime, engine.settings().http.max_session].into_iter().flatten();
    let lifetime = limits.fold(MAX_LIFETIME, Duration::min);
    let namespace = Mutex::new(session.namespace().clone());
    let id = node.tickets.add(Ticket { session, issued: Instant::now(), lifetime, namespace });
    Json(json!({"ticket": id.to_string()}))
}

pub(super) async fn revoke(State(node): State<Arc<Node>>, holder: Holder) -> StatusCode {
    node.tickets.0.lock().remove(&holder.id);
    StatusCode::NO_CONTENT
}

pub(super) async fn describe(holder: Holder) -> Json<Value> {
    let (image, session) = (holder.engine.image(), holder.session());
    let rights = holder.engine.rights(session);
    let names = image.tenancy().spaces().map(|(name, _)| name);
    Json(json!({
        "user": session.user().to_string(),
        "isAnonymous": session.is_anonymous(),
        "hasLogins": holder.engine.settings().access.has_authorizer,
        "namespace": session.namespace().as_str(),
        "namespaces": names.filter(|it| rights.may_enter(it)).map(Namespace::as_str).collect::<Vec<_>>(),
        "seesCluster": rights.allows(Operation::Describe, Resource::Cluster),
        "version": env!("CARGO_PKG_VERSION"),
    }))
}
