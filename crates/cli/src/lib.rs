//! Runs a Klamm broker inside your own program, most often for a test.
//!
//! ```
//! let broker = klamm::Broker::ephemeral()?;
//! // Give this to any Kafka client.
//! assert!(broker.bootstrap_server().starts_with("127.0.0.1:"));
//! # Ok::<(), klamm::Error>(())
//! ```
//!
//! A broker has threads of its own, so it works the same from plain and from async code. Dropping
//! it shuts it down.

mod builder;
mod logging;
mod node;
mod phrases;

use std::net::SocketAddr;
use std::path::Path;

pub use builder::Builder;

/// Why a broker did not start or stop. Its text is one line that names the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// A running broker.
#[derive(Debug)]
pub struct Broker(node::Running);

impl Broker {
    /// Starts a broker as [`Builder::ephemeral`] describes it.
    pub fn ephemeral() -> Result<Self, Error> {
        Self::builder().ephemeral().start()
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The first listener's `host:port`, as clients are told it.
    pub fn bootstrap_server(&self) -> &str {
        &self.0.addresses.bootstrap_server
    }

    /// Where the HTTP listener is, unless `klamm.http.listener` is empty.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.0.addresses.http
    }

    /// The same, after `http://` or `https://`.
    pub fn http_url(&self) -> Option<String> {
        let scheme = if self.0.addresses.is_https { "https" } else { "http" };
        self.http_address().map(|address| format!("{scheme}://{address}"))
    }

    /// What Pulsar's clients take as their service URL, if `klamm.pulsar.listener` is set.
    pub fn pulsar_url(&self) -> Option<&str> {
        self.0.addresses.pulsar_url.as_deref()
    }

    pub fn data_dir(&self) -> &Path {
        &self.0.data_dir
    }

    /// Like dropping it, but tells whether everything could be synced.
    pub fn shutdown(mut self) -> Result<(), Error> {
        self.0.stop()
    }
}
