//! `klamm cluster recover`: lets one node go on after most voters' disks are lost.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::ensure;
use klamm_protocol::NodeId;
use serde::Serialize;

use crate::data_dir;
use crate::output::{Output, joined, table};

const PARTITIONS_SHOWN: usize = 20;

#[derive(Serialize)]
struct Plan {
    cluster: String,
    node: NodeId,
    term: u64,
    index: u64,
    voters: BTreeSet<NodeId>,
    /// Those of which only other nodes were known to have every committed record.
    elsewhere: Vec<Elsewhere>,
    is_controller: bool,
    recovered: bool,
}

#[derive(Serialize)]
struct Elsewhere {
    topic: String,
    partition: i32,
    nodes: Vec<NodeId>,
}

pub(super) fn run(dir: &Path, execute: bool, output: Output) -> anyhow::Result<()> {
    let _lock = data_dir::lock(dir)?;
    let stored = data_dir::metadata(dir)?;
    let (node, (term, index), mut elsewhere) = (stored.node(), stored.position(), Vec::new());
    for topic in stored.image.topics() {
        for (partition, it) in topic.partitions() {
            let nodes: Vec<_> = it.in_sync.iter().chain(&it.eligible).copied().collect();
            if !nodes.contains(&node) {
                elsewhere.push(Elsewhere { topic: topic.name.to_string(), partition, nodes });
            }
        }
    }
    let (cluster, voters) = (stored.image.cluster_id().to_owned(), stored.voters());
    ensure!(!cluster.is_empty(), "{} has never been in a cluster", dir.display());
    let is_controller = stored.can_vote();
    if execute {
        stored.make_sole_voter()?;
    }
    let plan =
        Plan { cluster, node, term, index, voters, elsewhere, is_controller, recovered: execute };
    output.print(&plan, render)
}

fn render(it: &Plan) -> String {
    let voters = joined(&Vec::from_iter(&it.voters));
    let head = [
        it.cluster.clone(),
        it.node.to_string(),
        it.term.to_string(),
        it.index.to_string(),
        voters,
    ];
    let mut parts = vec![table(["CLUSTER", "NODE", "TERM", "INDEX", "VOTERS"], [head])];
    if !it.elsewhere.is_empty() {
        let row = |it: &Elsewhere| [it.topic.clone(), it.partition.to_string(), joined(&it.nodes)];
        let rows = it.elsewhere.iter().take(PARTITIONS_SHOWN).map(row);
        let count = it.elsewhere.len();
        parts.push(format!(
            "{count} partition(s) lose records unless a node that is named here survives:"
        ));
        parts.push(table(["TOPIC", "PARTITION", "NODES"], rows));
    }
    parts.push(match it.recovered {
        true if !it.is_controller => format!(
            "Node {} is now the only voter. Give it the controller role and a controller listener, \
             and add it to every node's controller.quorum.voters. Start it, and then the others.",
            it.node
        ),
        true => format!("Node {} is now the only voter. Start it, and then the others.", it.node),
        false => {
            "Compare all nodes that have their disks, brokers too. Add --execute on the one with \
             the highest term, and then index, to make it the only voter. Choosing another may \
             lose records."
                .into()
        }
    });
    parts.join("\n\n")
}
