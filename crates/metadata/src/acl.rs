//! A namespace's ACLs, indexed so that a decision looks only at those that bear on it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use imbl::OrdMap;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// Defines an enum whose numbers are Kafka's.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name { $($variant = $code),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| it.code() == code)
            }

            pub const fn code(self) -> i8 {
                self as i8
            }
        }
    };
}

coded! {
    /// Inside a namespace, `Cluster` stands for that namespace.
    ResourceKind { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 }
}
coded! { PatternKind { Literal = 3, Prefixed = 4 } }
coded! { Permission { Deny = 2, Allow = 3 } }
coded! {
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8,
        ClusterAction = 9, DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12,
        CreateTokens = 13, DescribeTokens = 14, TwoPhaseCommit = 15,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub kind: ResourceKind,
    pub pattern: PatternKind,
    pub name: Arc<str>,
    pub grant: Grant,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Grant {
    /// `User:name`, or `User:*`.
    pub principal: Arc<str>,
    /// An IP address, a network as `address/bits`, or `*`.
    pub host: Arc<str>,
    pub operation: Operation,
    pub permission: Permission,
}

impl ResourceKind {
    /// Those that a request can need on one.
    pub const fn operations(self) -> &'static [Operation] {
        use Operation::*;
        match self {
            Self::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[
                Create,
                Alter,
                Describe,
                ClusterAction,
                DescribeConfigs,
                AlterConfigs,
                IdempotentWrite,
            ],
            Self::TransactionalId => &[Write, Describe],
            Self::DelegationToken | Self::User => &[],
        }
    }
}

impl Acl {
    /// The one name that a cluster has.
    pub const CLUSTER: &str = "kafka-cluster";
    /// As a literal name, a user's name or a host, it stands for all.
    pub const WILDCARD: &str = "*";
}

impl Grant {
    /// A host that is no address and no network, such as a name, covers nobody.
    pub fn covers(&self, host: IpAddr) -> bool {
        *self.host == *Acl::WILDCARD
            || self.host.parse::<IpNet>().is_ok_and(|network| network.contains(&host))
            || self.host.parse::<IpAddr>().is_ok_and(|it| it.to_canonical() == host)
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, pattern, name, grant: Grant { principal, host, operation, permission } } =
            self;
        write!(
            f,
            "{permission:?} {principal:?} from {host:?} to {operation:?} {kind:?} {name:?} ({pattern:?})"
        )
    }
}

/// `None` is any.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AclFilter {
    pub kind: Option<ResourceKind>,
    pub pattern: Option<PatternKind>,
    pub name: Option<Arc<str>>,
    /// Takes the wildcard and the prefixes that cover `name` too.
    pub covers: bool,
    pub principal: Option<Arc<str>>,
    pub host: Option<Arc<str>>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

impl AclFilter {
    fn takes(&self, grant: &Grant) -> bool {
        self.principal.as_ref().is_none_or(|it| *it == grant.principal)
            && self.host.as_ref().is_none_or(|it| *it == grant.host)
            && self.operation.is_none_or(|it| it == grant.operation)
            && self.permission.is_none_or(|it| it == grant.permission)
    }
}

/// By name, each with its grants in order.
type Patterns = OrdMap<Arc<str>, Arc<Vec<Grant>>>;
type Entry<'a> = (&'a Arc<str>, &'a Arc<Vec<Grant>>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acls {
    patterns: BTreeMap<(ResourceKind, PatternKind), Patterns>,
    /// How many ACLs allow each principal something.
    allowed: OrdMap<Arc<str>, u32>,
}

impl Acls {
    pub fn allow_anything_to(&self, principal: &str) -> bool {
        self.allowed.contains_key(principal)
    }

    /// The grants of each pattern that covers a resource, in order of principal.
    pub fn covering<'a>(
        &'a self,
        kind: ResourceKind,
        name: &'a str,
    ) -> impl Iterator<Item = &'a [Grant]> {
        let found = PatternKind::ALL.iter().filter_map(move |&pattern| {
            Some(covering(self.patterns.get(&(kind, pattern))?, pattern, name))
        });
        found.flatten().map(|(_, grants)| &grants[..])
    }

    /// In order.
    pub fn matching<'a>(&'a self, filter: &'a AclFilter) -> impl Iterator<Item = Acl> + 'a {
        let wanted = self.patterns.iter().filter(|((kind, pattern), _)| {
            filter.kind.is_none_or(|it| it == *kind)
                && filter.pattern.is_none_or(|it| it == *pattern)
        });
        wanted.flat_map(move |(&(kind, pattern), patterns)| {
            let entries: Box<dyn Iterator<Item = Entry<'a>>> = match &filter.name {
                None => Box::new(patterns.iter()),
                Some(name) if filter.covers => Box::new(covering(patterns, pattern, name)),
                Some(name) => Box::new(patterns.get_key_value(name).into_iter()),
            };
            entries.flat_map(move |(name, grants)| {
                let acl = move |grant: &Grant| Acl {
                    kind,
                    pattern,
                    name: name.clone(),
                    grant: grant.clone(),
                };
                grants.iter().filter(|grant| filter.takes(grant)).map(acl)
            })
        })
    }

    pub(crate) fn contains(&self, acl: &Acl) -> bool {
        let grants = self.patterns.get(&(acl.kind, acl.pattern)).and_then(|it| it.get(&acl.name));
        grants.is_some_and(|grants| grants.binary_search(&acl.grant).is_ok())
    }

    pub(crate) fn set(&mut self, Acl { kind, pattern, name, grant }: &Acl, is_present: bool) {
        let patterns = self.patterns.entry((*kind, *pattern)).or_default();
        let grants = Arc::make_mut(patterns.entry(name.clone()).or_default());
        let change = match (grants.binary_search(grant), is_present) {
            (Err(place), true) => {
                grants.insert(place, grant.clone());
                1
            }
            (Ok(place), false) => {
                grants.remove(place);
                -1
            }
            _ => 0,
        };
        if grants.is_empty() {
            patterns.remove(name);
        }
        self.patterns.retain(|_, patterns| !patterns.is_empty());
        if grant.permission == Permission::Allow {
            match self.allowed.get(&grant.principal).unwrap_or(&0).strict_add_signed(change) {
                0 => self.allowed.remove(&grant.principal),
                count => self.allowed.insert(grant.principal.clone(), count),
            };
        }
    }
}

fn covering<'a>(
    patterns: &'a Patterns,
    pattern: PatternKind,
    name: &'a str,
) -> impl Iterator<Item = Entry<'a>> {
    let is_literal = pattern == PatternKind::Literal;
    let literals = [Some(name), (name != Acl::WILDCARD).then_some(Acl::WILDCARD)];
    let literals = literals.into_iter().flatten().filter(move |_| is_literal);
    let literals = literals.filter_map(|name| patterns.get_key_value(name));
    literals.chain(prefixes(patterns, if is_literal { "" } else { name }))
}

/// The keys that `name` starts with, longest first. Each step skips all that cannot be one.
fn prefixes<'a>(patterns: &'a Patterns, mut name: &'a str) -> impl Iterator<Item = Entry<'a>> {
    std::iter::from_fn(move || {
        while !name.is_empty() {
            let entry = patterns.range::<_, str>((Unbounded, Included(name))).next_back()?;
            let shared = entry.0.bytes().zip(name.bytes()).take_while(|(a, b)| a == b).count();
            let is_prefix = shared == entry.0.len();
            name = &name[..name.floor_char_boundary(shared.saturating_sub(is_prefix.into()))];
            if is_prefix {
                return Some(entry);
            }
        }
        None
    })
}
