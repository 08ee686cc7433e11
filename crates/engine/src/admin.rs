//! Creating, growing, configuring and deleting topics on a client's behalf.

use klamm_metadata::settings::GroupTiming;
use klamm_metadata::{
    Command, ConfigResource, Image, InvalidTopicName, Outcome, Record, Refusal, decide,
};

use crate::{Engine, SubmitError};

/// As many as Kafka's controller takes in one request.
const MAX_COMMANDS: usize = 10_000;

/// Why one item of an administrative request failed. The text is meant for the client.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AdminError {
    #[error("{0}")]
    Malformed(&'static str),
    #[error(transparent)]
    InvalidName(#[from] InvalidTopicName),
    #[error("No topic has this id.")]
    UnknownTopicId,
    #[error("Only the broker may create, grow or delete an internal topic.")]
    InternalTopic,
    #[error("Topics cannot be deleted while delete.topic.enable is false.")]
    DeletionDisabled,
    #[error("One request can change at most {MAX_COMMANDS} topics.")]
    TooMany,
    #[error(transparent)]
    Submit(#[from] SubmitError),
}

impl From<Refusal> for AdminError {
    fn from(refusal: Refusal) -> Self {
        Self::Submit(refusal.into())
    }
}

impl Engine {
    /// Carries out each command that is not already an error, many with one sync. With
    /// `validate_only` the results are the same, and nothing changes.
    pub async fn administer(
        &self,
        commands: Vec<Result<Command, AdminError>>,
        validate_only: bool,
    ) -> Vec<Result<Outcome, AdminError>> {
        let image = self.image();
        let mut accepted = Vec::new();
        let admit = |command: Result<Command, AdminError>| {
            let command = command?;
            self.check_allowed(&image, &command)?;
            if accepted.len() == MAX_COMMANDS {
                return Err(AdminError::TooMany);
            }
            let summary = summarize(&image, &command);
            accepted.push(command);
            Ok(summary)
        };
        let admitted: Vec<_> = commands.into_iter().map(admit).collect();

        let outcomes = if validate_only {
            self.quorum.rehearse(accepted).await
        } else {
            self.quorum.submit_all(accepted).await
        };
        let mut outcomes = outcomes.into_iter();
        let finish = |summary: Result<String, AdminError>| {
            let summary = summary?;
            let outcome = outcomes.next().expect("each command has an outcome")?;
            if !validate_only {
                tracing::info!("{summary}");
            }
            Ok(outcome)
        };
        admitted.into_iter().map(finish).collect()
    }

    fn check_allowed(&self, image: &Image, command: &Command) -> Result<(), AdminError> {
        let is_internal = |id| image.topic_by_id(id).is_some_and(|topic| topic.name.is_internal());
        match command {
            Command::DeleteTopic(_) if !self.settings.delete_topics => {
                Err(AdminError::DeletionDisabled)
            }
            Command::CreateTopic(new)
                if new.name.is_internal()
                    && image.topic(new.name.namespace(), new.name.as_str()).is_none() =>
            {
                Err(AdminError::InternalTopic)
            }
            // A group's partition follows from their number, so growing would lose its offsets too.
            Command::DeleteTopic(topic) | Command::AddPartitions { topic, .. }
                if is_internal(*topic) =>
            {
                Err(AdminError::InternalTopic)
            }
            // The bounds are this node's settings, which the controller does not know.
            Command::AlterConfigs { resource: ConfigResource::Group(_), .. } => {
                match &decide(image, command.clone())?.records[..] {
                    [Record::GroupOverrides { overrides, .. }] => {
                        Ok(GroupTiming::check(&self.settings, image, overrides)?)
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}

/// What the broker's log says once the command has succeeded.
fn summarize(image: &Image, command: &Command) -> String {
    let name =
        |id| image.topic_by_id(id).map_or_else(|| id.to_string(), |topic| topic.name.to_string());
    match command {
        Command::CreateTopic(new) => format!("created topic {} with id {}", new.name, new.id),
        Command::DeleteTopic(id) => format!("deleted topic {}", name(*id)),
        Command::AddPartitions { topic, total, .. } => {
            format!("grew topic {} to {total} partitions", name(*topic))
        }
        Command::AlterConfigs { resource: ConfigResource::Topic(id), .. } => {
            format!("changed the settings of topic {}", name(*id))
        }
        Command::AlterConfigs { resource: ConfigResource::Group(group), .. } => {
            format!("changed the settings of group {:?}", group.name)
        }
        Command::ChangeFeatures(_) => "changed the cluster's feature levels".to_owned(),
        Command::AlterConfigs { .. } => "changed the brokers' settings".to_owned(),
        Command::UnregisterBroker(id) => format!("unregistered broker {id}"),
        Command::Elect { election, partitions } => {
            format!("held an election ({election:?}) for {} partition(s)", partitions.len())
        }
        Command::Reassign { moves, .. } => {
            format!("took on the reassignment of {} partition(s)", moves.len())
        }
        Command::NameCluster(_)
        | Command::RegisterBroker(_)
        | Command::SetBrokerState { .. }
        | Command::ChangeInSync(_)
        | Command::Resign { .. }
        | Command::AllocateProducerIds => "changed the cluster's metadata".to_owned(),
    }
}
