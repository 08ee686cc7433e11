//! `klamm restore`. Each step may be repeated, so a second run goes on where the first has stopped.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use klamm_backup::{Answer, Ask, Blueprint, GroupOffsets, Kept, Manifest, Placed};
use klamm_client::{ClientError, Cluster};
use klamm_metadata::{Image, Namespace, Record, Topic, TopicName};
use klamm_protocol::{Offset, PartitionId, TopicId};
use serde_json::json;

use super::filling::fill;
use super::place::Place;
use super::{ask, connect, time, unexpected};
use crate::connect::Connect;
use crate::key_value;
use crate::names::{DISK, STORAGE, split_topic};
use crate::output::{Output, joined, warn};

const TOPICS_PER_CALL: usize = 200;
const NAMESPACES_PER_CALL: usize = 200;
const WIDTH: usize = 8;
const NAMES_SHOWN: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A folder, or s3://BUCKET/PREFIX
    place: String,
    /// Which of the backups there [default: the newest]
    #[arg(long, value_name = "NUMBER")]
    backup: Option<u32>,
    /// Only this topic, with its settings and its groups' offsets
    #[arg(short, long)]
    topic: Option<String>,
    /// Another name for it
    #[arg(long = "as", value_name = "TOPIC", requires = "topic")]
    new_name: Option<String>,
    /// A setting for each topic, in place of the backup's; may be repeated
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = key_value)]
    config: Vec<(String, String)>,
    /// Leave out the topics that exist, rather than fail
    #[arg(long)]
    if_not_exists: bool,
    /// Leave a group as it is if it has members, rather than fail
    #[arg(long)]
    skip_live_groups: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

pub(crate) async fn run(mut args: Args) -> anyhow::Result<()> {
    let place = Place::open(&args.place, false)?;
    let (number, manifest) = place.choose(args.backup).await?;
    let (image, backup) = (manifest.image(), manifest.id);
    let mut topics = args.blueprints(&image)?;
    let cluster = &connect(&args.connect).await?;

    let (found, brokers) = place_topics(cluster, backup, &topics, false).await?;
    let in_the_way = |kind: Placed| -> Vec<_> {
        let all = topics.iter().zip(&found).filter(|(_, placed)| **placed == kind);
        all.map(|(topic, _)| &topic.name).take(NAMES_SHOWN).collect()
    };
    let (taken, done) = (in_the_way(Placed::Taken), in_the_way(Placed::Open));
    let is_resumed = found.iter().any(|it| matches!(it, Placed::Filling(_) | Placed::Sealed(_)));
    let existing = if taken.is_empty() && !is_resumed { &done } else { &taken };
    ensure!(
        existing.is_empty() || args.if_not_exists,
        "these topics exist: {}; delete them, or see --if-not-exists and --as",
        joined(existing)
    );
    let (is_in_use, mut found) = (!existing.is_empty(), found.into_iter());
    topics.retain(|_| !matches!(found.next(), Some(Placed::Taken | Placed::Open)));
    if topics.iter().any(|topic| topic.copies > brokers) {
        warn(format_args!("only {brokers} broker(s) are up, so no topic gets more replicas"));
    }
    for records in metadata(&image, args.topic.is_none()) {
        ask(cluster, &Ask::Adopt { records, is_in_use }).await?;
    }

    let (placed, _) = place_topics(cluster, backup, &topics, true).await?;
    let (mut filling, mut closed) = (HashMap::new(), Vec::new());
    for (topic, placed) in topics.iter().zip(placed) {
        ensure!(placed != Placed::Taken, "{} has been created meanwhile", topic.name);
        if let Placed::Filling(id) = placed {
            filling.insert(topic.source_id, (id, topic.name.namespace()));
        }
        if let Placed::Filling(id) | Placed::Sealed(id) = placed {
            let stored =
                |index| manifest.partitions.get(&PartitionId { topic: topic.source_id, index });
            let ends =
                (0..topic.partitions).map(|index| stored(index).map_or(Offset::ZERO, |it| it.end));
            closed.push(Ask::Open { backup, topic: id, ends: ends.collect() });
        }
    }
    let rest = async {
        // First, or retention by acknowledgement could go by the fastest group alone.
        restore_groups(cluster, &manifest, &filling, args.skip_live_groups).await?;
        let partitions = manifest.partitions.iter().filter(|(_, it)| it.end > Offset::ZERO);
        let partitions = partitions.filter_map(|(id, it)| Some((moved(*id, &filling)?, it)));
        fill(cluster, &place, backup, partitions.collect()).await?;
        let open = async |open| ask(cluster, &open).await.map(drop);
        anyhow::Ok(
            stream::iter(closed).map(open).buffer_unordered(WIDTH).try_collect::<()>().await?,
        )
    };
    rest.await.context("the topics take no writes until this command is run again")?;

    let links: Vec<_> = image.tenancy().links().map(|(_, link)| &link.name).collect();
    if args.topic.is_none() && !links.is_empty() {
        warn(format_args!("links are not restored, and the backup had these: {}", joined(&links)));
    }
    let taken = time(manifest.taken_ms);
    args.output.print(&json!({"backup": number, "taken": taken, "topics": topics.len()}), |_| {
        format!(
            "Restored {} topic(s) from backup {number}, which was taken at {taken}.",
            topics.len()
        )
    })
}

