//! Pulsar's `retention`, `messageTTL`, `deduplication` and `backlogQuota`: other names for a
//! namespace's settings.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use klamm_metadata::settings::{Layers, QuotaAction, Scope};
use klamm_metadata::{ConfigResource, Namespace, Operation, Space};
use serde::{Deserialize, Serialize};

use super::json::{Json, Named, Query};
use super::settings::{self, Changes};
use super::{Done, Failure, Reply};
use crate::login::Caller;

pub(super) const RETENTION: [&str; 2] = ["retention.ms", "retention.bytes"];
const RETENTION_UNITS: [u64; 2] = [60_000, 1 << 20];
pub(super) const TTL: &str = "klamm.ttl.ms";
pub(super) const DEDUPLICATION: &str = "klamm.pulsar.deduplication";
const QUOTA: [&str; 2] = ["klamm.quota.bytes", "klamm.quota.action"];
const UNLIMITED: i64 = -1;

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Retention {
    #[serde(rename = "retentionTimeInMinutes")]
    minutes: i64,
    #[serde(rename = "retentionSizeInMB")]
    mebibytes: i64,
}

impl Retention {
    /// `None` if the namespace sets neither limit. One that it does not set is shown as inherited.
    pub(super) fn of(caller: &Caller, namespace: &Namespace, space: &Space) -> Option<Self> {
        RETENTION.iter().find(|&&key| space.overrides.contains_key(key))?;
        let (mut overrides, image) =
            (settings::of_its_tenant(caller, namespace), caller.engine.image());
        overrides.extend(space.overrides.clone());
        let layers = Layers::new(caller.engine.settings(), &image);
        Some(Self::new(RETENTION.map(|key| {
            let mut all = layers.describe(Scope::Topic, &overrides);
            all.find(|it| it.setting.name == key)?.value?.parse().ok()
        })))
    }

    /// From milliseconds and bytes.
    pub(super) fn new(limits: [Option<u64>; 2]) -> Self {
        let scale =
            |at: usize| limits[at].map_or(UNLIMITED, |it| it.div_ceil(RETENTION_UNITS[at]) as i64);
        // Pulsar's clients have 32 bits for it.
        Self { minutes: scale(0).min(i32::MAX.into()), mebibytes: scale(1) }
    }

    pub(super) fn changes(self) -> Result<Changes, Failure> {
        let scale = |amount: i64, unit: u64| match amount {
            UNLIMITED => Ok(Some(amount.to_string())),
            1.. => Ok(Some(amount.saturating_mul(unit as i64).to_string())),
            // Pulsar's 0 drops only what has been acknowledged. Here it would drop everything.
            _ => Err(Failure::invalid(
                "A retention is above 0, or -1 for no limit. It deletes records whether or not they \
                 have been read.",
            )),
        };
        let [time, size] = RETENTION_UNITS;
        Ok(Changes::of(RETENTION, [scale(self.minutes, time)?, scale(self.mebibytes, size)?]))
    }
}

pub(super) async fn retention(
    caller: Caller,
    Named(namespace): Named,
) -> Result<Response, Failure> {
    let space = caller.inspect(&namespace, Operation::DescribeConfigs)?;
    Ok(if_set(Retention::of(&caller, &namespace, &space)))
}

pub(super) fn if_set(policy: Option<impl Serialize>) -> Response {
    policy.map_or_else(|| StatusCode::NO_CONTENT.into_response(), |it| Json(it).into_response())
}

pub(super) async fn set_retention(
    caller: Caller,
    Named(namespace): Named,
    Json(retention): Json<Retention>,
) -> Done {
    retention.changes()?.apply(&caller, ConfigResource::Namespace(namespace)).await
}

pub(super) async fn remove_retention(caller: Caller, Named(namespace): Named) -> Done {
    Changes::of(RETENTION, [None, None]).apply(&caller, ConfigResource::Namespace(namespace)).await
}

/// In seconds. 0 is no limit, whatever the tenant has.
#[derive(Deserialize, Serialize)]
pub(super) struct Ttl(i32);

impl Ttl {
    pub(super) fn of(space: &Space) -> Option<Self> {
        Some(Self::new(space.overrides.get(TTL)?.parse().unwrap_or(0)))
    }

    pub(super) fn new(ms: u64) -> Self {
        Self(ms.div_ceil(1_000).try_into().unwrap_or(i32::MAX))
    }

    pub(super) fn changes(self) -> Result<Changes, Failure> {
        if self.0 < 0 {
            return Err(Failure::invalid("A time to live is seconds above 0, or 0 for no limit."));
        }
        Ok(Changes::of([TTL], [Some((i64::from(self.0) * 1_000).to_string())]))
    }
}

