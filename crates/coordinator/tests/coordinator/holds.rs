//! What groups hold of a topic that keeps its records until they are acknowledged.

use std::collections::BTreeMap;

use klamm_coordinator::*;
use klamm_metadata::{Command, ConfigChange, ConfigResource};
use klamm_protocol::PartitionId;
use klamm_protocol::batch::Verdict;

use crate::world::*;

fn world() -> World {
    let mut world = World::new();
    ["orders", "other"].iter().for_each(|name| world.create_topic(name, 2));
    world
}

fn keep_until_acked(world: &mut World, is_on: bool) {
    world.administer(Command::AlterConfigs {
        resource: ConfigResource::Topic(topic_id("orders")),
        changes: vec![("klamm.retention.acked".into(), ConfigChange::Set(is_on.to_string()))],
        replace: false,
    });
}

fn held(world: &World, topic: &str) -> [Option<i64>; 2] {
    let topic = topic_id(topic);
    let holds = world.coordinator.holds(&BTreeMap::from([(topic, vec![0, 1])]));
    [0, 1].map(|index| holds.get(&PartitionId { topic, index }).map(|offset| offset.get()))
}

#[test]
fn a_commit_holds_its_partition_there_and_the_others_whole() {
    let mut world = world();
    assert_eq!(held(&world, "orders"), [None, None]);
    world.commit(OUTSIDER, "orders", 7).unwrap();
    world.crash_and_recover();
    assert_eq!((held(&world, "orders"), held(&world, "other")), ([Some(7), Some(0)], [None, None]));
    world.commit(OUTSIDER, "orders", -1).unwrap();
    assert_eq!(held(&world, "orders"), [Some(0), Some(0)]);
}

#[test]
fn a_member_holds_what_it_asks_for_from_its_first_join_under_either_protocol() {
    let (mut classic, mut modern) = (world(), world());
    classic.join(&Client::new("a"));
    let beat = Heartbeat {
        member: "a".into(),
        rebalance_timeout: Some(secs(60)),
        topics: Some(["orders".into()].into_iter().collect()),
        owned: Some(Partitions::new()),
        ..Heartbeat::default()
    };
    modern.step(|it, step| it.consumer_heartbeat(step, GROUP, &beat)).unwrap();
    for world in [classic, modern] {
        assert_eq!((held(&world, "orders"), held(&world, "other")), ([Some(0); 2], [None; 2]));
    }
}

#[test]
fn a_group_that_is_not_of_consumers_holds_nothing() {
    let (mut world, mut worker) = (world(), Client::new("a"));
    worker.join.protocol_type = "connect".into();
    world.stable_group([worker]);
    assert_eq!(held(&world, "orders"), [None, None]);
}

#[test]
fn an_offset_in_a_transaction_has_passed_nothing_until_that_commits() {
    let mut world = world();
    world.commit_pending(1, "orders", 7);
    assert_eq!(held(&world, "orders")[0], Some(0));
    world.end_transaction(1, Verdict::Commit);
    assert_eq!(held(&world, "orders")[0], Some(7));
}

#[test]
fn a_topic_that_the_coordinator_has_yet_to_hear_of_is_held() {
    assert_eq!(held(&world(), "new"), [Some(0), Some(0)]);
}

#[test]
fn a_cursor_does_not_expire_for_as_long_as_it_holds_a_log() {
    let mut world = world();
    keep_until_acked(&mut world, true);
    ["orders", "other"].iter().for_each(|topic| world.commit(OUTSIDER, topic, 7).unwrap());
    world.advance(days(9));
    assert_eq!((world.offset("orders"), world.offset("other")), (Some(7), None));

    keep_until_acked(&mut world, false);
    world.advance(days(1));
    assert_eq!(world.state(), None);
}
