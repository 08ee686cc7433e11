//! A record as the commands print it in JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use klamm_protocol::batch::Record;
use serde::Serialize;
use serde_json::value::RawValue;

#[derive(Serialize)]
pub(crate) struct JsonRecord<'a> {
    offset: i64,
    timestamp: i64,
    key: Option<JsonBytes<'a>>,
    value: Option<JsonBytes<'a>>,
    headers: Vec<(JsonBytes<'a>, Option<JsonBytes<'a>>)>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum JsonBytes<'a> {
    Text(&'a str),
    Binary { base64: String },
    Decoded { json: Box<RawValue> },
}

impl<'a> JsonBytes<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let binary = |_| Self::Binary { base64: BASE64_STANDARD.encode(bytes) };
        str::from_utf8(bytes).map_or_else(binary, Self::Text)
    }
}

impl<'a> JsonRecord<'a> {
    pub(crate) fn new(record: &Record<'a>) -> Self {
        let header =
            |(name, value): (_, Option<_>)| (JsonBytes::new(name), value.map(JsonBytes::new));
        Self {
            offset: record.offset.get(),
            timestamp: record.timestamp,
            key: record.key.map(JsonBytes::new),
            value: record.value.map(JsonBytes::new),
            headers: record.headers().map(header).collect(),
        }
    }

    /// Puts what a schema has made of the value in its place.
    pub(crate) fn with_decoded(self, json: Option<String>) -> serde_json::Result<Self> {
        let decoded = json.map(RawValue::from_string).transpose()?;
        Ok(Self { value: decoded.map(|json| JsonBytes::Decoded { json }).or(self.value), ..self })
    }
}
