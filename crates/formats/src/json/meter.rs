//! Applies subschemas to a value, and stops when that takes more steps than the value's size allows.

use serde_json::{Map, Value};

use super::assertions::BYTES_PER_STEP;
use super::{ANYTHING, Assertions, Contains, NOTHING, Node, NodeId};
use crate::errors::Fault;

/// A step is a subschema applied, a member or item looked at, or a few bytes compared.
const STEPS: usize = 200_000;
const STEPS_PER_BYTE: usize = 32;
/// Subschemas applied within each other: four for each level of the deepest JSON that is parsed.
const MAX_DEPTH: usize = 512;

pub(super) fn check(nodes: &[Node], id: NodeId, value: &Value, bytes: usize) -> Result<(), Fault> {
    let steps_left = STEPS + bytes * STEPS_PER_BYTE;
    let mut meter = Meter { nodes, steps_left, depth: 0, is_trying: false };
    meter.apply(id, value, &mut Evaluated::default()).map_err(|stop| match stop {
        Stop::Misfit(fault) | Stop::Limit(fault) => fault,
        Stop::Miss => unreachable!("a miss ends the trial that it happens in"),
    })
}

enum Stop {
    Misfit(Fault),
    /// A misfit during a trial, which needs no words.
    Miss,
    /// No `not` or `anyOf` may turn this into a success.
    Limit(Fault),
}

impl Stop {
    fn at(self, place: impl FnOnce(Fault) -> Fault) -> Self {
        match self {
            Self::Misfit(fault) => Self::Misfit(place(fault)),
            Self::Limit(fault) => Self::Limit(place(fault)),
            Self::Miss => Self::Miss,
        }
    }
}

/// The positions of the members or items that some subschema has looked at. They are kept only for
/// an `unevaluatedProperties` or `unevaluatedItems` that will ask.
#[derive(Default)]
struct Evaluated(Option<Vec<usize>>);

impl Evaluated {
    fn add(&mut self, position: usize) {
        if let Some(positions) = &mut self.0 {
            positions.push(position);
        }
    }
}

struct Meter<'a> {
    nodes: &'a [Node],
    steps_left: usize,
    depth: usize,
    is_trying: bool,
}

