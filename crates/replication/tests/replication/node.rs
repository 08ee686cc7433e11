//! A broker with one partition. It takes the steps that the engine takes, in the engine's order.

use std::time::{Duration, Instant};

use klamm_metadata::{DirectoryId, Image};
use klamm_protocol::{LeaderEpoch, NodeId, PartitionId};
use klamm_replication::{Mismatch, Position, Progress, Repair, Role, compare, repair};

use crate::log::{Log, Record, offset, raw};

const MAX_LAG: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub(crate) struct Fetch {
    pub from: NodeId,
    pub number: u64,
    pub broker_epoch: i64,
    pub leader_epoch: LeaderEpoch,
    pub start: usize,
    pub position: Position,
}

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    Refused,
    Mismatch(Mismatch),
    Records { records: Vec<Record>, start: usize, committed: usize },
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    pub id: NodeId,
    pub directory: DirectoryId,
    pub log: Log,
    /// The broker epoch at whose end it stopped cleanly.
    pub stopped_in: Option<i64>,
    pub process: Option<Process>,
}

#[derive(Debug, Default)]
pub(crate) struct Process {
    pub number: u64,
    /// The version of its image.
    pub applied: usize,
    /// Once it has seen its registration.
    pub broker_epoch: Option<i64>,
    pub role: Role,
    pub is_stopping: bool,
    /// Only the answer to this one is taken, as on a connection.
    pub awaited: Option<(Fetch, Instant)>,
}

impl Node {
    pub(crate) fn adopt(&mut self, image: &Image, id: PartitionId) {
        if let Some(Process { role, broker_epoch: Some(epoch), .. }) = &mut self.process {
            role.adopt(image, id, self.id, *epoch);
        }
    }

    pub(crate) fn role(&mut self) -> Option<&mut Role> {
        self.process.as_mut().filter(|it| it.broker_epoch.is_some()).map(|it| &mut it.role)
    }

    fn pass_on_limit(&mut self) {
        let end = offset(self.log.end());
        let Some(role) = self.role() else { return };
        if let Role::Leader(leadership) = role {
            leadership.begin(end);
        }
        self.log.limit = raw(role.commit_limit());
        self.log.commit();
    }

    /// With `syncs_meanwhile`, a round ends between the two halves of the step.
    pub(crate) fn review(&mut self, now: Instant, syncs_meanwhile: bool) {
        self.pass_on_limit();
        let span = self.log.span();
        match self.role() {
            Some(Role::Leader(leadership)) => leadership.review(span, now, MAX_LAG),
            Some(Role::None) => return self.log.repair(Repair::RestartAt(offset(0))),
            _ => return,
        }
        if syncs_meanwhile {
            self.sync();
        }
        self.pass_on_limit();
        let committed = self.log.span().committed;
        if let Some(Role::Leader(leadership)) = self.role() {
            leadership.propose(committed, now, MAX_LAG);
        }
    }

    pub(crate) fn sync(&mut self) {
        self.log.durable = self.log.end();
        self.log.commit();
    }

    pub(crate) fn produce(&mut self, value: u64) {
        self.pass_on_limit();
        if let Some(Role::Leader(leadership)) = self.role() {
            let epoch = leadership.epoch();
            self.log.records.push(Record { epoch, value });
        }
    }

    pub(crate) fn fetch(&mut self, number: u64, now: Instant) -> Option<Fetch> {
        let process = self.process.as_mut().filter(|_| self.log.durable == self.log.end())?;
        let Role::Follower(following) = &process.role else { return None };
        if process
            .awaited
            .as_ref()
            .is_some_and(|(_, sent)| now - *sent < Duration::from_millis(500))
        {
            return None;
        }
        let fetch = Fetch {
            from: self.id,
            number,
            broker_epoch: process.broker_epoch?,
            leader_epoch: following.epoch,
            start: self.log.start,
            position: self.log.position(),
        };
        Some(process.awaited.insert((fetch, now)).0.clone())
    }

    pub(crate) fn answer(
        &mut self,
        fetch: &Fetch,
        now: Instant,
        rng: &mut fastrand::Rng,
    ) -> Answer {
        self.pass_on_limit();
        let (log, span) = (&self.log, self.log.span());
        let Ok(mismatch) =
            compare(fetch.position, offset(log.start), |epoch| log.end_of_epoch(epoch));
        let leadership = self.role().and_then(|role| role.leading(fetch.leader_epoch));
        let Some(leadership) = leadership.filter(|it| it.has_follower(fetch.from)) else {
            return Answer::Refused;
        };
        if let Some(mismatch) = mismatch {
            return Answer::Mismatch(mismatch);
        }
        let (broker_epoch, start, end) =
            (fetch.broker_epoch, offset(fetch.start), fetch.position.end);
        leadership.fetched(fetch.from, Progress { broker_epoch, start, end }, span);
        self.review(now, rng.bool());
        let Log { start, committed, .. } = self.log;
        let records =
            (raw(end)..).map_while(|at| self.log.get(at)).take(rng.usize(1..30)).collect();
        Answer::Records { records, start, committed }
    }

    /// True if the log was cut.
    pub(crate) fn take_in(&mut self, number: u64, answer: Answer) -> bool {
        let awaited =
            self.process.as_mut().and_then(|it| it.awaited.take_if(|(it, _)| it.number == number));
        let Some((asked, _)) = awaited else { return false };
        self.pass_on_limit();
        let (log, role) = (&mut self.log, &mut self.process.as_mut().unwrap().role);
        let following = role.following(asked.leader_epoch);
        let Some(following) = following.filter(|_| raw(asked.position.end) == log.end()) else {
            return false;
        };
        match answer {
            Answer::Refused => {}
            Answer::Mismatch(mismatch) => {
                let Ok(repair) = repair(mismatch, asked.position, |epoch| log.end_of_epoch(epoch));
                log.repair(repair);
                return true;
            }
            Answer::Records { records, start, committed } => {
                log.records.extend(records);
                following.confirm(offset(committed), offset(log.end()));
                self.pass_on_limit();
                self.log.start = self.log.start.max(start.min(self.log.committed));
            }
        }
        false
    }
}
