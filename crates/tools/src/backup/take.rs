//! `klamm backup`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use klamm_backup::{Answer, Ask, HoldStep, Manifest, Unreadable};
use klamm_client::Cluster;
use serde::Serialize;

use super::copying::copy;
use super::place::Place;
use super::{ask, connect, size, time, unexpected};
use crate::connect::Connect;
use crate::offsets::now_ms;
use crate::output::{Output, progress_of_bytes, table, warn};

const RENEWAL: Duration = Duration::from_secs(60);
/// A pack that no manifest lists may be that of a backup which is still running.
const ORPHAN_MS: i64 = 7 * 24 * 3_600_000;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A folder, or s3://BUCKET/PREFIX
    place: String,
    /// Copy everything, and not only what the last backup lacks
    #[arg(long)]
    full: bool,
    /// Afterwards delete all but the newest COUNT backups
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    keep: Option<u32>,
    /// Only list the backups that are there
    #[arg(long, conflicts_with_all = ["full", "keep", "verify"])]
    list: bool,
    /// Only read a backup and check it [default: the newest]
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["full", "keep"])]
    verify: Option<Option<u32>>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Serialize)]
struct Summary {
    backup: u32,
    taken: String,
    topics: usize,
    groups: usize,
    bytes: u64,
    /// Those that it did not find in an earlier one.
    copied_bytes: u64,
}

impl Summary {
    fn of(backup: u32, manifest: &Manifest) -> Self {
        let bytes = |own_only: bool| {
            let pieces = manifest.pieces().filter(|it| !own_only || it.pack.backup == manifest.id);
            pieces.map(|piece| u64::from(piece.bytes)).sum()
        };
        Self {
            backup,
            taken: time(manifest.taken_ms),
            topics: manifest.image().topics().filter(|it| !it.name.is_internal()).count(),
            groups: manifest.groups.len(),
            bytes: bytes(false),
            copied_bytes: bytes(true),
        }
    }
}

fn render(all: &[Summary]) -> String {
    let row = |it: &Summary| {
        let [topics, groups] = [it.topics, it.groups].map(|count| count.to_string());
        [
            it.backup.to_string(),
            it.taken.clone(),
            topics,
            groups,
            size(it.bytes),
            size(it.copied_bytes),
        ]
    };
    table(["BACKUP", "TAKEN", "TOPICS", "GROUPS", "SIZE", "COPIED"], all.iter().map(row))
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let summary = if args.list {
        let (place, mut all) = (Place::open(&args.place, false)?, Vec::new());
        for number in place.numbers().await? {
            all.push(Summary::of(number, &place.manifest(number).await?));
        }
        return args.output.print(&all, |all| render(all));
    } else if let Some(number) = args.verify {
        verify(&Place::open(&args.place, false)?, number).await?
    } else {
        back_up(&args).await?
    };
    args.output.print(&summary, |it| render(std::slice::from_ref(it)))
}

async fn verify(place: &Place, number: Option<u32>) -> anyhow::Result<Summary> {
    let (number, manifest) = place.choose(number).await?;
    let summary = Summary::of(number, &manifest);
    let progress = progress_of_bytes(Some(summary.bytes));
    let pieces = stream::iter(manifest.pieces()).map(|piece| place.piece(*piece)).buffered(8);
    pieces.map_ok(|bytes| progress.inc(bytes.len() as u64)).try_collect::<()>().await?;
    Ok(summary)
}

