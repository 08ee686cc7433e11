//! `klamm.schema.validation=payload`.

use std::sync::Arc;

use klamm_formats::Schema;
use klamm_protocol::batch::Record;

use crate::{Budget, Catalog, Envelope, Fault, SchemaKey, value_subject};

/// The first record of a batch that its topic does not take.
#[derive(Clone, Debug, thiserror::Error)]
#[error("record {index} of the batch {problem}")]
pub struct Unfit {
    pub index: u32,
    problem: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Misfit,
    /// A newer registry might take it.
    UnknownSchema,
    /// The request has used up its budget, and will get further the next time.
    Postponed,
}

impl Catalog {
    /// A record with no value passes, since it deletes its key.
    pub fn check<'a>(
        &self,
        topic: &str,
        records: impl Iterator<Item = Record<'a>>,
        budget: &mut Budget,
    ) -> Result<(), Unfit> {
        let (subject, mut last) = (value_subject(topic), None::<(SchemaKey, Arc<Schema>)>);
        for (index, record) in (0..).zip(records).filter(|(_, record)| record.value.is_some()) {
            let unfit = |cause, problem| Unfit { index, problem, cause };
            let Envelope { key, body } = Envelope::of(&record).ok_or_else(|| {
                let problem = "names no schema: its value must start with a zero byte and an id";
                unfit(Cause::Misfit, problem.into())
            })?;
            let schema = match &last {
                Some((known, schema)) if *known == key => schema,
                _ => {
                    let found = self.named(&subject, key, false).ok_or_else(|| {
                        let problem =
                            format!("names schema {key}, which is no version of {subject}");
                        unfit(Cause::UnknownSchema, problem)
                    })?;
                    let schema = self.compiled_within(&found.schema, budget).map_err(|why| {
                        let cause =
                            if why == Fault::TooMuch { Cause::Postponed } else { Cause::Misfit };
                        unfit(cause, format!("names schema {key}, which cannot be checked. {why}"))
                    })?;
                    &last.insert((key, schema)).1
                }
            };
            let misfit = |why| unfit(Cause::Misfit, format!("does not fit schema {key}: {why}"));
            schema.check(&body).map_err(misfit)?;
        }
        Ok(())
    }
}
