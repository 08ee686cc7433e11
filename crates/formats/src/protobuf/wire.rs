//! The check of a payload: one walk over its bytes that builds no message.
//!
//! A field that the schema lacks passes, as Protobuf intends. One that it has must come with that
//! field's wire type, although Protobuf's libraries would put it aside as unknown: a payload of
//! another message usually shows in just this way.

use std::collections::HashMap;

use prost_reflect::prost::encoding::WireType;
use prost_reflect::{FileDescriptor, Kind, MessageDescriptor};

use super::{MAX_DEPTH, Protobuf};
use crate::cursor::{Cursor, check_utf8};
use crate::errors::Fault;

/// Every message of a schema and of its imports. Descriptors count references at each use, which
/// the threads that check one topic's records would contend for.
pub(super) struct Layouts {
    messages: Vec<Layout>,
    top_level: Vec<usize>,
}

struct Layout {
    descriptor: MessageDescriptor,
    /// By number.
    fields: Vec<Field>,
    required: usize,
    nested: Vec<usize>,
}

struct Field {
    number: u32,
    name: String,
    wire_type: WireType,
    content: Content,
    is_repeated: bool,
    /// Its position among the message's required fields.
    required: Option<usize>,
}

#[derive(Clone, Copy)]
enum Content {
    Plain,
    Text,
    Message(usize),
}

impl Protobuf {
    pub(crate) fn check(&self, body: &[u8]) -> Result<(), Fault> {
        self.open(body).map(drop)
    }

    /// The message that a sound payload names, and its bytes.
    pub(super) fn open<'a>(&self, body: &'a [u8]) -> Result<(&MessageDescriptor, &'a [u8]), Fault> {
        let mut input = Cursor(body);
        let layout = self.layouts.indexed(&mut input).ok_or_else(|| {
            Fault::new("does not start with the indexes of one of the schema's messages")
        })?;
        let bytes = input.0;
        self.layouts.message(Some(layout), &mut input, None, 0)?;
        Ok((&layout.descriptor, bytes))
    }
}

impl Layouts {
    pub(super) fn of(file: &FileDescriptor) -> Self {
        let all: Vec<_> = file.parent_pool().all_messages().collect();
        let ids: HashMap<_, _> = all.iter().map(MessageDescriptor::full_name).zip(0..).collect();
        let id = |message: MessageDescriptor| ids[message.full_name()];
        let layout = |message: &MessageDescriptor| {
            let mut fields = Vec::new();
            let mut required = 0;
            for field in message.fields() {
                let kind = field.kind();
                fields.push(Field {
                    number: field.number(),
                    name: field.name().to_owned(),
                    wire_type: if field.is_group() {
                        WireType::StartGroup
                    } else {
                        kind.wire_type()
                    },
                    content: match kind {
                        Kind::String => Content::Text,
                        Kind::Message(message) => Content::Message(id(message)),
                        _ => Content::Plain,
                    },
                    is_repeated: field.is_list(),
                    required: field.is_required().then_some(required),
                });
                required += usize::from(field.is_required());
            }
            fields.sort_by_key(|field| field.number);
            let nested = message.child_messages().map(id).collect();
            Layout { descriptor: message.clone(), fields, required, nested }
        };
        Self {
            messages: all.iter().map(layout).collect(),
            top_level: file.messages().map(id).collect(),
        }
    }

    /// A count and as many indexes, each into the messages nested in the last. A count of 0 names
    /// the schema's first message.
    fn indexed(&self, input: &mut Cursor<'_>) -> Option<&Layout> {
        let count = u64::try_from(input.zigzag().ok()?).ok()?;
        let mut layout = &self.messages[*self.top_level.first()?];
        let mut among = &self.top_level;
        for _ in 0..count {
            layout = &self.messages[*among.get(usize::try_from(input.zigzag().ok()?).ok()?)?];
            among = &layout.nested;
        }
        Some(layout)
    }

