//! Metadata (key 3) describes brokers and topics, and creates a topic on its first use.

use std::collections::{HashMap, HashSet};

use klamm_engine::{SchemaError, SubmitError};
use klamm_metadata::{Image, Operation, Overrides, Refusal, Topic, TopicName};
use klamm_protocol::messages::metadata_request::MetadataRequestTopic;
use klamm_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use klamm_protocol::messages::{MetadataRequest, MetadataResponse};
use klamm_protocol::{ErrorCode, NodeId, StrBytes, TopicId, schema_tag};
use klamm_schema::{Fault, SchemaKey, Serving, value_subject};
use klamm_security::Resource;

use super::items::{broker_ids, offline_replicas};
use super::{Api, operations};
use crate::connection::Hangup;
use crate::context::Context;

pub(super) const API: Api = Api::new(IN_TOUCH.key, 0..=13, |cx, frame| {
    // No error code would make every client try another broker.
    match cx.engine().quorum().is_in_touch() {
        true => (IN_TOUCH.serve)(cx, frame),
        false => Box::pin(async { Err(Hangup::OutOfTouch) }),
    }
});
const IN_TOUCH: Api = api!(Metadata, MetadataRequest, 0..=13, handle);

const FIRST_WITH_LOOKUP_BY_ID: i16 = 12;
/// One request creates at most this many topics. Clients ask again for the rest.
const MAX_CREATIONS: usize = 1_000;

async fn handle(cx: &Context, request: MetadataRequest) -> MetadataResponse {
    // Version 0 has no null, and spells "all topics" as the empty list.
    let mut topics = match request.topics.filter(|topics| cx.version > 0 || !topics.is_empty()) {
        None => {
            let (topics, image) = (cx.engine().visible_topics(cx.session()), cx.engine().image());
            topics.iter().map(|topic| describe(&image, topic)).collect()
        }
        Some(asked)
            if asked.iter().all(|topic| topic.topic_id.is_nil() && topic.name.is_some()) =>
        {
            by_name(cx, asked, request.allow_auto_topic_creation).await
        }
        Some(asked) if cx.version >= FIRST_WITH_LOOKUP_BY_ID => by_id(cx, &asked),
        Some(asked) => {
            let refuse = |topic: MetadataRequestTopic| {
                let refusal = failed(cx, ErrorCode::InvalidRequest).with_topic_id(topic.topic_id);
                refusal.with_name(Some(topic.name.unwrap_or_default()))
            };
            asked.into_iter().map(refuse).collect()
        }
    };
    let is_refused = |code| code == ErrorCode::TopicAuthorizationFailed.code();
    for topic in topics.iter_mut().filter(|topic| !is_refused(topic.error_code)) {
        if let Some(name) = &topic.name {
            let asked = request.include_topic_authorized_operations;
            topic.topic_authorized_operations = operations::on_topic(cx, asked, name);
        }
    }

    let mut tags = Default::default();
    if let (Some(key), [topic]) = (schema_tag::read(&request.unknown_tagged_fields), &topics[..])
        && let Some(name) = topic.name.as_ref().filter(|_| !is_refused(topic.error_code))
    {
        tags = schema_tag::write(&Box::pin(schema(cx, name, key)).await);
    }

    let image = cx.engine().image();
    let brokers = cx.reachable_brokers(&image).map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(broker.id.get().into())
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.clone().map(StrBytes::from))
    });
    let asked = request.include_cluster_authorized_operations;
    MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(image.cluster_id().to_owned().into()))
        .with_controller_id(cx.engine().settings().node_id.get().into())
        .with_topics(topics)
        .with_cluster_authorized_operations(operations::on_cluster(cx, asked))
        .with_unknown_tagged_fields(tags)
}

async fn schema(cx: &Context, topic: &str, key: Option<SchemaKey>) -> Serving {
    let subject = value_subject(topic);
    let read = cx.engine().read_schemas(cx.namespace(), async |catalog| {
        catalog.serve(&subject, key).map_err(SchemaError::Fault)
    });
    match read.await {
        Ok(served) => Serving::Found(served),
        Err(SchemaError::Fault(Fault::UnknownSubject(_))) => Serving::NoSubject,
        Err(SchemaError::Fault(_)) => Serving::NotFound,
        Err(_) => Serving::InDoubt,
    }
}

