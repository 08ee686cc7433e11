//! A running node: its partitions, waiting reads, coordinators and background work.
//!
//! It serves no wire format, and reaches other nodes as a client. What may wait for the disk goes
//! through the [`DiskPool`], so that heartbeats and metadata are answered meanwhile.

mod access;
mod admin;
mod append;
mod auto_create;
mod background;
mod backups;
mod clients;
mod cluster;
pub mod connections;
mod coordinators;
mod crew;
mod data_dir;
mod drafts;
mod error;
pub mod fetch;
mod floor;
mod forwarding;
mod groups;
mod lag;
mod links;
mod memory_share;
mod node;
mod offsets;
pub mod overview;
mod partition;
mod pool;
mod producer_ids;
mod quotas;
mod replica;
mod schemas;
mod subscriptions;
mod summary;
mod topics;
mod transactions;
mod watch;

pub use access::{Denied, NotAdmitted};
pub use admin::AdminError;
pub use append::{Formats, Written};
pub use backups::BackupError;
pub use clients::{Client, Clients, Crowded};
pub use cluster::ReplicationCounts;
pub use crew::breathe;
pub use drafts::Draft;
pub use error::{PartitionError, StartError};
pub use forwarding::ForwardError;
pub use groups::OffsetToCommit;
pub use klamm_quorum::{
    MemberStatus, Quorum, Status, SubmitError, UpgradeError, VoterChange, VoterError,
};
pub use klamm_replication::EpochEnd;
pub use klamm_storage::{AppendError, Bounds, Found, Isolation, Slice, StorageError};
pub use lag::{Distance, Lag};
pub use links::{
    LinkOrder, LinkReport, LinkRequest, LinkStatus, LinkedTopic, NewLink, RegistryRequest, Taken,
};
pub use node::{Engine, Meters, Options};
pub use offsets::{Cutoff, Target};
pub use partition::Partition;
pub use pool::DiskPool;
pub use quotas::Pace;
pub use schemas::SchemaError;
pub use subscriptions::{
    Acceptance, Among, Appetite, Attendee, Confirmation, Delivery, Extent, Served, ShareAsk,
    ShareError, ShareReply, ShareSessionError, ShareSessions, ShareTurn, Start, SubscribeError,
    Subscriber, SubscriberAsk, SubscriptionStats, Taking,
};
pub use topics::{LocalTopic, TopicKey, TopicStats};
pub use transactions::Transactor;

/// Milliseconds since 1970.
pub fn now_ms() -> i64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(elapsed.as_millis()).unwrap_or(i64::MAX)
}
