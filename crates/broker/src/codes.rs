//! Where errors become wire codes.

use klamm_coordinator::queue::AcknowledgeError;
use klamm_coordinator::transactions::TransactionError;
use klamm_coordinator::{CursorError, GroupError};
use klamm_engine::{
    AdminError, AppendError, BackupError, Denied, PartitionError, ShareError, ShareSessionError,
    SubmitError, UpgradeError, VoterError,
};
use klamm_metadata::{Refusal, ResourceKind};
use klamm_protocol::batch::BatchError;
use klamm_protocol::messages::ApiKey;
use klamm_protocol::{ErrorCode, InflateError};

pub(crate) fn wire_code(error: &PartitionError, key: i16, version: i16) -> ErrorCode {
    match error {
        PartitionError::Unknown => ErrorCode::UnknownTopicOrPartition,
        PartitionError::Denied(denied) => denial_code(*denied),
        // The one code that every producer retries, and for which it needs no new metadata.
        PartitionError::OverQuota { holds: true } => ErrorCode::NotEnoughReplicas,
        PartitionError::OverQuota { holds: false } => ErrorCode::PolicyViolation,
        PartitionError::Mirror { opens_soon: true } => ErrorCode::NotEnoughReplicas,
        PartitionError::Mirror { opens_soon: false } => ErrorCode::PolicyViolation,
        PartitionError::UnknownTopicId => ErrorCode::UnknownTopicId,
        PartitionError::NotLeader | PartitionError::Nearer(..) => ErrorCode::NotLeaderOrFollower,
        PartitionError::TooFewInSync | PartitionError::Overtakes => ErrorCode::NotEnoughReplicas,
        PartitionError::Unfit(_) => ErrorCode::InvalidRecord,
        PartitionError::Unchecked(_) => ErrorCode::NotEnoughReplicas,
        PartitionError::FellOutOfSync | PartitionError::RootAway => {
            ErrorCode::NotEnoughReplicasAfterAppend
        }
        // ListOffsets has the precise code from v5 on. Java's share consumer throws on the other.
        PartitionError::CatchingUp if key == ApiKey::ListOffsets as i16 && version < 5 => {
            ErrorCode::LeaderNotAvailable
        }
        PartitionError::CatchingUp => ErrorCode::OffsetNotAvailable,
        PartitionError::Overtaken => ErrorCode::ConcurrentTransactions,
        PartitionError::FencedEpoch => ErrorCode::FencedLeaderEpoch,
        PartitionError::UnknownEpoch => ErrorCode::UnknownLeaderEpoch,
        PartitionError::OutOfRange => ErrorCode::OffsetOutOfRange,
        PartitionError::Internal => ErrorCode::InvalidTopicException,
        PartitionError::NotDeletable => ErrorCode::PolicyViolation,
        PartitionError::NoTransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
        PartitionError::Transaction(error) => transaction_code(error, key, version),
        PartitionError::Append(AppendError::Unverified | AppendError::OutsideTransaction(_)) => {
            ErrorCode::InvalidTxnState
        }
        PartitionError::Append(AppendError::StaleCoordinator { .. }) => {
            ErrorCode::TransactionCoordinatorFenced
        }
        PartitionError::Append(AppendError::Misfit(_)) => ErrorCode::CorruptMessage,
        PartitionError::NeedsZstd => ErrorCode::UnsupportedCompressionType,
        PartitionError::NoConversion => ErrorCode::UnsupportedVersion,
        PartitionError::TimedOut => ErrorCode::RequestTimedOut,
        PartitionError::Batch(error) => batch_code(error),
        PartitionError::Append(AppendError::MemoryFull) => ErrorCode::NotEnoughReplicas,
        PartitionError::Append(
            AppendError::LargerThanSegment { .. } | AppendError::LargerThanMemory { .. },
        ) => ErrorCode::RecordListTooLarge,
        PartitionError::Append(AppendError::StaleProducerEpoch { .. }) => {
            ErrorCode::InvalidProducerEpoch
        }
        PartitionError::Append(AppendError::OutOfOrder { .. } | AppendError::Repeated { .. }) => {
            ErrorCode::OutOfOrderSequenceNumber
        }
        PartitionError::Append(AppendError::Storage(_)) | PartitionError::Disk(_) => {
            // Older clients do not know the precise code, and would not retry it.
            match (ApiKey::try_from(key), version) {
                (Ok(ApiKey::Produce), ..4) | (Ok(ApiKey::Fetch), ..6) => {
                    ErrorCode::NotLeaderOrFollower
                }
                _ => ErrorCode::KafkaStorageError,
            }
        }
    }
}

