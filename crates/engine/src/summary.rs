//! What the logs say once a command has succeeded. It holds no secret, and no line break.

use klamm_metadata::{
    AccessChange, BackupChange, Command, ConfigChange, ConfigResource, Image, LinkChange, LinkEdit,
    Namespace, RegistryEdit, TenancyChange,
};
use klamm_protocol::TopicId;

/// A setting's value is cut to this length.
const MAX_VALUE_BYTES: usize = 200;
const MAX_EDITS: usize = 10;

pub(crate) fn summarize(image: &Image, command: &Command) -> String {
    let name = |id| topic_name(image, id);
    match command {
        Command::CreateTopic(new) => format!("created topic {} with id {}", new.name, new.id),
        Command::DeleteTopic(id) => format!("deleted topic {}", name(*id)),
        Command::AddPartitions { topic, total, .. } => {
            format!("grew topic {} to {total} partitions", name(*topic))
        }
        Command::AlterConfigs { resource, changes, replace } => {
            let subject = match resource {
                ConfigResource::Topic(id) => format!("topic {}", name(*id)),
                ConfigResource::Group(group) => format!("group {:?}", group.name),
                ConfigResource::Namespace(namespace) => format!("namespace {namespace}"),
                ConfigResource::Tenant(tenant) => format!("tenant {tenant}"),
                ConfigResource::Broker(Some(node)) => format!("broker {node}"),
                ConfigResource::Broker(None) => "all brokers".to_owned(),
            };
            let verb = if *replace { "replaced" } else { "changed" };
            let changes: Vec<_> = changes.iter().map(config_change).collect();
            format!("{verb} the settings of {subject}: {}", changes.join(", "))
        }
        Command::ChangeFeatures(_) => "changed the cluster's feature levels".to_owned(),
        Command::ChangeTenancy(change) => tenancy_change(change),
        Command::ChangeAccess(namespace, change) => {
            format!("in {namespace}, {}", access_change(change))
        }
        Command::ChangeLink(namespace, change) => link_change(image, namespace, change),
        Command::ChangeSchemas(namespace, change) => {
            let mut edits = change.edits.iter().filter_map(registry_edit);
            let named: Vec<_> = edits.by_ref().take(MAX_EDITS).collect();
            let more = Some(edits.count()).filter(|&count| count > 0);
            let more = more.map(|count| format!(" and {count} more")).unwrap_or_default();
            format!("in {namespace}, {}{more}", named.join(", "))
        }
        Command::ForBackup(change) => match change {
            BackupChange::Hold { .. } => "held compaction back for a backup".to_owned(),
            BackupChange::Adopt { .. } => {
                "restored what the metadata lacked of a backup".to_owned()
            }
            BackupChange::Create { topic, .. } => {
                format!("began to restore topic {} with id {}", topic.name, topic.id)
            }
            BackupChange::Advance { topic, .. } => format!("restored topic {}", name(*topic)),
        },
        Command::UnregisterBroker(id) => format!("unregistered broker {id}"),
        Command::Elect { election, partitions } => {
            format!("held an election ({election:?}) for {} partition(s)", partitions.len())
        }
        Command::Reassign { moves, .. } => {
            format!("took on the reassignment of {} partition(s)", moves.len())
        }
        Command::NameCluster(..)
        | Command::Finalize(_)
        | Command::RegisterBroker(_)
        | Command::SetBrokerState { .. }
        | Command::ChangeInSync(_)
        | Command::Resign { .. }
        | Command::SeedUsers(_)
        | Command::AllocateProducerIds => "changed the cluster's metadata".to_owned(),
    }
}

fn topic_name(image: &Image, id: TopicId) -> String {
    image.topic_by_id(id).map_or_else(|| id.to_string(), |topic| topic.name.to_string())
}

