//! The server's half of each mechanism. An unknown user gets the same messages as a wrong password,
//! after the same work.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use klamm_metadata::settings::{Mechanism, SaslSettings, Secret};
use klamm_metadata::{ScramCredential, ScramMechanism, User};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::Accounts;
use super::messages::{Bearer, Plain, ScramFinal, ScramFirst};
use super::tokens::Tokens;
use crate::{Login, SetupError, scram};

const WRONG_PASSWORD: &str = "the password is wrong";
const UNKNOWN_USER: &str = "there is no such user";
const MALFORMED: &str = "the message is malformed";
const OTHER_NAME: &str = "it asked to act as another user";
const BAD_TOKEN: &str = r#"{"status":"invalid_token"}"#;

/// Strangers can make us hash passwords, but with at most half of the cores.
static HASHERS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(std::thread::available_parallelism().map_or(1, |it| it.get().div_ceil(2)))
});
static DECOY_KEY: LazyLock<[u8; 32]> = LazyLock::new(scram::random);

/// What one listener takes.
pub struct Logins {
    mechanisms: Vec<(Mechanism, Option<Duration>)>,
    passwords: BTreeMap<String, Secret>,
    tokens: Option<Tokens>,
    max_request_bytes: usize,
}

/// A client has shown who it is.
#[derive(Clone, Debug)]
pub struct Proof {
    pub login: String,
    /// The account whose password was right.
    pub checked: Option<User>,
    /// How long until it must log in again.
    pub lifetime: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct LoginFailure {
    /// Empty if it never came to one.
    pub login: String,
    /// For the operator. The client is told [`Exchange::refusal`].
    pub reason: &'static str,
}

impl LoginFailure {
    fn new<T>(login: &str, reason: &'static str) -> Result<T, Self> {
        Err(Self { login: login.to_owned(), reason })
    }
}

pub enum Step {
    Challenge(Vec<u8>),
    /// The token is refused. The client is to be told so, and its next message fails.
    Rejection(Vec<u8>, LoginFailure),
    /// With the last message, which only a client that is then admitted may get.
    Proved(Proof, Vec<u8>),
}

/// One login under way.
pub struct Exchange {
    mechanism: Mechanism,
    max_lifetime: Option<Duration>,
    state: State,
}

enum State {
    Begun,
    Challenged(Box<Challenge>),
    Failed(LoginFailure),
}

struct Challenge {
    login: String,
    account: Option<User>,
    credential: Arc<ScramCredential>,
    header: String,
    nonce: String,
    /// The first two messages.
    transcript: String,
}

impl Logins {
    /// Reads the keys for tokens, and so may block.
    pub fn new(settings: &SaslSettings) -> Result<Self, SetupError> {
        Ok(Self {
            mechanisms: settings.mechanisms.clone(),
            passwords: settings.passwords.clone(),
            tokens: settings.tokens.as_ref().map(Tokens::new).transpose()?,
            max_request_bytes: settings.max_request_bytes,
        })
    }

    pub fn mechanisms(&self) -> impl Iterator<Item = Mechanism> {
        self.mechanisms.iter().map(|(mechanism, _)| *mechanism)
    }

    /// Before a login.
    pub fn max_request_bytes(&self) -> usize {
        self.max_request_bytes
    }

    /// `None` if the mechanism is not enabled.
    pub fn begin(&self, mechanism: &str) -> Option<Exchange> {
        let &(mechanism, max_lifetime) =
            self.mechanisms.iter().find(|(enabled, _)| enabled.name() == mechanism)?;
        Some(Exchange { mechanism, max_lifetime, state: State::Begun })
    }

