//! `/persistent` and `/non-persistent`: a namespace's topics.
//!
//! Each takes the rights that Kafka's request for the same thing does.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use klamm_engine::{Among, Denied, Start};
use klamm_metadata::{Command, Layout, Namespace, NewTopic, Operation, Refusal, Topic, TopicName};
use klamm_protocol::{Offset, TopicId};
use klamm_pulsar::{Domain, Ledger, Place, full_name, partition_names};
use klamm_security::{Resource, Session};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Json, Named, Query, path};
use super::{Deletion, Done, Failure, Reply};
use crate::Node;
use crate::login::Caller;

/// The topic that a path names, with its caller inside the namespace. It may not exist.
pub(super) struct Subject {
    pub(super) caller: Caller,
    pub(super) session: Session,
    domain: Domain,
    name: TopicName,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Listing {
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    include_system_topic: bool,
    /// Klamm's own.
    #[serde(default)]
    include_non_partitioned: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
enum Mode {
    #[default]
    Persistent,
    NonPersistent,
    All,
}

/// The first part of a path.
pub(super) struct Within(Domain);

impl<S: Sync> FromRequestParts<S> for Within {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let first = parts.uri.path().split('/').nth(1).and_then(Domain::parse);
        Ok(Self(first.expect("these routes begin with a domain")))
    }
}

impl FromRequestParts<Arc<Node>> for Subject {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Names {
            topic: String,
        }
        let caller = Caller::from_request_parts(parts, node).await?;
        let Within(domain) = Within::from_request_parts(parts, node).await?;
        let Named(namespace) = Named::from_request_parts(parts, node).await?;
        let Names { topic } = path(parts, node).await?;
        let name = TopicName::new(&namespace, &topic).map_err(Failure::invalid)?;
        // Another node may have made it a moment ago.
        caller.engine.catch_up_briefly().await;
        Ok(Self { session: caller.enter(&namespace)?, caller, domain, name })
    }
}

impl Subject {
    /// The topic or the partition, for whoever has this right on it.
    pub(super) fn place(&self, operation: Operation) -> Result<Place, Failure> {
        self.find(|name| {
            self.caller.engine.authorize(&self.session, operation, Resource::Topic(name))
        })
    }

    /// The same, for what concerns all its partitions.
    pub(super) fn topic(&self, operation: Operation) -> Result<Arc<Topic>, Failure> {
        whole(self.place(operation)?)
    }

    pub(super) async fn carry_out(&self, command: Command) -> Done {
        self.caller.carry_out_as(&self.session, vec![command]).await
    }

    fn find(&self, authorize: impl FnOnce(&str) -> Result<(), Denied>) -> Result<Place, Failure> {
        let (image, name) = (self.caller.engine.image(), self.name.as_str());
        let found = Place::find(&image, self.name.namespace(), name);
        authorize(Place::guarded_name(found.as_ref(), name))?;
        Ok(found.filter(|it| Domain::of(&it.topic) == self.domain).ok_or(Refusal::UnknownTopic)?)
    }

    async fn create(&self, partitions: Option<i32>) -> Done {
        let engine = &self.caller.engine;
        engine.authorize_creation(&self.session, self.name.as_str())?;
        if Place::split(self.name.as_str()).is_some() {
            return Err(Failure::invalid("A name that ends in -partition-N is a partition's."));
        }
        let mut overrides = self.domain.overrides();
        if partitions.is_none_or(|count| count == 1) {
            overrides.insert(Topic::PARTITIONED.into(), partitions.is_some().to_string());
        }
        let replication_factor = engine.settings().default_replication_factor;
        let layout = Layout::Spread { partitions: partitions.unwrap_or(1), replication_factor };
        let new = NewTopic { id: TopicId::random(), name: self.name.clone(), layout, overrides };
        self.carry_out(Command::CreateTopic(new)).await
    }

    async fn delete(&self, is_partitioned: bool, force: bool) -> Done {
        let engine = &self.caller.engine;
        let topic = whole(
            self.find(|it| engine.authorize_deletion(&self.session, Operation::Delete, it))?,
        )?;
        if topic.is_partitioned() != is_partitioned {
            let kind = if is_partitioned { "not partitioned" } else { "partitioned" };
            return Err(Failure::new(StatusCode::CONFLICT, format!("The topic is {kind}.")));
        }
        let consumers = engine.attendance(Among::Namespace(self.name.namespace().clone())).await;
        if !force && consumers.iter().any(|it| it.partition.topic == topic.id) {
            return Err(Failure::invalid("The topic has consumers. Close them, or use force."));
        }
        self.carry_out(Command::DeleteTopic(topic.id)).await
    }
}

