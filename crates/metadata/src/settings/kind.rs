//! The types that settings have, and the one spelling that each value is kept in.

use std::collections::HashSet;
use std::fmt;

use super::TreeStage;
use crate::TopicName;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bool,
    /// A switch for something that Klamm cannot do.
    Off,
    Short {
        min: i16,
    },
    Int {
        min: i32,
        max: i32,
    },
    Long {
        min: i64,
    },
    /// From 0 to 1.
    Ratio,
    Text,
    /// Text that is never shown.
    Password,
    Choice(&'static [&'static str]),
    List,
    Choices(&'static [&'static str]),
    /// `*`, or a list of `partition:broker`.
    ReplicaList,
    /// A list of `address:count`.
    AddressCounts,
    OffsetReset,
    /// A list of `topic:group`.
    Stages,
    /// A name, or nothing.
    Topic,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidValue {
    #[error("{value:?} is not {kind}")]
    Mismatch { value: String, kind: Kind },
    #[error("it is longer than {} bytes", Kind::MAX_VALUE_BYTES)]
    TooLong,
}

impl Kind {
    /// The longest string that every version of the config APIs can carry.
    pub(crate) const MAX_VALUE_BYTES: usize = i16::MAX as usize;

    pub(super) const fn int(min: i32) -> Self {
        Self::Int { min, max: i32::MAX }
    }

    pub(super) const fn long(min: i64) -> Self {
        Self::Long { min }
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(
            self,
            Self::List | Self::Choices(_) | Self::ReplicaList | Self::AddressCounts | Self::Stages
        )
    }

    /// Checks a value, and spells it as Kafka reports it.
    pub fn normalize(self, text: &str) -> Result<String, InvalidValue> {
        if text.len() > Self::MAX_VALUE_BYTES && self != Self::Password {
            return Err(InvalidValue::TooLong);
        }
        let text = text.trim();
        self.spell(text).ok_or_else(|| InvalidValue::Mismatch {
            value: text.chars().take(100).collect(),
            kind: self,
        })
    }

    fn spell(self, text: &str) -> Option<String> {
        let within = |min: i64, max: i64| {
            let number = text.parse::<i64>().ok()?;
            (min..=max).contains(&number).then(|| number.to_string())
        };
        let list = |is_valid: &dyn Fn(&str) -> bool| {
            let mut seen = HashSet::new();
            let items: Vec<&str> = split_list(text).filter(|item| seen.insert(*item)).collect();
            items.iter().all(|item| is_valid(item)).then(|| items.join(","))
        };
        match self {
            Self::Bool => text.to_ascii_lowercase().parse::<bool>().ok().map(|on| on.to_string()),
            Self::Off => text.eq_ignore_ascii_case("false").then(|| "false".into()),
            Self::Short { min } => within(min.into(), i16::MAX.into()),
            Self::Int { min, max } => within(min.into(), max.into()),
            Self::Long { min } => within(min, i64::MAX),
            Self::Ratio => {
                let ratio = text.parse::<f64>().ok()?;
                (0.0..=1.0).contains(&ratio).then(|| format!("{ratio:?}"))
            }
            Self::Text | Self::Password => Some(text.into()),
            Self::Choice(choices) => choices.contains(&text).then(|| text.into()),
            Self::List => list(&|_| true),
            Self::Choices(choices) => list(&|item| choices.contains(&item)),
            Self::ReplicaList => list(&|item| text == "*" || is_replica(item)),
            Self::AddressCounts => list(&|item| super::access::address_count(item).is_some()),
            Self::OffsetReset => super::OffsetReset::parse(text).map(|_| text.into()),
            Self::Stages => list(&|item| TreeStage::parse(item).is_some())
                .filter(|all| split_list(all).count() <= TreeStage::MOST),
            Self::Topic => (text.is_empty() || TopicName::check(text).is_ok()).then(|| text.into()),
        }
    }
}

fn is_replica(item: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    item.split_once(':')
        .is_some_and(|(partition, broker)| is_number(partition) && is_number(broker))
}

pub(crate) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// What would be valid, in words that follow "is not".
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool => f.write_str("true or false"),
            Self::Off => f.write_str("false (Klamm lacks the feature)"),
            Self::Long { min: i64::MIN } => f.write_str("a whole number"),
            Self::Short { min } => write!(f, "a whole number from {min} to {}", i16::MAX),
            Self::Int { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Long { min } => write!(f, "a whole number from {min} up"),
            Self::Ratio => f.write_str("a number from 0 to 1"),
            Self::Text => f.write_str("text"),
            Self::Password => f.write_str("secret text"),
            Self::Choice(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::List => f.write_str("a list"),
            Self::Choices(choices) => write!(f, "a list of {}", choices.join(", ")),
            Self::ReplicaList => f.write_str("a list of partition:broker, or *"),
            Self::AddressCounts => f.write_str("a list of IP address:count"),
            Self::OffsetReset => f.write_str("earliest, latest or by_duration:PnDTnHnMnS"),
            Self::Stages => write!(f, "a list of up to {} topic:group", TreeStage::MOST),
            Self::Topic => f.write_str("a topic's name"),
        }
    }
}
