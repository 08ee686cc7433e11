//! `klamm schema`.

mod source;
mod subject;

use anyhow::Context;
use klamm_metadata::{Compatibility, Namespace, SchemaMode};
use klamm_schema::{Draft, Listed, declare_tuple, parse_name, value_subject};
use serde_json::{Value, json};

use self::source::Source;
use self::subject::{Subject, subject_name, version};
use crate::admin_api::{Api, Endpoint};
use crate::names::split_topic;
use crate::output::{Output, optional, printable, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The namespace whose registry it is [default: that of the login]
    #[arg(long, global = true, value_name = "TENANT/NAMESPACE", value_parser = Namespace::parse)]
    namespace: Option<Namespace>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    endpoint: Endpoint,
}

#[derive(Debug, clap::Args)]
struct Named {
    /// For a topic's values, TOPIC-value
    #[arg(value_parser = subject_name)]
    subject: String,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Give a topic's values named and typed fields
    Declare {
        topic: String,
        /// Types are int, long, short, byte, float, double, boolean, string and bytes
        #[arg(required = true, value_name = "NAME:TYPE[=DEFAULT]")]
        fields: Vec<String>,
    },
    /// Make a file a subject's next version
    Register {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        source: Source,
    },
    /// Say whether a file could be a subject's next version
    Check {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        source: Source,
    },
    /// List each subject's latest version, or all the versions of one
    List {
        #[arg(value_parser = subject_name)]
        subject: Option<String>,
        /// Deleted ones too
        #[arg(long)]
        deleted: bool,
    },
    /// Print a schema
    #[command(group = clap::ArgGroup::new("which").required(true))]
    Show {
        #[arg(value_parser = subject_name, group = "which")]
        subject: Option<String>,
        #[arg(long, value_parser = version, default_value = "latest", conflicts_with = "id")]
        version: String,
        #[arg(long, group = "which")]
        id: Option<u32>,
    },
    /// Show or set the compatibility level and the mode, of a subject or of all
    Config {
        #[arg(value_parser = subject_name)]
        subject: Option<String>,
        /// none, backward, forward, full, or one of those three with _transitive
        #[arg(long, value_name = "LEVEL", value_parser = parse_name::<Compatibility>)]
        compatibility: Option<Compatibility>,
        /// readwrite, readonly, readonly_override or import
        #[arg(long, value_parser = parse_name::<SchemaMode>)]
        mode: Option<SchemaMode>,
        /// Return both to their defaults
        #[arg(long, conflicts_with_all = ["compatibility", "mode"])]
        reset: bool,
        /// Begin to import although there are schemas
        #[arg(long, requires = "mode")]
        force: bool,
    },
    /// Delete a subject or one version. Consumers still get its schemas
    Delete {
        #[command(flatten)]
        named: Named,
        #[arg(long, value_parser = version)]
        version: Option<String>,
        /// Forget what has been deleted, so that records of it can no longer be decoded
        #[arg(long)]
        permanent: bool,
    },
}

pub(crate) async fn run(
    Args { mut action, mut namespace, output, endpoint }: Args,
) -> anyhow::Result<()> {
    if let Action::Declare { topic, .. } = &mut action {
        let (own, plain) = split_topic(topic)?;
        anyhow::ensure!(
            own.is_none() || namespace.is_none() || own == namespace,
            "{topic} is not in the namespace that --namespace names"
        );
        klamm_metadata::TopicName::check(plain)?;
        (namespace, *topic) = (own.or(namespace), plain.to_owned());
    }
    let root = namespace.map(|it| format!("/registry/{it}")).unwrap_or_default();
    let api = &endpoint.api_under(root).await?;
    let registered = |listed: Listed| {
        output.print(&listed, |Listed { subject, draft, .. }| {
            let (id, version) = (optional(draft.id), optional(draft.version));
            format!("Schema {id} is version {version} of {}.", printable(subject))
        })
    };
    match action {
        Action::Declare { topic, fields } => {
            let draft =
                Draft { schema: declare_tuple(&topic, &fields)?.into(), ..Draft::default() };
            registered(Subject::new(api, &value_subject(&topic)).register(&draft)?)
        }
        Action::Register { named, source } => {
            registered(Subject::new(api, &named.subject).register(&source.read()?)?)
        }
        Action::Check { named, source } => {
            Subject::new(api, &named.subject).check(&source.read()?)?;
            output.print(&json!({"compatible": true}), |_| "It is compatible.".into())
        }
        Action::List { subject, deleted } => list(api, subject.as_deref(), deleted, output),
        Action::Show { subject, version, id } => {
            let found: Value = match subject {
                Some(name) => Subject::new(api, &name).version(&version)?,
                None => api.get(&format!("schemas/ids/{}", optional(id)))?,
            };
            output.print(&found, |it| {
                let lines = it["schema"].as_str().unwrap_or_default().lines();
                let shown = lines.map(|line| line.split('\t').map(printable).collect::<Vec<_>>());
                shown.map(|parts| parts.join("\t")).collect::<Vec<_>>().join("\n")
            })
        }
        Action::Config { subject, compatibility, mode, reset, force } => {
            let subject = Subject::new(api, subject.as_deref().unwrap_or_default());
            if reset {
                subject.reset_rules()?;
            }
            let (level, mode) = subject.rules(compatibility, mode, force)?;
            output.print(&json!({"compatibility": level, "mode": mode}), |_| {
                table(["COMPATIBILITY", "MODE"], [[level.clone(), mode.clone()]])
            })
        }
        Action::Delete { named, version, permanent } => {
            let gone = Subject::new(api, &named.subject).delete(version.as_deref(), permanent)?;
            output.print(&json!({"subject": named.subject, "deleted": gone}), |_| {
                let (versions, subject) = (crate::output::joined(&gone), printable(&named.subject));
                format!("Deleted version(s) {versions} of {subject}.")
            })
        }
    }
}

fn list(api: &Api, subject: Option<&str>, deleted: bool, output: Output) -> anyhow::Result<()> {
    let all: Vec<Listed> = match subject {
        Some(name) => Subject::new(api, name).versions(deleted)?,
        None => api
            .get(&format!("schemas?latestOnly=true&deleted={deleted}"))
            .context("cannot list the schemas")?,
    };
    output.print(&all, |all| {
        let row = |Listed { subject, draft, deleted }: &Listed| {
            let format = format!("{:?}", draft.schema_type.unwrap_or_default()).to_lowercase();
            let state = if *deleted { "deleted" } else { "live" }.to_owned();
            [subject.to_string(), optional(draft.version), optional(draft.id), format, state]
        };
        table(["SUBJECT", "VERSION", "ID", "TYPE", "STATE"], all.iter().map(row))
    })
}
