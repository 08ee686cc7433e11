//! `klamm namespace`.

use anyhow::Context;
use klamm_metadata::Namespace;
use serde::Serialize;
use serde_json::json;
use ureq::http::StatusCode;

use super::{Alteration, Creation, Deletion, Settings, Subject, tenant_name};
use crate::admin_api::{Api, Endpoint, status};
use crate::link::clusters::{Clusters, merged};
use crate::output::{Output, optional, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    endpoint: Endpoint,
}

#[derive(Debug, clap::Args)]
struct Named {
    #[arg(value_name = "TENANT/NAMESPACE", value_parser = Namespace::parse)]
    namespace: Namespace,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Create a namespace
    Create {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        how: Creation,
    },
    /// List the namespaces of one tenant, or of all that you administer
    List {
        #[arg(value_parser = tenant_name)]
        tenant: Option<String>,
    },
    /// Show a namespace's limits and settings, and its tenant's
    Describe(Named),
    /// Change its limits or settings
    #[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
    Alter {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        how: Alteration,
    },
    /// Replicate it among clusters that all take writes; run this against each of them
    SetClusters {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        clusters: Clusters,
    },
    /// Delete a namespace that has no topics, with its users and ACLs
    Delete {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        how: Deletion,
    },
}

#[derive(Serialize)]
struct Description {
    namespace: String,
    topics: usize,
    /// The others that it is merged with. Null for a user who may not see its links.
    clusters: Option<Vec<String>>,
    /// Null unless it is under a disk quota.
    stored_bytes: Option<u64>,
    configs: Settings,
    tenant_configs: Settings,
}

pub(crate) async fn run(Args { action, output, endpoint }: Args) -> anyhow::Result<()> {
    let api = &endpoint.api().await?;
    match action {
        Action::Create { named, how } => named.subject(api).create(json!({}), how, output),
        Action::List { tenant } => output.print(&list(api, tenant)?, |names| {
            table(["NAMESPACE"], names.iter().map(|name| [name.clone()]))
        }),
        Action::Describe(named) => output.print(&describe(&named.subject(api))?, render),
        Action::Alter { named, how } => {
            let subject = named.subject(api);
            subject.alter(how).and_then(|()| subject.print_altered(output))
        }
        Action::SetClusters { named, clusters } => clusters.set(api, &named.namespace, output),
        Action::Delete { named, how } => named.subject(api).delete(how, output),
    }
}

impl Named {
    fn subject<'a>(&'a self, api: &'a Api) -> Subject<'a> {
        Subject { api, kind: "namespace", name: self.namespace.as_str() }
    }
}

fn list(api: &Api, only: Option<String>) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    for tenant in only.map_or_else(|| api.get("tenants"), |tenant| Ok(vec![tenant]))? {
        let tenant = tenant_name(&tenant)?;
        let found = api.get::<Vec<String>>(&format!("namespaces/{tenant}"));
        names.extend(found.with_context(|| format!("cannot list the namespaces of {tenant}"))?);
    }
    Ok(names)
}

fn describe(subject: &Subject<'_>) -> anyhow::Result<Description> {
    let stored = subject.stored()?;
    let count = |kind| {
        subject
            .api
            .get(&format!("{kind}/{}/partitioned?includeNonPartitioned=true", subject.name))
            .map(|it: Vec<String>| it.len())
    };
    Ok(Description {
        namespace: subject.name.to_owned(),
        topics: count("persistent")? + count("non-persistent")?,
        clusters: match merged(subject.api, subject.name) {
            Err(error) if status(&error) == Some(StatusCode::FORBIDDEN) => None,
            names => Some(names?),
        },
        stored_bytes: stored.stored_bytes,
        configs: stored.settings,
        tenant_configs: stored.tenant_settings,
    })
}

fn render(it: &Description) -> String {
    let head = [it.namespace.clone(), it.topics.to_string(), optional(it.stored_bytes)];
    let mut head = table(["NAMESPACE", "TOPICS", "STORED-BYTES"], [head]);
    if let Some(clusters) = it.clusters.as_ref().filter(|all| !all.is_empty()) {
        head +=
            &format!("\n\n{}", table(["MERGED-WITH"], clusters.iter().map(|name| [name.clone()])));
    }
    let layers = [(&it.configs, "namespace"), (&it.tenant_configs, "tenant")];
    let rows = layers.into_iter().flat_map(|(configs, layer)| {
        configs.iter().map(|(key, value)| [key.clone(), value.clone(), layer.to_owned()])
    });
    let rows: Vec<_> = rows.collect();
    match rows.is_empty() {
        true => head,
        false => format!("{head}\n\n{}", table(["CONFIG", "VALUE", "SET-ON"], rows)),
    }
}
