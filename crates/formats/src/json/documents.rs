//! What a `$ref` can reach: its own schema, the bundle's imports, and the drafts' meta-schemas,
//! which are built in. Any other address is an error. Nothing here can fetch or open one.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering};

use jsonschema::{Draft, ReferencingError, Registry, Retrieve, Uri};
use serde_json::Value;

use crate::errors::Invalid;
use crate::text::parse_schema;
use crate::{Import, MAX_BUNDLE_BYTES};

/// The address of a schema that has no `$id`.
pub(super) const BASE: &str = "bundle:///";
/// A `$ref`, together with the `$id`s around it, which it is resolved against.
const MAX_ADDRESS_BYTES: usize = 2048;
const MAX_ADDRESSES: usize = 40_000;

pub(super) fn gather<'a>(root: &'a Value, imports: &[Import]) -> Result<Registry<'a>, Invalid> {
    let mut addresses = 0;
    check_addresses(root, 0, &mut addresses)?;
    let mut shelf = Shelf { documents: Vec::new(), handed_out_bytes: AtomicUsize::new(0) };
    for import in imports {
        let json = parse_schema(&import.text)
            .and_then(|json| check_addresses(&json, 0, &mut addresses).map(|()| json))
            .map_err(|error| error.in_import(&import.name))?;
        shelf.documents.push((import.clone(), json));
    }
    let draft = draft_of(root, Draft::Draft7);
    let builder = Registry::new().retriever(shelf).draft(draft);
    builder.add(BASE, draft.create_resource_ref(root)).and_then(|it| it.prepare()).map_err(refusal)
}

/// A `$schema` that names no known draft changes nothing.
pub(super) fn draft_of(schema: &Value, otherwise: Draft) -> Draft {
    match otherwise.detect(schema) {
        Draft::Unknown => otherwise,
        known => known,
    }
}

pub(super) fn refusal(error: ReferencingError) -> Invalid {
    match error {
        ReferencingError::Unretrievable { uri, source } => {
            Invalid::new(format!("it refers to {}, {source}", uri.trim_start_matches(BASE)))
        }
        other => Invalid::new(format!("a reference cannot be followed: {other}")),
    }
}

struct Shelf {
    documents: Vec<(Import, Value)>,
    /// A document that refers to its own name in a subfolder has a new address each time.
    handed_out_bytes: AtomicUsize,
}

impl Retrieve for Shelf {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        let uri = uri.as_str();
        let by_name = self.documents.iter().filter(|(import, _)| is_named(uri, &import.name));
        let by_id = || self.documents.iter().find(|(_, json)| json["$id"] == uri);
        let (import, json) = by_name
            .max_by_key(|(import, _)| import.name.len())
            .or_else(by_id)
            .ok_or("which is not among its references, and nothing is ever fetched")?;
        let bytes = import.text.len() + uri.len();
        if uri.len() > MAX_ADDRESS_BYTES
            || self.handed_out_bytes.fetch_add(bytes, Ordering::Relaxed) > 2 * MAX_BUNDLE_BYTES
        {
            return Err("one of too many addresses for the same reference".into());
        }
        Ok(json.clone())
    }
}

/// A relative name has by now been resolved against the address of whichever document used it.
fn is_named(uri: &str, name: &str) -> bool {
    let name = name.split('#').next().unwrap_or(name);
    let name = name.trim_start_matches("../").trim_start_matches("./").trim_start_matches('/');
    uri.strip_suffix(name).is_some_and(|rest| rest.is_empty() || rest.ends_with('/'))
}

fn check_addresses(json: &Value, mut base_bytes: usize, count: &mut usize) -> Result<(), Invalid> {
    match json {
        Value::Array(items) => {
            items.iter().try_for_each(|it| check_addresses(it, base_bytes, count))
        }
        Value::Object(members) => {
            for key in ["$id", "id", "$ref", "$anchor", "$dynamicAnchor"] {
                let Some(Value::String(address)) = members.get(key) else { continue };
                *count += 1;
                if *count > MAX_ADDRESSES {
                    return Err(Invalid::new(format!("it has over {MAX_ADDRESSES} $id and $ref")));
                }
                let inherited = if address.contains("://") { 0 } else { base_bytes };
                if inherited + address.len() > MAX_ADDRESS_BYTES {
                    return Err(Invalid::new(format!(
                        "a {key} makes an address of more than {MAX_ADDRESS_BYTES} bytes"
                    )));
                }
                if key.ends_with("id") && !address.starts_with('#') {
                    base_bytes = inherited + address.len();
                }
            }
            members.values().try_for_each(|it| check_addresses(it, base_bytes, count))
        }
        _ => Ok(()),
    }
}
