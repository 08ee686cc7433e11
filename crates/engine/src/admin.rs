//! Changing the metadata on a client's behalf.

use klamm_metadata::settings::{GroupConfig, TreeRules};
use klamm_metadata::{
    AccessChange, Command, ConfigChange, ConfigResource, Image, InvalidTopicName, Namespace,
    Operation, Outcome, Record, Refusal, TenancyChange, decide,
};
use klamm_security::{Resource, Session};

use crate::summary::summarize;
use crate::{Denied, Engine, SubmitError};

/// As many as Kafka's controller takes in one request.
const MAX_COMMANDS: usize = 10_000;

/// Why one item of an administrative request failed. The text is meant for the client.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AdminError {
    #[error("{0}")]
    Malformed(&'static str),
    #[error(transparent)]
    InvalidName(#[from] InvalidTopicName),
    #[error(transparent)]
    Denied(#[from] Denied),
    /// With who may.
    #[error("Only an administrator of {0} may do this.")]
    NotAdministrator(&'static str),
    #[error("The request names this user more than once.")]
    UserNamedTwice,
    #[error("A credential is for SCRAM-SHA-256 or SCRAM-SHA-512.")]
    UnknownMechanism,
    #[error("No topic has this id.")]
    UnknownTopicId,
    #[error("Only the broker may create, grow or delete an internal topic.")]
    InternalTopic,
    #[error("Topics cannot be deleted while delete.topic.enable is false.")]
    DeletionDisabled,
    #[error("One request can change at most {MAX_COMMANDS} things.")]
    TooMany,
    /// What is wrong with a link's options, or with its source.
    #[error("{0}")]
    InvalidLink(String),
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
    ///
    /// The right to change a topic, a group or the brokers is the caller's to check, before it looks
    /// anything up. That to change tenants, namespaces, ACLs, users and quotas is checked here, and links
    /// have methods of their own.
    pub async fn administer(
        &self,
        session: &Session,
        commands: Vec<Result<Command, AdminError>>,
        validate_only: bool,
    ) -> Vec<Result<Outcome, AdminError>> {
        let image = self.image();
        let mut accepted = Vec::new();
        let admit = |command: Result<Command, AdminError>| {
            let command = command?;
            self.check_rights(session, &command)?;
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
            match &outcome {
                _ if validate_only => {}
                // MirrorMaker 2 sends every topic's settings again and again.
                Outcome::Unchanged => {}
                Outcome::DeletedAcls(acls) => {
                    acls.iter()
                        .for_each(|acl| self.note_change(session, &format!("{summary}: {acl}")));
                }
                _ => self.note_change(session, &summary),
            }
            Ok(outcome)
        };
        admitted.into_iter().map(finish).collect()
    }

    pub fn check_administers(
        &self,
        session: &Session,
        namespace: &Namespace,
    ) -> Result<(), AdminError> {
        if self.rights(session).administers_namespace(namespace) {
            return Ok(());
        }
        self.deny_other(session, Operation::Alter, "Namespace", namespace.as_str());
        Err(AdminError::NotAdministrator("the tenant"))
    }

    fn check_rights(&self, session: &Session, command: &Command) -> Result<(), AdminError> {
        use TenancyChange::{
            CreateNamespace, CreateTenant, DeleteNamespace, DeleteTenant, SetAdmins,
        };
        match command {
            Command::ChangeTenancy(SetAdmins { tenant, .. } | DeleteTenant { tenant, .. })
            | Command::ChangeTenancy(CreateTenant(klamm_metadata::Tenant {
                name: tenant, ..
            }))
            | Command::AlterConfigs { resource: ConfigResource::Tenant(tenant), .. }
                if !self.rights(session).administers_cluster() =>
            {
                self.deny_other(session, Operation::Alter, "Tenant", tenant);
                Err(AdminError::NotAdministrator("the cluster"))
            }
            Command::ChangeAccess(namespace, change) if namespace == session.namespace() => {
                let is_quota = matches!(change, AccessChange::Quotas { .. });
                let operation = if is_quota { Operation::AlterConfigs } else { Operation::Alter };
                Ok(self.authorize(session, operation, Resource::Namespace)?)
            }
            Command::ChangeTenancy(
                CreateNamespace { namespace, .. } | DeleteNamespace { namespace, .. },
            )
            | Command::AlterConfigs { resource: ConfigResource::Namespace(namespace), .. }
            | Command::ChangeAccess(namespace, _) => self.check_administers(session, namespace),
            // The broker writes there on this user's word.
            Command::AlterConfigs { resource: ConfigResource::Group(_), changes, .. } => {
                changes.iter().try_for_each(|(key, change)| match change {
                    ConfigChange::Set(topic)
                        if key == TreeRules::OUTCOME_TOPIC && !topic.trim().is_empty() =>
                    {
                        Ok(self.authorize(
                            session,
                            Operation::Write,
                            Resource::Topic(topic.trim()),
                        )?)
                    }
                    _ => Ok(()),
                })
            }
            _ => Ok(()),
        }
    }

    fn check_allowed(&self, image: &Image, command: &Command) -> Result<(), AdminError> {
        let is_internal = |id| image.topic_by_id(id).is_some_and(|topic| topic.name.is_internal());
        match command {
            Command::DeleteTopic(_) if !self.settings.delete_topics => {
                Err(AdminError::DeletionDisabled)
            }
            Command::ChangeTenancy(
                TenancyChange::DeleteTenant { force: true, .. }
                | TenancyChange::DeleteNamespace { force: true, .. },
            ) if !self.settings.delete_topics => {
                let is_lost =
                    |it: &Record| matches!(it, Record::TopicRemoved(id) if !is_internal(*id));
                let loses_topics = decide(image, command.clone())?.records.iter().any(is_lost);
                if loses_topics { Err(AdminError::DeletionDisabled) } else { Ok(()) }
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
                    [Record::GroupOverrides { group, overrides }] => {
                        Ok(GroupConfig::new(&self.settings, image, group)
                            .with(overrides)
                            .check()?)
                    }
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}
