//! `klamm tenant` and `klamm namespace`, which use HTTP since Kafka has no API for either.

pub(crate) mod namespace;
pub(crate) mod tenant;

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use klamm_metadata::{InvalidNamespace, Namespace};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use crate::admin_api::{Api, status};
use crate::key_value;
use crate::output::Output;

type Settings = BTreeMap<String, String>;

#[derive(Debug, clap::Args)]
struct Creation {
    /// A limit, or a setting that topics inherit; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// Succeed, and change nothing, if it exists already
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(Debug, clap::Args)]
struct Alteration {
    /// Set a limit, or a setting that topics inherit; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value, group = "changes")]
    config: Vec<(String, String)>,
    /// Remove one; may be repeated
    #[arg(long, value_name = "KEY", group = "changes")]
    delete_config: Vec<String>,
}

#[derive(Debug, clap::Args)]
struct Deletion {
    /// Delete all that it holds too, with every record
    #[arg(long)]
    force: bool,
    /// Succeed if it does not exist
    #[arg(long)]
    if_exists: bool,
}

/// The reply of a `/settings` route.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    settings: Settings,
    #[serde(default)]
    tenant_settings: Settings,
    stored_bytes: Option<u64>,
}

/// A tenant or a namespace.
struct Subject<'a> {
    api: &'a Api,
    kind: &'static str,
    name: &'a str,
}

impl Subject<'_> {
    fn path(&self) -> String {
        format!("{}s/{}", self.kind, self.name)
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} {} {}", self.kind, self.name)
    }

    fn create(&self, mut body: Value, how: Creation, output: Output) -> anyhow::Result<()> {
        let Self { kind, name, .. } = *self;
        body["settings"] = how.config.into_iter().collect();
        let created = match self.api.send(Method::PUT, &self.path(), &body) {
            Err(error) if how.if_not_exists && status(&error) == Some(StatusCode::CONFLICT) => {
                false
            }
            outcome => outcome.map(|_| true).with_context(|| self.cannot("create"))?,
        };
        output.print(&json!({kind: name, "created": created}), |_| match created {
            true => format!("Created {kind} {name}."),
            false => format!("There is a {kind} {name} already."),
        })
    }

    fn stored(&self) -> anyhow::Result<Stored> {
        self.api.get(&format!("{}/settings", self.path())).with_context(|| self.cannot("describe"))
    }

    fn alter(&self, Alteration { config, delete_config }: Alteration) -> anyhow::Result<()> {
        if let Some((key, _)) = config.iter().find(|(key, _)| delete_config.contains(key)) {
            bail!("{key} is both set and deleted");
        }
        let set = config.into_iter().map(|(key, value)| (key, Some(value)));
        let changes: Value = set.chain(delete_config.into_iter().map(|key| (key, None))).collect();
        let path = format!("{}/settings", self.path());
        self.api
            .send(Method::PATCH, &path, &changes)
            .map(drop)
            .with_context(|| self.cannot("alter"))
    }

    fn print_altered(&self, output: Output) -> anyhow::Result<()> {
        let Self { kind, name, .. } = *self;
        output.print(&json!({kind: name, "altered": true}), |_| format!("Altered {kind} {name}."))
    }

    fn delete(
        &self,
        Deletion { force, if_exists }: Deletion,
        output: Output,
    ) -> anyhow::Result<()> {
        let Self { kind, name, .. } = *self;
        let path = format!("{}?force={force}", self.path());
        let deleted = match self.api.send(Method::DELETE, &path, &Value::Null) {
            Err(error) if if_exists && status(&error) == Some(StatusCode::NOT_FOUND) => false,
            Err(error) if status(&error) == Some(StatusCode::CONFLICT) => {
                bail!("{}: {error}; --force deletes them, with every record", self.cannot("delete"))
            }
            outcome => outcome.map(|_| true).with_context(|| self.cannot("delete"))?,
        };
        output.print(&json!({kind: name, "deleted": deleted}), |_| match deleted {
            true => format!("Deleted {kind} {name}."),
            false => format!("There is no {kind} {name}."),
        })
    }
}

fn tenant_name(text: &str) -> Result<String, InvalidNamespace> {
    Namespace::new(text, "default").map(|_| text.to_owned())
}
