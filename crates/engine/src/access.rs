//! Signing in and authorizing, for every listener alike. Each outcome is counted and audited.

use std::sync::Arc;

use klamm_metadata::{Namespace, Operation, ResourceKind, Topic, User};
use klamm_security::{Attempt, Login, Resource, Rights, Session};

use crate::{Engine, LocalTopic, PartitionError, TopicKey};

const LOGINS: &str = "klamm_logins_total";
const DENIALS: &str = "klamm_denials_total";

/// It names no resource: the client may have asked by an id, and have no right to the name.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("The user lacks the right {operation:?} on this {kind:?}.")]
pub struct Denied {
    pub operation: Operation,
    pub kind: ResourceKind,
}

/// A client is not told which it is.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("The namespace does not exist, or the user has no rights in it.")]
pub struct NotAdmitted;

impl Engine {
    pub fn rights<'a>(&'a self, session: &'a Session) -> Rights<'a> {
        Rights::new(&self.settings.access, self.image().tenancy().clone(), session)
    }

    /// For a client that has proved its login. `checked` is as for [`Login::session`], and `bound`
    /// is the listener's namespace.
    pub fn sign_in(
        &self,
        attempt: Attempt<'_>,
        checked: Option<User>,
        bound: Option<&Namespace>,
    ) -> Result<Session, NotAdmitted> {
        let session = self.admit(attempt, checked, bound);
        match &session {
            Ok(session) => {
                self.audit.logged_in(session, attempt);
                self.count_login("succeeded");
            }
            Err(error) => self.refuse_login(attempt, &error.to_string()),
        }
        session
    }

    /// For a client of a listener that asks for no login, which is not worth a line of the audit log.
    pub fn admit_anonymous(
        &self,
        host: std::net::IpAddr,
        bound: Option<&Namespace>,
    ) -> Result<Session, NotAdmitted> {
        self.admit(Attempt { login: User::ANONYMOUS, how: "", listener: "", host }, None, bound)
    }

    fn admit(
        &self,
        Attempt { login, host, .. }: Attempt<'_>,
        checked: Option<User>,
        bound: Option<&Namespace>,
    ) -> Result<Session, NotAdmitted> {
        let login = Login::read(login, bound).ok_or(NotAdmitted)?;
        let session = login.session(checked, host, self.image().tenancy());
        session.filter(|session| self.rights(session).is_admitted()).ok_or(NotAdmitted)
    }

    /// Notes a login that has failed. The `reason` must hold no secret.
    pub fn refuse_login(&self, attempt: Attempt<'_>, reason: &str) {
        self.audit.login_failed(attempt, reason);
        self.count_login("failed");
    }

    /// Notes that a connection has logged in again, as the same user.
    pub fn note_renewal(&self) {
        self.count_login("renewed");
    }

    /// The same user's session in another namespace.
    pub fn enter(&self, session: &Session, namespace: &Namespace) -> Result<Session, NotAdmitted> {
        let moved = session.moved_to(namespace, self.image().tenancy());
        let moved = moved.filter(|moved| self.rights(moved).is_admitted());
        match &moved {
            Some(moved) if namespace != session.namespace() => self.audit.entered(moved),
            Some(_) => {}
            None => self.deny_other(session, Operation::Describe, "Namespace", namespace.as_str()),
        }
        moved.ok_or(NotAdmitted)
    }

    /// A refusal is audited. Where something is only left out of a list, ask [`Self::rights`].
    pub fn authorize(
        &self,
        session: &Session,
        operation: Operation,
        resource: Resource<'_>,
    ) -> Result<(), Denied> {
        if self.rights(session).allows(operation, resource) {
            return Ok(());
        }
        self.audit.denied(session, operation, resource);
        self.count_denial();
        Err(Denied { operation, kind: resource.kind_and_name().0 })
    }

    /// Those of the session's namespace that it may describe.
    pub fn visible_topics(&self, session: &Session) -> Vec<Arc<Topic>> {
        let (rights, image) = (self.rights(session), self.image());
        let is_seen = |it: &&Arc<Topic>| {
            rights.allows(Operation::Describe, Resource::Topic(it.name.as_str()))
        };
        image.topics_in(session.namespace()).filter(is_seen).cloned().collect()
    }

    pub fn authorize_creation(&self, session: &Session, topic: &str) -> Result<(), Denied> {
        match self.rights(session).allows(Operation::Create, Resource::Namespace) {
            true => Ok(()),
            false => self.authorize(session, Operation::Create, Resource::Topic(topic)),
        }
    }

    /// For a step of a topic's deletion. Whoever may delete every topic needs no right on this one.
    pub fn authorize_deletion(
        &self,
        session: &Session,
        step: Operation,
        topic: &str,
    ) -> Result<(), Denied> {
        match self.rights(session).allows(Operation::Delete, Resource::Namespace) {
            true => Ok(()),
            false => self.authorize(session, step, Resource::Topic(topic)),
        }
    }

    /// A name is authorized before it is looked up, or the error would reveal which topics exist.
    /// Another namespace's id is as unknown as one that nobody has.
    pub fn authorized_topic(
        &self,
        session: &Session,
        operation: Operation,
        key: &TopicKey,
    ) -> Result<LocalTopic<'_>, PartitionError> {
        let authorize = |name| self.authorize(session, operation, Resource::Topic(name));
        if let TopicKey::Name(name) = key {
            authorize(name)?;
            return self.topic_named(session.namespace(), name);
        }
        let topic = self.topic(session.namespace(), key)?;
        self.authorize(session, operation, Resource::Topic(topic.name()))?;
        Ok(topic)
    }

    /// Writes an administrative change to the audit log and to the broker's own.
    pub fn note_change(&self, session: &Session, summary: &str) {
        tracing::info!("{summary}");
        self.audit.changed(session, summary);
    }

    pub(crate) fn deny_other(
        &self,
        session: &Session,
        operation: Operation,
        kind: &str,
        name: &str,
    ) {
        self.audit.denied_other(session, operation, kind, name);
        self.count_denial();
    }

    fn count_login(&self, outcome: &'static str) {
        metrics::with_local_recorder(&*self.meters, || {
            metrics::describe_counter!(LOGINS, "Logins, by outcome.");
            metrics::counter!(LOGINS, "outcome" => outcome).increment(1);
        });
    }

    fn count_denial(&self) {
        metrics::with_local_recorder(&*self.meters, || {
            metrics::describe_counter!(
                DENIALS,
                "Operations that were refused for lack of a right."
            );
            metrics::counter!(DENIALS).increment(1);
        });
    }
}
