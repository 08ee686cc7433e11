//! How each listener is secured, and how a node or a command logs in to one.

mod jaas;
pub(super) mod keys;
mod principal_rules;
mod sasl;
mod secret;
mod tls;
mod view;

use std::time::Duration;

pub use self::principal_rules::PrincipalRules;
pub use self::sasl::{
    ClientLogin, Mechanism, Place, SaslSettings, TokenSettings, TokenSource, Url,
};
pub use self::secret::Secret;
pub use self::tls::{ClientAuth, Store, StoreContents, TlsSettings};
use self::view::View;
use super::sources::Checked;
use super::{Listener, SettingError, Sources, split_list};
use crate::User;

/// The names under which these listeners have settings of their own.
pub(super) const HTTP_LISTENER: &str = "HTTP";
pub const PULSAR_LISTENER: &str = "PULSAR";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Protocol {
    has_tls: bool,
    has_sasl: bool,
}

impl Protocol {
    pub(super) const PLAINTEXT: Self = Self { has_tls: false, has_sasl: false };

    pub(super) fn parse(name: &str) -> Result<Self, String> {
        let (has_tls, has_sasl) = match &*name.to_uppercase() {
            "PLAINTEXT" => (false, false),
            "SSL" => (true, false),
            "SASL_PLAINTEXT" => (false, true),
            "SASL_SSL" => (true, true),
            _ => return Err(format!("{name:?} is not PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")),
        };
        Ok(Self { has_tls, has_sasl })
    }
}

#[derive(Clone, Debug)]
pub struct ListenerSecurity {
    pub tls: Option<TlsSettings>,
    pub sasl: Option<SaslSettings>,
    pub login_timeout: Duration,
    /// How long the answer to a failed login is held back.
    pub failure_delay: Duration,
}

impl ListenerSecurity {
    pub(super) fn has_logins(&self) -> bool {
        self.sasl.is_some()
            || self.tls.as_ref().is_some_and(|tls| tls.client_auth != ClientAuth::None)
    }

    pub(super) fn load(
        settings: &Checked,
        listener: &str,
        protocol: Protocol,
    ) -> Result<Self, SettingError> {
        let view = View { settings, listener: Some(listener), mechanism: None };
        let tls = protocol.has_tls.then(|| TlsSettings::for_listener(view, protocol.has_sasl));
        Ok(Self {
            tls: tls.transpose()?,
            sasl: protocol.has_sasl.then(|| SaslSettings::load(view)).transpose()?,
            login_timeout: view.millis("klamm.login.timeout.ms"),
            failure_delay: view.millis("connection.failed.authentication.delay.ms"),
        })
    }
}

/// How a listener is secured that has no SASL, and takes a login in one step.
#[derive(Clone, Debug)]
pub struct EntranceSettings {
    pub name: &'static str,
    pub security: ListenerSecurity,
    pub takes_anonymous: bool,
    pub max_session: Option<Duration>,
}

impl EntranceSettings {
    /// It takes stored users, and the JAAS users and tokens of the first listener that has any,
    /// unless it has its own.
    pub(super) fn load(
        settings: &Checked,
        name: &'static str,
        for_clients: &[Listener],
        controller: Option<&Listener>,
    ) -> Result<Self, SettingError> {
        let view = View { settings, listener: Some(name), mechanism: None };
        let listeners = || for_clients.iter().chain(controller.filter(|_| for_clients.is_empty()));
        let open = || {
            let open = listeners().filter(|listener| listener.namespace.is_none());
            open.filter_map(|listener| listener.security.sasl.as_ref())
        };
        let is_own = |mechanism, key| view.of(mechanism).key(key) != key;
        let own = [
            is_own(Mechanism::Plain, sasl::JAAS).then_some(Mechanism::Plain),
            is_own(Mechanism::OAuthBearer, sasl::JWKS_URL).then_some(Mechanism::OAuthBearer),
        ];
        let mut sasl = SaslSettings::of(view, &own.into_iter().flatten().collect::<Vec<_>>())?;
        if own[0].is_none() {
            let passwords = open().map(|it| &it.passwords).find(|it| !it.is_empty());
            sasl.passwords = passwords.cloned().unwrap_or_default();
        }
        sasl.tokens = sasl.tokens.or_else(|| open().find_map(|it| it.tokens.clone()));
        let key = |last| format!("klamm.{}.{last}", name.to_lowercase());
        let tls = settings.get::<bool>(&key("tls"));
        let security = ListenerSecurity {
            tls: tls.then(|| TlsSettings::for_listener(view, true)).transpose()?,
            sasl: Some(sasl),
            ..ListenerSecurity::load(settings, name, Protocol::PLAINTEXT)?
        };
        let takes_anonymous = settings.given(&key("anonymous")).map_or_else(
            || !for_clients.iter().chain(controller).any(|it| it.security.has_logins()),
            |given| given == "true",
        );
        let max_session = Some(view.millis("connections.max.reauth.ms")).filter(|it| !it.is_zero());
        Ok(Self { name, security, takes_anonymous, max_session })
    }
}

