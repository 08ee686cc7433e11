//! From JSON to a payload of the schema's first message.

use prost_reflect::prost::Message;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage, Value,
};
use serde_json::Value as Json;

use super::printer::declared_fields;
use super::{MAX_DEPTH, Protobuf, has_json_form};
use crate::errors::Fault;
use crate::text;

impl Protobuf {
    pub(crate) fn encode(&self, json: &Json) -> Result<Vec<u8>, Fault> {
        let first = self.file.messages().next();
        let descriptor = first.ok_or_else(|| Fault::new("has no message in the schema to fit"))?;
        let message = match json {
            Json::Array(values) => {
                let count = descriptor.fields().len();
                if values.len() > count {
                    return Err(Fault::too_many_values(values.len(), count));
                }
                let mut message = DynamicMessage::new(descriptor.clone());
                for (field, json) in declared_fields(&descriptor).zip(values) {
                    set(&mut message, &field, json, 0).map_err(|it| it.in_field(field.name()))?;
                }
                message
            }
            _ => message_of(&descriptor, json, 0)?,
        };
        let body = [vec![0], message.encode_to_vec()].concat();
        // This finds the required fields that are missing.
        self.check(&body).map(|()| body)
    }
}

/// Whether null is one of the type's values, rather than the lack of one.
pub(super) fn holds_null(kind: &Kind) -> bool {
    kind.as_message().is_some_and(|it| it.full_name() == "google.protobuf.Value")
}

fn message_of(of: &MessageDescriptor, json: &Json, depth: usize) -> Result<DynamicMessage, Fault> {
    if depth == MAX_DEPTH {
        return Err(Fault::too_deep(MAX_DEPTH));
    }
    if has_json_form(of) && (!json.is_object() || matches!(of.name(), "Struct" | "Value")) {
        return well_known(of, json, depth);
    }
    let members = json.as_object().ok_or_else(|| Fault::expected("an object", json))?;
    let mut message = DynamicMessage::new(of.clone());
    for (name, json) in members {
        let field = of.get_field_by_name(name).or_else(|| of.get_field_by_json_name(name));
        let field = field.ok_or_else(|| Fault::unknown(name))?;
        if name != field.name() && members.contains_key(field.name()) {
            return Err(Fault::new(format!("is given again as {name}")).in_field(field.name()));
        }
        set(&mut message, &field, json, depth).map_err(|fault| fault.in_field(name))?;
    }
    Ok(message)
}

fn well_known(of: &MessageDescriptor, json: &Json, depth: usize) -> Result<DynamicMessage, Fault> {
    fn levels(json: &Json) -> usize {
        let items = json.as_array().into_iter().flatten();
        let members = json.as_object().into_iter().flat_map(|members| members.values());
        items.chain(members).map(|inner| 1 + levels(inner)).max().unwrap_or(0)
    }
    // Each level of a `Struct` is at least two messages.
    if depth + 2 * levels(json) > MAX_DEPTH {
        return Err(Fault::too_deep(MAX_DEPTH));
    }
    DynamicMessage::deserialize(of.clone(), json)
        .map_err(|error| Fault::new(format!("is not a {}: {error}", of.full_name())))
}

fn set(
    message: &mut DynamicMessage,
    field: &FieldDescriptor,
    json: &Json,
    depth: usize,
) -> Result<(), Fault> {
    let kind = field.kind();
    let value = match json {
        Json::Null if field.is_list() || !holds_null(&kind) => return Ok(()),
        Json::Array(items) if field.is_list() => {
            let mut values = Vec::new();
            for (index, item) in items.iter().enumerate() {
                values.push(value_of(&kind, item, depth).map_err(|fault| fault.in_item(index))?);
            }
            Value::List(values)
        }
        _ if field.is_list() => return Err(Fault::expected("an array", json)),
        _ if field.is_map() => map_of(&kind, json, depth + 1)?,
        _ => value_of(&kind, json, depth)?,
    };
    let rivals = field.containing_oneof();
    if let Some(rival) = rivals.and_then(|it| it.fields().find(|it| message.has_field(it))) {
        let (rival, owner) = (rival.name(), message.descriptor());
        return Err(Fault::new(format!("shares a oneof of {} with {rival}", owner.name())));
    }
    message
        .try_set_field(field, value)
        .map_err(|error| Fault::new(format!("cannot be set: {error}")))
}

fn map_of(kind: &Kind, json: &Json, depth: usize) -> Result<Value, Fault> {
    if depth == MAX_DEPTH {
        return Err(Fault::too_deep(MAX_DEPTH));
    }
    let entry = kind.as_message().expect("a map's type is its entry");
    let (of_keys, of_values) =
        (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
    let mut entries = std::collections::HashMap::new();
    for (name, json) in json.as_object().ok_or_else(|| Fault::expected("an object", json))? {
        let key =
            if of_keys == Kind::String { Some(name.as_str().into()) } else { name.parse().ok() };
        let key = key.and_then(|key| scalar_of(&of_keys, &key).ok()?.into_map_key());
        let key = key.ok_or_else(|| Fault::new(format!("has the key {name:?}, no {of_keys:?}")))?;
        entries.insert(key, value_of(&of_values, json, depth).map_err(|it| it.in_field(name))?);
    }
    Ok(Value::Map(entries))
}

fn value_of(kind: &Kind, json: &Json, depth: usize) -> Result<Value, Fault> {
    match kind {
        Kind::Message(of) => message_of(of, json, depth + 1).map(Value::Message),
        _ => scalar_of(kind, json),
    }
}

fn scalar_of(kind: &Kind, json: &Json) -> Result<Value, Fault> {
    let small = || text::integer(json, i32::MIN.into()..=i32::MAX.into()).map(|it| it as i32);
    Ok(match kind {
        Kind::Bool => Value::Bool(text::boolean(json)?),
        Kind::Float => Value::F32(text::float(json)?),
        Kind::Double => Value::F64(text::double(json)?),
        Kind::String => Value::String(text::string(json)?.to_owned()),
        Kind::Bytes => Value::Bytes(text::bytes(json)?.into()),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(small()?),
        Kind::Uint32 | Kind::Fixed32 => {
            Value::U32(text::integer(json, 0..=u32::MAX.into())? as u32)
        }
        // Protobuf's own JSON mapping puts the 64-bit integers in quotes.
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
            let quoted = json.as_str().and_then(|it| it.parse().ok());
            Value::I64(quoted.map_or_else(|| text::integer(json, i64::MIN..=i64::MAX), Ok)?)
        }
        Kind::Uint64 | Kind::Fixed64 => {
            let number = json.as_u64().or_else(|| json.as_str()?.parse().ok());
            let wanted = || Fault::expected(&format!("an integer from 0 to {}", u64::MAX), json);
            Value::U64(number.ok_or_else(wanted)?)
        }
        Kind::Enum(of) => Value::EnumNumber(match json.as_str() {
            Some(name) => (of.get_value_by_name(name).map(|it| it.number()))
                .ok_or_else(|| Fault::new(format!("is {json}, no value of {}", of.full_name())))?,
            None => small()?,
        }),
        Kind::Message(_) => return Err(Fault::expected("an object", json)),
    })
}
