//! From documents to a table of subschemas, by a queue, so a chain of references costs no stack.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use jsonschema::Draft;
use referencing::Resolver;
use serde_json::{Map, Value};

use super::documents::{self, BASE, draft_of, refusal};
use super::{ANYTHING, Assertions, Contains, NOTHING, Node, NodeId, ROOT};
use crate::Import;
use crate::errors::Invalid;

const MAX_SUBSCHEMAS: usize = 20_000;
const MAX_PATTERNS: usize = 256;

type Object = Map<String, Value>;

pub(super) fn build(root: &Value, imports: &[Import]) -> Result<Vec<Node>, Invalid> {
    if !root.is_object() && !root.is_boolean() {
        return Err(Invalid::new("a schema must be an object, true or false"));
    }
    let registry = documents::gather(root, imports)?;
    let resolver = registry.resolver(jsonschema::uri::from_str(BASE).map_err(refusal)?);
    let mut builder = Builder::default();
    // The root has a node of its own, since it may be `true` or `false`.
    let mut nodes: Vec<_> = (0..=ROOT).map(|_| Node::default()).collect();
    let outside = Scope { resolver, draft: Draft::Draft7 };
    nodes[ROOT].all_of.push(builder.within(&outside, root, "the root")?);
    while let Some((json, scope)) = builder.waiting.pop_front() {
        nodes.push(builder.node(json, &scope)?);
    }
    refuse_loops(&nodes)?;
    Ok(nodes)
}

#[derive(Clone)]
struct Scope<'a> {
    resolver: Resolver<'a>,
    draft: Draft,
}

#[derive(Default)]
struct Builder<'a> {
    ids: HashMap<*const Object, NodeId>,
    /// In the order of their ids.
    waiting: VecDeque<(&'a Object, Scope<'a>)>,
    /// Most subschemas assert what another does, such as `{"type": "string"}`.
    compiled: HashMap<(Draft, String), Arc<Assertions>>,
    patterns: usize,
}

impl<'a> Builder<'a> {
    fn node(&mut self, json: &'a Object, scope: &Scope<'a>) -> Result<Node, Invalid> {
        let mut node = Node { default: json.get("default").cloned(), ..Node::default() };
        let is_modern = scope.draft >= Draft::Draft201909;
        if let Some(key) =
            ["$dynamicRef", "$recursiveRef"].iter().find(|it| json.contains_key(**it))
            && is_modern
        {
            return Err(Invalid::new(format!("{key} is not supported: use $ref")));
        }
        // What nothing refers to must be sound as well.
        self.named(json, "definitions", scope)?;
        self.named(json, "$defs", scope)?;
        if let Some(reference) = json.get("$ref") {
            node.all_of.push(self.target(reference, scope)?);
            // Up to draft 7, a reference silences the keywords beside it.
            if !is_modern {
                return Ok(node);
            }
        }
        node.all_of.extend(self.list(json, "allOf", scope)?);
        node.any_of = self.list(json, "anyOf", scope)?;
        node.one_of = self.list(json, "oneOf", scope)?;
        node.not = self.one(json, "not", scope)?;
        if scope.draft >= Draft::Draft7
            && let Some(condition) = self.one(json, "if", scope)?
        {
            let then = self.one(json, "then", scope)?.unwrap_or(ANYTHING);
            let otherwise = self.one(json, "else", scope)?.unwrap_or(ANYTHING);
            node.condition = Some([condition, then, otherwise]);
        }
        let present = Assertions::KEYWORDS.iter().filter_map(|key| json.get_key_value(*key));
        let mut keywords: Object = present.map(|(key, it)| (key.clone(), it.clone())).collect();
        self.object_keywords(&mut node, &mut keywords, json, scope)?;
        self.array_keywords(&mut node, json, scope)?;
        if !keywords.is_empty() {
            node.assertions = Some(self.assertions(keywords, scope.draft)?);
        }
        Ok(node)
    }

    fn object_keywords(
        &mut self,
        node: &mut Node,
        assertions: &mut Object,
        json: &'a Object,
        scope: &Scope<'a>,
    ) -> Result<(), Invalid> {
        node.properties = self.named(json, "properties", scope)?;
        for (pattern, id) in self.named(json, "patternProperties", scope)? {
            let keywords = Object::from_iter([("pattern".to_owned(), pattern.into())]);
            node.pattern_properties.push((self.assertions(keywords, scope.draft)?, id));
        }
        node.additional_properties = self.one(json, "additionalProperties", scope)?;
        if scope.draft >= Draft::Draft6 {
            node.property_names = self.one(json, "propertyNames", scope)?;
        }
        if scope.draft >= Draft::Draft201909 {
            node.unevaluated_properties = self.one(json, "unevaluatedProperties", scope)?;
            node.dependent_schemas = self.named(json, "dependentSchemas", scope)?;
        }
        for (name, dependency) in members(json, "dependencies")? {
            if dependency.is_array() {
                assertions.entry("dependencies").or_insert(Value::Null)[name] = dependency.clone();
            } else {
                let id = self.within(scope, dependency, "dependencies")?;
                node.dependent_schemas.insert(name.clone(), id);
            }
        }
        Ok(())
    }

