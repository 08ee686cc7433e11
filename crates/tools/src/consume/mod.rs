//! `klamm consume`.

mod console;
mod fetcher;
mod member;
mod printer;
mod sharing;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::{Duration, Instant};

pub(crate) use console::Console;
pub(crate) use fetcher::Fetcher;
use klamm_client::{ClientError, Cluster, Topic};
use member::Member;
use printer::Printer;
use sharing::Sharer;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

use crate::connect::Connect;
use crate::offsets::{Offsets, Place, locate, parse_time, select_partitions};
use crate::output::{Output, warn};
use crate::subscription::{self, Kind};

/// How often a member commits and sends a heartbeat.
const GROUP_INTERVAL: Duration = Duration::from_secs(1);
/// How often a reader looks for partitions that were added.
const GROWTH_INTERVAL: Duration = Duration::from_secs(3);
/// How long a member that is told to stop may take to commit, and again to leave.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub struct Args {
    topic: String,
    /// Start at the oldest record [default: only new records]
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset, or if it is negative that many before the end
    #[arg(short, long, group = "start", allow_negative_numbers = true, conflicts_with = "group")]
    offset: Option<i64>,
    /// Start at the first record at or after this time
    #[arg(long, group = "start", value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Only these partitions [default: all]
    #[arg(short, long, value_name = "INDEX", value_delimiter = ',', conflicts_with = "group")]
    partition: Vec<i32>,
    /// Join this group, resume from its offsets, and commit what is printed
    #[arg(short, long)]
    group: Option<String>,
    /// Consume this subscription, which is created if need be, and acknowledge what is printed
    #[arg(short, long, value_name = "NAME", conflicts_with_all = ["group", "offset", "partition"])]
    subscription: Option<String>,
    /// The subscription's type [default: what it is, or for a new one exclusive]
    #[arg(long = "type", value_name = "TYPE", requires = "subscription", ignore_case = true)]
    kind: Option<Kind>,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    max_messages: Option<u64>,
    /// Stop at what is now the end, rather than wait for more
    #[arg(short = 'e', long)]
    until_end: bool,
    /// Leave out aborted transactions, and stop before one that is open
    #[arg(long)]
    read_committed: bool,
    /// Print each record's key, and TEXT, before its value
    #[arg(short, long, value_name = "TEXT", conflicts_with = "json")]
    key_separator: Option<String>,
    /// What to print for a null key or value
    #[arg(long, value_name = "TEXT", default_value = "null")]
    null_marker: String,
    /// Print values as they are, even if the topic has a schema
    #[arg(long)]
    raw: bool,
    #[arg(skip)]
    pub(crate) console: Option<Console>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub(crate) connect: Connect,
}

/// Why a turn of reading ended.
#[derive(PartialEq)]
enum Turn {
    Finished,
    /// The partitions to read have changed.
    Reassigned,
}

struct Consumer<'a> {
    args: &'a Args,
    cluster: &'a Cluster,
    printer: Printer<'a>,
    member: Option<Member<'a>>,
    /// The positions up to which records have left this process, and those last committed.
    printed: Offsets,
    committed: Offsets,
}

pub(crate) async fn run(mut args: Args) -> anyhow::Result<()> {
    args.connect.enter_for_topics([&mut args.topic])?;
    let cluster = args.connect.cluster_with(|it| it.read_committed |= args.read_committed).await?;
    if args.console.is_some() {
        // Kafka's consumer may well start before its producer has made the topic.
        cluster.retry(|| cluster.topic_or_create(&args.topic)).await?;
    }
    let (args, cluster) = (&args, &cluster);
    if let Some(name) = &args.subscription {
        let start = Place::of_start(args.from_beginning, args.since);
        if subscription::open(cluster, name, args.kind, (&args.topic, start)).await?.is_per_record()
        {
            anyhow::ensure!(
                !cluster.options().read_committed,
                "set share.isolation.level=read_committed on the subscription instead"
            );
            let mut sharer = Sharer::new(args, cluster, name);
            let outcome = until_signal(sharer.read()).await;
            let _ = timeout(FAREWELL_TIMEOUT, sharer.leave()).await;
            return outcome;
        }
    }
    let group = args.group.as_ref().or(args.subscription.as_ref());
    let mut consumer = Consumer {
        args,
        cluster,
        printer: Printer::new(args, cluster),
        member: group.map(|group| Member::new(cluster, group, &args.topic)),
        printed: Offsets::new(),
        committed: Offsets::new(),
    };
    if consumer.member.is_none() && args.console.is_none() {
        return consumer.read().await;
    }
    let outcome = until_signal(consumer.read()).await;
    if args.console.is_some() {
        let _ =
            writeln!(io::stderr(), "Processed a total of {} messages", consumer.printer.printed);
    }
    outcome.and(consumer.leave().await)
}

