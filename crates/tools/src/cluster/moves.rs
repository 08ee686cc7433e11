//! `klamm cluster rebalance` and `drain`: carries a plan out.
//!
//! The controller does the moving, and this keeps no state. A run plans from where the moves under
//! way will end, so one that follows an interrupted run just goes on.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use klamm_client::{ClientError, Cluster, check};
use klamm_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use klamm_protocol::messages::elect_leaders_request::TopicPartitions;
use klamm_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest, TopicName,
};
use klamm_protocol::{ErrorCode, NodeId};
use serde::Serialize;

use super::namespaces::{Namespaces, batches, located};
use super::planner::{self, Goal, Node, Placement};
use super::settings::{self, is_gone};
use super::state::{self, Name, State};
use crate::offsets::request_timeout_ms;
use crate::output::{joined, progress_of_moves, table, warn};

const PARTITIONS_PER_REQUEST: usize = 5_000;
const POLL: Duration = Duration::from_millis(500);
/// Looking for moves that cannot end takes all of the cluster's metadata.
const POLLS_PER_INSPECTION: usize = 10;
const PREFERRED: i8 = 0;

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    /// Print the moves, and make none
    #[arg(long)]
    dry_run: bool,
    /// Limit what each broker sends and receives for the moves
    #[arg(long, value_name = "BYTES_PER_SECOND", value_parser = clap::value_parser!(i64).range(1..))]
    throttle: Option<i64>,
}

#[derive(Serialize)]
pub(super) struct Report {
    dry_run: bool,
    moves: Vec<Move>,
    /// Moves that had been started before.
    under_way: usize,
    /// Partitions that went to their preferred leader afterwards.
    elected: usize,
}

#[derive(Serialize)]
struct Move {
    #[serde(flatten)]
    name: Name,
    from: Vec<NodeId>,
    to: Vec<NodeId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Cancel,
    /// Changes a move that may itself have been changing the replication factor.
    Redirect,
    Start,
}

pub(super) async fn run(all: &Namespaces, goal: Goal, options: &Options) -> anyhow::Result<Report> {
    let mut state = State::settled(all).await?;
    let mut moves = plan(&state, goal)?;
    let (dry_run, under_way) = (options.dry_run, state.moving.len());
    if goal == Goal::Even {
        let down =
            state.brokers.keys().filter(|&&id| !state.is_up(id) && state.replicas_on(id) > 0);
        for id in down {
            warn(format_args!("broker {id} is down, and keeps its replicas unless it is drained"));
        }
    }
    let mut report = Report { dry_run, moves: Vec::new(), under_way, elected: 0 };
    while !dry_run && (!moves.is_empty() || !state.moving.is_empty()) {
        let earlier =
            state.moving.keys().filter_map(|name| Some((name.clone(), state.target(name)?)));
        let targets =
            earlier.chain(moves.iter().map(|one| (one.name.clone(), one.to.clone()))).collect();
        if let Some(rate) = options.throttle {
            settings::throttle(all, &state, &targets, rate).await?;
        }
        start(all, &state, &moves).await?;
        report.moves.append(&mut moves);
        wait(all).await?;
        state = State::showing(all, &targets).await?;
        if goal == Goal::Even {
            break;
        }
        // Topics that were created meanwhile may have put replicas on the node.
        moves = plan(&state, goal)?;
    }
    report.moves.append(&mut moves);
    if !dry_run {
        if options.throttle.is_some() {
            settings::lift_throttles(all, &state).await?;
        } else if let Some(topic) = settings::throttled_topics(all, &state).await?.first() {
            warn(format_args!(
                "topic {topic:?} is throttled; a run with --throttle lifts every throttle"
            ));
        }
        report.elected = elect_preferred(all, &state).await?;
    }
    if let Goal::Drain { node, .. } = goal {
        let left = state
            .partitions
            .iter()
            .filter(|(_, p)| p.leader.is_none() && p.replicas.contains(&node));
        let left: Vec<_> = left.map(|(name, _)| name).collect();
        if let Some(first) = left.first() {
            let count = left.len();
            let message = format!(
                "broker {node} keeps the partitions that have no leader to copy from ({count}, such as {first})"
            );
            ensure!(dry_run, message);
            warn(message);
        }
    }
    Ok(report)
}

