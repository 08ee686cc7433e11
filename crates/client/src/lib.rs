//! The client side of Kafka's protocol, for any broker: a [`Connection`] that negotiates versions
//! and pipelines requests, and a [`Cluster`] that finds leaders and coordinators.

mod cluster;
mod configs;
mod connection;
mod error;
mod groups;
mod login;
mod metadata;
mod offsets;
mod retry;
mod socket;

use std::time::Duration;

use klamm_security::Dialer;

pub use cluster::Cluster;
pub use configs::Config;
pub use connection::{Connection, Pending};
pub use error::{ClientError, check};
pub use groups::{Commit, Identity, ListedGroup, Unread, wire_id};
pub use metadata::{Broker, Metadata, Partition, Topic};
pub use offsets::{EARLIEST, LATEST, Offsets};
pub use retry::Backoff;

#[derive(Clone, Debug)]
pub struct Options {
    pub client_id: String,
    /// Covers the handshakes, the exchange of versions and the login.
    pub connect_timeout: Duration,
    /// How long a reply may take, beyond any wait that the request itself asks for.
    pub request_timeout: Duration,
    /// How long passing failures, such as a change of leader, are retried.
    pub retry_timeout: Duration,
    /// Reads stop before the oldest open transaction, and leave out aborted ones.
    pub read_committed: bool,
    pub security: Dialer,
    /// The `tenant/namespace` that each connection enters, if not that of its login.
    pub namespace: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            read_committed: false,
            security: Dialer::default(),
            namespace: None,
            client_id: "klamm".to_owned(),
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            retry_timeout: Duration::from_secs(60),
        }
    }
}
