//! Holds compaction back for a backup, and brings a backup's metadata back.
//!
//! A topic that is being restored is a mirror that belongs to no link. So only the restore can write to
//! it, and it is opened as any mirror is.

use std::sync::Arc;

use klamm_protocol::TopicId;
use serde::{Deserialize, Serialize};

use super::links::enter;
use super::topics::PartitionQuotas;
use super::{Decision, NewTopic, Outcome, Refusal, check_count, topics};
use crate::{Image, Mirror, Overrides, Phase, Record, RegistryEdit, Tenant, User};

const MAX_HOLDS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BackupChange {
    /// Until a time that has passed, it ends the hold.
    Hold {
        backup: u64,
        until_ms: i64,
        now_ms: i64,
        is_renewal: bool,
    },
    /// Takes on those of a backup's records that overwrite nothing.
    Adopt {
        records: Vec<Record>,
        is_in_use: bool,
    },
    Create {
        backup: u64,
        topic: NewTopic,
        source_id: TopicId,
        now_ms: i64,
    },
    /// Ends the copying of a topic, and then opens it.
    Advance {
        backup: u64,
        topic: TopicId,
        to: Phase,
    },
}

pub(super) fn change(image: &Image, change: BackupChange) -> Result<Decision, Refusal> {
    match change {
        BackupChange::Hold { backup, until_ms, now_ms, is_renewal } => {
            let mut holds = image.backup_holds().clone();
            if holds.insert(backup, until_ms).is_none_or(|before| before <= now_ms) && is_renewal {
                let why =
                    "The backup has stood still for so long that logs may have been compacted.";
                return Err(Refusal::InvalidEntry(why.into()));
            }
            holds.retain(|_, until_ms| *until_ms > now_ms);
            check_count(holds.len().saturating_sub(1), MAX_HOLDS, "backups at a time")?;
            Ok(Decision::done([Record::BackupHolds(holds)]))
        }
        BackupChange::Adopt { mut records, is_in_use } => {
            records.retain(|record| !is_in_use || !may_have_been_revoked(image, record));
            let adopted = records.into_iter().filter_map(|it| adopt(image, it).transpose());
            Ok(Decision::done(adopted.collect::<Result<Vec<_>, _>>()?))
        }
        BackupChange::Create { backup, topic, source_id, now_ms } => {
            let mut topic = topics::build(image, topic, PartitionQuotas::Waived)?;
            topic.mirror = Some(Arc::new(Mirror {
                link: backup,
                source_name: topic.name.shared_str().clone(),
                source_id: Some(source_id),
                created_ms: now_ms,
                phase: if topic.is_in_memory() { Phase::Open } else { Phase::Copying },
                fault: None,
                settings: Overrides::new(),
            }));
            let topic = Arc::new(topic);
            let records = vec![Record::Topic(topic.clone())];
            Ok(Decision { records, outcome: Outcome::Created(topic) })
        }
        BackupChange::Advance { backup, topic, to } => {
            let topic = image.topic_by_id(topic).ok_or(Refusal::UnknownTopic)?;
            let mirror = topic.mirror.as_deref().filter(|it| it.link == backup);
            let mirror = mirror.ok_or(Refusal::Outdated)?;
            Ok(Decision::done(match (mirror.phase, to) {
                (Phase::Copying, Phase::Sealing { .. }) | (Phase::Sealing { .. }, Phase::Open) => {
                    enter(image, topic, mirror, to)
                }
                _ => Vec::new(),
            }))
        }
    }
}

fn may_have_been_revoked(image: &Image, record: &Record) -> bool {
    match record {
        Record::Acl { namespace, .. }
        | Record::ClientQuotas { namespace, .. }
        | Record::User { user: User { home: namespace, .. }, .. } => {
            image.tenancy().space(namespace).is_some()
        }
        Record::Feature { .. } | Record::BrokerOverrides { .. } => true,
        _ => false,
    }
}

fn adopt(image: &Image, record: Record) -> Result<Option<Record>, Refusal> {
    let tenancy = image.tenancy();
    let is_wanted = match &record {
        Record::Tenant(new) => tenancy
            .tenant(&new.name)
            .is_none_or(|it| **it == Tenant { name: it.name.clone(), ..Tenant::default() }),
        Record::Namespace { namespace, overrides, .. } => {
            tenancy.tenant(namespace.tenant()).ok_or(Refusal::UnknownTenant)?;
            let here = tenancy.space(namespace);
            let (id, namespace) = (here.map_or(image.version(), |it| it.id), namespace.clone());
            let record = Record::Namespace { namespace, id, overrides: overrides.clone() };
            return Ok(here.is_none_or(|it| it.overrides.is_empty()).then_some(record));
        }
        Record::Acl { is_present, .. } => *is_present,
        Record::User { user, .. } => tenancy.credentials(user).is_none(),
        Record::ClientQuotas { namespace, entity, .. } => {
            tenancy.space(namespace).is_none_or(|it| !it.quotas.contains_key(entity))
        }
        Record::GroupOverrides { group, .. } => {
            tenancy.space(&group.namespace).is_some() && image.group_overrides(group).is_empty()
        }
        Record::BrokerOverrides { node: None, .. } => image.broker_overrides().of(None).is_empty(),
        Record::Feature { feature, level } => {
            feature.levels().contains(level) && image.topics().all(|it| it.name.is_internal())
        }
        // A producer that outlives the cluster must not share its id with a new one.
        Record::NextProducerId(next) => *next > image.next_producer_id(),
        Record::Registry { namespace, edits, .. } => {
            let here =
                tenancy.space(namespace).map(|it| &it.registry).filter(|it| it.revision() > 0);
            let is_lacking = |edit: &RegistryEdit| match (edit, here) {
                (RegistryEdit::Schema(id, schema), Some(here)) => {
                    here.schema(*id).is_none_or(|it| it.shape != schema.shape)
                }
                _ => false,
            };
            if edits.iter().any(is_lacking) {
                return Err(Refusal::InvalidEntry(format!(
                    "Namespace {namespace} has other schemas than the backup."
                )));
            }
            here.is_none()
        }
        _ => false,
    };
    Ok(is_wanted.then_some(record))
}
