use crate::Text;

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
    #[error("The group has reached group.max.size, or groups have reached klamm.groups.max.bytes.")]
    GroupFull,
    #[error("The group does not exist.")]
    GroupNotFound,
    #[error("The group has members.")]
    NotEmpty,
    #[error("The offset's metadata is longer than offset.metadata.max.bytes.")]
    MetadataTooLarge,
    #[error("The commit is too large, or groups have reached klamm.groups.max.bytes.")]
    CommitTooLarge,
    /// Raised by the shell, which knows the topics.
    #[error("The topic or the partition does not exist.")]
    UnknownPartition,
    /// Raised by the shell: the log cannot be read or written just now.
    #[error("The group's coordinator is not available.")]
    Unavailable,
    /// Raised by the shell.
    #[error("This broker is not the group's coordinator.")]
    NotCoordinator,
}
