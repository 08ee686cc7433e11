//! `klamm link promote` and `failover`: the cluster does the work, and the command waits for it.

use std::time::Duration;

use anyhow::bail;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::status::{Status, Topic};
use super::{Link, Named};
use crate::output::{Output, printable, progress_of_cutover, warn};

const PAUSE: Duration = Duration::from_millis(100);
const USUAL_TIMEOUT_SECONDS: u32 = 300;
const MAX_REASONS: usize = 5;

#[derive(Debug, clap::Args)]
pub(super) struct Cutover {
    #[command(flatten)]
    pub(super) named: Named,
    /// Only the mirrors that match, by their names here; the link goes on for the others
    #[arg(long, value_name = "PATTERN")]
    topics: Option<String>,
    /// How long to wait. The cluster goes on by itself after that
    #[arg(long, value_name = "SECONDS", default_value_t = USUAL_TIMEOUT_SECONDS)]
    timeout: u32,
    /// Return at once
    #[arg(long, conflicts_with = "timeout")]
    no_wait: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Promotion,
    Failover,
}

impl Cutover {
    pub(super) async fn run(
        &self,
        link: &Link<'_>,
        kind: Kind,
        output: Output,
    ) -> anyhow::Result<()> {
        let (name, (_, before)) = (link.name, link.status()?);
        let order = if kind == Kind::Promotion { "promote" } else { "failover" };
        let chosen = link.order(order, self.topics.as_deref())?;
        let chosen = self.topics.as_ref().map(|_| &chosen[..]);
        if kind == Kind::Failover {
            for topic in concerned(&before, chosen).filter(|it| it.standing.lag_records > Some(0)) {
                let (name, lag) = (&topic.topic, topic.standing.lag_records.unwrap_or(0));
                warn(format_args!("about {lag} record(s) of {name} had not been copied"));
            }
        }
        if self.no_wait {
            let text = format!("Begun; see klamm link status {name}.");
            return output.print(&json!({"link": name, "opened": null}), |_| text);
        }
        let opened = wait(link, chosen, self.timeout).await?;
        let text = format!("{} topic(s) of link {name} take writes now.", opened.len());
        output.print(&json!({"link": name, "opened": opened}), |_| text)
    }
}

pub(super) async fn fail_over_all(link: &Link<'_>) -> anyhow::Result<()> {
    link.order("failover", None)?;
    wait(link, None, USUAL_TIMEOUT_SECONDS).await.map(drop)
}

/// A topic without partitions is one that the link could not make.
fn concerned<'a>(
    status: &'a Status,
    chosen: Option<&'a [String]>,
) -> impl Iterator<Item = &'a Topic> {
    let mirrors = status.topic_status.iter().filter(|it| it.partitions > 0);
    mirrors.filter(move |it| chosen.is_none_or(|names| names.contains(&it.topic)))
}

/// Returns the topics that are open.
async fn wait(
    link: &Link<'_>,
    chosen: Option<&[String]>,
    seconds: u32,
) -> anyhow::Result<Vec<String>> {
    let (deadline, bar) =
        (Instant::now() + Duration::from_secs(seconds.into()), progress_of_cutover());
    let mut left_out = Vec::new();
    loop {
        let (_, status) = link.status()?;
        let (open, closed): (Vec<_>, Vec<_>) =
            concerned(&status, chosen).partition(|it| it.state == "promoted");
        let state = &*status.summary.state;
        if closed.is_empty() && (chosen.is_some() || state == "ended") {
            left_out.into_iter().for_each(warn);
            return Ok(open.into_iter().map(|it| it.topic.clone()).collect());
        }
        let unmade = status.topic_status.iter().filter(|it| it.partitions == 0 && chosen.is_none());
        left_out = unmade.filter_map(|it| it.standing.error.clone()).collect();
        let errors = closed.iter().filter_map(|it| it.standing.error.as_ref());
        let mut reasons: Vec<_> =
            errors.chain(&status.standing.error).chain(&status.warnings).map(|it| &**it).collect();
        reasons.dedup();
        let reasons = reasons[..reasons.len().min(MAX_REASONS)].join("; ");
        if !closed.is_empty() && closed.iter().all(|it| it.state == "stopped") {
            let names: Vec<_> = closed.iter().map(|it| &*it.topic).collect();
            bail!(
                "all are open but {}, which only a failover can open: {reasons}",
                names.join(", ")
            );
        } else if closed.iter().any(|it| matches!(&*it.state, "copying" | "paused")) {
            bail!("link {} has been paused or resumed meanwhile", link.name);
        } else if Instant::now() >= deadline {
            bail!(
                "{} topic(s) are not open after {seconds} s, and the cluster goes on trying: {reasons}",
                closed.len()
            );
        }
        bar.set_length((open.len() + closed.len()) as u64);
        bar.set_position(open.len() as u64);
        bar.set_message(printable(&reasons));
        sleep(PAUSE).await;
    }
}
