//! Which versions of each API each release of Apache Kafka serves.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use kafka_protocol::protocol::{Request, VersionRange};

use crate::clients::ListClientsRequest;

#[rustfmt::skip]
const NAMES: &[&str] = &[
    "0.10.0", "0.10.1", "0.10.2", "0.11", "1.0", "1.1",
    "2.0", "2.1", "2.2", "2.3", "2.4", "2.5", "2.6", "2.7", "2.8",
    "3.0", "3.1", "3.2", "3.3", "3.4", "3.5", "3.6", "3.7", "3.8", "3.9",
    "4.0", "4.1", "4.2", "4.3", "4.4",
];

/// A line of Kafka releases that share their API versions, such as 2.8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(usize);

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a Kafka release from {oldest} to {newest}, such as 0.10.2, 0.11 or 2.8",
    oldest = Release::OLDEST, newest = Release::NEWEST
)]
pub struct UnknownRelease(String);

struct History {
    name: &'static str,
    /// Oldest first.
    changes: Vec<(Release, VersionRange)>,
}

static APIS: LazyLock<BTreeMap<i16, History>> = LazyLock::new(|| {
    let rows = include_str!("ranges.txt").lines().filter(|line| !line.starts_with('#'));
    rows.map(|row| parse_row(row).expect("the table is well-formed")).collect()
});

fn parse_row(row: &'static str) -> Option<(i16, History)> {
    let change = |word: &str| {
        let (release, range) = word.split_once('=')?;
        let (min, max) = range.split_once('-')?;
        let range = VersionRange { min: min.parse().ok()?, max: max.parse().ok()? };
        Some((release.parse().ok()?, range))
    };
    let mut words = row.split_whitespace();
    let (key, name) = (words.next()?.parse().ok()?, words.next()?);
    Some((key, History { name, changes: words.map(change).collect::<Option<_>>()? }))
}

/// The keys of the APIs that any release offers to clients, in order.
pub fn api_keys() -> impl Iterator<Item = i16> {
    APIS.keys().copied()
}

/// The name of one of those APIs, or of Klamm's own.
pub fn api_name(key: i16) -> Option<&'static str> {
    let own = match key {
        ListClientsRequest::KEY => Some("ListClients"),
        crate::namespaces::EnterNamespaceRequest::KEY => Some("EnterNamespace"),
        _ => None,
    };
    APIS.get(&key).map(|api| api.name).or(own)
}

impl Release {
    pub const OLDEST: Self = Self(0);
    pub const NEWEST: Self = Self(NAMES.len() - 1);

    /// `None` if the release lacks the API.
    pub fn versions(self, key: i16) -> Option<VersionRange> {
        let mut changes = APIS.get(&key)?.changes.iter();
        changes.rfind(|(release, _)| *release <= self).map(|&(_, range)| range)
    }

    pub fn serves(self, key: i16, version: i16) -> bool {
        self.versions(key).is_some_and(|range| (range.min..=range.max).contains(&version))
    }

    /// The oldest release with this version of an API, or a later one.
    pub fn first_with(key: i16, version: i16) -> Option<Self> {
        let mut changes = APIS.get(&key)?.changes.iter();
        changes.find(|(_, range)| range.max >= version).map(|&(release, _)| release)
    }
}

/// Takes a patch release for its line: `2.8.2` is `2.8`.
impl FromStr for Release {
    type Err = UnknownRelease;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_patch = |rest: &str| {
            let numbers = rest.strip_prefix('.').map(|numbers| numbers.split('.'));
            rest.is_empty() || numbers.is_some_and(|mut n| n.all(|n| n.parse::<u8>().is_ok()))
        };
        let place = NAMES.iter().position(|name| text.strip_prefix(name).is_some_and(is_patch));
        place.map(Self).ok_or_else(|| UnknownRelease(text.chars().take(100).collect()))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[self.0])
    }
}
