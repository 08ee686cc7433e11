//! Answers questions about one registry at one moment.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;

use klamm_formats::{Bundle, Format, Import, MAX_IMPORTS, Schema};
use klamm_metadata::{
    Compatibility, Digest, Registry, SchemaFormat, SchemaId, SchemaMode, SchemaReference,
    StoredSchema, SubjectVersion,
};
use ring::digest::{Context, SHA256};
use serde_json::Value;

use crate::compiler::compile;
use crate::{Budget, Compiler, Draft, Fault};

pub(crate) const MAX_NAME_BYTES: usize = 1024;
const MAX_OBJECTIONS: usize = 20;

/// Its methods that take a [`Draft`] or compile a schema may be too slow for an async thread.
#[derive(Clone)]
pub struct Catalog {
    pub registry: Arc<Registry>,
    pub compiler: Arc<Compiler>,
    /// The link that fills it, and whose source must stay free to give out any id.
    pub link: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pick {
    Latest,
    Number(i32),
}

impl FromStr for Pick {
    type Err = Fault;

    fn from_str(text: &str) -> Result<Self, Fault> {
        match text.trim().parse() {
            Ok(number @ 1..) => Ok(Self::Number(number)),
            Ok(-1) => Ok(Self::Latest),
            _ if text.trim().eq_ignore_ascii_case("latest") => Ok(Self::Latest),
            _ => Err(Fault::InvalidVersion),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Found {
    pub subject: Arc<str>,
    pub number: i32,
    pub version: SubjectVersion,
    pub schema: Arc<StoredSchema>,
}

/// A draft that has been understood.
pub(crate) struct Parsed {
    pub(crate) schema: Arc<Schema>,
    pub(crate) references: Vec<SchemaReference>,
    pub(crate) shape: Digest,
}

pub fn value_subject(topic: &str) -> String {
    format!("{topic}-value")
}

/// The topic whose rights count for a subject.
pub fn topic_of(subject: &str) -> &str {
    subject.strip_suffix("-value").or(subject.strip_suffix("-key")).unwrap_or(subject)
}

pub(crate) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    *context.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}

pub(crate) fn shape(format: SchemaFormat, text: &str, references: &[SchemaReference]) -> Digest {
    let mut references: Vec<_> = references
        .iter()
        .map(|it| format!("{}\0{}\0{}", it.name, it.subject, it.version))
        .collect();
    references.sort();
    let head = [&[format as u8][..], text.as_bytes()];
    digest(head.into_iter().chain(references.iter().map(String::as_bytes)))
}

pub(crate) fn format_of(format: SchemaFormat) -> Format {
    match format {
        SchemaFormat::Avro => Format::Avro,
        SchemaFormat::Json => Format::Json,
        SchemaFormat::Protobuf => Format::Protobuf,
    }
}

impl Catalog {
    pub fn schema(&self, id: SchemaId) -> Result<&Arc<StoredSchema>, Fault> {
        self.registry.schema(id).ok_or(Fault::UnknownSchema)
    }

    /// Oldest first, and never empty.
    pub fn versions(
        &self,
        subject: &str,
        with_deleted: bool,
    ) -> Result<impl DoubleEndedIterator<Item = Found> + use<'_>, Fault> {
        let is_shown = move |version: &SubjectVersion| with_deleted || !version.is_deleted;
        let versions = self.registry.subject(subject).filter(|all| all.values().any(is_shown));
        let subject = Arc::<str>::from(subject);
        let versions = versions.ok_or_else(|| Fault::UnknownSubject(subject.clone()))?;
        let shown = versions.iter().filter(move |(_, version)| is_shown(version));
        Ok(shown.map(move |(&number, &version)| self.found(&subject, number, version)))
    }

    fn found(&self, subject: &Arc<str>, number: i32, version: SubjectVersion) -> Found {
        let schema = self.schema(version.id).expect("a schema lasts as long as its versions");
        Found { subject: subject.clone(), number, version, schema: schema.clone() }
    }

    pub fn version(&self, subject: &str, pick: Pick, with_deleted: bool) -> Result<Found, Fault> {
        let mut all = self.versions(subject, with_deleted)?;
        let Pick::Number(number) = pick else {
            return Ok(all.next_back().expect("there is at least one"));
        };
        let version = self.registry.subject(subject).and_then(|all| all.get(&number));
        let version = version.filter(|it| with_deleted || !it.is_deleted);
        Ok(self.found(&subject.into(), number, *version.ok_or(Fault::UnknownVersion(number))?))
    }

    /// The newest version of `subject` that has this schema.
    pub(crate) fn use_in(&self, subject: &str, id: SchemaId, with_deleted: bool) -> Option<Found> {
        let uses = self.registry.uses(id, subject).take_while(|(name, ..)| ***name == *subject);
        let (subject, number, version) =
            uses.filter(|(.., it)| with_deleted || !it.is_deleted).last()?;
        Some(self.found(subject, number, version))
    }

    /// The schemas that refer to a version.
    pub fn referrers<'a>(
        &'a self,
        of: &'a Found,
        with_deleted: bool,
    ) -> impl Iterator<Item = SchemaId> {
        self.registry.referrers(&of.subject, of.number).filter(move |&id| {
            with_deleted || self.registry.uses(id, "").any(|(.., it)| !it.is_deleted)
        })
    }

