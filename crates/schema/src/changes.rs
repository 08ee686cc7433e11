//! Decides what clients' changes make of a registry.

use std::sync::Arc;

use klamm_formats::MAX_SCHEMA_BYTES;
use klamm_metadata::{
    Annex, Compatibility, Digest, RegistryEdit, SchemaId, SchemaMode, SchemaRules, StoredSchema,
    SubjectVersion,
};
use uuid::Uuid;

use crate::catalog::{MAX_NAME_BYTES, Parsed, digest};
use crate::{Catalog, Draft, Fault, Found, Pick};

/// The answer for the client, which holds once the edits are stored.
pub type Changed<T> = Result<(T, Vec<RegistryEdit>), Fault>;

fn not_permitted<T>(why: String) -> Result<T, Fault> {
    Err(Fault::NotPermitted(why))
}

pub(crate) fn check_subject(name: &str) -> Result<(), Fault> {
    let why = if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        format!("A subject's name has 1 to {MAX_NAME_BYTES} bytes, and no control character.")
    } else if name.starts_with(":.") {
        "Klamm has no contexts. Use a namespace, which has a registry of its own.".into()
    } else {
        return Ok(());
    };
    Err(Fault::InvalidSubject(why))
}

/// The draft's own, if it comes from another registry.
pub(crate) fn guid(draft: &Draft, shape: Digest, annex: &Annex) -> Digest {
    let own = draft.guid.as_deref().filter(|_| draft.chosen_id().is_some());
    own.and_then(|it| Uuid::parse_str(it).ok()).map(Uuid::into_bytes).unwrap_or_else(|| {
        let texts = [&annex.metadata, &annex.rule_set].map(|it| it.as_deref().unwrap_or_default());
        digest([&shape[..]].into_iter().chain(texts.map(str::as_bytes)))
    })
}

fn set_version(of: &Found, version: Option<SubjectVersion>) -> RegistryEdit {
    RegistryEdit::Version { subject: of.subject.clone(), number: of.number, version }
}

impl Catalog {
    /// A schema that the subject has already is found in every mode.
    pub fn register(&self, subject: &str, draft: &Draft) -> Changed<Found> {
        check_subject(subject)?;
        if !draft.schema.is_empty() || draft.annex(&Annex::default()) == Annex::default() {
            return self.register_whole(subject, draft);
        }
        // It gives the latest version other metadata or rules.
        let Found { version, schema, .. } = self.version(subject, Pick::Latest, false)?;
        let Draft { schema, schema_type, references, .. } = Draft::of(version.id, &schema);
        self.register_whole(subject, &Draft { schema, schema_type, references, ..draft.clone() })
    }

    fn register_whole(&self, subject: &str, draft: &Draft) -> Changed<Found> {
        let Parsed { schema, references, shape } = self.parse(draft)?;
        let (id, number) = (draft.chosen_id(), draft.chosen_version());
        if let Some(found) = self.matching(subject, draft, shape, false)
            && id.is_none_or(|id| id == found.version.id)
            && number.is_none_or(|number| number == found.number)
        {
            return Ok((found, Vec::new()));
        }
        let is_import = self.check_takes(subject, draft)?;
        if !is_import {
            let objections = self.compare(subject, &schema, self.predecessors(subject))?;
            if !objections.is_empty() {
                return Err(Fault::Incompatible(subject.into(), objections));
            }
        }
        // A new version must not shed a rule such as that a field is encrypted.
        let latest = self.version(subject, Pick::Latest, false).ok().filter(|_| !is_import);
        let annex = draft.annex(&latest.map(|it| it.schema.annex.clone()).unwrap_or_default());
        if [&annex.metadata, &annex.rule_set]
            .into_iter()
            .flatten()
            .any(|it| it.len() > MAX_SCHEMA_BYTES)
        {
            let why = format!("its metadata or rule set has over {MAX_SCHEMA_BYTES} bytes");
            return Err(Fault::Invalid(why));
        }
        let (format, guid) = (draft.schema_type.unwrap_or_default(), guid(draft, shape, &annex));
        let text = schema.text().into();
        let stored = StoredSchema { format, text, references, annex, shape, guid };
        let id = id.map_or_else(|| self.id_for(&stored), Ok)?;
        let number = number.map_or_else(|| self.next_number(subject), Ok)?;
        self.place(subject, number, SubjectVersion { id, is_deleted: false }, stored)
    }

