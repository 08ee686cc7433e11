//! Which topics a group's members want, and whether those have changed.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use klamm_metadata::{Image, Operation, Topic};
use klamm_security::{Resource, Rights, Session};

use super::Subscription;
use crate::{Pattern, Surroundings, Text};

#[derive(Debug, Default)]
pub(super) struct Interest {
    /// Each with the number of members that have it.
    names: HashMap<Text, usize>,
    patterns: HashMap<Text, Wanted>,
    /// A pattern matches only what a member may describe. As in Kafka, the rights of one decide for all
    /// that have it. They are not logged.
    sights: HashMap<Text, (Text, Arc<Session>)>,
    /// Stands for the topics' ids and sizes in the group's epoch.
    pub(super) hash: i64,
    /// The image that `hash` is true for.
    seen: Option<Arc<Image>>,
}

#[derive(Debug)]
struct Wanted {
    members: usize,
    pattern: Option<Pattern>,
    topics: Vec<Arc<Topic>>,
    /// The image that `topics` was last true for.
    seen: Option<Arc<Image>>,
}

impl Interest {
    pub(super) fn size_bytes(&self) -> usize {
        let size = |wanted: &Wanted| {
            wanted.pattern.as_ref().map_or(0, Pattern::size_bytes) + size_of_val(&wanted.topics[..])
        };
        self.patterns.values().map(size).sum()
    }

    pub(super) fn add(&mut self, subscription: &Subscription) {
        for name in &subscription.topics {
            let members = self.names.entry(name.clone()).or_default();
            *members += 1;
            self.seen.take_if(|_| *members == 1);
        }
        if let Some(source) = &subscription.pattern {
            let new = || Wanted {
                members: 0,
                pattern: Pattern::new(source).ok(),
                topics: Vec::new(),
                seen: None,
            };
            let wanted = self.patterns.entry(source.clone()).or_insert_with(new);
            wanted.members += 1;
            self.seen.take_if(|_| wanted.members == 1);
        }
    }

    pub(super) fn remove(&mut self, subscription: &Subscription) {
        for name in &subscription.topics {
            match self.names.get_mut(name) {
                Some(members) if *members > 1 => *members -= 1,
                _ => _ = (self.names.remove(name), self.seen.take()),
            }
        }
        if let Some(source) = &subscription.pattern {
            match self.patterns.get_mut(source) {
                Some(wanted) if wanted.members > 1 => wanted.members -= 1,
                _ => _ = (self.patterns.remove(source), self.seen.take()),
            }
        }
    }

    /// Lets this member's rights decide what its pattern matches, unless another member's already do
    /// and that one `is_present` with the same pattern.
    pub(super) fn offer_sight(
        &mut self,
        (source, member): (&Text, &Text),
        sight: &Arc<Session>,
        is_present: impl Fn(&Text) -> bool,
    ) {
        let stands = self.sights.get(source).is_some_and(|(holder, held)| {
            if holder == member { Arc::ptr_eq(held, sight) } else { is_present(holder) }
        });
        if !stands {
            self.sights.insert(source.clone(), (member.clone(), Arc::clone(sight)));
            self.patterns.get_mut(source).map(|wanted| wanted.seen.take());
            self.seen = None;
        }
    }

    /// Whether a pattern waits for a heartbeat to tell what it may match, as after a failover.
    pub(super) fn is_blind(&self, around: &Surroundings) -> bool {
        around.node.access.has_authorizer
            && self.patterns.keys().any(|source| !self.sights.contains_key(source))
    }

    pub(super) fn includes(&self, topic: &str) -> bool {
        self.names.contains_key(topic) || self.patterns.values().any(|wanted| wanted.matches(topic))
    }

    /// Whether the topics have changed. Unless they may have, this costs only what is new in the image.
    pub(super) fn refresh(&mut self, around: &Surroundings) -> bool {
        let Surroundings { image, namespace, .. } = around;
        if self.seen.as_ref().is_some_and(|seen| Arc::ptr_eq(seen, image)) || self.is_blind(around)
        {
            return false;
        }
        self.sights.retain(|source, _| self.patterns.contains_key(source));
        let before = self.seen.replace(Arc::clone(image));
        let mut has_news = have_changed(before, around, |name| self.names.contains_key(name));
        for (source, wanted) in &mut self.patterns {
            let sight = self.sights.get(source).map(|(_, sight)| sight);
            let has_same_rights = |before: &Arc<Image>| {
                sight.is_none() || Arc::ptr_eq(before.tenancy(), image.tenancy())
            };
            let before = wanted.seen.replace(Arc::clone(image)).filter(has_same_rights);
            if have_changed(before, around, |name| wanted.matches(name)) {
                let rights =
                    sight.map(|it| Rights::new(&around.node.access, image.tenancy().clone(), it));
                let is_seen = |name| {
                    rights
                        .as_ref()
                        .is_none_or(|it| it.allows(Operation::Describe, Resource::Topic(name)))
                };
                let is_wanted = |name| wanted.matches(name) && is_seen(name);
                let matching = image.topics_in(namespace).filter(|it| is_wanted(it.name.as_str()));
                (wanted.topics, has_news) = (matching.cloned().collect(), true);
            }
        }
        if !has_news {
            return false;
        }
        let named = self.names.keys().filter_map(|name| image.topic(namespace, name));
        let all = named.chain(self.patterns.values().flat_map(|wanted| &wanted.topics));
        let sizes: BTreeMap<_, _> = all.map(|topic| (topic.id, topic.partition_count())).collect();
        // Ids are random, so this needs no more mixing.
        let hash = sizes.into_iter().fold(0i64, |hash, (id, size)| {
            hash.wrapping_add(
                (id.uuid().as_u128() as i64 | 1).wrapping_mul(2 * i64::from(size) + 1),
            )
        });
        std::mem::replace(&mut self.hash, hash) != hash
    }

    /// The existing topics of one subscription, as of the last refresh. Some may come twice.
    pub(super) fn topics_of<'a>(
        &'a self,
        around: &'a Surroundings,
        subscription: &'a Subscription,
    ) -> impl Iterator<Item = &'a Arc<Topic>> {
        let named =
            subscription.topics.iter().filter_map(|n| around.image.topic(&around.namespace, n));
        let pattern = subscription.pattern.as_ref().and_then(|source| self.patterns.get(source));
        named.chain(pattern.into_iter().flat_map(|wanted| &wanted.topics))
    }
}

impl Wanted {
    fn matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.matches(topic))
    }
}

/// Whether any of the topics that are `wanted` may differ from what they were in an earlier image.
fn have_changed(
    since: Option<Arc<Image>>,
    around: &Surroundings,
    wanted: impl Fn(&str) -> bool,
) -> bool {
    let is_ours = |topic: &Arc<Topic>| {
        *topic.name.namespace() == around.namespace && wanted(topic.name.as_str())
    };
    since.is_none_or(|since| {
        around.image.topics_changed_since(&since).any(|(was, is)| was.or(is).is_some_and(is_ours))
    })
}
