//! The requests that concern one subject.

use anyhow::{Context, bail};
use klamm_metadata::{Compatibility, SchemaMode};
use klamm_schema::{Draft, Listed, Pick};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use crate::admin_api::{Api, status};

/// With an empty name, the whole registry.
pub(super) struct Subject<'a> {
    api: &'a Api,
    escaped: String,
}

pub(super) fn subject_name(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("a subject has a name") } else { Ok(text.to_owned()) }
}

pub(super) fn version(text: &str) -> Result<String, String> {
    match text.parse::<Pick>().map_err(|why| why.to_string())? {
        Pick::Latest => Ok("latest".into()),
        Pick::Number(number) => Ok(number.to_string()),
    }
}

impl<'a> Subject<'a> {
    pub(super) fn new(api: &'a Api, name: &str) -> Self {
        Self { api, escaped: utf8_percent_encode(name, NON_ALPHANUMERIC).to_string() }
    }

    pub(super) fn register(&self, draft: &Draft) -> anyhow::Result<Listed> {
        let path = format!("subjects/{}/versions", self.escaped);
        self.api.ask(Method::POST, &path, &json!(draft)).context("cannot register the schema")
    }

    pub(super) fn check(&self, draft: &Draft) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Verdict {
            is_compatible: bool,
            messages: Vec<String>,
        }
        let path = format!("compatibility/subjects/{}/versions?verbose=true", self.escaped);
        let verdict: Verdict = self.api.ask(Method::POST, &path, &json!(draft))?;
        if !verdict.is_compatible {
            bail!("the schema is incompatible: {}", verdict.messages.join("; "));
        }
        Ok(())
    }

    /// A deleted one too, if it is named by its number.
    pub(super) fn version<T: DeserializeOwned>(&self, version: &str) -> anyhow::Result<T> {
        let deleted = version != "latest";
        self.api.get(&format!("subjects/{}/versions/{version}?deleted={deleted}", self.escaped))
    }

    pub(super) fn versions(&self, deleted: bool) -> anyhow::Result<Vec<Listed>> {
        let path = format!("subjects/{}/versions?deleted={deleted}", self.escaped);
        self.api.get::<Vec<i32>>(&path)?.iter().map(|it| self.version(&it.to_string())).collect()
    }

    pub(super) fn delete(
        &self,
        version: Option<&str>,
        permanent: bool,
    ) -> anyhow::Result<Vec<i32>> {
        let path = |rest: &str| format!("subjects/{}{rest}?permanent={permanent}", self.escaped);
        let deleted = match version.map(|it| format!("/versions/{it}")) {
            Some(one) => self.api.ask(Method::DELETE, &path(&one), &Value::Null).map(|it| vec![it]),
            None => self.api.ask(Method::DELETE, &path(""), &Value::Null),
        };
        deleted.context("cannot delete it")
    }

    /// Sets what is given, and returns the level and the mode in force.
    pub(super) fn rules(
        &self,
        level: Option<Compatibility>,
        mode: Option<SchemaMode>,
        force: bool,
    ) -> anyhow::Result<(String, String)> {
        let mut changes = [
            level.map(|it| (format!("config/{}", self.escaped), json!({"compatibility": it}))),
            mode.map(|it| (format!("mode/{}?force={force}", self.escaped), json!({"mode": it}))),
        ];
        // A read-only subject keeps its level.
        if matches!(mode, Some(SchemaMode::Readwrite | SchemaMode::Import)) {
            changes.reverse();
        }
        for (path, body) in changes.iter().flatten() {
            self.api.send(Method::PUT, path, body)?;
        }
        let read = |route, key| -> anyhow::Result<String> {
            let found: Value =
                self.api.get(&format!("{route}/{}?defaultToGlobal=true", self.escaped))?;
            Ok(found[key].as_str().unwrap_or_default().to_owned())
        };
        Ok((read("config", "compatibilityLevel")?, read("mode", "mode")?))
    }

    pub(super) fn reset_rules(&self) -> anyhow::Result<()> {
        for route in ["mode", "config"] {
            match self.api.send(Method::DELETE, &format!("{route}/{}", self.escaped), &Value::Null)
            {
                Err(error) if status(&error) != Some(StatusCode::NOT_FOUND) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