impl Args {
    fn blueprints(&mut self, image: &Image) -> anyhow::Result<Vec<Blueprint>> {
        ensure!(self.config.iter().all(|it| it.0 != STORAGE), "a restore cannot change {STORAGE}");
        let usual = self.connect.namespace.take().as_deref().map(Namespace::parse).transpose()?;
        let blueprint = |topic: &Topic, name| {
            let mut overrides = topic.overrides.clone();
            // They name the old cluster's brokers.
            overrides.retain(|key, _| !key.ends_with(".replication.throttled.replicas"));
            // Or it would get its namespace's.
            overrides.entry(STORAGE.into()).or_insert(DISK.into());
            overrides.extend(self.config.iter().cloned());
            let copies = topic.partition(0).map_or(1, |it| it.target().len());
            Blueprint {
                name,
                source_id: topic.id,
                partitions: topic.partition_count(),
                copies,
                overrides,
            }
        };
        let Some(text) = &self.topic else {
            ensure!(usual.is_none(), "--namespace needs --topic");
            let topics = image.topics().filter(|topic| !topic.name.is_internal());
            return Ok(topics.map(|topic| blueprint(topic, topic.name.clone())).collect());
        };
        let name = |text, usual: Namespace| {
            let (namespace, plain) = split_topic(text)?;
            anyhow::Ok(TopicName::new(&namespace.unwrap_or(usual), plain)?)
        };
        let old = name(text, usual.unwrap_or_else(Namespace::public_default))?;
        let new = name(self.new_name.as_ref().unwrap_or(text), old.namespace().clone())?;
        let topic = image.topic(old.namespace(), old.as_str());
        let topic = topic.filter(|_| !old.is_internal() && !new.is_internal());
        let topic =
            topic.with_context(|| format!("the backup has no topic {old}; see --backup"))?;
        Ok(vec![blueprint(topic, new)])
    }
}

/// In steps, of which each needs only those before it. The controller leaves out what it has no use for.
fn metadata(image: &Image, everything: bool) -> Vec<Vec<Record>> {
    let kind = |is_wanted: fn(&Record) -> bool| image.cluster_records().filter(is_wanted).collect();
    let mut steps = vec![kind(|it| matches!(it, Record::NextProducerId(_)))];
    if everything {
        steps.push(kind(|it| matches!(it, Record::Tenant(_))));
        let mut step = Vec::new();
        for (place, (name, space)) in image.tenancy().spaces().enumerate() {
            step.extend(
                space.records(name).into_iter().filter(|it| !matches!(it, Record::Link { .. })),
            );
            let schemas = space.schema_records(name, |_| true);
            let is_full = schemas.is_some() || place % NAMESPACES_PER_CALL == 0;
            step.extend(schemas);
            steps.extend(is_full.then(|| std::mem::take(&mut step)));
        }
        steps.push(step);
        steps.push(kind(|it| {
            use Record::{BrokerOverrides, Feature, GroupOverrides};
            matches!(it, BrokerOverrides { .. } | Feature { .. } | GroupOverrides { .. })
        }));
    }
    steps.retain(|records: &Vec<_>| !records.is_empty());
    steps
}

/// With how many brokers are up.
async fn place_topics(
    cluster: &Cluster,
    backup: u64,
    topics: &[Blueprint],
    creates: bool,
) -> Result<(Vec<Placed>, usize), ClientError> {
    let (mut all, mut brokers) = (Vec::new(), 0);
    for some in topics.chunks(TOPICS_PER_CALL) {
        let call = Ask::Place { backup, topics: some.to_vec(), creates };
        let Answer::Placed(placed, up) = ask(cluster, &call).await? else {
            return Err(unexpected());
        };
        all.extend(placed);
        brokers = up;
    }
    Ok((all, brokers))
}

/// By its id in the backup: each topic's new id and namespace.
type Filling<'a> = HashMap<TopicId, (TopicId, &'a Namespace)>;

fn moved(id: PartitionId, filling: &Filling<'_>) -> Option<PartitionId> {
    filling.get(&id.topic).map(|&(topic, _)| PartitionId { topic, ..id })
}

async fn restore_groups(
    cluster: &Cluster,
    manifest: &Manifest,
    filling: &Filling<'_>,
    skips: bool,
) -> anyhow::Result<()> {
    let restore = async |old: &GroupOffsets| {
        let keep = |it: &Kept| {
            let (partition, end) =
                (moved(it.partition, filling)?, manifest.partitions.get(&it.partition)?.end);
            Some(Kept { partition, offset: it.offset.min(end), metadata: it.metadata.clone() })
        };
        let Some((_, namespace)) =
            old.offsets.iter().find_map(|it| filling.get(&it.partition.topic))
        else {
            return Ok(());
        };
        let group = klamm_metadata::GroupName::new(namespace, &old.group.name);
        let new = GroupOffsets {
            group,
            is_share: old.is_share,
            offsets: old.offsets.iter().filter_map(keep).collect(),
        };
        if let Answer::LeftAlone(why) = ask(cluster, &Ask::Follow(new)).await? {
            let text = format!("group {:?} cannot get its offsets back: {why}", old.group.name);
            ensure!(skips, "{text}; stop it, or see --skip-live-groups");
            warn(text);
        }
        Ok(())
    };
    stream::iter(&manifest.groups).map(restore).buffer_unordered(WIDTH).try_collect().await
}
