//! `klamm tenant`.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use ureq::http::Method;

use super::{Alteration, Creation, Deletion, Settings, Subject, tenant_name};
use crate::admin_api::Endpoint;
use crate::output::{Output, joined, optional, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    endpoint: Endpoint,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Create a tenant
    Create {
        #[arg(value_parser = tenant_name)]
        tenant: String,
        /// A user of the cluster who administers it; may be repeated
        #[arg(long, value_name = "USER")]
        admin: Vec<String>,
        #[command(flatten)]
        how: Creation,
    },
    /// List the tenants that you administer
    List,
    /// Show a tenant's administrators, namespaces and settings
    Describe {
        #[arg(value_parser = tenant_name)]
        tenant: String,
    },
    /// Change its administrators, limits or settings
    #[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
    Alter {
        #[arg(value_parser = tenant_name)]
        tenant: String,
        /// Make a user of the cluster its administrator; may be repeated
        #[arg(long, value_name = "USER", group = "changes")]
        add_admin: Vec<String>,
        /// Take that away; may be repeated
        #[arg(long, value_name = "USER", group = "changes")]
        remove_admin: Vec<String>,
        #[command(flatten)]
        how: Alteration,
    },
    /// Delete a tenant that has no namespaces
    Delete {
        #[arg(value_parser = tenant_name)]
        tenant: String,
        #[command(flatten)]
        how: Deletion,
    },
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    admin_roles: BTreeSet<String>,
}

#[derive(Serialize)]
struct Description {
    tenant: String,
    admins: Vec<String>,
    namespaces: Vec<String>,
    /// Null unless each of its namespaces is under a disk quota.
    stored_bytes: Option<u64>,
    configs: Settings,
}

pub(crate) async fn run(Args { action, output, endpoint }: Args) -> anyhow::Result<()> {
    let api = &endpoint.api().await?;
    let subject = |name| Subject { api, kind: "tenant", name };
    match action {
        Action::Create { tenant, admin, how } => {
            subject(&tenant).create(json!({"adminRoles": admin}), how, output)
        }
        Action::List => output.print(&api.get::<Vec<String>>("tenants")?, |names| {
            table(["TENANT"], names.iter().map(|name| [name.clone()]))
        }),
        Action::Describe { tenant } => output.print(&describe(&subject(&tenant))?, render),
        Action::Alter { tenant, add_admin, remove_admin, how } => {
            let subject = subject(&tenant);
            let Info { mut admin_roles } =
                api.get(&subject.path()).with_context(|| subject.cannot("alter"))?;
            for user in &remove_admin {
                ensure!(admin_roles.remove(user), "{user:?} is no administrator of {tenant}");
            }
            // The settings go first, as they are the likelier to be refused.
            if !how.config.is_empty() || !how.delete_config.is_empty() {
                subject.alter(how)?;
            }
            if !add_admin.is_empty() || !remove_admin.is_empty() {
                admin_roles.extend(add_admin);
                let sent = api.send(Method::POST, &subject.path(), &json!(Info { admin_roles }));
                sent.with_context(|| subject.cannot("change the administrators of"))?;
            }
            subject.print_altered(output)
        }
        Action::Delete { tenant, how } => subject(&tenant).delete(how, output),
    }
}

fn describe(subject: &Subject<'_>) -> anyhow::Result<Description> {
    let stored = subject.stored()?;
    Ok(Description {
        tenant: subject.name.to_owned(),
        admins: subject.api.get::<Info>(&subject.path())?.admin_roles.into_iter().collect(),
        namespaces: subject.api.get(&format!("namespaces/{}", subject.name))?,
        stored_bytes: stored.stored_bytes,
        configs: stored.settings,
    })
}

fn render(it: &Description) -> String {
    let head = [it.tenant.clone(), joined(&it.admins), optional(it.stored_bytes)];
    let mut tables = vec![table(["TENANT", "ADMINS", "STORED-BYTES"], [head])];
    if !it.namespaces.is_empty() {
        tables.push(table(["NAMESPACE"], it.namespaces.iter().map(|name| [name.clone()])));
    }
    if !it.configs.is_empty() {
        let rows = it.configs.iter().map(|(key, value)| [key.clone(), value.clone()]);
        tables.push(table(["CONFIG", "VALUE"], rows));
    }
    tables.join("\n\n")
}
