//! Where a node's static settings come from: a properties file, the environment and overrides.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::str::FromStr;

use java_properties::{LineContent, PropertiesIter};

use super::listeners::{can_be_a_listeners, split_listener_key};
use super::unused::{self, Unused};
use super::{Kind, Scope, Setting};
use crate::Overrides;

/// Variables that Kafka's scripts and images read for themselves.
#[rustfmt::skip]
const SCRIPT_VARIABLES: &[&str] = &[
    "DEBUG", "GC_LOG_OPTS", "HEAP_OPTS", "HOME", "JMX_HOSTNAME", "JMX_OPTS", "JMX_PORT",
    "JVM_PERFORMANCE_OPTS", "LOG4J_LOGGERS", "LOG4J_OPTS", "LOG4J_ROOT_LOGLEVEL", "OPTS",
    "TOOLS_LOG4J_LOGLEVEL", "VERSION",
    "CLUSTER_ID", "ENABLE_KRAFT", "KRAFT_CLUSTER_ID", "KRAFT_MODE",
];

const JAAS_FILE: &str = "java.security.auth.login.config";

/// One line that names the setting, where it was set and what would be valid.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(String);

#[derive(Clone)]
struct Given {
    value: String,
    origin: String,
}

/// Settings as they were given, not yet checked. Of two values for a key the later one wins, so add
/// the file, then the environment, then the overrides.
#[derive(Clone, Default)]
pub struct Sources(BTreeMap<String, Given>);

impl Sources {
    /// `origin` says where the value came from, in words that follow "set in".
    pub fn set(&mut self, key: &str, value: &str, origin: impl Display) {
        let given = Given { value: value.trim().to_owned(), origin: origin.to_string() };
        self.0.insert(key.trim().to_owned(), given);
    }

    /// Adds the contents of a Java properties file.
    pub fn add_properties(&mut self, file: impl Display, text: &[u8]) -> Result<(), SettingError> {
        // The parser's own decoding panics on a file that ends inside a character.
        let (text, ..) = encoding_rs::UTF_8.decode(text);
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
            let line =
                line.map_err(|error| SettingError(format!("cannot read {file}: {error}")))?;
            if let LineContent::KVPair(key, value) = line.content() {
                self.set(key, value, format_args!("{file}, line {}", line.line_number()));
            }
        }
        Ok(())
    }

    /// Adds the `KAFKA_*` variables as Apache's image reads them: `_` is '.', `__` is '_' and
    /// `___` is '-'. Bitnami's `KAFKA_CFG_*` are read alike, and win.
    pub fn add_environment(&mut self, variables: impl IntoIterator<Item = (String, String)>) {
        let mut variables = Vec::from_iter(variables);
        variables.sort_by_key(|(variable, _)| variable.starts_with("KAFKA_CFG_"));
        for (variable, value) in variables {
            let name = variable.strip_prefix("KAFKA_CFG_").or(variable.strip_prefix("KAFKA_"));
            let Some(name) = name.filter(|_| !is_of_a_service(&variable, &value)) else {
                continue;
            };
            if name == "OPTS" && value.contains(JAAS_FILE) {
                self.set(JAAS_FILE, "", format_args!("the variable {variable}"));
            }
            if !SCRIPT_VARIABLES.contains(&name) {
                let key =
                    name.to_lowercase().replace('_', ".").replace("...", "-").replace("..", "_");
                self.set(&key, &value, format_args!("the variable {variable}"));
            }
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn value(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|given| &*given.value).filter(|value| !value.is_empty())
    }

    /// Checks each value on its own, and returns a warning for each key that will have no effect.
    pub(super) fn check(&self) -> Result<(Checked<'_>, Vec<String>), SettingError> {
        self.check_with(&[])
    }

    /// `others` are keys outside the registry, whose values are taken as they are.
    pub(super) fn check_with(
        &self,
        others: &[&str],
    ) -> Result<(Checked<'_>, Vec<String>), SettingError> {
        let mut checked = Checked { sources: self, values: Overrides::new() };
        let mut warnings = Vec::new();
        for (key, Given { value, origin }) in &self.0 {
            let name = split_listener_key(key).map_or(key.as_str(), |(_, setting)| setting);
            if others.contains(&name) {
                checked.values.insert(key.clone(), value.clone());
                continue;
            }
            let known = Setting::find(Scope::Broker, name);
            if let Some(setting) = known.filter(|_| name == key || can_be_a_listeners(name)) {
                let value = respell_choice(setting.kind, value);
                let value = setting.kind.normalize(value).map_err(|why| checked.error(key, why))?;
                checked.values.insert(key.clone(), value);
                continue;
            }
            let warning = match unused::classify(name, value) {
                Some(Unused::Vital) if !value.is_empty() => {
                    return Err(checked.error(key, "Klamm cannot honour it; leave it unset"));
                }
                Some(Unused::Vital | Unused::Harmless) => continue,
                _ if key == JAAS_FILE => "Klamm reads no JAAS file; use sasl.jaas.config".into(),
                _ if known.is_some() => "it has no effect for one listener".to_owned(),
                Some(Unused::Missed) => "it has no effect in Klamm".to_owned(),
                None => match suggestion(name) {
                    Some(known) => format!("unknown setting; did you mean {known}?"),
                    None => "unknown setting".to_owned(),
                },
            };
            warnings.push(format!("{} (set in {origin}): {warning}", key.escape_debug()));
        }
        Ok((checked, warnings))
    }
}

