//! The one task that runs the controller. Each command is decided against an image that holds all
//! earlier ones, and commands that wait together share a log entry and its sync.

use std::io;

use klamm_metadata::{Command, Image, Outcome, decide};
use openraft::Raft;
use tokio::sync::{mpsc, oneshot};

use crate::log_file::SLACK_BYTES;
use crate::log_store::LogStore;
use crate::snapshot::Snapshot;
use crate::state_machine::StateMachine;
use crate::stored::{Records, Types};
use crate::{SubmitError, blocking, format};

pub(crate) const QUEUE_LENGTH: usize = 256;
/// Keeps a log entry to a size that is quick to write.
const MAX_ENTRY_COMMANDS: usize = 1000;
/// More than an entry's id and framing take.
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// The log may grow to this or to the size of the snapshot, so snapshots cost no more than it does.
const MIN_LOG_BYTES: usize = 256 << 10;

pub(crate) type Results = Vec<Result<Outcome, SubmitError>>;

pub(crate) enum Request {
    Submit(Vec<Command>, oneshot::Sender<Results>),
    Stop,
}

pub(crate) struct Proposer {
    pub(crate) raft: Raft<Types, StateMachine>,
    pub(crate) log: LogStore,
    pub(crate) machine: StateMachine,
    pub(crate) snapshot_bytes: usize,
    /// The log's growth since the last attempt at a snapshot.
    pub(crate) log_bytes: usize,
}

impl Proposer {
    pub(crate) async fn run(mut self, mut queue: mpsc::Receiver<Request>) {
        let mut requests = Vec::new();
        while queue.recv_many(&mut requests, QUEUE_LENGTH).await > 0 {
            let (mut commands, mut waiters) = (Vec::new(), Vec::new());
            for request in requests.drain(..) {
                match request {
                    Request::Submit(more, reply) => {
                        waiters.push((more.len(), reply));
                        commands.extend(more);
                    }
                    Request::Stop => queue.close(),
                }
            }
            let mut results = Vec::new();
            for commands in commands.chunks(MAX_ENTRY_COMMANDS) {
                results.extend(self.carry_out(commands).await);
            }
            let mut results = results.into_iter();
            for (count, reply) in waiters {
                // The submitter may have gone away.
                let _ = reply.send(results.by_ref().take(count).collect());
            }
            self.snapshot_if_due().await;
        }
        if let Err(error) = self.raft.shutdown().await {
            tracing::warn!(%error, "the metadata quorum did not stop cleanly");
        }
    }

    async fn carry_out(&mut self, commands: &[Command]) -> Results {
        if let Ok(results) = self.commit(commands.to_vec(), SLACK_BYTES).await {
            return results;
        }
        // The disk is full. Each command now gets the part of the slack that it deserves.
        let mut results = Vec::new();
        for command in commands {
            match self.commit(vec![command.clone()], slack_to_keep(command)).await {
                Ok(result) => results.extend(result),
                Err(error) => results.push(Err(SubmitError::Storage(error.to_string()))),
            }
        }
        results
    }

    /// Fails, having changed nothing, if the log has no room.
    async fn commit(&mut self, commands: Vec<Command>, keep_bytes: usize) -> io::Result<Results> {
        let image = self.machine.image();
        let decide_and_reserve = move |file: &mut crate::log_file::LogFile| {
            let (records, results) = decide_all(Image::clone(&image), commands);
            let bytes = format::frame(&records).len() + ENTRY_OVERHEAD_BYTES;
            if !records.0.is_empty() {
                file.reserve(bytes, keep_bytes)?;
            }
            io::Result::Ok((records, results, bytes))
        };
        let (records, results, bytes) = self.log.with_file(decide_and_reserve).await?;
        if records.0.is_empty() {
            return Ok(results);
        }
        self.log_bytes += bytes;
        Ok(match self.raft.client_write(records).await {
            Ok(_) => results,
            Err(error) => {
                tracing::error!(%error, "the metadata log takes no more changes until a restart");
                vec![Err(SubmitError::Storage(error.to_string())); results.len()]
            }
        })
    }

    async fn snapshot_if_due(&mut self) {
        if self.log_bytes < self.snapshot_bytes.max(MIN_LOG_BYTES) {
            return;
        }
        self.log_bytes = 0;
        let (applied, folder) = (self.machine.applied(), self.machine.folder.clone());
        let write = move || {
            let snapshot = Snapshot::of(&applied);
            snapshot.write(&folder).map(|()| snapshot.size_bytes())
        };
        match blocking(write).await {
            Ok(size) => {
                self.snapshot_bytes = size;
                // Raft now purges the log. If it has stopped, the next command reports that.
                let _ = self.raft.trigger().snapshot().await;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot write a metadata snapshot; will try later")
            }
        }
    }
}

pub(crate) fn decide_all(mut image: Image, commands: Vec<Command>) -> (Records, Results) {
    let mut records = Vec::new();
    let decide_one = |command| {
        let decision = decide(&image, command)?;
        image.apply(image.version(), &decision.records);
        records.extend(decision.records);
        Ok(decision.outcome)
    };
    let results = commands.into_iter().map(decide_one).collect();
    (Records(records.into()), results)
}

/// On a full disk a node must be able to start, then to delete topics, then to serve its first
/// group, then to shorten retention.
fn slack_to_keep(command: &Command) -> usize {
    match command {
        Command::NameCluster(_) | Command::RegisterBroker { .. } => SLACK_BYTES / 128,
        Command::DeleteTopic(_) => SLACK_BYTES / 8,
        Command::CreateTopic(new) if new.name.is_internal() => SLACK_BYTES / 2,
        Command::AlterConfigs { .. } => SLACK_BYTES / 4 * 3,
        Command::CreateTopic(_)
        | Command::AddPartitions { .. }
        | Command::AllocateProducerIds
        | Command::ChangeFeatures(_) => SLACK_BYTES,
    }
}
