//! How a connection comes by its session: TLS, a certificate or SASL, and SASL again before a
//! session ends (KIP-368).

use std::time::{Duration, Instant};

use klamm_metadata::settings::Mechanism;
use klamm_metadata::{Namespace, User};
use klamm_protocol::messages::ApiKey;
use klamm_security::sasl::{Exchange, Logins, Proof, Step};
use klamm_security::{Attempt, Gate, Stream};
use tokio::net::TcpStream;

use crate::connection::Hangup;
use crate::meters::api_name;
use crate::peer::Peer;

/// What a listener asks of its clients.
pub(crate) struct Door {
    pub(crate) gate: Gate,
    pub(crate) namespace: Option<Namespace>,
}

/// Where a connection stands with SASL.
#[derive(Default)]
pub(crate) struct Sasl {
    under_way: Option<Box<UnderWay>>,
    done: Option<Box<Done>>,
}

struct UnderWay {
    exchange: Exchange,
    /// After version 0 of the handshake, messages are frames without a header.
    is_bare: bool,
    /// Its failure is already in the audit log.
    is_noted: bool,
}

struct Done {
    mechanism: Mechanism,
    login: String,
    checked: Option<User>,
    end: Option<Instant>,
}

pub(crate) enum Opening {
    Begun,
    NotEnabled(Hangup),
    /// There is no login to make or to renew.
    OutOfPlace,
}

pub(crate) enum Answer {
    /// With the session's lifetime, once there is a session that ends.
    Message(Vec<u8>, Option<Duration>),
    /// With what the client is told.
    Failed(String, Hangup),
    OutOfPlace,
}

impl Peer {
    /// Does all that comes before the first request. Unless the listener has SASL, that gives the
    /// connection its session.
    pub(crate) async fn open(&self, tcp: TcpStream) -> Result<Stream, Hangup> {
        let (engine, Door { gate, namespace }) = (&self.server.engine, &*self.door);
        let (stream, certified) = match gate.accept(tcp).await {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                return Err(self.refuse("", Gate::TLS, &error.to_string()));
            }
            accepted => accepted?,
        };
        let session = match certified {
            _ if gate.logins.is_some() => return Ok(stream),
            None => engine.admit_anonymous(self.address.ip(), namespace.as_ref())?,
            Some(Err(why)) => return Err(self.refuse("", Gate::CERTIFICATE, &why)),
            Some(Ok(login)) => {
                engine.sign_in(self.attempt(&login, Gate::CERTIFICATE), None, namespace.as_ref())?
            }
        };
        self.begin(session)?;
        Ok(stream)
    }

    pub(crate) fn logins(&self) -> Option<&Logins> {
        self.door.gate.logins.as_ref()
    }

    /// Whether the next frame is a message of SASL, and not a request.
    pub(crate) fn expects_bare_message(&self) -> bool {
        self.logins().is_some() && self.sasl.lock().under_way.as_ref().is_some_and(|it| it.is_bare)
    }

    /// A login cannot be interrupted, and a session that has ended can only be renewed.
    pub(crate) fn check_turn(&self, key: i16) -> Result<(), Hangup> {
        if self.logins().is_none() {
            return Ok(());
        }
        let (sasl, is_message) = (self.sasl.lock(), key == ApiKey::SaslAuthenticate as i16);
        match (&sasl.under_way, &sasl.done) {
            (Some(_), _) if is_message => Ok(()),
            (Some(_), _) => Err(Hangup::NotLoggedIn(api_name(key))),
            (None, None) if is_message => Err(Hangup::NotLoggedIn(api_name(key))),
            (None, Some(done)) if done.end.is_some_and(|end| end <= Instant::now()) => {
                (key == ApiKey::SaslHandshake as i16).then_some(()).ok_or(Hangup::SessionEnded)
            }
            (None, _) => Ok(()),
        }
    }

    pub(crate) fn begin_sasl(&self, mechanism: &str, is_bare: bool) -> Opening {
        let mut sasl = self.sasl.lock();
        // As in Kafka, only a session that ends can be renewed.
        let is_due = sasl.done.as_ref().is_none_or(|done| done.end.is_some() && !is_bare);
        let Some(logins) = self.logins().filter(|_| is_due) else { return Opening::OutOfPlace };
        let Some(exchange) = logins.begin(mechanism) else {
            return Opening::NotEnabled(self.refuse("", mechanism, "the mechanism is not enabled"));
        };
        sasl.under_way = Some(UnderWay { exchange, is_bare, is_noted: false }.into());
        Opening::Begun
    }

    pub(crate) async fn answer_sasl(&self, message: &[u8]) -> Answer {
        let under_way = self.sasl.lock().under_way.take();
        let Some((mut under_way, logins)) = under_way.zip(self.logins()) else {
            return Answer::OutOfPlace;
        };
        let (engine, exchange) = (&self.server.engine, &mut under_way.exchange);
        let (tenancy, mechanism) = (engine.image().tenancy().clone(), exchange.mechanism());
        let accounts = engine.accounts(&tenancy, self.door.namespace.as_ref());
        let (told, why) = match exchange.step(message, logins, accounts).await {
            Ok(Step::Challenge(challenge)) => {
                self.sasl.lock().under_way = Some(under_way);
                return Answer::Message(challenge, None);
            }
            Ok(Step::Rejection(notice, failure)) => {
                self.refuse(&failure.login, mechanism.name(), failure.reason);
                under_way.is_noted = true;
                self.sasl.lock().under_way = Some(under_way);
                return Answer::Message(notice, None);
            }
            Ok(Step::Proved(proof, last)) => match self.take_proof(mechanism, proof) {
                Ok(lifetime) => return Answer::Message(last, lifetime),
                Err(why @ Hangup::NotAdmitted(_)) => (exchange.refusal(), why),
                Err(why) => (why.to_string(), why),
            },
            Err(failure) if under_way.is_noted => {
                (exchange.refusal(), Hangup::LoginFailed(failure.reason.into()))
            }
            Err(failure) => {
                (exchange.refusal(), self.refuse(&failure.login, mechanism.name(), failure.reason))
            }
        };
        tokio::time::sleep(self.door.gate.failure_delay).await;
        Answer::Failed(told, why)
    }

    /// A renewal keeps the session, and so the namespace that the connection has entered.
    fn take_proof(&self, mechanism: Mechanism, proof: Proof) -> Result<Option<Duration>, Hangup> {
        let (Proof { login, checked, lifetime }, mut sasl) = (proof, self.sasl.lock());
        match &sasl.done {
            Some(it) if (it.mechanism, &it.login, &it.checked) == (mechanism, &login, &checked) => {
                self.server.engine.note_renewal()
            }
            Some(_) => {
                let why = "a connection cannot change its user or its mechanism";
                return Err(self.refuse(&login, mechanism.name(), why));
            }
            None => {
                let (attempt, bound) =
                    (self.attempt(&login, mechanism.name()), &self.door.namespace);
                self.begin(self.server.engine.sign_in(
                    attempt,
                    checked.clone(),
                    bound.as_ref(),
                )?)?;
            }
        }
        let end = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
        sasl.done = Some(Done { mechanism, login, checked, end }.into());
        Ok(lifetime)
    }

    fn refuse(&self, login: &str, how: &str, reason: &str) -> Hangup {
        self.server.engine.refuse_login(self.attempt(login, how), reason);
        Hangup::LoginFailed(reason.into())
    }

    fn attempt<'a>(&'a self, login: &'a str, how: &'a str) -> Attempt<'a> {
        Attempt { login, how, listener: &self.listener, host: self.address.ip() }
    }
}
