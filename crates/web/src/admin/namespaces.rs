//! `/namespaces`.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use klamm_metadata::{Command, Namespace, Operation, TenancyChange};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Json, Named, Query};
use super::policies::{DEDUPLICATION, Quota, QuotaType, Retention, Ttl, deduplicates};
use super::settings::Changes;
use super::{Deletion, Done, Failure, Reply, permissions};
use crate::login::Caller;

/// Pulsar's clients send every policy that there is, most of them blank.
#[derive(Default, Deserialize)]
pub(super) struct Policies {
    retention_policies: Option<Retention>,
    message_ttl_in_seconds: Option<Ttl>,
    backlog_quota_map: Option<BTreeMap<QuotaType, Quota>>,
    #[serde(rename = "deduplicationEnabled")]
    deduplicates: Option<bool>,
    replication_clusters: Option<Vec<String>>,
    /// Klamm's own.
    settings: Option<Changes>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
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
        "deduplicationEnabled": deduplicates(&space),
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
    if let Some(is_on) = policies.deduplicates {
        changes.extend(Changes::of([DEDUPLICATION], [Some(is_on.to_string())]));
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

pub(super) async fn clusters(caller: Caller, Named(namespace): Named) -> Reply<[String; 1]> {
    caller.inspect(&namespace, Operation::Describe)?;
    Ok(Json(caller.clusters()))
}

/// There is nothing to change, since no other cluster can be named.
pub(super) async fn set_clusters(
    caller: Caller,
    Named(namespace): Named,
    Json(named): Json<Vec<String>>,
) -> Done {
    caller.engine.check_administers(&caller.session, &namespace)?;
    caller.space(&namespace)?;
    caller.check_clusters(&named).map(|()| StatusCode::NO_CONTENT)
}