fn plan(state: &State, goal: Goal) -> anyhow::Result<Vec<Move>> {
    if let Goal::Drain { node, .. } = goal {
        let is_known = state.brokers.contains_key(&node) || state.replicas_on(node) > 0;
        let known: Vec<_> = state.brokers.keys().collect();
        ensure!(is_known, "there is no broker {node}; the brokers are {}", joined(&known));
    }
    let nodes = state
        .brokers
        .iter()
        .map(|(&id, broker)| (id, Node { rack: broker.rack.as_deref(), is_up: broker.is_up }));
    let placements = state.partitions.iter().filter_map(|(name, partition)| {
        let replicas = state.target(name)?;
        Some(Placement { name, replicas, is_movable: partition.leader.is_some() })
    });
    let before: Vec<_> = placements.collect();
    let after = planner::plan(&nodes.collect(), &before, goal)?;
    let changed = before.into_iter().zip(after).filter(|(before, after)| before.replicas != *after);
    Ok(changed.map(|(old, to)| Move { name: old.name.clone(), from: old.replicas, to }).collect())
}

async fn start(all: &Namespaces, state: &State, moves: &[Move]) -> Result<(), ClientError> {
    let (redirected, fresh): (Vec<_>, Vec<_>) =
        moves.iter().partition(|one| state.moving.contains_key(&one.name));
    // Kafka goes on waiting for a new replica that a later target has left out.
    let drops_new =
        |one: &&Move| state.moving[&one.name].adding.iter().any(|id| !one.to.contains(id));
    let cancelled: Vec<_> = redirected.iter().copied().filter(drops_new).collect();
    for (step, moves) in
        [(Step::Cancel, cancelled), (Step::Redirect, redirected), (Step::Start, fresh)]
    {
        for (place, some) in batches(&moves, PARTITIONS_PER_REQUEST, |one| &one.name.topic) {
            all.visit(&place, async |cluster| reassign(cluster, some, step).await).await?;
        }
    }
    Ok(())
}

async fn reassign(cluster: &Cluster, moves: &[&Move], step: Step) -> Result<(), ClientError> {
    let partition = |one: &&Move| {
        let target = || one.to.iter().map(|id| BrokerId(id.get())).collect();
        ReassignablePartition::default()
            .with_partition_index(one.name.partition)
            .with_replicas((step != Step::Cancel).then(target))
    };
    let topics = moves.chunk_by(|a, b| a.name.topic == b.name.topic).map(|moves| {
        ReassignableTopic::default()
            .with_name(wire_name(&moves[0].name))
            .with_partitions(moves.iter().map(partition).collect())
    });
    let controller = cluster.controller().await?;
    let version = controller.version::<AlterPartitionReassignmentsRequest>()?;
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(request_timeout_ms(cluster))
        .with_allow_replication_factor_change(version == 0 || step != Step::Start)
        .with_topics(topics.collect());
    let reply = controller.call_at(version, &request).await?;
    check("cannot move partitions", reply.error_code, reply.error_message.as_ref())?;
    let is_moot = |code| is_gone(code) || code == ErrorCode::NoReassignmentInProgress.code();
    for topic in &reply.responses {
        for result in topic.partitions.iter().filter(|result| !is_moot(result.error_code)) {
            let subject = format!("cannot move {}-{}", &**topic.name, result.partition_index);
            check(subject, result.error_code, result.error_message.as_ref())?;
        }
    }
    Ok(())
}