    /// Takes the password of the JAAS entry, or that of a stored credential.
    pub async fn check_password(
        &self,
        login: &str,
        password: &str,
        accounts: Accounts<'_>,
    ) -> Result<Proof, LoginFailure> {
        let account = accounts.find(login, |user| self.listed(user).is_some());
        let proof = Proof { login: login.to_owned(), checked: account.clone(), lifetime: None };
        if password.is_empty() {
            return LoginFailure::new(login, WRONG_PASSWORD);
        }
        let digest = |text: &str| scram::hash(ScramMechanism::Sha256, text.as_bytes());
        let listed = account.as_ref().and_then(|user| self.listed(user));
        if listed.is_some_and(|listed| digest(listed.expose()).ct_eq(&digest(password)).into()) {
            return Ok(proof);
        }

        let stored = account.as_ref().and_then(|user| accounts.credentials(user));
        let mut candidates: Vec<_> = stored.cloned().into_iter().flatten().collect();
        // Most users have a credential of each kind, so each check costs one of each.
        for mechanism in ScramMechanism::ALL {
            if stored.is_none_or(|stored| !stored.contains_key(&mechanism)) {
                candidates.push((mechanism, decoy(mechanism, login, accounts)));
            }
        }
        let (password, turn) = (Secret::new(password), HASHERS.acquire().await);
        let is_right = super::blocking(move || {
            let _turn = turn;
            candidates.iter().any(|(mechanism, stored)| {
                let ScramCredential { salt, iterations, stored_key, .. } = &**stored;
                let salted =
                    scram::salted_password(*mechanism, password.expose(), salt, *iterations);
                let key = scram::hash(*mechanism, &scram::client_key(*mechanism, &salted));
                key.ct_eq(stored_key).into()
            })
        });
        match (is_right.await, account) {
            (true, Some(_)) => Ok(proof),
            (false, Some(_)) => LoginFailure::new(login, WRONG_PASSWORD),
            (_, None) => LoginFailure::new(login, UNKNOWN_USER),
        }
    }

    pub async fn check_token(&self, token: &str) -> Result<Proof, LoginFailure> {
        let Some(tokens) = &self.tokens else {
            return LoginFailure::new("", "tokens are not taken here");
        };
        match tokens.check(token).await {
            Ok((login, lifetime)) => Ok(Proof { login, checked: None, lifetime: Some(lifetime) }),
            Err(reason) => LoginFailure::new("", reason),
        }
    }

    fn listed(&self, user: &User) -> Option<&Secret> {
        self.passwords.get(&user.to_string())
    }
}

impl Exchange {
    pub fn mechanism(&self) -> Mechanism {
        self.mechanism
    }

    /// All that a client learns of why its login failed, in Kafka's words.
    pub fn refusal(&self) -> String {
        match self.mechanism {
            Mechanism::Plain => "Authentication failed: Invalid username or password".into(),
            Mechanism::OAuthBearer => BAD_TOKEN.into(),
            Mechanism::Scram(_) => format!(
                "Authentication failed during authentication due to invalid credentials with SASL \
                 mechanism {}",
                self.mechanism
            ),
        }
    }

