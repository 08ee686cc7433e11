//! Kafka's client quotas: whom one is for, and what it limits.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// `None` is the default, which applies to each that has no quota of its own.
pub type QuotaName = Option<Arc<str>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaEntity {
    User(QuotaName),
    Client(QuotaName),
    UsersClient(QuotaName, QuotaName),
    Ip(QuotaName),
}

impl QuotaEntity {
    pub const USER: &str = "user";
    pub const CLIENT: &str = "client-id";
    pub const IP: &str = "ip";

    /// Each with Kafka's word for its type.
    pub fn parts(&self) -> Vec<(&'static str, &QuotaName)> {
        match self {
            Self::User(user) => vec![(Self::USER, user)],
            Self::Client(client) => vec![(Self::CLIENT, client)],
            Self::UsersClient(user, client) => vec![(Self::USER, user), (Self::CLIENT, client)],
            Self::Ip(address) => vec![(Self::IP, address)],
        }
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().into_iter().map(|(kind, name)| match name {
            Some(name) => format!("{kind} {name:?}"),
            None => format!("the default {kind}"),
        });
        f.write_str(&parts.collect::<Vec<_>>().join(" with "))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum QuotaKind {
    Produce,
    Consume,
    /// In hundredths of a thread.
    RequestTime,
    Connections,
}

impl QuotaKind {
    pub const ALL: [Self; 4] = [Self::Produce, Self::Consume, Self::RequestTime, Self::Connections];

    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Consume => "consumer_byte_rate",
            Self::RequestTime => "request_percentage",
            Self::Connections => "connection_creation_rate",
        }
    }
}

/// So much a second. The controller takes only positive, finite ones.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate(pub f64);

impl Eq for Rate {}

pub type Quotas = BTreeMap<QuotaKind, Rate>;
