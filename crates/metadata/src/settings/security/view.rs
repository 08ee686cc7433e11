//! The settings as one listener sees them: `listener.name.NAME.MECHANISM.KEY`, else
//! `listener.name.NAME.KEY`, else `KEY`.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use super::{Mechanism, Secret};
use crate::settings::SettingError;
use crate::settings::sources::Checked;

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) settings: &'a Checked<'a>,
    /// `None` in a client's file.
    pub(super) listener: Option<&'a str>,
    pub(super) mechanism: Option<Mechanism>,
}

impl<'a> View<'a> {
    pub(super) fn of(self, mechanism: Mechanism) -> Self {
        Self { mechanism: Some(mechanism), ..self }
    }

    /// The key that would say it for this listener alone.
    pub(super) fn own_key(self, key: &str) -> String {
        match (self.listener, self.mechanism) {
            (Some(name), Some(mechanism)) => format!("listener.name.{name}.{mechanism}.{key}"),
            (Some(name), None) => format!("listener.name.{name}.{key}"),
            (None, _) => key.to_owned(),
        }
        .to_lowercase()
    }

    /// The key whose value counts, as it was typed.
    pub(super) fn key(self, key: &'a str) -> &'a str {
        let wanted = [self, Self { mechanism: None, ..self }].map(|view| view.own_key(key));
        let typed = |wanted: &String| {
            self.settings.values.keys().find(|typed| typed.eq_ignore_ascii_case(wanted))
        };
        wanted.iter().find_map(typed).map_or(key, String::as_str)
    }

    pub(super) fn is_given(self, key: &'a str) -> bool {
        self.settings.given(self.key(key)).is_some()
    }

    pub(super) fn text(self, key: &'a str) -> &'a str {
        self.settings.given(self.key(key)).unwrap_or_else(|| self.settings.text(key))
    }

    pub(super) fn optional(self, key: &'a str) -> Option<&'a str> {
        Some(self.text(key)).filter(|text| !text.is_empty())
    }

    pub(super) fn secret(self, key: &'a str) -> Option<Secret> {
        self.optional(key).map(Secret::new)
    }

    pub(super) fn get<T: FromStr<Err: Debug>>(self, key: &'a str) -> T {
        self.text(key).parse().expect("the value was checked against its kind")
    }

    pub(super) fn millis(self, key: &'a str) -> Duration {
        Duration::from_millis(self.get(key))
    }

    /// The key and where it was set, for a fault that shows only once a file is read.
    pub(super) fn origin(self, key: &'a str) -> String {
        self.settings.origin(self.key(key))
    }

    pub(super) fn error(self, key: &'a str, reason: impl Display) -> SettingError {
        self.settings.error(self.key(key), reason)
    }
}