impl Meter<'_> {
    fn apply(&mut self, id: NodeId, value: &Value, seen: &mut Evaluated) -> Result<(), Stop> {
        self.spend(1)?;
        match id {
            ANYTHING => return Ok(()),
            NOTHING => return Err(self.misfit("is not allowed by the schema")),
            _ if self.depth == MAX_DEPTH => return Err(Stop::Limit(Fault::too_deep(MAX_DEPTH))),
            _ => {}
        }
        let node = &self.nodes[id];
        let unevaluated = match value {
            Value::Object(_) => node.unevaluated_properties,
            Value::Array(_) => node.unevaluated_items,
            _ => None,
        };
        self.depth += 1;
        let outcome = match unevaluated {
            None => self.keywords(node, value, seen),
            Some(rest) => self.keywords_and_rest(node, rest, value, seen),
        };
        self.depth -= 1;
        outcome
    }

    fn descend(&mut self, id: NodeId, value: &Value) -> Result<(), Stop> {
        self.apply(id, value, &mut Evaluated::default())
    }

    fn fits(&mut self, id: NodeId, value: &Value, seen: &mut Evaluated) -> Result<bool, Stop> {
        let before = seen.0.as_ref().map_or(0, Vec::len);
        let was_trying = std::mem::replace(&mut self.is_trying, true);
        let outcome = self.apply(id, value, seen);
        self.is_trying = was_trying;
        if matches!(outcome, Err(Stop::Miss)) {
            seen.0.iter_mut().for_each(|positions| positions.truncate(before));
            return Ok(false);
        }
        outcome.map(|()| true)
    }

    fn keywords(&mut self, node: &Node, value: &Value, seen: &mut Evaluated) -> Result<(), Stop> {
        if let Some(assertions) = &node.assertions {
            self.assert(assertions, value)?;
        }
        match value {
            Value::Object(members) => self.members(node, members, seen)?,
            Value::Array(items) => self.items(node, items, seen)?,
            _ => {}
        }
        for id in &node.all_of {
            self.apply(*id, value, seen)?;
        }
        self.alternatives(node, value, seen)?;
        self.conditions(node, value, seen)
    }

    fn keywords_and_rest(
        &mut self,
        node: &Node,
        rest: NodeId,
        value: &Value,
        seen: &mut Evaluated,
    ) -> Result<(), Stop> {
        let mut own = Evaluated(Some(Vec::new()));
        self.keywords(node, value, &mut own)?;
        let mut evaluated = own.0.unwrap_or_default();
        evaluated.sort_unstable();
        let members = value.as_object().into_iter().flatten().map(|(key, it)| (Some(key), it));
        let items = value.as_array().into_iter().flatten().map(|item| (None, item));
        for (position, (key, inner)) in members.chain(items).enumerate() {
            if evaluated.binary_search(&position).is_err() {
                self.descend(rest, inner).map_err(|stop| match key {
                    Some(key) => stop.at(|fault| fault.in_field(key)),
                    None => stop.at(|fault| fault.in_item(position)),
                })?;
            }
            seen.add(position);
        }
        Ok(())
    }

    fn assert(&mut self, assertions: &Assertions, value: &Value) -> Result<(), Stop> {
        self.spend(assertions.steps_for(value))?;
        if self.is_trying {
            return if assertions.hold_for(value) { Ok(()) } else { Err(Stop::Miss) };
        }
        assertions.check(value).map_err(Stop::Misfit)
    }

    fn members(
        &mut self,
        node: &Node,
        members: &Map<String, Value>,
        seen: &mut Evaluated,
    ) -> Result<(), Stop> {
        for (position, (key, member)) in members.iter().enumerate() {
            if self.member(node, key, member).map_err(|stop| stop.at(|it| it.in_field(key)))? {
                seen.add(position);
            }
        }
        Ok(())
    }

    /// Whether any subschema applied to the member.
    fn member(&mut self, node: &Node, key: &str, member: &Value) -> Result<bool, Stop> {
        self.spend(1 + key.len() / BYTES_PER_STEP)?;
        if let Some(names) = node.property_names
            && !self.fits(names, &key.into(), &mut Evaluated::default())?
        {
            return Err(self.misfit("has a name that the schema does not allow"));
        }
        let mut is_declared = false;
        if let Some(id) = node.properties.get(key) {
            is_declared = true;
            self.descend(*id, member)?;
        }
        for (pattern, id) in &node.pattern_properties {
            self.spend(1 + pattern.steps_for_text(key))?;
            if pattern.hold_for(&key.into()) {
                is_declared = true;
                self.descend(*id, member)?;
            }
        }
        match node.additional_properties {
            Some(id) if !is_declared => self.descend(id, member).map(|()| true),
            _ => Ok(is_declared),
        }
    }

    fn items(&mut self, node: &Node, items: &[Value], seen: &mut Evaluated) -> Result<(), Stop> {
        for (position, item) in items.iter().enumerate() {
            let Some(id) = node.prefix_items.get(position).copied().or(node.later_items) else {
                break;
            };
            self.descend(id, item).map_err(|stop| stop.at(|fault| fault.in_item(position)))?;
            seen.add(position);
        }
        node.contains.as_ref().map_or(Ok(()), |contains| self.contains(contains, items, seen))
    }

    fn contains(
        &mut self,
        it: &Contains,
        items: &[Value],
        seen: &mut Evaluated,
    ) -> Result<(), Stop> {
        let mut count = 0;
        for (position, item) in items.iter().enumerate() {
            if self.fits(it.schema, item, &mut Evaluated::default())? {
                count += 1;
                if it.evaluates {
                    seen.add(position);
                }
            }
        }
        if count < it.least {
            return Err(self.misfit("has too few items that fit \"contains\""));
        }
        if count > it.most {
            return Err(self.misfit("has too many items that fit \"contains\""));
        }
        Ok(())
    }

    fn alternatives(
        &mut self,
        node: &Node,
        value: &Value,
        seen: &mut Evaluated,
    ) -> Result<(), Stop> {
        let enough = if seen.0.is_some() { usize::MAX } else { 1 };
        if !node.any_of.is_empty() && self.count(&node.any_of, enough, value, seen)? == 0 {
            return Err(self.explain(&node.any_of, value, "fits no choice of \"anyOf\""));
        }
        match self.count(&node.one_of, 2, value, seen)? {
            0 if !node.one_of.is_empty() => {
                Err(self.explain(&node.one_of, value, "fits no choice of \"oneOf\""))
            }
            2 => Err(self.misfit("fits more than one choice of \"oneOf\"")),
            _ => Ok(()),
        }
    }

    fn count(
        &mut self,
        choices: &[NodeId],
        enough: usize,
        value: &Value,
        seen: &mut Evaluated,
    ) -> Result<usize, Stop> {
        let mut count = 0;
        for id in choices {
            count += usize::from(count < enough && self.fits(*id, value, seen)?);
        }
        Ok(count)
    }

    /// A choice between null and one other schema is how generators spell an optional field. That
    /// schema's own complaint says more than the choice's.
    fn explain(&mut self, choices: &[NodeId], value: &Value, otherwise: &str) -> Stop {
        if self.is_trying {
            return Stop::Miss;
        }
        let nodes = self.nodes;
        let is_null = |id: NodeId| nodes[id].keyword("type").is_some_and(|it| it == "null");
        let mut others = choices.iter().filter(|id| !is_null(**id));
        match (others.next(), others.next()) {
            (Some(only), None) => self.descend(*only, value).err(),
            _ => None,
        }
        .unwrap_or_else(|| self.misfit(otherwise))
    }

    fn conditions(&mut self, node: &Node, value: &Value, seen: &mut Evaluated) -> Result<(), Stop> {
        if let Some(id) = node.not
            && self.fits(id, value, &mut Evaluated::default())?
        {
            return Err(self.misfit("fits what \"not\" rules out"));
        }
        if let Some([condition, then, otherwise]) = node.condition {
            let id = if self.fits(condition, value, seen)? { then } else { otherwise };
            self.apply(id, value, seen)?;
        }
        for (name, id) in &node.dependent_schemas {
            self.spend(1)?;
            if value.get(name).is_some() {
                self.apply(*id, value, seen)?;
            }
        }
        Ok(())
    }

    fn misfit(&self, problem: &str) -> Stop {
        if self.is_trying { Stop::Miss } else { Stop::Misfit(Fault::new(problem)) }
    }

    fn spend(&mut self, steps: usize) -> Result<(), Stop> {
        self.steps_left = (self.steps_left.checked_sub(steps))
            .ok_or_else(|| Stop::Limit(Fault::new("takes too many steps to check")))?;
        Ok(())
    }
}
