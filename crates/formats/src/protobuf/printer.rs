//! A descriptor as `.proto` text. Messages keep their order, that of maps' entries included,
//! because a payload names its message by position.

use std::collections::VecDeque;

use prost_reflect::prost_types::FieldDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::{
    DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, FileDescriptor, Kind,
    MessageDescriptor, ServiceDescriptor, Syntax, Value,
};

pub(super) fn print(file: &FileDescriptor) -> String {
    let mut printer = Printer { text: String::new(), depth: 0, syntax: file.syntax() };
    let proto = file.file_descriptor_proto();
    let version = if file.syntax() == Syntax::Proto3 { 3 } else { 2 };
    printer.line(&format!("syntax = \"proto{version}\";"));
    if !file.package_name().is_empty() {
        printer.line(&format!("package {};", file.package_name()));
    }
    for (position, import) in (0..).zip(&proto.dependency) {
        let public = if proto.public_dependency.contains(&position) { "public " } else { "" };
        printer.line(&format!("import {public}{};", quoted(import.as_bytes())));
    }
    printer.options(&file.options());
    printer.scope(file.messages().collect(), file.enums(), file.extensions());
    file.services().for_each(|service| printer.service(&service));
    printer.text
}

struct Printer {
    text: String,
    depth: usize,
    syntax: Syntax,
}

/// A scope's messages that are yet to be printed.
type Waiting = VecDeque<MessageDescriptor>;

impl Printer {
    fn line(&mut self, line: &str) {
        self.text.extend([&"  ".repeat(self.depth), line, "\n"]);
    }

