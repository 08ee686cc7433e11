//! Avro. A schema becomes a flat table of types, which the reader, the writer and the check of
//! compatibility all walk.

mod compatibility;
mod parser;
mod reader;
mod tuple;
mod writer;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde_json::Value;

pub(crate) use parser::compile;
pub use tuple::declare_tuple;

/// Records, arrays and maps within each other.
const MAX_DEPTH: usize = 128;

pub(crate) struct Avro {
    types: Vec<Type>,
    root: TypeId,
}

/// A place in [`Avro::types`].
type TypeId = usize;

enum Type {
    Null,
    Boolean,
    /// Kafka Connect's `int8` and `int16` are ints with a narrower range.
    Int(RangeInclusive<i64>),
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Fixed(Box<Name>, u64),
    Enum(Box<Enum>),
    Record(Box<Record>),
}

#[derive(Clone, Default)]
struct Name {
    full: String,
    aliases: Vec<String>,
}

struct Enum {
    name: Name,
    symbols: Vec<String>,
    positions: HashMap<String, usize>,
    has_default: bool,
}

#[derive(Default)]
struct Record {
    name: Name,
    fields: Vec<Field>,
    positions: HashMap<String, usize>,
    /// The positions and types of the fields that take room in a payload. A check visits no others:
    /// records of empty records can double at each level and still take no byte.
    occupied: Vec<(usize, TypeId)>,
    /// False while the fields are being parsed, so a record that holds itself does not pass as empty.
    is_empty: bool,
}

struct Field {
    name: String,
    aliases: Vec<String>,
    of: TypeId,
    default: Option<Value>,
}

impl Type {
    fn name(&self) -> Option<&Name> {
        match self {
            Self::Fixed(name, _) => Some(name),
            Self::Enum(it) => Some(&it.name),
            Self::Record(it) => Some(&it.name),
            _ => None,
        }
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::Int(_) => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes => "bytes",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Fixed(..) => "fixed",
            Self::Enum(_) => "enum",
            Self::Record(_) => "record",
        }
    }

    /// What tells the branches of a union apart.
    fn label(&self) -> &str {
        self.name().map_or(self.kind(), |name| &name.full)
    }

    /// Whether its values take no byte.
    fn is_empty(&self) -> bool {
        match self {
            Self::Null | Self::Fixed(_, 0) => true,
            Self::Record(record) => record.is_empty,
            _ => false,
        }
    }
}

/// A full name's namespace and its last part.
fn split_name(full: &str) -> (&str, &str) {
    full.rsplit_once('.').unwrap_or(("", full))
}
