//! The limits of a namespace or a tenant. A tenant's apply to all its namespaces together.

use std::str::FromStr;

use super::{Kind, Setting};
use crate::Overrides;

const BYTES: &str = "klamm.quota.bytes";
const ACTION: &str = "klamm.quota.action";
/// Under `evict` a segment holds at most this share of the quota, since segments go whole.
const SEGMENTS_PER_QUOTA: u64 = 16;

#[rustfmt::skip]
pub(super) const KEYS: &[Setting] = &[
    Setting::optional(BYTES, Kind::long(0),
        "The most bytes that its topics may store, with every replica counted."),
    Setting::new(ACTION, Kind::Choice(&["hold", "refuse", "evict"]), "hold",
        "At klamm.quota.bytes, hold makes producers wait and retry, refuse fails them, and evict deletes the oldest records."),
    Setting::optional("klamm.quota.producer.byte.rate", Kind::long(1),
        "The bytes a second that all its clients may send to one broker."),
    Setting::optional("klamm.quota.consumer.byte.rate", Kind::long(1),
        "The bytes a second that all its clients may fetch from one broker."),
    Setting::optional("klamm.quota.partitions", Kind::int(0),
        "The most partitions that its topics may have."),
    Setting::optional("klamm.quota.connections", Kind::int(0),
        "The most connections that its clients may have to one broker."),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub bytes: Option<u64>,
    /// A namespace's applies whether it is its own quota that is used up, or its tenant's.
    pub action: QuotaAction,
    pub producer_byte_rate: Option<u64>,
    pub consumer_byte_rate: Option<u64>,
    pub partitions: Option<usize>,
    pub connections: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QuotaAction {
    #[default]
    Hold,
    Refuse,
    Evict,
}

impl Limits {
    /// A namespace's and its tenant's. `inherited` is the one's settings over the other's, and is left
    /// with the tighter of their disk quotas.
    pub(crate) fn resolve(
        own: &Overrides,
        tenant: &Overrides,
        inherited: &mut Overrides,
    ) -> (Self, Self) {
        let (own, tenant) = (Self::of(own), Self::of(tenant));
        let tighter = own.bytes.into_iter().chain(tenant.bytes).min();
        inherited.extend(tighter.map(|bytes| (BYTES.into(), bytes.to_string())));
        (Self { action: Self::of(inherited).action, ..own }, tenant)
    }

    pub(crate) fn of(overrides: &Overrides) -> Self {
        fn get<T: FromStr>(overrides: &Overrides, key: &str) -> Option<T> {
            overrides.get(key)?.parse().ok()
        }
        Self {
            bytes: get(overrides, BYTES),
            action: match overrides.get(ACTION).map(String::as_str) {
                Some("refuse") => QuotaAction::Refuse,
                Some("evict") => QuotaAction::Evict,
                _ => QuotaAction::Hold,
            },
            producer_byte_rate: get(overrides, "klamm.quota.producer.byte.rate"),
            consumer_byte_rate: get(overrides, "klamm.quota.consumer.byte.rate"),
            partitions: get(overrides, "klamm.quota.partitions"),
            connections: get(overrides, "klamm.quota.connections"),
        }
    }

    pub(super) fn max_segment_bytes(&self) -> Option<u64> {
        let quota = self.bytes.filter(|_| self.action == QuotaAction::Evict)?;
        Some(quota / SEGMENTS_PER_QUOTA)
    }
}
