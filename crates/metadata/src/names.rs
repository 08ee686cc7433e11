//! Every resource is named within a namespace.

use std::borrow::Borrow;
use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

/// The internal topic that holds a namespace's groups and committed offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The internal topic that holds the state of a namespace's transactions.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// What Kafka calls its metadata log. Tools count on no topic having this name.
pub const METADATA_TOPIC: &str = "__cluster_metadata";
const INTERNAL_TOPICS: [&str; 3] = [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state"];
const MAX_TOPIC_NAME_BYTES: usize = 249;
const MAX_LAYER_NAME_BYTES: usize = 100;

/// A virtual cluster, spelled `tenant/namespace`. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Namespace(Arc<str>);

static PUBLIC_DEFAULT: LazyLock<Namespace> = LazyLock::new(|| Namespace("public/default".into()));

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum InvalidNamespace {
    #[error("A namespace is spelled tenant/namespace.")]
    Shape,
    #[error(
        "The name of a tenant or a namespace has 1 to {MAX_LAYER_NAME_BYTES} ASCII letters, digits, \
         '.', '_' and '-', and is not '.' or '..'."
    )]
    Name,
}

pub(crate) fn check_layer_name(name: &str) -> Result<(), InvalidNamespace> {
    let is_valid = name.len() <= MAX_LAYER_NAME_BYTES && TopicName::check(name).is_ok();
    if is_valid { Ok(()) } else { Err(InvalidNamespace::Name) }
}

impl Namespace {
    pub fn new(tenant: &str, name: &str) -> Result<Self, InvalidNamespace> {
        check_layer_name(tenant).and(check_layer_name(name))?;
        Ok(Self(format!("{tenant}/{name}").into()))
    }

    pub fn parse(text: &str) -> Result<Self, InvalidNamespace> {
        let parts = text.split_once('/').filter(|(_, name)| !name.contains('/'));
        parts.map_or(Err(InvalidNamespace::Shape), |(tenant, name)| Self::new(tenant, name))
    }

    pub fn tenant(&self) -> &str {
        self.0.split_once('/').unwrap_or_default().0
    }

    /// Where everything lives that is bound to no other namespace.
    pub fn public_default() -> Self {
        PUBLIC_DEFAULT.clone()
    }

    pub fn is_public_default(&self) -> bool {
        *self == *PUBLIC_DEFAULT
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Namespace {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// A name that obeys Kafka's rules for topics.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicName {
    namespace: Namespace,
    name: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidTopicName {
    #[error("A topic name cannot be empty, '.' or '..'.")]
    Reserved,
    #[error("A topic name can have at most {MAX_TOPIC_NAME_BYTES} characters.")]
    TooLong,
    #[error("A topic name can hold only ASCII letters, digits, '.', '_' and '-', not {0:?}.")]
    Character(char),
}

impl TopicName {
    /// Copies `name`, so the result never pins the request that it came from.
    pub fn new(namespace: &Namespace, name: &str) -> Result<Self, InvalidTopicName> {
        Self::check(name)?;
        Ok(Self { namespace: namespace.clone(), name: name.into() })
    }

    pub fn check(name: &str) -> Result<(), InvalidTopicName> {
        if matches!(name, "" | "." | "..") {
            return Err(InvalidTopicName::Reserved);
        }
        if name.len() > MAX_TOPIC_NAME_BYTES {
            return Err(InvalidTopicName::TooLong);
        }
        let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        match name.chars().find(|&c| !is_legal(c)) {
            Some(illegal) => Err(InvalidTopicName::Character(illegal)),
            None => Ok(()),
        }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The name as the namespace's own clients know it.
    pub fn as_str(&self) -> &str {
        &self.name
    }

    pub fn shared_str(&self) -> &Arc<str> {
        &self.name
    }

    /// Whether a coordinator owns the topic. Clients may read such a topic, but not write it.
    pub fn is_internal(&self) -> bool {
        INTERNAL_TOPICS.contains(&self.as_str())
    }

    /// Kafka takes '.' and '_' for the same character when it looks for a clash of names.
    pub fn collision_key(&self) -> String {
        self.name.replace('.', "_")
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_public_default() {
            write!(f, "{}/", self.namespace)?;
        }
        f.write_str(&self.name)
    }
}

/// Names a group. Kafka allows any text here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupName {
    pub namespace: Namespace,
    pub name: Arc<str>,
}

impl GroupName {
    /// Copies `name`, so the result never pins the request that it came from.
    pub fn new(namespace: &Namespace, name: &str) -> Self {
        Self { namespace: namespace.clone(), name: name.into() }
    }
}
