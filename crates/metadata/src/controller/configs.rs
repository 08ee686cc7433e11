//! Changing the settings of topics, groups, brokers, namespaces and tenants at run time.

use std::collections::HashSet;
use std::sync::Arc;

use klamm_protocol::{NodeId, TopicId};
use serde::{Deserialize, Serialize};

use super::leaders::Edits;
use super::{Decision, Outcome, Refusal, advertising, storage};
use crate::image::ELECTION_KEYS;
use crate::settings::{Kind, Scope, Setting, is_unused_broker_key, split_list};
use crate::topic::size_bytes;
use crate::{GroupName, Image, Namespace, Overrides, Record, Tenant};

/// For the settings of all topics, groups, namespaces and tenants together.
const MAX_OVERRIDE_MIB: usize = 128;
const MAX_CONFIGURED_GROUPS: usize = 50_000;
const MAX_GROUP_NAME_BYTES: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigResource {
    Topic(TopicId),
    /// One broker, or with no node the cluster's defaults.
    Broker(Option<NodeId>),
    Group(GroupName),
    Namespace(Namespace),
    Tenant(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigChange {
    Set(String),
    Delete,
    /// Adds items to a list.
    Append(String),
    /// Takes items from a list.
    Subtract(String),
}

pub(super) fn alter(
    image: &Image,
    resource: ConfigResource,
    changes: Vec<(String, ConfigChange)>,
    replace: bool,
) -> Result<Decision, Refusal> {
    let space = |name| image.tenancy().space(name).ok_or(Refusal::UnknownNamespace);
    let tenant = |name| image.tenancy().tenant(name).ok_or(Refusal::UnknownTenant);
    let (scope, before) = match resource {
        ConfigResource::Topic(id) => {
            (Scope::Topic, &image.topic_by_id(id).ok_or(Refusal::UnknownTopic)?.overrides)
        }
        ConfigResource::Broker(node) => (Scope::Broker, image.broker_overrides().of(node)),
        ConfigResource::Group(ref group) => (Scope::Group, image.group_overrides(group)),
        ConfigResource::Namespace(ref name) => (Scope::Namespace, &space(name)?.overrides),
        ConfigResource::Tenant(ref name) => (Scope::Namespace, &tenant(name)?.overrides),
    };
    let mut overrides = if replace { Overrides::new() } else { before.clone() };
    for (key, change) in changes.iter().cloned() {
        apply_change(scope, &mut overrides, key, change)?;
    }
    if let ConfigResource::Topic(id) = resource
        && let Some(topic) = image.topic_by_id(id)
    {
        storage::keep(image, topic, &changes, &mut overrides)?;
    }
    check_compaction_lag(scope, &overrides)?;
    check_room(image, before, &overrides)?;
    if let ConfigResource::Group(group) = &resource
        && before.is_empty()
        && (image.configured_groups().len() >= MAX_CONFIGURED_GROUPS
            || group.name.len() > MAX_GROUP_NAME_BYTES)
    {
        return Err(Refusal::InvalidConfig(format!(
            "At most {MAX_CONFIGURED_GROUPS} groups can have configs, and only those with an id of \
             up to {MAX_GROUP_NAME_BYTES} bytes."
        )));
    }
    if overrides == *before {
        return Ok(Decision { records: Vec::new(), outcome: Outcome::Unchanged });
    }
    let readdressed = match resource {
        ConfigResource::Broker(node) => advertising::change(image, node, &overrides)?,
        _ => None,
    };
    let affects_elections = ELECTION_KEYS.iter().any(|&key| overrides.get(key) != before.get(key));
    let (record, only) = match resource {
        ConfigResource::Topic(topic) => (Record::TopicOverrides { topic, overrides }, Some(topic)),
        ConfigResource::Broker(node) => (Record::BrokerOverrides { node, overrides }, None),
        ConfigResource::Group(ref group) => {
            (Record::GroupOverrides { group: group.clone(), overrides }, None)
        }
        ConfigResource::Namespace(ref name) => {
            (Record::Namespace { namespace: name.clone(), id: space(name)?.id, overrides }, None)
        }
        ConfigResource::Tenant(ref name) => {
            (Record::Tenant(Arc::new(Tenant { overrides, ..Tenant::clone(tenant(name)?) })), None)
        }
    };
    let after = image.after(&record);
    let mut edits = Edits::new(&after);
    if affects_elections {
        let topics = after.topics().filter(|topic| only.is_none_or(|id| id == topic.id));
        edits.each(topics.map(|topic| &**topic), |_| true, |_, _| {});
    }
    Ok(Decision::done([record].into_iter().chain(readdressed).chain(edits.into_records())))
}

/// Checks the settings of something new, and returns them as they are stored.
pub(super) fn check_new(
    scope: Scope,
    image: &Image,
    given: Overrides,
) -> Result<Overrides, Refusal> {
    let mut overrides = Overrides::new();
    for (key, value) in given {
        apply_change(scope, &mut overrides, key, ConfigChange::Set(value))?;
    }
    check_compaction_lag(scope, &overrides)?;
    check_room(image, &Overrides::new(), &overrides)?;
    Ok(overrides)
}

fn check_room(image: &Image, before: &Overrides, after: &Overrides) -> Result<(), Refusal> {
    let growth = size_bytes(after).saturating_sub(size_bytes(before));
    if growth > 0 && image.override_bytes() + growth > MAX_OVERRIDE_MIB << 20 {
        let reason =
            format!("A cluster's configs together can take at most {MAX_OVERRIDE_MIB} MiB.");
        return Err(Refusal::InvalidConfig(reason));
    }
    Ok(())
}

fn apply_change(
    scope: Scope,
    overrides: &mut Overrides,
    key: String,
    change: ConfigChange,
) -> Result<(), Refusal> {
    let (given, add) = match change {
        // MirrorMaker 2 deletes keys that were never set, and that this cluster may not know.
        ConfigChange::Delete => {
            overrides.remove(&key);
            return Ok(());
        }
        ConfigChange::Set(value) => (value, None),
        ConfigChange::Append(items) => (items, Some(true)),
        ConfigChange::Subtract(items) => (items, Some(false)),
    };
    let setting = dynamic_setting(scope, &key)?;
    let invalid =
        |reason: &str| Refusal::InvalidConfig(format!("Invalid value for {key}: {reason}."));
    let value = match add {
        None => given,
        Some(_) if !setting.kind.is_list() => return Err(Refusal::NotAList(key)),
        Some(_) if given.len() > Kind::MAX_VALUE_BYTES => return Err(invalid("it is too long")),
        Some(add) => {
            let present = overrides.get(&key).map(String::as_str).or(setting.default);
            edit_list(present.unwrap_or_default(), &given, add)
        }
    };
    let value = setting.kind.normalize(&value).map_err(|error| invalid(&error.to_string()))?;
    overrides.insert(key, value);
    Ok(())
}

fn edit_list(present: &str, given: &str, add: bool) -> String {
    let mut items: Vec<&str> = split_list(present).collect();
    if add {
        // Normalizing drops the repeats.
        items.extend(split_list(given));
    } else {
        let unwanted: HashSet<&str> = split_list(given).collect();
        items.retain(|item| !unwanted.contains(item));
    }
    items.join(",")
}

fn dynamic_setting(scope: Scope, key: &str) -> Result<&'static Setting, Refusal> {
    match Setting::find(scope, key) {
        Some(setting) if setting.dynamic => Ok(setting),
        Some(_) => Err(Refusal::StaticConfig(key.to_owned())),
        None if scope == Scope::Broker && is_unused_broker_key(key) => {
            Err(Refusal::InvalidConfig(format!("Klamm does not use {}.", shorten(key))))
        }
        None => {
            let advice = Setting::nearest(scope, key).map(|near| format!(" Did you mean {near}?"));
            let (key, advice) = (shorten(key), advice.unwrap_or_default());
            Err(Refusal::InvalidConfig(format!("Unknown {scope} config name: {key}.{advice}")))
        }
    }
}

/// A refusal quotes only as much of a client's text as a real key has.
fn shorten(key: &str) -> &str {
    &key[..key.floor_char_boundary(100)]
}

fn check_compaction_lag(scope: Scope, overrides: &Overrides) -> Result<(), Refusal> {
    let prefix = if scope == Scope::Broker { "log.cleaner." } else { "" };
    let [min, max] = ["min", "max"].map(|bound| format!("{prefix}{bound}.compaction.lag.ms"));
    let lag = |key: &str| overrides.get(key).and_then(|value| value.parse::<i64>().ok());
    match (lag(&min), lag(&max)) {
        (Some(least), Some(most)) if least > most => Err(Refusal::InvalidConfig(format!(
            "{min} ({least}) cannot be more than {max} ({most})."
        ))),
        _ => Ok(()),
    }
}