async fn back_up(args: &Args) -> anyhow::Result<Summary> {
    ensure!(
        args.connect.namespace.is_none(),
        "a backup holds every namespace: leave --namespace out"
    );
    let (cluster, place) = (connect(&args.connect).await?, Place::open(&args.place, true)?);
    let numbers = place.numbers().await?;
    let (last, mut earlier) = (numbers.last().copied(), None);
    for &number in numbers.iter().rev() {
        match place.manifest(number).await {
            Err(error) if args.full && error.downcast_ref() == Some(&Unreadable::Damaged) => {
                continue;
            }
            read => earlier = Some(read?),
        }
        break;
    }
    // An empty new cluster must not push out the backups of the one that it replaces.
    if let Some(theirs) = earlier.as_ref().map(Manifest::image) {
        let (own, theirs) = (cluster.metadata(Some(&[])).await?.cluster_id, theirs.cluster_id());
        ensure!(
            own.as_deref() == Some(theirs),
            "{} holds backups of another cluster, {theirs}",
            place.name
        );
    }
    let backup = fastrand::u64(..);
    let hold = async |step| ask(&cluster, &Ask::Hold { backup, step }).await;
    let renew = async {
        loop {
            tokio::time::sleep(RENEWAL).await;
            if let Err(error) = hold(HoldStep::Renew).await {
                return error;
            }
        }
    };
    hold(HoldStep::Begin).await?;
    let taken = tokio::select! {
        taken = take(&cluster, &place, backup, earlier.filter(|_| !args.full)) => taken,
        error = renew => Err(error.into()),
    };
    let taken = match taken {
        // Only this shows that the hold has lasted.
        Ok(manifest) => hold(HoldStep::Renew).await.map(|_| manifest).map_err(Into::into),
        failed => failed,
    };
    // If this fails, the hold ends by itself.
    let _ = tokio::time::timeout(Duration::from_secs(5), hold(HoldStep::End)).await;
    let (manifest, number) = (taken?, last.map_or(1, |last| last.saturating_add(1)));
    place.put_manifest(number, &manifest).await?;
    // Its number was free only because --keep had deleted it, perhaps with packs that this one lists.
    if place.numbers().await?.last() > Some(&number) {
        place.delete(&[number], Vec::new()).await?;
        anyhow::bail!("another backup to {} has ended meanwhile", place.name);
    }
    if let Some(count) = args.keep {
        prune(&place, count as usize).await?;
    }
    Ok(Summary::of(number, &manifest))
}

async fn take(
    cluster: &Cluster,
    place: &Place,
    id: u64,
    earlier: Option<Manifest>,
) -> anyhow::Result<Manifest> {
    let packs = place.packs().await?;
    let ends = earlier.iter().flat_map(|it| &it.partitions).map(|(id, stored)| (*id, stored.end));
    let Answer::Cut(cut) = ask(cluster, &Ask::Cut(ends.collect())).await? else {
        return Err(unexpected().into());
    };
    let (mut manifest, wants) =
        Manifest::begin(id, cut, earlier.as_ref(), |it| packs.contains_key(&it));
    let starts: Vec<_> = manifest.partitions.iter().map(|(id, it)| (*id, it.start)).collect();
    copy(cluster, place, &mut manifest, wants, &progress_of_bytes(None)).await?;
    let image = manifest.image();
    for (id, start) in starts {
        let later = manifest.partitions.get(&id).map(|it| it.start).filter(|&it| it > start);
        if let Some((later, topic)) = later.zip(image.topic_by_id(id.topic)) {
            let (name, index) = (&topic.name, id.index);
            warn(format_args!(
                "records of {name}-{index} were deleted meanwhile: the backup has it from offset {later}"
            ));
        }
    }
    Ok(manifest)
}

async fn prune(place: &Place, keep: usize) -> anyhow::Result<()> {
    let numbers = place.numbers().await?;
    let (old, kept) = numbers.split_at(numbers.len().saturating_sub(keep));
    let (mut needed, mut ended) = (HashSet::new(), HashSet::new());
    for &number in kept {
        needed.extend(place.manifest(number).await?.pieces().map(|piece| piece.pack));
    }
    for &number in old {
        // The packs of one that cannot be read go as orphans.
        let manifest = place.manifest(number).await.into_iter();
        manifest.for_each(|it| ended.extend(it.pieces().map(|piece| piece.pack)));
    }
    let mut packs = place.packs().await?;
    packs.retain(|pack, written_ms| {
        !needed.contains(pack) && (ended.contains(pack) || *written_ms < now_ms() - ORPHAN_MS)
    });
    place.delete(old, packs.into_keys().collect()).await
}
