//! The client's half of each mechanism.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use klamm_metadata::ScramMechanism;
use klamm_metadata::settings::{ClientLogin, Mechanism, Place, Secret, TokenSource};
use parking_lot::Mutex;
use serde_json::Value;
use subtle::ConstantTimeEq;

use super::messages::escape;
use super::tokens::expiry;
use crate::{SetupError, fetch, scram};

/// A server that asks for more is refused, or it could keep us busy for hours.
const MAX_ITERATIONS: u32 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ClientLoginError {
    #[error("cannot get a token: {0}")]
    NoToken(#[from] SetupError),
    #[error("{0}")]
    BadServer(&'static str),
}

/// What a client logs in with, and what it has worked out for earlier logins.
pub struct Credentials {
    login: ClientLogin,
    salted: Mutex<Vec<Salted>>,
    /// With the time to get the next.
    token: tokio::sync::Mutex<Option<(Secret, SystemTime)>>,
}

struct Salted {
    salt: Vec<u8>,
    iterations: u32,
    password: Vec<u8>,
}

/// One login under way.
pub struct ClientExchange<'a> {
    credentials: &'a Credentials,
    state: State,
}

enum State {
    Sent,
    SentToken,
    SentFirst { mechanism: ScramMechanism, bare: String, nonce: String },
    SentProof { expected: String },
}

impl Credentials {
    pub(crate) fn new(login: ClientLogin) -> Self {
        Self { login, salted: Mutex::default(), token: Default::default() }
    }

    pub fn mechanism(&self) -> Mechanism {
        self.login.mechanism()
    }

    /// Returns the first message too.
    pub async fn begin(&self) -> Result<(ClientExchange<'_>, Vec<u8>), ClientLoginError> {
        let (state, message) = match &self.login {
            ClientLogin::Plain { user, password } => {
                (State::Sent, format!("\0{user}\0{}", password.expose()))
            }
            ClientLogin::Scram { mechanism, user, .. } => {
                let nonce = BASE64_URL_SAFE_NO_PAD.encode(scram::random());
                let bare = format!("n={},r={nonce}", escape(user));
                let message = format!("n,,{bare}");
                (State::SentFirst { mechanism: *mechanism, bare, nonce }, message)
            }
            ClientLogin::Token(source) => {
                let token = self.token(source).await?;
                (State::SentToken, format!("n,,\x01auth=Bearer {}\x01\x01", token.expose()))
            }
        };
        Ok((ClientExchange { credentials: self, state }, message.into()))
    }

    /// The same login as the value of HTTP's `Authorization` header.
    pub async fn http_authorization(&self) -> Result<Secret, ClientLoginError> {
        Ok(Secret::new(match &self.login {
            ClientLogin::Plain { user, password } | ClientLogin::Scram { user, password, .. } => {
                basic(user, password)
            }
            ClientLogin::Token(source) => format!("Bearer {}", self.token(source).await?.expose()),
        }))
    }

    /// The login that a server will see, which takes a token's user from `subject_claim`.
    pub(crate) async fn login(&self, subject_claim: &str) -> Result<String, SetupError> {
        Ok(match &self.login {
            ClientLogin::Plain { user, .. } | ClientLogin::Scram { user, .. } => user.clone(),
            ClientLogin::Token(source) => {
                let claims = unchecked_claims(self.token(source).await?.expose());
                claims[subject_claim].as_str().unwrap_or_default().to_owned()
            }
        })
    }

    async fn token(&self, source: &TokenSource) -> Result<Secret, SetupError> {
        let (mut held, now) = (self.token.lock().await, SystemTime::now());
        if let Some((token, _)) = held.as_ref().filter(|(_, renewal)| now < *renewal) {
            return Ok(token.clone());
        }
        let source = source.clone();
        let is_file = matches!(source.url.place, Place::File(_));
        let token = super::blocking(move || obtain(&source)).await?;
        let end = expiry(&unchecked_claims(token.expose())).filter(|_| !is_file);
        let life = end.and_then(|end| (UNIX_EPOCH + end).duration_since(now).ok());
        // Sooner than a session is renewed, so that the renewal gains time.
        *held = Some((token.clone(), now + life.unwrap_or(Duration::ZERO) / 2));
        Ok(token)
    }

    async fn salted(&self, mechanism: ScramMechanism, salt: Vec<u8>, iterations: u32) -> Vec<u8> {
        let is_it = |known: &&Salted| known.salt == salt && known.iterations == iterations;
        if let Some(known) = self.salted.lock().iter().find(is_it) {
            return known.password.clone();
        }
        let ClientLogin::Scram { password, .. } = self.login.clone() else { return Vec::new() };
        let (salt, salted) = super::blocking(move || {
            let salted = scram::salted_password(mechanism, password.expose(), &salt, iterations);
            (salt, salted)
        })
        .await;
        // Until its users are stored, each voter of a new cluster has drawn a salt of its own.
        let mut known = self.salted.lock();
        known.truncate(7);
        known.insert(0, Salted { salt, iterations, password: salted.clone() });
        salted
    }
}

impl ClientExchange<'_> {
    /// Takes the server's message, and returns the next to send. `None` once the login is done.
    pub async fn answer(&mut self, message: &[u8]) -> Result<Option<Vec<u8>>, ClientLoginError> {
        match std::mem::replace(&mut self.state, State::Sent) {
            // The server has said why it refuses the token, and fails the login once that is confirmed.
            State::SentToken if !message.is_empty() => Ok(Some(vec![1])),
            State::Sent | State::SentToken => Ok(None),
            State::SentProof { expected } if expected.as_bytes().ct_eq(message).into() => Ok(None),
            State::SentProof { .. } => {
                Err(ClientLoginError::BadServer("the server does not know the password"))
            }
            State::SentFirst { mechanism, bare, nonce } => {
                let challenge = str::from_utf8(message).unwrap_or_default();
                let (both_nonces, salt, iterations) = read_challenge(challenge, &nonce)
                    .ok_or(ClientLoginError::BadServer("the server's challenge is unusable"))?;
                let salted = self.credentials.salted(mechanism, salt, iterations).await;
                let keys = scram::credential(mechanism, &salted, &[], iterations);
                let without_proof = format!("c=biws,r={both_nonces}");
                let transcript = format!("{bare},{challenge},{without_proof}");
                let sign = |key| scram::sign(mechanism, key, transcript.as_bytes());
                let proof =
                    scram::xor(&scram::client_key(mechanism, &salted), &sign(&keys.stored_key));
                let expected = format!("v={}", BASE64_STANDARD.encode(sign(&keys.server_key)));
                self.state = State::SentProof { expected };
                Ok(Some(format!("{without_proof},p={}", BASE64_STANDARD.encode(proof)).into()))
            }
        }
    }
}

