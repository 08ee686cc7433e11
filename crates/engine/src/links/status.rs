//! How a link is doing: each broker reports on the partitions that it leads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use klamm_metadata::{Image, Link, LinkMode, LinkState, Namespace, Phase, Topic};
use klamm_protocol::PartitionId;
use serde::{Deserialize, Serialize};

use super::board::{Extent, Progress, Warning};
use crate::cluster::peers::{Call, Reply};
use crate::{Engine, now_ms};

const CATCHING_UP_MS: u64 = 5_000;
/// Of `delete.retention.ms`.
const RISKY_SHARE: f64 = 0.5;

/// One broker's, or the sum of all.
#[derive(Default, Serialize, Deserialize)]
pub struct LinkReport {
    /// By the name here.
    pub topics: BTreeMap<String, LinkedTopic>,
    /// Those of the whole link.
    pub errors: BTreeSet<String>,
    /// With its time.
    pub last_error: Option<(i64, String)>,
    pub warnings: BTreeSet<String>,
    pub copied_bytes: u64,
    pub missed_records: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct LinkedTopic {
    /// How many are counted here, and of how many of those the source has told nothing.
    partitions: u32,
    unheard: u32,
    lag: u64,
    total: u64,
    lag_ms: u64,
    /// The lag of a compacted mirror, over the time for which its source keeps a tombstone.
    pub tombstone_risk: Option<f64>,
    pub error: Option<String>,
    pub is_stopped: bool,
}

pub struct LinkStatus {
    pub state: &'static str,
    pub report: LinkReport,
    /// Of the topics that are still copied.
    pub total: LinkedTopic,
    /// By the name here: the state, the name at the source and the number of partitions.
    pub topics: BTreeMap<String, (&'static str, String, i32)>,
}

impl LinkedTopic {
    /// False for a topic of which only an error is known.
    pub fn is_led(&self) -> bool {
        self.partitions > 0
    }

    pub fn lag_records(&self) -> Option<u64> {
        (self.unheard == 0).then_some(self.lag)
    }

    pub fn lag_seconds(&self) -> f64 {
        self.lag_ms as f64 / 1e3
    }

    pub fn progress(&self) -> Option<f64> {
        self.lag_records().map(|lag| 1.0 - lag as f64 / self.total.max(lag).max(1) as f64)
    }

    fn count(&mut self, progress: &Progress, lag_ms: u64) {
        let Extent { start, position, end } = progress.extent.unwrap_or_default();
        let span = |from: i64| (end.get() - from).max(0).unsigned_abs();
        self.add(&Self {
            partitions: 1,
            unheard: progress.extent.is_none().into(),
            lag: span(position.max(start).get()),
            total: span(start.get()),
            lag_ms,
            error: progress.error.clone().filter(|_| self.error.is_none()),
            ..Self::default()
        });
    }

    fn add(&mut self, other: &Self) {
        self.partitions += other.partitions;
        self.unheard += other.unheard;
        self.lag += other.lag;
        self.total += other.total;
        self.lag_ms = self.lag_ms.max(other.lag_ms);
        self.tombstone_risk =
            self.tombstone_risk.into_iter().chain(other.tombstone_risk).reduce(f64::max);
        self.error = self.error.take().or_else(|| other.error.clone());
        self.is_stopped |= other.is_stopped;
    }
}

impl LinkReport {
    fn add(&mut self, other: Self) {
        other
            .topics
            .into_iter()
            .for_each(|(name, it)| self.topics.entry(name).or_default().add(&it));
        self.errors.extend(other.errors);
        self.last_error = self.last_error.take().max(other.last_error);
        self.warnings.extend(other.warnings);
        self.copied_bytes += other.copied_bytes;
        self.missed_records += other.missed_records;
    }
}

impl Engine {
    /// This broker's part. It costs time for each topic of the namespace.
    pub fn report_link(&self, namespace: &Namespace, id: u64) -> Option<LinkReport> {
        let (image, now_ms) = (self.image(), now_ms());
        let link = image.tenancy().space(namespace)?.links.values().find(|link| link.id == id)?;
        let board = self.link_boards.of(namespace, link);
        let mut report = LinkReport {
            copied_bytes: board.copied_bytes.load(Relaxed),
            missed_records: board.missed_records.load(Relaxed),
            ..LinkReport::default()
        };
        let (partitions, unknown) = (board.partitions.lock(), Progress::default());
        for topic in image.topics_in(namespace) {
            let mirror = topic.mirror.as_ref().filter(|it| it.link == id);
            if mirror.is_some_and(|it| !matches!(it.phase, Phase::Copying | Phase::Draining)) {
                continue;
            }
            let fault = mirror.and_then(|mirror| mirror.fault.clone());
            let mut linked =
                LinkedTopic { is_stopped: fault.is_some(), error: fault, ..LinkedTopic::default() };
            for (index, _) in
                topic.partitions().filter(|(_, it)| it.leader == Some(self.settings.node_id))
            {
                let progress = partitions.get(&PartitionId { topic: topic.id, index });
                if let Some(progress) = progress.or(mirror.map(|_| &unknown)) {
                    linked.count(progress, progress.lag_ms(now_ms, board.began_ms));
                }
            }
            if linked.partitions > 0 {
                let settings = self.topic_in(&image, topic.id).map(|it| it.settings);
                let compacted = settings.filter(|it| it.cleanup.compact).zip(mirror);
                linked.tombstone_risk = compacted.map(|(settings, mirror)| {
                    // What was compacted before the copying began took its older records along.
                    let lag_ms =
                        (linked.lag_ms as f64).min((now_ms - mirror.created_ms).max(0) as f64);
                    lag_ms / settings.delete_retention_ms.max(1) as f64
                });
                report.topics.insert(topic.name.as_str().to_owned(), linked);
            }
        }
        drop(partitions);
        let notes = board.notes.lock();
        for (name, error) in &notes.topic_errors {
            let linked = report.topics.entry(name.clone()).or_default();
            // The steward knows more of the cause than a fetch does.
            linked.error =
                linked.error.take().filter(|_| linked.is_stopped).or(Some(error.clone()));
        }
        let is_current = |kind: &Warning| match kind {
            Warning::Cutover(name) => image
                .topic(namespace, name)
                .and_then(|it| it.read_only())
                .is_some_and(|it| it != Phase::Copying),
            _ => true,
        };
        report.warnings =
            notes.warnings.iter().filter(|it| is_current(it.0)).map(|it| it.1.clone()).collect();
        (report.errors, report.last_error) =
            (notes.errors.values().cloned().collect(), notes.last_error.clone());
        Some(report)
    }

