//! Shows links to people.

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;

use super::Link;
use crate::output::{optional, printable, table};

#[derive(Deserialize)]
pub(super) struct Summary {
    pub(super) name: String,
    pub(super) mode: String,
    pub(super) state: String,
    source: Vec<String>,
    topics: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    #[serde(flatten)]
    pub(super) summary: Summary,
    #[serde(flatten)]
    pub(super) standing: Standing,
    last_error: Option<String>,
    last_error_at: Option<i64>,
    pub(super) warnings: Vec<String>,
    pub(super) topic_status: Vec<Topic>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Topic {
    pub(super) topic: String,
    source_topic: String,
    pub(super) state: String,
    pub(super) partitions: u32,
    #[serde(flatten)]
    pub(super) standing: Standing,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Standing {
    pub(super) lag_records: Option<u64>,
    lag_seconds: f64,
    progress: Option<f64>,
    pub(super) error: Option<String>,
}

impl Link<'_> {
    /// As it came, and as far as this command knows it.
    pub(super) fn status(&self) -> anyhow::Result<(Value, Status)> {
        let whole: Value = self
            .api
            .get(&self.path())
            .with_context(|| format!("cannot show link {}", self.name))?;
        let status = Status::deserialize(&whole)?;
        Ok((whole, status))
    }
}

pub(super) fn render_list(links: &[Summary]) -> String {
    let row = |it: &Summary| {
        [&it.name, &it.mode, &it.state, &it.source.join(","), &it.topics].map(String::clone)
    };
    table(["LINK", "MODE", "STATE", "SOURCE", "TOPICS"], links.iter().map(row))
}

impl Standing {
    fn cells(&self) -> [String; 3] {
        // Rounded down, so that 100% means all.
        let percent = self.progress.map(|share| format!("{}%", (share * 100.0).floor()));
        [optional(self.lag_records), format!("{:.1}", self.lag_seconds), optional(percent)]
    }
}

impl Status {
    pub(super) fn render(&self) -> String {
        let (Summary { name, mode, state, source, .. }, [records, seconds, progress]) =
            (&self.summary, self.standing.cells());
        let head = [
            name.clone(),
            mode.clone(),
            state.clone(),
            source.join(","),
            records,
            seconds,
            progress,
        ];
        let row = |it: &Topic| {
            let [records, seconds, progress] = it.standing.cells();
            [
                it.topic.clone(),
                it.source_topic.clone(),
                it.state.clone(),
                it.partitions.to_string(),
                records,
                seconds,
                progress,
            ]
        };
        let mut parts = vec![
            table(["LINK", "MODE", "STATE", "SOURCE", "LAG", "LAG-SECONDS", "COPIED"], [head]),
            table(
                ["TOPIC", "FROM", "STATE", "PARTITIONS", "LAG", "LAG-SECONDS", "COPIED"],
                self.topic_status.iter().map(row),
            ),
        ];
        let mut errors: Vec<_> =
            self.topic_status.iter().filter_map(|it| it.standing.error.as_ref()).collect();
        errors.extend(&self.standing.error);
        errors.sort();
        errors.dedup();
        let mut lines: Vec<_> = errors.iter().map(|error| format!("Error: {error}")).collect();
        if let (Some(last), Some(at)) =
            (self.last_error.as_ref().filter(|_| errors.is_empty()), self.last_error_at)
        {
            let at = jiff::Timestamp::from_second(at / 1_000).unwrap_or_default();
            lines.push(format!("Last error, at {at}: {last}"));
        }
        lines.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}")));
        let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
        parts.extend((!lines.is_empty()).then(|| lines.join("\n")));
        parts.join("\n\n")
    }
}