    fn block(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        if self.depth == 0 {
            self.text.push('\n');
        }
        self.line(&format!("{head} {{"));
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}");
    }

    fn options(&mut self, options: &DynamicMessage) {
        settings(options).iter().for_each(|option| self.line(&format!("option {option};")));
    }

    fn scope(
        &mut self,
        mut waiting: Waiting,
        enums: impl Iterator<Item = EnumDescriptor>,
        extensions: impl Iterator<Item = ExtensionDescriptor>,
    ) {
        for it in extensions {
            if it.is_group() {
                self.messages_before(&it.kind(), &mut waiting);
            }
            self.block(&format!("extend .{}", it.containing_message().full_name()), |printer| {
                let (proto, kind) = (it.field_descriptor_proto(), it.kind());
                printer.field(proto, &kind, &it.options(), &mut waiting);
            });
        }
        waiting.iter().for_each(|message| self.message(message));
        enums.for_each(|it| self.enumeration(&it));
    }

    fn message(&mut self, message: &MessageDescriptor) {
        self.block(&format!("message {}", message.name()), |printer| printer.body(message));
    }

    fn body(&mut self, message: &MessageDescriptor) {
        self.options(&message.options());
        let mut waiting: Waiting = message.child_messages().collect();
        for field in declared_fields(message) {
            match field.containing_oneof().filter(|oneof| !oneof.is_synthetic()) {
                None => {
                    if field.is_map() || field.is_group() {
                        self.messages_before(&field.kind(), &mut waiting);
                    }
                    self.member(&field, &mut waiting);
                }
                Some(oneof) if oneof.fields().next().as_ref() == Some(&field) => {
                    if let Some(group) = oneof.fields().find(FieldDescriptor::is_group) {
                        self.messages_before(&group.kind(), &mut waiting);
                    }
                    self.block(&format!("oneof {}", oneof.name()), |printer| {
                        printer.options(&oneof.options());
                        oneof.fields().for_each(|field| printer.member(&field, &mut waiting));
                    });
                }
                Some(_) => {}
            }
        }
        self.scope(waiting, message.child_enums(), message.child_extensions());
        let proto = message.descriptor_proto();
        for range in &proto.extension_range {
            self.range("extensions", range.start(), range.end().saturating_sub(1));
        }
        for range in &proto.reserved_range {
            self.range("reserved", range.start(), range.end().saturating_sub(1));
        }
        self.reserved_names(&proto.reserved_name);
    }

    /// A map or a group declares its message where it stands, so earlier messages go first.
    fn messages_before(&mut self, kind: &Kind, waiting: &mut Waiting) {
        let position = waiting.iter().position(|it| Some(it) == kind.as_message());
        waiting.drain(..position.unwrap_or(0)).for_each(|message| self.message(&message));
    }

    fn member(&mut self, field: &FieldDescriptor, waiting: &mut Waiting) {
        self.field(field.field_descriptor_proto(), &field.kind(), &field.options(), waiting);
    }

    fn field(
        &mut self,
        proto: &FieldDescriptorProto,
        kind: &Kind,
        options: &DynamicMessage,
        waiting: &mut Waiting,
    ) {
        let label = match proto.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if proto.proto3_optional() => "optional ",
            Label::Optional if self.syntax == Syntax::Proto3 || proto.oneof_index.is_some() => "",
            Label::Optional => "optional ",
        };
        let (name, number) = (proto.name(), proto.number());
        let options = bracketed([pseudo_options(proto, kind), settings(options)].concat());
        let is_group = proto.r#type() == Type::Group;
        let is_inline = |it: &&MessageDescriptor| {
            is_group || (label == "repeated " && it.is_map_entry() && it.name() == entry_name(name))
        };
        let inline = kind.as_message().filter(is_inline);
        let position = inline.and_then(|inline| waiting.iter().position(|it| it == inline));
        match position.and_then(|position| waiting.remove(position)) {
            Some(group) if is_group => {
                let head = format!("{label}group {} = {number}{options}", group.name());
                self.block(&head, |printer| printer.body(&group));
            }
            Some(entry) => {
                let key = type_name(&entry.map_entry_key_field().kind());
                let value = type_name(&entry.map_entry_value_field().kind());
                self.line(&format!("map<{key}, {value}> {name} = {number}{options};"));
            }
            None => self.line(&format!("{label}{} {name} = {number}{options};", type_name(kind))),
        }
    }

    fn enumeration(&mut self, it: &EnumDescriptor) {
        self.block(&format!("enum {}", it.name()), |printer| {
            printer.options(&it.options());
            let mut values: Vec<_> = it.values().collect();
            values.sort_by_key(|value| value.path().last().copied());
            for value in values {
                let options = bracketed(settings(&value.options()));
                printer.line(&format!("{} = {}{options};", value.name(), value.number()));
            }
            let proto = it.enum_descriptor_proto();
            proto
                .reserved_range
                .iter()
                .for_each(|it| printer.range("reserved", it.start(), it.end()));
            printer.reserved_names(&proto.reserved_name);
        });
    }

    fn range(&mut self, keyword: &str, first: i32, last: i32) {
        let rest = if first == last { String::new() } else { format!(" to {last}") };
        self.line(&format!("{keyword} {first}{rest};"));
    }

    fn reserved_names(&mut self, names: &[String]) {
        names.iter().for_each(|name| self.line(&format!("reserved {};", quoted(name.as_bytes()))));
    }

    fn service(&mut self, service: &ServiceDescriptor) {
        self.block(&format!("service {}", service.name()), |printer| {
            printer.options(&service.options());
            for method in service.methods() {
                let end = |is_stream: bool, message: MessageDescriptor| {
                    format!("({}.{})", if is_stream { "stream " } else { "" }, message.full_name())
                };
                let input = end(method.is_client_streaming(), method.input());
                let output = end(method.is_server_streaming(), method.output());
                let head = format!("rpc {}{input} returns {output}", method.name());
                printer.block(&head, |printer| printer.options(&method.options()));
            }
        });
    }
}

/// In the order of the text, where `MessageDescriptor::fields` goes by number.
pub(super) fn declared_fields(
    message: &MessageDescriptor,
) -> impl Iterator<Item = FieldDescriptor> {
    let numbers = message.descriptor_proto().field.iter().map(|it| it.number().cast_unsigned());
    numbers.filter_map(|number| message.get_field(number))
}

