//! Partition logs on one disk.
//!
//! A [`Store`] starts no thread and reads no clock. Its owner runs rounds, which make waiting
//! appends durable, and checkpoints, which bound what a start after a crash has to check.
//! `docs/storage.md` describes the files and the orderings that make a crash harmless.

mod checkpoint;
pub mod disk;
mod error;
mod flush;
mod format;
mod graveyard;
mod journal;
mod layout;
mod log;
mod manifest;
mod notes;
mod offline;
mod recovery;
mod repair;
mod reserve;
mod round;
mod segment;
mod store;
mod times;

pub use error::{AppendError, ReadError, StorageError};
pub use log::{
    Aborted, ActiveProducer, Admission, AppendOptions, Appended, Bounds, Compaction, Cut,
    Durability, Expired, Found, Isolation, Lifespan, Log, Period, Piece, Retention, SegmentSize,
    Upkeep,
};
pub use repair::{Damage, Finding, Workshop};
pub use segment::{SegmentReader, Slice};
pub use store::{Store, StoreOptions};
