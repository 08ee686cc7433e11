//! `klamm produce`.

mod accumulator;
pub(crate) mod lines;
mod producer;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

pub(crate) use accumulator::NewRecord;
use anyhow::Context;
use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use klamm_client::ClientError;
pub(crate) use producer::{Producer, Settings, latencies};
use serde_json::json;
use tokio::sync::mpsc::Receiver;

use crate::connect::Connect;
use crate::key_value;
use crate::names::{MEMORY, STORAGE};
use crate::offsets::{now_ms, select_partitions};
use crate::output::{Output, progress};
use crate::topic::{NewTopic, create};
use crate::topic_schemas::Encoder;

#[derive(Debug, clap::Args)]
pub struct Args {
    topic: String,
    /// Read this file [default: standard input]
    file: Option<PathBuf>,
    /// Split each line at the first TEXT into a key and a value
    #[arg(short, long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// Write a key or value that equals TEXT as null
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// A header for every record; may be repeated
    #[arg(short = 'H', long, value_name = "KEY=VALUE", value_parser = key_value)]
    header: Vec<(String, String)>,
    /// Write to this partition, whatever the key
    #[arg(short, long, value_name = "INDEX")]
    partition: Option<i32>,
    /// Write blank lines as records too
    #[arg(long)]
    keep_blank: bool,
    /// Write values as they are, even if the topic has a schema
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    pub(crate) connect: Connect,
}

pub(crate) async fn run(mut args: Args) -> anyhow::Result<()> {
    args.connect.enter_for_topics([&mut args.topic])?;
    let chunks = match args.file.as_ref().filter(|path| path.as_os_str() != "-") {
        Some(path) => lines::read(
            File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
        ),
        None => lines::read(io::stdin()),
    };
    let cluster = args.connect.cluster().await?;
    // A topic that is created on first use would be on disk.
    for topic in args.connect.memory_topics.iter().cloned() {
        if let Err(ClientError::NoSuchTopic(_)) = cluster.retry(|| cluster.topic(&topic)).await {
            let config = vec![(STORAGE.into(), MEMORY.into())];
            let new = NewTopic { topic, partitions: None, replication_factor: None, config };
            create(&cluster, &new).await?;
        }
    }
    let topic = cluster.retry(|| cluster.topic_or_create(&args.topic)).await?;
    let partitions = select_partitions(&topic, args.partition.as_slice())?;
    let mut producer = Producer::new(&cluster, topic, partitions, args.settings).await?;
    let encoder = if args.raw { None } else { Encoder::of(&cluster, &args.topic).await? };

    if let Err(error) = copy(&args, chunks, encoder, &mut producer).await {
        anyhow::bail!("{error:#}; records written: {}", producer.acknowledged());
    }
    if args.output.json {
        let summary = json!({"topic": args.topic, "records": producer.acknowledged()});
        args.output.print(&summary, ToString::to_string)?;
    }
    Ok(())
}

async fn copy(
    args: &Args,
    mut chunks: Receiver<io::Result<lines::Chunk>>,
    encoder: Option<Encoder>,
    producer: &mut Producer<'_>,
) -> anyhow::Result<()> {
    let is_typed = args.file.is_none() && io::stdin().is_terminal();
    let progress = if is_typed { ProgressBar::hidden() } else { progress(None) };
    let headers: Vec<_> =
        args.header.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))).collect();
    let mut line_number = 0u64;
    let bad_input = 'input: loop {
        if chunks.is_empty() {
            producer.flush().await?;
        }
        progress.set_position(producer.acknowledged());
        let chunk = match chunks.recv().await {
            Some(Ok(chunk)) => chunk,
            Some(Err(error)) => break Err(error).context("cannot read the input"),
            None => break Ok(()),
        };
        let timestamp = now_ms();
        for line in chunk.lines() {
            line_number += 1;
            if line.trim_ascii().is_empty() && !args.keep_blank {
                continue;
            }
            let fields = args.split(line).and_then(|(key, value)| {
                let encoded = encoder.as_ref().zip(value).map(|(it, value)| it.encode(value));
                Ok((key, value, encoded.transpose()?))
            });
            let (key, value, encoded) = match fields {
                Ok(fields) => fields,
                Err(error) => break 'input Err(error.context(format!("line {line_number}"))),
            };
            let value = encoded.as_deref().or(value);
            producer.push(&NewRecord { timestamp, key, value, headers: &headers }).await?;
        }
    };
    // Everything before a bad line is written, so that a second run can start from that line.
    producer.finish().await?;
    bad_input
}

type Field<'a> = Option<&'a [u8]>;

impl Args {
    fn split<'a>(&self, line: &'a [u8]) -> anyhow::Result<(Field<'a>, Field<'a>)> {
        let marker = self.null_marker.as_deref().map(str::as_bytes);
        let field = |bytes| Some(bytes).filter(|&bytes| Some(bytes) != marker);
        let Some(separator) = &self.key_separator else {
            return Ok((None, field(line)));
        };
        let at = line.windows(separator.len()).position(|window| window == separator.as_bytes());
        let at = at.with_context(|| format!("there is no key separator {separator:?}"))?;
        Ok((field(&line[..at]), field(&line[at + separator.len()..])))
    }
}
