//! Where a node listens, and the address that it gives the clients of each listener.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use klamm_protocol::Release;

use super::security::{self, Protocol};
use super::sources::Checked;
use super::{
    EntranceSettings, HTTP_LISTENER, ListenerSecurity, Mechanism, PULSAR_LISTENER, SettingError,
    split_list,
};
use crate::{Endpoint, Namespace};

const LISTENERS: &str = "listeners";
pub const ADVERTISED: &str = "advertised.listeners";
const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const CONTROLLERS: &str = "controller.listener.names";
const RELEASE: &str = "klamm.protocol.release";
const NAMESPACE: &str = "klamm.namespace";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    /// 0 asks for a free port.
    pub port: u16,
}

impl Address {
    /// Reads `host:port`. An empty host means every interface.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
        let host = if host.is_empty() { "0.0.0.0" } else { host };
        let port = port.parse().ok()?;
        host.chars().all(is_legal).then(|| Self { host: host.to_owned(), port })
    }

    /// `None` if the setting is empty.
    pub(super) fn of_setting(settings: &Checked, key: &str) -> Result<Option<Self>, SettingError> {
        match settings.text(key) {
            "" => Ok(None),
            text => Self::parse(text).map(Some).ok_or_else(|| {
                settings.error(key, format!("{text:?} is not host:port, or empty to turn it off"))
            }),
        }
    }

    fn endpoint(&self, name: &str, bound_port: u16, machine: impl FnOnce() -> String) -> Endpoint {
        Endpoint {
            listener: name.to_owned(),
            host: if self.is_every_interface() { machine() } else { self.host.clone() },
            port: if self.port == 0 { bound_port } else { self.port },
        }
    }

    pub(crate) fn is_every_interface(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug)]
pub struct Listener {
    /// In capitals.
    pub name: String,
    pub bind: Address,
    advertised: Address,
    /// The Kafka release to whose API versions it keeps.
    pub release: Option<Release>,
    /// The one namespace that its clients can be in.
    pub namespace: Option<Namespace>,
    pub security: ListenerSecurity,
}

impl Listener {
    /// Whether the address plainly leads here.
    pub(super) fn is_at(&self, address: &Address) -> bool {
        let is_local = ["localhost", "127.0.0.1", "::1"].contains(&&*address.host);
        [&self.bind, &self.advertised].contains(&address)
            || (is_local && address.port == self.bind.port)
    }

    /// The address for clients. `machine_name` is asked only if no host was given that they could use.
    pub fn endpoint(&self, bound_port: u16, machine_name: impl FnOnce() -> String) -> Endpoint {
        self.advertised.endpoint(&self.name, bound_port, machine_name)
    }
}

#[derive(Clone, Debug)]
pub struct PulsarSettings {
    pub bind: Address,
    advertised: Address,
    pub entrance: EntranceSettings,
    pub keep_alive: Duration,
    /// For each namespace.
    pub max_attachments: usize,
}

impl PulsarSettings {
    pub const LISTENER: &str = "klamm.pulsar.listener";
    const ADVERTISED: &str = "klamm.pulsar.advertised.listener";

    /// `None` if the listener is off, as it is on a node that has no `others` for clients.
    pub(super) fn load(
        settings: &Checked,
        others: &[Listener],
        controller: Option<&Listener>,
    ) -> Result<Option<Self>, SettingError> {
        let advertised = Address::of_setting(settings, Self::ADVERTISED)?;
        let bind = Address::of_setting(settings, Self::LISTENER)?.filter(|_| !others.is_empty());
        let Some(bind) = bind else { return Ok(None) };
        if others.iter().chain(controller).any(|it| it.name == PULSAR_LISTENER) {
            let reason =
                format!("{} has the name {PULSAR_LISTENER}; choose another", Self::LISTENER);
            return Err(settings.error(LISTENERS, reason));
        }
        Ok(Some(Self {
            advertised: advertised.unwrap_or_else(|| bind.clone()),
            bind,
            entrance: EntranceSettings::load(settings, PULSAR_LISTENER, others, controller)?,
            keep_alive: Duration::from_millis(settings.get("klamm.pulsar.keep.alive.ms")),
            max_attachments: settings.get("klamm.pulsar.max.attachments"),
        }))
    }

