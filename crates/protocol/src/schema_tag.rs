//! Klamm's own addition to Metadata 9 and later, in a tagged field that Kafka ignores.
//!
//! With it, a command that knows only a broker's address gets a schema of the one topic that it
//! names. The question and the answer are JSON.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// "KS".
const TAG: i32 = 0x4b53;
pub const FIRST_VERSION: i16 = 9;

type Tags = BTreeMap<i32, Bytes>;

pub fn write(content: &impl Serialize) -> Tags {
    serde_json::to_vec(content).map(|json| (TAG, json.into())).into_iter().collect()
}

pub fn read<T: DeserializeOwned>(tags: &Tags) -> Option<T> {
    serde_json::from_slice(tags.get(&TAG)?).ok()
}
