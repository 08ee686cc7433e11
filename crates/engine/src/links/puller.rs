//! Gives each partition that is led here to a lane, and tries again those that a lane gives back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use klamm_client::Metadata;
use klamm_links::{Bookmark, is_source_of, origin_of};
use klamm_metadata::{Image, LinkEdit, LinkMode};
use klamm_protocol::{LeaderEpoch, NodeId, Offset, PartitionId};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::board::Concern;
use super::bookmarks::Bookmarks;
use super::lane::{Lane, Order};
use super::pull::{Kind, Pull, SourcePartition, Trouble, Trust};
use super::{Run, survey};

/// To each broker of the source. One connection cannot fill a long line, nor fetch while it appends.
const LANES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A source's broker may have old news. Only what it says this many times in a row is believed.
const STRIKES: u32 = 3;
/// Lets a burst of changes end before they are looked at.
const SETTLING: Duration = Duration::from_millis(10);

pub(super) struct Puller {
    run: Arc<Run>,
    slots: HashMap<PartitionId, Slot>,
    lanes: HashMap<LaneId, mpsc::UnboundedSender<Order>>,
    tasks: JoinSet<()>,
    returns: (mpsc::UnboundedSender<Returned>, mpsc::UnboundedReceiver<Returned>),
    last_ticket: u64,
}

type LaneId = (NodeId, u32);
type Returned = (Pull, Trouble);

struct Slot {
    epoch: LeaderEpoch,
    state: State,
    /// Failures since it last copied, and those of them in which the source differed from the mirror.
    strikes: u32,
    divergences: u32,
    /// How far a merge had come when it was given back.
    resumed: Option<Pull>,
}

#[derive(Clone, Copy)]
enum State {
    Due(Instant),
    /// With its ticket.
    Fetched(LaneId, u64),
}

impl Puller {
    pub(super) fn new(run: Arc<Run>) -> Self {
        let (slots, lanes, tasks, last_ticket) = Default::default();
        Self { run, slots, lanes, tasks, returns: mpsc::unbounded_channel(), last_ticket }
    }

    pub(super) async fn run(mut self) {
        let mut images = self.run.engine.quorum.watch();
        images.mark_changed();
        loop {
            let times = self.slots.values().filter_map(|slot| slot.due());
            let due = times.min();
            tokio::select! {
                _ = images.changed() => self.review(&self.run.engine.image()),
                Some(first) = self.returns.1.recv() => {
                    let rest = std::iter::from_fn(|| self.returns.1.try_recv().ok());
                    let all = std::iter::once(first).chain(rest).collect();
                    self.take_back(all).await;
                }
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => self.assign().await,
                Some(Err(error)) = self.tasks.join_next() => std::panic::resume_unwind(error.into_panic()),
            }
            sleep(SETTLING).await;
        }
    }

    /// Keeps a slot for each of the link's partitions that this broker leads.
    fn review(&mut self, image: &Image) {
        let (run, mut before) = (&self.run, std::mem::take(&mut self.slots));
        let topics = image.topics_in(&run.namespace).filter(|topic| match run.link.mode {
            LinkMode::Mirror => {
                topic.mirror.as_ref().is_some_and(|it| it.link == run.link.id && it.is_copied())
            }
            LinkMode::Merge => {
                topic.read_only().is_none() && run.selection.takes_name(topic.name.as_str())
            }
        });
        let node = Some(run.engine.settings.node_id);
        for topic in topics {
            for (index, placement) in topic.partitions().filter(|(_, it)| it.leader == node) {
                let (id, epoch) =
                    (PartitionId { topic: topic.id, index }, image.leader_epoch(placement));
                let is_current = before.get(&id).is_some_and(|slot| slot.epoch == epoch);
                let current = is_current.then(|| before.remove(&id)).flatten();
                self.slots.insert(id, current.unwrap_or_else(|| Slot::new(epoch)));
            }
        }
        for (id, slot) in before {
            if let State::Fetched(lane, ticket) = slot.state {
                let _ = self.lanes[&lane].send(Order::Drop(ticket));
            }
            run.board.interrupt(id, None);
        }
        // A mirror that has stopped still shows how far it came.
        let is_led =
            |id: &PartitionId| image.partition(*id).is_some_and(|(_, it)| it.leader == node);
        run.board.partitions.lock().retain(|id, progress| {
            progress.mark.take_if(|_| !self.slots.contains_key(id));
            self.slots.contains_key(id) || run.link.mode == LinkMode::Mirror && is_led(id)
        });
    }

