//! `klamm log verify` and `klamm log repair`.

use std::path::Path;

use anyhow::ensure;
use klamm_protocol::NodeId;
use klamm_quorum::Stored;
use klamm_storage::{Finding, Workshop};
use serde::Serialize;

use crate::data_dir;
use crate::offsets::now_ms;
use crate::output::{Output, joined, progress_of_bytes, table};

#[derive(Serialize)]
struct Report {
    logs: usize,
    bytes: u64,
    damage: Vec<Row>,
    repaired: bool,
}

#[derive(Serialize)]
struct Row {
    topic: String,
    partition: i32,
    /// The first and the last offset that cannot be read here.
    offsets: Option<[i64; 2]>,
    /// Those that were last known to have every committed record.
    other_replicas: Vec<NodeId>,
    file: String,
    position: u64,
    cause: String,
}

fn examine(workshop: &Workshop, stored: &Stored) -> anyhow::Result<(Report, Vec<(Finding, bool)>)> {
    let mut logs = workshop.logs();
    logs.retain(|(id, _)| stored.image.partition(*id).is_some());
    let bytes = logs.iter().map(|(_, bytes)| bytes).sum();
    let mut report = Report { logs: logs.len(), bytes, damage: Vec::new(), repaired: false };
    let (progress, mut findings) = (progress_of_bytes(Some(bytes)), Vec::new());
    for (id, _) in logs {
        let finding = workshop.examine(id, |bytes| progress.inc(bytes))?;
        let Some((finding, (topic, placement))) = finding.zip(stored.image.partition(id)) else {
            continue;
        };
        let whole = placement.in_sync.iter().chain(&placement.eligible).copied();
        let others: Vec<_> = whole.filter(|&node| node != stored.node()).collect();
        report.damage.extend(finding.damage().map(|it| Row {
            topic: topic.name.to_string(),
            partition: id.index,
            offsets: (!it.lost.is_empty()).then(|| [it.lost.start.get(), it.lost.end.get() - 1]),
            other_replicas: others.clone(),
            file: it.path.display().to_string(),
            position: it.position,
            cause: it.cause,
        }));
        findings.push((finding, !others.is_empty()));
    }
    Ok((report, findings))
}

impl Report {
    fn render(&self) -> String {
        if self.damage.is_empty() {
            return format!(
                "All {} log(s) are sound, with {}.",
                self.logs,
                bytesize::ByteSize(self.bytes)
            );
        }
        let row = |it: &Row| {
            let offsets =
                it.offsets.map(|[first, last]| format!("{first}-{last}")).unwrap_or_default();
            let (others, place) =
                (joined(&it.other_replicas), format!("{}:{}", it.file, it.position));
            [it.topic.clone(), it.partition.to_string(), offsets, others, place, it.cause.clone()]
        };
        let head = ["TOPIC", "PARTITION", "OFFSETS", "OTHER-REPLICAS", "FILE:BYTE", "CAUSE"];
        table(head, self.damage.iter().map(row))
    }
}

pub(super) fn verify(dir: &Path, output: Output) -> anyhow::Result<()> {
    let stored = data_dir::metadata(dir)?;
    let (report, findings) = examine(&Workshop::open(&dir.join("logs"))?, &stored)?;
    output.print(&report, Report::render)?;
    ensure!(findings.is_empty(), "{} log(s) are damaged; see klamm log repair", findings.len());
    Ok(())
}

pub(super) fn repair(
    dir: &Path,
    execute: bool,
    ignore_replicas: bool,
    output: Output,
) -> anyhow::Result<()> {
    let _lock = data_dir::lock(dir)?;
    let stored = data_dir::metadata(dir)?;
    let workshop = Workshop::open_to_repair(&dir.join("logs"), now_ms())?;
    let (mut report, findings) = examine(&workshop, &stored)?;
    let is_lost = |it: &&Row| ignore_replicas || it.other_replicas.is_empty();
    let lost = report.damage.iter().filter(is_lost).flat_map(|it| it.offsets);
    let lost: i64 = lost.map(|[first, last]| last - first + 1).sum();
    report.repaired = execute && !findings.is_empty();
    for (finding, has_others) in findings.into_iter().filter(|_| execute) {
        match has_others && !ignore_replicas {
            true => workshop.set_aside(&finding)?,
            false => workshop.repair(finding)?,
        }
    }
    output.print(&report, |it| {
        let copied = match it.damage.iter().any(|it| !is_lost(&it)) {
            true => {
                " A log that has other replicas loses nothing: the next start copies it from them."
            }
            false => "",
        };
        let verdict = match (it.damage.is_empty(), execute) {
            (true, _) => return it.render(),
            (false, true) => format!("Repaired, and lost {lost} offset(s).{copied}"),
            (false, false) => {
                format!("A repair would lose {lost} offset(s).{copied} Add --execute to make it.")
            }
        };
        format!("{}\n\n{verdict}", it.render())
    })
}
