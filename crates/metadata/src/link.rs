//! Links, which copy topics from another cluster, and what they make of a topic.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use klamm_protocol::TopicId;
use serde::{Deserialize, Serialize};

use crate::{Namespace, Overrides, TopicName};

const MAX_RENAMES: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// Tells it from an earlier link of the same name, and from those of other clusters. Drawn by the
    /// caller.
    pub id: u64,
    pub name: Arc<str>,
    pub mode: LinkMode,
    pub state: LinkState,
    pub renames: Renames,
    pub source_namespace: Option<Namespace>,
    pub options: LinkOptions,
}

/// What can be changed later.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkOptions {
    /// `HOST:PORT` each.
    pub source: Vec<String>,
    pub topics: String,
    pub exclude: String,
    pub groups: String,
    /// Bytes a second, for each broker.
    pub throttle: Option<u64>,
    /// Kafka's name for the security in `client`.
    pub protocol: String,
    pub client: Sealed,
    pub registry: Option<SourceRegistry>,
}

/// The schema registry whose schemas a mirror brings along.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceRegistry {
    pub url: String,
    pub client: Sealed,
}

/// A client's settings, which may hold secrets. Its `Debug` shows nothing.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed {
    pub is_encrypted: bool,
    pub bytes: Vec<u8>,
}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkMode {
    #[default]
    Mirror,
    Merge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LinkState {
    Running,
    Paused,
    /// Every topic is being promoted, also one that is found only now.
    Promoting,
    /// It takes on no more topics, and those that it has are open or about to be.
    Ended,
}

/// What makes a topic a link's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mirror {
    pub link: u64,
    pub source_name: Arc<str>,
    /// Brokers before Kafka 2.8 have no ids.
    pub source_id: Option<TopicId>,
    pub created_ms: i64,
    pub phase: Phase,
    /// Why it waits for an operator.
    pub fault: Option<String>,
    /// As they were last taken from the source, so that only changes are applied.
    pub settings: Overrides,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Copying,
    /// It is copied until nothing is left to copy.
    Draining,
    /// Nothing more is copied. Only a promotion depends on the source for the groups' last offsets.
    Sealing {
        is_promotion: bool,
    },
    /// An ordinary topic, which the link leaves alone.
    Open,
}

impl Mirror {
    pub fn is_copied(&self) -> bool {
        matches!(self.phase, Phase::Copying | Phase::Draining) && self.fault.is_none()
    }
}

/// New names, by the name at the source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Renames(BTreeMap<String, String>);

impl Renames {
    pub fn local_name<'a>(&'a self, source_name: &'a str) -> &'a str {
        self.0.get(source_name).map_or(source_name, String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(from, to)| (from.as_str(), to.as_str()))
    }
}

/// Reads `a,b;c,d`.
impl FromStr for Renames {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut renames, mut by_target) = (BTreeMap::new(), BTreeMap::new());
        for pair in text.split(';').map(str::trim).filter(|pair| !pair.is_empty()) {
            let shown = &pair[..pair.floor_char_boundary(600)];
            let [from, to] = pair.split(',').map(str::trim).collect::<Vec<_>>()[..] else {
                return Err(format!("{shown:?} is not a pair of names: write OLD,NEW;OLD,NEW."));
            };
            let check = |name| match TopicName::new(&Namespace::public_default(), name) {
                Ok(name) if name.is_internal() => Err(format!("{name} is an internal topic.")),
                checked => {
                    checked.map_err(|why| format!("{shown:?} is not a pair of names. {why}"))
                }
            };
            check(from)?;
            if renames.insert(from.to_owned(), to.to_owned()).is_some() {
                return Err(format!("{from} is renamed twice."));
            }
            if let Some(other) = by_target.insert(check(to)?.collision_key(), from) {
                return Err(format!("{other} and {from} would collide under the name {to}."));
            }
            if renames.len() > MAX_RENAMES {
                return Err(format!("A link can rename at most {MAX_RENAMES} topics."));
            }
        }
        Ok(Self(renames))
    }
}

impl fmt::Display for Renames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.iter().map(|(from, to)| format!("{from},{to}")).collect();
        f.write_str(&pairs.join(";"))
    }
}
