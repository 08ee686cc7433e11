use klamm_coordinator::{Caller, GroupError::*, MalformedRecord, Record, partition_for};
use klamm_protocol::batch::Verdict;

use crate::world::*;

#[test]
fn commits_are_refused_only_while_the_assignment_is_awaited() {
    let mut world = World::new();
    let [mut a, mut b] = world.pair();
    let ticket = world.join(&a);
    assert_eq!(world.commit(b.caller(), "orders", 1), Ok(()));

    let stale = b.clone();
    world.join_now(&mut b);
    world.joined(&mut a, ticket);
    assert_eq!(world.commit(b.caller(), "orders", 2), Err(Rebalancing));
    assert_eq!(world.commit(stale.caller(), "orders", 3), Err(IllegalGeneration));
    assert_eq!(
        world.commit(Caller { member: "nobody", ..b.caller() }, "orders", 4),
        Err(UnknownMember)
    );
    assert_eq!(world.commit(OUTSIDER, "orders", 5), Err(UnknownMember));
    world.crash_and_recover();
    assert_eq!(world.offset("orders"), Some(1));
}

#[test]
fn metadata_is_limited_in_characters() {
    let mut world = World::new();
    let mut commit = |length| {
        world.commit_with(OUTSIDER, "orders", |c| c.metadata = Some("é".repeat(length).into()))
    };
    assert_eq!((commit(4096), commit(4097)), (Ok(()), Err(MetadataTooLarge)));
}

#[test]
fn a_standalone_consumers_offsets_expire_a_week_after_each_commit() {
    let mut world = World::new();
    world.commit(OUTSIDER, "old", 1).unwrap();
    world.advance(days(4));
    world.commit(OUTSIDER, "new", 2).unwrap();
    world.crash_and_recover();
    world.advance(days(3) - secs(1));
    assert_eq!(world.offset("old"), Some(1));
    world.advance(secs(1));
    assert_eq!((world.offset("old"), world.offset("new")), (None, Some(2)));

    world.advance(days(4));
    world.crash_and_recover();
    assert_eq!((world.state(), world.coordinator.next_deadline()), (None, None));
}

#[test]
fn a_live_group_keeps_what_it_subscribes_to_and_for_a_week_after_it_empties() {
    let mut world = World::new();
    let [a] = world.stable_group([Client::new("a")]);
    world.commit(a.caller(), "orders", 1).unwrap();
    world.commit(a.caller(), "dropped", 2).unwrap();
    world.advance_alive(&a, days(8));
    assert_eq!((world.offset("orders"), world.offset("dropped")), (Some(1), None));

    world.leave(&a.join.member, None).unwrap();
    world.advance(days(6));
    world.crash_and_recover();
    world.advance(days(1) - secs(1));
    assert_eq!(world.offset("orders"), Some(1));
    world.advance(secs(1));
    assert_eq!(world.state(), None);
}

#[test]
fn a_live_group_whose_subscription_cannot_be_read_keeps_everything() {
    let mut world = World::new();
    let [a] = world.stable_group([Client::new("a").offering(&["own"], b"\0\0\x7f\xff\xff\xff")]);
    world.commit(a.caller(), "orders", 1).unwrap();
    world.advance_alive(&a, days(8));
    assert_eq!(world.offset("orders"), Some(1));
}

#[test]
fn an_old_client_may_choose_its_own_retention() {
    let mut world = World::new();
    world
        .commit_with(OUTSIDER, "orders", |c| c.expires_at_ms = Some(c.committed_at_ms + 3_600_000))
        .unwrap();
    world.crash_and_recover();
    world.advance(secs(3599));
    assert_eq!(world.offset("orders"), Some(0));
    world.advance(secs(1));
    assert_eq!(world.offset("orders"), None);
}

#[test]
fn a_deleted_topics_offsets_go_even_if_the_crash_came_first() {
    let mut world = World::new();
    world.commit(OUTSIDER, "gone", 1).unwrap();
    world.commit(OUTSIDER, "kept", 2).unwrap();
    world.crash_and_recover();
    world.step(|coordinator, step| {
        coordinator.forget_deleted_topics(step, |id| id == topic_id("kept"))
    });
    world.crash_and_recover();
    assert_eq!((world.offset("gone"), world.offset("kept")), (None, Some(2)));
}

