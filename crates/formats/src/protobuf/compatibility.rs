//! Confluent's rules: messages are matched by name and fields by number. Fields may come, go and be
//! renamed, and enums may change freely.

use std::collections::{HashMap, HashSet};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use super::Protobuf;
use super::printer::type_name;
use crate::MAX_OBJECTIONS;
use crate::errors::Fault;

impl Protobuf {
    pub(crate) fn objections_to(&self, writer: &Self) -> Vec<Fault> {
        let (package, written) = (self.file.package_name(), writer.file.package_name());
        if package != written {
            return vec![Fault::new(format!(
                "changes its package from {written:?} to {package:?}"
            ))];
        }
        let pool = self.file.parent_pool();
        let mut faults = Vec::new();
        let declared = writer.file.parent_pool().all_messages();
        let declared = declared.filter(|it| it.parent_file() == writer.file && !it.is_map_entry());
        let mut waiting: Vec<_> = declared.collect();
        let mut seen: HashSet<_> = waiting.iter().map(|it| it.full_name().to_owned()).collect();
        waiting.reverse();
        while let Some(written) = waiting.pop().filter(|_| faults.len() < MAX_OBJECTIONS) {
            let name = written.full_name();
            let Some(read) = pool.get_message_by_name(name) else {
                faults.push(Fault::new("is a message that the reader lacks").in_field(name));
                continue;
            };
            let found = field_objections(&read, &written).chain(oneof_objections(&read, &written));
            faults.extend(found.map(|fault| fault.in_field(name)));
            // An imported message counts where both still use it.
            for field in written.fields() {
                if let (Kind::Message(used), Some(kept)) =
                    (value_kind(&field), read.get_field(field.number()))
                    && value_kind(&kept)
                        .as_message()
                        .is_some_and(|it| it.full_name() == used.full_name())
                    && seen.insert(used.full_name().to_owned())
                {
                    waiting.push(used);
                }
            }
        }
        faults
    }
}

fn field_objections(
    read: &MessageDescriptor,
    written: &MessageDescriptor,
) -> impl Iterator<Item = Fault> {
    let changed = read.fields().filter_map(|field| {
        let problem = match written.get_field(field.number()) {
            Some(before) => change(&field, &before)?,
            None if field.is_required() => "is required, but the writer lacks it".to_owned(),
            None => return None,
        };
        Some(Fault::new(problem).in_field(field.name()))
    });
    let removed =
        written.fields().filter(|it| it.is_required() && read.get_field(it.number()).is_none());
    changed.chain(
        removed.map(|it| Fault::new("is required, but the reader lacks it").in_field(it.name())),
    )
}

fn change(read: &FieldDescriptor, written: &FieldDescriptor) -> Option<String> {
    if spell(read, family) != spell(written, family) {
        let (read, written) = (spell(read, type_name), spell(written, type_name));
        return Some(format!("is written as {written} but read as {read}"));
    }
    // A string or a message is sent in one way, whether repeated or not. Numbers may be packed.
    let is_number = !matches!(read.kind(), Kind::String | Kind::Bytes | Kind::Message(_));
    if is_number && read.is_list() != written.is_list() {
        return Some("is a number that only one of the two repeats".to_owned());
    }
    (read.is_required() && !written.is_required())
        .then(|| "is required, but the writer may leave it out".to_owned())
}

fn spell(field: &FieldDescriptor, name: fn(&Kind) -> String) -> String {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => {
            format!(
                "map<{}, {}>",
                name(&entry.map_entry_key_field().kind()),
                name(&value_kind(field))
            )
        }
        kind if field.is_group() => format!("group {}", name(&kind)),
        kind => name(&kind),
    }
}

/// One name for all types that read each other's bytes.
fn family(kind: &Kind) -> String {
    type_name(match kind {
        Kind::Int32 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => &Kind::Int64,
        Kind::Sint32 => &Kind::Sint64,
        Kind::Sfixed32 => &Kind::Fixed32,
        Kind::Sfixed64 => &Kind::Fixed64,
        Kind::String => &Kind::Bytes,
        other => other,
    })
}

fn value_kind(field: &FieldDescriptor) -> Kind {
    match field.kind() {
        Kind::Message(entry) if field.is_map() => entry.map_entry_value_field().kind(),
        kind => kind,
    }
}

/// A oneof keeps one value, so it must not join fields that the writer can set together.
fn oneof_objections(read: &MessageDescriptor, written: &MessageDescriptor) -> Vec<Fault> {
    let mut faults = Vec::new();
    let before: HashMap<_, _> =
        written.oneofs().map(|oneof| (oneof.name().to_owned(), oneof)).collect();
    for oneof in read.oneofs().filter(|oneof| !oneof.is_synthetic()) {
        let mut known = oneof.fields().filter_map(|field| written.get_field(field.number()));
        if let Some(first) = known.next()
            && let Some(other) = known.find(|it| {
                it.containing_oneof().is_none() || it.containing_oneof() != first.containing_oneof()
            })
        {
            let (first, other) = (first.name(), other.name());
            let problem = format!("joins {first} and {other}, which the writer can set together");
            faults.push(Fault::new(problem).in_field(oneof.name()));
        }
        for field in before.get(oneof.name()).into_iter().flat_map(OneofDescriptor::fields) {
            let now = read.get_field(field.number()).and_then(|it| it.containing_oneof());
            if now.as_ref() != Some(&oneof) {
                let problem = format!("is missing from the reader's oneof {}", oneof.name());
                faults.push(Fault::new(problem).in_field(field.name()));
            }
        }
    }
    faults
}
