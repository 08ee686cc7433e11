//! The rules of a schema registry, which are Confluent's, and the check of records against it. Free
//! of I/O. `docs/schemas.md` is the manual.

mod catalog;
mod changes;
mod compiler;
mod copying;
mod draft;
mod envelope;
mod fault;
mod validation;

pub use catalog::{Catalog, Found, Pick, topic_of, value_subject};
pub use changes::Changed;
pub use compiler::{Budget, Compiler};
pub use copying::{Copied, Original, local_subject};
pub use draft::{Draft, Listed, parse_name};
pub use envelope::{Envelope, SchemaKey, Served, Serving};
pub use fault::Fault;
pub use klamm_formats::{MAX_SCHEMA_BYTES, Schema, declare_tuple};
pub use validation::{Cause, Unfit};
