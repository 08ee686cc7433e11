//! `klamm cluster status`. It shows what it can of a cluster that has lost its quorum.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use klamm_client::{ClientError, Partition};
use klamm_protocol::NodeId;
use serde::Serialize;

use super::namespaces::Namespaces;
use super::quorum::{self, Member, Quorum};
use super::settings;
use super::state::{self, Moving, Name, State};
use crate::output::{joined, optional, table, warn};

const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_PER_NAMESPACE: Duration = Duration::from_millis(20);
/// Of each table of partitions; `--json` has them all.
const MAX_ROWS: usize = 20;

#[derive(Serialize)]
pub(super) struct Status {
    cluster_id: String,
    /// Null, as is `moves`, if the controller does not answer.
    quorum: Option<Quorum>,
    brokers: Vec<BrokerStatus>,
    partitions: usize,
    under_replicated: Vec<Troubled>,
    under_min_in_sync: Vec<Troubled>,
    offline: Vec<Troubled>,
    moves: Option<Vec<Move>>,
}

#[derive(Serialize)]
struct BrokerStatus {
    id: NodeId,
    address: Option<String>,
    rack: Option<String>,
    state: &'static str,
    replicas: usize,
    leaders: usize,
}

#[derive(Serialize)]
struct Troubled {
    #[serde(flatten)]
    name: Name,
    leader: Option<NodeId>,
    replicas: Vec<NodeId>,
    in_sync: Vec<NodeId>,
}

#[derive(Serialize)]
struct Move {
    #[serde(flatten)]
    name: Name,
    #[serde(flatten)]
    moving: Moving,
}

pub(super) async fn gather(all: &Namespaces) -> Result<Status, ClientError> {
    let (cluster, state) = (all.home(), State::at_rest(all).await?);
    let minimums = settings::of_topics(all, &state.topics(), &["min.insync.replicas"]).await?;
    let minimums: HashMap<String, usize> =
        minimums.into_iter().filter_map(|(topic, min)| Some((topic, min.parse().ok()?))).collect();
    let places = all.places().await?;
    let patience = CONTROLLER_PATIENCE + PATIENCE_PER_NAMESPACE * (places.len() as u32 - 1);
    let (quorum, moving) = tokio::join!(
        if_answered("the quorum", CONTROLLER_PATIENCE, cluster.retry(|| quorum::describe(cluster))),
        if_answered("moves", patience, state::moving(all, &places)),
    );

    let select = |is_troubled: &dyn Fn(&Name, &Partition) -> bool| {
        let chosen = state.partitions.iter().filter(|(name, p)| is_troubled(name, p));
        let troubled = |(name, p): (&Name, &Partition)| Troubled {
            name: name.clone(),
            leader: p.leader,
            replicas: p.replicas.clone(),
            in_sync: p.in_sync.clone(),
        };
        chosen.map(troubled).collect()
    };
    let under_replicated = select(&|name, partition| {
        // A replica that a move is still filling was never there to be lost.
        let adding = moving.as_ref().and_then(|all| all.get(name)).map_or(&[][..], |m| &m.adding);
        partition.replicas.iter().any(|id| !partition.in_sync.contains(id) && !adding.contains(id))
    });
    Ok(Status {
        quorum,
        brokers: brokers(&state),
        partitions: state.partitions.len(),
        under_replicated,
        under_min_in_sync: select(&|name, partition| {
            let minimum =
                minimums.get(&name.topic).map_or(1, |&min| min.min(partition.replicas.len()));
            partition.leader.is_none() || partition.in_sync.len() < minimum
        }),
        offline: select(&|_, partition| partition.leader.is_none()),
        moves: moving
            .map(|all| all.into_iter().map(|(name, moving)| Move { name, moving }).collect()),
        cluster_id: state.cluster_id,
    })
}

async fn if_answered<T>(
    what: &str,
    patience: Duration,
    ask: impl Future<Output = Result<T, ClientError>>,
) -> Option<T> {
    let cause = match tokio::time::timeout(patience, ask).await {
        Ok(Ok(answer)) => return Some(answer),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no controller answered within {patience:?}"),
    };
    warn(format_args!("cannot show {what}: {cause}"));
    None
}

