//! The settings in force for one group on one node.

use std::fmt::Debug;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

use super::{Layers, NodeSettings, Scope, Setting, split_list};
use crate::{Feature, GroupName, Image, Overrides, Refusal, TopicName};

const DEAD_LETTER_TOPIC: &str = "errors.deadletterqueue.topic.name";

/// Who gets which records. This is a stored format: add a variant at the end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SubscriptionType {
    /// As in Kafka: the group is what its first consumer makes it.
    #[default]
    Any,
    Exclusive,
    Failover,
    Shared,
    KeyShared,
}

impl SubscriptionType {
    const ALL: [Self; 5] =
        [Self::Any, Self::Exclusive, Self::Failover, Self::Shared, Self::KeyShared];

    pub fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Exclusive => "exclusive",
            Self::Failover => "failover",
            Self::Shared => "shared",
            Self::KeyShared => "key_shared",
        }
    }

    /// Whether one consumer gets everything.
    pub fn is_solo(self) -> bool {
        matches!(self, Self::Exclusive | Self::Failover)
    }

    /// Whether only share consumers may join.
    pub fn is_per_record(self) -> bool {
        matches!(self, Self::Shared | Self::KeyShared)
    }
}

/// Where a share group starts in a topic that is new to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetReset {
    Earliest,
    Latest,
    Before(Duration),
}

impl OffsetReset {
    pub(super) fn parse(text: &str) -> Option<Self> {
        match text.strip_prefix("by_duration:") {
            None if text == "earliest" => Some(Self::Earliest),
            None => (text == "latest").then_some(Self::Latest),
            Some(span) => {
                let span = span.parse::<Span>().ok()?;
                let length = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
                length.try_into().ok().map(Self::Before)
            }
        }
    }
}

/// The pace of a member's heartbeats.
#[derive(Clone, Copy, Debug)]
pub struct GroupTiming {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub assignment_interval: Duration,
}

/// How a share group's records are handed out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeliveryRules {
    pub is_keyed: bool,
    pub max_in_flight_per_key: usize,
    pub lock_duration: Duration,
    /// `u16::MAX` is no limit.
    pub max_deliveries: u16,
    pub max_locks: usize,
    /// Takes the place of `max_locks` for Pulsar's consumers who share a partition.
    pub max_unacked: usize,
    pub heeds_delays: bool,
    pub look_ahead: usize,
    pub backoff_ms: i64,
    pub max_backoff_ms: i64,
    pub reset: OffsetReset,
    pub reads_committed: bool,
    pub allows_renewal: bool,
    pub dead_letters: Option<DeadLetters>,
    pub trees: Option<TreeRules>,
}

impl DeliveryRules {
    /// The rules for *subscribers*, which are Pulsar's consumers: each holds a record for as long as it
    /// is connected. A record is given up only where there is a dead-letter topic for it.
    pub fn for_subscribers(&self, kind: SubscriptionType, is_durable: bool) -> Self {
        const FOR_EVER: Duration = Duration::from_hours(24 * 365 * 30);
        let dead_letters = self.dead_letters.clone().filter(|_| is_durable && !kind.is_solo());
        Self {
            is_keyed: kind == SubscriptionType::KeyShared,
            lock_duration: FOR_EVER,
            max_deliveries: if dead_letters.is_some() { self.max_deliveries } else { u16::MAX },
            max_locks: if kind.is_solo() { usize::MAX } else { self.max_unacked },
            heeds_delays: !kind.is_solo(),
            reads_committed: true,
            dead_letters,
            trees: None,
            ..*self
        }
    }

    /// Whether a record that has been delivered this often gets no further delivery.
    pub fn is_spent(&self, deliveries: u16) -> bool {
        deliveries >= self.max_deliveries && self.max_deliveries < u16::MAX
    }
}

/// For a group whose records are the roots of tuple trees.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeRules {
    pub stages: Vec<TreeStage>,
    pub timeout: Duration,
    pub max_nodes: usize,
    pub max_open: usize,
    pub outcome_topic: Option<String>,
}

impl TreeRules {
    pub const OUTCOME_TOPIC: &str = "klamm.tree.outcome.topic";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeStage {
    pub topic: Arc<str>,
    pub group: Arc<str>,
}

impl TreeStage {
    pub(super) const MOST: usize = 256;

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (topic, group) =
            text.split_once(':').map(|(topic, group)| (topic.trim(), group.trim()))?;
        (TopicName::check(topic).is_ok() && !group.is_empty())
            .then(|| Self { topic: topic.into(), group: group.into() })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetters {
    pub topic: String,
    pub copies_records: bool,
    pub creates_topic: bool,
    /// What the topic's name must start with.
    pub prefix: String,
}

/// Looks a group's settings up as they are asked for.
#[derive(Clone, Copy)]
pub struct GroupConfig<'a> {
    layers: Layers<'a>,
    overrides: &'a Overrides,
    has_dead_letters: bool,
}

impl<'a> GroupConfig<'a> {
    pub fn new(node: &'a NodeSettings, image: &'a Image, group: &GroupName) -> Self {
        let layers = Layers::of_group(node, image, group);
        let has_dead_letters = image.feature(Feature::Share) >= 2;
        Self { layers, overrides: image.group_overrides(group), has_dead_letters }
    }

    /// The same group, if these were its own settings.
    pub fn with(self, overrides: &'a Overrides) -> Self {
        Self { overrides, ..self }
    }

