//! The metrics of replication and of the quorum.

use std::sync::atomic::Ordering::Relaxed;

use klamm_engine::Engine;
use klamm_metadata::BrokerState;

use crate::exposition::Page;

pub(crate) fn render(page: &mut Page, engine: &Engine) {
    render_partitions(page, engine);
    let counts = engine.replication_counts();
    for (name, help, count) in [
        (
            "klamm_leader_changes_total",
            "Partitions that this broker has taken over.",
            &counts.takeovers,
        ),
        (
            "klamm_in_sync_shrinks_total",
            "Times that a partition led here lost an in-sync replica.",
            &counts.shrinks,
        ),
        (
            "klamm_in_sync_expands_total",
            "Times that a partition led here gained one.",
            &counts.expansions,
        ),
        ("klamm_replicated_bytes_total", "Bytes copied from leaders.", &counts.copied_bytes),
    ] {
        page.counter(name, help).sample(&[], count.load(Relaxed));
    }
    render_quorum(page, engine);
}

fn render_partitions(page: &mut Page, engine: &Engine) {
    let (image, node) = (engine.image(), Some(engine.settings().node_id));
    let [mut led, mut thin, mut stuck, mut leaderless, mut moving] = [0; 5];
    for (_, topic, partition) in image.partitions() {
        leaderless += usize::from(partition.leader.is_none());
        moving += usize::from(partition.is_moving());
        if partition.leader == node {
            led += 1;
            // A replica that a move is still filling is not missed.
            thin += usize::from(partition.in_sync.len() < partition.original().len());
            stuck += usize::from(partition.in_sync.len() < image.min_in_sync(topic, partition));
        }
    }
    for (name, help, count) in [
        ("klamm_led_partitions", "Partitions that this broker leads.", led),
        (
            "klamm_under_replicated_partitions",
            "Those of them with a replica that is not in sync.",
            thin,
        ),
        ("klamm_under_min_in_sync_partitions", "Those of them that refuse acks=all.", stuck),
        (
            "klamm_leaderless_partitions",
            "Partitions in the cluster that have no leader.",
            leaderless,
        ),
        ("klamm_reassigning_partitions", "Partitions in the cluster that are being moved.", moving),
    ] {
        page.gauge(name, help).sample(&[], count);
    }
    let mut family = page.gauge("klamm_brokers", "Registered brokers, by state.");
    use BrokerState::{Active, Fenced, Stopping};
    for (state, name) in [(Active, "active"), (Stopping, "stopping"), (Fenced, "fenced")] {
        family.sample(&[("state", name)], image.brokers().filter(|it| it.state == state).count());
    }
}

fn render_quorum(page: &mut Page, engine: &Engine) {
    let (quorum, status) = (engine.quorum(), engine.quorum().status());
    let leads = status.leader == Some(engine.settings().node_id);
    let voters = || status.members.iter().filter(|member| member.votes);
    let mut gauge = |name, help, value: u64| page.gauge(name, help).sample(&[], value);
    gauge(
        "klamm_quorum_in_touch",
        "1 while the controller answers this node.",
        quorum.is_in_touch().into(),
    );
    gauge("klamm_quorum_is_leader", "1 on the controller.", leads.into());
    gauge("klamm_quorum_term", "Rises with each election in the quorum.", status.term);
    gauge("klamm_quorum_voters", "Voters in the quorum.", voters().count() as u64);
    gauge(
        "klamm_metadata_version",
        "The last metadata entry that this node has applied.",
        engine.image().version(),
    );
    if leads {
        let count = voters().filter(|member| member.is_in_touch).count() as u64;
        gauge(
            "klamm_quorum_voters_in_touch",
            "Voters that answer the controller. Only it reports this.",
            count,
        );
    }
}
