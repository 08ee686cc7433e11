//! The settings of a group. They apply to the consumer protocol of KIP-848.

use super::{Kind, Setting};

#[rustfmt::skip]
pub(super) const ALL: &[Setting] = &[
    Setting::new("consumer.session.timeout.ms", Kind::int(1), "45000",
        "How long a member may be silent before it is removed.")
        .broker_key("group.consumer.session.timeout.ms"),
    Setting::new("consumer.heartbeat.interval.ms", Kind::int(1), "5000",
        "How often a member sends a heartbeat.")
        .broker_key("group.consumer.heartbeat.interval.ms"),
    Setting::new("consumer.assignment.interval.ms", Kind::int(0), "1000",
        "The least time between two assignments, so that members who come together share one.")
        .broker_key("group.consumer.assignment.interval.ms"),
];
