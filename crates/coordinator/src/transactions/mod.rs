//! The transactional ids of one partition of `__transaction_state`.
//!
//! A transaction is decided once its `Prepare` record is committed. The shell then writes its
//! markers and calls [`Transactions::complete`]; until then the id can do nothing else.

mod codec;
mod requests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use klamm_metadata::settings::TransactionSettings;
use klamm_protocol::ProducerId;
use klamm_protocol::batch::Verdict;

use crate::deadlines::Deadlines;
use crate::{Step, Text};

/// About what an id, a topic and a partition take in memory, beside their text.
const ID_BYTES: usize = 512;
const TOPIC_BYTES: usize = 128;
const PARTITION_BYTES: usize = 8;
/// No producer is given a later epoch, so that there is always one more to fence it with.
const LAST_EPOCH: i16 = i16::MAX - 1;

pub type TransactionStep = Step<TransactionRecord>;
/// Partitions by the name of their topic.
pub type Participants = BTreeMap<Text, BTreeSet<i32>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Identity {
    pub producer: ProducerId,
    pub epoch: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Empty,
    Ongoing,
    Prepare(Verdict),
    Complete(Verdict),
}

impl Stage {
    /// In the order of their numbers in the log.
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepare(Verdict::Commit),
        Self::Prepare(Verdict::Abort),
        Self::Complete(Verdict::Commit),
        Self::Complete(Verdict::Abort),
    ];

    /// As Kafka spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::Ongoing => "Ongoing",
            Self::Prepare(Verdict::Commit) => "PrepareCommit",
            Self::Prepare(Verdict::Abort) => "PrepareAbort",
            Self::Complete(Verdict::Commit) => "CompleteCommit",
            Self::Complete(Verdict::Abort) => "CompleteAbort",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    /// While it is prepared, what its markers carry.
    pub identity: Identity,
    /// Who it was before the last bump, if that producer may ask again.
    pub former: Option<Identity>,
    /// The id that it takes after these markers, because its epochs are used up.
    pub successor: Option<ProducerId>,
    pub stage: Stage,
    pub timeout_ms: i32,
    pub participants: Participants,
    pub started_ms: Option<i64>,
    pub updated_ms: i64,
}

/// The last record for an id is the truth; `None` deletes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionRecord {
    pub id: Text,
    pub value: Option<Transaction>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum TransactionError {
    #[error("The transactional id is empty.")]
    InvalidId,
    #[error("The timeout is not between 1 and transaction.max.timeout.ms.")]
    InvalidTimeout,
    #[error("The transactional id is unknown, or belongs to another producer id.")]
    WrongProducer,
    #[error("A newer producer has this transactional id, or the transaction has timed out.")]
    Fenced,
    #[error("The last transaction is still being ended.")]
    Ending,
    #[error("The transaction has not begun, or has been ended the other way.")]
    WrongStage,
    #[error("The partition was not added to the transaction.")]
    NotAdded,
    #[error("Transactions have reached klamm.transactions.max.bytes.")]
    Full,
    #[error("The transactional id does not exist.")]
    NotFound,
    /// The shell asks again with one.
    #[error("No producer id could be allocated.")]
    NeedsProducerId,
    /// Raised by the shell: the log cannot be read or written just now.
    #[error("The transaction's coordinator is not available.")]
    Unavailable,
    /// Raised by the shell.
    #[error("This broker is not the transaction's coordinator.")]
    NotCoordinator,
}

impl TransactionError {
    /// Whether the same request may succeed in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Ending | Self::Unavailable | Self::NotCoordinator)
    }
}

impl Transaction {
    /// What its producer goes on with once the markers are written.
    fn next_identity(&self) -> Identity {
        self.successor.map_or(self.identity, |producer| Identity { producer, epoch: 0 })
    }

    fn size_bytes(&self, id: &str) -> usize {
        let topic = |(name, all): (&Text, &BTreeSet<i32>)| {
            TOPIC_BYTES + name.len() + all.len() * PARTITION_BYTES
        };
        ID_BYTES + id.len() + self.participants.iter().map(topic).sum::<usize>()
    }
}