/// The commands go by whether a code is one to retry.
pub(crate) fn backup_code(error: &BackupError) -> ErrorCode {
    match error {
        BackupError::Denied => ErrorCode::ClusterAuthorizationFailed,
        BackupError::NotUnderstood => ErrorCode::UnsupportedVersion,
        BackupError::Refused(_) => ErrorCode::InvalidRequest,
        BackupError::Partition(error) => wire_code(error, ApiKey::Produce as i16, i16::MAX),
        BackupError::Submit(SubmitError::Refused(refusal)) => refusal_code(refusal),
        BackupError::NotYet(_) | BackupError::Submit(_) => ErrorCode::RequestTimedOut,
    }
}

pub(crate) fn denial_code(denied: Denied) -> ErrorCode {
    match denied.kind {
        ResourceKind::Topic => ErrorCode::TopicAuthorizationFailed,
        ResourceKind::Group => ErrorCode::GroupAuthorizationFailed,
        ResourceKind::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
        ResourceKind::Cluster | ResourceKind::DelegationToken | ResourceKind::User => {
            ErrorCode::ClusterAuthorizationFailed
        }
    }
}

fn batch_code(error: &BatchError) -> ErrorCode {
    match error {
        BatchError::Checksum { .. } | BatchError::BadSize(_) => ErrorCode::CorruptMessage,
        BatchError::TooLarge { .. } | BatchError::Inflate(InflateError::TooLarge { .. }) => {
            ErrorCode::MessageTooLarge
        }
        BatchError::TimestampOutOfRange { .. } => ErrorCode::InvalidTimestamp,
        // Not CORRUPT_MESSAGE: the checksum held, so sending the batch again cannot help.
        BatchError::Inflate(InflateError::Corrupt { .. })
        | BatchError::Truncated
        | BatchError::UnsupportedFormat(_)
        | BatchError::Invalid(_)
        | BatchError::MissingKey { .. }
        | BatchError::BadRoot { .. }
        | BatchError::BadTiming { .. } => ErrorCode::InvalidRecord,
    }
}

pub(crate) fn transaction_code(error: &TransactionError, key: i16, version: i16) -> ErrorCode {
    use ApiKey::{AddPartitionsToTxn, InitProducerId, Produce, TxnOffsetCommit};
    use TransactionError::*;
    match (error, ApiKey::try_from(key), version) {
        (InvalidId, ..) => ErrorCode::InvalidRequest,
        (InvalidTimeout, ..) => ErrorCode::InvalidTransactionTimeout,
        (WrongProducer, ..) => ErrorCode::InvalidProducerIdMapping,
        // Writers never get the precise code (KIP-588), and the others from a later version on.
        (Fenced, Ok(Produce | TxnOffsetCommit), _)
        | (Fenced, Ok(InitProducerId), ..4)
        | (Fenced, _, ..2) => ErrorCode::InvalidProducerEpoch,
        (Fenced, ..) => ErrorCode::ProducerFenced,
        // A producer retries only the codes that it knows of a partition.
        (Ending, Ok(Produce), ..12) | (Unavailable | NotCoordinator, Ok(Produce), _) => {
            ErrorCode::NotEnoughReplicas
        }
        (Ending, Ok(TxnOffsetCommit), ..5) => ErrorCode::CoordinatorLoadInProgress,
        (Ending, ..) => ErrorCode::ConcurrentTransactions,
        (NotAdded, Ok(Produce), 11..)
        | (NotAdded, Ok(TxnOffsetCommit), 4..)
        | (NotAdded, Ok(AddPartitionsToTxn), _) => ErrorCode::TransactionAbortable,
        (NotAdded | WrongStage, ..) => ErrorCode::InvalidTxnState,
        (Full, ..) => ErrorCode::PolicyViolation,
        (NotFound, ..) => ErrorCode::TransactionalIdNotFound,
        (NeedsProducerId, ..) => ErrorCode::CoordinatorLoadInProgress,
        (Unavailable, ..) => ErrorCode::CoordinatorNotAvailable,
        (NotCoordinator, ..) => ErrorCode::NotCoordinator,
    }
}