pub(super) fn type_name(kind: &Kind) -> String {
    match kind {
        Kind::Message(message) => format!(".{}", message.full_name()),
        Kind::Enum(it) => format!(".{}", it.full_name()),
        scalar => format!("{scalar:?}"),
    }
}

/// What is written as an option, but kept in the field itself.
fn pseudo_options(proto: &FieldDescriptorProto, kind: &Kind) -> Vec<String> {
    let default = proto.default_value.as_ref().map(|default| match kind {
        Kind::String => format!("default = {}", quoted(default.as_bytes())),
        // A descriptor holds these with their escapes.
        Kind::Bytes => format!("default = \"{default}\""),
        // Compilers differ in how they spell one number.
        Kind::Float => {
            format!("default = {}", default.parse().map_or(default.clone(), real::<f32>))
        }
        Kind::Double => {
            format!("default = {}", default.parse().map_or(default.clone(), real::<f64>))
        }
        _ => format!("default = {default}"),
    });
    let json_name = (proto.json_name.as_ref())
        .filter(|name| proto.extendee.is_none() && **name != camel_case(proto.name(), false))
        .map(|name| format!("json_name = {}", quoted(name.as_bytes())));
    default.into_iter().chain(json_name).collect()
}

fn bracketed(options: Vec<String>) -> String {
    if options.is_empty() { String::new() } else { format!(" [{}]", options.join(", ")) }
}

fn settings(options: &DynamicMessage) -> Vec<String> {
    assignments(options, " = ", ["(.", ")"])
}

/// One for each value of each field that is set. `around` encloses an extension's name.
fn assignments(message: &DynamicMessage, sign: &str, around: [&str; 2]) -> Vec<String> {
    let [open, close] = around;
    let fields = message.fields().map(|(it, value)| (it.name().to_owned(), it.kind(), value));
    let extensions = (message.extensions())
        .map(|(it, value)| (format!("{open}{}{close}", it.full_name()), it.kind(), value));
    let mut all = Vec::new();
    for (name, kind, value) in fields.chain(extensions) {
        all.extend(literals(&kind, value).iter().map(|literal| format!("{name}{sign}{literal}")));
    }
    all
}

fn literals(kind: &Kind, value: &Value) -> Vec<String> {
    vec![match value {
        Value::Bool(it) => it.to_string(),
        Value::I32(it) => it.to_string(),
        Value::I64(it) => it.to_string(),
        Value::U32(it) => it.to_string(),
        Value::U64(it) => it.to_string(),
        Value::F32(it) => real(*it),
        Value::F64(it) => real(*it),
        Value::String(it) => quoted(it.as_bytes()),
        Value::Bytes(it) => quoted(it),
        Value::EnumNumber(number) => (kind.as_enum().and_then(|it| it.get_value(*number)))
            .map_or_else(|| number.to_string(), |it| it.name().to_owned()),
        Value::Message(it) => format!("{{ {} }}", assignments(it, ": ", ["[", "]"]).join(", ")),
        Value::List(items) => return items.iter().flat_map(|item| literals(kind, item)).collect(),
        Value::Map(entries) => {
            let entry = kind.as_message().expect("a map's type is its entry");
            let of_values = entry.map_entry_value_field().kind();
            let print = |(key, value): (&prost_reflect::MapKey, &Value)| {
                let key = literals(kind, &key.clone().into()).concat();
                format!("{{ key: {key}, value: {} }}", literals(&of_values, value).concat())
            };
            let mut entries: Vec<_> = entries.iter().map(print).collect();
            entries.sort();
            return entries;
        }
    }]
}

fn real<T: std::fmt::Debug>(number: T) -> String {
    format!("{number:?}").to_lowercase()
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes.escape_ascii())
}

fn entry_name(field: &str) -> String {
    camel_case(field, true) + "Entry"
}

fn camel_case(name: &str, mut is_capital: bool) -> String {
    let mut joined = String::new();
    for letter in name.chars() {
        if letter != '_' {
            joined.push(if is_capital { letter.to_ascii_uppercase() } else { letter });
        }
        is_capital = letter == '_';
    }
    joined
}
