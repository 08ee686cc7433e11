//! `/tenants`.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::Path;
use klamm_metadata::{Command, TenancyChange, Tenant};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Json, Query};
use super::settings::Changes;
use super::{Deletion, Done, Failure, Reply};
use crate::login::Caller;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Info {
    admin_roles: Option<BTreeSet<Arc<str>>>,
    allowed_clusters: Option<Vec<String>>,
    /// Klamm's own, so that a tenant is never without its limits.
    settings: Option<Changes>,
}

/// Those that the caller administers.
pub(super) async fn list(caller: Caller) -> Json<Vec<Arc<str>>> {
    let (rights, image) = (caller.engine.rights(&caller.session), caller.engine.image());
    let names = image.tenancy().tenants().map(|tenant| tenant.name.clone());
    Json(names.filter(|name| rights.administers_tenant(name)).collect())
}

pub(super) async fn read(caller: Caller, Path(name): Path<Arc<str>>) -> Reply<Value> {
    let tenant = caller.administered_tenant(&name)?;
    Ok(Json(json!({"adminRoles": tenant.admins, "allowedClusters": caller.clusters()})))
}

pub(super) async fn create(
    caller: Caller,
    Path(name): Path<Arc<str>>,
    Json(info): Json<Option<Info>>,
) -> Done {
    let Info { admin_roles, allowed_clusters, settings } = info.unwrap_or_default();
    caller.check_clusters(&allowed_clusters.unwrap_or_default())?;
    let overrides = settings.unwrap_or_default().into_overrides();
    let tenant = Tenant { name, admins: admin_roles.unwrap_or_default(), overrides };
    caller.carry_out(Command::ChangeTenancy(TenancyChange::CreateTenant(tenant))).await
}

pub(super) async fn update(
    caller: Caller,
    Path(tenant): Path<Arc<str>>,
    Json(Info { admin_roles, allowed_clusters, settings }): Json<Info>,
) -> Done {
    if settings.is_some() {
        return Err(Failure::invalid("A tenant's settings are changed by a PATCH of /settings."));
    }
    caller.check_clusters(&allowed_clusters.unwrap_or_default())?;
    let change = TenancyChange::SetAdmins { tenant, admins: admin_roles.unwrap_or_default() };
    caller.carry_out(Command::ChangeTenancy(change)).await
}

pub(super) async fn delete(
    caller: Caller,
    Path(tenant): Path<Arc<str>>,
    Query(Deletion { force }): Query<Deletion>,
) -> Done {
    caller.carry_out(Command::ChangeTenancy(TenancyChange::DeleteTenant { tenant, force })).await
}
