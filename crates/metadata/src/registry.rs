//! A namespace's schemas, as they are stored. The crate `klamm-schema` decides what may change.

use std::fmt;
use std::sync::Arc;

use imbl::ordmap::DiffItem::{Add, Remove, Update};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

/// What a schema, a version or a subject's rules are taken to cost beside their texts.
const ENTRY_BYTES: usize = 128;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct SchemaId(pub i32);

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub type Digest = [u8; 16];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum SchemaFormat {
    #[default]
    Avro,
    Json,
    Protobuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Compatibility {
    None,
    #[default]
    Backward,
    BackwardTransitive,
    Forward,
    ForwardTransitive,
    Full,
    FullTransitive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SchemaMode {
    #[default]
    Readwrite,
    Readonly,
    /// For a whole registry: read-only, whatever a subject's own mode.
    ReadonlyOverride,
    Import,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaReference {
    pub name: Arc<str>,
    pub subject: Arc<str>,
    pub version: i32,
}

/// JSON that is kept for clients, and means nothing to the broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Annex {
    pub metadata: Option<Arc<str>>,
    pub rule_set: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSchema {
    pub format: SchemaFormat,
    pub text: Arc<str>,
    pub references: Vec<SchemaReference>,
    pub annex: Annex,
    /// The same for every spelling of the schema with the same references.
    pub shape: Digest,
    /// What a record may name it by, instead of its id.
    pub guid: Digest,
}

impl StoredSchema {
    pub fn bytes(&self) -> usize {
        let annex = [&self.annex.metadata, &self.annex.rule_set].into_iter().flatten();
        let references = self.references.iter().map(|it| it.name.len() + it.subject.len());
        let parts = annex.map(|it| it.len()).chain(references).chain([self.text.len()]);
        parts.map(|bytes| bytes + ENTRY_BYTES).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SubjectVersion {
    pub id: SchemaId,
    /// Its schema is still served by id.
    pub is_deleted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaRules {
    pub level: Option<Compatibility>,
    pub mode: Option<SchemaMode>,
}

/// A stored format, as [`crate::Record`] is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RegistryEdit {
    Schema(SchemaId, Arc<StoredSchema>),
    /// A schema goes with its last version.
    Version {
        subject: Arc<str>,
        number: i32,
        version: Option<SubjectVersion>,
    },
    /// With no subject, the defaults of all.
    Rules {
        subject: Option<Arc<str>>,
        rules: SchemaRules,
    },
    /// No id up to this one is given out again.
    LastId(SchemaId),
}

pub type Versions = OrdMap<i32, SubjectVersion>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registry {
    revision: u64,
    last_id: SchemaId,
    bytes: usize,
    schemas: OrdMap<SchemaId, Arc<StoredSchema>>,
    subjects: OrdMap<Arc<str>, Versions>,
    rules: OrdMap<Option<Arc<str>>, SchemaRules>,
    /// Each schema under its shape and under its GUID.
    digests: OrdSet<(Digest, SchemaId)>,
    uses: OrdSet<(SchemaId, Arc<str>, i32)>,
    referrers: OrdSet<(Arc<str>, i32, SchemaId)>,
}

impl Registry {
    /// Differs after every change.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn last_id(&self) -> SchemaId {
        self.last_id
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn schema(&self, id: SchemaId) -> Option<&Arc<StoredSchema>> {
        self.schemas.get(&id)
    }

    pub fn schemas(&self) -> impl ExactSizeIterator<Item = (SchemaId, &Arc<StoredSchema>)> {
        self.schemas.iter().map(|(id, schema)| (*id, schema))
    }

    pub fn schemas_changed_since<'a>(
        &'a self,
        earlier: &'a Self,
    ) -> impl Iterator<Item = SchemaId> {
        let changes = earlier.schemas.diff(&self.schemas);
        changes.map(|(Add(id, _) | Remove(id, _) | Update { new: (id, _), .. })| *id)
    }

    /// The schemas that have this shape or GUID.
    pub fn ids_of(&self, digest: Digest) -> impl Iterator<Item = SchemaId> {
        let from = self.digests.range((digest, SchemaId(0))..);
        from.take_while(move |it| it.0 == digest).map(|it| it.1)
    }

    /// Never empty.
    pub fn subject(&self, name: &str) -> Option<&Versions> {
        self.subjects.get(name)
    }

    pub fn subjects<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a Arc<str>, &'a Versions)> {
        let from = self.subjects.range(Arc::<str>::from(prefix)..);
        from.take_while(move |(name, _)| name.starts_with(prefix))
    }

    /// The subjects and versions that have a schema, from the subject `first` on.
    pub fn uses<'a>(
        &'a self,
        id: SchemaId,
        first: &str,
    ) -> impl Iterator<Item = (&'a Arc<str>, i32, SubjectVersion)> + use<'a> {
        let uses = self.uses.range((id, Arc::<str>::from(first), 0)..);
        let uses = uses.take_while(move |it| it.0 == id);
        uses.map(|(_, subject, number)| (subject, *number, self.subjects[subject][number]))
    }

    /// The schemas that name this version among their references.
    pub fn referrers<'a>(
        &'a self,
        subject: &'a str,
        number: i32,
    ) -> impl Iterator<Item = SchemaId> {
        let from = self.referrers.range((Arc::<str>::from(subject), number, SchemaId(0))..);
        from.take_while(move |it| *it.0 == *subject && it.1 == number).map(|it| it.2)
    }

    pub fn rules(&self, subject: Option<&str>) -> SchemaRules {
        self.rules.get(&subject.map(Arc::from)).copied().unwrap_or_default()
    }

    pub fn apply(&mut self, edit: &RegistryEdit) {
        match edit {
            RegistryEdit::Schema(id, schema) => {
                self.set_schema(*id, None);
                self.set_schema(*id, Some(schema));
                self.last_id = self.last_id.max(*id);
            }
            RegistryEdit::Version { subject, number, version } => {
                self.set_version(subject, *number, *version);
            }
            RegistryEdit::Rules { subject, rules } => {
                let bytes = ENTRY_BYTES + subject.as_ref().map_or(0, |it| it.len());
                self.bytes -= self.rules.remove(subject).map_or(0, |_| bytes);
                if *rules != SchemaRules::default() {
                    self.rules.insert(subject.clone(), *rules);
                    self.bytes += bytes;
                }
            }
            RegistryEdit::LastId(id) => self.last_id = self.last_id.max(*id),
        }
    }

    pub(crate) fn revise(&mut self, revision: Option<u64>, edits: &[RegistryEdit]) {
        self.revision = revision.unwrap_or(self.revision);
        edits.iter().for_each(|edit| self.apply(edit));
    }

    fn set_schema(&mut self, id: SchemaId, schema: Option<&Arc<StoredSchema>>) {
        let key = |it: &SchemaReference| (it.subject.clone(), it.version, id);
        if let Some(schema) = schema {
            self.schemas.insert(id, schema.clone());
            self.digests.extend([(schema.shape, id), (schema.guid, id)]);
            self.referrers.extend(schema.references.iter().map(key));
            self.bytes += schema.bytes();
        } else if let Some(schema) = self.schemas.remove(&id) {
            self.digests.remove(&(schema.shape, id));
            self.digests.remove(&(schema.guid, id));
            schema.references.iter().for_each(|it| drop(self.referrers.remove(&key(it))));
            self.bytes -= schema.bytes();
        }
    }

    fn set_version(&mut self, subject: &Arc<str>, number: i32, version: Option<SubjectVersion>) {
        let versions = self.subjects.entry(subject.clone()).or_default();
        let before = match version {
            Some(version) => versions.insert(number, version),
            None => versions.remove(&number),
        };
        if versions.is_empty() {
            self.subjects.remove(subject);
        }
        if let Some(before) = before {
            self.uses.remove(&(before.id, subject.clone(), number));
            self.bytes -= ENTRY_BYTES + subject.len();
        }
        if let Some(version) = version {
            self.uses.insert((version.id, subject.clone(), number));
            self.bytes += ENTRY_BYTES + subject.len();
        }
        if let Some(unused) = before.filter(|it| self.uses(it.id, "").next().is_none()) {
            self.set_schema(unused.id, None);
        }
    }

    /// Edits that rebuild all but the schemas themselves.
    pub(crate) fn outline(&self) -> Vec<RegistryEdit> {
        let versions = self.subjects.iter().flat_map(|(subject, versions)| {
            versions.iter().map(|(&number, &version)| RegistryEdit::Version {
                subject: subject.clone(),
                number,
                version: Some(version),
            })
        });
        let rules = self.rules.clone().into_iter();
        let rules = rules.map(|(subject, rules)| RegistryEdit::Rules { subject, rules });
        versions.chain(rules).chain([RegistryEdit::LastId(self.last_id)]).collect()
    }
}
