//! Groups and subscriptions, their lag, and moving them.

use std::collections::{BTreeSet, HashMap};

use axum::http::StatusCode;
use klamm_coordinator::SteeringError;
use klamm_engine::overview::GroupOverview;
use klamm_engine::{Distance, Lag, Start, now_ms};
use klamm_metadata::{GroupName, Operation};
use klamm_protocol::Offset;
use klamm_security::Resource;
use serde::Deserialize;
use serde_json::{Value, json};

use super::records::chosen_partitions;
use super::{Inside, MAX_ROWS, Search};
use crate::admin::json::{Json, Query};
use crate::admin::{Done, Failure, Reply};

#[derive(Deserialize)]
pub(super) struct Which {
    name: String,
}

#[derive(Deserialize)]
pub(super) struct Reading {
    topic: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Reset {
    group: String,
    topic: String,
    partition: Option<i32>,
    to: Place,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Place {
    Earliest,
    Latest,
    Offset(u64),
    Time(i64),
}

/// A position, with how far behind it is if its leader has said.
struct Row {
    topic: String,
    partition: i32,
    offset: Offset,
    distance: Option<Distance>,
}

impl From<Place> for Start {
    fn from(place: Place) -> Self {
        match place {
            Place::Earliest => Self::Earliest,
            Place::Latest => Self::Latest,
            Place::Offset(offset) => {
                Offset::new(offset.cast_signed()).map_or(Self::Latest, Self::At)
            }
            Place::Time(time_ms) => Self::Time(time_ms),
        }
    }
}

impl Inside {
    /// Each group's rows, in the topics that the caller may see.
    async fn measure(&self, groups: &[GroupOverview]) -> Vec<Vec<Row>> {
        let (image, mut asked) = (self.engine.image(), Vec::new());
        let mut all: Vec<Vec<Row>> = Vec::new();
        for group in groups {
            let (name, mut rows) = (GroupName::new(self.namespace(), &group.name), Vec::new());
            for &(id, position) in &group.positions {
                let topic = image.topic_by_id(id.topic).map(|it| it.name.as_str());
                if let Some(topic) =
                    topic.filter(|it| self.allows(Operation::Describe, Resource::Topic(it)))
                {
                    let (topic, offset) = (topic.into(), position.start);
                    rows.push(Row { topic, partition: id.index, offset, distance: None });
                    asked.push((name.clone(), id, position));
                }
            }
            rows.sort_unstable_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
            all.push(rows);
        }
        let lags = self.engine.lags(asked).await;
        let found: HashMap<_, _> = (lags.iter())
            .map(|it: &Lag| ((&*it.group.name, it.topic.as_str(), it.partition), it.distance))
            .collect();
        for (group, rows) in groups.iter().zip(&mut all) {
            for row in rows {
                row.distance = found.get(&(&*group.name, &*row.topic, row.partition)).copied();
            }
        }
        all
    }
}

fn summary(group: &GroupOverview, rows: &[Row]) -> Value {
    let distances = || rows.iter().filter_map(|row| row.distance);
    json!({
        "name": group.name,
        "protocol": group.protocol,
        "type": group.kind.name(),
        "state": group.state,
        "members": group.members.len(),
        "topics": rows.iter().map(|row| &row.topic).collect::<BTreeSet<_>>(),
        "lag": distances().map(|it| it.records).sum::<u64>(),
        "lagSeconds": distances().map(|it| it.age.as_secs()).max(),
        "isMeasured": distances().count() == rows.len(),
    })
}

pub(super) async fn list(
    inside: Inside,
    Query(search): Query<Search>,
    Query(reading): Query<Reading>,
) -> Reply<Value> {
    let only = reading.topic.map(|it| inside.topic(Operation::Describe, &it)).transpose()?;
    let (mut groups, is_whole) = inside.engine.group_overviews(inside.namespace()).await;
    groups.retain_mut(|it| {
        it.positions.retain(|(id, _)| only.as_ref().is_none_or(|topic| topic.id == id.topic));
        (only.is_none() || !it.positions.is_empty())
            && search.finds(&it.name)
            && inside.allows(Operation::Describe, Resource::Group(&it.name))
    });
    let total = groups.len();
    groups.truncate(MAX_ROWS);
    let measured = inside.measure(&groups).await;
    let rows: Vec<_> = groups.iter().zip(&measured).map(|(it, rows)| summary(it, rows)).collect();
    Ok(Json(json!({"at": now_ms(), "isWhole": is_whole, "total": total, "rows": rows})))
}

pub(super) async fn describe(inside: Inside, Query(Which { name }): Query<Which>) -> Reply<Value> {
    inside.authorize(Operation::Describe, Resource::Group(&name))?;
    let group = inside.engine.group_overview(&GroupName::new(inside.namespace(), &name)).await?;
    let rows = inside.measure(std::slice::from_ref(&group)).await.remove(0);
    let positions = rows.iter().map(|Row { topic, partition, offset, distance }| {
        json!({
            "topic": topic,
            "partition": partition,
            "offset": offset,
            "lag": distance.map(|it| it.records),
            "lagSeconds": distance.map(|it| it.age.as_secs()),
            "inFlight": distance.map(|it| it.in_flight),
            "delayed": distance.map(|it| it.delayed),
        })
    });
    let members = group.members.iter();
    let members = members.map(|it| json!({"id": it.id, "clientId": it.client_id, "host": it.host}));
    Ok(Json(json!({
        "at": now_ms(),
        "group": summary(&group, &rows),
        "members": members.collect::<Vec<_>>(),
        "positions": positions.collect::<Vec<_>>(),
        "mayReset": inside.allows(Operation::Read, Resource::Group(&name)),
    })))
}

pub(super) async fn reset(inside: Inside, Json(reset): Json<Reset>) -> Done {
    let (engine, name) = (&inside.engine, &reset.group);
    inside.authorize(Operation::Read, Resource::Group(name))?;
    let topic = inside.topic(Operation::Read, &reset.topic)?;
    let ids = chosen_partitions(&topic, reset.partition)?;
    let (wanted, first) =
        tokio::join!(engine.survey(&ids, reset.to.into()), engine.survey(&ids, Start::Earliest));
    let (wanted, first) = wanted.zip(first).ok_or_else(Failure::no_answer)?;
    // From before a log's start, a consumer would go wherever its own settings say.
    let starts = wanted.into_iter().zip(first);
    let starts =
        starts.map(|((id, at), (_, first))| (id, at.offset.max(first.offset).unwrap_or_default()));
    let (group, starts) = (GroupName::new(inside.namespace(), name), starts.collect());
    let cursors = format!("{} cursor(s) of group {name:?} in {}", ids.len(), topic.name);
    // A task of its own, so that the change is noted even if its caller goes away.
    let moving = tokio::spawn(async move {
        let outcome = inside.engine.move_group(&group, starts).await;
        let verb = match &outcome {
            Ok(()) => "moved",
            Err(SteeringError::Unavailable) => "may have moved",
            Err(_) => return outcome,
        };
        inside.engine.note_change(&inside.session, &format!("{verb} {cursors}"));
        outcome
    });
    moving.await.map_err(|_| Failure::no_answer())??;
    Ok(StatusCode::NO_CONTENT)
}
