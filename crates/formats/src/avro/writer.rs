//! From JSON to a payload.

use std::collections::HashMap;

use serde_json::Value;

use super::{Avro, Field, MAX_DEPTH, Record, Type, TypeId, split_name};
use crate::errors::Fault;
use crate::text;

/// A step is a value tried or a byte written. Defaults that hold defaults can double at each level.
const STEPS: usize = 2 << 20;
const STEPS_PER_BYTE: usize = 64;

impl Avro {
    pub(crate) fn encode(&self, value: &Value) -> Result<Vec<u8>, Fault> {
        let mut writer = Writer::new(self, text::weight(value));
        match (&self.types[self.root], value) {
            (Type::Record(record), Value::Array(values)) => {
                if values.len() > record.fields.len() {
                    return Err(Fault::too_many_values(values.len(), record.fields.len()));
                }
                for (position, field) in record.fields.iter().enumerate() {
                    writer.field(field, values.get(position), 1)?;
                }
            }
            _ => writer.value(self.root, value, 0)?,
        }
        Ok(writer.body)
    }
}

pub(super) struct Writer<'a> {
    types: &'a [Type],
    body: Vec<u8>,
    /// A default spells bytes as characters up to U+00FF, where a user's JSON has base64.
    in_default: bool,
    /// How each union took each value, so that trying an outer union's next branch repeats no search.
    choices: HashMap<(TypeId, *const Value), Result<Choice<'a>, Fault>>,
    steps_left: usize,
}

/// A branch's position, and the value without its wrapper.
type Choice<'a> = (usize, &'a Value);

impl<'a> Writer<'a> {
    pub(super) fn new(schema: &'a Avro, input_bytes: usize) -> Self {
        Self {
            types: &schema.types,
            body: Vec::new(),
            in_default: false,
            choices: HashMap::new(),
            steps_left: STEPS + input_bytes * STEPS_PER_BYTE,
        }
    }

    pub(super) fn has_usable_default(&mut self, field: &'a Field) -> bool {
        self.body.clear();
        self.field(field, None, 0).is_ok()
    }

    fn value(&mut self, of: TypeId, value: &'a Value, depth: usize) -> Result<(), Fault> {
        self.spend(value.as_str().map_or(1, |text| 1 + text.len()))?;
        match (&self.types[of], value) {
            (Type::Union(branches), _) => self.union(of, branches, value, depth),
            (Type::Record(_) | Type::Array(_) | Type::Map(_), _) if depth == MAX_DEPTH => {
                Err(Fault::too_deep(MAX_DEPTH))
            }
            (Type::Record(record), Value::Object(_)) => self.record(record, value, depth + 1),
            (Type::Array(of), Value::Array(items)) => {
                self.long(items.len() as i64);
                for (index, item) in items.iter().enumerate() {
                    self.value(*of, item, depth + 1).map_err(|fault| fault.in_item(index))?;
                }
                self.body.extend((!items.is_empty()).then_some(0));
                Ok(())
            }
            (Type::Map(of), Value::Object(members)) => {
                self.long(members.len() as i64);
                for (key, member) in members {
                    self.spend(key.len())?;
                    self.sized(key.as_bytes());
                    self.value(*of, member, depth + 1).map_err(|fault| fault.in_field(key))?;
                }
                self.body.extend((!members.is_empty()).then_some(0));
                Ok(())
            }
            (other, _) => self.plain(other, value),
        }
    }

    fn plain(&mut self, of: &Type, value: &Value) -> Result<(), Fault> {
        match of {
            Type::Null if value.is_null() => {}
            Type::Null => return Err(Fault::expected("null", value)),
            Type::Boolean => self.body.push(text::boolean(value)?.into()),
            Type::Int(range) => self.long(text::integer(value, range.clone())?),
            Type::Long => self.long(text::integer(value, i64::MIN..=i64::MAX)?),
            Type::Float => self.body.extend(text::float(value)?.to_le_bytes()),
            Type::Double => self.body.extend(text::double(value)?.to_le_bytes()),
            Type::String => self.sized(text::string(value)?.as_bytes()),
            Type::Bytes => self.sized(&self.bytes(value)?),
            Type::Fixed(_, size) => match self.bytes(value)? {
                bytes if bytes.len() as u64 == *size => self.body.extend(bytes),
                bytes => return Err(Fault::new(format!("has {} bytes, not {size}", bytes.len()))),
            },
            Type::Enum(it) => {
                let symbol = text::string(value)?;
                let unknown =
                    || Fault::new(format!("is {value}, no symbol of {:.100}", it.name.full));
                self.long(*it.positions.get(symbol).ok_or_else(unknown)? as i64);
            }
            Type::Array(_) => return Err(Fault::expected("an array", value)),
            Type::Map(_) | Type::Record(_) | Type::Union(_) => {
                return Err(Fault::expected("an object", value));
            }
        }
        Ok(())
    }

