//! A topic's schemas, as `produce` and `consume` get them from a broker. Only Klamm has any to give.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use klamm_client::{ClientError, Cluster};
use klamm_metadata::SchemaId;
use klamm_protocol::batch::Record;
use klamm_protocol::messages::MetadataRequest;
use klamm_protocol::messages::metadata_request::MetadataRequestTopic;
use klamm_protocol::{ErrorCode, StrBytes, schema_tag};
use klamm_schema::{Envelope, Schema, SchemaKey, Serving};

use crate::output::warn;

const MAX_REMEMBERED: usize = 1_000;
/// Values of a topic with no schema may look as if each named another.
const PAUSE_WITHOUT_SUBJECT: Duration = Duration::from_secs(1);

/// With no key, the latest. `None` from a broker that does not know the question.
async fn ask(
    cluster: &Cluster,
    topic: &str,
    key: Option<SchemaKey>,
) -> Result<Option<Serving>, ClientError> {
    let name = Some(StrBytes::from(topic.to_owned()).into());
    let request = MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(name)]))
        .with_allow_auto_topic_creation(false)
        .with_unknown_tagged_fields(schema_tag::write(&key));
    let ask = async || {
        let connection = cluster.any().await?;
        if connection.version::<MetadataRequest>()? < schema_tag::FIRST_VERSION {
            return Ok(None);
        }
        match schema_tag::read(&connection.call(&request).await?.unknown_tagged_fields) {
            Some(Serving::InDoubt) => {
                Err(ClientError::refused("the registry", ErrorCode::RequestTimedOut))
            }
            answer => Ok(answer),
        }
    };
    cluster.retry(ask).await
}

/// Turns JSON into values of a topic's latest schema.
pub(crate) struct Encoder(SchemaId, Arc<Schema>);

impl Encoder {
    pub(crate) async fn of(cluster: &Cluster, topic: &str) -> anyhow::Result<Option<Self>> {
        let Some(Serving::Found(served)) = ask(cluster, topic, None).await? else {
            return Ok(None);
        };
        Ok(Some(Self(served.id, served.compile()?)))
    }

    pub(crate) fn encode(&self, json: &[u8]) -> anyhow::Result<Vec<u8>> {
        let value = serde_json::from_slice(json)
            .context("the topic has a schema, so a value must be JSON (or see --raw)")?;
        let body =
            self.1.encode(&value).with_context(|| format!("it does not fit schema {}", self.0))?;
        Ok(Envelope::seal(self.0, &body))
    }
}

/// Turns values into JSON, as far as they name one of their topic's schemas.
pub(crate) struct Decoder<'a> {
    cluster: &'a Cluster,
    topic: &'a str,
    known: HashMap<SchemaKey, Option<Arc<Schema>>>,
    /// `None` is never.
    next_question: Option<Instant>,
}

impl<'a> Decoder<'a> {
    pub(crate) fn new(cluster: &'a Cluster, topic: &'a str) -> Self {
        Self { cluster, topic, known: HashMap::new(), next_question: Some(Instant::now()) }
    }

    /// Blocks while it asks for a schema that it has not met.
    pub(crate) fn decode(&mut self, record: &Record<'_>) -> anyhow::Result<Option<String>> {
        let Some(Envelope { key, body }) = Envelope::of(record) else { return Ok(None) };
        if !self.known.contains_key(&key)
            && self.next_question.is_some_and(|at| at <= Instant::now())
        {
            let runtime = tokio::runtime::Handle::current();
            tokio::task::block_in_place(|| runtime.block_on(self.learn(key)))?;
        }
        let Some(Some(schema)) = self.known.get(&key) else { return Ok(None) };
        let complain = |why: &_| {
            warn(format_args!(
                "the value at offset {} does not fit schema {key}: {why}",
                record.offset
            ));
        };
        Ok(schema.decode(&body).inspect_err(complain).ok())
    }

    async fn learn(&mut self, key: SchemaKey) -> Result<(), ClientError> {
        if self.known.len() >= MAX_REMEMBERED {
            self.known.clear();
        }
        match ask(self.cluster, self.topic, Some(key)).await? {
            Some(Serving::Found(served)) => {
                let complain = |why: &_| warn(format_args!("cannot use schema {key}. {why}"));
                self.known.insert(key, served.compile().inspect_err(complain).ok());
            }
            Some(Serving::NotFound) => drop(self.known.insert(key, None)),
            Some(_) => self.next_question = Some(Instant::now() + PAUSE_WITHOUT_SUBJECT),
            None => self.next_question = None,
        }
        Ok(())
    }
}
