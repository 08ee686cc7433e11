//! Whether a reader accepts every value that a writer does, as far as their keywords show it.
//!
//! Confluent's rules follow from that one question. A writer that is open to other properties may
//! have written anything under a name that the reader now declares, so that is an objection; one
//! that is closed cannot have. As there, a newly required property passes if it has a default, and
//! `if`, `contains`, `propertyNames` and the `unevaluated` keywords are not compared.

use std::collections::{BTreeSet, HashMap};

use super::implication::{self, Types};
use super::{ANYTHING, Json, NOTHING, Node, NodeId, ROOT};
use crate::MAX_OBJECTIONS;
use crate::errors::Fault;

const MAX_STEPS: usize = 1 << 20;
/// Questions within each other. A nested property takes two, and a reference two more.
const MAX_DEPTH: usize = 512;

impl Json {
    pub(crate) fn objections_to(&self, writer: &Self) -> Vec<Fault> {
        let mut comparison = Comparison {
            reader: self,
            writer,
            is_negated: false,
            answers: HashMap::new(),
            assumed: Vec::new(),
            steps: 0,
            depth: 0,
        };
        let faults = comparison.reads(ROOT, ROOT);
        if comparison.steps > MAX_STEPS {
            return vec![Fault::new("is too intricate to compare")];
        }
        faults
    }
}

/// Which of a reader's demands is in question.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Demand {
    Whole,
    /// Those besides `allOf`, `anyOf` and `oneOf`.
    Own,
    AnyOf,
    OneOf,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Question {
    demand: Demand,
    reader: NodeId,
    writer: NodeId,
    /// Only the writer's values of these types count.
    types: Types,
}

struct Comparison<'a> {
    reader: &'a Json,
    writer: &'a Json,
    /// Within a `not`, the two have changed places.
    is_negated: bool,
    answers: HashMap<(Question, bool), Vec<Fault>>,
    /// A question that leads back to itself is assumed to raise no objection. If it then does, the
    /// answers that may rest on the assumption are taken back.
    assumed: Vec<(Question, bool)>,
    steps: usize,
    depth: usize,
}

impl<'a> Comparison<'a> {
    fn reads(&mut self, reader: NodeId, writer: NodeId) -> Vec<Fault> {
        self.ask(Question { demand: Demand::Whole, reader, writer, types: Types::ALL })
    }

    fn ask(&mut self, mut question: Question) -> Vec<Fault> {
        self.steps += if self.depth == MAX_DEPTH { MAX_STEPS } else { 1 };
        question.types = question.types.and(Types::of(&self.writer.nodes[question.writer]));
        if self.steps > MAX_STEPS
            || question.reader == ANYTHING
            || question.writer == NOTHING
            || question.types.is_empty()
        {
            return Vec::new();
        }
        let key = (question, self.is_negated);
        if let Some(faults) = self.answers.get(&key) {
            self.steps += faults.len();
            return faults.clone();
        }
        let earlier = self.assumed.len();
        self.answers.insert(key, Vec::new());
        self.assumed.push(key);
        self.depth += 1;
        let mut faults = match question.demand {
            Demand::Whole => self.whole(question),
            Demand::Own | Demand::AnyOf | Demand::OneOf => self.part(question),
        };
        self.depth -= 1;
        if !faults.is_empty() {
            faults.truncate(MAX_OBJECTIONS);
            self.steps += faults.len();
            self.assumed.drain(earlier..).for_each(|key| drop(self.answers.remove(&key)));
            self.answers.insert(key, faults.clone());
        }
        faults
    }

    fn whole(&mut self, question: Question) -> Vec<Fault> {
        let reader = &self.reader.nodes[question.reader];
        let mut faults = self.ask(Question { demand: Demand::Own, ..question });
        for (demand, choices) in [(Demand::AnyOf, &reader.any_of), (Demand::OneOf, &reader.one_of)]
        {
            if !choices.is_empty() {
                faults.extend(self.ask(Question { demand, ..question }));
            }
        }
        for member in &reader.all_of {
            faults.extend(self.ask(Question { reader: *member, ..question }));
        }
        faults
    }

