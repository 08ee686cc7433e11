//! JSON Schema. The jsonschema crate resolves references and decides each assertion about one value
//! (`type`, `pattern`, `enum`). The keywords that lead on to other subschemas are followed here,
//! under a meter: they can multiply the work at every level, and that crate cannot be interrupted.

mod assertions;
mod compatibility;
mod documents;
mod graph;
mod implication;
mod meter;
mod pattern;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use self::assertions::Assertions;
use crate::cursor::utf8;
use crate::errors::{Fault, Invalid};
use crate::text::{compact, parse_schema, without_mark};
use crate::{Bundle, Spellings};

pub(crate) struct Json {
    nodes: Vec<Node>,
    /// The outermost object's properties, in the order of the schema's text.
    field_order: Vec<String>,
}

/// A place in [`Json::nodes`].
type NodeId = usize;

/// The schemas `true` and `false`.
const ANYTHING: NodeId = 0;
const NOTHING: NodeId = 1;
const ROOT: NodeId = 2;

/// A subschema, with the spellings of all drafts made one. What it leaves open is [`ANYTHING`].
#[derive(Default)]
struct Node {
    assertions: Option<Arc<Assertions>>,
    default: Option<Value>,
    /// With the target of `$ref`.
    all_of: Vec<NodeId>,
    any_of: Vec<NodeId>,
    one_of: Vec<NodeId>,
    not: Option<NodeId>,
    /// `if`, `then` and `else`.
    condition: Option<[NodeId; 3]>,
    properties: BTreeMap<String, NodeId>,
    pattern_properties: Vec<(Arc<Assertions>, NodeId)>,
    additional_properties: Option<NodeId>,
    unevaluated_properties: Option<NodeId>,
    property_names: Option<NodeId>,
    dependent_schemas: BTreeMap<String, NodeId>,
    prefix_items: Vec<NodeId>,
    later_items: Option<NodeId>,
    unevaluated_items: Option<NodeId>,
    contains: Option<Contains>,
}

struct Contains {
    schema: NodeId,
    least: u64,
    most: u64,
    /// From draft 2020-12 on, `unevaluatedItems` leaves out the items that matched.
    evaluates: bool,
}

impl Node {
    fn keyword(&self, name: &str) -> Option<&Value> {
        self.assertions.as_ref()?.keywords.get(name)
    }

    /// The subschemas that apply to the same value as this one.
    fn in_place(&self) -> impl Iterator<Item = NodeId> {
        let lists = self.all_of.iter().chain(&self.any_of).chain(&self.one_of);
        let others = self.not.iter().chain(self.condition.iter().flatten());
        lists.chain(others).chain(self.dependent_schemas.values()).copied()
    }
}

pub(crate) fn compile(bundle: &Bundle) -> Result<(Json, Spellings), Invalid> {
    let mut root = parse_schema(&bundle.text)?;
    let nodes = graph::build(&root, &bundle.imports)?;
    root.sort_all_objects();
    let spellings = Spellings { text: compact(&bundle.text), normal_form: root.to_string() };
    Ok((Json { nodes, field_order: writer::field_order(&spellings.text) }, spellings))
}

impl Json {
    pub(crate) fn check(&self, body: &[u8]) -> Result<(), Fault> {
        let value = serde_json::from_str(without_mark(utf8(body)?))
            .map_err(|error| Fault::new(format!("cannot be read as JSON: {error}")))?;
        meter::check(&self.nodes, ROOT, &value, body.len())
    }

    pub(crate) fn decode(&self, body: &[u8]) -> Result<String, Fault> {
        self.check(body)?;
        utf8(body).map(compact)
    }
}
