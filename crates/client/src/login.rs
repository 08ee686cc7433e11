//! Logging in on a connection, at first and again before its session ends (KIP-368).

use std::time::Duration;

use bytes::Bytes;
use klamm_protocol::ErrorCode;
use klamm_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use klamm_security::sasl::Credentials;
use tokio::time::Instant;

use crate::{ClientError, Connection, Options};

/// How much of a session passes before it is renewed.
const RENEWAL_SHARE: f64 = 0.8;

impl Connection {
    /// Returns when to do it again. Nothing else may be sent meanwhile.
    pub(crate) async fn log_in(
        &self,
        credentials: &Credentials,
    ) -> Result<Option<Instant>, ClientError> {
        let mechanism = credentials.mechanism().name();
        let (mut exchange, first) = credentials.begin().await.map_err(|it| self.no_login(it))?;
        let version = self.version::<SaslHandshakeRequest>()?;
        let request = SaslHandshakeRequest::default().with_mechanism(mechanism.into());
        let reply = self.call_in_login(version, &request).await?;
        match ErrorCode::try_from_code(reply.error_code) {
            None => {}
            Some(ErrorCode::UnsupportedSaslMechanism) => {
                let offered = names(&reply.mechanisms);
                return Err(self.no_login(format_args!("it has {offered}, not {mechanism}")));
            }
            Some(_) => return Err(self.no_login("it asks for none; check security.protocol")),
        }
        let mut message = first;
        loop {
            let began = Instant::now();
            let (answer, lifetime) = match version {
                0 => (self.exchange_bare(message).await?, Duration::ZERO),
                _ => self.exchange(message).await?,
            };
            match exchange.answer(&answer).await.map_err(|it| self.no_login(it))? {
                Some(next) => message = next,
                None if lifetime.is_zero() => return Ok(None),
                None => return Ok(began.checked_add(lifetime.mul_f64(RENEWAL_SHARE))),
            }
        }
    }

    async fn exchange(&self, message: Vec<u8>) -> Result<(Bytes, Duration), ClientError> {
        let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
        let version = self.version::<SaslAuthenticateRequest>()?;
        let reply = self.call_in_login(version, &request).await?;
        if reply.error_code != 0 {
            return Err(self.no_login(reply.error_message.as_deref().unwrap_or("it was refused")));
        }
        let lifetime = Duration::from_millis(reply.session_lifetime_ms.try_into().unwrap_or(0));
        Ok((reply.auth_bytes, lifetime))
    }

    /// Before Kafka 1.0, messages travel without a header, and a refusal just ends the connection.
    async fn exchange_bare(&self, message: Vec<u8>) -> Result<Bytes, ClientError> {
        self.call_bare(&message).await.map_err(|error| match error {
            ClientError::Lost { .. } => self.no_login("it hung up; check the user and password"),
            other => other,
        })
    }

    fn no_login(&self, cause: impl ToString) -> ClientError {
        ClientError::Login { address: self.address().to_owned(), cause: cause.to_string() }
    }

    /// A listener hangs up on whoever has not logged in. This finds out whether that was the cause.
    pub(crate) async fn missing_login(address: &str, options: &Options) -> Option<ClientError> {
        let options = Options { namespace: None, ..options.clone() };
        let connection = Self::open(address, &options).await.ok()?;
        let reply = connection.call(&SaslHandshakeRequest::default()).await.ok()?;
        (reply.error_code == ErrorCode::UnsupportedSaslMechanism.code()).then(|| {
            connection.no_login(format_args!(
                "it asks for a login with {}, and security.protocol is {}",
                names(&reply.mechanisms),
                options.security.protocol()
            ))
        })
    }
}

fn names(mechanisms: &[klamm_protocol::StrBytes]) -> String {
    mechanisms.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(" or ")
}
