//! `/namespaces`, and the topics in one.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::Path;
use klamm_metadata::{Command, Namespace, Operation, TenancyChange, Topic};
use klamm_security::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Json, Named, Query};
use super::policies::{Quota, QuotaType, Retention, Ttl};
use super::settings::Changes;
use super::{Deletion, Done, Failure, Reply, permissions};
use crate::login::Caller;

/// Pulsar's clients send every policy that there is, most of them blank.
#[derive(Default, Deserialize)]
pub(super) struct Policies {
    retention_policies: Option<Retention>,
    message_ttl_in_seconds: Option<Ttl>,
    backlog_quota_map: Option<BTreeMap<QuotaType, Quota>>,
    replication_clusters: Option<Vec<String>>,
    /// Klamm's own.
    settings: Option<Changes>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Listing {
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    include_system_topic: bool,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Mode {
    #[default]
    Persistent,
    NonPersistent,
    All,
}

pub(super) async fn list(caller: Caller, Path(tenant): Path<String>) -> Reply<Vec<Namespace>> {
    caller.administered_tenant(&tenant)?;
    let image = caller.engine.image();
    Ok(Json(image.tenancy().spaces_of(&tenant).into_iter().map(|it| it.0.clone()).collect()))
}

pub(super) async fn read(caller: Caller, Named(namespace): Named) -> Reply<Value> {
    let space = caller.inspect(&namespace, Operation::DescribeConfigs)?;
    caller.inspect(&namespace, Operation::Describe)?;
    Ok(Json(json!({
        "auth_policies": {"namespace_auth": permissions::granted(&space)},
        "replication_clusters": caller.clusters(),
        "retention_policies": Retention::of(&caller, &namespace, &space),
        "message_ttl_in_seconds": Ttl::of(&space),
        "backlog_quota_map": Quota::of(&space),
    })))
}

pub(super) async fn create(
    caller: Caller,
    Named(namespace): Named,
    Json(policies): Json<Option<Policies>>,
) -> Done {
    let policies = policies.unwrap_or_default();
    if let Some((name, _)) = policies.others.iter().find(|(name, value)| is_set(name, value)) {
        return Err(Failure::invalid(format!("A new namespace cannot have the policy {name:?}.")));
    }
    caller.check_clusters(&policies.replication_clusters.unwrap_or_default())?;
    let mut changes = policies.settings.unwrap_or_default();
    if let Some(retention) = policies.retention_policies {
        changes.extend(retention.changes()?);
    }
    if let Some(ttl) = policies.message_ttl_in_seconds {
        changes.extend(ttl.changes()?);
    }
    for (kind, quota) in policies.backlog_quota_map.unwrap_or_default() {
        changes.extend(quota.changes(kind)?);
    }
    let change = TenancyChange::CreateNamespace { namespace, overrides: changes.into_overrides() };
    caller.carry_out(Command::ChangeTenancy(change)).await
}

/// Whether a policy asks for anything. To drop it in silence would be to promise what is not kept.
fn is_set(name: &str, value: &Value) -> bool {
    match value {
        // Bundles spread a namespace over Pulsar's brokers. Here partitions do that.
        _ if name == "bundles" => false,
        Value::Null => false,
        Value::Bool(is_on) => *is_on,
        Value::Number(number) => *number != (-1).into(),
        Value::String(text) => !matches!(&**text, "" | "None" | "UNDEFINED"),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.iter().any(|(name, value)| is_set(name, value)),
    }
}

pub(super) async fn delete(
    caller: Caller,
    Named(namespace): Named,
    Query(Deletion { force }): Query<Deletion>,
) -> Done {
    let change = TenancyChange::DeleteNamespace { namespace, force };
    caller.carry_out(Command::ChangeTenancy(change)).await
}

pub(super) async fn topics(
    caller: Caller,
    Named(namespace): Named,
    Query(listing): Query<Listing>,
) -> Reply<Vec<String>> {
    Ok(Json(visible(&caller, &namespace, &listing)?.iter().map(|it| full_name(it)).collect()))
}

pub(super) async fn memory_topics(caller: Caller, namespace: Named) -> Reply<Vec<String>> {
    let listing = Listing { mode: Mode::NonPersistent, include_system_topic: false };
    topics(caller, namespace, Query(listing)).await
}

/// To Pulsar each partition is a topic.
pub(super) async fn partitions(
    caller: Caller,
    Named(namespace): Named,
    Query(listing): Query<Listing>,
) -> Reply<Vec<String>> {
    let names = |topic: Arc<Topic>| {
        let name = full_name(&topic);
        (0..topic.partition_count()).map(move |index| format!("{name}-partition-{index}"))
    };
    Ok(Json(visible(&caller, &namespace, &listing)?.into_iter().flat_map(names).collect()))
}

fn visible(
    caller: &Caller,
    namespace: &Namespace,
    listing: &Listing,
) -> Result<Vec<Arc<Topic>>, Failure> {
    let session = caller.enter(namespace)?;
    let (rights, image) = (caller.engine.rights(&session), caller.engine.image());
    let is_shown = |topic: &&Arc<Topic>| {
        let other = if topic.is_in_memory() { Mode::Persistent } else { Mode::NonPersistent };
        listing.mode != other
            && (listing.include_system_topic || !topic.name.is_internal())
            && rights.allows(Operation::Describe, Resource::Topic(topic.name.as_str()))
    };
    Ok(image.topics_in(namespace).filter(is_shown).cloned().collect())
}

fn full_name(topic: &Topic) -> String {
    let scheme = if topic.is_in_memory() { "non-persistent" } else { "persistent" };
    format!("{scheme}://{}/{}", topic.name.namespace(), topic.name.as_str())
}
