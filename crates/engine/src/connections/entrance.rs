//! A login in one step, as HTTP and Pulsar's protocol have it: a password, a token or the connection's
//! certificate, for the same users as on a Kafka listener.

use std::net::IpAddr;

use klamm_metadata::settings::EntranceSettings;
use klamm_security::sasl::{LoginFailure, Logins, Proof};
use klamm_security::{Attempt, Certified, Gate, Session, SetupError};

use crate::Engine;

/// What such a listener asks of its clients.
pub struct Entrance {
    pub gate: Gate,
    pub takes_anonymous: bool,
    listener: &'static str,
}

/// What a client has shown. It has no `Debug`, which would print its secret.
#[derive(Clone, Copy)]
pub enum Credential<'a> {
    Nothing,
    /// As `user:password`.
    Password(&'a str),
    Token(&'a str),
    Certificate(&'a Certified),
    /// With why it is none of those.
    Unreadable(&'static str),
}

#[derive(Debug, thiserror::Error)]
pub enum LoginRefusal {
    #[error("it has shown no login")]
    Missing,
    /// With the reason, which is for the operator alone.
    #[error("{0}")]
    Failed(String),
}

impl Entrance {
    /// Reads the stores and the keys for tokens, and so may block.
    pub fn new(settings: &EntranceSettings) -> Result<Self, SetupError> {
        let &EntranceSettings { name: listener, takes_anonymous, .. } = settings;
        Ok(Self { gate: Gate::new(&settings.security)?, takes_anonymous, listener })
    }

    pub fn logins(&self) -> &Logins {
        self.gate.logins.as_ref().expect("an entrance takes logins")
    }

    /// Returns the session, and the proof behind it unless it is anonymous.
    pub async fn log_in(
        &self,
        engine: &Engine,
        host: IpAddr,
        shown: Credential<'_>,
    ) -> Result<(Session, Option<Proof>), LoginRefusal> {
        if matches!(shown, Credential::Nothing) && self.takes_anonymous {
            return Ok((engine.admit_anonymous(host, None).or(Err(LoginRefusal::Missing))?, None));
        }
        let (how, proof) = self.prove(engine, host, shown).await?;
        let attempt = Attempt { login: &proof.login, how, listener: self.listener, host };
        match engine.sign_in(attempt, proof.checked.clone(), None) {
            Ok(session) => Ok((session, Some(proof))),
            Err(error) => Err(self.hold_back(error.to_string()).await),
        }
    }

    /// Checks a credential, and says how the audit log calls its kind. A failure is audited.
    pub async fn prove(
        &self,
        engine: &Engine,
        host: IpAddr,
        shown: Credential<'_>,
    ) -> Result<(&'static str, Proof), LoginRefusal> {
        let explain = |failure: LoginFailure| (failure.login, failure.reason.to_owned());
        let nameless = |reason: &str| Err((String::new(), reason.to_owned()));
        let (how, proved) = match shown {
            Credential::Nothing => return Err(LoginRefusal::Missing),
            Credential::Password(pair) => match pair.split_once(':') {
                Some((login, password)) => {
                    let tenancy = engine.image().tenancy().clone();
                    let accounts = engine.accounts(&tenancy, None);
                    let proved = self.logins().check_password(login, password, accounts).await;
                    ("Basic", proved.map_err(explain))
                }
                None => ("Basic", nameless("it is not user:password")),
            },
            Credential::Token(token) => {
                ("Bearer", self.logins().check_token(token.trim()).await.map_err(explain))
            }
            Credential::Certificate(Ok(login)) => {
                let proof = Proof { login: login.clone(), checked: None, lifetime: None };
                (Gate::CERTIFICATE, Ok(proof))
            }
            Credential::Certificate(Err(why)) => (Gate::CERTIFICATE, nameless(why)),
            Credential::Unreadable(why) => ("", nameless(why)),
        };
        match proved {
            Ok(proof) => Ok((how, proof)),
            Err((login, why)) => {
                let attempt = Attempt { login: &login, how, listener: self.listener, host };
                engine.refuse_login(attempt, &why);
                Err(self.hold_back(why).await)
            }
        }
    }

    async fn hold_back(&self, why: String) -> LoginRefusal {
        tokio::time::sleep(self.gate.failure_delay).await;
        LoginRefusal::Failed(why)
    }
}
