//! Exclusive and failover subscriptions, under both protocols.

use klamm_coordinator::*;

use crate::world::{Client, GROUP, World, secs};

fn world(kind: &str) -> World {
    let mut world = World::new();
    world.create_topic("orders", 4);
    world.configure(&[("klamm.subscription.type", kind), ("consumer.assignment.interval.ms", "0")]);
    world
}

/// A member of the consumer protocol that says it owns nothing.
fn beat(world: &mut World, member: &str, epoch: i32) -> Result<Beat, GroupError> {
    let beat = Heartbeat {
        member: member.into(),
        epoch,
        rebalance_timeout: Some(secs(60)),
        topics: Some(["orders".into()].into()),
        owned: Some(Partitions::new()),
        ..Heartbeat::default()
    };
    world.step(|it, step| it.consumer_heartbeat(step, GROUP, &beat))
}

#[test]
fn an_exclusive_subscription_refuses_a_second_consumer_of_either_protocol() {
    let mut world = world("exclusive");
    let [first] = world.stable_group([Client::fixed("first")]);

    assert_eq!(world.join_refusal(&Client::new("second")), GroupError::Taken);
    assert_eq!(beat(&mut world, "third", 0), Err(GroupError::Taken));
    assert_eq!(world.heartbeat(&first), Ok(()));

    let mut restarted = Client::fixed("first");
    world.join_now(&mut restarted);
    world.leave(&restarted.join.member, None).unwrap();
    beat(&mut world, "third", 0).unwrap();
    let second = Client::new("second").offering(&["range"], b"\0\0\0\0\0\x01\0\x06orders\0\0\0\0");
    assert_eq!(world.join_refusal(&second), GroupError::Taken);
}

#[test]
fn classic_standbys_take_over_in_order_of_arrival_across_a_crash() {
    let mut world = world("failover");
    let [z, mut y, mut x] = world.stable_group(["z", "y", "x"].map(Client::new));
    world.crash_and_recover();

    world.leave(&z.join.member, None).unwrap();
    let tickets = [world.join(&x), world.join(&y)];
    let (standby, active) = (world.joined(&mut x, tickets[0]), world.joined(&mut y, tickets[1]));
    assert_eq!(standby.leader, y.join.member);
    assert_eq!(active.members.iter().map(|it| &it.id).collect::<Vec<_>>(), [&y.join.member]);

    let tickets = [world.sync(&y, &[y.clone(), x.clone()]), world.sync(&x, &[])];
    assert_eq!(world.assignment(tickets[0]), b"y");
    assert_eq!(world.assignment(tickets[1]), b"\0\0\0\0\0\0\xff\xff\xff\xff");
}

#[test]
fn standbys_of_the_consumer_protocol_do_the_same() {
    let mut world = world("failover");
    let joins = ["z", "y", "x"].map(|member| beat(&mut world, member, 0).unwrap());
    assert_eq!(joins.each_ref().map(|it| it.assignment.as_ref().unwrap().len()), [4, 0, 0]);
    world.crash_and_recover();

    beat(&mut world, "z", -1).unwrap();

    let mut partitions =
        |it: &Beat| beat(&mut world, &it.member, it.epoch).unwrap().assignment.unwrap().len();
    assert_eq!([partitions(&joins[2]), partitions(&joins[1])], [0, 4]);
}

#[test]
fn a_per_record_type_turns_consumers_away_but_not_other_workers() {
    let mut world = world("key_shared");
    assert!(matches!(world.join_refusal(&Client::new("a")), GroupError::WrongConsumer(_)));
    assert!(matches!(beat(&mut world, "b", 0), Err(GroupError::WrongConsumer(_))));
    assert_eq!(world.state(), None);

    let mut worker = Client::new("worker");
    worker.join.protocol_type = "connect".into();
    world.stable_group([worker]);
    assert_eq!(world.state(), Some(State::Stable));
}