fn whole(place: Place) -> Result<Arc<Topic>, Failure> {
    match place.index {
        None => Ok(place.topic),
        Some(_) => Err(Failure::invalid("This is done to a whole topic, and not to a partition.")),
    }
}

pub(super) async fn of_namespace(
    caller: Caller,
    Named(namespace): Named,
    Query(listing): Query<Listing>,
) -> Reply<Vec<String>> {
    let domain = match listing.mode {
        Mode::Persistent => Some(Domain::Persistent),
        Mode::NonPersistent => Some(Domain::NonPersistent),
        Mode::All => None,
    };
    Ok(Json(
        visible(&caller, &namespace, domain, &listing)?
            .flat_map(|it| partition_names(&it))
            .collect(),
    ))
}

pub(super) async fn list(
    caller: Caller,
    Within(domain): Within,
    Named(namespace): Named,
    Query(listing): Query<Listing>,
) -> Reply<Vec<String>> {
    let topics = visible(&caller, &namespace, Some(domain), &listing)?;
    Ok(Json(topics.flat_map(|it| partition_names(&it)).collect()))
}

pub(super) async fn list_partitioned(
    caller: Caller,
    Within(domain): Within,
    Named(namespace): Named,
    Query(listing): Query<Listing>,
) -> Reply<Vec<String>> {
    let topics = visible(&caller, &namespace, Some(domain), &listing)?;
    let wanted = topics.filter(|it| it.is_partitioned() || listing.include_non_partitioned);
    Ok(Json(wanted.map(|it| full_name(&it)).collect()))
}

fn visible(
    caller: &Caller,
    namespace: &Namespace,
    domain: Option<Domain>,
    listing: &Listing,
) -> Result<impl Iterator<Item = Arc<Topic>> + use<>, Failure> {
    let mut topics = caller.engine.visible_topics(&caller.enter(namespace)?);
    topics.retain(|topic| {
        domain.is_none_or(|wanted| wanted == Domain::of(topic))
            && (listing.include_system_topic || !topic.name.is_internal())
    });
    Ok(topics.into_iter())
}

pub(super) async fn create(
    subject: Subject,
    Json(properties): Json<Option<BTreeMap<String, String>>>,
) -> Done {
    if properties.is_some_and(|some| !some.is_empty()) {
        return Err(Failure::not_served("a topic's properties"));
    }
    subject.create(None).await
}

pub(super) async fn create_partitioned(subject: Subject, Json(count): Json<i32>) -> Done {
    subject.create(Some(count)).await
}

pub(super) async fn count_partitions(subject: Subject) -> Reply<Value> {
    Ok(Json(json!({"partitions": subject.place(Operation::Describe)?.partition_count()})))
}

pub(super) async fn grow(subject: Subject, Json(total): Json<i32>) -> Done {
    let topic = subject.topic(Operation::Alter)?;
    if !topic.is_partitioned() {
        return Err(Failure::new(StatusCode::CONFLICT, "The topic is not partitioned."));
    }
    subject.carry_out(Command::AddPartitions { topic: topic.id, total, assignments: None }).await
}

pub(super) async fn delete(subject: Subject, Query(Deletion { force }): Query<Deletion>) -> Done {
    subject.delete(false, force).await
}

pub(super) async fn delete_partitioned(
    subject: Subject,
    Query(Deletion { force }): Query<Deletion>,
) -> Done {
    subject.delete(true, force).await
}

pub(super) async fn last_message_id(subject: Subject) -> Reply<Value> {
    let place = subject.place(Operation::Describe)?;
    if place.partition_count() > 0 {
        return Err(Failure::needs_a_partition());
    }
    let found = subject.caller.engine.survey(&place.partitions(), Start::LastRecord).await;
    let entry = Offset::or_minus_one(found.ok_or_else(Failure::no_answer)?[0].1.offset);
    let index = place.index.unwrap_or(-1);
    Ok(Json(
        json!({"ledgerId": Ledger::of(&place.topic).0, "entryId": entry, "partitionIndex": index, "batchIndex": -1}),
    ))
}
