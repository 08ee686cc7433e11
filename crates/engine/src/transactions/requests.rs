//! What producers and administrators can ask of the transaction coordinator.

use std::sync::Arc;

use klamm_coordinator::transactions::{
    Identity, Participants, Transaction, TransactionError, TransactionStep, Transactions,
};
use klamm_coordinator::{Caller, Committer, GroupError, Text};
use klamm_metadata::{Namespace, OFFSETS_TOPIC};
use klamm_protocol::batch::Verdict;
use klamm_storage::Admission;

use crate::groups::Groups;
use crate::{Engine, OffsetToCommit, Partition, PartitionError};

/// Whose transaction a write is part of.
#[derive(Clone, Copy)]
pub struct Transactor<'a> {
    pub namespace: &'a Namespace,
    pub id: &'a str,
    /// It follows KIP-890: a write adds its partition, and each transaction has an epoch of its own.
    pub is_implicit: bool,
}

impl Transactor<'_> {
    fn add_if_implicit(
        self,
        all: &mut Transactions,
        step: &mut TransactionStep,
        caller: Identity,
        participants: &Participants,
    ) -> Result<(), TransactionError> {
        if self.is_implicit { all.add(step, self.id, caller, participants) } else { Ok(()) }
    }
}

impl Engine {
    /// Aborts what the id's last producer left open, and fences it.
    pub async fn init_transactions(
        self: &Arc<Self>,
        namespace: &Namespace,
        id: &str,
        timeout_ms: i32,
        claims: Option<Identity>,
    ) -> Result<Identity, TransactionError> {
        self.with_transaction(namespace, id, |all, step, spare| {
            all.init(step, id, timeout_ms, claims, spare)
        })
        .await
    }

    pub async fn add_to_transaction(
        self: &Arc<Self>,
        namespace: &Namespace,
        id: &str,
        caller: Identity,
        participants: &Participants,
    ) -> Result<(), TransactionError> {
        self.with_transaction(namespace, id, |all, step, _| all.add(step, id, caller, participants))
            .await
    }

    pub async fn add_group_to_transaction(
        self: &Arc<Self>,
        namespace: &Namespace,
        id: &str,
        caller: Identity,
        group: &str,
    ) -> Result<(), TransactionError> {
        let (partition, _) = self.place::<Groups>(namespace, group).await?;
        self.add_to_transaction(namespace, id, caller, &offsets_partition(partition.index)).await
    }

    /// Whether each partition is in the caller's open transaction.
    pub async fn verify_transaction(
        self: &Arc<Self>,
        namespace: &Namespace,
        id: &str,
        caller: Identity,
        partitions: &[(&str, i32)],
    ) -> Vec<Result<(), TransactionError>> {
        let verify = |all: &mut Transactions, _: &mut _, _: &mut _| {
            Ok(partitions
                .iter()
                .map(|&(topic, index)| all.verify(id, caller, topic, index))
                .collect())
        };
        let results = self.with_transaction(namespace, id, verify).await;
        results.unwrap_or_else(|error| vec![Err(error); partitions.len()])
    }

    /// Returns once the decision is committed, with what the producer goes on as. The markers follow.
    pub async fn end_transaction(
        self: &Arc<Self>,
        Transactor { namespace, id, is_implicit }: Transactor<'_>,
        caller: Identity,
        verdict: Verdict,
    ) -> Result<Identity, TransactionError> {
        let end = |all: &mut Transactions, step: &mut _, spare: &mut _| match is_implicit {
            true => all.end_with_epoch(step, id, caller, verdict, spare),
            false => all.end(step, id, caller, verdict),
        };
        self.with_transaction(namespace, id, end).await
    }

    /// Holds offsets until the transaction ends. Returns a result for each.
    pub async fn commit_offsets_in_transaction(
        self: &Arc<Self>,
        transactor: Transactor<'_>,
        producer: Identity,
        group: &str,
        caller: Caller<'_>,
        offsets: Vec<OffsetToCommit>,
    ) -> Result<Vec<Result<(), GroupError>>, TransactionError> {
        let Transactor { namespace, id, .. } = transactor;
        let index = self.place::<Groups>(namespace, group).await?.0.index;
        let confirm = |all: &mut Transactions, step: &mut _, _: &mut _| {
            transactor.add_if_implicit(all, step, producer, &offsets_partition(index))?;
            all.verify(id, producer, OFFSETS_TOPIC, index)?;
            Ok(self.marker_watches.watch(producer.producer))
        };
        let watch = self.with_transaction(namespace, id, confirm).await?;
        let transaction = Some((producer.producer, producer.epoch));
        let committer = Committer { caller, transaction, knows_epochs: true };
        let results = self.commit_watched(namespace, group, committer, offsets, &watch).await;
        results.ok_or(TransactionError::NotAdded)
    }

    /// Asks whether a producer may open its transaction in these partitions.
    pub(crate) async fn admit_to_transaction(
        self: &Arc<Self>,
        transactor: Transactor<'_>,
        caller: Identity,
        partitions: &[&Partition],
    ) -> Vec<Result<Admission, PartitionError>> {
        let Transactor { namespace, id, is_implicit } = transactor;
        let admit = |partition: &Partition| {
            Ok(Admission::Verified { at: partition.bounds()?.end, starts_at_zero: is_implicit })
        };
        if !is_implicit && !self.live_settings().verifies_transactions {
            return partitions.iter().map(|partition| admit(partition)).collect();
        }
        let mut participants = Participants::new();
        for partition in partitions {
            participants.entry(partition.topic_name.clone()).or_default().insert(partition.index());
        }
        // The logs' ends are noted while the coordinator has the transaction open, so that any
        // marker of it lies behind them.
        let confirm = |all: &mut Transactions, step: &mut _, _: &mut _| {
            transactor.add_if_implicit(all, step, caller, &participants)?;
            let each = |partition: &&Partition| {
                all.verify(id, caller, &partition.topic_name, partition.index())?;
                admit(partition)
            };
            Ok(partitions.iter().map(each).collect())
        };
        let results = self.with_transaction(namespace, id, confirm).await;
        results.unwrap_or_else(|error| vec![Err(error.into()); partitions.len()])
    }

    pub async fn describe_transaction(
        self: &Arc<Self>,
        namespace: &Namespace,
        id: &str,
    ) -> Result<Transaction, TransactionError> {
        let describe = |all: &mut Transactions, _: &mut _, _: &mut _| {
            all.get(id).cloned().ok_or(TransactionError::NotFound)
        };
        self.with_transaction(namespace, id, describe).await
    }

    /// What `pick` makes of each of the namespace's transactional ids that this node coordinates.
    pub async fn list_transactions<T>(
        self: &Arc<Self>,
        namespace: &Namespace,
        pick: impl Fn(&Text, &Transaction) -> Option<T>,
    ) -> Result<Vec<T>, TransactionError> {
        let list = |all: &Transactions| all.list().filter_map(|(id, it)| pick(id, it)).collect();
        Ok(self.gather(namespace, list).await?)
    }
}

fn offsets_partition(index: i32) -> Participants {
    [(OFFSETS_TOPIC.into(), [index].into())].into()
}