fn link_change(image: &Image, namespace: &Namespace, change: &LinkChange) -> String {
    let (id, edit) = match change {
        LinkChange::Create(link) => {
            let (name, mode, options) = (&link.name, link.mode, &link.options);
            return format!("in {namespace}, created the {mode:?} link {name}: {options:?}");
        }
        LinkChange::To(id, edit) => (*id, edit),
    };
    let name = |id: &TopicId| topic_name(image, *id);
    let names = |ids: &Option<Vec<TopicId>>| match ids {
        Some(ids) => ids.iter().map(name).collect::<Vec<_>>().join(", "),
        None => "every topic".to_owned(),
    };
    let what = match edit {
        LinkEdit::Alter(options) => format!("altered: {options:?}"),
        LinkEdit::Pause => "paused".to_owned(),
        LinkEdit::Resume => "resumed".to_owned(),
        LinkEdit::Promote(ids) => format!("promoting {}", names(ids)),
        LinkEdit::FailOver(ids) => format!("failing over {}", names(ids)),
        LinkEdit::Delete => "deleted".to_owned(),
        LinkEdit::Create { topic, .. } => {
            format!("created topic {} with id {}", topic.name, topic.id)
        }
        LinkEdit::Grow { topic, total } => format!("grew {} to {total} partitions", name(topic)),
        LinkEdit::Follow { topic, settings } => format!("gave {} {settings:?}", name(topic)),
        LinkEdit::Stop { topic, fault } => format!("stopped {}: {fault:?}", name(topic)),
        LinkEdit::Seal { topic, .. } => format!("has copied all of {}", name(topic)),
        LinkEdit::Open(topic) => format!("opened {} for writes", name(topic)),
        LinkEdit::End => "ended".to_owned(),
    };
    let link = image.tenancy().links().find(|(_, link)| link.id == id);
    format!("in {namespace}, link {}: {what}", link.map_or("", |(_, link)| &link.name))
}

fn registry_edit(edit: &RegistryEdit) -> Option<String> {
    Some(match edit {
        RegistryEdit::Version { subject, number, version } => match version {
            Some(it) if it.is_deleted => format!("deleted version {number} of {subject:?}"),
            Some(it) => format!("made schema {} version {number} of {subject:?}", it.id),
            None => format!("deleted version {number} of {subject:?} for good"),
        },
        RegistryEdit::Rules { subject: Some(it), rules } => format!("gave {it:?} {rules:?}"),
        RegistryEdit::Rules { subject: None, rules } => format!("gave the registry {rules:?}"),
        RegistryEdit::Schema(..) | RegistryEdit::LastId(_) => return None,
    })
}

/// No setting that can change at run time is a secret, and a refused one is never logged.
fn config_change((key, change): &(String, ConfigChange)) -> String {
    let cut =
        |text: &str| text[..text.floor_char_boundary(MAX_VALUE_BYTES)].escape_debug().to_string();
    match change {
        ConfigChange::Set(value) => format!("{}={}", cut(key), cut(value)),
        ConfigChange::Append(items) => format!("{}+={}", cut(key), cut(items)),
        ConfigChange::Subtract(items) => format!("{}-={}", cut(key), cut(items)),
        ConfigChange::Delete => format!("{} unset", cut(key)),
    }
}

fn tenancy_change(change: &TenancyChange) -> String {
    match change {
        TenancyChange::CreateTenant(new) => {
            format!(
                "created tenant {} with administrators {:?} and settings {:?}",
                new.name, new.admins, new.overrides
            )
        }
        TenancyChange::SetAdmins { tenant, admins } => {
            format!("made {admins:?} the administrators of tenant {tenant}")
        }
        TenancyChange::DeleteTenant { tenant, .. } => format!("deleted tenant {tenant}"),
        TenancyChange::CreateNamespace { namespace, overrides } => {
            format!("created namespace {namespace} with settings {overrides:?}")
        }
        TenancyChange::DeleteNamespace { namespace, .. } => {
            format!("deleted namespace {namespace}")
        }
    }
}

fn access_change(change: &AccessChange) -> String {
    match change {
        AccessChange::CreateAcl(acl) => format!("created an ACL: {acl}"),
        AccessChange::DeleteAcls(_) => "deleted an ACL".to_owned(),
        AccessChange::User { name, changes } => {
            let changes = changes.iter().map(|(mechanism, credential)| {
                format!(
                    "{} {}",
                    mechanism.name(),
                    if credential.is_some() { "set" } else { "deleted" }
                )
            });
            format!("changed user {name:?}: {}", changes.collect::<Vec<_>>().join(", "))
        }
        AccessChange::Quotas { entity, changes } => {
            let changes = changes.iter().map(|(kind, rate)| match rate {
                Some(rate) => format!("{}={}", kind.name(), rate.0),
                None => format!("{} unset", kind.name()),
            });
            format!("changed the quotas of {entity}: {}", changes.collect::<Vec<_>>().join(", "))
        }
    }
}
