//! The settings that a topic gets from its source.

use klamm_client::Config;
use klamm_metadata::Overrides;
use klamm_metadata::settings::{Layers, Scope, Setting};

/// They concern one cluster's brokers and disks.
const LOCAL_PREFIXES: [&str; 9] = [
    "flush.",
    "follower.replication.",
    "klamm.durability",
    "klamm.memory.",
    "klamm.storage",
    "leader.replication.",
    "local.retention.",
    "remote.",
    "unclean.leader.",
];

/// They decide what is kept and accepted, so they follow even where they are the source's defaults.
const DECISIVE: [&str; 9] = [
    "cleanup.policy",
    "compression.type",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
];

/// As those, but a topic that is only compacted inherits them without effect.
const DELETING: [&str; 2] = ["klamm.retention.acked", "klamm.ttl.ms"];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub overrides: Overrides,
    /// Those of the topic's own that mean nothing here, as `KEY=VALUE`.
    pub left_out: Vec<String>,
}

/// `here` is what the topic would inherit in this cluster.
pub fn followed_settings(source: &[Config], here: Layers<'_>) -> Settings {
    let none = Overrides::new();
    let inherited: Vec<_> = here.describe(Scope::Topic, &none).collect();
    let policy =
        source.iter().find(|it| it.name == "cleanup.policy").and_then(|it| it.value.as_ref());
    let deletes = policy.is_none_or(|policy| policy.contains("delete"));
    let mut settings = Settings::default();
    for Config { name, value, is_own, .. } in source {
        let is_decisive = DECISIVE.contains(&&**name) || deletes && DELETING.contains(&&**name);
        let is_local = LOCAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let Some(value) = value.as_ref().filter(|_| !is_local && (*is_own || is_decisive)) else {
            continue;
        };
        let default =
            inherited.iter().find(|it| it.setting.name == name).and_then(|it| it.value.as_ref());
        match Setting::find(Scope::Topic, name).and_then(|it| it.kind.normalize(value).ok()) {
            Some(value) if *is_own || default != Some(&value) => {
                settings.overrides.insert(name.clone(), value);
            }
            Some(_) => {}
            None => settings.left_out.push(format!("{name}={value}")),
        }
    }
    settings
}
