//! From texts to descriptors. An import is found in the bundle or among the built-in files, and
//! nowhere else.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::{Message, encoding};
use prost_reflect::prost_types::{DescriptorProto, FileDescriptorProto};
use prost_reflect::{DescriptorPool, FileDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::printer;
use crate::errors::Invalid;
use crate::text::without_mark;
use crate::{Bundle, MAX_SCHEMA_BYTES};

/// Brackets within each other, and the dots in one name. The parser recurses on both.
const MAX_NESTING: usize = 32;
/// A name with its package and the messages around it, which every field's name repeats.
const MAX_NAME_BYTES: usize = 512;

/// The name that Confluent gives to a schema's own file.
const ROOT_NAME: &str = "default";

const META: &str = concat!(
    "syntax = 'proto3'; package confluent; import 'google/protobuf/descriptor.proto';",
    "message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }",
    "extend google.protobuf.FileOptions { Meta file_meta = 1088; }",
    "extend google.protobuf.MessageOptions { Meta message_meta = 1088; }",
    "extend google.protobuf.FieldOptions { Meta field_meta = 1088; }",
    "extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }",
    "extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }",
);
const DECIMAL: &str = concat!(
    "syntax = 'proto3'; package confluent.type;",
    "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
);

/// The schema's file, and its `.proto` text.
pub(super) fn load(bundle: &Bundle) -> Result<(FileDescriptor, String), Invalid> {
    let mut pool = DescriptorPool::new();
    for import in &bundle.imports {
        // Clients register Google's files too, in whichever version they carry.
        if GoogleFileResolver::new().open_file(&import.name).is_err() {
            add(&mut pool, &import.name, &import.text).map_err(|it| it.in_import(&import.name))?;
        }
    }
    let mut name = ROOT_NAME.to_owned();
    while pool.get_file_by_name(&name).is_some() {
        name.push('_');
    }
    let text = add(&mut pool, &name, &bundle.text)?;
    Ok((pool.get_file_by_name(&name).expect("it has just been added"), text))
}

fn add(pool: &mut DescriptorPool, name: &str, text: &str) -> Result<String, Invalid> {
    let text = without_mark(text);
    if text.trim().is_empty() {
        return Err(Invalid::new("it is empty"));
    }
    // No `.proto` text is base64: it has a semicolon or a brace.
    let text = match BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()) {
        Ok(descriptor) => print_descriptor(pool.clone(), name, descriptor)?,
        Err(_) => text.replace("\r\n", "\n"),
    };
    add_text(pool, name, &text)?;
    Ok(text)
}

fn add_text(pool: &mut DescriptorPool, name: &str, text: &str) -> Result<(), Invalid> {
    check_nesting(text)?;
    // The debugging form of these errors is the one with a line and a column.
    let located = |error: &dyn std::fmt::Debug| {
        let error = format!("{error:?}");
        match error.strip_prefix(name).and_then(|rest| rest.strip_prefix(':')) {
            Some(rest) if rest.starts_with(char::is_numeric) => {
                Invalid::new(format!("line {rest}"))
            }
            rest => Invalid::new(rest.unwrap_or(&error).trim_start()),
        }
    };
    let parsed = File::from_source(name, text).map_err(|error| located(&error))?;
    let mut file = FileDescriptorProto::from(parsed);
    prepare(pool, &file)?;
    let lines = file.source_code_info.take();
    pool.add_file_descriptor_proto(file.clone()).map_err(|error| {
        // Places in the text would double what a schema keeps, so only a refusal gets them.
        file.source_code_info = lines;
        located(&pool.clone().add_file_descriptor_proto(file).err().unwrap_or(error))
    })
}

/// The printed text is then compiled as any other, so what is served is what is enforced.
fn print_descriptor(
    mut pool: DescriptorPool,
    name: &str,
    mut descriptor: Vec<u8>,
) -> Result<String, Invalid> {
    // Field 1 is the file's name, and its last value counts.
    encoding::string::encode(1, &name.to_owned(), &mut descriptor);
    let file = FileDescriptorProto::decode(descriptor.as_slice())
        .map_err(|_| Invalid::new("it is neither .proto text nor a descriptor in base64"))?;
    prepare(&mut pool, &file)?;
    pool.decode_file_descriptor_proto(descriptor.as_slice()).map_err(Invalid::new)?;
    let text = printer::print(&pool.get_file_by_name(name).expect("it has just been added"));
    if text.len() > MAX_SCHEMA_BYTES { Err(Invalid::too_long()) } else { Ok(text) }
}