fn read_challenge<'a>(text: &'a str, own_nonce: &str) -> Option<(&'a str, Vec<u8>, u32)> {
    let mut parts = text.split(',');
    let nonce = parts.next()?.strip_prefix("r=").filter(|it| it.starts_with(own_nonce))?;
    let salt = BASE64_STANDARD.decode(parts.next()?.strip_prefix("s=")?).ok()?;
    let iterations = parts.next()?.strip_prefix("i=")?.parse().ok()?;
    let is_sane = (scram::DEFAULT_ITERATIONS..=MAX_ITERATIONS).contains(&iterations);
    is_sane.then_some((nonce, salt, iterations))
}

fn basic(user: &str, password: &Secret) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{}", password.expose())))
}

fn obtain(source: &TokenSource) -> Result<Secret, SetupError> {
    let token = match &source.url.place {
        Place::File(path) => fetch::file(path).map(|text| {
            String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').trim().to_owned()
        }),
        Place::Http(address) => {
            let mut form = vec![("grant_type", "client_credentials")];
            form.extend(source.scope.as_deref().map(|scope| ("scope", scope)));
            let authorization = basic(&source.client_id, &source.client_secret);
            fetch::post(address, &authorization, &form).and_then(|answer| {
                let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
                let token = answer["access_token"].as_str().map(str::to_owned);
                token.ok_or("the answer has no access_token".into())
            })
        }
    };
    let token =
        token.and_then(|it| if it.is_empty() { Err("the token is empty".into()) } else { Ok(it) });
    token.map(Secret::new).map_err(|why| SetupError::new(&source.url.origin, why))
}

/// Of our own token. Null if it is not a JWT.
fn unchecked_claims(token: &str) -> Value {
    let payload = token.split('.').nth(1).and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
    payload.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
}