#[derive(Debug)]
pub struct Transactions {
    settings: TransactionSettings,
    by_id: HashMap<Text, Transaction>,
    /// When an open transaction times out, or an unused id expires.
    deadlines: Deadlines,
    size_bytes: usize,
}

impl Transactions {
    /// Logs each decided transaction again, which has the shell write its markers.
    pub fn restore(
        step: &mut TransactionStep,
        settings: TransactionSettings,
        logged: HashMap<Text, Transaction>,
    ) -> Self {
        let (by_id, deadlines) = (HashMap::new(), Deadlines::default());
        let mut all = Self { settings, by_id, deadlines, size_bytes: 0 };
        for (id, transaction) in logged {
            match transaction.stage {
                Stage::Prepare(_) => all.write(step, &id, transaction),
                _ => all.keep(step, id, transaction),
            }
        }
        all
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.by_id.get(id)
    }

    pub fn list(&self) -> impl Iterator<Item = (&Text, &Transaction)> {
        self.by_id.iter()
    }

    /// About how much memory it holds.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.earliest()
    }

    /// Aborts what has timed out, and forgets unused ids. With `may_resume`, a producer that timed
    /// out can abort and go on, as under KIP-890; otherwise it is fenced for good.
    pub fn tick(&mut self, step: &mut TransactionStep, may_resume: bool) {
        while let Some(id) = self.deadlines.pop_due(step.now.instant) {
            if self.by_id[&id].stage == Stage::Ongoing {
                self.fence(step, &id, may_resume);
            } else if let Some(unused) = self.by_id.remove(&id) {
                self.size_bytes -= unused.size_bytes(&id);
                step.records.push(TransactionRecord { id, value: None });
            }
        }
    }

    /// Every marker of the id's prepared transaction is committed.
    pub fn complete(&mut self, step: &mut TransactionStep, id: &str) {
        if let Some(prepared @ Transaction { stage: Stage::Prepare(verdict), .. }) = self.get(id) {
            let complete = Transaction {
                identity: prepared.next_identity(),
                successor: None,
                stage: Stage::Complete(*verdict),
                participants: Participants::new(),
                ..*prepared
            };
            self.write(step, id, complete);
        }
    }

    /// Aborts an open transaction with the next epoch, so that its producer finds out.
    fn fence(&mut self, step: &mut TransactionStep, id: &str, may_resume: bool) {
        let open = self.by_id[id].clone();
        let identity = Identity { epoch: open.identity.epoch + 1, ..open.identity };
        let (former, stage) = (may_resume.then_some(open.identity), Stage::Prepare(Verdict::Abort));
        self.write(step, id, Transaction { identity, former, stage, ..open });
    }

    fn write(&mut self, step: &mut TransactionStep, id: &str, mut transaction: Transaction) {
        let id = self.by_id.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        transaction.updated_ms = step.now.unix_ms;
        step.records.push(TransactionRecord { id: id.clone(), value: Some(transaction.clone()) });
        self.keep(step, id, transaction);
    }

    fn keep(&mut self, step: &TransactionStep, id: Text, transaction: Transaction) {
        let due = |since_ms: i64, wait_ms: i64| {
            // A clock that was set back makes nothing wait longer than its whole time.
            let left = wait_ms.saturating_sub(step.now.unix_ms.saturating_sub(since_ms));
            step.now.instant + Duration::from_millis(left.min(wait_ms).max(0).unsigned_abs())
        };
        let Transaction { started_ms, updated_ms, timeout_ms, .. } = transaction;
        match transaction.stage {
            Stage::Prepare(_) => _ = self.deadlines.remove(&id),
            Stage::Ongoing => {
                self.deadlines.set(&id, due(started_ms.unwrap_or(updated_ms), timeout_ms.into()));
            }
            _ => self.deadlines.set(&id, due(updated_ms, self.settings.id_expiration_ms)),
        }
        self.size_bytes += transaction.size_bytes(&id);
        let before = self.by_id.insert(id.clone(), transaction);
        self.size_bytes -= before.map_or(0, |before| before.size_bytes(&id));
    }
}
