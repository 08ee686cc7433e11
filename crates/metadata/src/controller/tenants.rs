//! Making and deleting tenants and namespaces.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access::MAX_NAME_BYTES;
use super::{Decision, Refusal, check_count, configs};
use crate::names::check_layer_name;
use crate::settings::Scope;
use crate::{Image, Namespace, Overrides, Record, Tenant, User};

const MAX_TENANTS: usize = 10_000;
const MAX_NAMESPACES: usize = 50_000;
const MAX_TENANT_NAMESPACES: usize = 10_000;
const MAX_ADMINS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TenancyChange {
    CreateTenant(Tenant),
    SetAdmins {
        tenant: Arc<str>,
        admins: BTreeSet<Arc<str>>,
    },
    /// `force` deletes its namespaces too, with their topics.
    DeleteTenant {
        tenant: Arc<str>,
        force: bool,
    },
    CreateNamespace {
        namespace: Namespace,
        overrides: Overrides,
    },
    /// `force` deletes its topics and schemas too.
    DeleteNamespace {
        namespace: Namespace,
        force: bool,
    },
}

pub(super) fn change(image: &Image, change: TenancyChange) -> Result<Decision, Refusal> {
    let tenancy = image.tenancy();
    let records = match change {
        TenancyChange::CreateTenant(Tenant { name, admins, overrides }) => {
            check_layer_name(&name)?;
            if tenancy.tenant(&name).is_some() {
                return Err(Refusal::Exists(format!("Tenant {name}")));
            }
            check_count(tenancy.tenants().len(), MAX_TENANTS, "tenants")?;
            check_admins(&admins)?;
            let overrides = configs::check_new(Scope::Namespace, image, overrides)?;
            vec![Record::Tenant(Arc::new(Tenant { name, admins, overrides }))]
        }
        TenancyChange::SetAdmins { tenant, admins } => {
            let tenant = tenancy.tenant(&tenant).ok_or(Refusal::UnknownTenant)?;
            check_admins(&admins)?;
            vec![Record::Tenant(Arc::new(Tenant { admins, ..Tenant::clone(tenant) }))]
        }
        TenancyChange::DeleteTenant { tenant, force } => delete_tenant(image, tenant, force)?,
        TenancyChange::CreateNamespace { namespace, overrides } => {
            tenancy.tenant(namespace.tenant()).ok_or(Refusal::UnknownTenant)?;
            if tenancy.space(&namespace).is_some() {
                return Err(Refusal::Exists(format!("Namespace {namespace}")));
            }
            check_count(tenancy.spaces().len(), MAX_NAMESPACES, "namespaces")?;
            let siblings = tenancy.spaces_of(namespace.tenant()).len();
            check_count(siblings, MAX_TENANT_NAMESPACES, "namespaces in a tenant")?;
            let overrides = configs::check_new(Scope::Namespace, image, overrides)?;
            vec![Record::Namespace { namespace, id: image.version(), overrides }]
        }
        TenancyChange::DeleteNamespace { namespace, force } => {
            delete_namespace(image, &namespace, force)?
        }
    };
    Ok(Decision::done(records))
}

/// A namespace's own user cannot be one: whoever manages that namespace's users could become it.
fn check_admins(admins: &BTreeSet<Arc<str>>) -> Result<(), Refusal> {
    check_count(admins.len().saturating_sub(1), MAX_ADMINS, "administrators of a tenant")?;
    let is_valid =
        |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len()) && User::qualified(name).is_none();
    if admins.iter().all(|name| is_valid(name)) {
        return Ok(());
    }
    Err(Refusal::InvalidEntry(format!(
        "A tenant's administrator is a user of the cluster, named without a namespace in 1 to \
         {MAX_NAME_BYTES} bytes."
    )))
}

fn delete_tenant(image: &Image, tenant: Arc<str>, force: bool) -> Result<Vec<Record>, Refusal> {
    image.tenancy().tenant(&tenant).ok_or(Refusal::UnknownTenant)?;
    let (spaces, mut records) = (image.tenancy().spaces_of(&tenant), Vec::new());
    for (namespace, _) in &spaces {
        records.extend(delete_namespace(image, namespace, true)?);
    }
    if !force && !spaces.is_empty() {
        return Err(Refusal::NotEmpty(format!(
            "Tenant {tenant} has {} namespace(s).",
            spaces.len()
        )));
    }
    records.push(Record::TenantRemoved(tenant));
    Ok(records)
}

fn delete_namespace(
    image: &Image,
    namespace: &Namespace,
    force: bool,
) -> Result<Vec<Record>, Refusal> {
    let space = image.tenancy().space(namespace).ok_or(Refusal::UnknownNamespace)?;
    if namespace.is_public_default() {
        return Err(Refusal::Permanent);
    }
    let topics = image.topics_in(namespace).filter(|topic| !topic.name.is_internal()).count();
    if !force && topics > 0 {
        return Err(Refusal::NotEmpty(format!("Namespace {namespace} has {topics} topic(s).")));
    }
    if let (false, schemas @ 1..) = (force, space.registry.schemas().len()) {
        return Err(Refusal::NotEmpty(format!("Namespace {namespace} has {schemas} schema(s).")));
    }
    let topics = image.topics_in(namespace).map(|topic| Record::TopicRemoved(topic.id));
    Ok(topics.chain([Record::NamespaceRemoved(namespace.clone())]).collect())
}