pub(crate) fn group_code(error: &GroupError, key: i16, version: i16) -> ErrorCode {
    match error {
        GroupError::InvalidGroupId => ErrorCode::InvalidGroupId,
        GroupError::NameTooLong => ErrorCode::InvalidRequest,
        GroupError::InvalidSessionTimeout => ErrorCode::InvalidSessionTimeout,
        GroupError::InconsistentProtocol => ErrorCode::InconsistentGroupProtocol,
        GroupError::MemberIdRequired(_) => ErrorCode::MemberIdRequired,
        GroupError::UnknownMember => ErrorCode::UnknownMemberId,
        GroupError::FencedInstance => ErrorCode::FencedInstanceId,
        GroupError::IllegalGeneration => ErrorCode::IllegalGeneration,
        GroupError::Rebalancing => ErrorCode::RebalanceInProgress,
        GroupError::GroupFull | GroupError::Taken => ErrorCode::GroupMaxSizeReached,
        // Older consumers know only this way of being told to join again.
        GroupError::GroupNotFound if key == ApiKey::OffsetCommit as i16 && version < 9 => {
            ErrorCode::IllegalGeneration
        }
        GroupError::GroupNotFound | GroupError::StaleEpoch
            if key == ApiKey::TxnOffsetCommit as i16 && version < 6 =>
        {
            ErrorCode::IllegalGeneration
        }
        GroupError::WrongConsumer(_) if key == ApiKey::JoinGroup as i16 => {
            ErrorCode::InconsistentGroupProtocol
        }
        GroupError::GroupNotFound
        | GroupError::OtherProtocol
        | GroupError::NotShare
        | GroupError::WrongConsumer(_)
        | GroupError::CannotUpgrade(_) => ErrorCode::GroupIdNotFound,
        GroupError::Malformed(_) => ErrorCode::InvalidRequest,
        GroupError::UnknownAssignor(_) => ErrorCode::UnsupportedAssignor,
        GroupError::InvalidPattern(_) => ErrorCode::InvalidRegularExpression,
        GroupError::UnreleasedInstance => ErrorCode::UnreleasedInstanceId,
        GroupError::FencedEpoch => ErrorCode::FencedMemberEpoch,
        GroupError::StaleEpoch => ErrorCode::StaleMemberEpoch,
        GroupError::NeedsEpochs | GroupError::ProtocolOff(_) => ErrorCode::UnsupportedVersion,
        GroupError::Subscribed => ErrorCode::GroupSubscribedToTopic,
        GroupError::UnknownTopicId => ErrorCode::UnknownTopicId,
        GroupError::NotEmpty => ErrorCode::NonEmptyGroup,
        GroupError::MetadataTooLarge => ErrorCode::OffsetMetadataTooLarge,
        GroupError::CommitTooLarge => ErrorCode::InvalidCommitOffsetSize,
        GroupError::UnknownPartition => ErrorCode::UnknownTopicOrPartition,
        // Older Java consumers retry only this code here.
        GroupError::Unavailable if key == ApiKey::OffsetFetch as i16 => ErrorCode::NotCoordinator,
        GroupError::Unavailable => ErrorCode::CoordinatorNotAvailable,
        GroupError::NotCoordinator => ErrorCode::NotCoordinator,
    }
}

pub(crate) fn share_code(error: &ShareError, key: i16, version: i16) -> ErrorCode {
    match error {
        ShareError::Partition(error) => wire_code(error, key, version),
        ShareError::Acknowledge(AcknowledgeError::Malformed(_)) => ErrorCode::InvalidRequest,
        ShareError::Acknowledge(AcknowledgeError::NotHeld(_) | AcknowledgeError::NoRenewal) => {
            ErrorCode::InvalidRecordState
        }
        // A fetch can fail only with the codes of a partition: Java throws on any other.
        ShareError::Cursor(CursorError::Unassigned) => ErrorCode::UnknownTopicOrPartition,
        ShareError::Cursor(CursorError::Fenced) => ErrorCode::NotLeaderOrFollower,
        ShareError::Cursor(CursorError::Full) => ErrorCode::KafkaStorageError,
        ShareError::Unconfirmed => ErrorCode::RequestTimedOut,
    }
}

pub(crate) fn share_session_code(error: ShareSessionError) -> ErrorCode {
    match error {
        ShareSessionError::NotFound => ErrorCode::ShareSessionNotFound,
        ShareSessionError::WrongEpoch => ErrorCode::InvalidShareSessionEpoch,
        ShareSessionError::TooMany => ErrorCode::ShareSessionLimitReached,
        ShareSessionError::Off => ErrorCode::UnsupportedVersion,
    }
}

