//! What the config APIs share: how a request names a resource, and how it changes one.

use std::collections::HashSet;

use klamm_engine::{AdminError, SubmitError};
use klamm_metadata::settings::Source;
use klamm_metadata::{
    Command, ConfigChange, ConfigResource, GroupName, Image, Operation, Refusal, TopicName,
};
pub(super) use klamm_protocol::config_resource::{BROKER, GROUP, TOPIC};
use klamm_protocol::{ErrorCode, NodeId, StrBytes};
use klamm_security::Resource;

use super::items::unambiguous;
use crate::context::Context;

pub(super) const NULL_VALUE: AdminError = AdminError::Malformed("A config's value cannot be null.");

pub(super) fn resolve(
    cx: &Context,
    image: &Image,
    kind: i8,
    name: &str,
) -> Result<ConfigResource, AdminError> {
    let node = cx.engine().settings().node_id;
    match kind {
        TOPIC => {
            TopicName::check(name)?;
            Ok(ConfigResource::Topic(
                image.topic(cx.namespace(), name).ok_or(Refusal::UnknownTopic)?.id,
            ))
        }
        BROKER if name.is_empty() => Ok(ConfigResource::Broker(None)),
        BROKER if name == node.to_string() => Ok(ConfigResource::Broker(Some(node))),
        BROKER => Err(AdminError::Malformed(
            "Name this broker's id, or nothing for the cluster's defaults.",
        )),
        GROUP if name.is_empty() => Err(AdminError::Malformed("Name a group.")),
        GROUP => Ok(ConfigResource::Group(GroupName::new(cx.namespace(), name))),
        _ => Err(AdminError::Malformed("Klamm has configs only for topics, groups and brokers.")),
    }
}

/// A broker's settings belong to `brokers`.
pub(super) fn authorize(
    cx: &Context,
    operation: Operation,
    (kind, name): (i8, &str),
    brokers: Resource<'_>,
) -> Result<(), AdminError> {
    let resource = match kind {
        TOPIC => Resource::Topic(name),
        GROUP => Resource::Group(name),
        _ => brokers,
    };
    Ok(cx.authorize(operation, resource)?)
}

pub(super) fn source_code(kind: i8, source: Source) -> i8 {
    match source {
        Source::Own if kind == GROUP => 8,
        Source::Own => 1,
        Source::DynamicBroker => 2,
        // Java throws on a source that it does not know.
        Source::Inherited | Source::DynamicClusterDefault => 3,
        Source::Static => 4,
        Source::Default => 5,
    }
}

/// One resource of a request to alter configs.
pub(super) struct Alteration {
    pub(super) kind: i8,
    pub(super) name: StrBytes,
    pub(super) changes: Result<Vec<(String, ConfigChange)>, AdminError>,
}

pub(super) struct Altered {
    pub(super) kind: i8,
    pub(super) name: StrBytes,
    pub(super) code: i16,
    pub(super) message: Option<StrBytes>,
}

pub(super) async fn alter(
    cx: &Context,
    asked: Vec<Alteration>,
    replace: bool,
    validate_only: bool,
) -> Vec<Altered> {
    let image = cx.engine().image();
    let convert =
        |(Alteration { kind, name, changes }, once): (Alteration, Result<(), AdminError>)| {
            let allowed = authorize(cx, Operation::AlterConfigs, (kind, &name), Resource::Cluster);
            let command = allowed.and(once).and(changes).and_then(|changes| {
                let mut keys = HashSet::new();
                if !changes.iter().all(|(key, _)| keys.insert(key)) {
                    return Err(AdminError::Malformed(
                        "The request names a config more than once.",
                    ));
                }
                if kind == TOPIC && name.is_empty() {
                    return Err(AdminError::Malformed("Name a topic."));
                }
                // Only a broker itself can describe its settings, but any can change them.
                let other = name
                    .parse()
                    .ok()
                    .and_then(NodeId::new)
                    .filter(|&id| image.broker(id).is_some());
                let resource = match other {
                    Some(_) if kind == BROKER => ConfigResource::Broker(other),
                    _ => resolve(cx, &image, kind, &name)?,
                };
                Ok(Command::AlterConfigs { resource, changes, replace })
            });
            ((kind, name), command)
        };
    let asked = unambiguous(asked, |alteration| (alteration.kind, alteration.name.clone()));
    let (resources, commands): (Vec<_>, Vec<_>) = asked.into_iter().map(convert).unzip();
    let results = cx.administer(commands, validate_only).await;

    let answer = |((kind, name), result)| {
        let (code, message) = match result {
            // Kafka checks a broker's values in another place than a topic's, with another code.
            Err(AdminError::Submit(SubmitError::Refused(Refusal::InvalidConfig(reason))))
                if kind == BROKER =>
            {
                (cx.code(ErrorCode::InvalidRequest), Some(reason.into()))
            }
            result => cx.admin_result(&result),
        };
        Altered { kind, name, code, message }
    };
    resources.into_iter().zip(results).map(answer).collect()
}
