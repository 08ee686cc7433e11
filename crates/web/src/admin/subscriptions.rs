//! A topic's subscriptions, which are the groups that have a position in it, and its statistics.

use std::collections::BTreeMap;

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use klamm_coordinator::{Standing, Steering};
use klamm_engine::{Among, Attendee, Start};
use klamm_metadata::settings::SubscriptionType;
use klamm_metadata::{GroupName, Operation};
use klamm_protocol::{Offset, PartitionId};
use klamm_pulsar::{Ledger, Place, partition_names};
use klamm_security::Resource;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::json::{Json, NotAForm, Query, path};
use super::topics::Subject;
use super::{Deletion, Done, Failure, Reply};

/// A subscription's name. Pulsar's clients encode it as in a form, and that again for the path.
pub(super) struct Name(String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct MessageId {
    ledger_id: i64,
    entry_id: i64,
    #[serde(default)]
    batch_index: i64,
    #[serde(default)]
    excluded: bool,
    properties: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub(super) struct Creation {
    #[serde(default)]
    replicated: bool,
}

#[derive(Deserialize)]
pub(super) struct Time {
    time: i64,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stats {
    storage_size: u64,
    subscriptions: BTreeMap<String, SubscriptionStats>,
    #[serde(skip_serializing_if = "Option::is_none")]
    metadata: Option<BTreeMap<&'static str, i32>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    partitions: Option<BTreeMap<String, Self>>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct SubscriptionStats {
    #[serde(rename = "type")]
    kind: Option<&'static str>,
    durable: bool,
    msg_backlog: u64,
    msg_delayed: usize,
    unacked_messages: usize,
    active_consumer_name: Option<String>,
    consumers: Vec<ConsumerStats>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct ConsumerStats {
    consumer_name: String,
    address: String,
    unacked_messages: usize,
}

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Names {
            subscription: String,
        }
        let Names { subscription } = path(parts, state).await?;
        let spaced = subscription.replace('+', " ");
        let name = percent_decode_str(&spaced).decode_utf8();
        Ok(Self(name.map_err(|error| Failure::new(StatusCode::BAD_REQUEST, error))?.into()))
    }
}

impl MessageId {
    /// Only the earliest and the latest mean the same in every partition.
    fn start(&self, place: &Place) -> Result<Start, Failure> {
        if self.properties.as_ref().is_some_and(|some| !some.is_empty()) {
            return Err(Failure::not_served("a subscription's properties"));
        }
        let index = self.batch_index.max(0).saturating_add(self.excluded.into());
        let start = Ledger::of(&place.topic).start_at(self.ledger_id, self.entry_id, index);
        match start.map_err(Failure::invalid)? {
            Start::At(_) if place.partition_count() > 0 => Err(Failure::needs_a_partition()),
            start => Ok(start),
        }
    }
}

impl Subject {
    /// For whoever may read the topic, and has this right on the group.
    fn subscription(
        &self,
        name: &str,
        operation: Operation,
    ) -> Result<(Place, GroupName), Failure> {
        self.caller.engine.authorize(&self.session, operation, Resource::Group(name))?;
        Ok((self.place(Operation::Read)?, GroupName::new(self.session.namespace(), name)))
    }

    async fn starts(
        &self,
        place: &Place,
        start: Start,
    ) -> Result<Vec<(PartitionId, Offset)>, Failure> {
        let found = self.caller.engine.survey(&place.partitions(), start).await;
        let found = found.ok_or_else(Failure::no_answer)?.into_iter();
        Ok(found.map(|(id, extent)| (id, extent.offset.unwrap_or_default())).collect())
    }

    async fn steer(&self, group: &GroupName, verb: &str, steering: Steering) -> Done {
        let (engine, count) = (&self.caller.engine, steering.partitions().len());
        engine.steer(group, steering).await?;
        let GroupName { namespace, name } = group;
        let summary = format!("in {namespace}, {verb} {count} cursor(s) of subscription {name:?}");
        engine.note_change(&self.session, &summary);
        Ok(StatusCode::NO_CONTENT)
    }

    async fn seek(&self, name: &str, start: impl FnOnce(&Place) -> Result<Start, Failure>) -> Done {
        let (place, group) = self.subscription(name, Operation::Read)?;
        let starts = self.starts(&place, start(&place)?).await?;
        self.steer(&group, "moved", Steering::Seek(starts)).await
    }

    /// Those in this place that the caller may see.
    async fn standings(&self, place: &Place) -> Result<Vec<Standing>, Failure> {
        let engine = &self.caller.engine;
        let all = engine.standings(self.session.namespace(), place.topic.id).await;
        let (mut all, rights) = (all.ok_or_else(Failure::no_answer)?, engine.rights(&self.session));
        all.retain_mut(|it| {
            it.positions.retain(|(id, _)| place.index.is_none_or(|index| index == id.index));
            !it.positions.is_empty()
                && rights.allows(Operation::Describe, Resource::Group(&it.group))
        });
        Ok(all)
    }

    async fn stats(&self, place: &Place) -> Result<BTreeMap<i32, Stats>, Failure> {
        let (engine, namespace) = (&self.caller.engine, self.session.namespace());
        let extents = engine.survey(&place.partitions(), Start::Latest).await;
        let sized = |(id, extent): (PartitionId, klamm_engine::Extent)| {
            (id.index, Stats { storage_size: extent.bytes, ..Stats::default() })
        };
        let mut all: BTreeMap<_, _> =
            extents.ok_or_else(Failure::no_answer)?.into_iter().map(sized).collect();
        let (mut positions, mut kinds) = (Vec::new(), BTreeMap::new());
        for Standing { group, kind, positions: own, .. } in self.standings(place).await? {
            positions.extend(
                own.into_iter().map(|(id, at)| (GroupName::new(namespace, &group), id, at)),
            );
            kinds.insert(group, kind);
        }
        for lag in engine.lags(positions).await {
            let stats = SubscriptionStats {
                kind: type_name(kinds[&lag.group.name]),
                durable: true,
                msg_backlog: lag.distance.records,
                msg_delayed: lag.distance.delayed,
                unacked_messages: lag.distance.in_flight,
                ..SubscriptionStats::default()
            };
            all.entry(lag.partition)
                .or_default()
                .subscriptions
                .insert(lag.group.name.to_string(), stats);
        }
        for it in engine.attendance(Among::Namespace(namespace.clone())).await {
            let partition =
                all.get_mut(&it.partition.index).filter(|_| it.partition.topic == place.topic.id);
            if let Some(stats) = partition.and_then(|found| found.subscriptions.get_mut(&*it.group))
            {
                stats.add_consumer(&it, kinds[&it.group].is_solo());
            }
        }
        Ok(all)
    }
}

impl SubscriptionStats {
    fn add_consumer(
        &mut self,
        Attendee { name, address, is_active, in_flight, .. }: &Attendee,
        is_solo: bool,
    ) {
        let (consumer_name, address) = (name.to_string(), format!("/{address}"));
        if *is_active && is_solo {
            self.active_consumer_name = Some(consumer_name.clone());
        }
        self.consumers.push(ConsumerStats { consumer_name, address, unacked_messages: *in_flight });
    }

    fn add(&mut self, more: &Self) {
        (self.kind, self.durable) = (more.kind, more.durable);
        self.msg_backlog += more.msg_backlog;
        self.msg_delayed += more.msg_delayed;
        self.unacked_messages += more.unacked_messages;
        self.consumers.extend_from_slice(&more.consumers);
    }
}

fn type_name(kind: SubscriptionType) -> Option<&'static str> {
    match kind {
        SubscriptionType::Any => None,
        SubscriptionType::Exclusive => Some("Exclusive"),
        SubscriptionType::Failover => Some("Failover"),
        SubscriptionType::Shared => Some("Shared"),
        SubscriptionType::KeyShared => Some("Key_Shared"),
    }
}

pub(super) async fn list(subject: Subject) -> Reply<Vec<String>> {
    let standings = subject.standings(&subject.place(Operation::Describe)?).await?;
    Ok(Json(standings.iter().map(|it| it.group.to_string()).collect()))
}

pub(super) async fn create(
    subject: Subject,
    Name(name): Name,
    Query(Creation { replicated }): Query<Creation>,
    Json(id): Json<Option<MessageId>>,
) -> Done {
    let (place, group) = subject.subscription(&name, Operation::Read)?;
    if replicated {
        return Err(Failure::not_served("replicated subscriptions"));
    }
    let start = id.map_or(Ok(Start::Latest), |id| id.start(&place))?;
    subject.steer(&group, "made", Steering::Create(subject.starts(&place, start).await?)).await
}

pub(super) async fn delete(
    subject: Subject,
    Name(name): Name,
    Query(Deletion { force }): Query<Deletion>,
) -> Done {
    let (place, group) = subject.subscription(&name, Operation::Delete)?;
    let consumers = subject.caller.engine.attendance(Among::Group(group.clone())).await;
    let is_here = |Attendee { partition, .. }: &Attendee| {
        partition.topic == place.topic.id && place.index.is_none_or(|it| it == partition.index)
    };
    if !force && consumers.iter().any(is_here) {
        return Err(Failure::invalid("The subscription has consumers. Close them, or use force."));
    }
    subject.steer(&group, "deleted", Steering::Drop(place.partitions())).await
}

pub(super) async fn seek_id(subject: Subject, Name(name): Name, Json(id): Json<MessageId>) -> Done {
    subject.seek(&name, |place| id.start(place)).await
}

pub(super) async fn seek_time(
    subject: Subject,
    Name(name): Name,
    Path(Time { time }): Path<Time>,
    _: NotAForm,
) -> Done {
    subject.seek(&name, |_| Ok(Start::Time(time))).await
}

pub(super) async fn skip_all(subject: Subject, Name(name): Name, _: NotAForm) -> Done {
    subject.seek(&name, |_| Ok(Start::Latest)).await
}

pub(super) async fn stats(subject: Subject) -> Reply<Stats> {
    let place = subject.place(Operation::Describe)?;
    if place.partition_count() > 0 {
        return Err(Failure::needs_a_partition());
    }
    Ok(Json(subject.stats(&place).await?.into_values().next().unwrap_or_default()))
}

pub(super) async fn partitioned_stats(subject: Subject) -> Reply<Stats> {
    let place = subject.place(Operation::Describe)?;
    if place.partition_count() == 0 {
        return Err(Failure::new(StatusCode::NOT_FOUND, "The topic is not partitioned."));
    }
    let (each, mut sum) = (subject.stats(&place).await?, Stats::default());
    for stats in each.values() {
        sum.storage_size += stats.storage_size;
        for (name, more) in &stats.subscriptions {
            sum.subscriptions.entry(name.clone()).or_default().add(more);
        }
    }
    sum.metadata = Some([("partitions", place.partition_count())].into());
    sum.partitions =
        Some(partition_names(&place.topic).into_iter().zip(each.into_values()).collect());
    Ok(Json(sum))
}
