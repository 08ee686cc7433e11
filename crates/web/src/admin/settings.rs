//! `/settings`, which is Klamm's own: every setting and limit of a tenant or a namespace.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::Path;
use klamm_metadata::{Command, ConfigChange, ConfigResource, Namespace, Operation, Overrides};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Json, Named};
use super::{Done, Reply};
use crate::login::Caller;

/// New values by key. `None` removes one.
#[derive(Default, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub(super) struct Changes(BTreeMap<String, Option<String>>);

impl TryFrom<BTreeMap<String, Value>> for Changes {
    type Error = String;

    fn try_from(given: BTreeMap<String, Value>) -> Result<Self, String> {
        let change = |(key, value)| match value {
            Value::Null => Ok((key, None)),
            Value::String(text) => Ok((key, Some(text))),
            Value::Bool(_) | Value::Number(_) => Ok((key, Some(value.to_string()))),
            _ => Err(format!("{key:?} must be a string, a number, a boolean or null")),
        };
        given.into_iter().map(change).collect::<Result<_, _>>().map(Self)
    }
}

impl Changes {
    pub(super) fn of<const N: usize>(keys: [&str; N], values: [Option<String>; N]) -> Self {
        Self(keys.into_iter().map(str::to_owned).zip(values).collect())
    }

    pub(super) fn extend(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub(super) fn into_overrides(self) -> Overrides {
        self.0.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// Makes all of them, or none.
    pub(super) async fn apply(self, caller: &Caller, resource: ConfigResource) -> Done {
        caller.carry_out(self.into_command(resource)).await
    }

    pub(super) fn into_command(self, resource: ConfigResource) -> Command {
        let change = |value: Option<_>| value.map_or(ConfigChange::Delete, ConfigChange::Set);
        let changes = self.0.into_iter().map(|(key, value)| (key, change(value))).collect();
        Command::AlterConfigs { resource, changes, replace: false }
    }
}

pub(super) async fn of_tenant(caller: Caller, Path(name): Path<Arc<str>>) -> Reply<Value> {
    let (tenant, image) = (caller.administered_tenant(&name)?, caller.engine.image());
    let spaces = image.tenancy().spaces_of(&name);
    let stored: Option<u64> = spaces.iter().map(|it| caller.engine.stored_bytes(it.0)).sum();
    Ok(Json(json!({"settings": tenant.overrides, "storedBytes": stored})))
}

pub(super) async fn of_namespace(caller: Caller, Named(namespace): Named) -> Reply<Value> {
    let space = caller.inspect(&namespace, Operation::DescribeConfigs)?;
    Ok(Json(json!({
        "settings": space.overrides,
        "tenantSettings": of_its_tenant(&caller, &namespace),
        "storedBytes": caller.engine.stored_bytes(&namespace),
    })))
}

pub(super) fn of_its_tenant(caller: &Caller, namespace: &Namespace) -> Overrides {
    let image = caller.engine.image();
    image.tenancy().tenant(namespace.tenant()).map(|it| it.overrides.clone()).unwrap_or_default()
}

pub(super) async fn alter_tenant(
    caller: Caller,
    Path(name): Path<Arc<str>>,
    Json(changes): Json<Changes>,
) -> Done {
    changes.apply(&caller, ConfigResource::Tenant(name)).await
}

pub(super) async fn alter_namespace(
    caller: Caller,
    Named(namespace): Named,
    Json(changes): Json<Changes>,
) -> Done {
    changes.apply(&caller, ConfigResource::Namespace(namespace)).await
}
