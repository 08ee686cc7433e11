//! Avro, JSON Schema and Protobuf as a schema registry needs them: whether a schema is sound,
//! whether a payload fits it, and whether one schema reads what another writes. Free of I/O: a
//! schema can refer only to what its [`Bundle`] holds. Schemas and payloads may both be hostile, so
//! every walk has a limit on its depth and on its work.

mod avro;
mod cursor;
mod errors;
mod json;
mod protobuf;
mod text;

use std::sync::Arc;

use serde_json::Value;

pub use avro::declare_tuple;
pub use errors::{Invalid, Misfit};

pub const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// A schema together with its imports.
const MAX_BUNDLE_BYTES: usize = 4 << 20;
pub const MAX_IMPORTS: usize = 500;
const MAX_OBJECTIONS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Avro,
    Json,
    Protobuf,
}

impl Format {
    fn title(self) -> &'static str {
        match self {
            Self::Avro => "Avro",
            Self::Json => "JSON Schema",
            Self::Protobuf => "Protobuf",
        }
    }
}

/// A schema that another refers to.
#[derive(Clone, Debug)]
pub struct Import {
    /// Avro's full type name, the URL or relative name in a `$ref`, or Protobuf's import path.
    pub name: Arc<str>,
    pub text: Arc<str>,
}

/// A schema with everything that it refers to.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub format: Format,
    pub text: Arc<str>,
    /// Direct and indirect ones, each once, and each after those that it needs itself.
    pub imports: Vec<Import>,
}

pub struct Schema {
    spellings: Spellings,
    compiled: Compiled,
}

struct Spellings {
    text: String,
    normal_form: String,
}

enum Compiled {
    Avro(avro::Avro),
    Json(json::Json),
    Protobuf(protobuf::Protobuf),
}

impl Schema {
    pub fn compile(bundle: &Bundle) -> Result<Self, Invalid> {
        check_size(bundle)?;
        let (compiled, spellings) = match bundle.format {
            Format::Avro => avro::compile(bundle).map(|(it, text)| (Compiled::Avro(it), text)),
            Format::Json => json::compile(bundle).map(|(it, text)| (Compiled::Json(it), text)),
            Format::Protobuf => {
                protobuf::compile(bundle).map(|(it, text)| (Compiled::Protobuf(it), text))
            }
        }?;
        Ok(Self { spellings, compiled })
    }

    pub fn format(&self) -> Format {
        match self.compiled {
            Compiled::Avro(_) => Format::Avro,
            Compiled::Json(_) => Format::Json,
            Compiled::Protobuf(_) => Format::Protobuf,
        }
    }

    /// What a registry stores and serves: the author's JSON without its whitespace, or `.proto`
    /// text, also when the schema came as a descriptor in base64.
    pub fn text(&self) -> &str {
        &self.spellings.text
    }

    /// Equal for two spellings of one schema. Docs, defaults, options and properties all count.
    pub fn normal_form(&self) -> &str {
        &self.spellings.normal_form
    }

    /// A Protobuf schema's `FileDescriptorProto`, in base64.
    pub fn serialized(&self) -> Option<String> {
        match &self.compiled {
            Compiled::Protobuf(schema) => Some(schema.serialized()),
            Compiled::Avro(_) | Compiled::Json(_) => None,
        }
    }

    /// `body` is what follows the magic byte and the id. Protobuf's starts with message indexes.
    pub fn check(&self, body: &[u8]) -> Result<(), Misfit> {
        Ok(match &self.compiled {
            Compiled::Avro(schema) => schema.check(body),
            Compiled::Json(schema) => schema.check(body),
            Compiled::Protobuf(schema) => schema.check(body),
        }?)
    }

    /// One line of plain JSON.
    pub fn decode(&self, body: &[u8]) -> Result<String, Misfit> {
        Ok(match &self.compiled {
            Compiled::Avro(schema) => schema.decode(body),
            Compiled::Json(schema) => schema.decode(body),
            Compiled::Protobuf(schema) => schema.decode(body),
        }?)
    }

    /// The reverse of [`Self::decode`]. The outermost record may also be an array of its fields.
    pub fn encode(&self, value: &Value) -> Result<Vec<u8>, Misfit> {
        Ok(match &self.compiled {
            Compiled::Avro(schema) => schema.encode(value),
            Compiled::Json(schema) => schema.encode(value),
            Compiled::Protobuf(schema) => schema.encode(value),
        }?)
    }

    /// Why this schema cannot read what `writer` writes. Empty if it can.
    pub fn objections_to(&self, writer: &Schema) -> Vec<String> {
        let faults = match (&self.compiled, &writer.compiled) {
            (Compiled::Avro(reader), Compiled::Avro(writer)) => reader.objections_to(writer),
            (Compiled::Json(reader), Compiled::Json(writer)) => reader.objections_to(writer),
            (Compiled::Protobuf(reader), Compiled::Protobuf(writer)) => {
                reader.objections_to(writer)
            }
            _ => {
                let (reader, writer) = (self.format().title(), writer.format().title());
                return vec![format!("the reader is {reader} and the writer is {writer}")];
            }
        };
        faults.into_iter().take(MAX_OBJECTIONS).map(errors::Fault::into_objection).collect()
    }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Schema").field(&self.format()).field(&self.text()).finish()
    }
}

fn check_size(bundle: &Bundle) -> Result<(), Invalid> {
    if bundle.imports.len() > MAX_IMPORTS {
        return Err(Invalid::new(format!("it refers to more than {MAX_IMPORTS} schemas")));
    }
    let texts = || bundle.imports.iter().map(|import| &import.text).chain([&bundle.text]);
    if texts().any(|text| text.len() > MAX_SCHEMA_BYTES) {
        return Err(Invalid::too_long());
    }
    if texts().map(|text| text.len()).sum::<usize>() > MAX_BUNDLE_BYTES {
        return Err(Invalid::new(format!(
            "with the schemas that it refers to, it is longer than {MAX_BUNDLE_BYTES} bytes"
        )));
    }
    Ok(())
}
