//! `klamm bench`: a load generator that costs little, so that the broker is what gets measured.

mod latency;
mod report;
mod values;

use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::ensure;
use clap::value_parser;
use indicatif::ProgressBar;
use klamm_client::{ClientError, Cluster, Topic};
use report::Report;
use tokio::task::JoinSet;
use values::Values;

use crate::connect::Connect;
use crate::consume::Fetcher;
use crate::offsets::{Offsets, Place, locate, now_ms};
use crate::output::{Output, progress};
use crate::produce::{Producer, Settings, latencies};
use crate::topic::{self, NewTopic};

const RECORDS_PER_CLOCK_READ: u64 = 64;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    work: Work,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connect: Connect,
}

#[derive(Debug, clap::Subcommand)]
enum Work {
    /// Write records as fast as the cluster takes them
    Produce {
        #[command(flatten)]
        load: Load,
        /// How many records to write, in all
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 1_000_000)]
        #[arg(value_parser = value_parser!(u64).range(1..))]
        records: u64,
        /// Give each record a key of its own
        #[arg(long)]
        keyed: bool,
        #[command(flatten)]
        parallel: Parallel,
    },
    /// Read a topic from its start to its end
    Consume {
        topic: String,
        #[command(flatten)]
        parallel: Parallel,
    },
    /// Time records from the producer to a waiting consumer
    Latency {
        #[command(flatten)]
        load: Load,
        /// How many records to time
        #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 10_000)]
        #[arg(value_parser = value_parser!(u64).range(1..))]
        records: u64,
        /// Send this many a second whether or not they arrive, and not each after the last
        #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
        rate: Option<u32>,
    },
}

