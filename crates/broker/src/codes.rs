//! Where errors become wire codes.

use klamm_engine::{AppendError, PartitionError};
use klamm_protocol::batch::BatchError;
use klamm_protocol::messages::ApiKey;
use klamm_protocol::{ErrorCode, InflateError};

pub(crate) fn wire_code(error: &PartitionError, key: i16, version: i16) -> ErrorCode {
    match error {
        PartitionError::Unknown => ErrorCode::UnknownTopicOrPartition,
        PartitionError::UnknownTopicId => ErrorCode::UnknownTopicId,
        PartitionError::NotLeader => ErrorCode::NotLeaderOrFollower,
        PartitionError::FencedEpoch => ErrorCode::FencedLeaderEpoch,
        PartitionError::UnknownEpoch => ErrorCode::UnknownLeaderEpoch,
        PartitionError::OutOfRange => ErrorCode::OffsetOutOfRange,
        PartitionError::Internal => ErrorCode::InvalidTopicException,
        PartitionError::NotDeletable => ErrorCode::PolicyViolation,
        PartitionError::NoTransaction => ErrorCode::InvalidTxnState,
        PartitionError::NeedsZstd => ErrorCode::UnsupportedCompressionType,
        PartitionError::TimedOut => ErrorCode::RequestTimedOut,
        PartitionError::Batch(error) => batch_code(error),
        PartitionError::Append(AppendError::LargerThanSegment { .. }) => {
            ErrorCode::RecordListTooLarge
        }
        PartitionError::Append(AppendError::StaleProducerEpoch { .. }) => {
            ErrorCode::InvalidProducerEpoch
        }
        PartitionError::Append(AppendError::OutOfOrder { .. }) => {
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

fn batch_code(error: &BatchError) -> ErrorCode {
    match error {
        BatchError::Checksum { .. } | BatchError::BadSize(_) => ErrorCode::CorruptMessage,
        BatchError::TooLarge { .. } | BatchError::Inflate(InflateError::TooLarge { .. }) => {
            ErrorCode::MessageTooLarge
        }
        BatchError::TimestampOutOfRange { .. } | BatchError::ClaimsAppendTime => {
            ErrorCode::InvalidTimestamp
        }
        // Not CORRUPT_MESSAGE: the checksum held, so sending the batch again cannot help.
        BatchError::Inflate(InflateError::Corrupt { .. })
        | BatchError::Truncated
        | BatchError::UnsupportedFormat(_)
        | BatchError::Invalid(_)
        | BatchError::MissingKey { .. } => ErrorCode::InvalidRecord,
    }
}
