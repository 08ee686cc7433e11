//! A payload as JSON. Unlike Protobuf's own JSON mapping, this keeps the fields' declared names and
//! order, prints 64-bit integers as numbers, and shows a field that is not set.

use prost_reflect::{DynamicMessage, Kind, MapKey, ReflectMessage, SerializeOptions, Value};

use super::printer::declared_fields;
use super::{Protobuf, has_json_form};
use crate::errors::Fault;
use crate::text::Line;

impl Protobuf {
    pub(crate) fn decode(&self, body: &[u8]) -> Result<String, Fault> {
        let (descriptor, bytes) = self.open(body)?;
        let message = DynamicMessage::decode(descriptor.clone(), bytes)
            .map_err(|error| Fault::new(format!("cannot be decoded: {error}")))?;
        let mut line = Line::for_payload(body);
        print_message(&mut line, &message)?;
        Ok(line.finish())
    }
}

fn print_message(line: &mut Line, message: &DynamicMessage) -> Result<(), Fault> {
    let descriptor = message.descriptor();
    let options = SerializeOptions::new().stringify_64_bit_integers(false);
    // A timestamp outside the years that its form can spell is printed as any other message.
    if has_json_form(&descriptor)
        && let Ok(json) = message.serialize_with_options(serde_json::value::Serializer, &options)
    {
        line.value(json);
        return Ok(());
    }
    line.mark(b'{');
    for field in declared_fields(&descriptor) {
        let kind = field.kind();
        let is_unset = field.supports_presence() && !message.has_field(&field);
        let is_choice = field.containing_oneof().is_some_and(|oneof| !oneof.is_synthetic());
        if is_unset && (is_choice || super::writer::holds_null(&kind)) {
            continue;
        }
        line.key(field.name())?;
        if is_unset && field.field_descriptor_proto().default_value.is_none() {
            line.value(());
        } else {
            print_value(line, &kind, &message.get_field(&field))
                .map_err(|fault| fault.in_field(field.name()))?;
        }
    }
    line.mark(b'}');
    Ok(())
}

fn print_value(line: &mut Line, kind: &Kind, value: &Value) -> Result<(), Fault> {
    match value {
        Value::Bool(it) => line.value(it),
        Value::I32(it) => line.value(it),
        Value::I64(it) => line.value(it),
        Value::U32(it) => line.value(it),
        Value::U64(it) => line.value(it),
        Value::F32(it) => line.real(*it),
        Value::F64(it) => line.real(*it),
        Value::String(it) => line.value(it),
        Value::Bytes(it) => line.bytes(it),
        Value::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(known) => line.value(known.name()),
            None => line.value(number),
        },
        Value::Message(message) => print_message(line, message)?,
        Value::List(items) => {
            line.mark(b'[');
            for item in items {
                line.item()?;
                print_value(line, kind, item)?;
            }
            line.mark(b']');
        }
        Value::Map(entries) => {
            let entry = kind.as_message().expect("a map's type is its entry");
            let kind = entry.map_entry_value_field().kind();
            let mut entries: Vec<_> = entries.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            line.mark(b'{');
            for (key, value) in entries {
                line.key(&key_text(key))?;
                print_value(line, &kind, value)?;
            }
            line.mark(b'}');
        }
    }
    Ok(())
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(it) => it.to_string(),
        MapKey::I32(it) => it.to_string(),
        MapKey::I64(it) => it.to_string(),
        MapKey::U32(it) => it.to_string(),
        MapKey::U64(it) => it.to_string(),
        MapKey::String(it) => it.clone(),
    }
}