/// Waits until no move is left, or until for the retry timeout none of them could have ended.
async fn wait(all: &Namespaces) -> anyhow::Result<()> {
    let (progress, mut total, mut last_hope) = (progress_of_moves(), 0, Instant::now());
    let mut places = all.places().await?;
    for poll in 1.. {
        let moving = state::moving(all, &places).await?;
        places = moving.keys().map(|name| located(&name.topic).0).collect();
        let left = moving.len() as u64;
        if left == 0 {
            break;
        }
        total = left.max(total);
        progress.set_length(total);
        progress.set_position(total - left);
        if poll % POLLS_PER_INSPECTION == 0 {
            match hindrance(&State::read(all).await?) {
                None => last_hope = Instant::now(),
                Some(_) if last_hope.elapsed() < all.home().options().retry_timeout => {}
                Some(cause) => {
                    bail!("the moves that are left ({left}) cannot end for now: {cause}")
                }
            }
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// What holds up the first move, if every move is held up.
fn hindrance(state: &State) -> Option<String> {
    let mut causes = state.moving.iter().map(|(name, moving)| {
        if state.partitions.get(name)?.leader.is_none() {
            return Some(format!("{name} has no leader"));
        }
        let mut target = moving.replicas.iter().filter(|id| !moving.removing.contains(id));
        let down = moving.adding.iter().find(|&&id| !state.is_up(id)).or_else(|| {
            // With all new replicas in sync, the controller can only be waiting for an old one.
            let in_sync = &state.partitions.get(name)?.in_sync;
            let is_filled = moving.adding.iter().all(|id| in_sync.contains(id));
            target.find(|&&id| is_filled && !state.is_up(id))
        })?;
        Some(format!("{name} needs broker {down}, which is down; start it or drain it"))
    });
    causes.next()?.filter(|_| causes.all(|cause| cause.is_some()))
}

/// Returns how many partitions changed their leader.
async fn elect_preferred(all: &Namespaces, state: &State) -> Result<usize, ClientError> {
    let misled = state.partitions.iter().filter(|(_, partition)| {
        let preferred = partition.replicas.first().filter(|id| partition.in_sync.contains(id));
        preferred.is_some_and(|&id| state.is_up(id) && partition.leader != Some(id))
    });
    let misled: Vec<_> = misled.map(|(name, _)| name).collect();
    let mut elected = 0;
    for (place, some) in batches(&misled, PARTITIONS_PER_REQUEST, |name| &name.topic) {
        elected +=
            all.visit(&place, async |cluster| elect(cluster, some).await).await?.unwrap_or(0);
    }
    Ok(elected)
}

async fn elect(cluster: &Cluster, names: &[&Name]) -> Result<usize, ClientError> {
    let topics = names.chunk_by(|a, b| a.topic == b.topic).map(|names| {
        TopicPartitions::default()
            .with_topic(wire_name(names[0]))
            .with_partitions(names.iter().map(|name| name.partition).collect())
    });
    let request = ElectLeadersRequest::default()
        .with_election_type(PREFERRED)
        .with_timeout_ms(request_timeout_ms(cluster))
        .with_topic_partitions(Some(topics.collect()));
    let reply = cluster.controller().await?.call(&request).await?;
    check("cannot elect leaders", reply.error_code, None)?;
    let harmless = [ErrorCode::ElectionNotNeeded, ErrorCode::PreferredLeaderNotAvailable];
    let is_moot = |code| is_gone(code) || harmless.iter().any(|known| known.code() == code);
    let mut elected = 0;
    for topic in &reply.replica_election_results {
        for result in topic.partition_result.iter().filter(|result| !is_moot(result.error_code)) {
            let subject =
                format!("cannot elect a leader of {}-{}", &**topic.topic, result.partition_id);
            check(subject, result.error_code, result.error_message.as_ref())?;
            elected += 1;
        }
    }
    Ok(elected)
}

fn wire_name(name: &Name) -> TopicName {
    TopicName(located(&name.topic).1.to_owned().into())
}

pub(super) fn render(report: &Report) -> String {
    let Report { dry_run, moves, under_way, elected } = report;
    let is_new = |one: &Move| one.to.iter().filter(|id| !one.from.contains(id)).count();
    let (partitions, copies) = (moves.len(), moves.iter().map(is_new).sum::<usize>());
    let counts = [partitions, copies, *under_way, *elected].map(|count| count.to_string());
    let summary = table(["PARTITIONS", "NEW-REPLICAS", "ALREADY-MOVING", "ELECTED"], [counts]);
    let rows = moves.iter().map(|one| [one.name.to_string(), joined(&one.from), joined(&one.to)]);
    match (dry_run, partitions + under_way + elected) {
        (_, 0) => "Nothing has to move.".to_owned(),
        (false, _) => summary,
        (true, _) => {
            let plan = table(["PARTITION", "FROM", "TO"], rows);
            format!("{plan}\n\n{summary}\n\nThis was a dry run: nothing was moved.")
        }
    }
}