async fn by_name(
    cx: &Context,
    asked: Vec<MetadataRequestTopic>,
    may_create: bool,
) -> Vec<MetadataResponseTopic> {
    let mut seen = HashSet::new();
    let names: Vec<_> =
        asked.iter().flat_map(|topic| &topic.name).filter(|&name| seen.insert(name)).collect();
    let is_hidden = |name: &str| cx.authorize(Operation::Describe, Resource::Topic(name)).is_err();
    let mut forbidden: HashSet<_> = names.iter().copied().filter(|name| is_hidden(name)).collect();
    let mut refusals = HashMap::new();
    if may_create && cx.engine().settings().auto_create_topics {
        let image = cx.engine().image();
        let missing = names.iter().filter(|name| image.topic(cx.namespace(), name).is_none());
        let missing = missing.filter(|&&name| {
            if !forbidden.contains(name)
                && cx.engine().authorize_creation(cx.session(), name).is_err()
            {
                forbidden.insert(name);
            }
            !forbidden.contains(name)
        });
        let missing =
            missing.filter_map(|&name| Some((name, TopicName::new(cx.namespace(), name).ok()?)));
        // An internal topic is made by its coordinator, with settings of its own.
        let missing = missing.filter(|(_, name)| !name.is_internal()).take(MAX_CREATIONS);
        let (spelled, missing): (Vec<_>, Vec<_>) = missing.unzip();
        if !missing.is_empty() {
            refusals.extend(spelled.into_iter().zip(
                cx.engine().create_on_first_use(cx.session(), missing, &Overrides::new()).await,
            ));
        }
    }

    let image = cx.engine().image();
    let answer = |name: &klamm_protocol::messages::TopicName| {
        if forbidden.contains(name) {
            return failed(cx, ErrorCode::TopicAuthorizationFailed).with_name(Some(name.clone()));
        }
        if let Some(topic) = image.topic(cx.namespace(), name) {
            return describe(&image, topic);
        }
        let error = match refusals.get(name) {
            Some(Err(SubmitError::Refused(refusal))) => creation_code(refusal),
            _ if TopicName::check(name).is_err() => ErrorCode::InvalidTopicException,
            _ => ErrorCode::UnknownTopicOrPartition,
        };
        failed(cx, error).with_name(Some(name.clone()))
    };
    names.into_iter().map(answer).collect()
}

/// Only what asking again cannot change gets a code of its own.
fn creation_code(refusal: &Refusal) -> ErrorCode {
    match refusal {
        Refusal::TopicCollides(_) => ErrorCode::InvalidTopicException,
        Refusal::InvalidReplicationFactor(_) => ErrorCode::InvalidReplicationFactor,
        Refusal::TooManyPartitions { .. } => ErrorCode::PolicyViolation,
        _ => ErrorCode::UnknownTopicOrPartition,
    }
}

/// As in Kafka, a request that names any id is answered for its ids alone.
fn by_id(cx: &Context, asked: &[MetadataRequestTopic]) -> Vec<MetadataResponseTopic> {
    let (image, mut seen) = (cx.engine().image(), HashSet::new());
    let is_seen = |name: &str| cx.authorize(Operation::Describe, Resource::Topic(name)).is_ok();
    let answer = |id| {
        let error = match image.topic_by_id_in(cx.namespace(), id) {
            Some(topic) if is_seen(topic.name.as_str()) => return describe(&image, topic),
            Some(_) => ErrorCode::TopicAuthorizationFailed,
            None => ErrorCode::UnknownTopicId,
        };
        failed(cx, error).with_name(None).with_topic_id(id.uuid())
    };
    let ids = asked.iter().filter_map(|topic| TopicId::new(topic.topic_id));
    ids.filter(|&id| seen.insert(id)).map(answer).collect()
}

fn failed(cx: &Context, error: ErrorCode) -> MetadataResponseTopic {
    MetadataResponseTopic::default().with_error_code(cx.code(error))
}

fn describe(image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let partitions = topic.partitions().map(|(index, partition)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(partition.leader.map_or(ErrorCode::LeaderNotAvailable.code(), |_| 0))
            .with_leader_id(NodeId::or_minus_one(partition.leader).into())
            .with_leader_epoch(image.leader_epoch(partition).get())
            .with_replica_nodes(broker_ids(&partition.replicas))
            .with_offline_replicas(offline_replicas(image, partition))
            .with_isr_nodes(broker_ids(&partition.in_sync))
    });
    MetadataResponseTopic::default()
        .with_name(Some(StrBytes::from(topic.name.as_str().to_owned()).into()))
        .with_topic_id(topic.id.uuid())
        .with_is_internal(topic.name.is_internal())
        .with_partitions(partitions.collect())
}
