//! Share groups: their members, and who may write their cursors.

use std::collections::BTreeMap;

use klamm_coordinator::queue::Cursor;
use klamm_coordinator::*;
use klamm_metadata::Command;
use klamm_protocol::{LeaderEpoch, Offset, PartitionId};

use crate::world::{GROUP, OUTSIDER, World, days, secs, topic_id};

fn jobs(index: i32) -> PartitionId {
    PartitionId { topic: topic_id("jobs"), index }
}

fn at(offset: i64) -> Cursor {
    Cursor::at(Offset::new(offset).unwrap())
}

fn claim(leader_epoch: i32, token: u64, sequence: u64) -> Claim {
    Claim { leader_epoch: LeaderEpoch::new(leader_epoch).unwrap(), token, sequence }
}

impl World {
    /// It has one member, `a`, of the topic `jobs`.
    fn sharing() -> Self {
        let mut world = Self::new();
        world.create_topic("jobs", 2);
        world.share_beat("a", 0).unwrap();
        world
    }

    fn share_beat(&mut self, member: &str, epoch: i32) -> Result<Beat, GroupError> {
        let topics = (epoch == 0).then(|| ["jobs".into()].into());
        let beat = ShareHeartbeat { member: member.into(), epoch, topics, ..Default::default() };
        self.step(|it, step| it.share_heartbeat(step, GROUP, &beat))
    }

    fn claim(&mut self, index: i32, claim: Claim) -> Result<Option<Cursor>, CursorError> {
        self.step(|it, step| it.claim_cursor(step, GROUP, jobs(index), claim))
    }

    fn store(&mut self, claim: Claim, frontier: i64) -> Result<(), CursorError> {
        self.step(|it, step| it.store_cursor(step, GROUP, (jobs(0), claim), at(frontier)))
    }

    fn starts(&self) -> Vec<Option<i64>> {
        let cursors = self.coordinator.cursors(GROUP).into_iter();
        cursors.map(|(_, position)| position.map(|it| it.start.get())).collect()
    }
}

#[test]
fn every_member_gets_every_partition_and_a_silent_one_goes_after_a_crash_too() {
    let mut world = World::sharing();
    let joined = world.share_beat("b", 0).unwrap();
    assert_eq!(joined.assignment, Some([jobs(0), jobs(1)].into()));

    world.crash_and_recover();
    world.advance(secs(30));
    let epoch = world.share_beat("b", joined.epoch).unwrap().epoch;
    world.advance(secs(30));

    assert_eq!(world.share_beat("a", 2), Err(GroupError::UnknownMember));
    assert_eq!(world.share_beat("b", epoch + 5), Err(GroupError::FencedEpoch));
    assert!(world.share_beat("b", epoch).is_ok());
}

#[test]
fn only_the_newest_leader_writes_a_cursor_and_each_update_counts_once() {
    let mut world = World::sharing();
    assert_eq!(world.claim(0, claim(1, 11, 0)), Ok(None));
    world.store(claim(1, 11, 1), 10).unwrap();
    world.store(claim(1, 11, 2), 20).unwrap();
    world.store(claim(1, 11, 1), 10).unwrap();
    assert_eq!(world.store(claim(1, 11, 4), 40), Err(CursorError::Fenced));
    world.crash_and_recover();

    assert_eq!(world.claim(0, claim(2, 22, 0)), Ok(Some(at(20))));
    assert_eq!(world.store(claim(1, 11, 3), 30), Err(CursorError::Fenced));
    assert_eq!(world.claim(0, claim(1, 33, 0)), Err(CursorError::Fenced));
    assert_eq!(world.claim(2, claim(1, 44, 0)), Err(CursorError::Unassigned));
    assert_eq!(world.starts(), [Some(20), None]);
}

#[test]
fn a_seek_needs_an_empty_group_and_fences_the_leader() {
    let mut world = World::sharing();
    world.claim(0, claim(1, 11, 0)).unwrap();
    let seek = |world: &mut World| {
        world.step(|it, step| it.seek(step, GROUP, &[(jobs(0), Offset::new(5))]))
    };
    assert_eq!(seek(&mut world), Err(GroupError::NotEmpty));

    world.share_beat("a", -1).unwrap();
    seek(&mut world).unwrap();

    assert_eq!(world.store(claim(1, 11, 1), 10), Err(CursorError::Fenced));
    assert_eq!(world.starts(), [Some(5), None]);
}

#[test]
fn a_partition_that_is_added_is_read_from_its_start() {
    let mut world = World::sharing();
    world.claim(0, claim(1, 11, 0)).unwrap();
    world.administer(Command::AddPartitions {
        topic: topic_id("jobs"),
        total: 3,
        assignments: None,
    });

    assert_eq!(world.share_beat("a", 2).unwrap().assignment.unwrap().len(), 3);
    assert_eq!(world.starts(), [None, None, Some(0)]);
}

#[test]
fn a_partition_that_is_added_before_the_first_member_comes_is_read_from_its_start() {
    let mut world = World::new();
    world.create_topic("jobs", 2);
    world.step(|it, step| it.seek(step, GROUP, &[(jobs(0), Offset::new(5))])).unwrap();
    world.administer(Command::AddPartitions {
        topic: topic_id("jobs"),
        total: 3,
        assignments: None,
    });

    world.share_beat("a", 0).unwrap();

    assert_eq!(world.starts(), [Some(5), None, Some(0)]);
}

#[test]
fn a_share_group_holds_its_topic_and_stays_until_it_is_deleted() {
    let mut world = World::sharing();
    world.claim(0, claim(1, 11, 0)).unwrap();
    world.store(claim(1, 11, 1), 10).unwrap();
    world.advance(days(100));
    assert_eq!(world.commit(OUTSIDER, "jobs", 1), Err(GroupError::OtherProtocol));
    let holds = world.coordinator.holds(&BTreeMap::from([(topic_id("jobs"), vec![0, 1])]));
    assert_eq!(holds.values().map(|it| it.get()).collect::<Vec<_>>(), [10, 0]);

    world.step(|it, step| it.delete(step, GROUP)).unwrap();

    assert_eq!(world.coordinator.size_bytes(), 0);
    world.crash_and_recover();
    assert_eq!(world.state(), None);
}
