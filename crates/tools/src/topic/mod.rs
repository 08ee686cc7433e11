//! `klamm topic`.

pub(crate) mod change;
mod describe;

pub(crate) use change::{NewTopic, create};
pub(crate) use describe::configs;
use serde_json::json;

use crate::connect::Connect;
use crate::output::{Output, table};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Create a topic
    Create {
        #[command(flatten)]
        new: NewTopic,
        /// Succeed if the topic exists already
        #[arg(long)]
        if_not_exists: bool,
    },
    /// List topics
    List {
        /// Include the cluster's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, offsets and settings
    Describe {
        topic: String,
        /// Include the settings that the topic inherits
        #[arg(long)]
        all_configs: bool,
    },
    /// Add partitions or change settings
    Alter(change::Alteration),
    /// Delete a topic and its records
    Delete {
        topic: String,
        /// Succeed if there is no such topic
        #[arg(long)]
        if_exists: bool,
    },
    /// Delete the oldest records of a topic
    DeleteRecords(change::Trim),
}

pub(crate) async fn run(Args { mut action, output, mut connect }: Args) -> anyhow::Result<()> {
    if let Action::Create { new, .. } = &mut action {
        new.follow_scheme()?;
    }
    connect.enter_for_topics(match &mut action {
        Action::Create { new: NewTopic { topic, .. }, .. }
        | Action::Describe { topic, .. }
        | Action::Alter(change::Alteration { topic, .. })
        | Action::Delete { topic, .. }
        | Action::DeleteRecords(change::Trim { topic, .. }) => Some(topic),
        Action::List { .. } => None,
    })?;
    let cluster = &connect.cluster().await?;
    match action {
        Action::Create { new, if_not_exists } => {
            let (topic, created) = (&new.topic, create(cluster, &new).await?);
            anyhow::ensure!(created || if_not_exists, "topic {topic:?} exists already");
            output.print(&json!({"topic": topic, "created": created}), |_| match created {
                true => format!("Created topic {topic}."),
                false => format!("Topic {topic} exists already."),
            })
        }
        Action::List { internal } => output
            .print(&describe::list(cluster, internal).await?, |all| describe::render_list(all)),
        Action::Describe { topic, all_configs } => {
            output.print(&describe::describe(cluster, &topic, all_configs).await?, describe::render)
        }
        Action::Alter(alteration) => {
            change::alter(cluster, &alteration).await?;
            let topic = &alteration.topic;
            output.print(&json!({"topic": topic, "altered": true}), |_| {
                format!("Altered topic {topic}.")
            })
        }
        Action::Delete { topic, if_exists } => {
            let deleted = change::delete(cluster, &topic).await?;
            anyhow::ensure!(deleted || if_exists, "topic {topic:?} does not exist");
            output.print(&json!({"topic": topic, "deleted": deleted}), |_| match deleted {
                true => format!("Deleted topic {topic}."),
                false => format!("There is no topic {topic}."),
            })
        }
        Action::DeleteRecords(trim) => {
            let starts = change::delete_records(cluster, &trim).await?;
            let row = |(partition, start)| json!({"partition": partition, "start_offset": start});
            output.print(&starts.iter().map(row).collect::<Vec<_>>(), |_| {
                let rows =
                    starts.iter().map(|(index, start)| [index.to_string(), start.to_string()]);
                table(["PARTITION", "START"], rows)
            })
        }
    }
}
