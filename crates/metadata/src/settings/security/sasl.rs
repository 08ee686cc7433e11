//! The `sasl.*` settings: what a listener asks for, and what a client offers.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::Secret;
use super::jaas::Jaas;
use super::view::View;
use crate::ScramMechanism;
use crate::settings::{SettingError, split_list};

pub(super) const ENABLED: &str = "sasl.enabled.mechanisms";
pub(super) const JAAS: &str = "sasl.jaas.config";
pub(super) const JWKS_URL: &str = "sasl.oauthbearer.jwks.endpoint.url";
const TOKEN_URL: &str = "sasl.oauthbearer.token.endpoint.url";
const MODULES: [&str; 3] = [
    "org.apache.kafka.common.security.plain.PlainLoginModule",
    "org.apache.kafka.common.security.scram.ScramLoginModule",
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(ScramMechanism),
    OAuthBearer,
}

impl Mechanism {
    pub const ALL: [Self; 4] = [
        Self::Plain,
        Self::Scram(ScramMechanism::Sha256),
        Self::Scram(ScramMechanism::Sha512),
        Self::OAuthBearer,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(mechanism) => mechanism.name(),
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }

    pub(in crate::settings) fn parse(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            format!("{name} is not served; Klamm has {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}

impl fmt::Display for Mechanism {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug)]
pub struct SaslSettings {
    /// Each with the longest that its sessions last.
    pub mechanisms: Vec<(Mechanism, Option<Duration>)>,
    /// PLAIN's users, from the JAAS entry.
    pub passwords: BTreeMap<String, Secret>,
    /// There whenever OAUTHBEARER is enabled.
    pub tokens: Option<TokenSettings>,
    pub max_request_bytes: usize,
}

/// What makes a token good.
#[derive(Clone, Debug)]
pub struct TokenSettings {
    pub keys: Url,
    pub refresh: Duration,
    /// Empty for any.
    pub audiences: Vec<String>,
    pub issuer: Option<String>,
    pub subject_claim: String,
    pub clock_skew: Duration,
}

#[derive(Clone, Debug)]
pub struct Url {
    pub place: Place,
    /// The setting, and where it was set.
    pub origin: String,
}

#[derive(Clone, Debug)]
pub enum Place {
    File(PathBuf),
    Http(String),
}

/// What a client logs in with.
#[derive(Clone, Debug)]
pub enum ClientLogin {
    Plain { user: String, password: Secret },
    Scram { mechanism: ScramMechanism, user: String, password: Secret },
    Token(TokenSource),
}

/// A file that holds a token, or an issuer that gives one for client credentials.
#[derive(Clone, Debug)]
pub struct TokenSource {
    pub url: Url,
    pub client_id: String,
    pub client_secret: Secret,
    pub scope: Option<String>,
}

impl SaslSettings {
    pub(super) fn load(view: View<'_>) -> Result<Self, SettingError> {
        let enabled: Result<Vec<_>, _> =
            split_list(view.text(ENABLED)).map(Mechanism::parse).collect();
        let enabled = enabled.map_err(|why| view.error(ENABLED, why))?;
        if enabled.is_empty() {
            return Err(view.error(ENABLED, "a SASL listener needs at least one mechanism"));
        }
        Self::of(view, &enabled)
    }

    pub(super) fn of(view: View<'_>, enabled: &[Mechanism]) -> Result<Self, SettingError> {
        let mut sasl = Self {
            mechanisms: Vec::new(),
            passwords: BTreeMap::new(),
            tokens: None,
            max_request_bytes: view.get("sasl.server.max.receive.size"),
        };
        for &mechanism in enabled {
            let view = view.of(mechanism);
            let options = jaas(view)?.options.into_iter();
            let lifetime = view.millis("connections.max.reauth.ms");
            sasl.mechanisms.push((mechanism, Some(lifetime).filter(|it| !it.is_zero())));
            match mechanism {
                Mechanism::Plain => sasl.passwords.extend(
                    options.filter_map(|(key, it)| Some((key.strip_prefix("user_")?.into(), it))),
                ),
                Mechanism::OAuthBearer => sasl.tokens = Some(TokenSettings::load(view)?),
                Mechanism::Scram(_) => {}
            }
        }
        Ok(sasl)
    }
}

impl TokenSettings {
    fn load(view: View<'_>) -> Result<Self, SettingError> {
        let keys = Url::load(view, JWKS_URL)?.ok_or_else(|| {
            view.error(JWKS_URL, "OAUTHBEARER needs it; Klamm takes no unsigned tokens")
        })?;
        let expected = |key, claim| {
            let waiver = format!("sasl.oauthbearer.allow.unverified.{claim}");
            match view.optional(key) {
                None if view.text(&waiver) != "true" => {
                    Err(view.error(key, format!("OAUTHBEARER needs it, unless {waiver} is true")))
                }
                value => Ok(value),
            }
        };
        let audiences = expected("sasl.oauthbearer.expected.audience", "audience")?;
        Ok(Self {
            keys,
            refresh: view.millis("sasl.oauthbearer.jwks.endpoint.refresh.ms"),
            audiences: split_list(audiences.unwrap_or_default()).map(Into::into).collect(),
            issuer: expected("sasl.oauthbearer.expected.issuer", "issuer")?.map(Into::into),
            subject_claim: view.text("sasl.oauthbearer.sub.claim.name").into(),
            clock_skew: Duration::from_secs(view.get("sasl.oauthbearer.clock.skew.seconds")),
        })
    }
}

impl Url {
    fn load(view: View<'_>, key: &'static str) -> Result<Option<Self>, SettingError> {
        let Some(text) = view.optional(key) else { return Ok(None) };
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        let place = match &*scheme.to_lowercase() {
            "file" => Place::File(rest.strip_prefix("//").unwrap_or(rest).into()),
            "http" | "https" => Place::Http(text.into()),
            _ => return Err(view.error(key, "it must begin with https:, http: or file:")),
        };
        Ok(Some(Self { place, origin: view.origin(key) }))
    }
}

impl ClientLogin {
    /// The inner error says what the settings lack, which a node that is alone can do without.
    pub(super) fn load(
        view: View<'_>,
        mechanism: Mechanism,
    ) -> Result<Result<Self, SettingError>, SettingError> {
        let view = view.of(mechanism);
        let options = jaas(view)?.options;
        let option = |name: &str| options.get(name).cloned();
        let text = |secret: Secret| secret.expose().to_owned();
        let lacks = |key, what: &str| {
            Ok(Err(view.error(key, format!("a login with {mechanism} needs {what}"))))
        };
        let user = option("username").map(text).zip(option("password"));
        Ok(Ok(match (mechanism, user) {
            (Mechanism::Plain, Some((user, password))) => Self::Plain { user, password },
            (Mechanism::Scram(mechanism), Some((user, password))) => {
                Self::Scram { mechanism, user, password }
            }
            (Mechanism::Plain | Mechanism::Scram(_), None) => {
                return lacks(
                    JAAS,
                    &format!("a username and a password in {}", view.own_key(JAAS)),
                );
            }
            (Mechanism::OAuthBearer, _) => {
                let Some(url) = Url::load(view, TOKEN_URL)? else {
                    return lacks(TOKEN_URL, "this setting");
                };
                let either = |key, name| view.secret(key).or_else(|| option(name));
                let id = either("sasl.oauthbearer.client.credentials.client.id", "clientId");
                let secret =
                    either("sasl.oauthbearer.client.credentials.client.secret", "clientSecret");
                if matches!(url.place, Place::Http(_)) && (id.is_none() || secret.is_none()) {
                    return lacks(TOKEN_URL, "a client id and a client secret for this URL");
                }
                Self::Token(TokenSource {
                    url,
                    client_id: id.map(text).unwrap_or_default(),
                    client_secret: secret.unwrap_or_default(),
                    scope: either("sasl.oauthbearer.scope", "scope").map(text),
                })
            }
        }))
    }

    pub fn mechanism(&self) -> Mechanism {
        match self {
            Self::Plain { .. } => Mechanism::Plain,
            Self::Scram { mechanism, .. } => Mechanism::Scram(*mechanism),
            Self::Token(_) => Mechanism::OAuthBearer,
        }
    }
}

fn jaas(view: View<'_>) -> Result<Jaas, SettingError> {
    let Some(text) = view.optional(JAAS) else { return Ok(Jaas::default()) };
    let jaas: Jaas = text.parse().map_err(|why| view.error(JAAS, why))?;
    if !MODULES.contains(&&*jaas.module) {
        let reason = format!("its login module must be one of {}", MODULES.join(", "));
        return Err(view.error(JAAS, reason));
    }
    Ok(jaas)
}