    /// Says whether the subject is importing.
    fn check_takes(&self, subject: &str, draft: &Draft) -> Result<bool, Fault> {
        if let Some(link) = &self.link {
            return not_permitted(format!(
                "The link {link} fills this registry. Register the schema at its source."
            ));
        }
        self.check_writable(subject)?;
        let is_import = self.mode(Some(subject)) == SchemaMode::Import;
        match (is_import, draft.chosen_id(), draft.chosen_version()) {
            (true, None, _) => not_permitted(format!(
                "Subject '{subject}' is in mode IMPORT, where a schema needs an id."
            )),
            (false, Some(_), _) => {
                not_permitted(format!("Subject '{subject}' takes an id only in mode IMPORT."))
            }
            (false, None, Some(number)) if Ok(number) != self.next_number(subject) => {
                Err(Fault::Invalid(format!("{number} is not the subject's next version")))
            }
            _ => Ok(is_import),
        }
    }

    fn check_writable(&self, subject: &str) -> Result<(), Fault> {
        match self.mode(Some(subject)) {
            SchemaMode::Readwrite | SchemaMode::Import => Ok(()),
            SchemaMode::Readonly | SchemaMode::ReadonlyOverride => {
                not_permitted(format!("Subject '{subject}' is in read-only mode."))
            }
        }
    }

    fn id_for(&self, new: &StoredSchema) -> Result<SchemaId, Fault> {
        let is_same = |id: &_| self.schema(*id).is_ok_and(|it| it.annex == new.annex);
        let next = self.registry.last_id().0.checked_add(1).map(SchemaId);
        let id = self.registry.ids_of(new.shape).find(is_same).or(next);
        id.map_or_else(|| not_permitted("The registry has no ids left.".into()), Ok)
    }

    fn next_number(&self, subject: &str) -> Result<i32, Fault> {
        let last = self.registry.subject(subject).and_then(|all| all.get_max());
        last.map_or(0, |it| it.0).checked_add(1).ok_or(Fault::InvalidVersion)
    }

    /// Never gives an id or a version another meaning.
    pub(crate) fn place(
        &self,
        subject: &str,
        number: i32,
        version: SubjectVersion,
        new: StoredSchema,
    ) -> Changed<Found> {
        let (id, mut edits) = (version.id, Vec::new());
        let differs = |it: &Arc<StoredSchema>| (it.shape, &it.annex) != (new.shape, &new.annex);
        if let Some(other) =
            self.registry.ids_of(new.guid).find(|&it| self.schema(it).is_ok_and(differs))
        {
            return not_permitted(format!("Its GUID is that of schema {other} here."));
        }
        let schema = match self.registry.schema(id) {
            Some(old) if !differs(old) => old.clone(),
            Some(_) => return not_permitted(format!("The id {id} is another schema's here.")),
            None => {
                let new = Arc::new(new);
                edits.push(RegistryEdit::Schema(id, new.clone()));
                new
            }
        };
        let found = Found { subject: subject.into(), number, version, schema };
        match self.registry.subject(subject).and_then(|all| all.get(&number)) {
            Some(old) if *old == version => {}
            Some(old) if old.id != id => {
                let old = old.id;
                return not_permitted(format!(
                    "Version {number} of subject '{subject}' is schema {old} here, and not {id}."
                ));
            }
            _ => edits.push(set_version(&found, Some(version))),
        }
        Ok((found, edits))
    }

