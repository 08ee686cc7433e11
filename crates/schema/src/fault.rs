use std::sync::Arc;

use klamm_metadata::SchemaId;

/// Why the registry refuses. The text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("Subject '{0}' not found.")]
    UnknownSubject(Arc<str>),
    #[error("Version {0} not found.")]
    UnknownVersion(i32),
    /// Some clients look for these very words.
    #[error("Schema not found")]
    UnknownSchema,
    #[error("Subject '{0}' is deleted already. Only a permanent deletion is left.")]
    SubjectDeleted(Arc<str>),
    #[error("Subject '{0}' must be deleted before it can be deleted permanently.")]
    SubjectNotDeleted(Arc<str>),
    #[error("Version {0} is deleted already. Only a permanent deletion is left.")]
    VersionDeleted(i32),
    #[error("Version {0} must be deleted before it can be deleted permanently.")]
    VersionNotDeleted(i32),
    #[error("Subject '{0}' has no compatibility level of its own.")]
    NoLevel(Arc<str>),
    #[error("Subject '{0}' has no mode of its own.")]
    NoMode(Arc<str>),
    #[error("The schema is incompatible with subject '{0}': {why}.", why = .1.join("; "))]
    Incompatible(Arc<str>, Vec<String>),
    #[error("The schema is not valid: {}.", .0.trim_end_matches('.'))]
    Invalid(String),
    #[error("A version is a number from 1 to 2147483647, or \"latest\".")]
    InvalidVersion,
    #[error("{0}")]
    InvalidLevel(String),
    #[error("{0}")]
    InvalidMode(String),
    #[error("{0}")]
    NotPermitted(String),
    #[error("Version {number} of subject '{subject}' is a reference of schema {referrer}.")]
    Referenced { subject: Arc<str>, number: i32, referrer: SchemaId },
    #[error("{0}")]
    InvalidSubject(String),
    #[error("This takes more schemas than can be compiled at once. Try again, or with fewer.")]
    TooMuch,
}