    /// Asks every broker.
    pub async fn link_status(self: &Arc<Self>, namespace: &Namespace, link: &Link) -> LinkStatus {
        let image = self.image();
        let brokers: Vec<_> =
            image.brokers().filter(|it| !it.is_fenced()).map(|it| it.id).collect();
        let ask = |&node| self.ask(node, Call::ReportLink(namespace.clone(), link.id));
        let mut report = LinkReport::default();
        for (node, reply) in
            brokers.iter().zip(join_all(brokers.iter().map(ask).collect::<Vec<_>>()).await)
        {
            match reply {
                Some(Reply::LinkReport(more)) => report.add(more.unwrap_or_default()),
                _ => drop(report.warnings.insert(format!("broker {node} does not answer"))),
            }
        }
        let (mut topics, mut total) = (BTreeMap::new(), LinkedTopic::default());
        for (topic, mirror) in image.mirrors(namespace, link.id) {
            let linked = report.topics.entry(topic.name.as_str().to_owned()).or_default();
            if matches!(mirror.phase, Phase::Copying | Phase::Draining) {
                linked.unheard +=
                    topic.partition_count().cast_unsigned().saturating_sub(linked.partitions);
            }
            if let Some(fault) = &mirror.fault {
                (linked.is_stopped, linked.error) = (true, Some(fault.clone()));
            }
        }
        for (name, linked) in &report.topics {
            let topic = image.topic(namespace, name).map(|topic| &**topic);
            let mirror = topic.and_then(|it| it.mirror.as_ref()).filter(|it| it.link == link.id);
            let topic = topic.filter(|_| mirror.is_some() || link.mode == LinkMode::Merge);
            let renamed =
                || link.renames.iter().find(|(_, to)| to == name).map_or(&**name, |(from, _)| from);
            let source_name = mirror.map_or_else(renamed, |mirror| &mirror.source_name).to_owned();
            let state = topic_state(link, mirror.map(|mirror| mirror.phase), linked);
            topics.insert(
                name.clone(),
                (state, source_name, topic.map_or(0, Topic::partition_count)),
            );
            total.add(linked);
            if linked.tombstone_risk.is_some_and(|risk| risk >= RISKY_SHARE) {
                report.warnings.insert(format!(
                    "{name} is compacted, and its lag nears or exceeds delete.retention.ms: the source \
                     may drop tombstones and markers before they are copied"
                ));
            }
        }
        if topics.is_empty() && link.state != LinkState::Ended {
            total.unheard += 1;
        }
        total.error = report.errors.first().cloned().or(total.error);
        LinkStatus { state: Self::link_state(&image, namespace, link), report, total, topics }
    }

    pub fn link_state(image: &Image, namespace: &Namespace, link: &Link) -> &'static str {
        let is_closed = || image.mirrors(namespace, link.id).any(|(_, it)| it.phase != Phase::Open);
        match link.state {
            LinkState::Running => "running",
            LinkState::Paused => "paused",
            LinkState::Promoting => "promoting",
            LinkState::Ended if is_closed() => "failing-over",
            LinkState::Ended => "ended",
        }
    }
}

fn topic_state(link: &Link, phase: Option<Phase>, linked: &LinkedTopic) -> &'static str {
    match phase {
        Some(Phase::Open) => "promoted",
        Some(Phase::Sealing { is_promotion: false }) => "failing-over",
        _ if linked.is_stopped => "stopped",
        Some(Phase::Sealing { .. }) => "promoting",
        _ if link.state == LinkState::Paused => "paused",
        Some(Phase::Draining) => "promoting",
        _ if linked.error.is_some() => "failing",
        _ if linked.lag_ms > CATCHING_UP_MS => "catching-up",
        _ => "copying",
    }
}