    async fn take_back(&mut self, returned: Vec<Returned>) {
        let mut stops = HashMap::new();
        for (pull, trouble) in returned {
            let id = pull.id;
            let is_current =
                |slot: &&mut Slot| matches!(slot.state, State::Fetched(_, it) if it == pull.ticket);
            let Some(slot) = self.slots.get_mut(&id).filter(is_current) else { continue };
            if pull.has_succeeded {
                (slot.strikes, slot.divergences) = (0, 0);
            }
            slot.resumed = Some(pull);
            if let Trouble::Diverged(fault) = &trouble {
                slot.divergences += 1;
                stops.extend((slot.divergences >= STRIKES).then(|| (id.topic, fault.clone())));
            }
            self.put_off(id, trouble);
        }
        let stops = stops.into_iter().map(|(topic, fault)| LinkEdit::Stop { topic, fault });
        // One that fails is found again.
        self.run.submit(stops.collect()).await;
    }

    fn put_off(&mut self, id: PartitionId, trouble: Trouble) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let pause = FIRST_PAUSE.saturating_mul(1 << slot.strikes.min(16)).min(LONGEST_PAUSE);
        (slot.state, slot.strikes) = (State::Due(Instant::now() + pause), slot.strikes + 1);
        let shown = match trouble {
            Trouble::Failure(error) => Some(error),
            Trouble::Passing(error) | Trouble::Diverged(error) => {
                (slot.strikes >= STRIKES).then_some(error)
            }
        };
        self.run.board.interrupt(id, shown);
    }

    async fn assign(&mut self) {
        // Those that are nearly due share the look at the source.
        let (run, soon) = (Arc::clone(&self.run), Instant::now() + FIRST_PAUSE / 2);
        let is_due = |(_, slot): &(_, &Slot)| slot.due().is_some_and(|due| due <= soon);
        let due: Vec<_> = self.slots.iter().filter(is_due).map(|(&id, _)| id).collect();
        let source = async { survey(run.source_for_copying()?).await }
            .await
            .map_err(|error| error.to_string());
        run.board.fail(Concern::Source, source.as_ref().err().cloned());
        let source = match source {
            Ok(source) => source,
            Err(error) => {
                return due
                    .into_iter()
                    .for_each(|id| self.put_off(id, Trouble::Failure(error.clone())));
            }
        };
        let image = run.engine.image();
        let needs_bookmark = |id: &PartitionId| {
            run.link.mode == LinkMode::Merge
                && self.slots[id].resumed.is_none()
                && image.topic_by_id(id.topic).is_some_and(|it| {
                    source
                        .topic(it.name.as_str())
                        .is_some_and(|theirs| theirs.partition(id.index).is_some())
                })
        };
        let bookmarks = match due.iter().any(needs_bookmark) {
            true => run.read_bookmarks(&source).await,
            false => Bookmarks::default(),
        };
        let asks = due.into_iter().map(|id| {
            self.last_ticket += 1;
            let slot = &self.slots[&id];
            let resumed = slot.resumed.as_ref().map(|pull| (pull.kind, pull.position));
            Ask { id, epoch: slot.epoch, ticket: self.last_ticket, resumed }
        });
        let (asks, placing): (Vec<_>, _) = (asks.collect(), Arc::clone(&run));
        let place_all = move || {
            let place = |ask: Ask| (ask.id, placing.place(ask, &image, &source, &bookmarks));
            asks.into_iter().map(place).collect::<Vec<_>>()
        };
        for (id, placed) in run.engine.pool.run(place_all).await {
            match placed {
                Ok(Some((leader, pull))) => self.hand_over(leader, pull),
                Ok(None) => {
                    let later = State::Due(Instant::now() + run.engine.settings.link_interval);
                    self.slots.entry(id).and_modify(|slot| slot.state = later);
                    run.board.partitions.lock().remove(&id);
                }
                Err(trouble) => self.put_off(id, trouble),
            }
        }
    }

    fn hand_over(&mut self, leader: NodeId, pull: Pull) {
        let PartitionId { topic, index } = pull.id;
        let lane =
            (leader, (u32::from(topic.uuid().as_bytes()[0]) + index.cast_unsigned()) % LANES);
        self.slots.entry(pull.id).and_modify(|slot| slot.state = State::Fetched(lane, pull.ticket));
        self.run.board.partitions.lock().entry(pull.id).or_default();
        let orders = self.lanes.entry(lane).or_insert_with(|| {
            let (orders, inbox) = mpsc::unbounded_channel();
            self.tasks.spawn(
                Lane::new(Arc::clone(&self.run), leader, inbox, self.returns.0.clone()).run(),
            );
            orders
        });
        let _ = orders.send(Order::Add(Box::new(pull)));
    }
}

