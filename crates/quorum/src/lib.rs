//! The metadata quorum. openraft orders the controller's records; this crate keeps its log, vote
//! and snapshot in synced files, and a disposable copy of the applied image in sled.
//!
//! openraft's types stay inside: what is stored and sent is our own encoding of them.

mod admission;
mod cache;
mod error;
mod format;
mod formation;
mod lines;
mod log_file;
mod log_store;
mod log_writer;
mod network;
mod node;
mod office;
mod offline;
mod packing;
mod presence;
mod proposer;
mod quorum;
mod recovery;
mod server;
mod snapshot;
mod state_machine;
mod status;
mod stored;
mod upgrade;
mod voters;
mod wire;

pub use admission::Access;
pub use error::{START_AFRESH, StartError, SubmitError};
pub use offline::Stored;
pub use quorum::{Options, Quorum};
pub use status::{MemberStatus, Status};
pub use upgrade::UpgradeError;
pub use voters::{VoterChange, VoterError};

/// Runs file work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}