    /// A demand is met by the writer's own keywords, by one of the schemas that its values all fit,
    /// or by each of its choices.
    fn part(&mut self, question: Question) -> Vec<Fault> {
        let writer = &self.writer.nodes[question.writer];
        let is_bare = writer.assertions.is_none() && writer.properties.is_empty();
        let mut faults = match question.demand {
            Demand::Own => self.own(question),
            _ => self.choice(question),
        };
        let members = writer.all_of.iter().map(std::slice::from_ref);
        for group in members.chain([writer.any_of.as_slice(), &writer.one_of]) {
            if faults.is_empty() || group.is_empty() {
                continue;
            }
            let mut others = Vec::new();
            for writer in group {
                others.extend(self.ask(Question { writer: *writer, ..question }));
            }
            // What a bare reference or choice lacks says nothing of what it stands for.
            if others.is_empty() || is_bare {
                faults = others;
            }
        }
        faults
    }

    fn choice(&mut self, question: Question) -> Vec<Fault> {
        let reader = &self.reader.nodes[question.reader];
        let choices =
            if question.demand == Demand::AnyOf { &reader.any_of } else { &reader.one_of };
        'types: for types in question.types.each() {
            let mut near_misses = Vec::new();
            for choice in choices {
                let faults = self.ask(Question {
                    demand: Demand::Whole,
                    reader: *choice,
                    types,
                    ..question
                });
                if faults.is_empty() {
                    continue 'types;
                }
                if !Types::of(self.reader.resolved(*choice)).and(types).is_empty() {
                    near_misses.push(faults);
                }
            }
            return match <[_; 1]>::try_from(near_misses) {
                Ok([faults]) => faults,
                Err(_) => vec![Fault::new(format!(
                    "may be written as {types} that fits none of the reader's choices"
                ))],
            };
        }
        Vec::new()
    }

    fn own(&mut self, question: Question) -> Vec<Fault> {
        if question.reader == NOTHING {
            return vec![Fault::new("may be written, but the reader does not allow it")];
        }
        let reader = &self.reader.nodes[question.reader];
        let writer = &self.writer.nodes[question.writer];
        let mut faults = self.assertions(reader, writer, question.types);
        let shared = question.types.and(Types::of(reader));
        if shared.has(Types::OBJECT) {
            faults.extend(self.required(reader, writer));
            faults.extend(self.properties(reader, writer));
            faults.extend(self.other_properties(reader, writer));
        }
        if shared.has(Types::ARRAY) {
            faults.extend(self.items(reader, writer));
        }
        if let Some(excluded) = reader.not
            && !self.excludes_no_more(excluded, writer.not.unwrap_or(NOTHING))
        {
            faults.push(Fault::new("may be written as what the reader's \"not\" rules out"));
        }
        faults
    }

    fn assertions(&mut self, reader: &Node, writer: &Node, types: Types) -> Vec<Fault> {
        let both = || reader.assertions.iter().chain(&writer.assertions);
        self.steps += both().map(|it| it.weight).sum::<usize>() / 64;
        if let (Some(read), Some(written)) = (&reader.assertions, &writer.assertions)
            && read.keywords == written.keywords
        {
            return Vec::new();
        }
        for value in implication::listed_values(writer).unwrap_or_default() {
            self.steps += both().map(|it| it.steps_for(value)).sum::<usize>();
        }
        if self.steps > MAX_STEPS {
            Vec::new()
        } else {
            implication::objections(reader, writer, types)
        }
    }

    fn excludes_no_more(&mut self, by_reader: NodeId, by_writer: NodeId) -> bool {
        self.change_places();
        let faults = self.reads(by_writer, by_reader);
        self.change_places();
        faults.is_empty()
    }

    fn change_places(&mut self) {
        std::mem::swap(&mut self.reader, &mut self.writer);
        self.is_negated ^= true;
    }

    fn required(&self, reader: &Node, writer: &Node) -> Vec<Fault> {
        let has_default = |name: &str| {
            reader.properties.get(name).is_some_and(|id| {
                self.reader.nodes[*id].default.is_some()
                    || self.reader.resolved(*id).default.is_some()
            })
        };
        let written = implication::names(writer.keyword("required"));
        (implication::names(reader.keyword("required")).difference(&written))
            .filter(|name| !has_default(name))
            .take(MAX_OBJECTIONS)
            .map(|name| Fault::new("is required, but the writer may leave it out").in_field(name))
            .collect()
    }

    fn properties(&mut self, reader: &'a Node, writer: &'a Node) -> Vec<Fault> {
        let mut faults = Vec::new();
        let names: BTreeSet<_> = reader.properties.keys().chain(writer.properties.keys()).collect();
        for name in names {
            let patterns = reader.pattern_properties.iter().chain(&writer.pattern_properties);
            self.steps += patterns.map(|(it, _)| 1 + it.steps_for_text(name)).sum::<usize>();
            if self.steps > MAX_STEPS || faults.len() >= MAX_OBJECTIONS {
                break;
            }
            let written = schema_of(writer, name);
            let mut found = self.reads(schema_of(reader, name), written);
            if written == ANYTHING && !found.is_empty() && !writer.properties.contains_key(name) {
                found = vec![Fault::new(
                    "is new, and the writer's open content model lets it hold anything \
                     (\"additionalProperties\": false would close it)",
                )];
            }
            faults.extend(found.into_iter().map(|fault| fault.in_field(name)));
        }
        faults
    }

    fn other_properties(&mut self, reader: &'a Node, writer: &'a Node) -> Vec<Fault> {
        let rest = |node: &Node| node.additional_properties.unwrap_or(ANYTHING);
        let mut faults = self.reads(rest(reader), rest(writer));
        let patterns = |node: &'a Node| -> HashMap<_, _> {
            node.pattern_properties.iter().map(|(it, id)| (&it.keywords["pattern"], *id)).collect()
        };
        let (read, written) = (patterns(reader), patterns(writer));
        for (pattern, _) in reader.pattern_properties.iter().chain(&writer.pattern_properties) {
            let pattern = &pattern.keywords["pattern"];
            let reader = read.get(pattern).copied().unwrap_or(rest(reader));
            let writer = written.get(pattern).copied().unwrap_or(rest(writer));
            faults.extend(self.reads(reader, writer));
        }
        faults = faults.into_iter().map(|fault| fault.in_field("*")).collect();
        for (name, id) in &reader.dependent_schemas {
            let written = writer.dependent_schemas.get(name).copied().unwrap_or(ANYTHING);
            if !self.reads(*id, written).is_empty() {
                faults.push(Fault::new("has a stricter dependency in the reader").in_field(name));
            }
        }
        faults
    }

    fn items(&mut self, reader: &Node, writer: &Node) -> Vec<Fault> {
        let at = |node: &Node, position: usize| {
            node.prefix_items.get(position).copied().or(node.later_items).unwrap_or(ANYTHING)
        };
        let listed = reader.prefix_items.len().max(writer.prefix_items.len());
        let mut faults = Vec::new();
        for position in 0..=listed {
            let found = self.reads(at(reader, position), at(writer, position));
            faults.extend(found.into_iter().map(|fault| {
                if position < listed { fault.in_item(position) } else { fault.in_item("") }
            }));
        }
        faults
    }
}

fn schema_of(node: &Node, property: &str) -> NodeId {
    let by_pattern = || {
        let mut patterns = node.pattern_properties.iter();
        patterns.find(|(it, _)| it.hold_for(&property.into())).map(|(_, id)| *id)
    };
    let declared = node.properties.get(property).copied().or_else(by_pattern);
    declared.or(node.additional_properties).unwrap_or(ANYTHING)
}
