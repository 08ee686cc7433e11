//! Who a connection is, and what it may do: TLS and SASL for both ends, rights, and the audit log.

mod audit;
mod dialer;
mod fetch;
mod gate;
mod halves;
mod http_source;
mod reloading;
mod rights;
pub mod sasl;
pub mod scram;
mod session;
mod setup_error;
mod stream;
mod tls;
pub mod vault;

pub use audit::{Attempt, Audit};
pub use dialer::Dialer;
pub use gate::{Certified, Gate};
pub use halves::{Reader, Writer};
pub use http_source::HttpSource;
pub use rights::{Operations, Resource, Rights};
pub use session::{Login, Session};
pub use setup_error::SetupError;
pub use stream::Stream;
pub use tls::{http_config, install_tls_provider, stores_as_text};
