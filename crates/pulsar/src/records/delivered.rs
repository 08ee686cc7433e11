//! A record as a consumer gets it: alone, and not compressed.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use klamm_protocol::batch::{
    BatchHeader, DELIVER_AT_HEADER, Header, ORDERING_KEY_HEADER, ORIGIN_HEADER, Record,
};

use super::PUBLISH_TIME_HEADER;
use crate::wire::{self, Delivered, DeliveredMetadata, Property};

/// Ends the name of a property whose header's value is not text.
const BASE64_SUFFIX: &str = ".base64";

pub(crate) fn put_message(
    out: &mut Vec<u8>,
    command: Delivered,
    record: &Record<'_>,
    batch: &BatchHeader,
) {
    let (payload, key) = (record.value.unwrap_or_default(), record.key.map(as_text));
    let mut metadata = DeliveredMetadata {
        sequence_id: record.offset.get(),
        publish_ms: record.timestamp.max(0),
        is_key_base64: key.as_ref().is_some_and(|(_, is_base64)| *is_base64),
        key: key.map(|(text, _)| text),
        plain_bytes: payload.len() as u32,
        is_value_null: record.value.is_none(),
        ..DeliveredMetadata::default()
    };
    for header @ (name, value) in record.headers() {
        let number = || str::from_utf8(value?).ok()?.trim().parse::<i64>().ok();
        match str::from_utf8(name) {
            Ok(PUBLISH_TIME_HEADER) if let Some(publish_ms) = number() => {
                metadata.publish_ms = publish_ms.max(0);
                // The topic's own time has replaced the event's.
                metadata.event_ms =
                    if batch.has_append_time() { 0 } else { record.timestamp.max(0) };
            }
            Ok(DELIVER_AT_HEADER) => metadata.deliver_at_ms = number(),
            Ok(ORDERING_KEY_HEADER) => metadata.ordering_key = value.map(<[u8]>::to_vec),
            Ok(ORIGIN_HEADER) => metadata.replicated_from = value.map(|it| as_text(it).0),
            _ => metadata.properties.push(property(header)),
        }
    }
    wire::put_message(out, command, &metadata, payload);
}

fn property((name, value): Header<'_>) -> Property {
    let (value, is_base64) = as_text(value.unwrap_or_default());
    let suffix = if is_base64 { BASE64_SUFFIX } else { "" };
    Property { name: (String::from_utf8_lossy(name) + suffix).into_owned().into(), value }
}

/// With whether it had to be put into base64.
fn as_text(bytes: &[u8]) -> (Vec<u8>, bool) {
    match str::from_utf8(bytes) {
        Ok(_) => (bytes.to_vec(), false),
        Err(_) => (BASE64_STANDARD.encode(bytes).into(), true),
    }
}
