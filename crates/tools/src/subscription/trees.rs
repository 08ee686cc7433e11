//! A subscription's open tuple trees, and the stages that they wait for.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use klamm_protocol::{OpenTree, OpenTrees};
use serde::Serialize;

use crate::group::cursors::Positions;
use crate::output::table;

#[derive(Default, Serialize)]
pub(super) struct Trees {
    open: u64,
    /// By `topic:group`.
    stages: BTreeMap<String, Waiting>,
    oldest: Vec<Tree>,
}

#[derive(Default, Serialize)]
struct Waiting {
    trees: u64,
    records: u64,
}

#[derive(Serialize)]
struct Tree {
    topic: String,
    partition: i32,
    #[serde(flatten)]
    tree: OpenTree,
}

impl Trees {
    /// `stages` is the subscription's own setting.
    pub(super) fn of(positions: &Positions, stages: Option<&String>) -> Option<Self> {
        let mut all = Self::default();
        let declared = stages.iter().flat_map(|list| list.split(',')).filter(|it| !it.is_empty());
        all.stages.extend(declared.map(|stage| (stage.to_owned(), Waiting::default())));
        for ((topic, partition), (_, backlog)) in positions {
            let Some(trees) = backlog.as_ref().map(|it| &it.trees) else { continue };
            all.open += trees.count;
            for (stage, (trees, records)) in &trees.stages {
                let waiting = all.stages.entry(stage.clone()).or_default();
                (waiting.trees, waiting.records) =
                    (waiting.trees + trees, waiting.records + records);
            }
            let placed = |tree: &OpenTree| Tree {
                topic: topic.clone(),
                partition: *partition,
                tree: tree.clone(),
            };
            all.oldest.extend(trees.oldest.iter().map(placed));
        }
        all.oldest.sort_by_key(|it| Reverse(it.tree.age_ms));
        all.oldest.truncate(OpenTrees::OLDEST_SHOWN);
        (!all.stages.is_empty()).then_some(all)
    }

    pub(super) fn render(&self) -> Vec<String> {
        let stage = |(stage, it): (&String, &Waiting)| {
            [stage.clone(), it.trees.to_string(), it.records.to_string()]
        };
        let tree = |Tree { topic, partition, tree }: &Tree| {
            let stages: Vec<_> =
                tree.waits_for.iter().map(|(stage, count)| format!("{stage}({count})")).collect();
            let age = format!("{:.1}s", tree.age_ms as f64 / 1000.0);
            [
                topic.clone(),
                partition.to_string(),
                tree.offset.to_string(),
                tree.attempt.to_string(),
                age,
                stages.join(","),
            ]
        };
        let stages = table(["STAGE", "TREES-WAITING", "RECORDS"], self.stages.iter().map(stage));
        let header = ["ROOT-TOPIC", "PARTITION", "OFFSET", "ATTEMPT", "AGE", "WAITS-FOR"];
        let oldest = format!(
            "{} open tree(s). The oldest:\n{}",
            self.open,
            table(header, self.oldest.iter().map(tree))
        );
        [stages].into_iter().chain((self.open > 0).then_some(oldest)).collect()
    }
}
