//! Subscriptions as Pulsar has them: made, moved and ended one partition at a time, whoever consumes.
//!
//! Each is a share group. Its *subscribers* are no members of that, and only leaders know of them.

use klamm_metadata::settings::SubscriptionType;
use klamm_protocol::{Offset, PartitionId, TopicId};
use serde::{Deserialize, Serialize};

use super::{Coordinator, check_member_group_id};
use crate::group::Group;
use crate::membership::Membership;
use crate::share::Share;
use crate::{GroupError, Position, Step, Surroundings, Text};

/// Each concerns partitions of one topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Steering {
    /// Makes the cursors that are missing, for subscribers of this type if there are any.
    Open(Vec<(PartitionId, Offset)>, Option<SubscriptionType>),
    /// Makes cursors, of which there must be none yet.
    Create(Vec<(PartitionId, Offset)>),
    Seek(Vec<(PartitionId, Offset)>),
    /// The group goes with its last cursor.
    Drop(Vec<PartitionId>),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum SteeringError {
    #[error("The subscription does not exist.")]
    Missing,
    #[error("The subscription exists already.")]
    Exists,
    #[error("Kafka's share consumers are using the subscription on this topic.")]
    InUse,
    #[error("A group of ordinary Kafka consumers has this name. Choose another, or delete that.")]
    ConsumerGroup,
    #[error("{0}")]
    Refused(String),
    /// Raised by the shell.
    #[error("The subscription's coordinator is not available.")]
    Unavailable,
}

/// A group of any kind, on one topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub group: Text,
    pub is_share: bool,
    /// What subscribers last asked for, or else what the group's settings say.
    pub kind: SubscriptionType,
    pub positions: Vec<(PartitionId, Position)>,
}

impl Steering {
    pub fn partitions(&self) -> Vec<PartitionId> {
        match self {
            Self::Open(starts, _) | Self::Create(starts) | Self::Seek(starts) => {
                starts.iter().map(|(id, _)| *id).collect()
            }
            Self::Drop(partitions) => partitions.clone(),
        }
    }
}

impl From<GroupError> for SteeringError {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::GroupNotFound => Self::Missing,
            GroupError::NotShare => Self::ConsumerGroup,
            // This coordinator's metadata may be behind the leader's.
            GroupError::UnknownPartition | GroupError::Unavailable | GroupError::NotCoordinator => {
                Self::Unavailable
            }
            other => Self::Refused(other.to_string()),
        }
    }
}

impl Coordinator {
    pub fn steer(
        &mut self,
        step: &mut Step,
        group: &str,
        steering: &Steering,
    ) -> Result<(), SteeringError> {
        self.check_share_groups()?;
        check_member_group_id(group)?;
        if matches!(steering, Steering::Open(..) | Steering::Create(_)) {
            self.add_share(group);
        }
        self.with_share(step, group, |share, step, around| steer(share, step, around, steering))?
    }

    /// The groups that have a position in a topic.
    pub fn standings(&self, topic: TopicId) -> Vec<Standing> {
        let standing = |(id, group): (&Text, &Group)| {
            let positions = self.positions(id).into_iter().filter(|(it, _)| it.topic == topic);
            let positions: Vec<_> = positions.filter_map(|(it, at)| Some((it, at?))).collect();
            positions.first()?;
            let (is_share, asked) = match &group.members {
                Membership::Share(share) => (true, share.kind(|it| it.topic == topic)),
                _ => (false, None),
            };
            let kind = asked.unwrap_or_else(|| self.subscription_type(id));
            Some(Standing { group: id.clone(), is_share, kind, positions })
        };
        self.groups.iter().filter_map(standing).collect()
    }
}

fn steer(
    share: &mut Share,
    step: &mut Step,
    Surroundings { image, .. }: &Surroundings,
    steering: &Steering,
) -> Result<(), SteeringError> {
    let partitions = steering.partitions();
    // Within the step, so no cursor can slip in behind its topic's deletion.
    let topic = partitions.iter().try_fold(None, |_, &id| Some(Some(image.partition(id)?.0)));
    let topic = topic.flatten().ok_or(GroupError::UnknownPartition)?;
    let exists = partitions.iter().any(|&id| share.has_cursor(id));
    match steering {
        Steering::Create(_) if exists => return Err(SteeringError::Exists),
        Steering::Seek(_) | Steering::Drop(_) if !exists => return Err(SteeringError::Missing),
        _ if share.is_subscribed_to(topic.name.as_str()) => return Err(SteeringError::InUse),
        Steering::Open(starts, kind) => share.open(step, image, starts, *kind)?,
        Steering::Create(starts) | Steering::Seek(starts) => {
            let starts: Vec<_> = starts.iter().map(|&(id, start)| (id, Some(start))).collect();
            share.seek(step, image, &starts)?;
        }
        Steering::Drop(_) => {
            partitions.iter().for_each(|&id| share.drop_cursor(step, id));
            if share.is_empty() && share.topics().next().is_none() {
                share.dissolve(step);
            }
        }
    }
    Ok(())
}
