//! One epoch of leading a partition.
//!
//! The high watermark waits for every follower that the controller may believe to be in sync. So the
//! leader waits for a follower before it proposes it, and stops only once the metadata has dropped it.

use std::time::{Duration, Instant};

use klamm_metadata::{Image, Partition, Proposal, Replicas, Topic};
use klamm_protocol::{LeaderEpoch, NodeId, Offset, PartitionId};

#[derive(Debug)]
pub struct Leadership {
    id: PartitionId,
    node: NodeId,
    epoch: LeaderEpoch,
    version: u32,
    has_enough_in_sync: bool,
    /// The log's end when this epoch began. An earlier leader may have committed that far.
    epoch_start: Option<Offset>,
    followers: Vec<Follower>,
    /// Open until the partition's version changes, whatever the controller has answered.
    proposal: Option<Box<Proposal>>,
}

/// What a follower's fetch tells, once its log has been found to match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    pub broker_epoch: i64,
    pub start: Offset,
    /// All before it is durable there.
    pub end: Offset,
}

/// The leader's own log.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub committed: Offset,
    pub end: Offset,
}

#[derive(Debug)]
struct Follower {
    id: NodeId,
    standing: Standing,
    /// Its broker's epoch, while that is active.
    active_in: Option<i64>,
    progress: Option<Progress>,
    /// The leader's end at its last fetch.
    offered: Option<Offset>,
    /// An end that it has yet to reach, and when that was first seen.
    owes: Option<(Offset, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Behind,
    /// Nearly there. Under load it would never reach a high watermark that did not wait for it.
    Awaited,
    Proposed,
    InSync,
}

impl Follower {
    fn end(&self) -> Offset {
        self.progress.map_or(Offset::ZERO, |progress| progress.end)
    }

    fn is_late(&self, now: Instant, max_lag: Duration) -> bool {
        self.owes.is_some_and(|(_, since)| now - since > max_lag)
    }

    fn is_fit(&self) -> bool {
        self.progress.is_some_and(|progress| Some(progress.broker_epoch) == self.active_in)
    }
}

impl Leadership {
    pub(crate) fn new(id: PartitionId, node: NodeId, epoch: LeaderEpoch) -> Self {
        let (followers, proposal, epoch_start) = (Vec::new(), None, None);
        Self {
            id,
            node,
            epoch,
            version: 0,
            has_enough_in_sync: false,
            epoch_start,
            followers,
            proposal,
        }
    }

