//! Brings another registry's schemas here under the same ids, and overwrites nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use klamm_metadata::{Annex, Compatibility, RegistryEdit, Renames, StoredSchema, SubjectVersion};

use crate::catalog::shape;
use crate::changes::{check_subject, guid};
use crate::{Catalog, Fault, Listed, Pick, topic_of};

/// One change to the metadata carries about this much.
const STEP_BYTES: usize = 2 << 20;
const STEP_EDITS: usize = 2_000;

/// What another registry holds.
#[derive(Default)]
pub struct Original {
    pub versions: Vec<Listed>,
    /// With no subject, the default of all. What is not named stays as it is here.
    pub levels: BTreeMap<Option<Arc<str>>, Option<Compatibility>>,
}

#[derive(Debug, Default)]
pub struct Copied {
    /// Whether another step is needed.
    pub has_more: bool,
    /// Why versions were left out.
    pub problems: Vec<String>,
}

pub fn local_subject(subject: &Arc<str>, renames: &Renames) -> Arc<str> {
    match subject.split_at(topic_of(subject).len()) {
        (_, "") => subject.clone(),
        (topic, role) => format!("{}{role}", renames.local_name(topic)).into(),
    }
}

impl Original {
    /// Gives the subjects of renamed topics their new names.
    pub fn rename(&mut self, renames: &Renames) {
        let rename = |subject: &Arc<str>| local_subject(subject, renames);
        for Listed { subject, draft, .. } in &mut self.versions {
            *subject = rename(subject);
            draft.references.iter_mut().flatten().for_each(|it| it.subject = rename(&it.subject));
        }
        let levels = std::mem::take(&mut self.levels).into_iter();
        self.levels = levels.map(|(name, level)| (name.as_ref().map(rename), level)).collect();
    }
}

impl Catalog {
    pub fn copy(&self, original: &Original) -> (Copied, Vec<RegistryEdit>) {
        let (mut here, mut edits) = (self.clone(), Vec::new());
        let mut waiting: Vec<_> = original.versions.iter().collect();
        // References are as a rule older than what refers to them.
        waiting.sort_by_key(|it| it.draft.id);
        let mut copied = Copied::default();
        loop {
            let (before, mut refused) = (edits.len(), Vec::new());
            copied.problems.clear();
            for listed in waiting {
                match here.copy_version(listed) {
                    Ok(more) => {
                        more.iter().for_each(|it| Arc::make_mut(&mut here.registry).apply(it));
                        edits.extend(more);
                    }
                    Err(why) => {
                        let (subject, number) = (&listed.subject, listed.draft.version);
                        let number = number.unwrap_or_default();
                        copied.problems.push(format!("version {number} of {subject:?}: {why}"));
                        refused.push(listed);
                    }
                }
                let grown = here.registry.bytes().saturating_sub(self.registry.bytes());
                if grown > STEP_BYTES || edits.len() > STEP_EDITS {
                    return (Copied { has_more: true, ..copied }, edits);
                }
            }
            waiting = refused;
            if edits.len() == before {
                break;
            }
        }
        let levels = original.levels.iter().map(|(subject, level)| (subject.as_deref(), *level));
        let levels = levels.filter(|(name, _)| name.is_none_or(|it| check_subject(it).is_ok()));
        edits.extend(
            levels.filter_map(|(name, level)| here.rules_edit(name, |it| it.level = level)),
        );
        (copied, edits)
    }

    fn copy_version(&self, listed: &Listed) -> Result<Vec<RegistryEdit>, Fault> {
        let Listed { subject, draft, deleted } = listed;
        check_subject(subject)?;
        let (id, number) =
            draft.chosen_id().zip(draft.chosen_version()).ok_or(Fault::InvalidVersion)?;
        let (format, annex) =
            (draft.schema_type.unwrap_or_default(), draft.annex(&Annex::default()));
        let references = draft.references.clone().unwrap_or_default();
        for it in &references {
            self.version(&it.subject, Pick::Number(it.version), true).map_err(|_| {
                Fault::NotPermitted(format!("Its reference {:?} is not here.", it.name))
            })?;
        }
        let is_same = |it: &&Arc<StoredSchema>| {
            (it.format, &it.text, &it.references) == (format, &draft.schema, &references)
        };
        let shape = match self.registry.schema(id).filter(is_same) {
            Some(known) => known.shape,
            // Consumers need even a schema that is past Klamm's limits, or beyond its parsers.
            None => (self.parse(draft).map(|parsed| parsed.shape))
                .unwrap_or_else(|_| shape(format, &draft.schema, &references)),
        };
        let (text, guid) = (draft.schema.clone(), guid(draft, shape, &annex));
        let stored = StoredSchema { format, text, references, annex, shape, guid };
        let version = SubjectVersion { id, is_deleted: *deleted };
        self.place(subject, number, version, stored).map(|(_, edits)| edits)
    }
}
