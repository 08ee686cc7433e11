//! Links, and the phases of their mirrors.
//!
//! Sealing and opening each raise a mirror's leader epochs. The first fences every append of the
//! link, and the second tells the source's producers from this cluster's.

use std::sync::Arc;

use klamm_protocol::TopicId;
use serde::{Deserialize, Serialize};

use super::{ConfigChange, ConfigResource, Decision, NewTopic, Outcome, Refusal};
use super::{check_count, configs, topics};
use crate::names::check_layer_name;
use crate::{
    Image, Link, LinkMode, LinkOptions, LinkState, Mirror, Namespace, Overrides, Partition, Phase,
    Record, Topic,
};

const MAX_NAMESPACE_LINKS: usize = 100;
const MAX_LINKS: usize = 1_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "it lives for one command")]
pub enum LinkChange {
    Create(Arc<Link>),
    /// To the link with this id.
    To(u64, LinkEdit),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum LinkEdit {
    Alter(LinkOptions),
    Pause,
    /// Also calls off promotions that still wait, and lets stopped topics be tried again.
    Resume,
    /// With no topics, the whole link.
    Promote(Option<Vec<TopicId>>),
    FailOver(Option<Vec<TopicId>>),
    Delete,

    // The rest come from the link itself.
    Create {
        topic: NewTopic,
        source_name: Arc<str>,
        source_id: Option<TopicId>,
        now_ms: i64,
    },
    Grow {
        topic: TopicId,
        total: i32,
    },
    Follow {
        topic: TopicId,
        settings: Overrides,
    },
    Stop {
        topic: TopicId,
        fault: String,
    },
    /// The topic has been drained, in so many partitions.
    Seal {
        topic: TopicId,
        partitions: i32,
    },
    Open(TopicId),
    /// A promotion has found nothing more to do.
    End,
}

pub(super) fn change(
    image: &Image,
    namespace: Namespace,
    change: LinkChange,
) -> Result<Decision, Refusal> {
    let links = &image.tenancy().space(&namespace).ok_or(Refusal::UnknownNamespace)?.links;
    match change {
        LinkChange::Create(link) => {
            check_layer_name(&link.name).map_err(|_| invalid(BAD_NAME))?;
            if links.contains_key(&link.name) {
                return Err(Refusal::Exists(format!("Link {}", link.name)));
            }
            check_count(links.len(), MAX_NAMESPACE_LINKS, "links in a namespace")?;
            check_count(image.tenancy().links().count(), MAX_LINKS, "links")?;
            Ok(Decision::done([Record::Link { namespace, link }]))
        }
        LinkChange::To(id, edit) => {
            let link = links.values().find(|link| link.id == id).ok_or(Refusal::UnknownLink)?;
            Editor { image, namespace, link }.edit(edit)
        }
    }
}

const BAD_NAME: &str = "A link's name has 1 to 100 ASCII letters, digits, '.', '_' and '-'.";

fn invalid(reason: &str) -> Refusal {
    Refusal::InvalidEntry(reason.to_owned())
}

struct Editor<'a> {
    image: &'a Image,
    namespace: Namespace,
    link: &'a Link,
}

