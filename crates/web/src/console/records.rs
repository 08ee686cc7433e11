//! Reading records, and sending one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use klamm_engine::overview::{Excerpt, Field, Glimpse, Window};
use klamm_engine::{ForwardError, Pace, now_ms};
use klamm_metadata::{Operation, QuotaKind, Topic};
use klamm_protocol::batch::BatchBuilder;
use klamm_protocol::{Compression, Offset, PartitionId, partition_of_key};
use klamm_schema::{Envelope, Fault, Found, Pick, value_subject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Inside;
use super::groups::Place;
use crate::admin::json::Json;
use crate::admin::{Failure, Reply};

const PAGE_RECORDS: usize = 50;
/// All partitions together offer at most this many records for a page, or one each.
const MAX_CANDIDATES: usize = 1600;
const LISTED_FIELD_BYTES: usize = 4 << 10;
const WHOLE_FIELD_BYTES: usize = 4 << 20;
/// What client quotas know the console by.
const CLIENT_ID: &str = "klamm-console";

type Offsets = BTreeMap<i32, Offset>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Browsing {
    topic: String,
    partition: Option<i32>,
    show: Show,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Show {
    /// The first from there on.
    From(Place),
    After(Offsets),
    Before(Offsets),
    /// The newest, but none from before these.
    Tail(Offsets),
    /// The first record from there on, at length.
    Whole(Offset),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Sending {
    topic: String,
    partition: Option<i32>,
    key: Option<String>,
    value: Option<String>,
    headers: Vec<(String, String)>,
    /// The value is JSON, to be encoded by the topic's latest schema.
    by_schema: bool,
}

pub(super) fn chosen_partitions(
    topic: &Topic,
    only: Option<i32>,
) -> Result<Vec<PartitionId>, Failure> {
    let indexes = topic.partitions().map(|(index, _)| index);
    let chosen = indexes.filter(|&index| only.is_none_or(|only| only == index));
    let ids: Vec<_> = chosen.map(|index| PartitionId { topic: topic.id, index }).collect();
    match ids.is_empty() {
        true => Err(Failure::new(StatusCode::NOT_FOUND, "The topic has no such partition.")),
        false => Ok(ids),
    }
}

pub(super) fn latest_schema(inside: &Inside, topic: &str) -> Option<Found> {
    let catalog = inside.engine.known_schemas(inside.namespace())?;
    catalog.version(&value_subject(topic), Pick::Latest, false).ok()
}

impl Inside {
    /// Refuses a caller that is over its quota, as it cannot be slowed down like a connection.
    fn pace(&self, kind: QuotaKind) -> Result<Pace, Failure> {
        let mut pace = Pace::default();
        pace.follow(&self.engine, &self.session, CLIENT_ID);
        match pace.first_wait(kind).is_zero() {
            true => Ok(pace),
            false => Err(Failure::new(
                StatusCode::TOO_MANY_REQUESTS,
                "A quota is used up. Try again shortly.",
            )),
        }
    }
}

pub(super) async fn browse(inside: Inside, Json(asked): Json<Browsing>) -> Reply<Value> {
    let topic = inside.topic(Operation::Read, &asked.topic)?;
    let (ids, mut pace) =
        (chosen_partitions(&topic, asked.partition)?, inside.pace(QuotaKind::Consume)?);
    let show = match asked.show {
        Show::From(place) => {
            let found =
                inside.engine.survey(&ids, place.into()).await.ok_or_else(Failure::no_answer)?;
            Show::After(
                found.iter().map(|(id, it)| (id.index, it.offset.unwrap_or_default())).collect(),
            )
        }
        Show::Whole(_) if ids.len() > 1 => return Err(Failure::invalid("Name one partition.")),
        other => other,
    };
    let takes_last = matches!(show, Show::Before(_) | Show::Tail(_));
    let most = if matches!(show, Show::Whole(_)) { 1 } else { PAGE_RECORDS };
    let count = (MAX_CANDIDATES / ids.len()).clamp(1, most);
    let window = |id: PartitionId| {
        let at = |offsets: &Offsets| offsets.get(&id.index).copied().unwrap_or_default();
        let (offsets, max_field_bytes) = match &show {
            Show::After(from) | Show::Tail(from) => (at(from)..Offset::MAX, LISTED_FIELD_BYTES),
            Show::Before(until) => (Offset::ZERO..at(until), LISTED_FIELD_BYTES),
            Show::Whole(offset) => (*offset..Offset::MAX, WHOLE_FIELD_BYTES),
            Show::From(_) => unreachable!("it has been looked up"),
        };
        (id, Window { offsets, takes_last, count, max_field_bytes })
    };
    let (mut excerpts, mut failures) = (BTreeMap::new(), BTreeMap::new());
    for (index, found) in inside.engine.browse(ids.into_iter().map(window).collect()).await {
        match found {
            Ok(excerpt) => drop(excerpts.insert(index, excerpt)),
            Err(cause) => drop(failures.insert(index, cause)),
        }
    }
    let page = merge(&mut excerpts, takes_last);
    pace.spend_bytes(QuotaKind::Consume, excerpts.values().map(|it| it.read_bytes).sum());
    let edge = |pick: fn(&Range<Offset>) -> Offset| -> Offsets {
        excerpts.iter().map(|(&index, it)| (index, pick(&it.searched))).collect()
    };
    Ok(Json(json!({
        "records": page.iter().map(|(index, it)| record(*index, it)).collect::<Vec<_>>(),
        "starts": edge(|it| it.start),
        "ends": edge(|it| it.end),
        "hasOlder": excerpts.values().any(|it| it.searched.start > it.readable.start),
        "hasNewer": excerpts.values().any(|it| it.searched.end < it.readable.end),
        "failures": failures,
    })))
}

/// A page in order of time, oldest first, in which each partition keeps its own order. What each has
/// `searched` shrinks to what the page has of it, so that the next page leaves nothing out.
fn merge(excerpts: &mut BTreeMap<i32, Excerpt>, takes_last: bool) -> Vec<(i32, Glimpse)> {
    let rank = |it: &Excerpt, index| {
        let time = it.records.last()?.timestamp;
        Some(Reverse((if takes_last { !time } else { time }, index)))
    };
    if !takes_last {
        excerpts.values_mut().for_each(|it| it.records.reverse());
    }
    let mut heads: BinaryHeap<_> =
        excerpts.iter().filter_map(|(&index, it)| rank(it, index)).collect();
    let mut page = Vec::new();
    while page.len() < PAGE_RECORDS
        && let Some(Reverse((_, index))) = heads.pop()
        && let Some(excerpt) = excerpts.get_mut(&index)
    {
        page.extend(excerpt.records.pop().map(|it| (index, it)));
        heads.extend(rank(excerpt, index));
    }
    for Excerpt { records, searched, .. } in excerpts.values_mut() {
        match records.last() {
            Some(left_out) if takes_last => searched.start = left_out.offset + 1,
            Some(left_out) => searched.end = left_out.offset,
            None => {}
        }
    }
    if takes_last {
        page.reverse();
    }
    page
}

fn record(partition: i32, it: &Glimpse) -> Value {
    let headers = it.headers.iter().map(|(name, value)| (field(name), value.as_ref().map(field)));
    json!({
        "partition": partition,
        "offset": it.offset,
        "timestamp": it.timestamp,
        "key": it.key.as_ref().map(field),
        "value": it.value.as_ref().map(field),
        "headers": headers.collect::<Vec<_>>(),
        "headerCount": it.header_count,
        "schema": it.decoded.as_ref().map(|(id, _)| id),
        "decoded": it.decoded.as_ref().and_then(|(_, json)| json.as_ref().ok().map(field)),
        "misfit": it.decoded.as_ref().and_then(|(_, json)| json.as_ref().err()),
    })
}

fn field(Field { start, size }: &Field) -> Value {
    json!({"base64": BASE64_STANDARD.encode(start), "size": size})
}

pub(super) async fn send(inside: Inside, Json(asked): Json<Sending>) -> Reply<Value> {
    let topic = inside.topic(Operation::Write, &asked.topic)?;
    let (ids, mut pace) =
        (chosen_partitions(&topic, asked.partition)?, inside.pace(QuotaKind::Produce)?);
    let key = asked.key.as_deref().map(str::as_bytes);
    let id =
        ids[key.map_or_else(|| fastrand::usize(..ids.len()), |it| partition_of_key(it, ids.len()))];
    let value = match asked.value {
        Some(json) if asked.by_schema => Some(encode(&inside, &asked.topic, json).await?),
        plain => plain.map(String::into_bytes),
    };
    let headers =
        asked.headers.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
    let mut builder = BatchBuilder::default();
    builder.push(now_ms(), key, value.as_deref(), &headers.collect::<Vec<_>>());
    pace.spend_bytes(QuotaKind::Produce, builder.size());
    let appended = inside.engine.append_anywhere(id, builder.build(Compression::None, None)).await;
    let offset = appended.map_err(|error| match error {
        ForwardError::Refused(_) => Failure::invalid(error),
        ForwardError::InDoubt(_) => Failure::new(StatusCode::SERVICE_UNAVAILABLE, error),
    })?;
    Ok(Json(json!({"partition": id.index, "offset": offset})))
}

async fn encode(inside: &Inside, topic: &str, json: String) -> Result<Vec<u8>, Failure> {
    let json: Value = serde_json::from_str(&json)
        .map_err(|error| Failure::invalid(format!("The value is not JSON: {error}.")))?;
    let found = inside.engine.known_schemas(inside.namespace()).zip(latest_schema(inside, topic));
    let (catalog, latest) = found.ok_or_else(|| Failure::invalid("The topic has no schema."))?;
    let id = latest.version.id;
    let encode = move || Ok::<_, Fault>(catalog.compiled(&latest.schema)?.encode(&json));
    let encoded = inside.engine.compare_schemas(encode).await.map_err(Failure::invalid)?;
    let body = encoded
        .map_err(|why| Failure::invalid(format!("The value does not fit schema {id}: {why}")))?;
    Ok(Envelope::seal(id, &body))
}