#[test]
fn only_an_empty_group_can_be_deleted_and_it_stays_deleted() {
    let mut world = World::new();
    let delete =
        |world: &mut World| world.step(|coordinator, step| coordinator.delete(step, GROUP));
    assert_eq!(delete(&mut world), Err(GroupNotFound));
    let [a] = world.stable_group([Client::new("a")]);
    world.commit(a.caller(), "orders", 1).unwrap();
    assert_eq!(delete(&mut world), Err(NotEmpty));

    world.leave(&a.join.member, None).unwrap();
    assert_eq!(delete(&mut world), Ok(()));
    world.crash_and_recover();
    assert_eq!(world.state(), None);
}

#[test]
fn a_commit_is_logged_in_kafkas_layout() {
    let mut world = World::new();
    world
        .commit_with(OUTSIDER, "t", |c| {
            (c.offset, c.committed_at_ms, c.metadata) = (5, 9, Some("m".into()))
        })
        .unwrap();
    assert_eq!(world.log[0].encode().unwrap().key, b"\0\x01\0\x07billing\0\x01t\0\0\0\0");
    let value = b"\0\x03\0\0\0\0\0\0\0\x05\xff\xff\xff\xff\0\x01m\0\0\0\0\0\0\0\x09";
    assert_eq!(world.log[0].encode().unwrap().value.as_deref(), Some(&value[..]));
}

#[test]
fn a_cut_or_newer_record_is_an_error() {
    let mut world = World::new();
    let [a, _] = world.pair();
    world.commit(a.caller(), "orders", 1).unwrap();
    for record in world.log.iter().flat_map(Record::encode) {
        let value = record.value.as_deref().unwrap();
        for cut in 0..value.len() {
            assert_eq!(
                Record::decode(&record.key, Some(&value[..cut]), record.header(), None),
                Err(MalformedRecord::Garbled)
            );
        }
    }
    assert_eq!(Record::decode(b"\0\x63", None, None, None), Err(MalformedRecord::Newer(99)));
}

#[test]
fn groups_are_placed_by_javas_string_hash() {
    // These hash to 99162322, to a negative number, and to i32::MIN.
    assert_eq!(
        ["hello", "my-group", "polygenelubricants"].map(|id| partition_for(id, 50)),
        [22, 12, 0]
    );
}

#[test]
fn a_transactions_offset_counts_only_once_it_is_committed_even_across_a_crash() {
    let mut world = World::new();
    let is_pending =
        |world: &World| world.coordinator.offsets(GROUP).unwrap().is_pending("orders", 0);
    world.commit(OUTSIDER, "orders", 1).unwrap();
    world.commit_pending(7, "orders", 2);
    world.end_transaction(7, Verdict::Abort);
    assert_eq!((world.offset("orders"), is_pending(&world)), (Some(1), false));

    world.commit_pending(7, "orders", 3);
    world.advance(days(30));
    world.crash_and_recover();
    assert_eq!((world.offset("orders"), is_pending(&world)), (Some(1), true));

    world.end_transaction(7, Verdict::Commit);
    assert_eq!((world.offset("orders"), is_pending(&world)), (Some(3), false));
}

#[test]
fn of_the_offsets_that_count_the_last_in_the_log_wins_as_it_will_after_compaction() {
    let mut world = World::new();
    for topic in ["orders", "refunds"] {
        world.commit_pending(1, topic, 10);
        world.commit_pending(2, topic, 20);
    }
    world.commit(OUTSIDER, "refunds", 30).unwrap();
    world.end_transaction(2, Verdict::Commit);
    world.end_transaction(1, Verdict::Commit);

    for _ in 0..2 {
        assert_eq!((world.offset("orders"), world.offset("refunds")), (Some(20), Some(30)));
        world.crash_and_recover();
    }
}
