use klamm_coordinator::{GroupError::*, State};

use crate::world::*;

#[test]
fn an_empty_group_waits_for_as_long_as_members_keep_coming() {
    let mut world = World::new();
    let [mut a, b] = ["a", "b"].map(Client::new);
    let first = world.join(&a);
    world.advance(secs(2));
    world.join(&b);
    world.advance(secs(3));
    assert!(world.replies.is_empty());

    world.advance(secs(1));
    let joined = world.joined(&mut a, first);
    assert_eq!((joined.generation, joined.members.len(), &joined.leader), (1, 2, &joined.member));
}

#[test]
fn the_protocol_with_most_first_votes_among_the_common_ones_wins() {
    let mut world = World::new();
    let offers: [&[&str]; 3] = [&["x", "y"], &["z", "y", "x"], &["y", "y", "x", "z"]];
    world.stable_group(
        offers.map(|names| Client::new("c").offering(names, b"\xff not a subscription")),
    );
    assert_eq!(&*world.coordinator.describe(GROUP).unwrap().protocol, "y");

    assert_eq!(world.join_refusal(&Client::new("d").offering(&["z"], b"")), InconsistentProtocol);
    let mut connect = Client::new("e").offering(&["y"], b"");
    connect.join.protocol_type = "connect".into();
    assert_eq!(world.join_refusal(&connect), InconsistentProtocol);
    assert_eq!(world.state(), Some(State::Stable));
}

#[test]
fn only_the_leader_or_changed_metadata_rebalances_a_stable_group() {
    let mut world = World::new();
    let [mut leader, mut follower] = world.pair();
    assert_eq!(world.join_now(&mut follower).generation, 1);
    assert_eq!(world.heartbeat(&leader), Ok(()));

    let ticket = world.join(&leader);
    assert_eq!(world.heartbeat(&follower), Err(Rebalancing));
    assert_eq!(world.join_now(&mut follower).members, []);
    assert_eq!(world.joined(&mut leader, ticket).generation, 2);
    world.sync(&leader, &[]);

    // A cooperative member that has given up partitions says so in its metadata.
    world.join(&follower.offering(&["range"], b"revoked"));
    assert_eq!(world.heartbeat(&leader), Err(Rebalancing));
}

#[test]
fn followers_wait_for_the_leader_and_one_left_out_gets_empty_bytes() {
    let mut world = World::new();
    let clients = world.joined_group(["a", "b", "c"].map(Client::new));
    let waiting = [world.sync(&clients[1], &[]), world.sync(&clients[2], &[])];
    assert!(!world.replies.contains_key(&waiting[0]));

    world.sync(&clients[0], &clients[..2]);
    assert_eq!(waiting.map(|ticket| world.assignment(ticket)), [&b"b"[..], b""]);
}

#[test]
fn a_join_during_the_assignment_sends_waiting_members_back() {
    let mut world = World::new();
    let [_, follower] = world.joined_group(["a", "b"].map(Client::new));
    let waiting = world.sync(&follower, &[]);
    world.join(&Client::new("c"));
    assert_eq!(world.refusal(waiting), Rebalancing);
}

#[test]
fn a_stable_group_goes_on_after_a_crash_without_a_rebalance() {
    let mut world = World::new();
    let [_, b] = world.pair();
    let before = world.coordinator.describe(GROUP);
    world.advance(secs(40));
    world.crash_and_recover();
    world.advance(secs(40));

    assert_eq!(world.coordinator.describe(GROUP), before);
    assert_eq!(world.heartbeat(&b), Ok(()));
}

#[test]
fn a_silent_member_stays_evicted_after_a_crash() {
    let mut world = World::new();
    let [silent, mut lively] = world.pair();
    world.advance_alive(&lively, secs(60));
    assert_eq!(world.heartbeat(&lively), Err(Rebalancing));
    assert_eq!(world.join_now(&mut lively).leader, lively.join.member);
    world.sync(&lively, &[]);

    world.crash_and_recover();
    assert_eq!(world.heartbeat(&silent), Err(UnknownMember));
    assert_eq!(world.members(), ["b"]);
}

#[test]
fn heartbeats_do_not_save_a_member_that_never_rejoins_or_never_syncs() {
    let mut world = World::new();
    let [mut a, stuck] = world.pair();
    let ticket = world.join(&a);
    // This is longer than a's session, which its waiting join keeps alive.
    world.advance_alive(&stuck, secs(60));
    assert_eq!(world.joined(&mut a, ticket).members.len(), 1);

    world.advance_alive(&a, secs(60));
    assert_eq!(world.state(), Some(State::Empty));
}

#[test]
fn an_id_that_was_handed_out_holds_a_rebalance_until_it_is_used_or_expires() {
    let mut world = World::new();
    let [mut a] = world.stable_group([Client::new("a")]);
    let mut late = Client::new("late");
    late.join.fetches_id_first = true;
    let MemberIdRequired(id) = world.join_refusal(&late) else { panic!() };
    assert!(id.starts_with("late-"));
    assert_eq!(world.state(), Some(State::Stable));

    let ticket = world.join(&a);
    world.advance(secs(44));
    assert!(!world.replies.contains_key(&ticket));
    world.advance(secs(1));
    assert_eq!(world.joined(&mut a, ticket).generation, 2);
    late.join.member = id;
    assert_eq!(world.join_refusal(&late), UnknownMember);
}
