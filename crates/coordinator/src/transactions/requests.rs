//! What a producer asks: to take over its id, to add partitions, and to end its transaction.
//!
//! `spare` is an unused producer id, which is taken if one is needed.

use klamm_protocol::ProducerId;
use klamm_protocol::batch::Verdict;

use super::TransactionError::{self, *};
use super::{
    Identity, LAST_EPOCH, Participants, Stage, Transaction, TransactionStep, Transactions,
};

/// A transaction may grow to this size even when memory is short, so that producers go on.
const MODEST_BYTES: usize = 8192;

impl Transactions {
    /// Fences the id's earlier producer. One that `claims` to be it only has its epoch raised
    /// (KIP-360).
    pub fn init(
        &mut self,
        step: &mut TransactionStep,
        id: &str,
        timeout_ms: i32,
        claims: Option<Identity>,
        spare: &mut Option<ProducerId>,
    ) -> Result<Identity, TransactionError> {
        if !(1..=self.settings.max_timeout_ms).contains(&timeout_ms) {
            return Err(InvalidTimeout);
        }
        let mut fresh = || spare.take().map(|producer| Identity { producer, epoch: 0 });
        let (identity, former) = match self.get(id) {
            None if !step.has_room => return Err(Full),
            None => (fresh().ok_or(NeedsProducerId)?, None),
            Some(known) => {
                let is_retry = claims.is_some() && claims == known.former;
                let is_current = claims.is_none_or(|claimed| claimed == known.next_identity());
                match known.stage {
                    _ if !is_current && !is_retry => return Err(Fenced),
                    Stage::Prepare(_) => return Err(Ending),
                    Stage::Ongoing if is_retry => return Err(Fenced),
                    Stage::Ongoing => {
                        self.fence(step, id, claims.is_some());
                        return Err(Ending);
                    }
                    Stage::Empty | Stage::Complete(_) => {}
                }
                let epoch = known.identity.epoch.saturating_add((!is_retry).into());
                let next = (epoch <= LAST_EPOCH).then_some(Identity { epoch, ..known.identity });
                (next.or_else(fresh).ok_or(NeedsProducerId)?, claims)
            }
        };
        let empty = Transaction {
            identity,
            former,
            successor: None,
            stage: Stage::Empty,
            timeout_ms,
            participants: Participants::new(),
            started_ms: None,
            updated_ms: 0,
        };
        self.write(step, id, empty);
        Ok(identity)
    }

    /// The first partition begins a transaction.
    pub fn add(
        &mut self,
        step: &mut TransactionStep,
        id: &str,
        caller: Identity,
        participants: &Participants,
    ) -> Result<(), TransactionError> {
        let known = self.ready(id, caller)?;
        let is_open = known.stage == Stage::Ongoing;
        let mut all = participants.iter().flat_map(|(t, all)| all.iter().map(move |p| (t, *p)));
        if is_open && all.all(|(topic, index)| known.includes(topic, index)) {
            return Ok(());
        }
        let started_ms = known.started_ms.filter(|_| is_open).or(Some(step.now.unix_ms));
        let mut open = Transaction { stage: Stage::Ongoing, started_ms, ..known.clone() };
        for (topic, partitions) in participants {
            open.participants.entry(topic.clone()).or_default().extend(partitions);
        }
        if !step.has_reserve || !step.has_room && open.size_bytes("") > MODEST_BYTES {
            return Err(Full);
        }
        self.write(step, id, open);
        Ok(())
    }

    /// Whether the caller may write to a partition.
    pub fn verify(
        &self,
        id: &str,
        caller: Identity,
        topic: &str,
        partition: i32,
    ) -> Result<(), TransactionError> {
        if self.ready(id, caller)?.includes(topic, partition) { Ok(()) } else { Err(NotAdded) }
    }

    /// Ends a transaction in the classic way, in which the epoch stays.
    pub fn end(
        &mut self,
        step: &mut TransactionStep,
        id: &str,
        caller: Identity,
        verdict: Verdict,
    ) -> Result<Identity, TransactionError> {
        let known = self.owned(id, caller)?;
        match known.stage {
            Stage::Ongoing => {
                let prepared = Transaction { stage: Stage::Prepare(verdict), ..known.clone() };
                self.write(step, id, prepared);
            }
            Stage::Prepare(decided) | Stage::Complete(decided) if decided == verdict => {}
            _ => return Err(WrongStage),
        }
        Ok(caller)
    }

    /// Ends a transaction and its epoch (KIP-890), so that neither a late batch nor a late copy of
    /// this request can touch the next one. Returns what the producer goes on with.
    pub fn end_with_epoch(
        &mut self,
        step: &mut TransactionStep,
        id: &str,
        caller: Identity,
        verdict: Verdict,
        spare: &mut Option<ProducerId>,
    ) -> Result<Identity, TransactionError> {
        let known = self.get(id).ok_or(WrongProducer)?;
        if known.former == Some(caller) {
            return match known.stage {
                _ if known.next_identity().epoch > LAST_EPOCH => Err(Fenced),
                Stage::Prepare(decided) | Stage::Complete(decided) if decided == verdict => {
                    Ok(known.next_identity())
                }
                Stage::Prepare(_) | Stage::Complete(_) => Err(WrongStage),
                Stage::Empty | Stage::Ongoing => Err(Fenced),
            };
        }
        let known = self.ready(id, caller)?;
        // A producer may abort without knowing whether any of its batches arrived.
        let is_open = known.stage == Stage::Ongoing;
        if !is_open && verdict == Verdict::Commit {
            return Err(WrongStage);
        }
        let is_last = caller.epoch == LAST_EPOCH;
        let prepared = Transaction {
            identity: Identity { epoch: caller.epoch + 1, ..caller },
            former: Some(caller),
            successor: is_last.then(|| spare.take().ok_or(NeedsProducerId)).transpose()?,
            stage: Stage::Prepare(verdict),
            started_ms: known.started_ms.filter(|_| is_open).or(Some(step.now.unix_ms)),
            ..known.clone()
        };
        let next = prepared.next_identity();
        self.write(step, id, prepared);
        Ok(next)
    }

    fn owned(&self, id: &str, caller: Identity) -> Result<&Transaction, TransactionError> {
        let known = self.get(id).ok_or(WrongProducer)?;
        let current = known.next_identity();
        if caller == current && caller.epoch <= LAST_EPOCH {
            Ok(known)
        } else if [current, known.identity].iter().any(|own| own.producer == caller.producer) {
            Err(Fenced)
        } else {
            Err(WrongProducer)
        }
    }

    fn ready(&self, id: &str, caller: Identity) -> Result<&Transaction, TransactionError> {
        let known = self.owned(id, caller)?;
        if matches!(known.stage, Stage::Prepare(_)) { Err(Ending) } else { Ok(known) }
    }
}

impl Transaction {
    fn includes(&self, topic: &str, partition: i32) -> bool {
        self.participants.get(topic).is_some_and(|all| all.contains(&partition))
    }
}
