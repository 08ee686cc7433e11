//! Prints records as they are, or as lines of JSON.

use std::fs::File;
use std::io::{self, BufWriter, Stdout, Write};
use std::ops::ControlFlow;
use std::os::fd::AsFd;

use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::ProgressBar;
use klamm_protocol::batch::Record;
use serde::Serialize;

use super::Args;
use crate::output::progress;

pub(super) struct Printer<'a> {
    args: &'a Args,
    out: BufWriter<Stdout>,
    printed: u64,
    progress: ProgressBar,
}

#[derive(Serialize)]
struct JsonRecord<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<JsonBytes<'a>>,
    value: Option<JsonBytes<'a>>,
    headers: Vec<(JsonBytes<'a>, Option<JsonBytes<'a>>)>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum JsonBytes<'a> {
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> JsonBytes<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        let binary = |_| Self::Binary { base64: BASE64_STANDARD.encode(bytes) };
        str::from_utf8(bytes).map_or_else(binary, Self::Text)
    }
}

impl<'a> Printer<'a> {
    pub(super) fn new(args: &'a Args) -> Self {
        // Through a pipe the records may well reach the terminal, where a spinner would garble them.
        let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
        let is_file = stdout.and_then(|file| file.metadata()).is_ok_and(|file| file.is_file());
        let progress = if is_file { progress(args.max_messages) } else { ProgressBar::hidden() };
        Self { args, out: BufWriter::with_capacity(64 << 10, io::stdout()), printed: 0, progress }
    }

    /// Breaks after the last record that was asked for.
    pub(super) fn print(
        &mut self,
        partition: i32,
        record: &Record<'_>,
    ) -> anyhow::Result<ControlFlow<()>> {
        if self.args.output.json {
            let header =
                |(name, value): (_, Option<_>)| (JsonBytes::new(name), value.map(JsonBytes::new));
            let json = JsonRecord {
                topic: &self.args.topic,
                partition,
                offset: record.offset.get(),
                timestamp: record.timestamp,
                key: record.key.map(JsonBytes::new),
                value: record.value.map(JsonBytes::new),
                headers: record.headers().map(header).collect(),
            };
            serde_json::to_writer(&mut self.out, &json).map_err(io::Error::from)?;
        } else {
            let null = self.args.null_marker.as_bytes();
            if let Some(separator) = &self.args.key_separator {
                self.out.write_all(record.key.unwrap_or(null))?;
                self.out.write_all(separator.as_bytes())?;
            }
            self.out.write_all(record.value.unwrap_or(null))?;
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