    /// As [`Listener::endpoint`].
    pub fn endpoint(&self, bound_port: u16, machine_name: impl FnOnce() -> String) -> Endpoint {
        self.advertised.endpoint(PULSAR_LISTENER, bound_port, machine_name)
    }
}

pub(super) fn client_listeners(settings: &Checked) -> Result<Vec<Listener>, SettingError> {
    let bound = parse_list(settings, LISTENERS)?;
    let advertised = parse_list(settings, ADVERTISED)?;
    let controllers = settings.text(CONTROLLERS);
    let is_for_clients =
        |name: &str| !split_list(controllers).any(|c| c.eq_ignore_ascii_case(name));

    for (name, _) in advertised.iter().filter(|(name, _)| is_for_clients(name)) {
        if find(&bound, name).is_none() {
            let reason =
                format!("it names {name}, so listeners must have a {name}://host:port too");
            return Err(settings.error(ADVERTISED, reason));
        }
    }
    let mut listeners = Vec::new();
    for (name, bind) in bound.iter().filter(|(name, _)| is_for_clients(name)) {
        listeners.push(Listener {
            name: name.clone(),
            bind: bind.clone(),
            advertised: find(&advertised, name).unwrap_or(bind).clone(),
            release: release(settings, name)?,
            namespace: namespace(settings, name)?,
            security: ListenerSecurity::load(settings, name, protocol(settings, name)?)?,
        });
    }
    for key in settings.values.keys() {
        if let Some((name, RELEASE | NAMESPACE)) = split_listener_key(key)
            && !listeners.iter().any(|listener| listener.name.eq_ignore_ascii_case(name))
        {
            return Err(
                settings.error(key, format!("listeners has none for clients called {name}"))
            );
        }
    }
    if listeners.is_empty() {
        let reason = "none is for clients; add one such as PLAINTEXT://127.0.0.1:9092";
        return Err(settings.error(LISTENERS, reason));
    }
    Ok(listeners)
}

/// Where the quorum reaches this node.
pub(super) fn controller_listener(settings: &Checked) -> Result<Option<Listener>, SettingError> {
    let (bound, advertised) = (parse_list(settings, LISTENERS)?, parse_list(settings, ADVERTISED)?);
    let mut names = split_list(settings.text(CONTROLLERS)).map(str::to_uppercase);
    let Some((bind, name)) = names.find_map(|name| Some((find(&bound, &name)?.clone(), name)))
    else {
        return Ok(None);
    };
    let security = ListenerSecurity::load(settings, &name, controller_protocol(settings, &name)?)?;
    let advertised = find(&advertised, &name).unwrap_or(&bind).clone();
    Ok(Some(Listener { name, bind, advertised, release: None, namespace: None, security }))
}

/// As in Kafka, it may go without an entry in the map only while no listener is secured.
pub(super) fn controller_protocol(
    settings: &Checked,
    listener: &str,
) -> Result<Protocol, SettingError> {
    let is_secured =
        |name: &str| protocol(settings, name).is_ok_and(|it| it != Protocol::PLAINTEXT);
    let is_any_secured = parse_list(settings, LISTENERS)?.iter().any(|(name, _)| is_secured(name));
    match mapped(settings, listener) {
        None if listener.is_empty() || !is_any_secured => Ok(Protocol::PLAINTEXT),
        _ => protocol(settings, listener),
    }
}

/// The listener and the setting in `listener.name.NAME.SETTING`. A setting of SASL may have a
/// mechanism before it.
pub(super) fn split_listener_key(key: &str) -> Option<(&str, &str)> {
    let (name, rest) = key.strip_prefix("listener.name.")?.split_once('.')?;
    let (first, after) = rest.split_once('.').unwrap_or_default();
    let is_mechanism = first.eq_ignore_ascii_case("gssapi") || Mechanism::parse(first).is_ok();
    let is_of_sasl = after.starts_with("sasl.") || after == "connections.max.reauth.ms";
    Some((name, if is_mechanism && is_of_sasl { after } else { rest }))
}

pub(super) fn can_be_a_listeners(setting: &str) -> bool {
    matches!(setting, RELEASE | NAMESPACE)
        || security::keys::ALL.iter().any(|it| it.name == setting)
}

