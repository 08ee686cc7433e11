//! How a record names its schema, and how a command that speaks only Kafka's protocol gets that schema.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use klamm_formats::{Bundle, Import, Schema};
use klamm_metadata::{Digest, SchemaFormat, SchemaId};
use klamm_protocol::batch::Record;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::catalog::format_of;
use crate::compiler::compile;
use crate::{Budget, Catalog, Fault, Found, Pick};

/// Where Confluent's serializers can put what they otherwise put before the value.
const HEADER: &[u8] = b"__value_schema_id";
const BEFORE_ID: u8 = 0;
const BEFORE_GUID: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SchemaKey {
    Id(SchemaId),
    Guid(Digest),
}

impl fmt::Display for SchemaKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Guid(guid) => Uuid::from_bytes(*guid).fmt(f),
        }
    }
}

pub struct Envelope<'a> {
    pub key: SchemaKey,
    /// What follows the key.
    pub body: Cow<'a, [u8]>,
}

impl<'a> Envelope<'a> {
    /// `None` if the record has no value, or names no schema.
    pub fn of(record: &Record<'a>) -> Option<Self> {
        let value = record.value?;
        let header = record.headers().filter(|(name, _)| *name == HEADER).last();
        let Some((_, Some(header))) = header else {
            return split(value).map(|(key, body)| Self { key, body: body.into() });
        };
        // Protobuf's message indexes go with the key.
        let (key, indexes) = split(header)?;
        let body = if indexes.is_empty() { value.into() } else { [indexes, value].concat().into() };
        Some(Self { key, body })
    }

    pub fn seal(id: SchemaId, body: &[u8]) -> Vec<u8> {
        [&[BEFORE_ID][..], &id.0.to_be_bytes(), body].concat()
    }
}

fn split(bytes: &[u8]) -> Option<(SchemaKey, &[u8])> {
    match bytes.split_first()? {
        (&BEFORE_ID, rest) => (rest.split_first_chunk())
            .map(|(id, body)| (SchemaKey::Id(SchemaId(i32::from_be_bytes(*id))), body)),
        (&BEFORE_GUID, rest) => {
            rest.split_first_chunk().map(|(it, body)| (SchemaKey::Guid(*it), body))
        }
        _ => None,
    }
}

/// A broker's answer to the question for a topic's schema.
#[derive(Debug, Serialize, Deserialize)]
pub enum Serving {
    Found(Served),
    NotFound,
    NoSubject,
    /// The question is to be asked again.
    InDoubt,
}

/// A schema with all that it refers to.
#[derive(Debug, Serialize, Deserialize)]
pub struct Served {
    pub id: SchemaId,
    format: SchemaFormat,
    text: Arc<str>,
    imports: Vec<(Arc<str>, Arc<str>)>,
}

impl Served {
    pub fn compile(self) -> Result<Arc<Schema>, Fault> {
        let imports = self.imports.into_iter().map(|(name, text)| Import { name, text }).collect();
        compile(&Bundle { format: format_of(self.format), text: self.text, imports })
    }
}

impl Catalog {
    pub(crate) fn named(&self, subject: &str, key: SchemaKey, with_deleted: bool) -> Option<Found> {
        let find = |id| self.use_in(subject, id, with_deleted);
        match key {
            SchemaKey::Id(id) => find(id),
            SchemaKey::Guid(guid) => {
                self.registry.ids_of(guid).filter_map(find).find(|it| it.schema.guid == guid)
            }
        }
    }

    /// The value as JSON, or why it cannot be. `None` unless it names one of the subject's schemas.
    pub fn decode(
        &self,
        subject: &str,
        Envelope { key, body }: &Envelope<'_>,
        budget: &mut Budget,
    ) -> Option<(SchemaId, Result<String, String>)> {
        let Found { version, schema, .. } = self.named(subject, *key, true)?;
        let schema = self.compiled_within(&schema, budget).map_err(|why| why.to_string());
        Some((version.id, schema.and_then(|it| it.decode(body).map_err(|why| why.to_string()))))
    }

    /// One of a subject's schemas, or with no key its latest.
    pub fn serve(&self, subject: &str, key: Option<SchemaKey>) -> Result<Served, Fault> {
        let latest = self.version(subject, Pick::Latest, key.is_some())?;
        let found = key.map_or(Some(latest), |key| self.named(subject, key, true));
        let Found { version, schema, .. } = found.ok_or(Fault::UnknownSchema)?;
        let bundle = self.bundle(schema.format, &schema.text, &schema.references)?;
        let imports = bundle.imports.into_iter().map(|it| (it.name, it.text)).collect();
        Ok(Served { id: version.id, format: schema.format, text: bundle.text, imports })
    }
}