fn brokers(state: &State) -> Vec<BrokerStatus> {
    let mut counts: BTreeMap<_, (usize, usize)> =
        state.brokers.keys().map(|&id| (id, (0, 0))).collect();
    for partition in state.partitions.values() {
        for &id in &partition.replicas {
            let (replicas, leaders) = counts.entry(id).or_default();
            *replicas += 1;
            *leaders += usize::from(partition.leader == Some(id));
        }
    }
    let status = |(id, (replicas, leaders))| {
        let broker = state.brokers.get(&id);
        BrokerStatus {
            id,
            address: broker.map(|broker| broker.address.clone()),
            rack: broker.and_then(|broker| broker.rack.clone()),
            state: broker.map_or("unknown", |broker| if broker.is_up { "up" } else { "fenced" }),
            replicas,
            leaders,
        }
    };
    counts.into_iter().map(status).collect()
}

pub(super) fn render(status: &Status) -> String {
    let summary = [
        status.cluster_id.clone(),
        status.partitions.to_string(),
        status.under_replicated.len().to_string(),
        status.under_min_in_sync.len().to_string(),
        status.offline.len().to_string(),
        optional(status.moves.as_ref().map(Vec::len)),
    ];
    let header =
        ["CLUSTER", "PARTITIONS", "UNDER-REPLICATED", "UNDER-MIN-IN-SYNC", "OFFLINE", "MOVING"];
    let mut tables = vec![table(header, [summary])];
    if let Some(quorum) = &status.quorum {
        let row = |member: &Member, role: &str| {
            [member.id.to_string(), role.to_owned(), optional(member.lag)]
        };
        let voters = quorum.voters.iter().map(|voter| {
            row(voter, if quorum.leader == Some(voter.id) { "leader" } else { "voter" })
        });
        let observers = quorum.observers.iter().map(|observer| row(observer, "observer"));
        tables.push(table(["NODE", "QUORUM", "LAG"], voters.chain(observers)));
    }
    let brokers = status.brokers.iter().map(|broker| {
        [
            broker.id.to_string(),
            optional(broker.address.as_ref()),
            optional(broker.rack.as_ref()),
            broker.state.to_owned(),
            broker.replicas.to_string(),
            broker.leaders.to_string(),
        ]
    });
    tables.push(table(["BROKER", "ADDRESS", "RACK", "STATE", "REPLICAS", "LEADERS"], brokers));

    // Each partition once, under the worst that is true of it.
    let mut listed = std::collections::BTreeSet::new();
    let mut troubled = Vec::new();
    for (trouble, partitions) in [
        ("offline", &status.offline),
        ("under-min-in-sync", &status.under_min_in_sync),
        ("under-replicated", &status.under_replicated),
    ] {
        troubled.extend(partitions.iter().filter(|p| listed.insert(&p.name)).map(|p| {
            [
                p.name.to_string(),
                trouble.to_owned(),
                optional(p.leader),
                joined(&p.replicas),
                joined(&p.in_sync),
            ]
        }));
    }
    tables.extend(abridged(["PARTITION", "TROUBLE", "LEADER", "REPLICAS", "IN-SYNC"], troubled));
    let moves = status.moves.iter().flatten().map(|Move { name, moving }| {
        [
            name.to_string(),
            joined(&moving.replicas),
            joined(&moving.adding),
            joined(&moving.removing),
        ]
    });
    tables.extend(abridged(["MOVING", "REPLICAS", "ADDING", "REMOVING"], moves.collect()));
    tables.join("\n\n")
}

fn abridged<const N: usize>(header: [&str; N], mut rows: Vec<[String; N]>) -> Option<String> {
    let more = match rows.split_off(rows.len().min(MAX_ROWS)).len() {
        0 => String::new(),
        count => format!("\n... and {count} more, which --json lists"),
    };
    (!rows.is_empty()).then(|| table(header, rows) + &more)
}
