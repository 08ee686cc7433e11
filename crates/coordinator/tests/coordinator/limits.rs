use klamm_coordinator::{GroupError::*, MAX_WRITE_BYTES, State};

use crate::world::*;

#[test]
fn a_refused_join_leaves_no_group_behind() {
    let mut world = World::new();
    for seconds in [5, 1801] {
        let mut client = Client::new("a");
        client.join.profile.session_timeout = secs(seconds);
        assert_eq!(world.join_refusal(&client), InvalidSessionTimeout);
    }
    assert_eq!(world.join_refusal(&Client::new("a").offering(&[], b"")), InconsistentProtocol);
    assert_eq!(world.join_refusal(&Client::new(&"a".repeat(40_000))), NameTooLong);
    assert_eq!(
        world.join_refusal(&Client::new("a").offering(&["x"], &vec![0; MAX_WRITE_BYTES])),
        GroupFull
    );
    assert_eq!((world.state(), world.coordinator.size_bytes()), (None, 0));
}

#[test]
fn a_full_group_takes_back_its_own_static_members_and_nobody_else() {
    let mut world = World::with(|settings| settings.max_members = 2);
    world.stable_group(["a", "b"].map(Client::fixed));
    assert_eq!(world.join_refusal(&Client::new("c")), GroupFull);
    assert_eq!(world.join_now(&mut Client::fixed("b")).generation, 1);
}

#[test]
fn a_group_shrinks_to_a_limit_that_was_lowered() {
    let mut world = World::new();
    let [a, mut b] = world.pair();
    world.settings.max_members = 1;
    world.crash_and_recover();
    assert_eq!(world.state(), Some(State::PreparingRebalance));

    let ticket = world.join(&b);
    assert_eq!(world.join_refusal(&a), GroupFull);
    assert_eq!(world.joined(&mut b, ticket).members.len(), 1);
}

#[test]
fn with_memory_full_what_exists_goes_on_and_nothing_is_added() {
    let mut world = World::new();
    let [a] = world.stable_group([Client::new("a")]);
    world.commit(a.caller(), "orders", 1).unwrap();
    world.has_room = false;

    assert_eq!(world.commit(a.caller(), "orders", 2), Ok(()));
    assert_eq!(world.commit(a.caller(), "other", 2), Err(CommitTooLarge));
    assert_eq!(world.join_refusal(&Client::new("b")), GroupFull);
    assert_eq!(world.join_refusal(&a.clone().offering(&["range"], &[0; 10_000])), GroupFull);
    assert_eq!(world.join_now(&mut a.offering(&["range"], &[0; 100])).generation, 2);
}
