//! The state machines of coordinator partitions: groups with their offsets, and transactions. Beside
//! them is the [`queue`] that a partition's leader runs for each per-record subscription.
//!
//! It has no I/O, clock or randomness. A call takes a [`Step`], which brings the time and collects
//! what must be written and who must be answered. The shell appends the records, and releases the
//! answers once everything written so far is committed; if an append fails, it loads the partition
//! again.

mod classic;
mod codec;
mod consumer;
mod coordinator;
mod deadlines;
mod error;
mod fields;
mod group;
mod holds;
mod loader;
mod membership;
mod offsets;
mod pattern;
mod pending;
pub mod queue;
mod record;
mod share;
mod step;
mod surroundings;
pub mod transactions;

pub use classic::{
    Assigned, Caller, Description, Join, Joined, JoinedMember, MemberDescription, Profile,
    Protocol, Sync,
};
pub use consumer::{
    Beat, ConsumerDescription, ConsumerMember, ConsumerRecord, Heartbeat, Partitions, Subscription,
};
pub use coordinator::{Coordinator, Listing, Standing, Steering, SteeringError, partition_for};
pub use error::GroupError;
pub use fields::{Encoded, MalformedRecord};
pub use holds::Holds;
pub use loader::Loader;
pub use membership::State;
pub use offsets::{Commit, Committed, Committer, Offsets};
pub use pattern::{InvalidPattern, Pattern};
pub use pending::StaleMarker;
pub use record::{GroupRecord, MemberRecord, Record};
pub use share::{
    Claim, CursorError, Position, ShareDescription, ShareHeartbeat, ShareMember, ShareRecord,
};
pub use step::{Now, Reply, Step, Ticket};
pub use surroundings::Surroundings;

/// A name or an id. It is a copy, so it never pins the request that brought it.
pub type Text = std::sync::Arc<str>;

/// The most that a group's members, or one commit, may take up in the log.
pub const MAX_WRITE_BYTES: usize = 32 << 20;

/// The longest string that the log's records can hold.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// The protocol type of a classic group whose members are consumers.
const CONSUMERS_PROTOCOL: &str = "consumer";
