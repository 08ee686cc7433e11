//! What is refused before the parser or the pool of descriptors gets to see it.

use prost_reflect::prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};

use crate::errors::Invalid;

/// Brackets within each other, and the dots in one name. The parser recurses on both.
const MAX_NESTING: usize = 32;
/// A name with its package and the messages around it, which every field's name repeats.
const MAX_NAME_BYTES: usize = 512;
/// In one message or enum. Each field and value is compared with each of them.
const MAX_RANGES: usize = 1000;

pub(super) fn check_sizes(file: &FileDescriptorProto) -> Result<(), Invalid> {
    let outer = file.package().len();
    check_messages(&file.message_type, outer, 0)?;
    check_enums(&file.enum_type, outer)?;
    let mut others = file.service.iter().map(|it| it.name()).chain([""]);
    others.try_for_each(|name| check_name(outer + name.len()))
}

fn check_messages(messages: &[DescriptorProto], outer: usize, depth: usize) -> Result<(), Invalid> {
    for message in messages {
        if depth == MAX_NESTING {
            return Err(too_deep());
        }
        let bytes = outer + 1 + message.name().len();
        check_name(bytes)?;
        check_ranges(
            message.reserved_range.len()
                + message.extension_range.len()
                + message.reserved_name.len(),
        )?;
        check_enums(&message.enum_type, bytes)?;
        check_messages(&message.nested_type, bytes, depth + 1)?;
    }
    Ok(())
}

fn check_enums(enums: &[EnumDescriptorProto], outer: usize) -> Result<(), Invalid> {
    enums.iter().try_for_each(|it| {
        check_name(outer + 1 + it.name().len())?;
        check_ranges(it.reserved_range.len() + it.reserved_name.len())
    })
}

fn check_ranges(count: usize) -> Result<(), Invalid> {
    if count > MAX_RANGES {
        return Err(Invalid::new(format!(
            "a type sets aside more than {MAX_RANGES} ranges and names"
        )));
    }
    Ok(())
}

fn check_name(bytes: usize) -> Result<(), Invalid> {
    if bytes > MAX_NAME_BYTES {
        return Err(Invalid::new(format!("a full name is longer than {MAX_NAME_BYTES} bytes")));
    }
    Ok(())
}

pub(super) fn check_nesting(text: &str) -> Result<(), Invalid> {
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
