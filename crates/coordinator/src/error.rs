use klamm_metadata::Feature;
use klamm_metadata::settings::SubscriptionType;

use crate::{InvalidPattern, Text};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error("The group id is empty or too long.")]
    InvalidGroupId,
    #[error("A name in the request is too long.")]
    NameTooLong,
    #[error(
        "The session timeout is outside group.min.session.timeout.ms and group.max.session.timeout.ms."
    )]
    InvalidSessionTimeout,
    #[error("The member's protocols do not match the group's.")]
    InconsistentProtocol,
    #[error("The member must join again with the id that it was given.")]
    MemberIdRequired(Text),
    #[error("The group has no such member.")]
    UnknownMember,
    #[error("Another member has taken over this instance id.")]
    FencedInstance,
    #[error("The group is in another generation.")]
    IllegalGeneration,
    #[error("The group is rebalancing.")]
    Rebalancing,
    #[error(
        "The group has reached its most members, or groups have reached klamm.groups.max.bytes."
    )]
    GroupFull,
    #[error("The group does not exist.")]
    GroupNotFound,
    #[error("The group has members.")]
    NotEmpty,
    #[error("The offset's metadata is longer than offset.metadata.max.bytes.")]
    MetadataTooLarge,
    #[error("The commit is too large, or groups have reached klamm.groups.max.bytes.")]
    CommitTooLarge,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("The assignor is not one of {0}.")]
    UnknownAssignor(String),
    #[error(transparent)]
    InvalidPattern(#[from] InvalidPattern),
    #[error("Another member has this instance id, and has not left.")]
    UnreleasedInstance,
    #[error(
        "The member's epoch is not the group's. It must give up its partitions and join again."
    )]
    FencedEpoch,
    #[error("The member's epoch is out of date.")]
    StaleEpoch,
    #[error("A member that uses the consumer protocol needs OffsetCommit 9 or later.")]
    NeedsEpochs,
    #[error("The group uses the classic protocol, and cannot move to the consumer protocol: {0}.")]
    CannotUpgrade(&'static str),
    #[error("The group uses another protocol.")]
    OtherProtocol,
    #[error("The group is not a share group.")]
    NotShare,
    #[error(
        "The group's klamm.subscription.type is {}, which {} share consumers.",
        .0.name(), if .0.is_solo() { "takes no" } else { "takes only" }
    )]
    WrongConsumer(SubscriptionType),
    #[error("The group's klamm.subscription.type is exclusive, and it has a consumer.")]
    Taken,
    #[error("The protocol is off, since the feature {} is 0.", .0.name())]
    ProtocolOff(Feature),
    #[error("The group is subscribed to the topic.")]
    Subscribed,
    /// Raised by the shell, which knows the topics.
    #[error("The topic or the partition does not exist.")]
    UnknownPartition,
    /// Raised by the shell.
    #[error("No topic has this id.")]
    UnknownTopicId,
    /// Raised by the shell: the log cannot be read or written just now.
    #[error("The group's coordinator is not available.")]
    Unavailable,
    /// Raised by the shell.
    #[error("This broker is not the group's coordinator.")]
    NotCoordinator,
}