/// Kubernetes and Docker's links set these for each service, such as one that is called kafka.
fn is_of_a_service(variable: &str, value: &str) -> bool {
    let is_of_a_port = variable.contains("_PORT_") && variable.contains("_TCP");
    is_of_a_port
        || (variable.ends_with("_PORT") && value.starts_with("tcp://"))
        || ["_SERVICE_HOST", "_SERVICE_PORT"].iter().any(|it| variable.contains(it))
}

/// People type `INFO` and `JSON` as readily as `info` and `json`.
fn respell_choice(kind: Kind, value: &str) -> &str {
    let Kind::Choice(choices) = kind else {
        return value;
    };
    choices.iter().find(|choice| choice.eq_ignore_ascii_case(value)).map_or(value, |choice| choice)
}

fn suggestion(key: &str) -> Option<&'static str> {
    let meant_for_topics = Setting::find(Scope::Topic, key).and_then(|setting| setting.broker_key);
    meant_for_topics.or_else(|| Setting::nearest(Scope::Broker, key))
}

/// Static settings whose values each have the right type.
pub(super) struct Checked<'a> {
    sources: &'a Sources,
    pub(super) values: Overrides,
}

impl Checked<'_> {
    pub(super) fn given(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// The given value, or else the default.
    pub(super) fn text(&self, key: &str) -> &str {
        let setting = Setting::find(Scope::Broker, key).expect("the key is in the registry");
        self.given(key).or(setting.default).unwrap_or_default()
    }

    pub(super) fn get<T: FromStr<Err: Debug>>(&self, key: &str) -> T {
        self.text(key).parse().expect("the value was checked against its kind")
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.sources.0.keys().map(String::as_str)
    }

    /// The given values, with each secret left empty.
    pub(super) fn without_secrets(&self) -> Overrides {
        let shown = |(key, value): (&String, &String)| {
            let name = split_listener_key(key).map_or(key.as_str(), |(_, setting)| setting);
            let is_secret = Setting::find(Scope::Broker, name).is_some_and(Setting::is_secret);
            (key.clone(), if is_secret { String::new() } else { value.clone() })
        };
        self.values.iter().map(shown).collect()
    }

    /// The key, and where it was set.
    pub(super) fn origin(&self, key: &str) -> String {
        match self.sources.0.get(key) {
            Some(given) => format!("{key} (set in {})", given.origin),
            None => format!("{key} (left at its default)"),
        }
    }

    pub(super) fn error(&self, key: &str, reason: impl Display) -> SettingError {
        SettingError(format!("{}: {reason}", self.origin(key)))
    }
}
