//! Clients that do anything at any time.

use klamm_coordinator::{GroupError, Reply};

use crate::world::*;

fn any_client(random: &mut fastrand::Rng) -> Client {
    let name = ["a", "b", "c"][random.usize(..3)];
    let offers: [&[&str]; 4] = [&["x"], &["x", "y"], &["y", "x"], &["y"]];
    let client = if random.bool() { Client::fixed(name) } else { Client::new(name) };
    let mut client = client.offering(offers[random.usize(..4)], &[random.u8(..2)]);
    client.join.fetches_id_first = random.bool();
    client.join.profile.rebalance_timeout = secs([0, 10, 60][random.usize(..3)]);
    client
}

#[test]
fn every_request_is_answered_once_no_commit_is_lost_and_nothing_is_left_behind() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::with(|settings| settings.max_members = 3);
        let mut clients: Vec<_> = (0..4).map(|_| any_client(&mut random)).collect();
        let (mut waiting, mut committed) = (Vec::new(), None);
        for turn in 0..300 {
            let who = random.usize(..clients.len());
            let client = clients[who].clone();
            match random.u8(..20) {
                0..=5 => waiting.push((who, world.join(&client))),
                6..=9 => waiting.push((who, world.sync(&client, &clients))),
                10..=11 => _ = world.heartbeat(&client),
                12..=13 => {
                    committed = world
                        .commit(client.caller(), "orders", turn)
                        .map(|()| turn)
                        .ok()
                        .or(committed)
                }
                14 => _ = world.leave(&client.join.member, None),
                15 => clients[who] = any_client(&mut random),
                16 if random.bool() => {
                    world.crash_and_recover();
                    waiting.clear();
                }
                _ => world.advance(secs(random.u64(..20))),
            }
            waiting.retain(|&(who, ticket)| {
                match world.replies.get(&ticket) {
                    Some(Reply::Joined(_)) => {
                        let joined = world.joined(&mut clients[who], ticket);
                        assert!(
                            !joined.protocol.is_empty() && !joined.leader.is_empty(),
                            "seed {seed}"
                        );
                    }
                    Some(Reply::Refused(GroupError::MemberIdRequired(id))) => {
                        clients[who].join.member = id.clone()
                    }
                    Some(Reply::Refused(GroupError::UnknownMember)) => {
                        clients[who].join.member = "".into()
                    }
                    Some(_) => {}
                    None => return true,
                }
                false
            });
            assert_eq!(world.offset("orders"), committed, "seed {seed}");
        }
        world.advance(days(8));
        assert!(
            waiting.iter().all(|(_, ticket)| world.replies.contains_key(ticket)),
            "seed {seed}"
        );
        assert_eq!(
            (world.coordinator.size_bytes(), world.coordinator.next_deadline()),
            (0, None),
            "seed {seed}"
        );
        world.crash_and_recover();
        assert_eq!(world.state(), None, "seed {seed}");
    }
}