pub(super) async fn ttl(caller: Caller, Named(namespace): Named) -> Result<Response, Failure> {
    Ok(if_set(Ttl::of(&*caller.inspect(&namespace, Operation::DescribeConfigs)?)))
}

pub(super) async fn set_ttl(caller: Caller, Named(namespace): Named, Json(ttl): Json<Ttl>) -> Done {
    ttl.changes()?.apply(&caller, ConfigResource::Namespace(namespace)).await
}

pub(super) async fn remove_ttl(caller: Caller, Named(namespace): Named) -> Done {
    Changes::of([TTL], [None]).apply(&caller, ConfigResource::Namespace(namespace)).await
}

pub(super) fn deduplicates(space: &Space) -> Option<bool> {
    space.overrides.get(DEDUPLICATION)?.parse().ok()
}

pub(super) async fn deduplication(
    caller: Caller,
    Named(namespace): Named,
) -> Result<Response, Failure> {
    Ok(if_set(deduplicates(&*caller.inspect(&namespace, Operation::DescribeConfigs)?)))
}

pub(super) async fn set_deduplication(
    caller: Caller,
    Named(namespace): Named,
    Json(is_on): Json<bool>,
) -> Done {
    let changes = Changes::of([DEDUPLICATION], [Some(is_on.to_string())]);
    changes.apply(&caller, ConfigResource::Namespace(namespace)).await
}

pub(super) async fn remove_deduplication(caller: Caller, Named(namespace): Named) -> Done {
    Changes::of([DEDUPLICATION], [None]).apply(&caller, ConfigResource::Namespace(namespace)).await
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum QuotaType {
    #[default]
    DestinationStorage,
    MessageAge,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WhichQuota {
    #[serde(default)]
    backlog_quota_type: QuotaType,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Quota {
    /// The older name of `limitSize`. Pulsar has both.
    limit: Option<i64>,
    limit_size: Option<i64>,
    limit_time: Option<i64>,
    policy: Policy,
}

#[derive(Deserialize, Serialize)]
enum Policy {
    #[serde(rename = "producer_request_hold")]
    Hold,
    #[serde(rename = "producer_exception")]
    Refuse,
    #[serde(rename = "consumer_backlog_eviction")]
    Evict,
}

impl Quota {
    pub(super) fn of(space: &Space) -> BTreeMap<QuotaType, Self> {
        let policy = match space.limits.action {
            QuotaAction::Hold => Policy::Hold,
            QuotaAction::Refuse => Policy::Refuse,
            QuotaAction::Evict => Policy::Evict,
        };
        let limit = space.limits.bytes.and_then(|bytes| bytes.try_into().ok());
        let quota = Self { limit, limit_size: limit, limit_time: Some(UNLIMITED), policy };
        limit.map(|_| (QuotaType::DestinationStorage, quota)).into_iter().collect()
    }

    pub(super) fn changes(self, kind: QuotaType) -> Result<Changes, Failure> {
        if kind == QuotaType::MessageAge || self.limit_time.is_some_and(|seconds| seconds > 0) {
            return Err(Failure::invalid("A quota limits bytes. To limit age, set a retention."));
        }
        let bytes = self.limit_size.or(self.limit);
        let bytes = bytes.ok_or_else(|| Failure::invalid("A quota needs a limitSize."))?;
        let action = match self.policy {
            Policy::Hold => "hold",
            Policy::Refuse => "refuse",
            Policy::Evict => "evict",
        };
        Ok(Changes::of(QUOTA, [(bytes >= 0).then(|| bytes.to_string()), Some(action.to_owned())]))
    }
}

pub(super) async fn quotas(
    caller: Caller,
    Named(namespace): Named,
) -> Reply<BTreeMap<QuotaType, Quota>> {
    Ok(Json(Quota::of(&*caller.inspect(&namespace, Operation::DescribeConfigs)?)))
}

pub(super) async fn set_quota(
    caller: Caller,
    Named(namespace): Named,
    Query(which): Query<WhichQuota>,
    Json(quota): Json<Quota>,
) -> Done {
    let changes = quota.changes(which.backlog_quota_type)?;
    changes.apply(&caller, ConfigResource::Namespace(namespace)).await
}

pub(super) async fn remove_quota(
    caller: Caller,
    Named(namespace): Named,
    Query(which): Query<WhichQuota>,
) -> Done {
    let changes = match which.backlog_quota_type {
        QuotaType::DestinationStorage => Changes::of(QUOTA, [None, None]),
        QuotaType::MessageAge => Changes::default(),
    };
    changes.apply(&caller, ConfigResource::Namespace(namespace)).await
}
