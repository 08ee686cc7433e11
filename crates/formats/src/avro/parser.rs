//! From a schema's JSON to its table of types and its normal form, in one pass.
//!
//! The apache-avro crate cannot do this for us: it drops the properties of primitive types, which
//! hold `connect.type`, and it expands defaults without a limit while it parses.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use super::{Avro, Enum, Field, Name, Record, Type, TypeId, split_name};
use crate::errors::Invalid;
use crate::text::{compact, parse_schema};
use crate::{Bundle, Spellings};

/// All full names together: a long namespace is written once, and repeated in each name.
const MAX_NAME_BYTES: usize = 16 << 20;

type Object = Map<String, Value>;

pub(crate) fn compile(bundle: &Bundle) -> Result<(Avro, Spellings), Invalid> {
    let mut parser = Parser::default();
    for import in &bundle.imports {
        parse_schema(&import.text)
            .and_then(|mut json| parser.parse(&mut json, ""))
            .map_err(|error| error.in_import(&import.name))?;
    }
    let mut json = parse_schema(&bundle.text)?;
    let root = parser.parse(&mut json, "")?;
    json.sort_all_objects();
    let spellings = Spellings { text: compact(&bundle.text), normal_form: json.to_string() };
    Ok((Avro { types: parser.types, root }, spellings))
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    named: HashMap<String, TypeId>,
    name_bytes: usize,
}

impl Parser {
    /// Leaves `json` in its normal form.
    fn parse(&mut self, json: &mut Value, namespace: &str) -> Result<TypeId, Invalid> {
        match json {
            Value::String(name) => self.mention(name, namespace),
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) => {
                let id = self.object(object, namespace)?;
                if object.len() == 1 {
                    *json = object["type"].take();
                }
                Ok(id)
            }
            _ => Err(Invalid::new(format!("{json} is not a type"))),
        }
    }

    fn add(&mut self, new: Type) -> TypeId {
        self.types.push(new);
        self.types.len() - 1
    }

    fn mention(&mut self, name: &mut String, namespace: &str) -> Result<TypeId, Invalid> {
        if let Some(primitive) = primitive(name) {
            return Ok(self.add(primitive));
        }
        let full = self.qualify(name, namespace)?;
        let found = self.named.get_key_value(&full).or_else(|| self.named.get_key_value(name));
        let (full, id) =
            found.ok_or_else(|| Invalid::new(format!("the type {full} is not defined")))?;
        name.clone_from(full);
        Ok(*id)
    }

    fn union(&mut self, json: &mut [Value], namespace: &str) -> Result<TypeId, Invalid> {
        let mut branches = Vec::new();
        let mut labels = HashSet::new();
        for branch in json {
            let id = self.parse(branch, namespace)?;
            let branch = &self.types[id];
            if matches!(branch, Type::Union(_)) {
                return Err(Invalid::new("a union holds another union"));
            }
            if !labels.insert((branch.kind(), branch.label().to_owned())) {
                return Err(Invalid::new(format!("a union holds {} twice", branch.label())));
            }
            branches.push(id);
        }
        Ok(self.add(Type::Union(branches)))
    }

    fn object(&mut self, json: &mut Object, namespace: &str) -> Result<TypeId, Invalid> {
        let new = match text_of(json, "type", "a schema")? {
            "record" | "error" => return self.record(json, namespace),
            "enum" => self.enumeration(json, namespace)?,
            "fixed" => self.fixed(json, namespace)?,
            "array" => Type::Array(self.parse(part(json, "items", "an array")?, namespace)?),
            "map" => Type::Map(self.parse(part(json, "values", "a map")?, namespace)?),
            "int" => Type::Int(match json.get("connect.type").and_then(Value::as_str) {
                Some("int8") => i8::MIN.into()..=i8::MAX.into(),
                Some("int16") => i16::MIN.into()..=i16::MAX.into(),
                _ => i32::MIN.into()..=i32::MAX.into(),
            }),
            _ => return self.parse(&mut json["type"], namespace),
        };
        Ok(self.add(new))
    }

    fn record(&mut self, json: &mut Object, namespace: &str) -> Result<TypeId, Invalid> {
        let name = self.define(json, namespace)?;
        let id =
            self.add(Type::Record(Box::new(Record { name: name.clone(), ..Record::default() })));
        let mut record = Record { name, ..Record::default() };
        let full = &record.name.full;
        let Some(Value::Array(fields)) = json.get_mut("fields") else {
            return Err(Invalid::new(format!("the record {full} needs an array of \"fields\"")));
        };
        for (position, field) in fields.iter_mut().enumerate() {
            let field = self.field(field, full)?;
            if record.positions.insert(field.name.clone(), position).is_some() {
                return Err(Invalid::new(format!("{full} has two fields named {}", field.name)));
            }
            if !self.types[field.of].is_empty() {
                record.occupied.push((position, field.of));
            }
            record.fields.push(field);
        }
        record.is_empty = record.occupied.is_empty();
        self.types[id] = Type::Record(Box::new(record));
        Ok(id)
    }

    /// A default that does not fit its field is let in, as Confluent does: many schemas in use have
    /// one. It fills no field, and makes no change compatible.
    fn field(&mut self, json: &mut Value, record: &str) -> Result<Field, Invalid> {
        let Value::Object(json) = json else {
            return Err(Invalid::new(format!("each field of {record} must be an object")));
        };
        let name = text_of(json, "name", "a field")?.to_owned();
        check_name(&name)?;
        let Some(of) = json.get_mut("type") else {
            return Err(Invalid::new(format!("the field {name} needs a \"type\"")));
        };
        let of = self.parse(of, split_name(record).0)?;
        match json.get("order").map(|order| order.as_str().map(str::to_lowercase)) {
            Some(Some(order)) if order == "ascending" => drop(json.remove("order")),
            Some(Some(order)) if order == "descending" || order == "ignore" => {}
            Some(_) => return Err(Invalid::new(format!("the field {name} has no valid order"))),
            None => {}
        }
        let mut aliases = strings_of(json, "aliases")?;
        restate_aliases(json, &mut aliases);
        Ok(Field { name, aliases, of, default: json.get("default").cloned() })
    }

    fn enumeration(&mut self, json: &mut Object, namespace: &str) -> Result<Type, Invalid> {
        let name = self.define(json, namespace)?;
        part(json, "symbols", "an enum")?;
        let symbols = strings_of(json, "symbols")?;
        let mut positions = HashMap::new();
        for (position, symbol) in symbols.iter().enumerate() {
            check_name(symbol)?;
            if positions.insert(symbol.clone(), position).is_some() {
                return Err(Invalid::new(format!("{} has the symbol {symbol} twice", name.full)));
            }
        }
        let default = json.get("default").filter(|default| !default.is_null());
        if default.is_some_and(|it| !it.as_str().is_some_and(|it| positions.contains_key(it))) {
            return Err(Invalid::new(format!("the default of {} is not its symbol", name.full)));
        }
        Ok(Type::Enum(Box::new(Enum { name, symbols, positions, has_default: default.is_some() })))
    }

    fn fixed(&mut self, json: &mut Object, namespace: &str) -> Result<Type, Invalid> {
        let name = self.define(json, namespace)?;
        match json.get("size").and_then(Value::as_u64) {
            Some(size) => Ok(Type::Fixed(Box::new(name), size)),
            None => Err(Invalid::new(format!("{} needs a \"size\" in bytes", name.full))),
        }
    }

    /// Gives a name to the type that will be added next.
    fn define(&mut self, json: &mut Object, enclosing: &str) -> Result<Name, Invalid> {
        let namespace = json.get("namespace").and_then(Value::as_str).unwrap_or(enclosing);
        let full = self.qualify(text_of(json, "name", "a record, enum or fixed")?, namespace)?;
        // The namespace goes unchecked, as in Confluent: connectors make it of a server's name.
        let (namespace, short) = split_name(&full);
        check_name(short)?;
        if primitive(&full).is_some() {
            return Err(Invalid::new(format!("{full} is a primitive type's name")));
        }
        if self.named.insert(full.clone(), self.types.len()).is_some() {
            return Err(Invalid::new(format!("the type {full} is defined twice")));
        }
        let mut aliases = strings_of(json, "aliases")?;
        for alias in &mut aliases {
            *alias = self.qualify(alias, namespace)?;
        }
        restate_aliases(json, &mut aliases);
        json.remove("namespace");
        json["name"] = full.as_str().into();
        Ok(Name { full, aliases })
    }

    fn qualify(&mut self, name: &str, namespace: &str) -> Result<String, Invalid> {
        let full = if name.contains('.') || namespace.is_empty() {
            name.strip_prefix('.').unwrap_or(name).to_owned()
        } else {
            format!("{namespace}.{name}")
        };
        self.name_bytes += full.len();
        if self.name_bytes > MAX_NAME_BYTES {
            return Err(Invalid::new(format!("its full names exceed {MAX_NAME_BYTES} bytes")));
        }
        Ok(full)
    }
}

