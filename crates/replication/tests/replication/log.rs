//! A plain model of a partition's log.

use std::convert::Infallible;

use klamm_protocol::{LeaderEpoch, Offset};
use klamm_replication::{Position, Repair, Span};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Record {
    pub epoch: LeaderEpoch,
    pub value: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Log {
    pub start: usize,
    pub records: Vec<Record>,
    /// Where its history begins, which retention does not change.
    pub first: usize,
    pub durable: usize,
    pub committed: usize,
    pub limit: usize,
}

pub(crate) fn offset(raw: usize) -> Offset {
    Offset::new(raw as i64).unwrap()
}

pub(crate) fn raw(offset: Offset) -> usize {
    offset.get() as usize
}

impl Log {
    pub(crate) fn end(&self) -> usize {
        self.first + self.records.len()
    }

    pub(crate) fn get(&self, at: usize) -> Option<Record> {
        self.records.get(at.checked_sub(self.first)?).copied()
    }

    pub(crate) fn span(&self) -> Span {
        Span { committed: offset(self.committed), end: offset(self.end()) }
    }

    pub(crate) fn position(&self) -> Position {
        Position { end: offset(self.end()), last_epoch: self.records.last().map(|it| it.epoch) }
    }

    pub(crate) fn end_of_epoch(
        &self,
        epoch: LeaderEpoch,
    ) -> Result<(Option<LeaderEpoch>, Offset), Infallible> {
        // As in the real log, only the epoch at the start is remembered of what lies before it.
        let known = (self.start - self.first).min(self.records.len().saturating_sub(1));
        let count = self.records.partition_point(|record| record.epoch <= epoch);
        let newest = (count > known).then(|| self.records[count - 1].epoch);
        Ok((newest, offset((self.first + count).max(self.start))))
    }

    pub(crate) fn commit(&mut self) {
        self.committed = self.committed.max(self.durable.min(self.limit)).max(self.start);
    }

    pub(crate) fn repair(&mut self, repair: Repair) {
        match repair {
            Repair::CutFrom(at) if raw(at) > self.start => self.cut(raw(at)),
            Repair::CutFrom(at) | Repair::RestartAt(at) => {
                let at = raw(at);
                *self = Self {
                    start: at,
                    first: at,
                    durable: at,
                    committed: at,
                    limit: self.limit,
                    records: vec![],
                };
            }
        }
    }

    pub(crate) fn cut(&mut self, end: usize) {
        self.records.truncate(end - self.first);
        (self.durable, self.committed) = (self.durable.min(end), self.committed.min(end));
    }
}