    pub(crate) fn update(&mut self, image: &Image, topic: &Topic, partition: &Partition) {
        if std::mem::replace(&mut self.version, partition.version) != partition.version {
            self.proposal = None;
        }
        // While the controller keeps anyone in reserve, that one must miss no committed record.
        self.has_enough_in_sync = partition.in_sync.len() >= image.min_in_sync(topic, partition)
            && partition.eligible.is_empty()
            && partition.last_known.is_empty();
        for &id in partition.replicas.iter().filter(|&&id| id != self.node) {
            let place =
                self.followers.iter().position(|known| known.id == id).unwrap_or_else(|| {
                    let (active_in, progress, offered, owes) = (None, None, None, None);
                    let standing = Standing::Behind;
                    self.followers.reserve_exact(1);
                    self.followers.push(Follower {
                        id,
                        standing,
                        active_in,
                        progress,
                        offered,
                        owes,
                    });
                    self.followers.len() - 1
                });
            let follower = &mut self.followers[place];
            follower.active_in = image.broker(id).filter(|it| it.is_active()).map(|it| it.epoch);
            follower.standing = match follower.standing {
                _ if partition.in_sync.contains(&id) => Standing::InSync,
                Standing::Proposed if self.proposal.is_some() => Standing::Proposed,
                Standing::Awaited if follower.is_fit() => Standing::Awaited,
                Standing::Behind => Standing::Behind,
                // It has to show afresh what it holds: its log may have failed.
                Standing::InSync | Standing::Proposed | Standing::Awaited => {
                    (follower.progress, follower.offered) = (None, None);
                    Standing::Behind
                }
            };
        }
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    /// Call it with the log's end before this epoch's first append or fetch.
    pub fn begin(&mut self, end: Offset) {
        self.epoch_start.get_or_insert(end);
    }

    /// Until the high watermark is here, it may be lower than one that clients have seen (KIP-207).
    pub fn epoch_start(&self) -> Option<Offset> {
        self.epoch_start
    }

    pub fn has_enough_in_sync(&self) -> bool {
        self.has_enough_in_sync
    }

    pub fn has_follower(&self, id: NodeId) -> bool {
        self.followers.iter().any(|follower| follower.id == id)
    }

    /// Whether the high watermark waits for this follower.
    pub fn awaits(&self, id: NodeId) -> bool {
        self.awaited().any(|follower| follower.id == id)
    }

    pub fn commit_limit(&self) -> Offset {
        let reached = self.awaited().map(Follower::end).min().unwrap_or(Offset::MAX);
        if self.has_enough_in_sync { reached } else { Offset::ZERO }
    }

    /// No follower that counts has records before this.
    pub fn followers_start(&self) -> Offset {
        let start = |it: &Follower| it.progress.map_or(Offset::ZERO, |progress| progress.start);
        self.awaited().map(start).min().unwrap_or(Offset::MAX)
    }

    /// The followers in sync that hold all before `offset`.
    pub fn holders(&self, offset: Offset) -> impl Iterator<Item = NodeId> {
        let holds = move |it: &Progress| (it.start..=it.end).contains(&offset);
        let in_sync = self.followers.iter().filter(|it| it.standing == Standing::InSync);
        in_sync.filter(move |it| it.progress.as_ref().is_some_and(holds)).map(|it| it.id)
    }

    pub fn proposal(&self) -> Option<&Proposal> {
        self.proposal.as_deref()
    }

    /// Whether time alone can bring a change, so that [`Self::review`] has to be called again.
    pub fn is_waiting(&self, end: Offset) -> bool {
        self.awaited().any(|follower| follower.end() < end)
    }

    pub fn fetched(&mut self, id: NodeId, progress: Progress, log: Span) {
        let Some(follower) = self.followers.iter_mut().find(|it| it.id == id) else { return };
        // A request of an earlier life may arrive late.
        if follower.progress.is_some_and(|known| known.broker_epoch > progress.broker_epoch) {
            return;
        }
        follower.progress = Some(progress);
        follower.owes.take_if(|(owed, _)| *owed <= progress.end);
        let is_near = follower.offered.replace(log.end).is_some_and(|end| end <= progress.end);
        if follower.standing == Standing::Behind && is_near && follower.is_fit() {
            follower.standing = Standing::Awaited;
        }
    }

    /// The first half of a step: starts or stops waiting for followers that are not in sync.
    pub fn review(&mut self, log: Span, now: Instant, max_lag: Duration) {
        for follower in &mut self.followers {
            if follower.end() < log.end {
                follower.owes.get_or_insert((log.end, now));
            }
            let is_late = follower.is_late(now, max_lag);
            match follower.standing {
                Standing::Awaited if is_late => follower.standing = Standing::Behind,
                Standing::Behind
                    if !is_late && follower.is_fit() && follower.end() >= log.committed =>
                {
                    follower.standing = Standing::Awaited;
                }
                _ => {}
            }
        }
    }

    /// The second half, once the log has been given [`Self::commit_limit`]: `committed` can then
    /// pass no awaited follower any more. True if there is a new proposal.
    pub fn propose(&mut self, committed: Offset, now: Instant, max_lag: Duration) -> bool {
        let Some(epoch_start) = self.epoch_start.filter(|_| self.proposal.is_none()) else {
            return false;
        };
        let (mut joining, mut leaving) = (Vec::new(), Replicas::new());
        for follower in &mut self.followers {
            let is_late = follower.is_late(now, max_lag);
            let has_all = follower.end() >= committed.max(epoch_start);
            match (follower.standing, follower.active_in) {
                (Standing::InSync, _) if is_late => leaving.push(follower.id),
                (Standing::Awaited, Some(epoch)) if has_all && follower.is_fit() => {
                    follower.standing = Standing::Proposed;
                    joining.push((follower.id, epoch));
                }
                _ => {}
            }
        }
        if !joining.is_empty() || !leaving.is_empty() {
            let (partition, leader_epoch, version) = (self.id, self.epoch, self.version);
            self.proposal =
                Some(Box::new(Proposal { partition, leader_epoch, version, joining, leaving }));
        }
        self.proposal.is_some()
    }

    fn awaited(&self) -> impl Iterator<Item = &Follower> {
        self.followers.iter().filter(|follower| follower.standing != Standing::Behind)
    }
}