    /// Whether a subject that `sees` accepts has a schema that needs this version, directly or not.
    pub fn is_needed_by(&self, subject: &str, number: i32, sees: impl Fn(&str) -> bool) -> bool {
        let mut open: Vec<_> = self.registry.referrers(subject, number).collect();
        let mut seen: HashSet<_> = open.iter().copied().collect();
        while let Some(id) = open.pop() {
            for (subject, number, _) in self.registry.uses(id, "") {
                if sees(subject) {
                    return true;
                }
                open.extend(self.registry.referrers(subject, number).filter(|&it| seen.insert(it)));
            }
        }
        false
    }

    pub fn look_up(
        &self,
        subject: &str,
        draft: &Draft,
        with_deleted: bool,
    ) -> Result<Found, Fault> {
        drop(self.versions(subject, with_deleted)?);
        let shape = self.parse(draft)?.shape;
        self.matching(subject, draft, shape, with_deleted).ok_or(Fault::UnknownSchema)
    }

    /// The newest version whose metadata has these properties.
    pub fn latest_with(
        &self,
        subject: &str,
        properties: &[(String, String)],
        with_deleted: bool,
    ) -> Result<Found, Fault> {
        let has_all = |it: &Found| {
            let metadata = Value::from(Draft::of(it.version.id, &it.schema).metadata);
            properties.iter().all(|(key, value)| metadata["properties"][key] == **value)
        };
        self.versions(subject, with_deleted)?.rfind(has_all).ok_or(Fault::UnknownSchema)
    }

    pub(crate) fn matching(
        &self,
        subject: &str,
        draft: &Draft,
        shape: Digest,
        with_deleted: bool,
    ) -> Option<Found> {
        let ids = self.registry.ids_of(shape);
        ids.filter_map(|id| self.use_in(subject, id, with_deleted))
            .filter(|it| draft.annex(&it.schema.annex) == it.schema.annex)
            .max_by_key(|it| (!it.version.is_deleted, it.number))
    }

    /// The level in force. With no subject, the default of all.
    pub fn level(&self, subject: Option<&str>) -> Compatibility {
        let own = self.registry.rules(subject).level;
        own.or(self.registry.rules(None).level).unwrap_or_default()
    }

    pub fn mode(&self, subject: Option<&str>) -> SchemaMode {
        match self.registry.rules(None).mode.unwrap_or_default() {
            SchemaMode::ReadonlyOverride => SchemaMode::ReadonlyOverride,
            default => self.registry.rules(subject).mode.unwrap_or(default),
        }
    }

    /// Why the subject's level forbids a draft: after one version, or after those that count.
    pub fn objections(
        &self,
        subject: &str,
        after: Option<Pick>,
        draft: &Draft,
    ) -> Result<Vec<String>, Fault> {
        let earlier = match after.map(|pick| self.version(subject, pick, false)) {
            None => self.predecessors(subject),
            Some(Err(_)) if after == Some(Pick::Latest) => Vec::new(),
            Some(Err(Fault::UnknownSubject(_))) if let Some(Pick::Number(number)) = after => {
                return Err(Fault::UnknownVersion(number));
            }
            Some(found) => vec![found?],
        };
        self.compare(subject, &self.parse(draft)?.schema, earlier)
    }

    /// The versions with which a new one must be compatible, newest first.
    pub(crate) fn predecessors(&self, subject: &str) -> Vec<Found> {
        use Compatibility::{BackwardTransitive, ForwardTransitive, FullTransitive};
        let count = match self.level(Some(subject)) {
            BackwardTransitive | ForwardTransitive | FullTransitive => usize::MAX,
            _ => 1,
        };
        self.versions(subject, false).into_iter().flatten().rev().take(count).collect()
    }

