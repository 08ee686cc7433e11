//! `/links`, which is Klamm's own. No reply holds a link's client settings.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::Path;
use axum::http::StatusCode;
use klamm_engine::{
    Engine, LinkOrder, LinkRequest, LinkStatus, LinkedTopic, NewLink, RegistryRequest, Taken,
};
use klamm_metadata::{Link, LinkMode, Namespace, Operation, Refusal};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Json, Named};
use super::{Done, Failure, Reply};
use crate::login::Caller;

#[derive(Deserialize)]
pub(super) struct Which {
    link: Arc<str>,
    order: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Body {
    source: Option<Vec<String>>,
    topics: Option<String>,
    exclude: Option<String>,
    groups: Option<String>,
    throttle: Option<u64>,
    /// Any value, since serde would quote a wrong one in its error.
    client: Option<Value>,
    source_registry: Option<String>,
    source_registry_client: Option<Value>,
    mode: Option<LinkMode>,
    rename: Option<String>,
    source_namespace: Option<String>,
    #[serde(default)]
    unless_own: bool,
}

/// It is never left out, since a web page can post an empty body with the browser's credentials.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scope {
    topics: Option<String>,
}

impl Body {
    fn options(self) -> Result<LinkRequest, Failure> {
        let settings = |name, json: Option<Value>| {
            let read = json.map(serde_json::from_value::<BTreeMap<String, String>>).transpose();
            read.map_err(|_| Failure::invalid(format!("{name} must be an object of strings.")))
        };
        let client = settings("sourceRegistryClient", self.source_registry_client)?;
        let registry = match (self.source_registry, client) {
            (Some(url), client) => {
                Some(RegistryRequest { url, client: client.unwrap_or_default() })
            }
            (None, None) => None,
            (None, _) => {
                return Err(Failure::invalid("sourceRegistryClient needs sourceRegistry."));
            }
        };
        let Self { source, topics, exclude, groups, throttle, client, .. } = self;
        let client = settings("client", client)?;
        Ok(LinkRequest { source, topics, exclude, groups, throttle, client, registry })
    }
}

pub(super) async fn list(caller: Caller, Named(namespace): Named) -> Reply<Vec<Value>> {
    let (space, image) = (caller.inspect(&namespace, Operation::Describe)?, caller.engine.image());
    let sum_up = |link: &Arc<Link>| summary(link, Engine::link_state(&image, &namespace, link));
    Ok(Json(space.links.values().map(sum_up).collect()))
}

pub(super) async fn status(
    caller: Caller,
    Named(namespace): Named,
    Path(which): Path<Which>,
) -> Reply<Value> {
    let space = caller.inspect(&namespace, Operation::Describe)?;
    let link = space.links.get(&which.link).ok_or(Refusal::UnknownLink)?;
    Ok(Json(describe(&caller.engine, &namespace, link).await))
}

pub(crate) async fn describe(engine: &Arc<Engine>, namespace: &Namespace, link: &Link) -> Value {
    let LinkStatus { state, report, total, topics } = engine.link_status(namespace, link).await;
    let topic = |(name, (state, source_name, partitions)): (String, _)| {
        let head = json!({"topic": name, "sourceTopic": source_name, "state": state, "partitions": partitions});
        joined(head, standing(&report.topics[&name]))
    };
    let topics: Vec<_> = topics.into_iter().map(topic).collect();
    let (last_error_at, last_error) = report.last_error.unzip();
    let rest = json!({
        "lastError": last_error.or(total.error.clone()),
        "lastErrorAt": last_error_at,
        "warnings": report.warnings,
        "topicStatus": topics,
    });
    joined(joined(summary(link, state), standing(&total)), rest)
}

fn summary(link: &Link, state: &str) -> Value {
    let options = &link.options;
    json!({
        "name": link.name,
        "mode": link.mode,
        "state": state,
        "source": options.source,
        "sourceNamespace": link.source_namespace,
        "sourceRegistry": options.registry.as_ref().map(|it| &it.url),
        "protocol": options.protocol,
        "topics": options.topics,
        "exclude": options.exclude,
        "groups": options.groups,
        "rename": link.renames.to_string(),
        "throttle": options.throttle,
    })
}

fn standing(it: &LinkedTopic) -> Value {
    json!({"lagRecords": it.lag_records(), "lagSeconds": it.lag_seconds(), "progress": it.progress(), "error": it.error})
}

fn joined(mut object: Value, mut more: Value) -> Value {
    if let (Some(object), Some(more)) = (object.as_object_mut(), more.as_object_mut()) {
        object.append(more);
    }
    object
}

fn answer(Taken { is_own_cluster, warnings }: Taken) -> Json<Value> {
    Json(json!({"warnings": warnings, "isOwnCluster": is_own_cluster}))
}

pub(super) async fn create(
    caller: Caller,
    Named(namespace): Named,
    Path(which): Path<Which>,
    Json(body): Json<Body>,
) -> Reply<Value> {
    let source_namespace = body.source_namespace.as_deref().map(Namespace::parse).transpose();
    let new = NewLink {
        name: which.link,
        mode: body.mode.unwrap_or_default(),
        rename: body.rename.clone().unwrap_or_default(),
        source_namespace: source_namespace.map_err(Failure::invalid)?,
        unless_own: body.unless_own,
        options: body.options()?,
    };
    Ok(answer(caller.engine.create_link(&caller.session, &namespace, new).await?))
}

pub(super) async fn alter(
    caller: Caller,
    Named(namespace): Named,
    Path(which): Path<Which>,
    Json(body): Json<Body>,
) -> Reply<Value> {
    if body.mode.is_some() || body.rename.is_some() || body.source_namespace.is_some() {
        return Err(Failure::invalid("A link's mode, rename and sourceNamespace cannot change."));
    }
    let Caller { engine, session, .. } = caller;
    Ok(answer(engine.alter_link(&session, &namespace, &which.link, body.options()?).await?))
}

pub(super) async fn order(
    caller: Caller,
    Named(namespace): Named,
    Path(which): Path<Which>,
    Json(Scope { topics }): Json<Scope>,
) -> Reply<Value> {
    let order = match (which.order.as_deref(), topics) {
        (Some("pause"), None) => LinkOrder::Pause,
        (Some("resume"), None) => LinkOrder::Resume,
        (Some("pause" | "resume"), Some(_)) => {
            return Err(Failure::invalid("A link is paused and resumed as a whole."));
        }
        (Some("promote"), topics) => LinkOrder::Promote(topics),
        (Some("failover"), topics) => LinkOrder::FailOver(topics),
        _ => return Err(Failure::new(StatusCode::NOT_FOUND, "Klamm does not serve this order.")),
    };
    let chosen = caller.engine.order_link(&caller.enter(&namespace)?, &which.link, order).await?;
    Ok(Json(json!({"topics": chosen})))
}

pub(super) async fn delete(
    caller: Caller,
    Named(namespace): Named,
    Path(which): Path<Which>,
) -> Done {
    caller.engine.order_link(&caller.enter(&namespace)?, &which.link, LinkOrder::Delete).await?;
    Ok(StatusCode::NO_CONTENT)
}
