//! What a subscription is, who consumes it, and how far behind it is.

use std::collections::BTreeMap;

use klamm_client::Cluster;
use serde::Serialize;

use super::settings::{self, Kind};
use super::trees::Trees;
use super::{existing, is_subscription};
use crate::group::describe::{Member, membership, render_members};
use crate::group::{self, cursors};
use crate::output::{optional, table};

#[derive(Serialize)]
pub(super) struct Summary {
    subscription: String,
    #[serde(rename = "type")]
    kind: Kind,
    state: String,
}

#[derive(Serialize)]
pub(super) struct Description {
    #[serde(flatten)]
    summary: Summary,
    backlog: u64,
    in_flight: u64,
    partitions: Vec<Partition>,
    /// Only if it has stages.
    #[serde(skip_serializing_if = "Option::is_none")]
    trees: Option<Trees>,
    consumers: Vec<Member>,
    configs: BTreeMap<String, String>,
}

/// What its leader would have to tell is missing while that does not answer.
#[derive(Serialize)]
struct Partition {
    topic: String,
    partition: i32,
    cursor: Option<i64>,
    backlog: Option<u64>,
    in_flight: Option<u64>,
    delayed: Option<u64>,
    oldest_age_ms: Option<u64>,
}

pub(super) async fn list(cluster: &Cluster) -> anyhow::Result<Vec<Summary>> {
    let mut groups = cluster.retry(|| group::list(cluster)).await?;
    groups.retain(is_subscription);
    let names: Vec<_> = groups.iter().map(|it| it.group.as_str()).collect();
    let all = settings::fetch_all(cluster, &names).await?;
    let mut summaries = Vec::new();
    for (group, settings) in groups.into_iter().zip(all) {
        let is_share = group.protocol_type == "share";
        let found = if is_share { membership(cluster, &group.group).await? } else { None };
        let kind = found.map_or_else(|| settings.kind_of(is_share), |it| settings.shown_kind(&it));
        summaries.push(Summary { subscription: group.group, kind, state: group.state });
    }
    Ok(summaries)
}

pub(super) async fn describe(cluster: &Cluster, name: &str) -> anyhow::Result<Description> {
    let (membership, settings) =
        (existing(cluster, name).await?, settings::fetch(cluster, name).await?);
    let positions = cursors::positions(cluster, name).await?;
    let trees = Trees::of(&positions, settings.own.get("klamm.tree.stages"));
    let partitions = positions.into_iter().map(|(place, found)| {
        let ((topic, partition), (cursor, backlog)) = (place, found);
        let backlog = backlog.as_ref();
        let per_record = backlog.filter(|_| membership.is_share);
        Partition {
            topic,
            partition,
            cursor,
            backlog: backlog.map(|it| it.records),
            in_flight: per_record.map(|it| it.in_flight),
            delayed: per_record.map(|it| it.delayed),
            oldest_age_ms: backlog.filter(|it| it.records > 0).map(|it| it.age_ms),
        }
    });
    let partitions: Vec<_> = partitions.collect();
    let kind = settings.shown_kind(&membership);
    Ok(Description {
        summary: Summary { subscription: name.to_owned(), kind, state: membership.state },
        backlog: partitions.iter().filter_map(|it| it.backlog).sum(),
        in_flight: partitions.iter().filter_map(|it| it.in_flight).sum(),
        partitions,
        trees,
        consumers: membership.members,
        configs: settings.own,
    })
}

pub(super) fn render_list(all: &[Summary]) -> String {
    let row = |it: &Summary| [it.subscription.clone(), it.kind.name().into(), it.state.clone()];
    table(["SUBSCRIPTION", "TYPE", "STATE"], all.iter().map(row))
}

pub(super) fn render(it: &Description) -> String {
    let head = [
        it.summary.subscription.clone(),
        it.summary.kind.name().into(),
        it.summary.state.clone(),
        it.consumers.len().to_string(),
        it.backlog.to_string(),
        it.in_flight.to_string(),
    ];
    let mut tables =
        vec![table(["SUBSCRIPTION", "TYPE", "STATE", "CONSUMERS", "BACKLOG", "IN-FLIGHT"], [head])];
    let rows = it.partitions.iter().map(|p| {
        [
            p.topic.clone(),
            p.partition.to_string(),
            optional(p.cursor),
            optional(p.backlog),
            optional(p.in_flight),
            optional(p.delayed),
            optional(p.oldest_age_ms.map(|ms| format!("{:.1}s", ms as f64 / 1000.0))),
        ]
    });
    let header = ["TOPIC", "PARTITION", "CURSOR", "BACKLOG", "IN-FLIGHT", "DELAYED", "OLDEST"];
    tables.extend((!it.partitions.is_empty()).then(|| table(header, rows)));
    tables.extend(it.trees.iter().flat_map(Trees::render));
    tables.extend(render_members(&it.consumers));
    let rows = it.configs.iter().map(|(key, value)| [key.clone(), value.clone()]);
    tables.extend((!it.configs.is_empty()).then(|| table(["CONFIG", "VALUE"], rows)));
    tables.join("\n\n")
}