    pub fn subscription_type(self) -> SubscriptionType {
        let name: String = self.get("klamm.subscription.type");
        SubscriptionType::ALL.into_iter().find(|it| it.name() == name).unwrap_or_default()
    }

    pub fn consumer_timing(self) -> GroupTiming {
        self.timing([
            "consumer.session.timeout.ms",
            "consumer.heartbeat.interval.ms",
            "consumer.assignment.interval.ms",
        ])
    }

    pub fn share_timing(self) -> GroupTiming {
        self.timing([
            "share.session.timeout.ms",
            "share.heartbeat.interval.ms",
            "share.assignment.interval.ms",
        ])
    }

    pub fn delivery(self) -> DeliveryRules {
        let topic: String = self.get(DEAD_LETTER_TOPIC);
        DeliveryRules {
            is_keyed: self.subscription_type() == SubscriptionType::KeyShared,
            max_in_flight_per_key: self.get("klamm.key.max.in.flight"),
            lock_duration: Duration::from_millis(self.bounded("share.record.lock.duration.ms")),
            max_deliveries: self.bounded("share.delivery.count.limit") as u16,
            max_locks: self.bounded("share.partition.max.record.locks") as usize,
            max_unacked: self.get("klamm.pulsar.max.unacked"),
            heeds_delays: true,
            look_ahead: self.get("klamm.subscription.look.ahead"),
            backoff_ms: self.get("klamm.redelivery.backoff.ms"),
            max_backoff_ms: self.get("klamm.redelivery.backoff.max.ms"),
            reset: OffsetReset::parse(&self.get::<String>("share.auto.offset.reset"))
                .expect("the value was checked against its kind"),
            reads_committed: self.get::<String>("share.isolation.level") == "read_committed",
            allows_renewal: self.get("share.renew.acknowledge.enable"),
            dead_letters: (self.has_dead_letters && !topic.is_empty()).then(|| DeadLetters {
                topic,
                copies_records: self.get("errors.deadletterqueue.copy.record.enable"),
                creates_topic: (self.layers)
                    .broker_value("errors.deadletterqueue.auto.create.topics.enable"),
                prefix: self.layers.broker_value("errors.deadletterqueue.topic.name.prefix"),
            }),
            trees: self.trees(),
        }
    }

    pub fn trees(self) -> Option<TreeRules> {
        let stages: String = self.get("klamm.tree.stages");
        (!stages.is_empty()).then(|| TreeRules {
            stages: split_list(&stages).filter_map(TreeStage::parse).collect(),
            timeout: Duration::from_millis(self.get("klamm.tree.timeout.ms")),
            max_nodes: self.get("klamm.tree.max.nodes"),
            max_open: self.get("klamm.tree.max.open"),
            outcome_topic: Some(self.get::<String>(TreeRules::OUTCOME_TOPIC))
                .filter(|it| !it.is_empty()),
        })
    }

    /// Whether the group's own settings lie within this broker's bounds, and fit together.
    pub fn check(self) -> Result<(), Refusal> {
        let refuse = |reason| Err(Refusal::InvalidConfig(reason));
        for (key, value) in self.overrides {
            if let Some([(min_key, min), (max_key, max)]) = self.bounds(key)
                && value.parse().is_ok_and(|value| !(min..=max).contains(&value))
            {
                return refuse(format!(
                    "{key} must be from {min} ({min_key}) to {max} ({max_key})."
                ));
            }
        }
        for (kind, timing) in [("consumer", self.consumer_timing()), ("share", self.share_timing())]
        {
            if timing.session_timeout <= timing.heartbeat_interval {
                let key = format!("{kind}.session.timeout.ms");
                return refuse(format!("{key} must be more than the heartbeat interval."));
            }
        }
        match self.overrides.get(DEAD_LETTER_TOPIC).filter(|name| !name.is_empty()) {
            Some(name) if name.starts_with("__") => {
                refuse(format!("{DEAD_LETTER_TOPIC} cannot start with __."))
            }
            Some(name) => TopicName::check(name)
                .or_else(|error| refuse(format!("Invalid value for {DEAD_LETTER_TOPIC}: {error}"))),
            None => Ok(()),
        }
    }

    fn timing(self, keys: [&str; 3]) -> GroupTiming {
        let [session_timeout, heartbeat_interval, assignment_interval] =
            keys.map(|key| Duration::from_millis(self.bounded(key)));
        GroupTiming { session_timeout, heartbeat_interval, assignment_interval }
    }

    fn get<T: FromStr<Err: Debug>>(self, key: &str) -> T {
        let setting = Setting::find(Scope::Group, key).expect("the key is in the registry");
        let text = self.layers.own_or_inherited(setting, self.overrides);
        text.expect("the setting has a default").parse().expect("checked against its kind")
    }

    /// A namespace's value was never checked against this broker's bounds, and those may change.
    fn bounded(self, key: &str) -> u64 {
        let is_chosen = self.overrides.contains_key(key) || self.layers.inherited.contains_key(key);
        match is_chosen.then(|| self.bounds(key)).flatten() {
            Some([(_, min), (_, max)]) => self.get::<u64>(key).max(min).min(max),
            None => self.get(key),
        }
    }

    /// The broker's least and most for a setting, each with its key.
    fn bounds(self, key: &str) -> Option<[(&'static str, u64); 2]> {
        let (kind, name) = key.split_once('.')?;
        let bound = |which| {
            let setting = Setting::find(Scope::Broker, &format!("group.{kind}.{which}.{name}"))?;
            Some((setting.name, self.layers.broker_value(setting.name)))
        };
        Some([bound("min")?, bound("max")?])
    }
}