    /// Takes the client's next message. After a proof or a failure, every step fails.
    pub async fn step(
        &mut self,
        message: &[u8],
        logins: &Logins,
        accounts: Accounts<'_>,
    ) -> Result<Step, LoginFailure> {
        let malformed = || LoginFailure { login: String::new(), reason: MALFORMED };
        let state = std::mem::replace(&mut self.state, State::Failed(malformed()));
        let message = str::from_utf8(message).map_err(|_| malformed())?;
        let (proof, last) = match (state, self.mechanism) {
            (State::Begun, Mechanism::Plain) => {
                let Plain { acts_as, login, password } =
                    Plain::parse(message).ok_or_else(malformed)?;
                check_same(acts_as, login)?;
                (logins.check_password(login, password, accounts).await?, String::new())
            }
            (State::Begun, Mechanism::OAuthBearer) => {
                let Bearer { acts_as, token } = Bearer::parse(message).ok_or_else(malformed)?;
                match logins.check_token(token).await {
                    Ok(proof) => check_same(&acts_as, &proof.login).map(|()| (proof, "".into()))?,
                    Err(failure) => {
                        self.state = State::Failed(failure.clone());
                        return Ok(Step::Rejection(BAD_TOKEN.into(), failure));
                    }
                }
            }
            (State::Begun, Mechanism::Scram(mechanism)) => {
                let first = ScramFirst::parse(message).ok_or_else(malformed)?;
                let (challenge, text) = Challenge::new(mechanism, first, accounts)?;
                self.state = State::Challenged(challenge.into());
                return Ok(Step::Challenge(text.into()));
            }
            (State::Challenged(challenge), Mechanism::Scram(mechanism)) => {
                challenge.check(mechanism, message, accounts)?
            }
            (State::Challenged(_), _) => return Err(malformed()),
            (State::Failed(failure), _) => return Err(failure),
        };
        let lifetime = proof.lifetime.into_iter().chain(self.max_lifetime).min();
        Ok(Step::Proved(Proof { lifetime, ..proof }, last.into()))
    }
}

fn check_same(acts_as: &str, login: &str) -> Result<(), LoginFailure> {
    if acts_as.is_empty() || acts_as == login {
        Ok(())
    } else {
        LoginFailure::new(login, OTHER_NAME)
    }
}

impl Challenge {
    fn new(
        mechanism: ScramMechanism,
        first: ScramFirst<'_>,
        accounts: Accounts<'_>,
    ) -> Result<(Self, String), LoginFailure> {
        let login = first.login;
        check_same(&first.acts_as, &login)?;
        if first.is_delegation_token {
            return LoginFailure::new("", "delegation tokens are not served");
        }
        let account = accounts.find(&login, |_| false);
        let stored = account.as_ref().and_then(|user| accounts.credentials(user)?.get(&mechanism));
        let account = account.filter(|_| stored.is_some());
        let credential = stored.cloned().unwrap_or_else(|| decoy(mechanism, &login, accounts));
        let nonce = format!("{}{}", first.nonce, BASE64_URL_SAFE_NO_PAD.encode(scram::random()));
        let salt = BASE64_STANDARD.encode(&credential.salt);
        let text = format!("r={nonce},s={salt},i={}", credential.iterations);
        let (header, transcript) = (first.header.into(), format!("{},{text}", first.bare));
        Ok((Self { login, account, credential, header, nonce, transcript }, text))
    }

    fn check(
        self,
        mechanism: ScramMechanism,
        message: &str,
        accounts: Accounts<'_>,
    ) -> Result<(Proof, String), LoginFailure> {
        let Self { login, account, credential, .. } = self;
        // librdkafka before 2.6.1 repeats its own nonce in front. The proof covers the text as sent.
        let last = ScramFinal::parse(message).filter(|last| {
            last.header == self.header.as_bytes()
                && last.nonce.ends_with(&self.nonce)
                && last.proof.len() == credential.stored_key.len()
        });
        let Some(last) = last else { return LoginFailure::new(&login, MALFORMED) };
        let transcript = format!("{},{}", self.transcript, last.without_proof);
        let sign = |key| scram::sign(mechanism, key, transcript.as_bytes());
        let client_key = scram::xor(&last.proof, &sign(&credential.stored_key));
        let is_right = scram::hash(mechanism, &client_key).ct_eq(&credential.stored_key);
        // The user may have been removed since the challenge.
        if account.as_ref().and_then(|user| accounts.credentials(user)).is_none() {
            return LoginFailure::new(&login, "there is no such user with this mechanism");
        }
        if !bool::from(is_right) {
            return LoginFailure::new(&login, WRONG_PASSWORD);
        }
        let verifier = format!("v={}", BASE64_STANDARD.encode(sign(&credential.server_key)));
        Ok((Proof { login, checked: account, lifetime: None }, verifier))
    }
}

/// Stands in for a credential that does not exist. No password fits it, and its salt is the same
/// at each attempt, however the user is spelled.
fn decoy(mechanism: ScramMechanism, login: &str, accounts: Accounts<'_>) -> Arc<ScramCredential> {
    let own = Login::read(login, accounts.bound).map(|login| login.accounts()[0].to_string());
    let name = own.as_deref().unwrap_or(login).as_bytes();
    let salt = scram::salt_from(&scram::sign(mechanism, &*DECOY_KEY, name));
    Arc::new(scram::credential(mechanism, &scram::random(), &salt, scram::DEFAULT_ITERATIONS))
}