impl Slot {
    fn new(epoch: LeaderEpoch) -> Self {
        Self { epoch, state: State::Due(Instant::now()), strikes: 0, divergences: 0, resumed: None }
    }

    fn due(&self) -> Option<Instant> {
        if let State::Due(time) = self.state { Some(time) } else { None }
    }
}

struct Ask {
    id: PartitionId,
    epoch: LeaderEpoch,
    ticket: u64,
    resumed: Option<(Kind, Offset)>,
}

impl Run {
    /// Where a partition goes on, and its leader at the source. `None` for a merge whose source does not
    /// have it. This may wait for the disk.
    fn place(
        &self,
        Ask { id, epoch, ticket, resumed }: Ask,
        image: &Image,
        source: &Metadata,
        bookmarks: &Bookmarks,
    ) -> Result<Option<(NodeId, Pull)>, Trouble> {
        let partition = self.engine.partition(id)?.at_epoch(Some(epoch))?;
        let mirror = image.topic_by_id(id.topic).and_then(|topic| topic.mirror.as_deref());
        let mirror = mirror.filter(|_| self.link.mode == LinkMode::Mirror);
        let name = mirror.map_or(&partition.topic_name, |mirror| &mirror.source_name);
        let theirs = source.topic(name).filter(|theirs| match mirror {
            Some(mirror) => is_source_of(mirror, theirs),
            None => theirs.id != Some(id.topic),
        });
        let Some((theirs, placement)) = theirs.and_then(|it| Some((it, it.partition(id.index)?)))
        else {
            let missing = format!("the source has no partition {name}-{}", id.index);
            return mirror.map_or(Ok(None), |_| Err(Trouble::Passing(missing)));
        };
        let leader = placement.leader;
        let leader = leader.ok_or_else(|| {
            Trouble::Passing(format!("the source's {name}-{} has no leader", id.index))
        })?;
        // An append of an earlier pull may still be under way.
        drop(partition.enter_as_leader()?);
        let bounds = partition.bounds()?;
        let (kind, position) = match mirror {
            Some(_) if bounds.start == bounds.end => (Kind::Mirror(Trust::Verified), bounds.end),
            Some(_) => (Kind::Mirror(Trust::Comparing), bounds.end),
            None => {
                let origin = origin_of(source, self.link.id, theirs);
                let (stored, has_deleted) =
                    (partition.replica.log.position(origin)?, bounds.start > Offset::ZERO);
                match resumed {
                    Some(same @ (Kind::Merge { origin: was, stored: had, .. }, _))
                        if (was, had) == (origin, stored) =>
                    {
                        same
                    }
                    _ => {
                        let last =
                            bookmarks.find(name, id, origin, stored.is_none() && has_deleted)?;
                        (
                            Kind::Merge { origin, stored, last_epoch: None },
                            Bookmark::resume(last, stored, has_deleted),
                        )
                    }
                }
            }
        };
        let source = SourcePartition {
            topic: Arc::clone(name),
            topic_id: theirs.id,
            leader_epoch: placement.leader_epoch,
        };
        let (source_start, source_end, needs_bytes, has_succeeded) = Default::default();
        let appended = bounds.end;
        let pull = Pull {
            id,
            epoch,
            ticket,
            source,
            kind,
            position,
            source_start,
            source_end,
            appended,
            needs_bytes,
            has_succeeded,
        };
        Ok(Some((leader, pull)))
    }
}