#[derive(Debug, clap::Args)]
struct Load {
    #[command(flatten)]
    topic: NewTopic,
    /// The size of each value
    #[arg(short = 's', long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(..=100 << 20))]
    record_size: u32,
    /// Send this file's lines as values, over and over
    #[arg(long, value_name = "FILE", conflicts_with = "record_size")]
    values: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

impl Load {
    async fn values(&self) -> anyhow::Result<Values> {
        match &self.values {
            Some(path) => Values::read(path).await,
            None => Ok(Values::random(self.record_size as usize)),
        }
    }
}

#[derive(Debug, clap::Args)]
struct Parallel {
    /// How many clients share the work, each with a connection to every leader
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    connections: u16,
}

pub(crate) async fn run(mut args: Args) -> anyhow::Result<()> {
    args.connect.enter_for_topics([match &mut args.work {
        Work::Produce { load, .. } | Work::Latency { load, .. } => {
            load.topic.follow_scheme()?;
            &mut load.topic.topic
        }
        Work::Consume { topic, .. } => topic,
    }])?;
    let cluster = Arc::new(args.connect.cluster().await?);
    let report = match args.work {
        Work::Produce { load, records, keyed, parallel } => {
            produce(cluster, load, records, keyed, parallel.connections.into()).await
        }
        Work::Consume { topic, parallel } => {
            consume(cluster, &topic, parallel.connections.into()).await
        }
        Work::Latency { load, records, rate } => latency::run(&cluster, load, records, rate).await,
    };
    args.output.print(&report?, Report::render)
}

/// Creates the topic if need be. Its end offsets come only once every partition is being served.
async fn prepare(cluster: &Cluster, new: &NewTopic) -> anyhow::Result<(Topic, Offsets)> {
    let is_plain = new.config.is_empty() && new.replication_factor.is_none();
    let topic = match topic::create(cluster, new).await {
        Ok(_) => cluster.retry(|| cluster.topic(&new.topic)).await?,
        // Kafka 0.10.0 creates topics only on first use.
        Err(ClientError::Version(_)) if is_plain => {
            cluster.retry(|| cluster.topic_or_create(&new.topic)).await?
        }
        Err(error) => return Err(error.into()),
    };
    let count = topic.partitions.len();
    ensure!(
        new.partitions.is_none_or(|wanted| wanted as usize == count),
        "topic {:?} exists already, with a partition count of {count}",
        new.topic
    );
    let ends = locate(cluster, &new.topic, &topic.indexes(), Place::End).await?;
    Ok((topic, ends))
}

async fn produce(
    cluster: Arc<Cluster>,
    load: Load,
    records: u64,
    keyed: bool,
    clients: u64,
) -> anyhow::Result<Report> {
    let values = Arc::new(load.values().await?);
    let (topic, _) = prepare(&cluster, &load.topic).await?;
    let progress = progress(Some(records));
    let started = Instant::now();
    let mut tasks = JoinSet::new();
    for client in 0..clients {
        let (cluster, topic) = (cluster.clone(), topic.clone());
        let (values, progress) = (values.clone(), progress.clone());
        let bound =
            |client| (u128::from(records) * u128::from(client) / u128::from(clients)) as u64;
        let numbers = bound(client)..bound(client + 1);
        tasks.spawn(async move {
            let partitions = topic.indexes();
            let mut producer = Producer::new(&cluster, topic, partitions, load.settings).await?;
            flood(&mut producer, &values, numbers, keyed, &progress).await?;
            anyhow::Ok(producer.latencies)
        });
    }
    let mut all = latencies();
    while let Some(latencies) = tasks.join_next().await {
        all.add(latencies??)?;
    }
    Ok(Report::new(all.len(), values.bytes_of(all.len()), started.elapsed()).with_latencies(&all))
}

async fn flood(
    producer: &mut Producer<'_>,
    values: &Values,
    numbers: Range<u64>,
    keyed: bool,
    progress: &ProgressBar,
) -> anyhow::Result<()> {
    let mut timestamp = now_ms();
    for number in numbers {
        if number % RECORDS_PER_CLOCK_READ == 0 {
            timestamp = now_ms();
            progress.inc(RECORDS_PER_CLOCK_READ);
        }
        let key = number.to_be_bytes();
        producer.push(&values.record(number, timestamp, keyed.then_some(&key))).await?;
    }
    Ok(producer.finish().await?)
}

async fn consume(cluster: Arc<Cluster>, name: &str, clients: usize) -> anyhow::Result<Report> {
    let topic = cluster.retry(|| cluster.topic(name)).await?;
    let starts = locate(&cluster, name, &topic.indexes(), Place::Start).await?;
    let ends = locate(&cluster, name, &topic.indexes(), Place::End).await?;
    let span = ends.values().sum::<i64>() - starts.values().sum::<i64>();
    ensure!(span > 0, "topic {name:?} is empty: fill it with `klamm bench produce`");
    let progress = progress(Some(span as u64));
    let started = Instant::now();
    let mut tasks = JoinSet::new();
    for client in 0..clients {
        let share = starts.clone().into_iter().skip(client).step_by(clients).collect();
        let (cluster, topic) = (cluster.clone(), topic.clone());
        let (ends, progress) = (ends.clone(), progress.clone());
        tasks.spawn(async move {
            drain(Fetcher::new(&cluster, topic, share, Some(ends)), &progress).await
        });
    }
    let (mut records, mut bytes) = (0, 0);
    while let Some(counts) = tasks.join_next().await {
        let (more_records, more_bytes) = counts??;
        (records, bytes) = (records + more_records, bytes + more_bytes);
    }
    Ok(Report::new(records, bytes, started.elapsed()))
}

/// Returns the count of records, and of the bytes in their values.
async fn drain(mut fetcher: Fetcher<'_>, progress: &ProgressBar) -> anyhow::Result<(u64, u64)> {
    let (mut records, mut bytes) = (0, 0);
    while !fetcher.is_at_end() {
        let before = records;
        let poll = fetcher.poll(|_, record| {
            records += 1;
            bytes += record.value.map_or(0, <[u8]>::len) as u64;
            Ok(ControlFlow::Continue(()))
        });
        let _never_breaks = poll.await?;
        progress.inc(records - before);
    }
    Ok((records, bytes))
}