fn primitive(name: &str) -> Option<Type> {
    Some(match name {
        "null" => Type::Null,
        "boolean" => Type::Boolean,
        "int" => Type::Int(i32::MIN.into()..=i32::MAX.into()),
        "long" => Type::Long,
        "float" => Type::Float,
        "double" => Type::Double,
        "bytes" => Type::Bytes,
        "string" => Type::String,
        _ => return None,
    })
}

pub(super) fn is_primitive(name: &str) -> bool {
    primitive(name).is_some()
}

/// Letters of any script count, as they do for Avro's Java library.
pub(super) fn check_name(name: &str) -> Result<(), Invalid> {
    if name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
    {
        return Ok(());
    }
    Err(Invalid::new(format!(
        "{name:?} is not a legal name: use letters, digits and _, and start with no digit"
    )))
}

fn restate_aliases(json: &mut Object, aliases: &mut Vec<String>) {
    aliases.sort();
    aliases.dedup();
    json.remove("aliases");
    if !aliases.is_empty() {
        json.insert("aliases".to_owned(), aliases.as_slice().into());
    }
}

fn part<'a>(json: &'a mut Object, key: &str, owner: &str) -> Result<&'a mut Value, Invalid> {
    json.get_mut(key).ok_or_else(|| Invalid::new(format!("{owner} needs {key:?}")))
}

fn text_of<'a>(json: &'a Object, key: &str, owner: &str) -> Result<&'a str, Invalid> {
    let text = json.get(key).and_then(Value::as_str);
    text.ok_or_else(|| Invalid::new(format!("{owner} needs a {key:?} that is a string")))
}

fn strings_of(json: &Object, key: &str) -> Result<Vec<String>, Invalid> {
    json.get(key)
        .map_or(Ok(Vec::new()), serde::Deserialize::deserialize)
        .map_err(|_| Invalid::new(format!("{key:?} must be an array of strings")))
}