    pub fn delete_version(&self, subject: &str, pick: Pick, for_good: bool) -> Changed<i32> {
        let found = self.version(subject, pick, for_good || pick != Pick::Latest)?;
        self.check_writable(subject)?;
        match (found.version.is_deleted, for_good) {
            (true, false) => Err(Fault::VersionDeleted(found.number)),
            (false, true) => Err(Fault::VersionNotDeleted(found.number)),
            _ => Ok((found.number, vec![self.deletion(&found, for_good, |_| false)?])),
        }
    }

    /// Its level and mode go too.
    pub fn delete_subject(&self, subject: &str, for_good: bool) -> Changed<Vec<i32>> {
        drop(self.versions(subject, true)?);
        self.check_writable(subject)?;
        let doomed: Vec<_> = match (self.versions(subject, false), for_good) {
            (Ok(_), true) => return Err(Fault::SubjectNotDeleted(subject.into())),
            (Err(_), false) => return Err(Fault::SubjectDeleted(subject.into())),
            _ => self.versions(subject, for_good)?.collect(),
        };
        let goes_too = |id| self.registry.uses(id, "").all(|(name, ..)| **name == *subject);
        let edits = doomed.iter().map(|found| self.deletion(found, for_good, goes_too));
        let mut edits = edits.collect::<Result<Vec<_>, _>>()?;
        edits.extend(self.rules_edit(Some(subject), |rules| *rules = SchemaRules::default()));
        Ok((doomed.iter().map(|found| found.number).collect(), edits))
    }

    /// A deleted schema is still served, and needs its references until it is gone for good.
    fn deletion(
        &self,
        found: &Found,
        for_good: bool,
        goes_too: impl Fn(SchemaId) -> bool,
    ) -> Result<RegistryEdit, Fault> {
        if let Some(referrer) = self.referrers(found, for_good).find(|&id| !goes_too(id)) {
            let (subject, number) = (found.subject.clone(), found.number);
            return Err(Fault::Referenced { subject, number, referrer });
        }
        let kept = (!for_good).then_some(SubjectVersion { is_deleted: true, ..found.version });
        Ok(set_version(found, kept))
    }

    /// Returns the level that was in force.
    pub fn set_level(
        &self,
        subject: Option<&str>,
        level: Option<Compatibility>,
    ) -> Changed<Compatibility> {
        if let Some(subject) = subject {
            check_subject(subject)?;
            self.check_writable(subject)?;
            if level.or(self.registry.rules(Some(subject)).level).is_none() {
                return Err(Fault::UnknownSubject(subject.into()));
            }
        }
        let edit = self.rules_edit(subject, |rules| rules.level = level);
        Ok((self.level(subject), edit.into_iter().collect()))
    }

    /// Returns the mode that was in force. Without `force`, only what is empty begins to import.
    pub fn set_mode(
        &self,
        subject: Option<&str>,
        mode: Option<SchemaMode>,
        force: bool,
    ) -> Changed<SchemaMode> {
        subject.map(check_subject).transpose()?;
        if let (Some(subject), None) = (subject, mode.or(self.registry.rules(subject).mode)) {
            return Err(Fault::UnknownSubject(subject.into()));
        }
        let is_live = |name: &str| self.versions(name, false).is_ok();
        let has_schemas = || match subject {
            Some(subject) => is_live(subject),
            None => self.registry.subjects("").any(|(name, _)| is_live(name)),
        };
        let import = Some(SchemaMode::Import);
        if mode == import && Some(self.mode(subject)) != import && !force && has_schemas() {
            return not_permitted("There are schemas already, so IMPORT needs force.".into());
        }
        let edit = self.rules_edit(subject, |rules| rules.mode = mode);
        Ok((self.mode(subject), edit.into_iter().collect()))
    }

    pub(crate) fn rules_edit(
        &self,
        subject: Option<&str>,
        change: impl FnOnce(&mut SchemaRules),
    ) -> Option<RegistryEdit> {
        let mut rules = self.registry.rules(subject);
        change(&mut rules);
        (rules != self.registry.rules(subject))
            .then(|| RegistryEdit::Rules { subject: subject.map(Arc::from), rules })
    }
}