    pub(crate) fn compare(
        &self,
        subject: &str,
        new: &Schema,
        earlier: Vec<Found>,
    ) -> Result<Vec<String>, Fault> {
        use Compatibility::*;
        let (backward, forward) = match self.level(Some(subject)) {
            None => return Ok(Vec::new()),
            Backward | BackwardTransitive => (true, false),
            Forward | ForwardTransitive => (false, true),
            Full | FullTransitive => (true, true),
        };
        let (mut all, mut budget) = (Vec::new(), Budget::default());
        for Found { number, schema, .. } in earlier {
            let old = match self.compiled_within(&schema, &mut budget) {
                Ok(old) => old,
                Err(Fault::TooMuch) => return Err(Fault::TooMuch),
                Err(why) => return Ok(vec![format!("version {number} cannot be compared. {why}")]),
            };
            if backward {
                let why = new.objections_to(&old).into_iter();
                all.extend(why.map(|why| format!("it cannot read version {number}, as {why}")));
            }
            if forward {
                let why = old.objections_to(new).into_iter();
                all.extend(why.map(|why| format!("version {number} cannot read it, as {why}")));
            }
            if all.len() >= MAX_OBJECTIONS {
                break;
            }
        }
        all.truncate(MAX_OBJECTIONS);
        Ok(all)
    }

    pub fn compiled(&self, stored: &Arc<StoredSchema>) -> Result<Arc<Schema>, Fault> {
        self.compiled_within(stored, &mut Budget::default())
    }

    pub(crate) fn compiled_within(
        &self,
        stored: &Arc<StoredSchema>,
        budget: &mut Budget,
    ) -> Result<Arc<Schema>, Fault> {
        let bundle = || self.bundle(stored.format, &stored.text, &stored.references);
        self.compiler.compiled(stored, budget, bundle)
    }

    pub(crate) fn parse(&self, draft: &Draft) -> Result<Parsed, Fault> {
        let resolve = |it: &SchemaReference| {
            if it.name.len().max(it.subject.len()) > MAX_NAME_BYTES {
                let why = format!("a reference has a name of over {MAX_NAME_BYTES} bytes");
                return Err(Fault::Invalid(why));
            }
            Ok(SchemaReference { version: self.referenced(it)?.number, ..it.clone() })
        };
        let references = draft.references.iter().flatten().take(MAX_IMPORTS + 1).map(resolve);
        let references = references.collect::<Result<Vec<_>, _>>()?;
        let format = draft.schema_type.unwrap_or_default();
        let schema = compile(&self.bundle(format, &draft.schema, &references)?)?;
        let shape = shape(format, schema.normal_form(), &references);
        Ok(Parsed { schema, references, shape })
    }

    fn referenced(&self, reference: &SchemaReference) -> Result<Found, Fault> {
        let SchemaReference { name, subject, version } = reference;
        let pick = if *version == -1 { Pick::Latest } else { Pick::Number(*version) };
        self.version(subject, pick, pick != Pick::Latest).map_err(|_| {
            Fault::Invalid(format!(
                "its reference {name:?} is to version {version} of subject '{subject}', which does \
                 not exist"
            ))
        })
    }

    /// A text with all that it refers to, directly or not.
    pub(crate) fn bundle(
        &self,
        format: SchemaFormat,
        text: &Arc<str>,
        references: &[SchemaReference],
    ) -> Result<Bundle, Fault> {
        let mut bundle = Bundle { format: format_of(format), text: text.clone(), imports: vec![] };
        self.import(references, &mut bundle, &mut HashSet::new())?;
        Ok(bundle)
    }

    fn import(
        &self,
        references: &[SchemaReference],
        bundle: &mut Bundle,
        seen: &mut HashSet<Arc<str>>,
    ) -> Result<(), Fault> {
        let too_many =
            || Fault::Invalid(format!("it has more than {MAX_IMPORTS} references in all"));
        if references.len() > MAX_IMPORTS {
            return Err(too_many());
        }
        for reference in references {
            // A name means one schema in a bundle, and the first reference decides which.
            if !seen.insert(reference.name.clone()) {
                continue;
            } else if seen.len() > MAX_IMPORTS {
                return Err(too_many());
            }
            let schema = self.referenced(reference)?.schema;
            if format_of(schema.format) != bundle.format {
                let why = format!("its reference {:?} is of another type", reference.name);
                return Err(Fault::Invalid(why));
            }
            self.import(&schema.references, bundle, seen)?;
            bundle.imports.push(Import { name: reference.name.clone(), text: schema.text.clone() });
        }
        Ok(())
    }
}