/// Checks what the pool would not, and adds the built-in files that `file` imports.
fn prepare(pool: &mut DescriptorPool, file: &FileDescriptorProto) -> Result<(), Invalid> {
    let outer = file.package().len();
    check_messages(&file.message_type, outer, 0)?;
    let enums = file.enum_type.iter().map(|it| it.name());
    let mut others = enums.chain(file.service.iter().map(|it| it.name())).chain([""]);
    others.try_for_each(|name| check_name(outer + name.len()))?;
    for name in &file.dependency {
        if pool.get_file_by_name(name).is_some() {
            continue;
        }
        match (name.as_str(), GoogleFileResolver::new().open_file(name)) {
            ("confluent/meta.proto", _) => add_text(pool, name, META)?,
            ("confluent/type/decimal.proto" | "confluent/types/decimal.proto", _) => {
                add_text(pool, name, DECIMAL)?;
            }
            (_, Ok(built_in)) => {
                let mut built_in = FileDescriptorProto::from(built_in);
                built_in.source_code_info = None;
                prepare(pool, &built_in)?;
                pool.add_file_descriptor_proto(built_in).map_err(Invalid::new)?;
            }
            (_, Err(_)) => {
                return Err(Invalid::new(format!(
                    "it imports {name}, which is not among its references"
                )));
            }
        }
    }
    Ok(())
}

fn check_messages(messages: &[DescriptorProto], outer: usize, depth: usize) -> Result<(), Invalid> {
    for message in messages {
        if depth == MAX_NESTING {
            return Err(too_deep());
        }
        let bytes = outer + 1 + message.name().len();
        let mut names = message.enum_type.iter().map(|it| it.name()).chain([""]);
        names.try_for_each(|name| check_name(bytes + name.len()))?;
        check_messages(&message.nested_type, bytes, depth + 1)?;
    }
    Ok(())
}

fn check_name(bytes: usize) -> Result<(), Invalid> {
    if bytes > MAX_NAME_BYTES {
        return Err(Invalid::new(format!("a full name is longer than {MAX_NAME_BYTES} bytes")));
    }
    Ok(())
}

fn check_nesting(text: &str) -> Result<(), Invalid> {
    let (mut depth, mut dots) = (0_usize, 0);
    let mut rest = text.as_bytes();
    while let [first, tail @ ..] = rest {
        rest = match (first, tail) {
            (b'/', [b'/', ..]) | (b'#', _) => after(tail, b"\n"),
            (b'/', [b'*', comment @ ..]) => after(comment, b"*/"),
            (b'"' | b'\'', _) => after_string(tail, *first),
            _ => tail,
        };
        match first {
            b'{' | b'<' | b'[' => (depth, dots) = (depth + 1, 0),
            b'}' | b'>' | b']' => (depth, dots) = (depth.saturating_sub(1), 0),
            b';' | b'=' | b',' | b':' => dots = 0,
            b'.' => dots += 1,
            _ => {}
        }
        if depth > MAX_NESTING || dots > MAX_NESTING {
            return Err(too_deep());
        }
    }
    Ok(())
}

fn after<'a>(text: &'a [u8], end: &[u8]) -> &'a [u8] {
    text.windows(end.len()).position(|it| it == end).map_or(&[], |at| &text[at + end.len()..])
}

fn after_string(mut text: &[u8], quote: u8) -> &[u8] {
    loop {
        text = match text {
            [] => return text,
            [last, rest @ ..] if *last == quote || *last == b'\n' => return rest,
            [b'\\', escaped, rest @ ..] if *escaped != b'\n' => rest,
            [_, rest @ ..] => rest,
        };
    }
}

fn too_deep() -> Invalid {
    Invalid::new(format!("it is nested more than {MAX_NESTING} levels deep"))
}
