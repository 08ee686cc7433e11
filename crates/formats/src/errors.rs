//! Refusals. Each is one short line, whatever the schema or the payload that it quotes.

use std::fmt::{self, Display};

use serde_json::Value;

use crate::MAX_SCHEMA_BYTES;

const MAX_PATH_BYTES: usize = 200;
const MAX_PROBLEM_BYTES: usize = 400;

/// Why a schema is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    pub(crate) fn new(reason: impl Display) -> Self {
        Self(abridge(&reason.to_string(), MAX_PROBLEM_BYTES))
    }

    pub(crate) fn too_long() -> Self {
        Self::new(format!("a schema may be at most {MAX_SCHEMA_BYTES} bytes long"))
    }

    pub(crate) fn in_import(self, name: &str) -> Self {
        Self::new(format!("in the reference {name}: {self}"))
    }
}

/// Why a value does not fit a schema.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// A path such as `address.lines[2]`. Empty for the whole value.
    pub field: String,
    pub problem: String,
}

impl Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => write!(out, "the value {}", self.problem),
            field => write!(out, "the field {field} {}", self.problem),
        }
    }
}

impl std::error::Error for Misfit {}

/// A misfit on its way out of a walk. It gathers its path as it goes, so what fits pays for none.
#[derive(Clone, Debug)]
pub(crate) struct Fault(Box<Misfit>);

impl Fault {
    #[cold]
    pub(crate) fn new(problem: impl Display) -> Self {
        let problem = abridge(&problem.to_string(), MAX_PROBLEM_BYTES);
        Self(Box::new(Misfit { field: String::new(), problem }))
    }

    #[cold]
    pub(crate) fn expected(wanted: &str, found: &Value) -> Self {
        let found = match found {
            Value::String(_) => "a string".to_owned(),
            Value::Array(_) => "an array".to_owned(),
            Value::Object(_) => "an object".to_owned(),
            Value::Null | Value::Bool(_) | Value::Number(_) => found.to_string(),
        };
        Self::new(format!("must be {wanted}, not {found}"))
    }

    #[cold]
    pub(crate) fn too_deep(limit: usize) -> Self {
        Self::new(format!("is nested more than {limit} levels deep"))
    }

    pub(crate) fn missing(name: &str) -> Self {
        Self::new("is missing").in_field(name)
    }

    pub(crate) fn unknown(name: &str) -> Self {
        Self::new("is not in the schema").in_field(name)
    }

    pub(crate) fn too_many_values(given: usize, fields: usize) -> Self {
        Self::new(format!("has {given} items, but the schema's fields number {fields}"))
    }

    #[cold]
    pub(crate) fn in_field(mut self, name: &str) -> Self {
        let rest = &self.0.field;
        let dot = if rest.is_empty() || rest.starts_with('[') { "" } else { "." };
        let name = abridge(name, MAX_PATH_BYTES);
        self.0.field = abridge(&format!("{name}{dot}{rest}"), MAX_PATH_BYTES);
        self
    }

    #[cold]
    pub(crate) fn in_item(self, index: impl Display) -> Self {
        self.in_field(&format!("[{index}]"))
    }

    pub(crate) fn into_objection(self) -> String {
        match self.0.field.as_str() {
            "" => format!("the schema {}", self.0.problem),
            field => format!("{field} {}", self.0.problem),
        }
    }
}

impl From<Fault> for Misfit {
    fn from(fault: Fault) -> Self {
        *fault.0
    }
}

/// Leaves out the middle, since both ends of a path say more than it does.
fn abridge(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.replace(char::is_control, " ");
    }
    let kept = limit / 2 - 2;
    let head = &text[..text.floor_char_boundary(kept)];
    let tail = &text[text.ceil_char_boundary(text.len() - kept)..];
    format!("{head}…{tail}").replace(char::is_control, " ")
}
