//! The specification's rules of schema resolution. Each pair of types is compared once, from a
//! queue, so neither recursive types nor long chains of them cost any stack.

use std::collections::HashSet;

use super::writer::Writer;
use super::{Avro, Enum, Record, Type, TypeId, split_name};
use crate::MAX_OBJECTIONS;
use crate::errors::Fault;

/// A step is a field, symbol or union branch looked at.
const MAX_STEPS: usize = 4 << 20;

impl Avro {
    pub(crate) fn objections_to(&self, writer: &Self) -> Vec<Fault> {
        let mut comparison = Comparison {
            readers: &self.types,
            writers: &writer.types,
            defaults: Writer::new(self, 0),
            pairs: vec![Pair { reader: self.root, writer: writer.root, parent: None }],
            seen: HashSet::from([(self.root, writer.root)]),
            current: 0,
            steps: 0,
            faults: Vec::new(),
        };
        while comparison.current < comparison.pairs.len() && !comparison.has_enough() {
            if comparison.steps > MAX_STEPS {
                return vec![Fault::new("is too intricate to compare")];
            }
            comparison.compare();
            comparison.current += 1;
        }
        comparison.faults
    }
}

struct Pair<'a> {
    reader: TypeId,
    writer: TypeId,
    /// The pair that led here, and by which step of a path. A union's branch is no step.
    parent: Option<(usize, &'a str)>,
}

struct Comparison<'a> {
    readers: &'a [Type],
    writers: &'a [Type],
    defaults: Writer<'a>,
    pairs: Vec<Pair<'a>>,
    seen: HashSet<(TypeId, TypeId)>,
    current: usize,
    steps: usize,
    faults: Vec<Fault>,
}

impl<'a> Comparison<'a> {
    fn compare(&mut self) {
        let Pair { reader: reader_id, writer: writer_id, .. } = self.pairs[self.current];
        match (&self.readers[reader_id], &self.writers[writer_id]) {
            (_, Type::Union(branches)) => {
                branches.iter().for_each(|branch| self.follow(reader_id, *branch, ""));
            }
            (Type::Union(branches), writer) => {
                self.steps += branches.len();
                let ranked = |id: &TypeId| Some((kinship(&self.readers[*id], writer)?, *id));
                match branches.iter().filter_map(ranked).min() {
                    Some((_, branch)) => self.follow(branch, writer_id, ""),
                    None => self.object(Fault::new(format!(
                        "may be written as {}, which the reader's union lacks",
                        writer.label()
                    ))),
                }
            }
            (reader, writer) if kinship(reader, writer).is_none() => {
                let (reader, writer) = (describe(reader), describe(writer));
                self.object(Fault::new(format!("is written as {writer} but read as {reader}")));
            }
            (Type::Array(reader), Type::Array(writer)) => self.follow(*reader, *writer, "[]"),
            (Type::Map(reader), Type::Map(writer)) => self.follow(*reader, *writer, "*"),
            (Type::Fixed(_, read), Type::Fixed(_, written)) if read != written => {
                self.object(Fault::new(format!("is written as {written} bytes, read as {read}")));
            }
            (Type::Enum(reader), Type::Enum(writer)) => self.symbols(reader, writer),
            (Type::Record(reader), Type::Record(writer)) => self.fields(reader, writer),
            _ => {}
        }
    }

    fn symbols(&mut self, reader: &Enum, writer: &Enum) {
        self.steps += writer.symbols.len();
        let lacking = writer.symbols.iter().filter(|it| !reader.positions.contains_key(*it));
        let lacking: Vec<_> = lacking.map(String::as_str).collect();
        if !lacking.is_empty() && !reader.has_default {
            let lacking = lacking.join(", ");
            self.object(Fault::new(format!("may be {lacking}, which the reader's enum lacks")));
        }
    }

    fn fields(&mut self, reader: &'a Record, writer: &Record) {
        for field in &reader.fields {
            self.steps += 1 + field.aliases.len();
            let mut names = [&field.name].into_iter().chain(&field.aliases);
            let problem = match names.find_map(|name| writer.positions.get(name)) {
                Some(position) => {
                    self.follow(field.of, writer.fields[*position].of, &field.name);
                    continue;
                }
                None if field.default.is_none() => "has no default",
                None if self.defaults.has_usable_default(field) => continue,
                None => "has a default that does not fit it",
            };
            self.object(Fault::new(format!("is not written, and {problem}")).in_field(&field.name));
        }
    }

    fn follow(&mut self, reader: TypeId, writer: TypeId, step: &'a str) {
        self.steps += 1;
        if self.seen.insert((reader, writer)) {
            self.pairs.push(Pair { reader, writer, parent: Some((self.current, step)) });
        }
    }

    fn object(&mut self, mut fault: Fault) {
        if self.has_enough() {
            return;
        }
        let mut at = self.current;
        while let Some((parent, step)) = self.pairs[at].parent {
            if !step.is_empty() {
                fault = fault.in_field(step);
            }
            at = parent;
        }
        self.faults.push(fault);
    }

    fn has_enough(&self) -> bool {
        self.faults.len() >= MAX_OBJECTIONS
    }
}

/// How a reader's type matches a writer's, the closest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Kinship {
    Same,
    Alias,
    OtherNamespace,
    Promotion,
}

fn kinship(reader: &Type, writer: &Type) -> Option<Kinship> {
    match (reader, writer) {
        (Type::Long, Type::Int(_))
        | (Type::Float, Type::Int(_) | Type::Long)
        | (Type::Double, Type::Int(_) | Type::Long | Type::Float)
        | (Type::String, Type::Bytes)
        | (Type::Bytes, Type::String) => Some(Kinship::Promotion),
        _ if reader.kind() != writer.kind() => None,
        _ if reader.label() == writer.label() => Some(Kinship::Same),
        _ => {
            let (reader, written) = (reader.name()?, &writer.name()?.full);
            if reader.aliases.binary_search(written).is_ok() {
                return Some(Kinship::Alias);
            }
            (split_name(&reader.full).1 == split_name(written).1).then_some(Kinship::OtherNamespace)
        }
    }
}

fn describe(it: &Type) -> String {
    it.name().map_or_else(|| it.kind().to_owned(), |name| format!("{} {}", it.kind(), name.full))
}