pub(crate) fn admin_code(error: &AdminError, version: i16) -> ErrorCode {
    match error {
        AdminError::Malformed(_) | AdminError::InvalidLink(_) => ErrorCode::InvalidRequest,
        AdminError::Denied(denied) => denial_code(*denied),
        AdminError::NotAdministrator(_) => ErrorCode::ClusterAuthorizationFailed,
        AdminError::InvalidName(_) => ErrorCode::InvalidTopicException,
        AdminError::UserNamedTwice => ErrorCode::DuplicateResource,
        AdminError::UnknownMechanism => ErrorCode::UnsupportedSaslMechanism,
        AdminError::UnknownTopicId => ErrorCode::UnknownTopicId,
        AdminError::InternalTopic | AdminError::TooMany => ErrorCode::PolicyViolation,
        // Only DeleteTopics raises this, and its clients know the precise code from v3 on.
        AdminError::DeletionDisabled if version < 3 => ErrorCode::InvalidRequest,
        AdminError::DeletionDisabled => ErrorCode::TopicDeletionDisabled,
        AdminError::Submit(error) => submit_code(error),
    }
}

pub(crate) fn upgrade_code(error: &UpgradeError) -> ErrorCode {
    match error {
        UpgradeError::Behind { .. } | UpgradeError::Down(_) => ErrorCode::InvalidUpdateVersion,
        UpgradeError::Submit(error) => submit_code(error),
    }
}

fn submit_code(error: &SubmitError) -> ErrorCode {
    match error {
        SubmitError::Storage(_) => ErrorCode::KafkaStorageError,
        SubmitError::Unavailable => ErrorCode::RequestTimedOut,
        SubmitError::Stopped => ErrorCode::NotController,
        SubmitError::Refused(refusal) => refusal_code(refusal),
    }
}

fn refusal_code(refusal: &Refusal) -> ErrorCode {
    match refusal {
        Refusal::TopicExists(_) => ErrorCode::TopicAlreadyExists,
        Refusal::TopicCollides(_) => ErrorCode::InvalidTopicException,
        Refusal::UnknownTopic | Refusal::UnknownPartition => ErrorCode::UnknownTopicOrPartition,
        Refusal::InvalidPartitions(_) => ErrorCode::InvalidPartitions,
        Refusal::InvalidReplicationFactor(_) => ErrorCode::InvalidReplicationFactor,
        Refusal::InvalidAssignment(_) => ErrorCode::InvalidReplicaAssignment,
        Refusal::InvalidConfig(_) | Refusal::NotAList(_) => ErrorCode::InvalidConfig,
        Refusal::InvalidFeatureLevel(_) => ErrorCode::InvalidUpdateVersion,
        Refusal::StaticConfig(_) | Refusal::BrokerRunning(_) => ErrorCode::InvalidRequest,
        Refusal::StaleBroker => ErrorCode::StaleBrokerEpoch,
        Refusal::UnknownBroker(_) => ErrorCode::BrokerIdNotRegistered,
        Refusal::ElectionNotNeeded => ErrorCode::ElectionNotNeeded,
        Refusal::PreferredLeaderAway => ErrorCode::PreferredLeaderNotAvailable,
        Refusal::NoReplicaUp => ErrorCode::EligibleLeadersNotAvailable,
        Refusal::NotMoving => ErrorCode::NoReassignmentInProgress,
        Refusal::TooManyPartitions { .. } | Refusal::TooMany { .. } => ErrorCode::PolicyViolation,
        Refusal::UnacceptableCredential(_) => ErrorCode::UnacceptableCredential,
        Refusal::UnknownCredential => ErrorCode::ResourceNotFound,
        Refusal::InvalidEntry(_)
        | Refusal::InvalidName(_)
        | Refusal::UnknownTenant
        | Refusal::UnknownNamespace
        | Refusal::Exists(_)
        | Refusal::NotEmpty(_)
        | Refusal::UnknownLink
        | Refusal::Outdated
        | Refusal::Permanent => ErrorCode::InvalidRequest,
    }
}

pub(crate) fn voter_code(error: &VoterError) -> ErrorCode {
    match error {
        VoterError::AlreadyVotes(_) => ErrorCode::DuplicateVoter,
        VoterError::NoSuchVoter(_) => ErrorCode::VoterNotFound,
        VoterError::CannotVote(_) | VoterError::Needed(_) => ErrorCode::InvalidRequest,
        VoterError::NotCaughtUp(_) | VoterError::Unavailable => ErrorCode::RequestTimedOut,
    }
}
