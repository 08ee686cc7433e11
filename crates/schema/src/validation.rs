//! `klamm.schema.validation=payload`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use klamm_formats::Schema;
use klamm_protocol::batch::Record;

use crate::{Catalog, Envelope, SchemaKey, value_subject};

/// The first record of a batch that its topic does not take.
#[derive(Clone, Debug, thiserror::Error)]
#[error("record {index} of the batch {problem}")]
pub struct Unfit {
    pub index: u32,
    problem: String,
    /// Then a newer registry might take it.
    pub is_schema_unknown: bool,
}

impl Catalog {
    /// A record with no value passes, since it deletes its key.
    pub fn check<'a>(
        &self,
        topic: &str,
        records: impl Iterator<Item = Record<'a>>,
    ) -> Result<(), Unfit> {
        let subject = value_subject(topic);
        let mut known = HashMap::<SchemaKey, Arc<Schema>>::new();
        let mut last: Option<(SchemaKey, Arc<Schema>)> = None;
        for (index, record) in (0..).zip(records).filter(|(_, record)| record.value.is_some()) {
            let unfit = |problem| Unfit { index, problem, is_schema_unknown: false };
            let Envelope { key, body } = Envelope::of(&record).ok_or_else(|| {
                unfit("names no schema: its value must start with a zero byte and an id".into())
            })?;
            if last.as_ref().is_none_or(|(last, _)| *last != key) {
                let schema = match known.entry(key) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        let found = self.named(&subject, key, false).ok_or_else(|| Unfit {
                            is_schema_unknown: true,
                            ..unfit(format!("names schema {key}, which is no version of {subject}"))
                        })?;
                        entry.insert(self.compiled(&found.schema).map_err(|why| {
                            unfit(format!("names schema {key}, which cannot be checked. {why}"))
                        })?)
                    }
                };
                last = Some((key, schema.clone()));
            }
            let (_, schema) = last.as_ref().expect("it was just set");
            schema
                .check(&body)
                .map_err(|why| unfit(format!("does not fit schema {key}: {why}")))?;
        }
        Ok(())
    }
}