    fn array_keywords(
        &mut self,
        node: &mut Node,
        json: &'a Object,
        scope: &Scope<'a>,
    ) -> Result<(), Invalid> {
        let is_modern = scope.draft >= Draft::Draft201909;
        if scope.draft >= Draft::Draft202012 {
            node.prefix_items = self.list(json, "prefixItems", scope)?;
            node.later_items = self.one(json, "items", scope)?;
        } else if let Some(Value::Array(items)) = json.get("items") {
            let items = items.iter().map(|item| self.within(scope, item, "items"));
            node.prefix_items = items.collect::<Result<_, _>>()?;
            node.later_items = self.one(json, "additionalItems", scope)?;
        } else {
            node.later_items = self.one(json, "items", scope)?;
        }
        if is_modern {
            node.unevaluated_items = self.one(json, "unevaluatedItems", scope)?;
        }
        if scope.draft >= Draft::Draft6
            && let Some(schema) = self.one(json, "contains", scope)?
        {
            let count = |key: &str, otherwise: u64| match json.get(key).filter(|_| is_modern) {
                Some(count) => count.as_u64().ok_or_else(|| malformed(key, "a count")),
                None => Ok(otherwise),
            };
            let (least, most) = (count("minContains", 1)?, count("maxContains", u64::MAX)?);
            let evaluates = scope.draft >= Draft::Draft202012;
            node.contains = Some(Contains { schema, least, most, evaluates });
        }
        Ok(())
    }

    fn assertions(&mut self, keywords: Object, draft: Draft) -> Result<Arc<Assertions>, Invalid> {
        let key = (draft, Value::Object(keywords.clone()).to_string());
        if let Some(known) = self.compiled.get(&key) {
            return Ok(known.clone());
        }
        self.patterns += usize::from(keywords.contains_key("pattern"));
        if self.patterns > MAX_PATTERNS {
            return Err(Invalid::new(format!("it has more than {MAX_PATTERNS} patterns")));
        }
        let assertions = Arc::new(Assertions::compile(keywords, draft)?);
        self.compiled.insert(key, assertions.clone());
        Ok(assertions)
    }

    fn target(&mut self, reference: &Value, scope: &Scope<'a>) -> Result<NodeId, Invalid> {
        let reference = reference.as_str().ok_or_else(|| malformed("$ref", "a string"))?;
        let (json, resolver, draft) =
            scope.resolver.lookup(reference).map_err(refusal)?.into_inner();
        let draft = draft_of(json, if draft == Draft::Unknown { scope.draft } else { draft });
        self.id_of(json, Scope { resolver, draft }, reference)
    }

    fn one(
        &mut self,
        json: &'a Object,
        key: &str,
        scope: &Scope<'a>,
    ) -> Result<Option<NodeId>, Invalid> {
        json.get(key).map(|schema| self.within(scope, schema, key)).transpose()
    }

    fn list(
        &mut self,
        json: &'a Object,
        key: &str,
        scope: &Scope<'a>,
    ) -> Result<Vec<NodeId>, Invalid> {
        match json.get(key) {
            None => Ok(Vec::new()),
            Some(Value::Array(schemas)) if !schemas.is_empty() => {
                schemas.iter().map(|schema| self.within(scope, schema, key)).collect()
            }
            Some(_) => Err(malformed(key, "an array of one or more schemas")),
        }
    }

    fn named(
        &mut self,
        json: &'a Object,
        key: &str,
        scope: &Scope<'a>,
    ) -> Result<BTreeMap<String, NodeId>, Invalid> {
        members(json, key)?
            .map(|(name, it)| Ok((name.clone(), self.within(scope, it, name)?)))
            .collect()
    }

    /// A subschema written inside another, whose `$id` and `$schema` may start a new scope.
    fn within(
        &mut self,
        outer: &Scope<'a>,
        json: &'a Value,
        place: &str,
    ) -> Result<NodeId, Invalid> {
        let draft = draft_of(json, outer.draft);
        let resolver = outer.resolver.in_subresource(draft.create_resource_ref(json));
        self.id_of(json, Scope { resolver: resolver.map_err(refusal)?, draft }, place)
    }

    fn id_of(&mut self, json: &'a Value, scope: Scope<'a>, place: &str) -> Result<NodeId, Invalid> {
        let object = match json {
            Value::Bool(true) => return Ok(ANYTHING),
            Value::Bool(false) => return Ok(NOTHING),
            Value::Object(object) => object,
            _ => return Err(malformed(place, "a schema: an object, true or false")),
        };
        let next = ROOT + 1 + self.ids.len();
        let id = *self.ids.entry(object).or_insert(next);
        if id == next {
            self.waiting.push_back((object, scope));
        }
        if self.ids.len() > MAX_SUBSCHEMAS {
            return Err(Invalid::new(format!("it has more than {MAX_SUBSCHEMAS} subschemas")));
        }
        Ok(id)
    }
}

fn members<'a>(
    json: &'a Object,
    key: &str,
) -> Result<impl Iterator<Item = (&'a String, &'a Value)> + use<'a>, Invalid> {
    let object = json.get(key).map(|it| it.as_object().ok_or_else(|| malformed(key, "an object")));
    Ok(object.transpose()?.into_iter().flatten())
}

fn malformed(place: &str, wanted: &str) -> Invalid {
    Invalid::new(format!("{place:?} must be {wanted}"))
}

/// Takes away each subschema that no other applies in place. Any that remain form a loop.
fn refuse_loops(nodes: &[Node]) -> Result<(), Invalid> {
    let mut users = vec![0_usize; nodes.len()];
    nodes.iter().flat_map(Node::in_place).for_each(|id| users[id] += 1);
    let mut unused: Vec<_> = (0..nodes.len()).filter(|id| users[*id] == 0).collect();
    while let Some(id) = unused.pop() {
        for next in nodes[id].in_place() {
            users[next] -= 1;
            unused.extend((users[next] == 0).then_some(next));
        }
    }
    if users.iter().any(|count| *count > 0) {
        return Err(Invalid::new(
            "a $ref leads back to itself without entering a property or item",
        ));
    }
    Ok(())
}
