use std::collections::HashMap;
use std::time::{Duration, Instant};

use klamm_coordinator::transactions::TransactionError::*;
use klamm_coordinator::transactions::*;
use klamm_coordinator::{Now, Step};
use klamm_metadata::NodeSettings;
use klamm_protocol::ProducerId;
use klamm_protocol::batch::Verdict::{self, Abort, Commit};

use crate::world::{days, secs};

const ID: &str = "payments";

struct Ledger {
    all: Transactions,
    /// The last record, as it would be after compaction.
    logged: Option<TransactionRecord>,
    now: Now,
    next_id: ProducerId,
    has_room: bool,
}

impl Ledger {
    fn new() -> Self {
        let now = Now { instant: Instant::now(), unix_ms: 1_700_000_000_000 };
        let settings = NodeSettings::default().transactions;
        let all = Transactions::restore(&mut Step::new(now, true), settings, HashMap::new());
        Self { all, logged: None, now, next_id: ProducerId::ZERO, has_room: true }
    }

    fn step<T>(
        &mut self,
        work: impl FnOnce(&mut Transactions, &mut TransactionStep, &mut Option<ProducerId>) -> T,
    ) -> T {
        let (mut step, mut spare) = (Step::new(self.now, self.has_room), Some(self.next_id));
        let result = work(&mut self.all, &mut step, &mut spare);
        self.next_id = spare.unwrap_or(self.next_id + 1);
        self.logged = step.records.pop().or(self.logged.take());
        result
    }

    fn crash_and_recover(&mut self) {
        let it = self.logged.take().unwrap().encode();
        let record = TransactionRecord::decode(&it.key, it.value.as_deref(), it.header()).unwrap();
        assert_eq!(record.value.as_ref(), self.all.get(ID));
        let logged = record.value.map(|value| (record.id, value)).into_iter().collect();
        let settings = NodeSettings::default().transactions;
        self.step(|all, step, _| *all = Transactions::restore(step, settings, logged));
    }

    fn advance(&mut self, time: Duration, may_resume: bool) {
        let unix_ms = self.now.unix_ms + time.as_millis() as i64;
        self.now = Now { instant: self.now.instant + time, unix_ms };
        self.step(|all, step, _| all.tick(step, may_resume));
    }

    fn init(&mut self, claims: Option<Identity>) -> Result<Identity, TransactionError> {
        self.step(|all, step, spare| all.init(step, ID, 60_000, claims, spare))
    }

    fn add(&mut self, caller: Identity) -> Result<(), TransactionError> {
        self.step(|all, step, _| all.add(step, ID, caller, &[("orders".into(), [0].into())].into()))
    }

    fn end(&mut self, caller: Identity, verdict: Verdict) -> Result<Identity, TransactionError> {
        self.step(|all, step, spare| all.end_with_epoch(step, ID, caller, verdict, spare))
    }

    fn complete(&mut self) {
        self.step(|all, step, _| all.complete(step, ID));
    }

    fn stage(&self) -> Option<Stage> {
        self.all.get(ID).map(|transaction| transaction.stage)
    }

    fn open() -> (Self, Identity) {
        let mut ledger = Self::new();
        let producer = ledger.init(None).unwrap();
        ledger.add(producer).unwrap();
        (ledger, producer)
    }
}

#[test]
fn a_late_end_never_ends_the_next_transaction() {
    let (mut ledger, first) = Ledger::open();
    let second = ledger.end(first, Commit).unwrap();
    assert_eq!((ledger.add(second), ledger.end(first, Commit)), (Err(Ending), Ok(second)));
    ledger.complete();
    ledger.crash_and_recover();
    assert_eq!(
        (ledger.end(first, Commit), ledger.end(first, Abort)),
        (Ok(second), Err(WrongStage))
    );

    ledger.add(second).unwrap();
    assert_eq!((ledger.end(first, Commit), ledger.add(first)), (Err(Fenced), Err(Fenced)));
    assert_eq!(ledger.stage(), Some(Stage::Ongoing));
}

#[test]
fn a_decision_is_logged_again_after_a_crash_so_that_its_markers_are_written() {
    let (mut ledger, producer) = Ledger::open();
    ledger.end(producer, Commit).unwrap();
    ledger.crash_and_recover();
    ledger.advance(days(30), true);

    let again = ledger.logged.unwrap().value.unwrap();
    assert_eq!((again.stage, again.participants.len()), (Stage::Prepare(Commit), 1));
}

#[test]
fn a_new_producer_aborts_what_the_old_one_left_and_a_zombie_cannot_hit_back() {
    let (mut ledger, zombie) = Ledger::open();
    assert_eq!((ledger.init(None), ledger.stage()), (Err(Ending), Some(Stage::Prepare(Abort))));
    ledger.complete();
    assert_eq!(ledger.end(zombie, Abort), Err(Fenced));
    let heir = ledger.init(None).unwrap();
    ledger.add(heir).unwrap();

    assert_eq!(ledger.init(Some(zombie)), Err(Fenced));
    assert_eq!(ledger.stage(), Some(Stage::Ongoing));
}

#[test]
fn a_timeout_counts_from_the_start_and_across_a_crash() {
    for may_resume in [false, true] {
        let (mut ledger, producer) = Ledger::open();
        ledger.advance(secs(59), may_resume);
        ledger.crash_and_recover();
        assert_eq!(ledger.stage(), Some(Stage::Ongoing));

        ledger.advance(secs(1), may_resume);
        ledger.complete();
        assert_eq!(ledger.stage(), Some(Stage::Complete(Abort)));
        assert!(ledger.end(producer, Commit).is_err());
        assert_eq!(ledger.init(Some(producer)).is_ok(), may_resume);
    }
}

#[test]
fn a_producer_outlives_its_epochs() {
    let (mut ledger, first) = Ledger::open();
    let (mut last, mut current) = (first, first);
    while current.producer == first.producer {
        ledger.add(current).unwrap();
        (last, current) = (current, ledger.end(current, Commit).unwrap());
        if current.producer == first.producer {
            ledger.complete();
        }
    }
    ledger.crash_and_recover();
    let markers = ledger.all.get(ID).unwrap().identity;
    assert_eq!((markers, current.epoch), (Identity { epoch: i16::MAX, ..first }, 0));

    ledger.complete();
    assert_eq!((ledger.end(last, Commit), ledger.add(current)), (Ok(current), Ok(())));
}

#[test]
fn an_id_whose_last_epoch_timed_out_gets_a_new_producer_id() {
    let mut ledger = Ledger::new();
    let last = (0..i16::MAX).map(|_| ledger.init(None).unwrap()).last().unwrap();
    ledger.add(last).unwrap();
    ledger.advance(secs(60), true);
    ledger.complete();

    assert_eq!(ledger.end(last, Abort), Err(Fenced));
    assert_eq!(ledger.init(Some(last)), Ok(Identity { producer: last.producer + 1, epoch: 0 }));
}

#[test]
fn an_unused_id_expires_and_makes_room() {
    let mut ledger = Ledger::new();
    ledger.init(None).unwrap();
    ledger.has_room = false;
    let producer = ledger.init(None).unwrap();
    ledger.advance(days(7), true);

    assert_eq!((ledger.stage(), ledger.all.size_bytes()), (None, 0));
    assert_eq!((ledger.add(producer), ledger.init(None)), (Err(WrongProducer), Err(Full)));
}
