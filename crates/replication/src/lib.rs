//! What a partition's leader and its followers decide: how far the high watermark may go, who is in
//! sync, and where a log that has parted from the leader's is cut. Free of I/O and clocks.
//!
//! `docs/replication.md` tells why these rules lose nothing.

mod history;
mod leader;
mod role;
mod throttle;

pub use history::{EpochEnd, Mismatch, Position, Repair, compare, repair};
pub use leader::{Leadership, Progress, Span};
pub use role::{Following, Role};
pub use throttle::Throttle;
