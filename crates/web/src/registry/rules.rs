//! `/config` and `/mode`, of a subject or of the whole registry.

use std::sync::Arc;

use klamm_metadata::{Compatibility, Operation, SchemaMode};
use klamm_schema::{Fault, parse_name};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Call, Failure, Json, Reply};

type Body = Json<Map<String, Value>>;

/// Anybody in the namespace may read the defaults.
fn readable(call: &Call) -> Result<Option<Arc<str>>, Failure> {
    call.path.subject.as_ref().map(|_| call.subject(Operation::Describe)).transpose()
}

fn changeable(call: &Call) -> Result<Option<Arc<str>>, Failure> {
    let subject = call.path.subject.clone();
    call.engine.authorize_subject(&call.session, Operation::AlterConfigs, subject.as_deref())?;
    Ok(subject)
}

/// Whether a setting asks for nothing. `normalize` does not, since schemas are always compared in
/// their normal form.
fn is_idle(key: &str, value: &Value) -> bool {
    key == "normalize" || value.is_null() || *value == false
}

/// The one setting that a body may have, under any of its `keys`.
fn setting<T: DeserializeOwned>(Json(body): &Body, keys: &[&str]) -> Result<T, String> {
    let mut given = body.iter().filter(|(key, value)| !is_idle(key, value));
    if let Some((key, _)) = given.clone().find(|(key, _)| !keys.contains(&key.as_str())) {
        return Err(format!("Klamm has no setting {:?}.", &key[..key.floor_char_boundary(100)]));
    }
    let name = given.next().and_then(|(_, value)| value.as_str());
    let name = name.ok_or_else(|| format!("The body must name the {}.", keys[0]))?;
    parse_name(name).map_err(|why| format!("The {} has an {why}.", keys[0]))
}

pub(super) async fn level(call: Call) -> Reply<Value> {
    let subject = readable(&call)?;
    let level =
        call.read(|catalog| match (&subject, catalog.registry.rules(subject.as_deref()).level) {
            (Some(name), None) if !call.query.default_to_global => {
                Err(Fault::NoLevel(name.clone()))
            }
            _ => Ok(catalog.level(subject.as_deref())),
        });
    Ok(Json(json!({"compatibilityLevel": level.await?})))
}

pub(super) async fn set_level(call: Call, body: Body) -> Reply<Value> {
    let subject = changeable(&call)?;
    if !body.0.is_empty() && body.0.iter().all(|(key, value)| is_idle(key, value)) {
        return Ok(Json(body.0.into()));
    }
    let level: Compatibility =
        setting(&body, &["compatibility", "compatibilityLevel"]).map_err(Fault::InvalidLevel)?;
    call.change(move |catalog| catalog.set_level(subject.as_deref(), Some(level))).await?;
    Ok(Json(json!({"compatibility": level})))
}

pub(super) async fn unset_level(call: Call) -> Reply<Value> {
    let subject = changeable(&call)?;
    let before = call.change(move |catalog| catalog.set_level(subject.as_deref(), None)).await?;
    Ok(Json(json!({"compatibilityLevel": before})))
}

pub(super) async fn mode(call: Call) -> Reply<Value> {
    let subject = readable(&call)?;
    let mode =
        call.read(|catalog| match (&subject, catalog.registry.rules(subject.as_deref()).mode) {
            (Some(name), None) if !call.query.default_to_global => Err(Fault::NoMode(name.clone())),
            _ => Ok(catalog.mode(subject.as_deref())),
        });
    Ok(Json(json!({"mode": mode.await?})))
}

pub(super) async fn set_mode(call: Call, body: Body) -> Reply<Value> {
    let (subject, force) = (changeable(&call)?, call.query.force);
    let mode: SchemaMode = setting(&body, &["mode"]).map_err(Fault::InvalidMode)?;
    if mode == SchemaMode::Import {
        // All subjects draw on the same ids.
        call.engine.authorize_subject(&call.session, Operation::AlterConfigs, None)?;
    }
    call.change(move |catalog| catalog.set_mode(subject.as_deref(), Some(mode), force)).await?;
    Ok(Json(json!({"mode": mode})))
}

pub(super) async fn unset_mode(call: Call) -> Reply<Value> {
    let subject = changeable(&call)?;
    let before = call.change(move |it| it.set_mode(subject.as_deref(), None, false)).await?;
    Ok(Json(json!({"mode": before})))
}
