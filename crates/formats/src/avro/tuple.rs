//! A record's schema from a list of fields, as Storm's components declare their tuples.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::parser::{check_name, is_primitive};
use crate::errors::{Invalid, Misfit};
use crate::{Bundle, Format, Schema, text};

const TYPES: &str = "int, long, short, byte, float, double, boolean, string or bytes";

/// An Avro record for the topic `name`. Each field is `name:type` or `name:type=default`.
pub fn declare_tuple(name: &str, fields: &[String]) -> Result<String, Invalid> {
    if fields.is_empty() {
        return Err(Invalid::new("a tuple needs at least one field, such as word:string"));
    }
    let mut names = HashSet::new();
    let fields = fields.iter().map(|field| declare_field(field, &mut names));
    let fields = fields.collect::<Result<Vec<_>, _>>()?.join(",");
    let name = record_name(name);
    Ok(format!(r#"{{"type":"record","name":"{name}","fields":[{fields}]}}"#))
}

fn declare_field<'a>(field: &'a str, names: &mut HashSet<&'a str>) -> Result<String, Invalid> {
    let (head, default) = field.split_once('=').map_or((field, None), |(it, to)| (it, Some(to)));
    let Some((name, kind)) = head.split_once(':') else {
        return Err(Invalid::new(format!("the field {field:?} needs a type, as in word:string")));
    };
    let (name, kind) = (name.trim(), kind.trim().to_lowercase());
    check_name(name)?;
    if !names.insert(name) {
        return Err(Invalid::new(format!("two fields are named {name}")));
    }
    let of = match kind.as_str() {
        "short" => r#"{"type":"int","connect.type":"int16"}"#.to_owned(),
        "byte" => r#"{"type":"int","connect.type":"int8"}"#.to_owned(),
        kind if kind != "null" && is_primitive(kind) => format!("\"{kind}\""),
        _ => {
            return Err(Invalid::new(format!(
                "the field {name} has the unknown type {kind:?}: use {TYPES}"
            )));
        }
    };
    let Some(default) = default else {
        return Ok(format!(r#"{{"name":"{name}","type":{of}}}"#));
    };
    let schema = Schema::compile(&Bundle {
        format: Format::Avro,
        text: of.as_str().into(),
        imports: vec![],
    })?;
    let default = default_value(&schema, &kind, default)
        .map_err(|misfit| Invalid::new(format!("the default of {name} {}", misfit.problem)))?;
    Ok(format!(r#"{{"name":"{name}","type":{of},"default":{default}}}"#))
}

fn default_value(schema: &Schema, kind: &str, typed: &str) -> Result<Value, Misfit> {
    let as_text = json!(typed);
    match kind {
        "string" => Ok(as_text),
        "bytes" => {
            Ok(json!(text::bytes(&as_text)?.into_iter().map(char::from).collect::<String>()))
        }
        _ => {
            let value = serde_json::from_str(&typed.to_lowercase()).unwrap_or(as_text);
            schema.encode(&value).map(|_| value)
        }
    }
}

fn record_name(topic: &str) -> String {
    let name = topic.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    if check_name(&name).is_err() || is_primitive(&name) { format!("_{name}") } else { name }
}
