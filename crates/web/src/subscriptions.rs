//! The metrics of per-record subscriptions, for the partitions that this node leads. Their backlog is
//! a group's lag, which the coordinator's node reports.

use klamm_engine::{Engine, SubscriptionStats};

use crate::exposition::Page;

/// A name, its help, and how to read it.
type Metric = (&'static str, &'static str, fn(&SubscriptionStats) -> u64);

#[rustfmt::skip]
const COUNTERS: [Metric; 7] = [
    ("klamm_subscription_deliveries_total", "Records handed to consumers.", |it| it.tally.delivered),
    ("klamm_subscription_redeliveries_total", "Those that had been handed out before.", |it| it.tally.redelivered),
    ("klamm_subscription_acceptances_total", "Records that consumers have accepted.", |it| it.tally.accepted),
    ("klamm_subscription_expiries_total", "Records passed over because their time to live had ended.", |it| it.tally.expired),
    ("klamm_subscription_dead_letters_total", "Records written to the dead-letter topic.", |it| it.tally.dead_lettered),
    ("klamm_subscription_discards_total", "Records given up with no dead-letter topic set.", |it| it.tally.discarded),
    ("klamm_subscription_failed_trees_total", "Deliveries of roots whose tuple tree has failed.", |it| it.tally.failed_trees),
];

#[rustfmt::skip]
const GAUGES: [Metric; 5] = [
    ("klamm_subscription_in_flight_records", "Records that consumers hold.", |it| it.in_flight as u64),
    ("klamm_subscription_delayed_records", "Records that have been read, and are not due yet.", |it| it.delayed as u64),
    ("klamm_subscription_unwritten_dead_letters", "Records that wait for the dead-letter topic.", |it| it.awaiting_dead_letter as u64),
    ("klamm_subscription_open_trees", "Roots that wait for their tuple tree.", |it| it.open_trees as u64),
    ("klamm_subscription_unwritten_notices", "Roots that wait for the outcome topic.", |it| it.unwritten_notices as u64),
];

pub(crate) fn render(page: &mut Page, engine: &Engine) {
    let all = engine.subscription_stats();
    for (name, help, value) in COUNTERS.into_iter().chain(GAUGES) {
        let mut family = page.of_either_kind(name, help);
        for stats in &all {
            let labels =
                [("namespace", stats.group.namespace.as_str()), ("group", &stats.group.name)];
            family.sample(&labels, value(stats));
        }
    }
}
