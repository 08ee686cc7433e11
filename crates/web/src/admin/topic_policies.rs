//! A topic's `retention`, `messageTTL` and `deduplicationEnabled`: other names for its settings.

use axum::response::Response;
use klamm_metadata::{ConfigResource, Operation, TopicSettings};
use serde::{Deserialize, Serialize};

use super::json::{Json, NotAForm, Query};
use super::policies::{DEDUPLICATION, RETENTION, Retention, TTL, Ttl, if_set};
use super::settings::Changes;
use super::topics::Subject;
use super::{Done, Failure};

#[derive(Deserialize)]
pub(super) struct Which {
    /// What is in force, and not only what the topic itself sets.
    #[serde(default)]
    applied: bool,
}

#[derive(Deserialize)]
pub(super) struct NewTtl {
    #[serde(rename = "messageTTL")]
    seconds: Ttl,
}

impl Subject {
    fn policy<T: Serialize>(
        &self,
        which: &Which,
        keys: &[&str],
        show: impl FnOnce(&TopicSettings) -> T,
    ) -> Result<Response, Failure> {
        let (topic, engine) = (self.topic(Operation::DescribeConfigs)?, &self.caller.engine);
        let is_shown = which.applied || keys.iter().any(|key| topic.overrides.contains_key(*key));
        let in_force = || TopicSettings::resolve(engine.settings(), &engine.image(), &topic);
        Ok(if_set(is_shown.then(|| show(&in_force()))))
    }

    async fn change(&self, changes: Changes) -> Done {
        let topic = self.topic(Operation::AlterConfigs)?;
        self.carry_out(changes.into_command(ConfigResource::Topic(topic.id))).await
    }
}

pub(super) async fn retention(
    subject: Subject,
    Query(which): Query<Which>,
) -> Result<Response, Failure> {
    subject.policy(&which, &RETENTION, |it| {
        Retention::new([it.retention_ms.map(i64::unsigned_abs), it.retention_bytes])
    })
}

pub(super) async fn set_retention(subject: Subject, Json(retention): Json<Retention>) -> Done {
    subject.change(retention.changes()?).await
}

pub(super) async fn remove_retention(subject: Subject) -> Done {
    subject.change(Changes::of(RETENTION, [None, None])).await
}

pub(super) async fn ttl(subject: Subject, Query(which): Query<Which>) -> Result<Response, Failure> {
    subject.policy(&which, &[TTL], |it| Ttl::new(it.ttl_ms.map_or(0, i64::unsigned_abs)))
}

pub(super) async fn set_ttl(
    subject: Subject,
    Query(NewTtl { seconds }): Query<NewTtl>,
    _: NotAForm,
) -> Done {
    subject.change(seconds.changes()?).await
}

pub(super) async fn remove_ttl(subject: Subject) -> Done {
    subject.change(Changes::of([TTL], [None])).await
}

pub(super) async fn deduplication(
    subject: Subject,
    Query(which): Query<Which>,
) -> Result<Response, Failure> {
    subject.policy(&which, &[DEDUPLICATION], |it| it.deduplicates)
}

pub(super) async fn set_deduplication(subject: Subject, Json(is_on): Json<bool>) -> Done {
    subject.change(Changes::of([DEDUPLICATION], [Some(is_on.to_string())])).await
}

pub(super) async fn remove_deduplication(subject: Subject) -> Done {
    subject.change(Changes::of([DEDUPLICATION], [None])).await
}
