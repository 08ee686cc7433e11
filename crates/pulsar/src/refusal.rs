//! Errors become Pulsar's codes in one place.
//!
//! A code is chosen by what clients do with it. They give up on `NotAllowed`, and try again on
//! `Metadata`. `ServiceNotReady` makes them drop the whole connection, and so try another broker.

use klamm_coordinator::SteeringError;
use klamm_engine::{
    AppendError, Crowded, Denied, NotAdmitted, PartitionError, SubmitError, SubscribeError,
};
use klamm_protocol::InflateError;

use crate::ForeignId;
use crate::wire::{Schema, WireError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    Metadata = 1,
    Authentication = 3,
    Authorization = 4,
    ConsumerBusy = 5,
    ServiceNotReady = 6,
    QuotaHolds = 7,
    QuotaRefuses = 8,
    Checksum = 9,
    TopicNotFound = 11,
    SubscriptionNotFound = 12,
    ProducerBusy = 16,
    IncompatibleSchema = 18,
    NotAllowed = 22,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("Klamm does not serve {0}.")]
    NotServed(&'static str),
    #[error("Klamm does not store Pulsar's schemas, which {0} needs. Use bytes, JSON or Protobuf.")]
    NeedsSchemas(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("The messages have more than {0} bytes before compression.")]
    TooLarge(usize),
    #[error("The login failed.")]
    Login,
    #[error("The topic does not exist.")]
    NoTopic,
    #[error("The topic has no schema.")]
    NoSchema,
    #[error("The partition has no leader with a Pulsar listener.")]
    NoLeader,
    #[error("This broker is out of touch with its cluster.")]
    OutOfTouch,
    #[error("The consumer is not connected.")]
    NoConsumer,
    #[error("Another producer has this name on the topic.")]
    NameTaken,
    #[error("The namespace has reached klamm.pulsar.max.attachments on this broker.")]
    TooManyAttachments,
    #[error(transparent)]
    NotAdmitted(#[from] NotAdmitted),
    #[error(transparent)]
    Crowded(#[from] Crowded),
    #[error("The topic cannot be created: {0}")]
    Creation(#[from] SubmitError),
    #[error(transparent)]
    Partition(#[from] PartitionError),
    #[error(transparent)]
    Subscribe(#[from] SubscribeError),
}

impl Refusal {
    pub(crate) fn code(&self) -> Code {
        match self {
            Self::NotServed(_)
            | Self::Invalid(_)
            | Self::TooLarge(_)
            | Self::TooManyAttachments
            | Self::Crowded(_)
            | Self::Creation(SubmitError::Refused(_)) => Code::NotAllowed,
            Self::NeedsSchemas(_) => Code::IncompatibleSchema,
            Self::Login => Code::Authentication,
            Self::NoTopic | Self::NoSchema => Code::TopicNotFound,
            Self::NoLeader | Self::NoConsumer | Self::Creation(_) => Code::Metadata,
            Self::OutOfTouch => Code::ServiceNotReady,
            Self::NameTaken => Code::ProducerBusy,
            Self::NotAdmitted(_) => Code::Authorization,
            Self::Partition(error) | Self::Subscribe(SubscribeError::Partition(error)) => {
                partition_code(error)
            }
            Self::Subscribe(
                SubscribeError::Taken(_)
                | SubscribeError::NotAlone
                | SubscribeError::TooMany
                | SubscribeError::Steering(SteeringError::InUse),
            ) => Code::ConsumerBusy,
            Self::Subscribe(SubscribeError::Steering(SteeringError::Missing)) => {
                Code::SubscriptionNotFound
            }
            Self::Subscribe(
                SubscribeError::Ended | SubscribeError::Steering(SteeringError::Unavailable),
            ) => Code::Metadata,
            Self::Subscribe(
                SubscribeError::WrongType(_)
                | SubscribeError::HasTrees
                | SubscribeError::NotCumulative
                | SubscribeError::TooFarAhead
                | SubscribeError::Steering(
                    SteeringError::Exists
                    | SteeringError::ConsumerGroup
                    | SteeringError::Refused(_),
                ),
            ) => Code::NotAllowed,
        }
    }

    /// Whether it is about the message, and sending that again would not help.
    pub(crate) fn is_final(&self) -> bool {
        matches!(self.code(), Code::NotAllowed | Code::Authorization)
    }
}

fn partition_code(error: &PartitionError) -> Code {
    use PartitionError as E;
    match error {
        E::Denied(_) => Code::Authorization,
        E::OverQuota { holds: true } => Code::QuotaHolds,
        E::OverQuota { holds: false } => Code::QuotaRefuses,
        E::Mirror { opens_soon: false }
        | E::Internal
        | E::Unfit(_)
        | E::Batch(_)
        | E::Append(AppendError::LargerThanSegment { .. } | AppendError::LargerThanMemory { .. }) => {
            Code::NotAllowed
        }
        // A topic that has gone is looked up again, and may then be made anew.
        E::Unknown
        | E::UnknownTopicId
        | E::Mirror { opens_soon: true }
        | E::NotLeader
        | E::Nearer(..)
        | E::TooFewInSync
        | E::FellOutOfSync
        | E::RootAway
        | E::CatchingUp
        | E::Overtaken
        | E::Overtakes
        | E::FencedEpoch
        | E::UnknownEpoch
        | E::OutOfRange
        | E::NotDeletable
        | E::NoTransactionalId
        | E::Transaction(_)
        | E::NeedsZstd
        | E::NoConversion
        | E::TimedOut
        | E::Unchecked(_)
        | E::Append(_)
        | E::Disk(_) => Code::Metadata,
    }
}

/// A schema is neither stored nor compared, so only those pass whose values can be read without the
/// writer's.
pub(crate) fn check_schema(schema: Option<&Schema>) -> Result<(), Refusal> {
    Err(Refusal::NeedsSchemas(match schema.map_or(0, |it| it.kind) {
        4 => "Avro",
        15 => "KeyValue",
        21 => "AUTO_CONSUME",
        ..0 | 22.. => "this type of schema",
        _ => return Ok(()),
    }))
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::Partition(denied.into())
    }
}

impl From<ForeignId> for Refusal {
    fn from(error: ForeignId) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<InflateError> for Refusal {
    fn from(error: InflateError) -> Self {
        Self::Partition(PartitionError::Batch(error.into()))
    }
}

impl From<WireError> for Refusal {
    fn from(error: WireError) -> Self {
        Self::Invalid(format!("A batch is malformed: {error}."))
    }
}
