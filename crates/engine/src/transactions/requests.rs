//! What producers and administrators can ask of the transaction coordinator.

use std::collections::HashMap;
use std::sync::Arc;

use klamm_coordinator::transactions::{
    Identity, Participants, Transaction, TransactionError, Transactions,
};
use klamm_coordinator::{Caller, Committer, GroupError, Text};
use klamm_metadata::{Namespace, OFFSETS_TOPIC};
use klamm_protocol::batch::Verdict;
use klamm_storage::Admission;

use super::CONFIRMATIONS;
use crate::cluster::peers::{Call, Reply};
use crate::coordinators::{Absent, Turn};
use crate::groups::{Groups, commit};
use crate::{Engine, OffsetToCommit, Partition, PartitionError};

/// Whose transaction a write is part of.
#[derive(Clone, Copy)]
pub struct Transactor<'a> {
    pub namespace: &'a Namespace,
    pub id: &'a str,
    /// It follows KIP-890: a write adds its partition, and each transaction has an epoch of its own.
    pub is_implicit: bool,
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
        let _passing = self.commit_gate.pass().await;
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
        let namespace = transactor.namespace;
        let refuse = |absent: Absent| Ok(vec![Err(absent.into()); offsets.len()]);
        let shard = match self.shard_of::<Groups>(namespace, group).await {
            Ok(shard) => shard,
            Err(absent) => return refuse(absent),
        };
        let transaction = Some((producer.producer, producer.epoch));
        let committer = Committer { caller, transaction, knows_epochs: true };
        for _ in 0..CONFIRMATIONS {
            let since = self.recent_markers.now();
            let confirmed =
                self.confirm(transactor, producer, offsets_partition(shard.id.index)).await;
            confirmed.into_iter().collect::<Result<(), _>>()?;
            let work = |turn: Turn<Groups>| {
                let is_open = self.recent_markers.is_quiet(shard.id, producer.producer, since);
                is_open.then(|| commit(turn, namespace, group, committer, offsets.clone()))
            };
            match async { shard.step_unless_backed_up(self, work)?.committed().await }.await {
                Ok(Some(results)) => return Ok(results),
                Ok(None) => {}
                Err(absent) => return refuse(absent),
            }
        }
        Err(TransactionError::NotAdded)
    }

    /// Asks whether a producer may open its transaction in these partitions.
    pub(crate) async fn admit_to_transaction(
        self: &Arc<Self>,
        transactor: Transactor<'_>,
        caller: Identity,
        partitions: &[&Partition],
    ) -> Vec<Result<Admission, PartitionError>> {
        // The logs' ends are noted first, so that any marker that ends the transaction lies behind them.
        let admit = |partition: &&Partition| {
            Ok(Admission::Verified {
                at: partition.bounds()?.end,
                starts_at_zero: transactor.is_implicit,
            })
        };
        let admissions: Vec<Result<_, PartitionError>> = partitions.iter().map(admit).collect();
        if !transactor.is_implicit && !self.live_settings().verifies_transactions {
            return admissions;
        }
        let mut participants = Participants::new();
        for partition in partitions {
            participants
                .entry(partition.topic_name.clone())
                .or_default()
                .insert(partition.id().index);
        }
        let asked: Vec<_> =
            each_of(&participants).map(|(topic, index)| (Arc::clone(topic), index)).collect();
        let results: HashMap<_, _> =
            asked.into_iter().zip(self.confirm(transactor, caller, participants).await).collect();
        let judge = |(partition, admission): (&&Partition, _)| {
            results[&(partition.topic_name.clone(), partition.id().index)].clone()?;
            admission
        };
        partitions.iter().zip(admissions).map(judge).collect()
    }

    /// Asks the transaction's coordinator whether it is open in each partition.
    async fn confirm(
        self: &Arc<Self>,
        transactor: Transactor<'_>,
        caller: Identity,
        partitions: Participants,
    ) -> Vec<Result<(), TransactionError>> {
        let Transactor { namespace, id, is_implicit } = transactor;
        let count = each_of(&partitions).count();
        let leader = match self.place::<Transactions>(namespace, id).await {
            Ok((_, leader)) if leader != self.settings.node_id => leader,
            _ => return self.confirm_here(transactor, caller, &partitions).await,
        };
        let (namespace, id) = (namespace.clone(), id.to_owned());
        match self
            .call_peer(leader, Call::Confirm { namespace, id, is_implicit, caller, partitions })
            .await
        {
            Some(Reply::Confirmed(results)) if results.len() == count => results,
            _ => vec![Err(TransactionError::Unavailable); count],
        }
    }

    pub(crate) async fn confirm_here(
        self: &Arc<Self>,
        Transactor { namespace, id, is_implicit }: Transactor<'_>,
        caller: Identity,
        partitions: &Participants,
    ) -> Vec<Result<(), TransactionError>> {
        // A successor may have ended the transaction.
        self.quorum.resolve_doubt().await;
        let image = self.image();
        let exists = |(topic, index): (&Text, _)| {
            image.topic(namespace, topic).is_some_and(|it| it.partition(index).is_some())
        };
        let confirm = |all: &mut Transactions, step: &mut _, _: &mut _| {
            // A partition that the coordinator has not heard of would be taken for deleted, and get no marker.
            if !each_of(partitions).all(exists) {
                return Err(TransactionError::Unavailable);
            } else if is_implicit {
                all.add(step, id, caller, partitions)?;
            }
            Ok(each_of(partitions)
                .map(|(topic, index)| all.verify(id, caller, topic, index))
                .collect())
        };
        let results = self.with_transaction(namespace, id, confirm).await;
        results.unwrap_or_else(|error| vec![Err(error); each_of(partitions).count()])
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

fn each_of(participants: &Participants) -> impl Iterator<Item = (&Text, i32)> {
    participants.iter().flat_map(|(topic, all)| all.iter().map(move |&index| (topic, index)))
}
