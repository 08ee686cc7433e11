use anyhow::{Context, ensure};
use klamm_client::{ClientError, Cluster};
use serde::Serialize;

use super::commits::{self, Commits, Identity};
use super::describe::membership;
use super::{cursors, has_members};
use crate::offsets::{Offsets, Place, locate, parse_time, select_partitions};
use crate::output::{optional, table};

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true))]
pub(crate) struct Reset {
    pub group: String,
    /// A topic to reset; may be repeated
    #[arg(short, long, group = "scope")]
    pub topic: Vec<String>,
    /// Reset every topic for which the group has offsets
    #[arg(long, group = "scope")]
    all_topics: bool,
    /// Only these partitions [default: all]
    #[arg(short, long, value_name = "INDEX", value_delimiter = ',')]
    partition: Vec<i32>,
    #[command(flatten)]
    target: Target,
    /// Show the new offsets without committing them
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// To the oldest record
    #[arg(long)]
    to_earliest: bool,
    /// Past the newest record
    #[arg(long)]
    to_latest: bool,
    /// To this offset, or the nearest that exists
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record at or after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, alias = "to-datetime")]
    to_time: Option<i64>,
    /// Forward by this many records, or back if it is negative
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

#[derive(Serialize)]
pub(crate) struct Outcome {
    group: String,
    dry_run: bool,
    pub offsets: Vec<Move>,
}

#[derive(Serialize)]
pub(crate) struct Move {
    pub topic: String,
    pub partition: i32,
    old_offset: Option<i64>,
    pub new_offset: i64,
}

pub(crate) async fn reset(cluster: &Cluster, reset: &Reset) -> anyhow::Result<Outcome> {
    let group = &reset.group;
    let now = membership(cluster, group).await?;
    if now.as_ref().is_some_and(|now| !now.members.is_empty()) && !reset.dry_run {
        return Err(has_members(group));
    }
    let is_share = now.is_some_and(|now| now.is_share);
    let old = match is_share {
        true => cursors::fetch(cluster, group).await?,
        false => commits::fetch(cluster, group).await?,
    };
    let topics = if reset.all_topics { old.keys().cloned().collect() } else { reset.topic.clone() };
    ensure!(!topics.is_empty(), "group {group:?} has no offsets: name a topic with --topic");

    let (mut new, mut offsets) = (Commits::new(), Vec::new());
    for topic in topics {
        let old = old.get(&topic).cloned().unwrap_or_default();
        let planned = plan(cluster, reset, &topic, &old, Place::Start.for_group(is_share)).await?;
        offsets.extend(planned.iter().map(|(&partition, &new_offset)| Move {
            topic: topic.clone(),
            partition,
            old_offset: old.get(&partition).copied(),
            new_offset,
        }));
        new.insert(topic, planned);
    }
    if !reset.dry_run {
        place(cluster, group, is_share, &new).await?;
    }
    Ok(Outcome { group: group.clone(), dry_run: reset.dry_run, offsets })
}

/// Sets the position of a group that has no members, and creates it if need be.
pub(crate) async fn place(
    cluster: &Cluster,
    group: &str,
    is_share: bool,
    offsets: &Commits,
) -> Result<(), ClientError> {
    match is_share {
        true => cursors::seek(cluster, group, offsets).await,
        false => commits::commit(cluster, group, &Identity::OUTSIDER, offsets).await,
    }
}

async fn plan(
    cluster: &Cluster,
    Reset { target, partition, .. }: &Reset,
    name: &str,
    old: &Offsets,
    start: Place,
) -> anyhow::Result<Offsets> {
    let partitions = select_partitions(&cluster.retry(|| cluster.topic(name)).await?, partition)?;
    let find = |place| locate(cluster, name, &partitions, place);
    if let Some(time) = target.to_time {
        return Ok(find(Place::Time(time)).await?);
    }
    let (starts, ends) = (find(start).await?, find(Place::End).await?);
    let new_offset = |index: &i32| {
        let wanted = match (target.to_offset, target.shift_by) {
            (Some(offset), _) => offset,
            (_, Some(shift)) => {
                let missing = || format!("{name}-{index} has no committed offset to shift");
                old.get(index).with_context(missing)?.saturating_add(shift)
            }
            _ if target.to_earliest => 0,
            _ => i64::MAX,
        };
        Ok((*index, wanted.max(starts[index]).min(ends[index])))
    };
    partitions.iter().map(new_offset).collect()
}

pub(crate) fn render(outcome: &Outcome) -> String {
    let rows = outcome.offsets.iter().map(|m| {
        [m.topic.clone(), m.partition.to_string(), optional(m.old_offset), m.new_offset.to_string()]
    });
    let note = if outcome.dry_run { "\n\nThis was a dry run: nothing changed." } else { "" };
    table(["TOPIC", "PARTITION", "OLD", "NEW"], rows) + note
}
