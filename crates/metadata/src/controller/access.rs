//! Changing a namespace's ACLs, users and client quotas.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Decision, Outcome, Refusal, check_count};
use crate::{
    Acl, AclFilter, Credentials, Image, Namespace, QuotaEntity, QuotaKind, Rate, Record,
    ResourceKind, ScramCredential, ScramMechanism, Space, User,
};

/// For a user, a client id, a resource or a host.
pub(super) const MAX_NAME_BYTES: usize = 1_000;
/// ACLs, users and client quotas together.
const MAX_NAMESPACE_MIB: usize = 32;
const MAX_CLUSTER_MIB: usize = 128;
/// Kafka's bounds.
const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;
const MAX_SALT_BYTES: usize = 1_024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AccessChange {
    CreateAcl(Acl),
    DeleteAcls(AclFilter),
    /// `None` deletes.
    User {
        name: Arc<str>,
        changes: Vec<(ScramMechanism, Option<ScramCredential>)>,
    },
    Quotas {
        entity: QuotaEntity,
        changes: Vec<(QuotaKind, Option<Rate>)>,
    },
}

pub(super) fn change(
    image: &Image,
    namespace: Namespace,
    change: AccessChange,
) -> Result<Decision, Refusal> {
    let space = image.tenancy().space(&namespace).ok_or(Refusal::UnknownNamespace)?;
    let (record, is_new) = match change {
        AccessChange::CreateAcl(acl) if space.acls.contains(&acl) => return Ok(Decision::done([])),
        AccessChange::CreateAcl(acl) => {
            check_acl(&acl)?;
            (Record::Acl { namespace, acl, is_present: true }, true)
        }
        AccessChange::DeleteAcls(filter) => {
            let found: Vec<_> = space.acls.matching(&filter).collect();
            let remove = |acl| Record::Acl { namespace: namespace.clone(), acl, is_present: false };
            let records = found.iter().cloned().map(remove).collect();
            return Ok(Decision { records, outcome: Outcome::DeletedAcls(found) });
        }
        AccessChange::User { name, changes } => {
            let credentials = credentials(space, &name, changes)?;
            let is_new = !space.users.contains_key(&name);
            (Record::User { user: User { home: namespace, name }, credentials }, is_new)
        }
        AccessChange::Quotas { entity, changes } => {
            let entity = check_entity(&namespace, entity)?;
            let mut quotas = space.quotas.get(&entity).cloned().unwrap_or_default();
            let was_absent = quotas.is_empty();
            for (kind, rate) in changes {
                match rate {
                    Some(rate) => {
                        check_quota(&entity, kind, rate)?;
                        quotas.insert(kind, rate)
                    }
                    None => quotas.remove(&kind),
                };
            }
            let is_new = was_absent && !quotas.is_empty();
            (Record::ClientQuotas { namespace, entity, quotas }, is_new)
        }
    };
    if is_new {
        let what = "MiB of ACLs, users and client quotas in a";
        check_count(space.entry_bytes() >> 20, MAX_NAMESPACE_MIB, &format!("{what} namespace"))?;
        check_count(
            image.tenancy().entry_bytes() >> 20,
            MAX_CLUSTER_MIB,
            &format!("{what} cluster"),
        )?;
    }
    Ok(Decision::done([record]))
}

pub(super) fn seed(image: &Image, users: Vec<(User, Credentials)>) -> Decision {
    let tenancy = image.tenancy();
    if tenancy.users_are_seeded() {
        return Decision::done([]);
    }
    let new = users.into_iter().filter(|(user, _)| tenancy.credentials(user).is_none());
    let new = new.map(|(user, credentials)| Record::User { user, credentials });
    Decision::done(new.chain([Record::UsersSeeded]))
}

fn invalid<T>(reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::InvalidEntry(reason.into()))
}

fn check_acl(Acl { kind, name, grant, .. }: &Acl) -> Result<(), Refusal> {
    if name.is_empty() {
        return invalid("An ACL's resource needs a name.");
    }
    if *kind == ResourceKind::Cluster && **name != *Acl::CLUSTER {
        return invalid(format!("The cluster's only name is {}.", Acl::CLUSTER));
    }
    if !grant.principal.contains(':') {
        return invalid("A principal is spelled User:name.");
    }
    if grant.host.is_empty() || grant.host.contains('/') && grant.host.parse::<IpNet>().is_err() {
        return invalid("An ACL's host is an IP address, a network as address/bits, or *.");
    }
    if [name, &grant.principal, &grant.host].iter().any(|text| text.len() > MAX_NAME_BYTES) {
        return invalid(format!("A name in an ACL can have at most {MAX_NAME_BYTES} bytes."));
    }
    Ok(())
}

fn credentials(
    space: &Space,
    name: &str,
    changes: Vec<(ScramMechanism, Option<ScramCredential>)>,
) -> Result<Credentials, Refusal> {
    let refuse = |reason| Err(Refusal::UnacceptableCredential(reason));
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return refuse(format!("A user's name has 1 to {MAX_NAME_BYTES} bytes."));
    }
    if User::qualified(name).is_some() {
        return refuse("At a login this name would be read as tenant/namespace/user.".into());
    }
    let mut credentials = space.users.get(name).cloned().unwrap_or_default();
    for (mechanism, credential) in changes {
        match credential {
            None => _ = credentials.remove(&mechanism).ok_or(Refusal::UnknownCredential)?,
            Some(new) if !ITERATIONS.contains(&new.iterations) => {
                let (least, most) = ITERATIONS.into_inner();
                return refuse(format!("A credential takes {least} to {most} iterations."));
            }
            Some(new) if new.salt.len() > MAX_SALT_BYTES => {
                return refuse(format!("A salt can have at most {MAX_SALT_BYTES} bytes."));
            }
            Some(new) => _ = credentials.insert(mechanism, Arc::new(new)),
        }
    }
    Ok(credentials)
}

/// Returns it with an address in the one spelling that connections are looked up by.
fn check_entity(namespace: &Namespace, entity: QuotaEntity) -> Result<QuotaEntity, Refusal> {
    let mut names = entity.parts().into_iter().filter_map(|(_, name)| name.as_ref());
    if names.any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) {
        return invalid(format!("A name in a quota has 1 to {MAX_NAME_BYTES} bytes."));
    }
    match &entity {
        QuotaEntity::Ip(_) if !namespace.is_public_default() => {
            invalid("A quota for an address is set in public/default: it applies before the login.")
        }
        QuotaEntity::Ip(Some(text)) => match text.parse::<IpAddr>() {
            Ok(address) => Ok(QuotaEntity::Ip(Some(address.to_canonical().to_string().into()))),
            Err(_) => invalid(format!("{text:?} is not an IP address.")),
        },
        _ => Ok(entity),
    }
}

fn check_quota(entity: &QuotaEntity, kind: QuotaKind, Rate(rate): Rate) -> Result<(), Refusal> {
    let name = kind.name();
    if matches!(entity, QuotaEntity::Ip(_)) != (kind == QuotaKind::Connections) {
        return invalid(format!("{name} is not a quota for {entity}."));
    }
    let most = if kind == QuotaKind::Connections { i32::MAX.into() } else { i64::MAX };
    if !(rate > 0.0 && rate <= most as f64) {
        return invalid(format!("{name} must be more than 0, and at most {most}."));
    }
    if kind != QuotaKind::RequestTime && rate.fract() != 0.0 {
        return invalid(format!("{name} must be a whole number."));
    }
    Ok(())
}
