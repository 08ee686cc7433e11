//! Every setting that Klamm has.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use super::{Kind, access, broker_keys, group_keys, limits, security, topic_keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Broker,
    Topic,
    Group,
    /// A namespace's or a tenant's.
    Namespace,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broker => "broker",
            Self::Topic => "topic",
            Self::Group => "group",
            Self::Namespace => "namespace",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Setting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub help: &'static str,
    /// Whether the config APIs may change it.
    pub dynamic: bool,
    /// Reported only where somebody has set it.
    pub hidden: bool,
    /// The broker key that gives every topic or group its default for this setting.
    pub broker_key: Option<&'static str>,
    /// Broker keys that say the same as `broker_key` in larger units, and yield to it in order.
    pub(super) coarser: &'static [Coarser],
}

#[derive(Debug)]
pub(super) struct Coarser {
    pub(super) name: &'static str,
    pub(super) unit_ms: i64,
    pub(super) kind: Kind,
    pub(super) default: Option<&'static str>,
    pub(super) help: &'static str,
}

type Table = BTreeMap<&'static str, Setting>;

static TOPIC: LazyLock<Table> = LazyLock::new(|| all_dynamic(topic_keys::ALL));
static GROUP: LazyLock<Table> = LazyLock::new(|| all_dynamic(group_keys::ALL));
static NAMESPACE: LazyLock<Table> = LazyLock::new(|| {
    // A list of a topic's own partitions means nothing to another.
    let inheritable = topic_keys::ALL.iter().filter(|it| it.kind != Kind::ReplicaList);
    all_dynamic(
        &inheritable.chain(group_keys::ALL).chain(limits::KEYS).copied().collect::<Vec<_>>(),
    )
});

static BROKER: LazyLock<Table> = LazyLock::new(|| {
    let topic_defaults = TOPIC.values().flat_map(Setting::broker_settings);
    let tables = [
        broker_keys::ALL,
        group_keys::OF_BROKERS,
        access::KEYS,
        security::keys::ALL,
        security::keys::OF_THE_NODE,
    ];
    let all = tables.into_iter().flatten().copied().chain(topic_defaults);
    all.map(|setting| (setting.name, setting)).collect()
});

fn table(scope: Scope) -> &'static Table {
    match scope {
        Scope::Broker => &BROKER,
        Scope::Topic => &TOPIC,
        Scope::Group => &GROUP,
        Scope::Namespace => &NAMESPACE,
    }
}

fn all_dynamic(settings: &[Setting]) -> Table {
    settings.iter().map(|setting| (setting.name, setting.dynamic())).collect()
}

impl Setting {
    pub fn find(scope: Scope, name: &str) -> Option<&'static Self> {
        table(scope).get(name)
    }

    /// In order of name.
    pub fn all(scope: Scope) -> impl Iterator<Item = &'static Self> {
        table(scope).values()
    }

    pub fn is_secret(&self) -> bool {
        self.kind == Kind::Password
    }

    /// The known key that `name` is most likely a slip for.
    pub(crate) fn nearest(scope: Scope, name: &str) -> Option<&'static str> {
        let name = name[..name.floor_char_boundary(100)].to_lowercase();
        let scored =
            Self::all(scope).map(|known| (strsim::levenshtein(&name, known.name), known.name));
        scored.min().filter(|(distance, _)| *distance <= name.len() / 2).map(|(_, known)| known)
    }

    pub(super) const fn new(
        name: &'static str,
        kind: Kind,
        default: &'static str,
        help: &'static str,
    ) -> Self {
        Self { default: Some(default), ..Self::optional(name, kind, help) }
    }

    pub(super) const fn optional(name: &'static str, kind: Kind, help: &'static str) -> Self {
        Self {
            name,
            kind,
            default: None,
            help,
            dynamic: false,
            hidden: false,
            broker_key: None,
            coarser: &[],
        }
    }

    pub(super) const fn broker_key(self, key: &'static str) -> Self {
        Self { broker_key: Some(key), ..self }
    }

    pub(super) const fn coarser(self, coarser: &'static [Coarser]) -> Self {
        Self { coarser, ..self }
    }

    pub(super) const fn dynamic(self) -> Self {
        Self { dynamic: true, ..self }
    }

    pub(super) const fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }

    /// The broker settings that stand behind this topic setting.
    fn broker_settings(&self) -> impl Iterator<Item = Self> {
        // Where there are coarser keys, the coarsest carries the default.
        let default = self.default.filter(|_| self.coarser.is_empty());
        let main = self.broker_key.map(|name| Self { name, default, ..*self });
        let coarser = self.coarser.iter().map(|key| Self {
            default: key.default,
            broker_key: self.broker_key,
            coarser: self.coarser,
            ..Self::optional(key.name, key.kind, key.help)
        });
        main.into_iter().chain(coarser)
    }
}
