//! From what a user typed to a payload: positions get names, and defaults fill the gaps.

use std::collections::HashMap;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Json, Node, NodeId, ROOT, meter};
use crate::errors::Fault;
use crate::text::{Line, weight};

impl Json {
    pub(crate) fn encode(&self, value: &Value) -> Result<Vec<u8>, Fault> {
        let is_object = self.resolved(ROOT).keyword("type").is_some_and(|it| it == "object");
        let mut value = match value {
            Value::Array(values) if is_object => {
                if values.len() > self.field_order.len() {
                    return Err(Fault::too_many_values(values.len(), self.field_order.len()));
                }
                self.field_order.iter().cloned().zip(values.iter().cloned()).collect()
            }
            other => other.clone(),
        };
        self.fill(ROOT, &mut value);
        let body = match value {
            Value::Object(members) => self.in_field_order(members)?.into_bytes(),
            other => other.to_string().into_bytes(),
        };
        self.check(&body).map(|()| body)
    }

    fn in_field_order(&self, mut members: Map<String, Value>) -> Result<String, Fault> {
        let declared: Vec<_> =
            self.field_order.iter().filter_map(|name| members.remove_entry(name)).collect();
        let mut line = Line::unlimited();
        line.mark(b'{');
        for (name, member) in declared.into_iter().chain(members) {
            line.key(&name)?;
            line.value(member);
        }
        line.mark(b'}');
        Ok(line.finish())
    }

    fn fill(&self, id: NodeId, value: &mut Value) {
        let Value::Object(members) = value else { return };
        for (name, id) in &self.resolved(id).properties {
            if let Some(member) = members.get_mut(name) {
                self.fill(*id, member);
            } else if let Some(default) =
                self.nodes[*id].default.as_ref().or(self.resolved(*id).default.as_ref())
                && meter::check(&self.nodes, *id, default, weight(default)).is_ok()
            {
                members.insert(name.clone(), default.clone());
            }
        }
    }

    /// Follows the subschemas that are no more than a reference.
    pub(super) fn resolved(&self, id: NodeId) -> &Node {
        let mut node = &self.nodes[id];
        while let ([next], None, true) =
            (node.all_of.as_slice(), &node.assertions, node.properties.is_empty())
        {
            node = &self.nodes[*next];
        }
        node
    }
}

/// A parsed `Value` has forgotten the order of its keys, so this reads the text again.
pub(super) fn field_order(schema: &str) -> Vec<String> {
    #[derive(Deserialize)]
    struct Outline {
        properties: Option<Keys>,
        #[serde(rename = "$ref")]
        reference: Option<String>,
    }
    let member = |object: &str, name: &str| {
        let mut members: HashMap<String, Box<RawValue>> = serde_json::from_str(object).ok()?;
        members.remove(name).map(|it| it.get().to_owned())
    };
    let order = || {
        let root: Outline = serde_json::from_str(schema).ok()?;
        if root.properties.is_some() {
            return root.properties;
        }
        // Generators often make the root a mere reference to one of its definitions.
        let (list, name) = root.reference.as_ref()?.strip_prefix("#/")?.split_once('/')?;
        serde_json::from_str::<Outline>(&member(&member(schema, list)?, name)?).ok()?.properties
    };
    order().map_or_else(Vec::new, |keys| keys.0)
}

struct Keys(Vec<String>);

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, IgnoredAny)) = map.next_entry()? {
            self.0.push(key);
        }
        Ok(self)
    }
}
