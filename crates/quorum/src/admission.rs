//! How a connection to the controller listener begins: TLS, a greeting, a login, and the check that
//! whoever has logged in is a node. Until then frames are small, and nothing is answered.
//!
//! This is also where the two ends agree on a format, so it is the same in every format.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use klamm_metadata::settings::{AccessSettings, QuorumSettings};
use klamm_metadata::{ClusterFormat, Tenancy, User};
use klamm_security::sasl::{Accounts, InitialUsers, Proof, Step};
use klamm_security::{Attempt, Audit, Certified, Dialer, Gate, Login, Rights, SetupError};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use crate::blocking;
use crate::wire::Connection;

const GREETING: &[u8] = b"KLAMM QUORUM";
/// Takes any token.
const MAX_LOGIN_BYTES: usize = 64 << 10;
const MAX_LOGGED_LOGIN_BYTES: usize = 100;
const NOT_A_NODE: &str = "this user is not a node; name it in super.users";

/// What the controller listener goes by, beside its own settings.
#[derive(Clone, Default)]
pub struct Access {
    pub settings: AccessSettings,
    pub initial_users: Arc<InitialUsers>,
    pub audit: Arc<Audit>,
}

/// The mechanism, and its first message.
type Hello = Option<(String, Vec<u8>)>;

#[derive(Serialize, Deserialize)]
enum Verdict {
    Challenge(Vec<u8>),
    Admitted { last: Vec<u8>, format: ClusterFormat, lifetime: Option<Duration> },
    Refused(String),
}

pub(crate) struct Door {
    pub(crate) gate: Gate,
    listener: String,
    own_login: Option<String>,
    newest: ClusterFormat,
    access: Access,
}

struct Refusal {
    login: String,
    how: &'static str,
    /// For this node's log.
    reason: String,
    /// For the other end.
    told: String,
}

impl Refusal {
    fn open(login: &str, how: &'static str, reason: impl ToString) -> Self {
        Self { login: login.into(), how, reason: reason.to_string(), told: reason.to_string() }
    }

    fn to_error(&self) -> io::Error {
        let login = &self.login[..self.login.floor_char_boundary(MAX_LOGGED_LOGIN_BYTES)];
        let why = format!("the login {login:?} failed: {}", self.reason);
        io::Error::new(io::ErrorKind::PermissionDenied, why)
    }
}

/// Both ends of this node's security.
pub(crate) async fn prepare(
    settings: &QuorumSettings,
    access: Access,
) -> Result<(Door, Dialer), SetupError> {
    let (listener, security) = (settings.listener.clone(), settings.security.clone());
    let (gate, dialer) = blocking(move || {
        let gate = listener.map(|it| Gate::new(&it.security)).transpose()?;
        Ok::<_, SetupError>((gate.unwrap_or_default(), Dialer::new(&security)?))
    })
    .await?;
    let own = settings.listener.as_ref();
    let own_login = dialer.own_login(own.map(|it| &it.security), &access.settings).await?;
    let listener = own.map(|it| it.name.clone()).unwrap_or_default();
    Ok((Door { gate, listener, own_login, newest: settings.newest_format, access }, dialer))
}

/// A refusal has the kind `PermissionDenied`, and a fault of TLS `InvalidData`.
pub(crate) async fn enter(
    dialer: &Dialer,
    newest: ClusterFormat,
    address: &str,
    tcp: TcpStream,
) -> io::Result<Connection> {
    let refused = |why: String| io::Error::new(io::ErrorKind::PermissionDenied, why);
    let (mut exchange, mut hello): (_, Hello) = (None, None);
    if let Some(credentials) = dialer.credentials() {
        let (begun, first) = credentials.begin().await.map_err(|it| refused(it.to_string()))?;
        (exchange, hello) = (Some(begun), Some((credentials.mechanism().name().into(), first)));
    }
    let mut connection = Connection::new(dialer.secure(address, tcp).await?, MAX_LOGIN_BYTES);
    connection.send(&GREETING).await?;
    connection.send(&newest).await?;
    connection.send(&hello).await?;
    loop {
        let (message, admission) = match connection.receive().await? {
            Verdict::Refused(why) => return Err(refused(why)),
            Verdict::Challenge(message) => (message, None),
            Verdict::Admitted { last, format, lifetime } => (last, Some((format, lifetime))),
        };
        let next = match &mut exchange {
            Some(it) => it.answer(&message).await.map_err(|it| refused(it.to_string()))?,
            None => None,
        };
        match (next, admission) {
            (Some(next), None) => connection.send(&next).await?,
            (None, Some((format, lifetime))) => return Ok(connection.admitted(format, lifetime)),
            _ => return Err(refused("it broke off the login".into())),
        }
    }
}

