//! What a topic's name stands for, where that is served, and which topics a namespace has.

use std::sync::Arc;

use klamm_engine::SubmitError;
use klamm_metadata::settings::PULSAR_LISTENER;
use klamm_metadata::{Namespace, Operation, TopicName};
use klamm_security::{Resource, Session};

use crate::listener::url;
use crate::names::{Domain, Place, full_name, partition_names};
use crate::peer::Peer;
use crate::refusal::Refusal;
use crate::wire::{Lookup, PartitionCount, Partitions, Reply, TopicList, Topics, Whereabouts};

const TRANSACTION_TOPIC: &str = "persistent://pulsar/system/transaction_coordinator_assign";
const CONNECT: i32 = 1;
const FAILED: i32 = 2;

impl Peer {
    pub(crate) async fn count_partitions(&self, ask: Partitions) -> Reply {
        let found =
            self.place(&ask.topic, Operation::Describe, ask.may_create != Some(false)).await;
        let (error, message) = self.error_fields(found.as_ref().err());
        let partitions = found.ok().map(|(_, place)| place.partition_count().unsigned_abs());
        let (request_id, has_failed) = (ask.request_id, error.is_some());
        PartitionCount { partitions, request_id, has_failed, error, message }.into()
    }

    pub(crate) async fn look_up(&self, ask: Lookup) -> Reply {
        let found = self.leader_url(&ask).await;
        let (error, message) = self.error_fields(found.as_ref().err());
        let outcome = if found.is_ok() { CONNECT } else { FAILED };
        // The C++ client wants the plain one even under TLS.
        let (url, request_id) = (found.ok(), ask.request_id);
        let tls_url = url.clone().filter(|_| self.server.has_tls);
        Whereabouts { url, tls_url, outcome, request_id, is_authoritative: true, error, message }
            .into()
    }

    pub(crate) fn list_topics(&self, Topics { request_id, namespace, mode }: Topics) -> Reply {
        let list = || {
            let session = self.session_in(&Namespace::parse(&namespace).map_err(invalid)?)?;
            let domain = [Domain::Persistent, Domain::NonPersistent].get(mode as usize).copied();
            let topics = self.engine().visible_topics(&session).into_iter().filter(|topic| {
                domain.is_none_or(|wanted| wanted == Domain::of(topic)) && !topic.name.is_internal()
            });
            Ok(topics.flat_map(|topic| partition_names(&topic)).collect())
        };
        match list() {
            Ok(topics) => TopicList { request_id, topics }.into(),
            Err(refusal) => self.failure(request_id, &refusal).into(),
        }
    }

    /// Finds a topic for whoever has this right on it, and creates it on first use if it `may_create`.
    pub(crate) async fn place(
        &self,
        text: &str,
        operation: Operation,
        may_create: bool,
    ) -> Result<(Arc<Session>, Place), Refusal> {
        let engine = self.engine();
        if !engine.quorum().is_in_touch() {
            return Err(Refusal::OutOfTouch);
        }
        let (domain, name) = parse(text)?;
        let find = || Place::find(&engine.image(), name.namespace(), name.as_str());
        // Another broker may have made it a moment ago.
        let is_sure = find().is_some() || engine.catch_up_briefly().await;
        let (session, mut found) = (self.session_in(name.namespace())?, find());
        let guarded = Place::guarded_name(found.as_ref(), name.as_str());
        engine.authorize(&session, operation, Resource::Topic(guarded))?;
        let is_new = found.is_none() && guarded == name.as_str() && !name.is_internal();
        if is_new && may_create && engine.settings().auto_create_topics {
            engine.authorize_creation(&session, name.as_str())?;
            let overrides = domain.overrides();
            match engine.create_on_first_use(&session, vec![name.clone()], &overrides).await.pop() {
                Some(Err(SubmitError::Refused(klamm_metadata::Refusal::TopicExists(_)))) => {
                    engine.catch_up_briefly().await;
                }
                outcome => outcome.unwrap_or(Ok(()))?,
            }
            found = Some(find().ok_or(Refusal::NoLeader)?);
        }
        let place = found.ok_or(if is_sure { Refusal::NoTopic } else { Refusal::NoLeader })?;
        match Domain::of(&place.topic) == domain {
            true => Ok((session, place)),
            false => Err(invalid(format!("That topic is {}.", full_name(&place.topic)))),
        }
    }

    async fn leader_url(&self, ask: &Lookup) -> Result<String, Refusal> {
        if !ask.listener_name.is_empty() {
            return Err(Refusal::NotServed("listener names"));
        }
        let leader = match self.place(&ask.topic, Operation::Describe, false).await {
            Ok((_, place)) => {
                place.topic.partition(place.partition().index).and_then(|it| it.leader)
            }
            // Its producer or consumer may create it here.
            Err(Refusal::NoTopic) => Some(self.engine().settings().node_id),
            Err(other) => return Err(other),
        };
        let image = self.engine().image();
        let endpoint = leader.and_then(|id| image.broker(id)?.endpoint(PULSAR_LISTENER));
        Ok(url(endpoint.ok_or(Refusal::NoLeader)?, self.server.has_tls))
    }
}

/// Clients send whole names, and their short forms are taken too.
fn parse(text: &str) -> Result<(Domain, TopicName), Refusal> {
    if text == TRANSACTION_TOPIC {
        return Err(Refusal::NotServed("Pulsar's transactions"));
    }
    let (domain, path) = text.split_once("://").unwrap_or((Domain::Persistent.name(), text));
    let domain = Domain::parse(domain).ok_or(Refusal::NotServed("this domain of topics"))?;
    let (namespace, name) = match path.rsplit_once('/') {
        Some((namespace, name)) => (Namespace::parse(namespace).map_err(invalid)?, name),
        None => (Namespace::public_default(), path),
    };
    Ok((domain, TopicName::new(&namespace, name).map_err(invalid)?))
}

fn invalid(why: impl ToString) -> Refusal {
    Refusal::Invalid(why.to_string())
}
