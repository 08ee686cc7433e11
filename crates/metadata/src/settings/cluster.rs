//! How a node finds the others, and how it replicates.

use std::time::Duration;

use klamm_protocol::NodeId;

use super::listeners::{controller_listener, controller_protocol, protocol};
use super::sources::Checked;
use super::{Address, ClientSecurity, Listener, SettingError, split_list};
use crate::ClusterFormat;

const VOTERS: &str = "controller.quorum.voters";
const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
const INTER_BROKER: &str = "inter.broker.listener.name";
const INTER_BROKER_PROTOCOL: &str = "security.inter.broker.protocol";
const BROKERS_MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";
const QUORUMS_MECHANISM: &str = "sasl.mechanism.controller.protocol";

#[derive(Clone, Debug)]
pub struct QuorumSettings {
    /// Whether this node can be a voter.
    pub is_controller: bool,
    pub listener: Option<Listener>,
    /// How this node reaches the controller listeners of the others.
    pub security: ClientSecurity,
    /// Where the voters are. Empty for a node that founds a cluster by itself.
    pub contacts: Vec<Contact>,
    pub newest_format: ClusterFormat,
    pub election_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    /// How often preferred leaders are put back, if at all.
    pub rebalance_interval: Option<Duration>,
    /// The replicas that each internal topic should come to have.
    pub internal_replicas: [(&'static str, usize); 2],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact {
    pub id: Option<NodeId>,
    pub address: Address,
}

#[derive(Clone, Debug)]
pub struct ReplicationSettings {
    /// The listener on which brokers reach each other.
    pub listener: String,
    pub security: ClientSecurity,
    pub max_lag: Duration,
    pub fetch_wait: Duration,
    pub partition_fetch_bytes: i32,
    pub fetch_bytes: i32,
    /// Whether a consumer is sent to a follower in its own rack.
    pub reads_nearby: bool,
    pub hands_over: bool,
}

impl Default for QuorumSettings {
    fn default() -> Self {
        super::NodeSettings::default().quorum
    }
}

pub(super) fn has_role(settings: &Checked, role: &str) -> bool {
    let mut roles = split_list(settings.text("process.roles")).peekable();
    roles.peek().is_none() || roles.any(|it| it == role)
}

impl QuorumSettings {
    pub(super) fn load(settings: &Checked, node: NodeId) -> Result<Self, SettingError> {
        let millis = |key| Duration::from_millis(settings.get(key));
        let (listener, mut contacts) = (controller_listener(settings)?, contacts(settings)?);
        let is_controller = has_role(settings, "controller");
        let is_own = |it: &Contact| match it.id {
            Some(id) => id == node,
            None => listener.as_ref().is_none_or(|own| own.is_at(&it.address)),
        };
        if !is_controller && contacts.iter().any(|it| it.id == Some(node)) {
            let reason = format!("it names node {node}, whose process.roles lack controller");
            return Err(settings.error(VOTERS, reason));
        }
        if is_controller && matches!(&contacts[..], [only] if is_own(only)) {
            contacts.clear();
        }
        if !is_controller && contacts.is_empty() {
            let reason = format!("a node that is only a broker needs {VOTERS}");
            return Err(settings.error("process.roles", reason));
        }
        if is_controller && listener.is_none() && !contacts.is_empty() {
            let reason = "a controller in a cluster needs a listener that \
                controller.listener.names names, such as CONTROLLER://:9093";
            return Err(
                settings.error(if contacts[0].id.is_some() { VOTERS } else { BOOTSTRAP }, reason)
            );
        }
        let first_name = split_list(settings.text("controller.listener.names")).next();
        let name = listener.as_ref().map(|it| &*it.name).or(first_name).unwrap_or_default();
        let (protocol, is_alone) =
            (controller_protocol(settings, name)?, is_alone(is_controller, &contacts));
        Ok(Self {
            is_controller,
            security: ClientSecurity::of_node(
                settings,
                name,
                protocol,
                QUORUMS_MECHANISM,
                is_alone,
            )?,
            listener,
            contacts,
            newest_format: (settings.given("klamm.cluster.format.max"))
                .and_then(|number| ClusterFormat::new(number.parse().ok()?))
                .unwrap_or(ClusterFormat::NEWEST),
            election_timeout: millis("controller.quorum.election.timeout.ms"),
            heartbeat_interval: millis("broker.heartbeat.interval.ms"),
            session_timeout: millis("broker.session.timeout.ms"),
            rebalance_interval: settings.get::<bool>("auto.leader.rebalance.enable").then(|| {
                Duration::from_secs(settings.get("leader.imbalance.check.interval.seconds"))
            }),
            internal_replicas: [
                (crate::OFFSETS_TOPIC, "offsets.topic.replication.factor"),
                (crate::TRANSACTIONS_TOPIC, "transaction.state.log.replication.factor"),
            ]
            .map(|(topic, key)| (topic, settings.get(key))),
        })
    }
}

/// Whether the settings know of no other node.
pub(super) fn is_alone(is_controller: bool, contacts: &[Contact]) -> bool {
    is_controller && contacts.len() <= 1
}

fn contacts(settings: &Checked) -> Result<Vec<Contact>, SettingError> {
    let has_ids = split_list(settings.text(VOTERS)).next().is_some();
    let (key, form) = if has_ids { (VOTERS, "id@host:port") } else { (BOOTSTRAP, "host:port") };
    let parse = |item: &str| {
        let (id, address) = match item.split_once('@') {
            Some((id, rest)) if has_ids => (Some(NodeId::new(id.trim().parse().ok()?)?), rest),
            None if !has_ids => (None, item),
            _ => return None,
        };
        Some(Contact { id, address: Address::parse(address.trim())? })
    };
    let mut all: Vec<Contact> = Vec::new();
    for item in split_list(settings.text(key)) {
        let new =
            parse(item).ok_or_else(|| settings.error(key, format!("{item:?} is not {form}")))?;
        if all.iter().any(|it| it.address == new.address || (has_ids && it.id == new.id)) {
            return Err(settings.error(key, format!("{item:?} repeats an id or an address")));
        }
        all.push(new);
    }
    Ok(all)
}

impl ReplicationSettings {
    pub(super) fn load(
        settings: &Checked,
        listeners: &[Listener],
        is_alone: bool,
    ) -> Result<Self, SettingError> {
        let millis = |key| Duration::from_millis(settings.get(key));
        let listener = between_brokers(settings, listeners)?;
        let security = listener.map(|Listener { name, .. }| {
            let protocol = protocol(settings, name)?;
            ClientSecurity::of_node(settings, name, protocol, BROKERS_MECHANISM, is_alone)
        });
        let selector = settings.given("replica.selector.class").unwrap_or_default();
        let reads_nearby = selector.ends_with("RackAwareReplicaSelector");
        if !reads_nearby && !selector.is_empty() {
            let reason = "Klamm has only org.apache.kafka.common.replica.RackAwareReplicaSelector";
            return Err(settings.error("replica.selector.class", reason));
        }
        Ok(Self {
            listener: listener.map(|it| it.name.clone()).unwrap_or_default(),
            security: security.transpose()?.unwrap_or_default(),
            max_lag: millis("replica.lag.time.max.ms"),
            fetch_wait: millis("replica.fetch.wait.max.ms"),
            partition_fetch_bytes: settings.get("replica.fetch.max.bytes"),
            fetch_bytes: settings.get("replica.fetch.response.max.bytes"),
            reads_nearby,
            hands_over: settings.get("controlled.shutdown.enable"),
        })
    }
}

/// One that is bound to a namespace will not do: brokers copy the partitions of all.
fn between_brokers<'a>(
    settings: &Checked,
    listeners: &'a [Listener],
) -> Result<Option<&'a Listener>, SettingError> {
    let open = || listeners.iter().filter(|it| it.namespace.is_none());
    let find = |name: &str| open().find(|it| it.name.eq_ignore_ascii_case(name));
    let named = |key| Some((key, settings.given(key).filter(|name| !name.is_empty())?));
    let (key, listener, wanted) = match named(INTER_BROKER).or(named(INTER_BROKER_PROTOCOL)) {
        Some((key, name)) => (key, find(name), format!(" called {name}")),
        None => ("listeners", find("PLAINTEXT").or(open().next()), String::new()),
    };
    let is_needed =
        !wanted.is_empty() || settings.given(VOTERS).or(settings.given(BOOTSTRAP)).is_some();
    if listener.is_none() && is_needed && !listeners.is_empty() {
        let reason =
            format!("listeners has none for brokers{wanted} that is free of klamm.namespace");
        return Err(settings.error(key, reason));
    }
    Ok(listener)
}
