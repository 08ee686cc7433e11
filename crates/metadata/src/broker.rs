//! A broker, as the image holds it.

use klamm_protocol::NodeId;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Overrides;

/// Names a data directory, so that an emptied disk cannot pass for the one that it replaces.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct DirectoryId([u8; 16]);

impl DirectoryId {
    pub const fn new(uuid: Uuid) -> Self {
        Self(uuid.into_bytes())
    }

    pub fn uuid(self) -> Uuid {
        Uuid::from_bytes(self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Broker {
    pub id: NodeId,
    /// Rises with each registration, and fences the broker's earlier lives (KIP-903).
    pub epoch: i64,
    pub state: BrokerState,
    pub directory: DirectoryId,
    pub rack: Option<String>,
    pub endpoints: Vec<Endpoint>,
    /// As its own settings have them, before any change at run time.
    pub(crate) own_endpoints: Vec<Endpoint>,
    /// Counts the broker's registrations.
    pub(crate) incarnation: u32,
    /// Drawn by the process that registered.
    pub(crate) process: u64,
    /// The epoch in which its disk was last replaced, or 0.
    pub(crate) replaced_in: i64,
    /// The keys of its settings file that the controller goes by.
    pub(crate) defaults: Overrides,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BrokerState {
    Active,
    /// It hands over what it can, and takes on nothing.
    Stopping,
    /// It has stopped, or has not been heard from.
    Fenced,
}

impl Broker {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }

    pub fn is_active(&self) -> bool {
        self.state == BrokerState::Active
    }

    pub fn is_fenced(&self) -> bool {
        self.state == BrokerState::Fenced
    }
}

/// The address that a listener gives its clients.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub listener: String,
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// As `host:port`.
    pub fn address(&self) -> String {
        crate::settings::Address { host: self.host.clone(), port: self.port }.to_string()
    }
}
