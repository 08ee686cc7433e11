//! The Kafka listener: connections, and one file for each API.

mod api;
mod codes;
mod connection;
mod context;
mod listener;
mod login;
mod meters;
mod peer;

pub use api::served_versions;
pub use listener::{Listeners, bind_controller};
