//! Users, and what is stored of their passwords.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Namespace;

/// A user of `public/default` is the cluster's, and may be let into other namespaces. Any other
/// never leaves its home.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct User {
    pub home: Namespace,
    pub name: Arc<str>,
}

impl User {
    /// The name of whoever has not logged in.
    pub const ANONYMOUS: &str = "ANONYMOUS";

    pub fn new(home: &Namespace, name: &str) -> Self {
        Self { home: home.clone(), name: name.into() }
    }

    pub fn of_cluster(name: &str) -> Self {
        Self::new(&Namespace::public_default(), name)
    }

    /// Reads `tenant/namespace/name`. Any other text is a plain name, and gives `None`.
    pub fn qualified(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '/');
        let home = Namespace::new(parts.next()?, parts.next()?).ok()?;
        Some(Self::new(&home, parts.next()?))
    }

    pub fn is_clusters(&self) -> bool {
        self.home.is_public_default()
    }
}

impl fmt::Display for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_clusters() {
            write!(f, "{}/", self.home)?;
        }
        f.write_str(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ScramMechanism {
    Sha256,
    Sha512,
}

impl ScramMechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    /// Kafka's number for it.
    pub fn code(self) -> i8 {
        self as i8 + 1
    }

    pub fn from_code(code: i8) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.code() == code)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "SCRAM-SHA-256",
            Self::Sha512 => "SCRAM-SHA-512",
        }
    }
}

/// Enough to check a password, and not enough to log in (RFC 5802).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScramCredential {
    pub salt: Vec<u8>,
    pub stored_key: Vec<u8>,
    pub server_key: Vec<u8>,
    pub iterations: u32,
}

impl fmt::Debug for ScramCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScramCredential")
            .field("iterations", &self.iterations)
            .finish_non_exhaustive()
    }
}

pub type Credentials = std::collections::BTreeMap<ScramMechanism, Arc<ScramCredential>>;
