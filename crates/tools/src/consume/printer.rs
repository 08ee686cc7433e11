//! Prints records as they are, or as lines of JSON.

use std::io::{self, BufWriter, Stdout, Write};
use std::ops::ControlFlow;

use indicatif::ProgressBar;
use klamm_protocol::batch::Record;
use serde::Serialize;

use super::Args;
use crate::json_record::JsonRecord;
use crate::output::progress_beside_stdout;

pub(super) struct Printer<'a> {
    args: &'a Args,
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
    pub(super) fn new(args: &'a Args) -> Self {
        let progress = progress_beside_stdout(args.max_messages);
        Self { args, out: BufWriter::with_capacity(64 << 10, io::stdout()), printed: 0, progress }
    }

    /// Breaks after the last record that was asked for.
    pub(super) fn print(
        &mut self,
        partition: i32,
        record: &Record<'_>,
    ) -> anyhow::Result<ControlFlow<()>> {
        if self.args.output.json {
            let json =
                Located { topic: &self.args.topic, partition, record: JsonRecord::new(record) };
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
