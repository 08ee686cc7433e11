//! The keywords of a subschema that lead to no other, and what it costs to decide them.

use std::collections::HashSet;

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::{Map, Number, Value};

use super::pattern;
use crate::errors::{Fault, Invalid};
use crate::text::weight;

pub(super) const BYTES_PER_STEP: usize = 16;
/// For a compiled pattern, and again for the states that it caches while it matches.
const MAX_AUTOMATON_BYTES: usize = 1 << 20;
/// Arrays and objects in one list such as `enum`. The check of its items for repeats is quadratic.
const MAX_LISTED_CONTAINERS: usize = 256;

pub(super) struct Assertions {
    pub(super) keywords: Map<String, Value>,
    validator: Validator,
    /// Decided here: jsonschema hashes `[[], []]` and `[[[]]]` alike, which makes its time quadratic.
    has_unique_items: bool,
    pub(super) weight: usize,
    /// The size of what is searched one by one, whatever the value. Strings are found by hash.
    listed_weight: usize,
    /// Whether a keyword looks into the values within an array or an object.
    are_deep: bool,
    pattern_width: usize,
}

impl Assertions {
    pub(super) const KEYWORDS: [&str; 18] = [
        "type",
        "enum",
        "const",
        "multipleOf",
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "minLength",
        "maxLength",
        "pattern",
        "minItems",
        "maxItems",
        "uniqueItems",
        "minProperties",
        "maxProperties",
        "required",
        "dependentRequired",
    ];

    pub(super) fn compile(keywords: Map<String, Value>, draft: Draft) -> Result<Self, Invalid> {
        let pattern = keywords.get("pattern").and_then(Value::as_str).unwrap_or_default();
        let pattern_width = pattern::width(pattern)?;
        check_lists(&keywords)?;
        let mut delegated = keywords.clone();
        let has_unique_items = keywords.get("uniqueItems") == Some(&Value::Bool(true));
        if has_unique_items {
            delegated.remove("uniqueItems");
        }
        let schema = Value::Object(delegated);
        let engine = PatternOptions::regex()
            .size_limit(MAX_AUTOMATON_BYTES)
            .dfa_size_limit(MAX_AUTOMATON_BYTES);
        let options = jsonschema::options().offline().with_draft(draft);
        let validator = options.with_pattern_options(engine).build(&schema).map_err(|error| {
            match error.instance_path().as_str().trim_start_matches('/') {
                "pattern" | "" if !pattern.is_empty() => pattern::unusable(pattern),
                keyword => Invalid::new(format!("the keyword {keyword} is malformed: {error}")),
            }
        })?;
        let is_hashed =
            |list: &Value| list.as_array().is_some_and(|it| it.iter().all(Value::is_string));
        Ok(Self {
            validator,
            has_unique_items,
            weight: weight(&schema),
            listed_weight: keywords.get("enum").filter(|list| !is_hashed(list)).map_or(0, weight),
            are_deep: ["enum", "const", "uniqueItems"].iter().any(|it| keywords.contains_key(*it)),
            pattern_width,
            keywords,
        })
    }

    pub(super) fn hold_for(&self, value: &Value) -> bool {
        self.validator.is_valid(value) && !self.finds_repeat(value)
    }

    pub(super) fn check(&self, value: &Value) -> Result<(), Fault> {
        self.validator.validate(value).map_err(|error| match error.kind() {
            ValidationErrorKind::Required { property: Value::String(name) } => Fault::missing(name),
            ValidationErrorKind::Constant { expected_value } => {
                Fault::new(format!("must be {expected_value}"))
            }
            _ => Fault::new(error.masked_with("").to_string().trim_start()),
        })?;
        if self.finds_repeat(value) { Err(Fault::new("has two equal items")) } else { Ok(()) }
    }

    fn finds_repeat(&self, value: &Value) -> bool {
        value.as_array().filter(|_| self.has_unique_items).is_some_and(|items| {
            items.iter().map(with_plain_integers).collect::<HashSet<_>>().len() < items.len()
        })
    }

    pub(super) fn steps_for(&self, value: &Value) -> usize {
        match value {
            Value::String(text) => self.steps_for_text(text),
            Value::Array(_) | Value::Object(_) => {
                self.weight / BYTES_PER_STEP + if self.are_deep { weight(value) } else { 0 }
            }
            _ => self.listed_weight / BYTES_PER_STEP,
        }
    }

    pub(super) fn steps_for_text(&self, text: &str) -> usize {
        (self.listed_weight + text.len() * (1 + self.pattern_width)) / BYTES_PER_STEP
    }
}

fn check_lists(keywords: &Map<String, Value>) -> Result<(), Invalid> {
    for (keyword, value) in keywords.iter().filter(|(keyword, _)| *keyword != "const") {
        let lists = value.as_object().into_iter().flat_map(Map::values).chain([value]);
        let items = lists.filter_map(Value::as_array).flatten();
        if items.filter(|it| it.is_array() || it.is_object()).count() > MAX_LISTED_CONTAINERS {
            return Err(Invalid::new(format!(
                "{keyword} lists more than {MAX_LISTED_CONTAINERS} arrays and objects"
            )));
        }
    }
    Ok(())
}

/// To JSON Schema, 1.0 is 1.
fn with_plain_integers(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(with_plain_integers).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, it)| (key, with_plain_integers(it))).collect()
        }
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|it| it.fract() == 0.0);
            whole
                .and_then(|it| Number::from_i128(it as i128))
                .map_or_else(|| value.clone(), Value::Number)
        }
        _ => value.clone(),
    }
}
