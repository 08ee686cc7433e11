//! `advertised.listeners` changes at run time, for a broker whose port is mapped after its start.

use std::sync::Arc;

use klamm_protocol::NodeId;

use super::Refusal;
use crate::settings::{ADVERTISED, Address, parse_listeners};
use crate::{Broker, Endpoint, Image, Overrides, Record};

/// The broker, with the addresses that its new run-time settings give it.
pub(super) fn change(
    image: &Image,
    node: Option<NodeId>,
    overrides: &Overrides,
) -> Result<Option<Record>, Refusal> {
    if overrides.get(ADVERTISED) == image.broker_overrides().of(node).get(ADVERTISED) {
        return Ok(None);
    }
    let invalid = |reason: String| {
        Refusal::InvalidConfig(format!("Invalid value for {ADVERTISED}: {reason:.200}."))
    };
    let broker = node.and_then(|id| image.broker(id));
    let broker = broker.ok_or_else(|| invalid("set it for one of the brokers".into()))?;
    for (name, address) in named(overrides).map_err(invalid)? {
        if broker.endpoint(&name).is_none() {
            return Err(invalid(format!("the broker has no listener for clients called {name}")));
        }
        if address.is_every_interface() || address.port == 0 {
            return Err(invalid(format!("give {name} a host and a port")));
        }
    }
    let endpoints = endpoints(&broker.own_endpoints, overrides);
    Ok(Some(Record::Broker(Arc::new(Broker { endpoints, ..Broker::clone(broker) }))))
}

/// A listener that the run-time value leaves out keeps its own address.
pub(super) fn endpoints(own: &[Endpoint], overrides: &Overrides) -> Vec<Endpoint> {
    let named = named(overrides).unwrap_or_default();
    let current = |own: &Endpoint| match named.iter().find(|(name, _)| *name == own.listener) {
        Some((name, Address { host, port })) => {
            Endpoint { listener: name.clone(), host: host.clone(), port: *port }
        }
        None => own.clone(),
    };
    own.iter().map(current).collect()
}

fn named(overrides: &Overrides) -> Result<Vec<(String, Address)>, String> {
    parse_listeners(ADVERTISED, overrides.get(ADVERTISED).map_or("", String::as_str))
}
