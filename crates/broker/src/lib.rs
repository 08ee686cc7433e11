//! The Kafka listener: connections, and one file for each API.

mod api;
mod codes;
mod connection;
mod context;
mod listener;
mod login;
mod meters;
mod peer;
mod seats;

pub use api::served_versions;
pub use listener::{BindError, Broker, ListenError, Listeners, bind, bind_controller};
