//! `klamm link`, over HTTP since Kafka has no API for it.

pub(crate) mod clusters;
mod cutover;
mod options;
mod status;

use anyhow::{Context, bail};
use klamm_metadata::{InvalidNamespace, Namespace};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::{Method, StatusCode};

use self::cutover::{Cutover, Kind};
use self::options::Options;
use self::status::Summary;
use crate::admin_api::{self, Api, Endpoint};
use crate::output::{Output, warn};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The namespace that the link copies into
    #[arg(long, global = true, value_name = "TENANT/NAMESPACE", value_parser = Namespace::parse)]
    #[arg(default_value = "public/default")]
    namespace: Namespace,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    endpoint: Endpoint,
}

#[derive(Debug, clap::Args)]
struct Named {
    #[arg(value_parser = link_name)]
    name: String,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Start copying topics from another cluster
    #[command(mut_arg("topics", |topics| topics.required(true)))]
    Create {
        #[command(flatten)]
        named: Named,
        /// The source's brokers, separated by commas
        #[arg(long, value_name = "HOST:PORT")]
        source: String,
        #[command(flatten)]
        options: Options,
        /// A mirror is read-only and keeps offsets; a merge adds records to topics that take writes
        #[arg(long, value_parser = ["mirror", "merge"], default_value = "mirror", ignore_case = true)]
        mode: String,
        /// Other names for some mirrors
        #[arg(long, value_name = "OLD,NEW;OLD,NEW")]
        rename: Option<String>,
        /// The groups whose offsets follow [default: all]
        #[arg(long, value_name = "PATTERN")]
        groups: Option<String>,
        /// The namespace on a Klamm source [default: that of the login; for a merge, the link's own]
        #[arg(long, value_name = "TENANT/NAMESPACE")]
        source_namespace: Option<String>,
    },
    /// Change a link's options
    Alter {
        #[command(flatten)]
        named: Named,
        /// The source's brokers, separated by commas
        #[arg(long, value_name = "HOST:PORT")]
        source: Option<String>,
        #[command(flatten)]
        options: Options,
        /// The groups whose offsets follow
        #[arg(long, value_name = "PATTERN")]
        groups: Option<String>,
    },
    /// List the links
    List,
    /// Show a link's lag, progress and errors
    Status(Named),
    /// Stop copying for now
    Pause(Named),
    /// Go on copying, call off a promotion that waits, and try stopped topics again
    Resume(Named),
    /// Open mirrors for writes once nothing is left to copy
    Promote(Cutover),
    /// Open mirrors for writes now, without what has not been copied
    Failover(Cutover),
    /// Delete a link, and keep its topics
    Delete {
        #[command(flatten)]
        named: Named,
        /// Fail over the mirrors that it still has
        #[arg(long)]
        force: bool,
    },
}

/// One link of one namespace.
struct Link<'a> {
    api: &'a Api,
    namespace: &'a Namespace,
    name: &'a str,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Taken {
    warnings: Vec<String>,
    is_own_cluster: bool,
}

pub(crate) async fn run(Args { action, namespace, output, endpoint }: Args) -> anyhow::Result<()> {
    let (api, namespace) = (&endpoint.api().await?, &namespace);
    let link = |name| Link { api, namespace, name };
    let done = |verb: &str, name: &str| {
        output.print(&json!({"link": name, verb.to_lowercase(): true}), |_| {
            format!("{verb} link {name}.")
        })
    };
    match &action {
        Action::Create { named, source, options, mode, rename, groups, source_namespace } => {
            let mut body = options.body(Some(source))?;
            (body["mode"], body["rename"]) = (json!(mode.to_lowercase()), json!(rename));
            (body["groups"], body["sourceNamespace"]) = (json!(groups), json!(source_namespace));
            link(&named.name).store(Method::PUT, &body)?;
            done("Created", &named.name)
        }
        Action::Alter { named, source, options, groups } => {
            let mut body = options.body(source.as_ref())?;
            body["groups"] = json!(groups);
            if body.as_object().is_some_and(|fields| fields.values().all(Value::is_null)) {
                bail!("name an option to change; see --help");
            }
            link(&named.name).store(Method::PATCH, &body)?;
            done("Altered", &named.name)
        }
        Action::List => {
            let links: Value = api.get(&format!("namespaces/{namespace}/links"))?;
            let summaries = Vec::<Summary>::deserialize(&links)?;
            output.print(&links, |_| status::render_list(&summaries))
        }
        Action::Status(named) => {
            let (whole, status) = link(&named.name).status()?;
            output.print(&whole, |_| status.render())
        }
        Action::Pause(Named { name }) => {
            link(name).order("pause", None).and_then(|_| done("Paused", name))
        }
        Action::Resume(Named { name }) => {
            link(name).order("resume", None).and_then(|_| done("Resumed", name))
        }
        Action::Promote(how) => how.run(&link(&how.named.name), Kind::Promotion, output).await,
        Action::Failover(how) => how.run(&link(&how.named.name), Kind::Failover, output).await,
        Action::Delete { named: Named { name }, force } => {
            let link = link(name);
            match link.delete() {
                Err(error) if admin_api::status(&error) == Some(StatusCode::CONFLICT) => {
                    anyhow::ensure!(*force, "{error:#}; --force fails them over");
                    cutover::fail_over_all(&link).await?;
                    link.delete()?;
                }
                outcome => outcome?,
            }
            done("Deleted", name)
        }
    }
}

impl Link<'_> {
    fn path(&self) -> String {
        format!("namespaces/{}/links/{}", self.namespace, self.name)
    }

    /// Creates or alters it. False if it was not made, since its source is this very cluster.
    fn store(&self, method: Method, body: &Value) -> anyhow::Result<bool> {
        let verb = if method == Method::PUT { "create" } else { "alter" };
        let taken = self.api.ask(method, &self.path(), body);
        let taken: Taken = taken.with_context(|| format!("cannot {verb} link {}", self.name))?;
        taken.warnings.iter().for_each(warn);
        Ok(!taken.is_own_cluster)
    }

    /// Returns the mirrors that `topics` has chosen.
    fn order(&self, order: &str, topics: Option<&str>) -> anyhow::Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Chosen {
            topics: Vec<String>,
        }
        let chosen = self.api.ask(
            Method::POST,
            &format!("{}/{order}", self.path()),
            &json!({"topics": topics}),
        );
        chosen
            .map(|it: Chosen| it.topics)
            .with_context(|| format!("cannot {order} link {}", self.name))
    }

    fn delete(&self) -> anyhow::Result<()> {
        let deleted = self.api.send(Method::DELETE, &self.path(), &Value::Null);
        deleted.map(drop).with_context(|| format!("cannot delete link {}", self.name))
    }
}

fn link_name(text: &str) -> Result<String, &'static str> {
    let invalid =
        |_: InvalidNamespace| "a link's name has 1 to 100 ASCII letters, digits, '.', '_' and '-'";
    Namespace::new("public", text).map(|_| text.to_owned()).map_err(invalid)
}