impl Door {
    /// An error of the kind `PermissionDenied` or `InvalidData` is worth a line of the log.
    pub(crate) async fn admit(
        &self,
        tcp: TcpStream,
        host: IpAddr,
        tenancy: Arc<Tenancy>,
    ) -> io::Result<Connection> {
        let (stream, certified) = self.gate.accept(tcp).await.inspect_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                self.note(host, &Refusal::open("", Gate::TLS, error));
            }
        })?;
        let mut connection = Connection::new(stream, MAX_LOGIN_BYTES);
        match connection.receive_small::<Vec<u8>>(GREETING.len() + 1).await {
            Ok(greeting) if greeting == GREETING => {}
            Err(closed) if closed.kind() == io::ErrorKind::UnexpectedEof => return Err(closed),
            _ => {
                let why = "it is not a node of Klamm with this security protocol";
                return Err(io::Error::new(io::ErrorKind::InvalidData, why));
            }
        }
        let format = self.newest.min(connection.receive().await?);
        let proved = self.prove(&mut connection, certified, &tenancy).await?;
        match proved
            .and_then(|(proof, how, last)| Ok((self.check(proof, how, host, tenancy)?, last)))
        {
            Ok((lifetime, last)) => {
                connection.send(&Verdict::Admitted { last, format, lifetime }).await?;
                Ok(connection.admitted(format, lifetime))
            }
            Err(refusal) => {
                self.note(host, &refusal);
                tokio::time::sleep(self.gate.failure_delay).await;
                connection.send(&Verdict::Refused(refusal.told.clone())).await?;
                Err(refusal.to_error())
            }
        }
    }

    async fn prove(
        &self,
        connection: &mut Connection,
        certified: Option<Certified>,
        tenancy: &Tenancy,
    ) -> io::Result<Result<(Proof, &'static str, Vec<u8>), Refusal>> {
        let refuse = |why: &str| Ok(Err(Refusal::open("", "", why)));
        let (logins, (mechanism, mut message)) =
            match (&self.gate.logins, connection.receive::<Hello>().await?) {
                (Some(logins), Some(hello)) => (logins, hello),
                (Some(_), None) => return refuse("the controller listener asks for a login"),
                (None, Some(_)) => return refuse("the controller listener has no SASL"),
                (None, None) => {
                    let how = if certified.is_some() { Gate::CERTIFICATE } else { "" };
                    let proof = |login| Proof { login, checked: None, lifetime: None };
                    return Ok(match certified.unwrap_or(Ok(User::ANONYMOUS.into())) {
                        Ok(login) => Ok((proof(login), how, Vec::new())),
                        Err(why) => Err(Refusal::open("", how, why)),
                    });
                }
            };
        let Some(mut exchange) = logins.begin(&mechanism) else {
            return refuse("the mechanism is not enabled (sasl.mechanism.controller.protocol)");
        };
        let accounts = Accounts { tenancy, initial: &self.access.initial_users, bound: None };
        let how = exchange.mechanism().name();
        loop {
            match exchange.step(&message, logins, accounts).await {
                Ok(Step::Challenge(challenge)) => {
                    connection.send(&Verdict::Challenge(challenge)).await?;
                    message = connection.receive().await?;
                }
                Ok(Step::Proved(proof, last)) => return Ok(Ok((proof, how, last))),
                Ok(Step::Rejection(_, failure)) | Err(failure) => {
                    let refusal = Refusal::open(&failure.login, how, failure.reason);
                    return Ok(Err(Refusal { told: exchange.refusal(), ..refusal }));
                }
            }
        }
    }

    /// Returns how long the session lasts.
    fn check(
        &self,
        Proof { login, checked, lifetime }: Proof,
        how: &'static str,
        host: IpAddr,
        tenancy: Arc<Tenancy>,
    ) -> Result<Option<Duration>, Refusal> {
        let session = Login::read(&login, None).and_then(|it| it.session(checked, host, &tenancy));
        let is_node = |session: &_| {
            Rights::new(&self.access.settings, tenancy, session).is_node(self.own_login.as_deref())
        };
        let session =
            session.filter(is_node).ok_or_else(|| Refusal::open(&login, how, NOT_A_NODE))?;
        if !how.is_empty() {
            let attempt = Attempt { login: &login, how, listener: &self.listener, host };
            self.access.audit.logged_in(&session, attempt);
        }
        Ok(lifetime)
    }

    fn note(&self, host: IpAddr, Refusal { login, how, reason, .. }: &Refusal) {
        self.access
            .audit
            .login_failed(Attempt { login, how, listener: &self.listener, host }, reason);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_login_is_cut_for_the_log() {
        let error = Refusal::open(&"€".repeat(20_000), "PLAIN", "why").to_error();
        assert_eq!(error.to_string(), format!("the login {:?} failed: why", "€".repeat(33)));
    }
}