/// How a connection to a listener is opened.
#[derive(Clone, Debug, Default)]
pub struct ClientSecurity {
    pub tls: Option<TlsSettings>,
    pub login: Option<ClientLogin>,
}

impl ClientSecurity {
    /// Whether [`Self::load`] has a use for this key of a client's file, or may pass over it.
    pub fn covers(key: &str) -> bool {
        key == "security.protocol" || key.starts_with("ssl.") || key.starts_with("sasl.")
    }

    /// Reads a client's settings. The warnings are about keys that have no effect. With
    /// `needs_tls` the `ssl.*` settings count, whatever `security.protocol` is.
    pub fn load(sources: &Sources, needs_tls: bool) -> Result<(Self, Vec<String>), SettingError> {
        const PROTOCOL: &str = "security.protocol";
        const MECHANISM: &str = "sasl.mechanism";
        let (settings, warnings) = sources.check_with(&[PROTOCOL, MECHANISM])?;
        let view = View { settings: &settings, listener: None, mechanism: None };
        let protocol = Protocol::parse(settings.given(PROTOCOL).unwrap_or("PLAINTEXT"));
        let protocol = protocol.map_err(|why| settings.error(PROTOCOL, why))?;
        let login = protocol.has_sasl.then(|| {
            let mechanism = Mechanism::parse(settings.given(MECHANISM).unwrap_or("GSSAPI"));
            ClientLogin::load(view, mechanism.map_err(|why| settings.error(MECHANISM, why))?)?
        });
        let tls = (protocol.has_tls || needs_tls).then(|| TlsSettings::for_client(view));
        Ok((Self { tls: tls.transpose()?, login: login.transpose()? }, warnings))
    }

    /// How this node reaches the listener of that name on another. One that is alone needs no login.
    pub(super) fn of_node(
        settings: &Checked,
        listener: &str,
        protocol: Protocol,
        mechanism_key: &'static str,
        is_alone: bool,
    ) -> Result<Self, SettingError> {
        let view = View { settings, listener: Some(listener), mechanism: None };
        let tls = protocol.has_tls.then(|| TlsSettings::for_client(view)).transpose()?;
        if !protocol.has_sasl {
            return Ok(Self { tls, login: None });
        }
        let enabled = || split_list(view.text(sasl::ENABLED));
        let chosen = view.optional(mechanism_key).or(enabled().next()).unwrap_or("GSSAPI");
        let mechanism = Mechanism::parse(chosen).map_err(|why| view.error(mechanism_key, why))?;
        if view.is_given(sasl::ENABLED) && !enabled().any(|it| it.eq_ignore_ascii_case(chosen)) {
            let reason = format!("the listener {listener} lacks {mechanism} in {}", sasl::ENABLED);
            return Err(view.error(mechanism_key, reason));
        }
        let login = ClientLogin::load(view, mechanism)?;
        Ok(Self { tls, login: if is_alone { login.ok() } else { Some(login?) } })
    }
}

pub(super) fn initial_users(settings: &Checked) -> Result<Vec<(User, Secret)>, SettingError> {
    const KEY: &str = "klamm.initial.users";
    let mut users: Vec<(User, Secret)> = Vec::new();
    for (item, place) in split_list(settings.text(KEY)).zip(1..) {
        let error = |what| settings.error(KEY, format!("its item number {place} {what}"));
        let (name, password) = item.split_once(':').unwrap_or_default();
        if password.is_empty() {
            return Err(error("is not name:password"));
        }
        if name.is_empty() || User::qualified(name).is_some() {
            return Err(error("does not begin with the name of a user of the cluster"));
        }
        let user = User::of_cluster(name.trim());
        if users.iter().any(|(other, _)| *other == user) {
            return Err(error("repeats a name"));
        }
        users.push((user, Secret::new(password)));
    }
    Ok(users)
}