/// A slip in a listener's name would leave it less secured than was meant.
pub(super) fn check_listener_keys(settings: &Checked) -> Result<(), SettingError> {
    if settings.given(NAMESPACE).is_some_and(|it| !it.is_empty()) {
        return Err(settings.error(NAMESPACE, "put listener.name.NAME. before it"));
    }
    let is_known = |name: &str| {
        let mut others =
            split_list(settings.text(CONTROLLERS)).chain([HTTP_LISTENER, PULSAR_LISTENER]);
        mapped(settings, name).is_some() || others.any(|it| it.eq_ignore_ascii_case(name))
    };
    for key in settings.keys() {
        if let Some((name, _)) = split_listener_key(key).filter(|(name, _)| !is_known(name)) {
            let reason = format!(
                "no listener is called {name} (in a variable, each _ of a name is written __)"
            );
            return Err(settings.error(key, reason));
        }
    }
    Ok(())
}

/// The key, as it was typed, that gives this listener its own value of a setting.
fn own_key<'a>(settings: &'a Checked, listener: &str, setting: &str) -> Option<&'a str> {
    settings.keys().find(|key| {
        split_listener_key(key)
            .is_some_and(|(name, own)| own == setting && name.eq_ignore_ascii_case(listener))
    })
}

/// A listener's own value wins, and an empty one lifts the broker's.
fn release(settings: &Checked, listener: &str) -> Result<Option<Release>, SettingError> {
    let parse = |key: &str| {
        let given = settings.given(key).filter(|text| !text.is_empty());
        given.map(str::parse).transpose().map_err(|unknown| settings.error(key, unknown))
    };
    let brokers = parse(RELEASE)?;
    own_key(settings, listener, RELEASE).map_or(Ok(brokers), parse)
}

fn namespace(settings: &Checked, listener: &str) -> Result<Option<Namespace>, SettingError> {
    let Some(key) = own_key(settings, listener, NAMESPACE) else { return Ok(None) };
    let given = settings.given(key).filter(|text| !text.is_empty());
    given.map(Namespace::parse).transpose().map_err(|why| settings.error(key, why))
}

fn find<'a>(list: &'a [(String, Address)], wanted: &str) -> Option<&'a Address> {
    list.iter().find(|(name, _)| name == wanted).map(|(_, address)| address)
}

fn parse_list(settings: &Checked, key: &str) -> Result<Vec<(String, Address)>, SettingError> {
    parse_listeners(key, settings.text(key)).map_err(|reason| settings.error(key, reason))
}

pub(crate) fn parse_listeners(key: &str, text: &str) -> Result<Vec<(String, Address)>, String> {
    let mut list = Vec::new();
    for item in split_list(text) {
        let malformed = || format!("{item:?} is not NAME://host:port");
        let (name, rest) = item.split_once("://").ok_or_else(malformed)?;
        let address = Address::parse(rest).filter(|_| !name.is_empty()).ok_or_else(malformed)?;
        let name = name.to_uppercase();
        if find(&list, &name).is_some() {
            return Err(format!("{name} appears twice; give each its own name"));
        }
        // An empty host is fine here: it stands for the machine's name.
        if key == ADVERTISED && address.is_every_interface() && !rest.starts_with(':') {
            let host = address.host;
            return Err(format!("clients cannot connect to {host}; name a host they can reach"));
        }
        list.push((name, address));
    }
    Ok(list)
}

fn mapped<'a>(settings: &'a Checked, listener: &str) -> Option<&'a str> {
    let mapped = split_list(settings.text(PROTOCOL_MAP))
        .filter_map(|item| item.split_once(':'))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case(listener));
    mapped.map(|(_, protocol)| protocol.trim())
}

pub(super) fn protocol(settings: &Checked, listener: &str) -> Result<Protocol, SettingError> {
    let missing =
        || format!("the listener {listener} has no protocol; add one, as in {listener}:PLAINTEXT");
    let protocol = mapped(settings, listener).ok_or_else(missing).and_then(Protocol::parse);
    protocol.map_err(|why| settings.error(PROTOCOL_MAP, why))
}
