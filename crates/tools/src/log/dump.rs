//! `klamm log dump`: prints segment files and checks them. It only reads, so a broker may be running.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use klamm_protocol::batch::{Batch, BatchError, Record};
use klamm_storage::SegmentReader;
use serde::Serialize;
use walkdir::WalkDir;

use crate::json_record::JsonRecord;
use crate::output::{Output, optional, printable, progress_beside_stdout, warn};

/// Far above any batch that a broker takes by default.
const MAX_DECOMPRESSED_BYTES: usize = 2 << 30;

#[derive(Serialize)]
struct Dumped<'a> {
    file: String,
    position: u64,
    bytes: usize,
    base_offset: i64,
    last_offset: i64,
    record_count: u32,
    codec: &'static str,
    max_timestamp: i64,
    leader_epoch: Option<i32>,
    producer_id: Option<i64>,
    producer_epoch: Option<i16>,
    base_sequence: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    records: Option<Vec<JsonRecord<'a>>>,
}

pub(super) fn run(paths: &[PathBuf], records: bool, output: Output) -> anyhow::Result<()> {
    let files = segment_files(paths)?;
    ensure!(!files.is_empty(), "there is no segment file (*.log) in {}", paths[0].display());

    let mut out = BufWriter::new(io::stdout().lock());
    let progress = progress_beside_stdout(None);
    let mut faults = 0;
    for file in &files {
        if !output.json {
            writeln!(out, "{}", printable(&file.display().to_string()))?;
            writeln!(
                out,
                "{}",
                row([
                    "POSITION",
                    "OFFSETS",
                    "RECORDS",
                    "BYTES",
                    "CODEC",
                    "MAX-TIMESTAMP",
                    "EPOCH",
                    "PRODUCER"
                ])
            )?;
        }
        let describe = |position, batch: Batch<'_>| {
            progress.inc(batch.header.record_count.into());
            describe(file, position, batch, records, output)
        };
        let opened = SegmentReader::open(file);
        let (unopened, mut reader) = (opened.as_ref().err().cloned().map(Err), opened.ok());
        for batch in
            unopened.into_iter().chain(std::iter::from_fn(|| reader.as_mut()?.next_batch(describe)))
        {
            match batch {
                Ok(text) => writeln!(out, "{text}")?,
                Err(error) => {
                    out.flush()?;
                    warn(error);
                    faults += 1;
                }
            }
        }
    }
    out.flush()?;
    ensure!(faults == 0, "{faults} of the batches or files could not be read");
    Ok(())
}

fn segment_files(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        for entry in WalkDir::new(path).sort_by_file_name() {
            let entry = entry
                .map_err(io::Error::from)
                .with_context(|| format!("cannot read {}", path.display()))?;
            let is_segment = entry.path().extension().is_some_and(|extension| extension == "log");
            if entry.path().is_file() && (is_segment || entry.depth() == 0) {
                files.push(entry.into_path());
            }
        }
    }
    Ok(files)
}

/// Decompresses and checks every record, whether or not they are printed.
fn describe(
    file: &Path,
    position: u64,
    batch: Batch<'_>,
    with_records: bool,
    output: Output,
) -> Result<String, BatchError> {
    let (header, plain) = (batch.header, batch.records(MAX_DECOMPRESSED_BYTES)?);
    let mut records = Vec::new();
    for record in plain.iter() {
        records.extend(Some(record?).filter(|_| with_records));
    }
    let producer = header.producer();
    let dumped = Dumped {
        file: file.display().to_string(),
        position,
        bytes: header.size,
        base_offset: header.base_offset.get(),
        last_offset: header.last_offset().get(),
        record_count: header.record_count,
        codec: header.compression.name(),
        max_timestamp: header.max_timestamp,
        leader_epoch: header.leader_epoch.map(|epoch| epoch.get()),
        producer_id: producer.map(|stamp| stamp.id.get()),
        producer_epoch: producer.map(|stamp| stamp.epoch),
        base_sequence: producer.map(|stamp| stamp.base_sequence),
        records: with_records.then(|| records.iter().map(JsonRecord::new).collect()),
    };
    if output.json {
        return Ok(serde_json::to_string(&dumped).expect("plain data always serializes"));
    }
    let producer = producer.map(|stamp| {
        format!("id={} epoch={} sequence={}", stamp.id, stamp.epoch, stamp.base_sequence)
    });
    let line = row([
        &position.to_string(),
        &format!("{}-{}", dumped.base_offset, dumped.last_offset),
        &dumped.record_count.to_string(),
        &dumped.bytes.to_string(),
        dumped.codec,
        &dumped.max_timestamp.to_string(),
        &optional(dumped.leader_epoch),
        producer.as_deref().unwrap_or("-"),
    ]);
    Ok(records.iter().map(record_line).fold(line, |text, line| text + "\n" + &line))
}

/// The columns are fixed, since the rows are printed as they are read.
fn row([position, offsets, records, bytes, codec, time, epoch, producer]: [&str; 8]) -> String {
    format!(
        "{position:<11} {offsets:<21} {records:<8} {bytes:<9} {codec:<7} {time:<14} {epoch:<6} {producer}"
    )
}

fn record_line(record: &Record<'_>) -> String {
    let show = |bytes: Option<&[u8]>| match bytes.map(|bytes| (str::from_utf8(bytes), bytes)) {
        None => "null".to_owned(),
        Some((Ok(text), _)) => format!("{text:?}"),
        Some((Err(_), bytes)) => format!("b\"{}\"", bytes.escape_ascii()),
    };
    let Record { offset, timestamp, key, value, .. } = *record;
    let headers =
        record.headers().map(|(name, value)| format!(" {}:{}", show(Some(name)), show(value)));
    format!(
        "  {offset} at {timestamp} key={} value={}{}",
        show(key),
        show(value),
        headers.collect::<String>()
    )
}
