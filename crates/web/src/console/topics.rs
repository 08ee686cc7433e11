//! Topics, with their traffic and their settings.

use std::collections::{BTreeMap, HashMap};

use axum::http::StatusCode;
use klamm_engine::now_ms;
use klamm_engine::overview::Traffic;
use klamm_metadata::settings::{Layers, Scope, Source};
use klamm_metadata::{Command, Layout, NewTopic, Operation, Topic, TopicName};
use klamm_protocol::{NodeId, PartitionId, TopicId};
use klamm_security::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cluster::traffic;
use super::{Inside, MAX_ROWS, Search};
use crate::admin::json::{Json, Query};
use crate::admin::{Done, Failure, Reply};

type ByBroker = BTreeMap<NodeId, HashMap<TopicId, Traffic>>;

#[derive(Deserialize)]
pub(super) struct Which {
    name: String,
    /// The first partition to show.
    #[serde(default)]
    from: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Creation {
    name: String,
    partitions: Option<i32>,
    replication_factor: Option<i16>,
    settings: BTreeMap<String, String>,
}

const PARTITIONS_PER_PAGE: usize = 100;

fn sum(all: &ByBroker, topic: TopicId) -> Traffic {
    let mut sum = Traffic::default();
    all.values().filter_map(|topics| topics.get(&topic)).for_each(|it| sum += *it);
    sum
}

fn summary(topic: &Topic, all: &ByBroker) -> Value {
    let partitions = || topic.partitions().map(|(_, it)| it);
    json!({
        "name": topic.name.as_str(),
        "id": topic.id.to_string(),
        "isInternal": topic.name.is_internal(),
        "isMirror": topic.mirror.is_some(),
        "partitions": partitions().count(),
        "replicationFactor": partitions().next().map(|it| it.original().len()),
        "underReplicated": partitions().filter(|it| it.in_sync.len() < it.original().len()).count(),
        "leaderless": partitions().filter(|it| it.leader.is_none()).count(),
        "traffic": traffic(sum(all, topic.id)),
    })
}

pub(super) async fn list(inside: Inside, Query(search): Query<Search>) -> Json<Value> {
    let all = inside.engine.traffic(inside.namespace()).await;
    let (mut topics, mut total) =
        (inside.engine.visible_topics(&inside.session), Traffic::default());
    topics.iter().filter(|it| !it.name.is_internal()).for_each(|it| total += sum(&all, it.id));
    topics.retain(|it| search.finds(it.name.as_str()));
    Json(json!({
        "at": now_ms(),
        "counted": all.keys().collect::<Vec<_>>(),
        "traffic": traffic(total),
        "total": topics.len(),
        "rows": topics.iter().take(MAX_ROWS).map(|it| summary(it, &all)).collect::<Vec<_>>(),
    }))
}

pub(super) async fn describe(inside: Inside, Query(which): Query<Which>) -> Reply<Value> {
    let (engine, name) = (&inside.engine, &which.name);
    let topic = inside.topic(Operation::Describe, name)?;
    let shown: Vec<_> = topic.partitions().skip(which.from).take(PARTITIONS_PER_PAGE).collect();
    let id = |index| PartitionId { topic: topic.id, index };
    let holdings = engine.holdings(shown.iter().map(|(index, _)| id(*index)).collect());
    let (all, holdings) = tokio::join!(engine.traffic(inside.namespace()), holdings);
    let partitions = shown.iter().map(|&(index, it)| {
        json!({
            "index": index,
            "leader": it.leader,
            "replicas": it.replicas[..],
            "inSync": it.in_sync[..],
            "holding": holdings.get(&id(index)),
        })
    });
    let may = |operation| inside.allows(operation, Resource::Topic(name));
    Ok(Json(json!({
        "at": now_ms(),
        "counted": all.keys().collect::<Vec<_>>(),
        "topic": summary(&topic, &all),
        "partitions": partitions.collect::<Vec<_>>(),
        "settings": may(Operation::DescribeConfigs).then(|| settings(&inside, &topic)),
        "schema": super::records::latest_schema(&inside, name).map(|it| it.version.id.0),
        "mayRead": may(Operation::Read),
        "mayWrite": may(Operation::Write) && !topic.name.is_internal(),
    })))
}

fn settings(inside: &Inside, topic: &Topic) -> Vec<Value> {
    let image = inside.engine.image();
    let layers = Layers::of_topic(inside.engine.settings(), &image, &topic.name);
    let all = layers.describe(Scope::Topic, &topic.overrides).filter(|it| !it.setting.is_secret());
    all.map(|it| {
        let source = match it.source {
            Source::Own => "topic",
            Source::Inherited => "namespace",
            Source::DynamicBroker | Source::DynamicClusterDefault | Source::Static => "broker",
            Source::Default => "default",
        };
        json!({"name": it.setting.name, "value": it.value, "source": source, "help": it.setting.help})
    })
    .collect()
}

pub(super) async fn create(inside: Inside, Json(creation): Json<Creation>) -> Done {
    let (engine, defaults) = (&inside.engine, inside.engine.settings());
    engine.authorize_creation(&inside.session, &creation.name)?;
    let new = NewTopic {
        id: TopicId::random(),
        name: TopicName::new(inside.namespace(), &creation.name).map_err(Failure::invalid)?,
        layout: Layout::Spread {
            partitions: creation.partitions.unwrap_or(defaults.default_partitions),
            replication_factor: (creation.replication_factor)
                .unwrap_or(defaults.default_replication_factor),
        },
        overrides: creation.settings,
    };
    engine
        .administer(&inside.session, vec![Ok(Command::CreateTopic(new))], false)
        .await
        .remove(0)?;
    Ok(StatusCode::NO_CONTENT)
}
