//! Pulsar's `permissions`. Each stands for a few plain ACLs on everything in the namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use klamm_metadata::{
    AccessChange, Acl, AclFilter, Command, Grant, Namespace, Operation, PatternKind, Permission,
    ResourceKind, Space, User,
};
use serde::{Deserialize, Serialize};

use super::json::{Json, Named};
use super::{Done, Failure, Reply};
use crate::login::Caller;

const USER: &str = "User:";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Action {
    Produce,
    Consume,
}

type Right = (ResourceKind, Operation);
type Granted = BTreeMap<Arc<str>, BTreeSet<Action>>;

#[derive(Deserialize)]
pub(super) struct Role {
    role: String,
}

impl Action {
    const ALL: [Self; 2] = [Self::Produce, Self::Consume];

    /// Whoever has the first is listed as having the permission.
    fn rights(self) -> &'static [Right] {
        use {Operation::*, ResourceKind::*};
        match self {
            Self::Produce => &[(Topic, Write), (Topic, Create), (TransactionalId, Write)],
            Self::Consume => &[(Topic, Read), (Group, Read)],
        }
    }
}

fn filter((kind, operation): Right, principal: Option<Arc<str>>) -> AclFilter {
    AclFilter {
        kind: Some(kind),
        pattern: Some(PatternKind::Literal),
        name: Some(Acl::WILDCARD.into()),
        covers: false,
        principal,
        host: Some(Acl::WILDCARD.into()),
        operation: Some(operation),
        permission: Some(Permission::Allow),
    }
}

fn acl((kind, operation): Right, principal: Arc<str>) -> Acl {
    let grant =
        Grant { principal, host: Acl::WILDCARD.into(), operation, permission: Permission::Allow };
    Acl { kind, pattern: PatternKind::Literal, name: Acl::WILDCARD.into(), grant }
}

pub(super) fn granted(space: &Space) -> Granted {
    let mut granted = Granted::new();
    for action in Action::ALL {
        for acl in space.acls.matching(&filter(action.rights()[0], None)) {
            if let Some(role) = acl.grant.principal.strip_prefix(USER) {
                granted.entry(role.into()).or_default().insert(action);
            }
        }
    }
    granted
}

pub(super) async fn list(caller: Caller, Named(namespace): Named) -> Reply<Granted> {
    Ok(Json(granted(&*caller.inspect(&namespace, Operation::Describe)?)))
}

pub(super) async fn grant(
    caller: Caller,
    Named(namespace): Named,
    Path(Role { role }): Path<Role>,
    Json(actions): Json<BTreeSet<Action>>,
) -> Done {
    replace(&caller, &namespace, &role, &actions).await
}

pub(super) async fn revoke(
    caller: Caller,
    Named(namespace): Named,
    Path(Role { role }): Path<Role>,
) -> Done {
    replace(&caller, &namespace, &role, &BTreeSet::new()).await
}

async fn replace(
    caller: &Caller,
    namespace: &Namespace,
    role: &str,
    actions: &BTreeSet<Action>,
) -> Done {
    if !caller.engine.settings().access.has_authorizer {
        let reason = "The broker has no authorizer, so everybody may do everything.";
        return Err(Failure::new(StatusCode::NOT_IMPLEMENTED, reason));
    }
    if User::qualified(role).is_some() {
        return Err(Failure::invalid("A role is a user's name, without its namespace."));
    }
    let principal: Arc<str> = format!("{USER}{role}").into();
    let mut commands = Vec::new();
    for action in Action::ALL {
        for &right in action.rights() {
            let change = match actions.contains(&action) {
                true => AccessChange::CreateAcl(acl(right, principal.clone())),
                false => AccessChange::DeleteAcls(filter(right, Some(principal.clone()))),
            };
            commands.push(Command::ChangeAccess(namespace.clone(), change));
        }
    }
    caller.carry_out_as(&caller.enter(namespace)?, commands).await
}
