//! Checks signed tokens (JWT) against their issuer's published keys (JWKS).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Header, Validation};
use klamm_metadata::settings::{TokenSettings, Url};
use serde_json::Value;

use crate::reloading::Reloading;
use crate::{SetupError, fetch};

/// A token with an unknown key may follow a rotation. Strangers can make us ask this often.
const MIN_KEY_AGE: Duration = Duration::from_secs(1);

pub(super) struct Tokens {
    settings: TokenSettings,
    keys: Reloading<Vec<Key>>,
}

struct Key {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    public: DecodingKey,
}

impl Key {
    fn may_have_signed(&self, header: &Header) -> bool {
        (header.kid.is_none() || header.kid == self.id)
            && self.algorithm.is_none_or(|algorithm| algorithm == header.alg)
    }
}

impl Tokens {
    pub(super) fn new(settings: &TokenSettings) -> Result<Self, SetupError> {
        let url = settings.keys.clone();
        let keys = Reloading::new(read_keys(&url)?, move |_| read_keys(&url).map(Some));
        Ok(Self { settings: settings.clone(), keys })
    }

    /// The user that a token names, and how long it is good for. No error quotes it.
    pub(super) async fn check(&self, token: &str) -> Result<(String, Duration), &'static str> {
        let header = jsonwebtoken::decode_header(token).or(Err("the token is not a signed JWT"))?;
        let mut keys = self.keys.get(self.settings.refresh).await;
        if !keys.iter().any(|key| key.may_have_signed(&header)) {
            keys = self.keys.newest(MIN_KEY_AGE).await;
        }
        let (validation, mut why) = (self.validation(header.alg), "the token's key is unknown");
        for key in keys.iter().filter(|key| key.may_have_signed(&header)) {
            match jsonwebtoken::decode::<Value>(token, &key.public, &validation) {
                Ok(token) => return self.read(&token.claims),
                Err(error) => why = explain(error.kind()),
            }
        }
        Err(why)
    }

    fn validation(&self, algorithm: Algorithm) -> Validation {
        let TokenSettings { audiences, issuer, clock_skew, .. } = &self.settings;
        let mut validation = Validation::new(algorithm);
        (validation.leeway, validation.validate_nbf) = (clock_skew.as_secs(), true);
        validation.validate_aud = !audiences.is_empty();
        if validation.validate_aud {
            validation.set_audience(audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        if let Some(issuer) = issuer {
            validation.set_issuer(&[issuer]);
            validation.required_spec_claims.insert("iss".into());
        }
        validation
    }

    fn read(&self, claims: &Value) -> Result<(String, Duration), &'static str> {
        // The library passes over a time that it cannot read.
        if claims.get("nbf").is_some_and(|start| start.as_f64().is_none_or(|it| it < 0.0)) {
            return Err("the token's nbf claim is not a time");
        }
        let user = claims[&self.settings.subject_claim].as_str().filter(|it| !it.trim().is_empty());
        let user = user.ok_or("the token names no user (sasl.oauthbearer.sub.claim.name)")?;
        let end = expiry(claims).ok_or("the token's exp claim is not a time")?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let by_grace = end.saturating_add(self.settings.clock_skew).saturating_sub(now);
        Ok((user.to_owned(), end.checked_sub(now).unwrap_or(by_grace)))
    }
}

/// Since 1970.
pub(super) fn expiry(claims: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(claims["exp"].as_f64()?.min(f64::from(u32::MAX))).ok()
}

fn explain(error: &ErrorKind) -> &'static str {
    match error {
        ErrorKind::ExpiredSignature => "the token has expired",
        ErrorKind::ImmatureSignature => "the token is not valid yet",
        ErrorKind::InvalidAudience => "the token is for another audience",
        ErrorKind::InvalidIssuer => "the token is from another issuer",
        ErrorKind::MissingRequiredClaim(_) => "the token lacks exp, aud or iss",
        ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => {
            "the token's signature is wrong"
        }
        _ => "the token is malformed",
    }
}

/// A set may also hold keys for encryption, and kinds that we do not know.
fn read_keys(url: &Url) -> Result<Vec<Key>, SetupError> {
    let text = fetch::get(url)?;
    let set: Value = serde_json::from_slice(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text))
        .map_err(|error| SetupError::new(&url.origin, format!("it is not JSON: {error}")))?;
    let read = |key: &Value| {
        if key["kty"] == "oct" || key.get("use").is_some_and(|it| it != "sig") {
            return None;
        }
        let jwk: Jwk = serde_json::from_value(key.clone()).ok()?;
        let algorithm = key["alg"].as_str().map(str::parse).transpose().ok()?;
        Some(Key { public: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id, algorithm })
    };
    let keys: Vec<_> = set["keys"].as_array().into_iter().flatten().filter_map(read).collect();
    if keys.is_empty() {
        let reason = "it holds no public key for signatures (RSA, P-256, P-384 or Ed25519)";
        return Err(SetupError::new(&url.origin, reason));
    }
    Ok(keys)
}