async fn until_signal(reading: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        outcome = reading => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

impl Consumer<'_> {
    async fn read(&mut self) -> anyhow::Result<()> {
        let (cluster, name) = (self.cluster, &self.args.topic);
        let topic = cluster.retry(|| cluster.topic(name)).await?;
        let mut ends = None;
        if self.args.until_end {
            ends = Some(locate(cluster, name, &topic.indexes(), Place::End).await?);
        }
        let first_partitions = topic.partitions.len();
        loop {
            let topic = cluster.retry(|| cluster.topic(name)).await?;
            let starts = self.claim(&topic, first_partitions).await?;
            let partitions = topic.partitions.len();
            let fetcher = Fetcher::new(cluster, topic, starts, ends.clone());
            if self.take_turn(fetcher, partitions).await? == Turn::Finished {
                return Ok(());
            }
        }
    }

    /// Finds out which partitions to read, and from where.
    async fn claim(&mut self, topic: &Topic, first_partitions: usize) -> anyhow::Result<Offsets> {
        let (partitions, mut starts) = match &mut self.member {
            Some(member) => (member.join().await?, member.committed().await?),
            None => (select_partitions(topic, &self.args.partition)?, self.printed.clone()),
        };
        let partitions = BTreeSet::from_iter(partitions);
        starts.retain(|index, _| partitions.contains(index));
        self.printed.clone_from(&starts);
        self.committed.clone_from(&starts);
        // All that a partition holds is new if it was added while we were reading.
        let (original, added): (Vec<_>, Vec<_>) = (partitions.iter())
            .filter(|index| !starts.contains_key(index))
            .partition(|&&index| (index as usize) < first_partitions);
        starts.extend(self.first_offsets(&original).await?);
        starts.extend(added.into_iter().map(|index: i32| (index, 0)));
        Ok(starts)
    }

    async fn first_offsets(&self, partitions: &[i32]) -> anyhow::Result<Offsets> {
        let name = &self.args.topic;
        let find = |place| locate(self.cluster, name, partitions, place);
        let Some(offset) = self.args.offset else {
            return Ok(find(Place::of_start(self.args.from_beginning, self.args.since)).await?);
        };
        let (starts, ends) = (find(Place::Start).await?, find(Place::End).await?);
        let first_offset = |index: &i32| match (starts[index], ends[index]) {
            (start, end) if offset < 0 => Ok((*index, start.max(end + offset))),
            (start, end) if (start..=end).contains(&offset) => Ok((*index, offset)),
            (start, end) => {
                anyhow::bail!(
                    "{name}-{index} has no offset {offset}: it runs from {start} to {end}"
                )
            }
        };
        partitions.iter().map(first_offset).collect()
    }

    async fn take_turn(
        &mut self,
        mut fetcher: Fetcher<'_>,
        partitions: usize,
    ) -> anyhow::Result<Turn> {
        let (mut last_beat, mut last_look) = (Instant::now(), Instant::now());
        self.printed.clone_from(fetcher.positions());
        let patience = self.args.console.as_ref().and_then(|it| it.patience);
        let mut last_record = Instant::now();
        while !fetcher.is_at_end() {
            let printed = self.printer.printed;
            let flow = fetcher.poll(|index, record| self.printer.print(index, record)).await?;
            self.printer.flush()?;
            self.printed.clone_from(fetcher.positions());
            if self.printer.printed > printed {
                last_record = Instant::now();
            }
            if flow.is_break() || patience.is_some_and(|it| last_record.elapsed() > it) {
                break;
            }
            if is_due(&mut last_beat, GROUP_INTERVAL) && !self.stay_in_group().await?
                || is_due(&mut last_look, GROWTH_INTERVAL) && self.has_grown(partitions).await
            {
                self.commit().await?;
                return Ok(Turn::Reassigned);
            }
        }
        Ok(Turn::Finished)
    }

    /// A failure to find out is left for the fetcher to meet.
    async fn has_grown(&self, partitions: usize) -> bool {
        let topic = self.cluster.topic(&self.args.topic).await;
        topic.is_ok_and(|topic| topic.partitions.len() > partitions)
    }

    /// Returns false if the member must join again.
    async fn stay_in_group(&mut self) -> Result<bool, ClientError> {
        self.commit().await?;
        match &self.member {
            Some(member) => member.heartbeat().await,
            None => Ok(true),
        }
    }

    async fn commit(&mut self) -> Result<(), ClientError> {
        if let Some(member) = &self.member
            && self.printed != self.committed
            && self.args.console.as_ref().is_none_or(|it| it.commits)
        {
            if !member.commit(&self.printed).await? {
                warn("the group moved on before a commit, so some records may be read twice");
            }
            self.committed.clone_from(&self.printed);
        }
        Ok(())
    }

    async fn leave(&mut self) -> anyhow::Result<()> {
        let committed = timeout(FAREWELL_TIMEOUT, self.commit()).await;
        if let Some(member) = &self.member {
            // If this fails, the end of the session has the same effect.
            let _ = timeout(FAREWELL_TIMEOUT, member.leave()).await;
        }
        Ok(committed.map_err(|_| anyhow::anyhow!("the last commit was not answered in time"))??)
    }
}

fn is_due(last: &mut Instant, interval: Duration) -> bool {
    let due = last.elapsed() >= interval;
    if due {
        *last = Instant::now();
    }
    due
}
