//! Protobuf, with Confluent's message indexes in front of each payload.

mod compatibility;
mod files;
mod known;
mod limits;
mod printer;
mod reader;
mod wire;
mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::{FileDescriptor, MessageDescriptor};

use crate::errors::Invalid;
use crate::{Bundle, Spellings};

/// Messages within each other. Protobuf's own libraries stop at the same depth.
const MAX_DEPTH: usize = 100;

pub(crate) struct Protobuf {
    file: FileDescriptor,
    layouts: wire::Layouts,
}

pub(crate) fn compile(bundle: &Bundle) -> Result<(Protobuf, Spellings), Invalid> {
    // prost-reflect takes a descriptor to be protoc's work, and panics on some that are not, such as
    // a map's entry without a key.
    catch_unwind(AssertUnwindSafe(|| {
        let (file, text) = files::load(bundle)?;
        let spellings = Spellings { text, normal_form: printer::print(&file) };
        Ok((Protobuf { layouts: wire::Layouts::of(&file), file }, spellings))
    }))
    .unwrap_or_else(|_| Err(Invalid::new("it does not make a well-formed descriptor")))
}

impl Protobuf {
    pub(crate) fn serialized(&self) -> String {
        BASE64_STANDARD.encode(self.file.encode_to_vec())
    }
}

/// Whether Protobuf's JSON mapping gives the type a form of its own, as a timestamp has. `Any` is
/// left out: its type is rarely at hand, and it can nest past every limit on depth.
fn has_json_form(message: &MessageDescriptor) -> bool {
    let file = message.parent_file();
    let name =
        file.name().strip_prefix("google/protobuf/").and_then(|it| it.strip_suffix(".proto"));
    matches!(name, Some("timestamp" | "duration" | "wrappers" | "struct" | "field_mask"))
}