    fn record(&mut self, record: &'a Record, value: &'a Value, depth: usize) -> Result<(), Fault> {
        let mut keys = value.as_object().into_iter().flat_map(|members| members.keys());
        if let Some(key) = keys.find(|key| !record.positions.contains_key(*key)) {
            return Err(Fault::unknown(key));
        }
        for field in &record.fields {
            self.field(field, value.get(&field.name), depth)?;
        }
        Ok(())
    }

    fn field(
        &mut self,
        field: &'a Field,
        given: Option<&'a Value>,
        depth: usize,
    ) -> Result<(), Fault> {
        let value = given.or(field.default.as_ref()).ok_or_else(|| Fault::missing(&field.name))?;
        let was_in_default = self.in_default;
        self.in_default |= given.is_none();
        let written = self.value(field.of, value, depth);
        self.in_default = was_in_default;
        written.map_err(|fault| match given {
            None if self.steps_left > 0 => {
                Fault::new("is missing, and its default does not fit it").in_field(&field.name)
            }
            _ => fault.in_field(&field.name),
        })
    }

    fn union(
        &mut self,
        id: TypeId,
        branches: &[TypeId],
        value: &'a Value,
        depth: usize,
    ) -> Result<(), Fault> {
        let key = (id, std::ptr::from_ref(value));
        if let Some(choice) = self.choices.get(&key) {
            let (position, value) = choice.clone()?;
            self.long(position as i64);
            return self.value(branches[position], value, depth);
        }
        let choice = self.choose(branches, value, depth);
        if value.is_object() || value.is_array() {
            self.choices.insert(key, choice.clone());
        }
        choice.map(drop)
    }

    /// Writes the first branch that takes the value as it is, or else the one that its wrapper names.
    fn choose(
        &mut self,
        branches: &[TypeId],
        value: &'a Value,
        depth: usize,
    ) -> Result<Choice<'a>, Fault> {
        let types = self.types;
        let wrapped = value.as_object().filter(|it| it.len() == 1).and_then(|wrapper| {
            let (name, inner) = wrapper.iter().next()?;
            let is_named = |label: &str| label == name || split_name(label).1 == name;
            Some((branches.iter().position(|id| is_named(types[*id].label()))?, inner))
        });
        let start = self.body.len();
        let mut faults = Vec::new();
        for (position, candidate) in (0..branches.len()).map(|it| (it, value)).chain(wrapped) {
            let of = branches[position];
            if matches!(types[of], Type::Null) && !candidate.is_null() {
                self.spend(1)?;
                continue;
            }
            self.long(position as i64);
            match self.value(of, candidate, depth) {
                Ok(()) => return Ok((position, candidate)),
                Err(fault) if self.steps_left == 0 => return Err(fault),
                Err(fault) => faults.push(fault),
            }
            self.body.truncate(start);
        }
        match faults.pop() {
            Some(fault) if faults.is_empty() || wrapped.is_some() => Err(fault),
            _ => {
                let labels = branches.iter().map(|id| format!("{:.100}", types[*id].label()));
                let labels: Vec<_> = labels.take(20).collect();
                Err(Fault::new(format!("fits no branch of the union [{}]", labels.join(", "))))
            }
        }
    }

    fn bytes(&self, value: &Value) -> Result<Vec<u8>, Fault> {
        if !self.in_default {
            return text::bytes(value);
        }
        let bytes: Result<_, _> = text::string(value)?.chars().map(u8::try_from).collect();
        bytes.map_err(|_| Fault::new("has a character that is no byte"))
    }

    fn sized(&mut self, bytes: &[u8]) {
        self.long(bytes.len() as i64);
        self.body.extend(bytes);
    }

    fn long(&mut self, number: i64) {
        let zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
        prost_reflect::prost::encoding::encode_varint(zigzag, &mut self.body);
    }

    fn spend(&mut self, steps: usize) -> Result<(), Fault> {
        self.steps_left = self.steps_left.saturating_sub(steps);
        if self.steps_left == 0 {
            Err(Fault::new("takes too many steps to encode"))
        } else {
            Ok(())
        }
    }
}
