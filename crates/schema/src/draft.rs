//! Schemas as Confluent's API spells them, in requests and in replies.

use std::sync::Arc;

use klamm_metadata::{Annex, SchemaFormat, SchemaId, SchemaReference, StoredSchema};
use serde::de::value::{Error, StrDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::Found;

type Object = Map<String, Value>;

/// A schema that a client brings.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Draft {
    #[serde(default)]
    pub schema: Arc<str>,
    #[serde(default, deserialize_with = "format", skip_serializing_if = "Option::is_none")]
    pub schema_type: Option<SchemaFormat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub references: Option<Vec<SchemaReference>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Object>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule_set: Option<Object>,
    /// Clients that choose none send 0 or -1, here and for the version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guid: Option<String>,
}

/// A version of a subject.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Listed {
    pub subject: Arc<str>,
    #[serde(flatten)]
    pub draft: Draft,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

/// Reads a level, a mode or a format in any letter case.
pub fn parse_name<T: DeserializeOwned>(name: &str) -> Result<T, String> {
    let name = name[..name.floor_char_boundary(100)].trim().to_uppercase().replace('-', "_");
    T::deserialize(StrDeserializer::<Error>::new(&name))
        .map_err(|error| error.to_string().replace("variant", "name").replace('`', ""))
}

fn format<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SchemaFormat>, D::Error> {
    let name = Option::<String>::deserialize(from)?.filter(|name| !name.is_empty());
    name.map(|name| parse_name(&name).map_err(D::Error::custom)).transpose()
}

impl Draft {
    pub fn of(id: SchemaId, stored: &StoredSchema) -> Self {
        let json = |text: &Option<Arc<str>>| serde_json::from_str(text.as_deref()?).ok();
        Self {
            schema: stored.text.clone(),
            schema_type: Some(stored.format),
            references: Some(stored.references.clone()).filter(|all| !all.is_empty()),
            metadata: json(&stored.annex.metadata),
            rule_set: json(&stored.annex.rule_set),
            id: Some(id.0),
            version: None,
            guid: Some(Uuid::from_bytes(stored.guid).to_string()),
        }
    }

    pub(crate) fn chosen_id(&self) -> Option<SchemaId> {
        self.id.filter(|&id| id > 0).map(SchemaId)
    }

    pub(crate) fn chosen_version(&self) -> Option<i32> {
        self.version.filter(|&number| number > 0)
    }

    /// What the draft leaves out is taken from `rest`.
    pub(crate) fn annex(&self, rest: &Annex) -> Annex {
        let text = |given: &Option<Object>, rest: &Option<Arc<str>>| match given.clone().map(tidy) {
            Some(object) => (!object.is_empty()).then(|| Value::from(object).to_string().into()),
            None => rest.clone(),
        };
        Annex {
            metadata: text(&self.metadata, &rest.metadata),
            rule_set: text(&self.rule_set, &rest.rule_set),
        }
    }
}

/// Clients send back what they were given in a spelling of their own.
fn tidy(object: Object) -> Object {
    let as_text = |it: Value| if it.is_string() { it } else { it.to_string().into() };
    let member = |(key, value): (String, Value)| {
        let value = match value {
            Value::Object(all) if key == "properties" || key == "params" => {
                all.into_iter().map(|(key, it)| (key, as_text(it))).collect()
            }
            Value::Object(inner) => tidy(inner).into(),
            Value::Array(items) => (items.into_iter())
                .map(|it| if let Value::Object(inner) = it { tidy(inner).into() } else { it })
                .collect(),
            plain => plain,
        };
        let is_empty = value.as_object().is_some_and(Map::is_empty)
            || value.as_array().is_some_and(Vec::is_empty);
        (!is_empty && !value.is_null() && value != false).then_some((key, value))
    };
    object.into_iter().filter_map(member).collect()
}

impl From<Found> for Listed {
    fn from(Found { subject, number, version, schema }: Found) -> Self {
        let draft = Draft { version: Some(number), ..Draft::of(version.id, &schema) };
        Self { subject, draft, deleted: version.is_deleted }
    }
}
