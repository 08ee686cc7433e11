//! Where a node listens, and the address that it gives the clients of each listener.

use std::fmt;
use std::net::IpAddr;

use klamm_protocol::Release;

use super::sources::Checked;
use super::{SettingError, split_list};
use crate::Endpoint;

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const PROTOCOL_MAP: &str = "listener.security.protocol.map";
const RELEASE: &str = "klamm.protocol.release";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    /// 0 asks for a free port.
    pub port: u16,
}

impl Address {
    /// Reads `host:port`. An empty host means every interface.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
        let host = if host.is_empty() { "0.0.0.0" } else { host };
        let port = port.parse().ok()?;
        host.chars().all(is_legal).then(|| Self { host: host.to_owned(), port })
    }

    fn is_every_interface(&self) -> bool {
        self.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In capitals.
    pub name: String,
    pub bind: Address,
    advertised: Address,
    /// The Kafka release to whose API versions it keeps.
    pub release: Option<Release>,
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
        let Address { host, port } = &self.advertised;
        Endpoint {
            listener: self.name.clone(),
            host: if self.advertised.is_every_interface() { machine_name() } else { host.clone() },
            port: if *port == 0 { bound_port } else { *port },
        }
    }
}

pub(super) fn client_listeners(settings: &Checked) -> Result<Vec<Listener>, SettingError> {
    let bound = parse_list(settings, LISTENERS)?;
    let advertised = parse_list(settings, ADVERTISED)?;
    let controllers = settings.text("controller.listener.names");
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
        check_protocol(settings, name)?;
        let advertised = find(&advertised, name).unwrap_or(bind).clone();
        let release = release(settings, name)?;
        listeners.push(Listener { name: name.clone(), bind: bind.clone(), advertised, release });
    }
    for key in settings.values.keys() {
        if let Some((name, _)) = split_listener_key(key)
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
    let mut names = split_list(settings.text("controller.listener.names")).map(str::to_uppercase);
    let Some((bind, name)) = names.find_map(|name| Some((find(&bound, &name)?.clone(), name)))
    else {
        return Ok(None);
    };
    // As in Kafka, this one listener may go without an entry in the map.
    if protocol(settings, &name).is_some() {
        check_protocol(settings, &name)?;
    }
    let advertised = find(&advertised, &name).unwrap_or(&bind).clone();
    Ok(Some(Listener { name, bind, advertised, release: None }))
}

/// The listener and the setting in `listener.name.NAME.SETTING`, if a listener can have that one.
pub(super) fn split_listener_key(key: &str) -> Option<(&str, &'static str)> {
    let name = key.strip_prefix("listener.name.")?.strip_suffix(RELEASE)?.strip_suffix('.')?;
    Some((name, RELEASE))
}

/// A listener's own value wins, and an empty one lifts the broker's.
fn release(settings: &Checked, listener: &str) -> Result<Option<Release>, SettingError> {
    let parse = |key: &str| {
        let given = settings.given(key).filter(|text| !text.is_empty());
        given.map(str::parse).transpose().map_err(|unknown| settings.error(key, unknown))
    };
    let is_own = |key: &&String| {
        split_listener_key(key).is_some_and(|(name, _)| name.eq_ignore_ascii_case(listener))
    };
    let brokers = parse(RELEASE)?;
    settings.values.keys().find(is_own).map_or(Ok(brokers), |own| parse(own))
}

fn find<'a>(list: &'a [(String, Address)], wanted: &str) -> Option<&'a Address> {
    list.iter().find(|(name, _)| name == wanted).map(|(_, address)| address)
}

fn parse_list(settings: &Checked, key: &str) -> Result<Vec<(String, Address)>, SettingError> {
    let mut list = Vec::new();
    for item in split_list(settings.text(key)) {
        let malformed = || settings.error(key, format!("{item:?} is not NAME://host:port"));
        let (name, rest) = item.split_once("://").ok_or_else(malformed)?;
        let address = Address::parse(rest).filter(|_| !name.is_empty()).ok_or_else(malformed)?;
        let name = name.to_uppercase();
        if find(&list, &name).is_some() {
            return Err(
                settings.error(key, format!("{name} appears twice; give each its own name"))
            );
        }
        // An empty host is fine here: it stands for the machine's name.
        if key == ADVERTISED && address.is_every_interface() && !rest.starts_with(':') {
            let reason =
                format!("clients cannot connect to {}; name a host they can reach", address.host);
            return Err(settings.error(key, reason));
        }
        list.push((name, address));
    }
    Ok(list)
}

fn protocol<'a>(settings: &'a Checked, listener: &str) -> Option<&'a str> {
    let mapped = split_list(settings.text(PROTOCOL_MAP))
        .filter_map(|item| item.split_once(':'))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case(listener));
    mapped.map(|(_, protocol)| protocol.trim())
}

fn check_protocol(settings: &Checked, listener: &str) -> Result<(), SettingError> {
    match protocol(settings, listener) {
        Some(protocol) if protocol.eq_ignore_ascii_case("PLAINTEXT") => Ok(()),
        Some(protocol) => {
            let reason = format!("{listener} needs {protocol}, and Klamm serves only PLAINTEXT");
            Err(settings.error(LISTENERS, reason))
        }
        None => {
            let reason =
                format!("the listener {listener} has no protocol; add {listener}:PLAINTEXT");
            Err(settings.error(PROTOCOL_MAP, reason))
        }
    }
}