impl<'a> Editor<'a> {
    fn edit(&self, edit: LinkEdit) -> Result<Decision, Refusal> {
        let records = match edit {
            LinkEdit::Alter(options) => vec![self.record(Link { options, ..self.link.clone() })],
            LinkEdit::Pause | LinkEdit::Resume if self.link.state == LinkState::Ended => {
                return Err(invalid("The link has ended: its topics cannot be mirrors again."));
            }
            LinkEdit::Pause => vec![self.in_state(LinkState::Paused)],
            LinkEdit::Resume => self.resume(),
            LinkEdit::Promote(_) | LinkEdit::FailOver(_) if self.link.mode == LinkMode::Merge => {
                return Err(invalid("The topics of a merge link take writes already."));
            }
            LinkEdit::Promote(chosen) => self.promote(chosen)?,
            LinkEdit::FailOver(chosen) => self.fail_over(chosen)?,
            LinkEdit::Delete => self.delete()?,
            LinkEdit::Create { topic, source_name, source_id, now_ms } => {
                return self.create(topic, (source_name, source_id), now_ms);
            }
            LinkEdit::Grow { topic, total } => {
                if self.link.mode == LinkMode::Mirror {
                    self.mirror(topic, Mirror::is_copied)?;
                }
                return topics::add_partitions(self.image, topic, total, None);
            }
            LinkEdit::Follow { topic, settings } => self.follow(topic, settings)?,
            LinkEdit::Stop { topic, fault } => {
                let (_, mirror) = self.mirror(topic, Mirror::is_copied)?;
                vec![changed(topic, Mirror { fault: Some(fault), ..mirror.clone() })]
            }
            LinkEdit::Seal { topic, partitions } => {
                let (topic, mirror) =
                    self.mirror(topic, |it| it.is_copied() && it.phase == Phase::Draining)?;
                if topic.partition_count() != partitions {
                    return Err(Refusal::Outdated);
                }
                enter(self.image, topic, mirror, Phase::Sealing { is_promotion: true })
            }
            LinkEdit::Open(topic) => {
                let is_sealed = |it: &Mirror| matches!(it.phase, Phase::Sealing { .. });
                let (topic, mirror) = self.mirror(topic, is_sealed)?;
                enter(self.image, topic, mirror, Phase::Open)
            }
            LinkEdit::End
                if self.link.state == LinkState::Promoting && self.closed().next().is_none() =>
            {
                vec![self.in_state(LinkState::Ended)]
            }
            LinkEdit::End => return Err(Refusal::Outdated),
        };
        Ok(Decision::done(records))
    }

    fn record(&self, link: Link) -> Record {
        Record::Link { namespace: self.namespace.clone(), link: Arc::new(link) }
    }

    fn in_state(&self, state: LinkState) -> Record {
        self.record(Link { state, ..self.link.clone() })
    }

