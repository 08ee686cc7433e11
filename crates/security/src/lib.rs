//! Who a connection is, and what it may do.

mod audit;
mod rights;
mod session;

pub use audit::{Attempt, Audit};
pub use rights::{Operations, Resource, Rights};
pub use session::{Login, Session};
