//! Whether a reader's assertions about one value follow from a writer's.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use super::Node;
use crate::errors::Fault;

/// A set of JSON's types, with numbers split into integers and fractions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Types(u8);

const TYPE_NAMES: [(&str, &str, Types); 7] = [
    ("null", "null", Types(1)),
    ("boolean", "a boolean", Types(2)),
    ("integer", "an integer", Types(4)),
    ("number", "a number", Types::NUMBER),
    ("string", "a string", Types::STRING),
    ("array", "an array", Types::ARRAY),
    ("object", "an object", Types::OBJECT),
];

impl Types {
    pub(super) const ALL: Self = Self(127);
    pub(super) const ARRAY: Self = Self(32);
    pub(super) const OBJECT: Self = Self(64);
    const FRACTION: Self = Self(8);
    const NUMBER: Self = Self(4 | 8);
    const STRING: Self = Self(16);

    pub(super) fn of(node: &Node) -> Self {
        let Some(declared) = node.keyword("type") else { return Self::ALL };
        let names = declared.as_array().map_or(std::slice::from_ref(declared), Vec::as_slice);
        let named = TYPE_NAMES.iter().filter(|(name, ..)| names.iter().any(|it| it == name));
        Self(named.fold(0, |all, (.., types)| all | types.0))
    }

    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self(1),
            Value::Bool(_) => Self(2),
            Value::Number(it) if it.as_f64().is_some_and(|it| it.fract() == 0.0) => Self(4),
            Value::Number(_) => Self::FRACTION,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::ARRAY,
            Value::Object(_) => Self::OBJECT,
        }
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn has(self, other: Self) -> bool {
        !self.and(other).is_empty()
    }

    pub(super) fn each(self) -> impl Iterator<Item = Self> {
        (0..7).map(|bit| Self(1 << bit)).filter(move |one| self.has(*one))
    }
}

impl fmt::Display for Types {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.each().map(|one| TYPE_NAMES[one.0.trailing_zeros() as usize].1);
        out.write_str(&names.collect::<Vec<_>>().join(" or "))
    }
}

/// For the writer's values of the given types. `required` is left to the caller, who knows defaults.
pub(super) fn objections(reader: &Node, writer: &Node, types: Types) -> Vec<Fault> {
    let Some(demands) = &reader.assertions else { return Vec::new() };
    if let (Some(values), Some(own)) = (listed_values(writer), &writer.assertions) {
        let mut written =
            values.iter().filter(|it| types.has(Types::of_value(it)) && own.hold_for(it));
        let refused = written.find(|value| !demands.hold_for(value));
        let fault = |value| Fault::new(format!("may be {value}, which the reader does not allow"));
        return refused.map(fault).into_iter().collect();
    }
    let mut faults = Vec::new();
    let unread = Types(types.0 & !Types::of(reader).0);
    if !unread.is_empty() {
        faults.push(Fault::new(format!("may be written as {unread}, which the reader refuses")));
    }
    if listed_values(reader).is_some() {
        faults.push(Fault::new("is limited to listed values only in the reader"));
    }
    let types = types.and(Types::of(reader));
    for (keyword, demand) in &demands.keywords {
        let promise = writer.keyword(keyword);
        let number = |value: Option<&Value>| value.and_then(Value::as_f64);
        let at_least = || number(promise).unwrap_or(0.0) >= number(Some(demand)).unwrap_or(0.0);
        let at_most = || promise.is_some() && number(promise) <= number(Some(demand));
        let (concerned, is_met) = match keyword.as_str() {
            "minLength" => (Types::STRING, at_least()),
            "maxLength" => (Types::STRING, at_most()),
            "minItems" => (Types::ARRAY, at_least()),
            "maxItems" => (Types::ARRAY, at_most()),
            "minProperties" => (Types::OBJECT, at_least()),
            "maxProperties" => (Types::OBJECT, at_most()),
            "pattern" => (Types::STRING, promise == Some(demand)),
            "uniqueItems" => (Types::ARRAY, demand == false || promise == Some(demand)),
            "minimum" | "exclusiveMinimum" if demand.is_number() => {
                (Types::NUMBER, floor(writer) >= floor(reader))
            }
            "maximum" | "exclusiveMaximum" if demand.is_number() => {
                (Types::NUMBER, negated_ceiling(writer) >= negated_ceiling(reader))
            }
            "multipleOf" => {
                let step = number(promise).or((!types.has(Types::FRACTION)).then_some(1.0));
                let ratio = step.zip(demand.as_f64()).map(|(step, demand)| step / demand);
                (Types::NUMBER, ratio.is_some_and(|it| (it - it.round()).abs() < 1e-9 * it))
            }
            "dependencies" | "dependentRequired" => {
                let written = |name: &str| {
                    let both = ["dependencies", "dependentRequired"];
                    names(both.iter().find_map(|keyword| writer.keyword(keyword)?.get(name)))
                };
                let mut demands = demand.as_object().into_iter().flatten();
                (Types::OBJECT, demands.all(|(name, it)| names(Some(it)).is_subset(&written(name))))
            }
            _ => continue,
        };
        if types.has(concerned) && !is_met {
            faults.push(Fault::new(format!(
                "has {keyword} {demand} in the reader, which the writer does not keep to"
            )));
        }
    }
    faults
}

pub(super) fn names(list: Option<&Value>) -> BTreeSet<&str> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str).collect()
}

pub(super) fn listed_values(node: &Node) -> Option<&[Value]> {
    let constant = node.keyword("const").map(std::slice::from_ref);
    constant.or_else(|| Some(node.keyword("enum")?.as_array()?))
}

/// A bound and whether it is exclusive, so that the greater of two is the stricter.
type Bound = (f64, bool);

fn floor(node: &Node) -> Bound {
    bound(node.keyword("minimum"), node.keyword("exclusiveMinimum"), 1.0)
}

fn negated_ceiling(node: &Node) -> Bound {
    bound(node.keyword("maximum"), node.keyword("exclusiveMaximum"), -1.0)
}

/// In draft 4 the exclusive keyword is a flag on the other. Later it is a bound of its own.
fn bound(plain: Option<&Value>, exclusive: Option<&Value>, sign: f64) -> Bound {
    let number =
        |it: Option<&Value>| it.and_then(Value::as_f64).map_or(f64::NEG_INFINITY, |it| it * sign);
    let plain = (number(plain), exclusive.is_some_and(|flag| flag == true));
    if number(exclusive) >= plain.0 { (number(exclusive), true) } else { plain }
}
