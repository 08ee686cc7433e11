use klamm_coordinator::{GroupError::*, State};

use crate::world::*;

fn static_pair() -> (World, [Client; 2]) {
    let mut world = World::new();
    let clients = world.stable_group(["a", "b"].map(Client::fixed));
    (world, clients)
}

#[test]
fn a_returning_instance_keeps_its_assignment_and_fences_its_old_self_for_good() {
    let (mut world, [a, old]) = static_pair();
    let mut new = Client::fixed("b");
    assert_eq!(world.join_now(&mut new).generation, 1);
    assert_ne!(new.join.member, old.join.member);

    world.crash_and_recover();
    let ticket = world.sync(&new, &[]);
    assert_eq!(world.assignment(ticket), b"b");
    assert_eq!(world.heartbeat(&a), Ok(()));
    assert_eq!(world.heartbeat(&old), Err(FencedInstance));
    assert_eq!(world.commit(old.caller(), "orders", 1), Err(FencedInstance));
    assert_eq!(world.join_refusal(&old), FencedInstance);
}

#[test]
fn a_returning_leader_is_kept_from_assigning_again() {
    let (mut world, _) = static_pair();
    let modern = world.join_now(&mut Client::fixed("a"));
    assert_eq!(
        (modern.skip_assignment, &modern.leader, modern.members.len()),
        (true, &modern.member, 2)
    );

    let mut older = Client::fixed("a");
    older.join.can_skip_assignment = false;
    let older = world.join_now(&mut older);
    assert_eq!(
        (older.skip_assignment, older.leader, older.members.len()),
        (false, modern.member, 0)
    );
}

#[test]
fn a_returning_instance_that_changes_the_vote_rebalances() {
    let mut world = World::new();
    world.stable_group([Client::fixed("a").offering(&["x", "y"], b"")]);
    let joined = world.join_now(&mut Client::fixed("a").offering(&["y", "x"], b""));
    assert_eq!((joined.generation, &*joined.protocol), (2, "y"));
}

#[test]
fn an_absent_instance_stays_in_the_next_generation_while_its_session_lasts() {
    let mut world = World::new();
    let mut clients = ["a", "b"].map(Client::fixed);
    clients[0].join.profile.session_timeout = secs(100);
    let [_, b] = world.stable_group(clients);
    let mut b = b.offering(&["range"], b"changed");
    let ticket = world.join(&b);
    world.advance(secs(60));

    let joined = world.joined(&mut b, ticket);
    assert_eq!((joined.members.len(), &joined.leader), (2, &joined.member));
    world.sync(&b, &[]);
    world.advance(secs(41));
    assert_eq!(world.members(), ["b"]);
}

#[test]
fn an_administrator_removes_an_instance_by_name() {
    let (mut world, _) = static_pair();
    assert_eq!(world.leave("someone-else", Some("a")), Err(FencedInstance));
    assert_eq!(world.leave("", Some("c")), Err(UnknownMember));
    assert_eq!(world.leave("", Some("a")), Ok(()));
    assert_eq!(
        (world.state(), world.members()),
        (Some(State::PreparingRebalance), vec!["b".into()])
    );
}
