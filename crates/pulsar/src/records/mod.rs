//! Messages become records of ordinary batches, and records become messages.
//!
//! A record has one timestamp, which is the event time if there is one. The time of publishing then
//! goes into a header.

mod delivered;
mod sent;

pub(crate) use self::delivered::put_message;
pub(crate) use self::sent::{Sent, draft};

/// Milliseconds since 1970, as decimal text.
const PUBLISH_TIME_HEADER: &str = "klamm-publish-time";
