//! JSON text as all three formats read and print it.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::Value;

use crate::errors::{Fault, Invalid};

/// Field names and defaults take no room in a payload, so a small one can print without end.
const PRINTED_BYTES: usize = 16 << 20;
const PRINTED_BYTES_PER_BYTE: usize = 64;

pub(crate) fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// serde_json refuses more than 127 levels, which bounds every walk of the result.
pub(crate) fn parse_schema(text: &str) -> Result<Value, Invalid> {
    serde_json::from_str(without_mark(text))
        .map_err(|error| Invalid::new(format!("it cannot be read as JSON: {error}")))
}

/// Valid JSON without its whitespace. Keys keep their order, and numbers their spelling.
pub(crate) fn compact(json: &str) -> String {
    let (mut quoted, mut escaped) = (false, false);
    let mut compact = without_mark(json).to_owned();
    compact.retain(|letter| {
        quoted ^= letter == '"' && !escaped;
        escaped = letter == '\\' && !escaped;
        quoted || !letter.is_ascii_whitespace()
    });
    compact
}

/// How many values and bytes of text there are in a value.
pub(crate) fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(members) => members.iter().map(|(key, it)| key.len() + weight(it)).sum(),
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    }
}

pub(crate) fn integer(value: &Value, range: RangeInclusive<i64>) -> Result<i64, Fault> {
    value.as_i64().filter(|number| range.contains(number)).ok_or_else(|| {
        Fault::expected(&format!("an integer from {} to {}", range.start(), range.end()), value)
    })
}

pub(crate) fn double(value: &Value) -> Result<f64, Fault> {
    match value.as_str() {
        Some("NaN") => Ok(f64::NAN),
        Some("Infinity") => Ok(f64::INFINITY),
        Some("-Infinity") => Ok(f64::NEG_INFINITY),
        _ => value.as_f64().ok_or_else(|| Fault::expected("a number", value)),
    }
}

pub(crate) fn float(value: &Value) -> Result<f32, Fault> {
    let wide = double(value)?;
    if wide.is_finite() && (wide as f32).is_infinite() {
        return Err(Fault::expected("within a float's range", value));
    }
    Ok(wide as f32)
}

pub(crate) fn boolean(value: &Value) -> Result<bool, Fault> {
    value.as_bool().ok_or_else(|| Fault::expected("true or false", value))
}

pub(crate) fn string(value: &Value) -> Result<&str, Fault> {
    value.as_str().ok_or_else(|| Fault::expected("a string", value))
}

pub(crate) fn bytes(value: &Value) -> Result<Vec<u8>, Fault> {
    BASE64_STANDARD.decode(string(value)?).map_err(|_| Fault::new("must be bytes in base64"))
}

/// A line of JSON being printed, which may grow only in proportion to its payload.
pub(crate) struct Line {
    text: Vec<u8>,
    limit: usize,
}

impl Line {
    pub(crate) fn for_payload(body: &[u8]) -> Self {
        Self { text: Vec::new(), limit: PRINTED_BYTES + body.len() * PRINTED_BYTES_PER_BYTE }
    }

    pub(crate) fn unlimited() -> Self {
        Self { text: Vec::new(), limit: usize::MAX }
    }

    pub(crate) fn mark(&mut self, mark: u8) {
        self.text.push(mark);
    }

    /// Starts an array's next item.
    pub(crate) fn item(&mut self) -> Result<(), Fault> {
        if self.text.len() > self.limit {
            return Err(Fault::new(format!("makes the JSON longer than {} bytes", self.limit)));
        }
        if !matches!(self.text.last(), Some(b'[' | b'{')) {
            self.mark(b',');
        }
        Ok(())
    }

    /// Starts an object's next member.
    pub(crate) fn key(&mut self, name: &str) -> Result<(), Fault> {
        self.item()?;
        self.value(name);
        self.mark(b':');
        Ok(())
    }

    pub(crate) fn value(&mut self, plain: impl Serialize) {
        serde_json::to_writer(&mut self.text, &plain).expect("a plain value has a JSON form");
    }

    /// JSON has no numbers for the three that are not finite, so they are strings.
    pub(crate) fn real(&mut self, number: impl Serialize + Copy + Into<f64>) {
        match number.into() {
            f64::INFINITY => self.value("Infinity"),
            f64::NEG_INFINITY => self.value("-Infinity"),
            wide if wide.is_nan() => self.value("NaN"),
            _ => self.value(number),
        }
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        self.value(BASE64_STANDARD.encode(bytes));
    }

    pub(crate) fn finish(self) -> String {
        String::from_utf8(self.text).expect("JSON is UTF-8")
    }
}
