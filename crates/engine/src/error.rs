use std::io;
use std::path::PathBuf;

use klamm_coordinator::transactions::TransactionError;
use klamm_protocol::NodeId;
use klamm_protocol::batch::BatchError;
use klamm_protocol::batch::old::DowngradeError;
use klamm_quorum::START_AFRESH;
use klamm_schema::{Cause, Unfit};
use klamm_storage::{AppendError, Bounds, ReadError, StorageError};

/// One line that says why the node did not start, and what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Security(#[from] klamm_security::SetupError),
    #[error(
        "cannot write to the data directory {}: {cause}; fix its permissions, or set log.dirs to \
         another folder",
        path.display()
    )]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error(
        "the data directory {} is in use by another Klamm; stop that one, or set log.dirs to \
         another folder",
        .0.display()
    )]
    Locked(PathBuf),
    #[error(
        "{} holds Apache Kafka's data, which Klamm cannot read; set log.dirs to another folder",
        .0.display()
    )]
    KafkaData(PathBuf),
    #[error(
        "{} is missing, though {} is there; {START_AFRESH}",
        missing.display(), present.display()
    )]
    Incomplete { missing: PathBuf, present: PathBuf },
    #[error(transparent)]
    Quorum(#[from] klamm_quorum::StartError),
    #[error("cannot register this broker: {0}")]
    Register(#[from] klamm_quorum::SubmitError),
    #[error("{0}{advice}", advice = advice(.0))]
    Storage(#[from] StorageError),
    #[error("cannot write the audit log in {}: {cause}; change klamm.audit.dir", path.display())]
    Audit { path: PathBuf, cause: io::Error },
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

fn advice(error: &StorageError) -> String {
    match error {
        StorageError::Damaged { .. } => format!("; {START_AFRESH}"),
        StorageError::Io { .. } => {
            "; check the disk's free space and the file's permissions".into()
        }
        _ => String::new(),
    }
}

/// Why one partition of a request failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PartitionError {
    #[error("the topic or the partition does not exist")]
    Unknown,
    #[error(transparent)]
    Denied(#[from] crate::Denied),
    /// If it `holds`, the producer is to try again.
    #[error("the namespace or its tenant has used up klamm.quota.bytes")]
    OverQuota { holds: bool },
    /// If it `opens_soon`, the producer is to try again.
    #[error("the topic is a link's mirror or being restored, and takes no writes until that ends")]
    Mirror { opens_soon: bool },
    #[error("no topic has this id")]
    UnknownTopicId,
    #[error("this broker does not lead the partition")]
    NotLeader,
    /// Only a fetch gets this, and it is no error on the wire (KIP-392).
    #[error("broker {0} is nearer to the client")]
    Nearer(NodeId, Bounds),
    #[error("fewer replicas are in sync than min.insync.replicas")]
    TooFewInSync,
    #[error(
        "the records were appended, and then fewer replicas were in sync than min.insync.replicas"
    )]
    FellOutOfSync,
    #[error(
        "the records were appended, but the leader of a root that they derive from does not answer"
    )]
    RootAway,
    #[error("the leader is new, and has yet to hear from its followers")]
    CatchingUp,
    #[error("another marker of the producer has come meanwhile")]
    Overtaken,
    #[error("the producer's batch before this one has just been refused")]
    Overtakes,
    #[error("the request's leader epoch is older than the broker's")]
    FencedEpoch,
    #[error("the request's leader epoch is newer than the broker's")]
    UnknownEpoch,
    #[error("the offset is outside the partition's range")]
    OutOfRange,
    #[error("only the broker may change an internal topic")]
    Internal,
    #[error("records can be deleted only from a topic whose cleanup.policy includes delete")]
    NotDeletable,
    #[error("the batch is transactional, but the request names no transactional id")]
    NoTransactionalId,
    #[error(transparent)]
    Transaction(#[from] TransactionError),
    #[error("this client is too old for zstd")]
    NeedsZstd,
    #[error("this client needs an old message format, and message.downconversion.enable is false")]
    NoConversion,
    #[error("the write was not confirmed within the request's timeout")]
    TimedOut,
    #[error(transparent)]
    Unfit(Unfit),
    /// With why it is to be tried again.
    #[error("a record cannot be checked now, since {0}")]
    Unchecked(&'static str),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Append(AppendError),
    #[error(transparent)]
    Disk(StorageError),
}

impl From<StorageError> for PartitionError {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Deleted => Self::Unknown,
            error => Self::Disk(error),
        }
    }
}

impl From<Unfit> for PartitionError {
    fn from(unfit: Unfit) -> Self {
        match unfit.cause {
            Cause::Postponed => Self::Unchecked("the request names too many large schemas"),
            Cause::Misfit | Cause::UnknownSchema => Self::Unfit(unfit),
        }
    }
}

impl From<AppendError> for PartitionError {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::Storage(error) => error.into(),
            refusal => Self::Append(refusal),
        }
    }
}

impl From<ReadError> for PartitionError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::OutOfRange { .. } => Self::OutOfRange,
            ReadError::Storage(error) => error.into(),
        }
    }
}

impl From<DowngradeError> for PartitionError {
    fn from(error: DowngradeError) -> Self {
        match error {
            DowngradeError::Zstd => Self::NeedsZstd,
            DowngradeError::Batch(error) => error.into(),
        }
    }
}
