//! The one task that runs the controller. Each command is decided against an image that holds all
//! earlier ones, and commands that wait together share a log entry and its sync.

use std::io;
use std::sync::Arc;

use klamm_metadata::{Command, Image, LinkChange, LinkEdit, Outcome, TenancyChange, decide};
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use openraft::type_config::alias::CommittedLeaderIdOf;
use tokio::sync::{mpsc, oneshot};

use crate::log_file::SLACK_BYTES;
use crate::node::Node;
use crate::stored::{Records, Types};
use crate::{SubmitError, blocking, format};

pub(crate) const QUEUE_LENGTH: usize = 256;
/// Keeps a log entry to a size that is quick to write.
const MAX_ENTRY_COMMANDS: usize = 1000;
/// More than an entry's id and framing take.
const ENTRY_OVERHEAD_BYTES: usize = 96;

pub(crate) type Results = Vec<Result<Outcome, SubmitError>>;

/// Its reply is `None` if this node does not lead, and nothing was done.
pub(crate) struct Job(Vec<Command>, oneshot::Sender<Option<Results>>);

type Term = CommittedLeaderIdOf<Types>;

enum Failure {
    /// Raft did not take the entry.
    NotWritten,
    /// The entry may yet be committed.
    Undecided,
    NoRoom(io::Error),
}

impl Node {
    pub(crate) async fn propose(&self, commands: Vec<Command>) -> Option<Results> {
        let count = commands.len();
        let (reply, results) = oneshot::channel();
        // If the proposer has stopped, `reply` is dropped.
        drop(self.jobs.send(Job(commands, reply)).await);
        results.await.unwrap_or_else(|_| Some(vec![Err(SubmitError::Stopped); count]))
    }

    pub(crate) async fn run_proposer(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        // The term in which the image is known to hold the whole log.
        let mut settled = None;
        while queue.recv_many(&mut jobs, QUEUE_LENGTH).await > 0 {
            let term = self.raft.as_leader().ok().map(|leader| leader.to_committed_leader_id());
            if let Some(term) = term.filter(|_| settled != term) {
                // Once a new entry is applied, so is every one before it.
                settled = self.write(Records::default(), term).await.ok().map(|()| term);
            }
            let (mut commands, mut waiters) = (Vec::new(), Vec::new());
            // What nobody waits for any more may be long out of date.
            for Job(more, reply) in jobs.drain(..).filter(|job| !job.1.is_closed()) {
                waiters.push((more.len(), reply));
                commands.extend(more);
            }
            let mut results = Vec::new();
            for commands in commands.chunks(MAX_ENTRY_COMMANDS) {
                let Some(term) = settled.filter(|_| settled == term) else { break };
                match self.carry_out(commands, term).await {
                    Ok(some) => results.extend(some),
                    Err(Failure::Undecided) => {
                        results.extend(commands.iter().map(|_| Err(SubmitError::Unavailable)));
                        settled = None;
                    }
                    Err(_) => break,
                }
            }
            let mut results = results.into_iter();
            for (count, reply) in waiters {
                let was_begun = results.len() > 0;
                let own = results.by_ref().chain(std::iter::repeat(Err(SubmitError::Unavailable)));
                // The submitter may have gone away.
                let _ = reply.send(was_begun.then(|| own.take(count).collect()));
            }
        }
    }

    async fn carry_out(&self, commands: &[Command], term: Term) -> Result<Results, Failure> {
        match self.commit(commands.to_vec(), SLACK_BYTES, term).await {
            Err(Failure::NoRoom(_)) => {}
            outcome => return outcome,
        }
        // The disk is full. Each command now gets the part of the slack that it deserves.
        let mut results = Vec::new();
        for command in commands {
            match self.commit(vec![command.clone()], slack_to_keep(command), term).await {
                Ok(result) => results.extend(result),
                Err(Failure::NoRoom(error)) => {
                    results.push(Err(SubmitError::Storage(error.to_string())))
                }
                Err(_) => return Err(Failure::Undecided),
            }
        }
        // Another voter may have space.
        self.hand_over().await;
        Ok(results)
    }

    async fn commit(
        &self,
        commands: Vec<Command>,
        keep_bytes: usize,
        term: Term,
    ) -> Result<Results, Failure> {
        let image = self.machine.image();
        let (shared, has_others) =
            (Arc::clone(&self.log.shared), self.members().voter_ids().count() > 2);
        let decide_and_reserve = move || {
            let (records, results) = decide_all(Image::clone(&image), commands);
            // The other voters can commit without this disk, so a sync that hangs is not waited for.
            let file = if has_others { shared.file.try_lock() } else { Some(shared.file.lock()) };
            if let Some(mut file) = file.filter(|_| !records.0.is_empty()) {
                file.reserve(format::frame(&records).len() + ENTRY_OVERHEAD_BYTES, keep_bytes)?;
            }
            Ok((records, results))
        };
        let (records, results) = blocking(decide_and_reserve).await.map_err(Failure::NoRoom)?;
        if !records.0.is_empty() {
            self.write(records, term).await?;
        }
        Ok(results)
    }

    /// Records that were decided in one term are never written in another, whose image may differ.
    async fn write(&self, records: Records, term: Term) -> Result<(), Failure> {
        let (responder, applied) = ProgressResponder::complete_only();
        let sent = self.raft.write(records).with_leader(term).responder(responder).await;
        sent.or(Err(Failure::NotWritten))?;
        tokio::select! {
            biased;
            result = applied => match result {
                Ok(Ok(_)) => Ok(()),
                Ok(Err(ClientWriteError::ForwardToLeader(refusal)))
                    if refusal.reason == ForwardReason::LeaseExpired => Err(Failure::NotWritten),
                _ => Err(Failure::Undecided),
            },
            () = self.leader_changes_from(Some(self.me)) => Err(Failure::Undecided),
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
/// group, then to shorten retention or take a right away.
fn slack_to_keep(command: &Command) -> usize {
    match command {
        Command::NameCluster(..) | Command::RegisterBroker(_) | Command::SetBrokerState { .. } => {
            SLACK_BYTES / 128
        }
        Command::ChangeInSync(_) | Command::Resign { .. } => SLACK_BYTES / 4,
        Command::DeleteTopic(_) | Command::ChangeTenancy(TenancyChange::DeleteNamespace { .. }) => {
            SLACK_BYTES / 8
        }
        Command::CreateTopic(new) if new.name.is_internal() => SLACK_BYTES / 2,
        Command::AlterConfigs { .. }
        | Command::ChangeAccess(..)
        | Command::SeedUsers(_)
        | Command::ChangeLink(_, LinkChange::To(_, LinkEdit::Pause)) => SLACK_BYTES / 4 * 3,
        Command::CreateTopic(_)
        | Command::AddPartitions { .. }
        | Command::AllocateProducerIds
        | Command::UnregisterBroker(_)
        | Command::Elect { .. }
        | Command::Reassign { .. }
        | Command::ChangeTenancy(_)
        | Command::ChangeLink(..)
        | Command::ChangeSchemas(..)
        | Command::ForBackup(_)
        | Command::Finalize(_)
        | Command::ChangeFeatures(_) => SLACK_BYTES,
    }
}
