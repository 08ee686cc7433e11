//! Tables for people, JSON for scripts, and progress for terminals.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Output {
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

impl Output {
    /// Prints `value` as one line of JSON, or else as `for_people` words it.
    pub(crate) fn print<T: Serialize>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string(value)? } else { for_people(value) };
        Ok(writeln!(io::stdout().lock(), "{text}")?)
    }
}

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub(crate) fn warn(message: impl Display) {
    // There is nowhere left to report that standard error is closed.
    let _ = writeln!(io::stderr(), "warning: {}", printable(&message.to_string()));
}

/// Escapes control characters, so that another client's names cannot steer the terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() { safe.extend(letter.escape_default()) } else { safe.push(letter) }
    }
    safe
}

/// Aligns columns. An empty cell shows as a dash, so that `awk` still finds every column.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let cell = |text: String| if text.is_empty() { "-".to_owned() } else { printable(&text) };
    let mut lines = vec![header.map(str::to_owned)];
    lines.extend(rows.into_iter().map(|row| row.map(cell)));
    let widths: [usize; N] = std::array::from_fn(|column| {
        lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0)
    });
    let aligned = lines.iter().map(|line| {
        let mut text = String::new();
        for (cell, width) in line.iter().zip(widths) {
            text.push_str(cell);
            text.extend(std::iter::repeat_n(' ', width + 2 - cell.chars().count()));
        }
        text.trim_end().to_owned()
    });
    aligned.collect::<Vec<_>>().join("\n")
}

pub(crate) fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(crate) fn joined(items: &[impl Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

/// Counts records on standard error if that is a terminal, and leaves no trace when dropped.
pub(crate) fn progress(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{bar:30} {human_pos}/{human_len} records, {eta}"),
        None => (ProgressBar::no_length(), "{spinner} {human_pos} records in {elapsed}"),
    };
    start(bar, template)
}

/// As [`progress`], for mirrors that are being opened.
pub(crate) fn progress_of_cutover() -> ProgressBar {
    start(ProgressBar::new(0), "{spinner} {pos}/{len} topics open. {wide_msg}")
}

/// As [`progress`], for partitions that are being moved.
pub(crate) fn progress_of_moves() -> ProgressBar {
    start(ProgressBar::new(0), "{bar:30} {human_pos}/{human_len} partitions moved in {elapsed}")
}

/// As [`progress`], for bytes.
pub(crate) fn progress_of_bytes(total: Option<u64>) -> ProgressBar {
    match total {
        Some(total) => start(ProgressBar::new(total), "{bar:30} {bytes}/{total_bytes}, {eta}"),
        None => start(ProgressBar::no_length(), "{spinner} {bytes} in {elapsed}"),
    }
}

fn start(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// For a command that prints as it goes. Through a pipe its lines may well reach the terminal, where
/// a spinner would garble them, so progress shows only if they go to a file.
pub(crate) fn progress_beside_stdout(total: Option<u64>) -> ProgressBar {
    let stdout = io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let is_file = stdout.and_then(|file| file.metadata()).is_ok_and(|file| file.is_file());
    if is_file { progress(total) } else { ProgressBar::hidden() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_lines_up_and_keeps_control_characters_as_text() {
        let rows = [["größe", ""], ["a\n\x1b", "2"]].map(|row| row.map(str::to_owned));
        assert_eq!(table(["A", "B"], rows), "A          B\ngröße      -\na\\n\\u{1b}  2");
    }
}