    /// Reads to the end of `input`, or of the group with the given number. An unknown group has no
    /// layout.
    fn message(
        &self,
        layout: Option<&Layout>,
        input: &mut Cursor<'_>,
        group: Option<u32>,
        depth: usize,
    ) -> Result<(), Fault> {
        if depth == MAX_DEPTH {
            return Err(Fault::too_deep(MAX_DEPTH));
        }
        let fields = layout.map_or(&[][..], |layout| &layout.fields);
        let mut seen = vec![false; layout.map_or(0, |layout| layout.required)];
        let start = input.0;
        while group.is_some() || !input.0.is_empty() {
            let before = &start[..start.len() - input.0.len()];
            let (number, wire_type) = tag(input)?;
            if wire_type == WireType::EndGroup && group == Some(number) {
                break;
            }
            let Ok(position) = fields.binary_search_by_key(&number, |field| field.number) else {
                self.skip(number, wire_type, input, depth)?;
                continue;
            };
            let field = &fields[position];
            self.field(field, wire_type, input, depth)
                .map_err(|fault| self.locate(fault, field, before))?;
            if let Some(required) = field.required {
                seen[required] = true;
            }
        }
        let Some(missing) = seen.iter().position(|is_seen| !is_seen) else { return Ok(()) };
        let field = fields.iter().find(|field| field.required == Some(missing));
        Err(Fault::missing(field.map_or("", |field| &field.name)))
    }

    fn field(
        &self,
        field: &Field,
        wire_type: WireType,
        input: &mut Cursor<'_>,
        depth: usize,
    ) -> Result<(), Fault> {
        if wire_type != field.wire_type {
            return self.packed(field, wire_type, input);
        }
        match field.content {
            Content::Plain => self.skip(field.number, wire_type, input, depth),
            Content::Text => check_utf8(sized(input)?),
            Content::Message(id) if wire_type == WireType::StartGroup => {
                self.message(Some(&self.messages[id]), input, Some(field.number), depth + 1)
            }
            Content::Message(id) => {
                self.message(Some(&self.messages[id]), &mut Cursor(sized(input)?), None, depth + 1)
            }
        }
    }

    fn packed(&self, field: &Field, sent: WireType, input: &mut Cursor<'_>) -> Result<(), Fault> {
        if !field.is_number_list() || sent != WireType::LengthDelimited {
            let (sent, wanted) = (describe(sent), describe(field.wire_type));
            return Err(Fault::new(format!("is sent as {sent}, but its type needs {wanted}")));
        }
        let mut items = Cursor(sized(input)?);
        while !items.0.is_empty() {
            self.skip(field.number, field.wire_type, &mut items, 0)?;
        }
        Ok(())
    }

    fn skip(
        &self,
        number: u32,
        wire_type: WireType,
        input: &mut Cursor<'_>,
        depth: usize,
    ) -> Result<(), Fault> {
        match wire_type {
            WireType::Varint => input.varint().map(drop),
            WireType::SixtyFourBit => input.take(8).map(drop),
            WireType::ThirtyTwoBit => input.take(4).map(drop),
            WireType::LengthDelimited => sized(input).map(drop),
            WireType::StartGroup => self.message(None, input, Some(number), depth + 1),
            WireType::EndGroup => Err(Fault::new("ends a group that it has not begun")),
        }
    }

    /// An item's index is counted only now, from the sound bytes before it.
    #[cold]
    fn locate(&self, mut fault: Fault, field: &Field, before: &[u8]) -> Fault {
        if field.is_repeated && !field.is_number_list() {
            let (mut input, mut index) = (Cursor(before), 0);
            while let Ok((number, wire_type)) = tag(&mut input)
                && self.skip(number, wire_type, &mut input, 0).is_ok()
            {
                index += usize::from(number == field.number);
            }
            fault = fault.in_item(index);
        }
        fault.in_field(&field.name)
    }
}

impl Field {
    fn is_number_list(&self) -> bool {
        self.is_repeated
            && !matches!(self.wire_type, WireType::LengthDelimited | WireType::StartGroup)
    }
}

fn tag(input: &mut Cursor<'_>) -> Result<(u32, WireType), Fault> {
    let tag = input.varint()?;
    match (u32::try_from(tag), WireType::try_from(tag & 7)) {
        (Ok(tag @ 8..), Ok(wire_type)) => Ok((tag >> 3, wire_type)),
        _ => Err(Fault::new("has bytes that start no field")),
    }
}

fn sized<'a>(input: &mut Cursor<'a>) -> Result<&'a [u8], Fault> {
    let length = input.varint()?;
    input.take(length)
}

fn describe(wire_type: WireType) -> &'static str {
    match wire_type {
        WireType::Varint => "a varint",
        WireType::SixtyFourBit => "8 bytes",
        WireType::ThirtyTwoBit => "4 bytes",
        WireType::LengthDelimited => "bytes with a length",
        WireType::StartGroup => "a group",
        WireType::EndGroup => "a group's end",
    }
}
