//! Prints records as they are, or as lines of JSON.

use std::io::{self, BufWriter, Stdout, Write};
use std::ops::ControlFlow;

use indicatif::ProgressBar;
use klamm_client::Cluster;
use klamm_protocol::batch::Record;
use serde::Serialize;

use super::Args;
use crate::json_record::JsonRecord;
use crate::output::progress_beside_stdout;
use crate::topic_schemas::Decoder;

pub(super) struct Printer<'a> {
    args: &'a Args,
    decoder: Option<Decoder<'a>>,
    out: BufWriter<Stdout>,
    pub(super) printed: u64,
    progress: ProgressBar,
}

#[derive(Serialize)]
struct Located<'a> {
    topic: &'a str,
    partition: i32,
    #[serde(flatten)]
    record: JsonRecord<'a>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(args: &'a Args, cluster: &'a Cluster) -> Self {
        Self {
            args,
            decoder: (!args.raw).then(|| Decoder::new(cluster, &args.topic)),
            out: BufWriter::with_capacity(64 << 10, io::stdout()),
            printed: 0,
            progress: progress_beside_stdout(args.max_messages),
        }
    }

    /// Breaks after the last record that was asked for.
    pub(super) fn print(
        &mut self,
        partition: i32,
        record: &Record<'_>,
    ) -> anyhow::Result<ControlFlow<()>> {
        let decoded = self.decoder.as_mut().map(|it| it.decode(record)).transpose()?.flatten();
        if self.args.output.json {
            let record = JsonRecord::new(record).with_decoded(decoded)?;
            let json = Located { topic: &self.args.topic, partition, record };
            serde_json::to_writer(&mut self.out, &json).map_err(io::Error::from)?;
        } else if let Some(console) = &self.args.console {
            self.out.write_all(&console.line(
                partition,
                record,
                self.args.null_marker.as_bytes(),
            ))?;
        } else {
            let null = self.args.null_marker.as_bytes();
            if let Some(separator) = &self.args.key_separator {
                self.out.write_all(record.key.unwrap_or(null))?;
                self.out.write_all(separator.as_bytes())?;
            }
            self.out.write_all(
                decoded.as_deref().map(str::as_bytes).or(record.value).unwrap_or(null),
            )?;
        }
        self.out.write_all(b"\n")?;
        self.printed += 1;
        let is_last = Some(self.printed) == self.args.max_messages;
        Ok(if is_last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.progress.set_position(self.printed);
        self.out.flush()
    }
}