    /// The mirrors that take no writes.
    fn closed(&self) -> impl Iterator<Item = (&'a Topic, &'a Mirror)> + use<'a> {
        self.image.mirrors(&self.namespace, self.link.id).filter(|(_, it)| it.phase != Phase::Open)
    }

    fn mirror(
        &self,
        id: TopicId,
        is_fit: impl Fn(&Mirror) -> bool,
    ) -> Result<(&'a Topic, &'a Mirror), Refusal> {
        let topic = self.image.topic_by_id(id).ok_or(Refusal::UnknownTopic)?;
        let mirror = topic.mirror.as_deref().filter(|it| it.link == self.link.id && is_fit(it));
        Ok((topic, mirror.ok_or(Refusal::Outdated)?))
    }

    fn chosen(&self, ids: Option<Vec<TopicId>>) -> Result<Vec<(&'a Topic, &'a Mirror)>, Refusal> {
        match ids {
            Some(ids) => ids.into_iter().map(|id| self.mirror(id, |_| true)).collect(),
            None => Ok(self.closed().collect()),
        }
    }

    fn resume(&self) -> Vec<Record> {
        let held = self.closed().filter(|(_, it)| match it.phase {
            Phase::Copying => it.fault.is_some(),
            phase => phase == Phase::Draining,
        });
        let copying = |(topic, mirror): (&Topic, &Mirror)| {
            changed(topic.id, Mirror { phase: Phase::Copying, fault: None, ..mirror.clone() })
        };
        held.map(copying).chain([self.in_state(LinkState::Running)]).collect()
    }

    fn promote(&self, ids: Option<Vec<TopicId>>) -> Result<Vec<Record>, Refusal> {
        let state = match (&ids, self.link.state) {
            (Some(_), LinkState::Paused) => {
                return Err(invalid("The link is paused, so its lag cannot end. Resume it first."));
            }
            (Some(_), _) | (_, LinkState::Ended) => None,
            (None, _) => Some(self.in_state(LinkState::Promoting)),
        };
        let copying = self.chosen(ids)?.into_iter().filter(|(_, it)| it.phase == Phase::Copying);
        let drain = |(topic, mirror): (&Topic, &Mirror)| {
            changed(topic.id, Mirror { phase: Phase::Draining, ..mirror.clone() })
        };
        Ok(copying.map(drain).chain(state).collect())
    }

    fn fail_over(&self, ids: Option<Vec<TopicId>>) -> Result<Vec<Record>, Refusal> {
        let (is_whole_link, phase) = (ids.is_none(), Phase::Sealing { is_promotion: false });
        let chosen = self.chosen(ids)?.into_iter();
        let closed = chosen.filter(|(_, it)| it.phase != Phase::Open && it.phase != phase);
        let records = closed.flat_map(|(topic, mirror)| enter(self.image, topic, mirror, phase));
        Ok(records.chain(is_whole_link.then(|| self.in_state(LinkState::Ended))).collect())
    }

    fn delete(&self) -> Result<Vec<Record>, Refusal> {
        let (name, closed) = (self.link.name.clone(), self.closed().count());
        if closed > 0 {
            return Err(Refusal::NotEmpty(format!(
                "Link {name} still has {closed} mirror(s). Promote them, fail them over or delete them."
            )));
        }
        let mirrors = self.image.mirrors(&self.namespace, self.link.id);
        let records = mirrors.map(|(topic, _)| Record::Mirror { topic: topic.id, mirror: None });
        Ok(records
            .chain([Record::LinkRemoved { namespace: self.namespace.clone(), name }])
            .collect())
    }

    fn create(
        &self,
        new: NewTopic,
        (source_name, source_id): (Arc<str>, Option<TopicId>),
        created_ms: i64,
    ) -> Result<Decision, Refusal> {
        let phase = match self.link.state {
            LinkState::Running => Phase::Copying,
            LinkState::Promoting => Phase::Draining,
            LinkState::Paused | LinkState::Ended => return Err(Refusal::Outdated),
        };
        let mut topic = topics::build(self.image, new, topics::PartitionQuotas::Applied)?;
        if self.link.mode == LinkMode::Mirror {
            let (link, settings) = (self.link.id, topic.overrides.clone());
            let mirror =
                Mirror { link, source_name, source_id, created_ms, phase, fault: None, settings };
            topic.mirror = Some(Arc::new(mirror));
        }
        let topic = Arc::new(topic);
        Ok(Decision {
            records: vec![Record::Topic(topic.clone())],
            outcome: Outcome::Created(topic),
        })
    }

    /// Applies what the source has changed, and so leaves other changes made here.
    fn follow(&self, topic: TopicId, settings: Overrides) -> Result<Vec<Record>, Refusal> {
        let (_, mirror) = self.mirror(topic, Mirror::is_copied)?;
        let gone = mirror.settings.keys().filter(|key| !settings.contains_key(*key));
        let new = settings.iter().filter(|(key, value)| mirror.settings.get(*key) != Some(value));
        let changes = (gone.map(|key| (key.clone(), ConfigChange::Delete)))
            .chain(new.map(|(key, value)| (key.clone(), ConfigChange::Set(value.clone()))));
        let resource = ConfigResource::Topic(topic);
        let mut records = configs::alter(self.image, resource, changes.collect(), false)?.records;
        records.push(changed(topic, Mirror { settings, ..mirror.clone() }));
        Ok(records)
    }
}

pub(super) fn enter(image: &Image, topic: &Topic, mirror: &Mirror, phase: Phase) -> Vec<Record> {
    let renew = |(index, before): (i32, &Partition)| {
        let epoch = image.leader_epoch(before) + 1;
        let after = Partition {
            version: before.version + 1,
            elected_epoch: epoch,
            elected_incarnation: image.incarnation(before.leader),
            own_since: if phase == Phase::Open { epoch } else { before.own_since },
            ..before.clone()
        };
        (index, after)
    };
    let partitions = topic.partitions().map(renew).collect();
    vec![
        changed(topic.id, Mirror { phase, fault: None, ..mirror.clone() }),
        Record::PartitionsChanged { topic: topic.id, partitions },
    ]
}

fn changed(topic: TopicId, mirror: Mirror) -> Record {
    Record::Mirror { topic, mirror: Some(Arc::new(mirror)) }
}
