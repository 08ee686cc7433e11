//! Compares a source's topics with those here.

use std::collections::{BTreeMap, HashSet};

use klamm_client::{Metadata, Topic as SourceTopic};
use klamm_metadata::{Image, Link, LinkMode, Mirror, Namespace, Topic, TopicName};
use klamm_protocol::TopicId;

use crate::Selection;

/// What is to be done about one topic.
#[derive(Debug)]
pub enum Step<'a> {
    Create(TopicName, &'a SourceTopic),
    /// It is being copied, and may lack partitions.
    Keep(&'a Topic, &'a SourceTopic),
    /// For good, and why.
    Stop(TopicId, String),
    /// Why nothing can be done now.
    Wait(String),
}

pub struct Plan<'a> {
    /// By the name here.
    pub steps: BTreeMap<&'a str, Step<'a>>,
    /// The source's topics whose names the map gives to others.
    pub displaced: Vec<&'a str>,
}

impl<'a> Plan<'a> {
    pub fn new(
        image: &'a Image,
        namespace: &Namespace,
        link: &'a Link,
        selection: &Selection,
        source: &'a Metadata,
    ) -> Self {
        let (mut steps, mut mirrored) = (BTreeMap::new(), HashSet::new());
        for (topic, mirror) in image.mirrors(namespace, link.id) {
            mirrored.insert(&*mirror.source_name);
            if mirror.is_copied() {
                steps.insert(topic.name.as_str(), review(topic, mirror, source));
            }
        }
        let is_new = |it: &&SourceTopic| !mirrored.contains(&*it.name) && selection.takes(it);
        let (renamed, taken): (HashSet<_>, HashSet<_>) = link.renames.iter().unzip();
        let is_displaced =
            |it: &&SourceTopic| taken.contains(&*it.name) && !renamed.contains(&*it.name);
        let (displaced, new): (Vec<_>, Vec<_>) =
            source.topics.iter().filter(is_new).partition(is_displaced);
        for theirs in new {
            let name = link.renames.local_name(&theirs.name);
            let checked = TopicName::new(namespace, name).expect("both kinds of name were checked");
            let step = match image.topic(namespace, name) {
                None => Step::Create(checked, theirs),
                Some(ours) if Some(ours.id) == theirs.id => {
                    Step::Wait(format!("topic {name} is its own source"))
                }
                Some(ours) if link.mode == LinkMode::Merge && ours.read_only().is_none() => {
                    Step::Keep(ours, theirs)
                }
                Some(_) if link.mode == LinkMode::Merge => Step::Wait(format!(
                    "topic {name} is a mirror here, so nothing can be merged into it"
                )),
                Some(_) => Step::Wait(format!(
                    "a topic {name} is here already, and is not this link's mirror; delete it, or \
                     exclude it from the link"
                )),
            };
            steps.insert(name, step);
        }
        Self { steps, displaced: displaced.into_iter().map(|topic| &*topic.name).collect() }
    }

    /// Refuses a map that could not be carried out.
    pub fn check_renames(
        image: &Image,
        namespace: &Namespace,
        link: &Link,
        selection: &Selection,
        source: &Metadata,
    ) -> Result<(), String> {
        let key = |name| TopicName::new(namespace, name).map(|name| name.collision_key()).ok();
        let renamed: HashSet<_> = link.renames.iter().map(|(from, _)| from).collect();
        let kept =
            source.topics.iter().filter(|it| selection.takes(it) && !renamed.contains(&*it.name));
        let kept: BTreeMap<_, _> = kept.map(|topic| (key(&topic.name), &topic.name)).collect();
        for (from, to) in link.renames.iter() {
            let name = TopicName::new(namespace, to).expect("the map was checked");
            if link.mode == LinkMode::Merge {
                return Err("A merge link cannot rename: every cluster has the same topics.".into());
            } else if !selection.takes_name(from) {
                return Err(format!("{from} is renamed, but is not among the link's topics."));
            } else if let Some(other) = kept.get(&key(to)) {
                return Err(format!("{from} would collide, as {to}, with the source's {other}."));
            } else if image.topic(namespace, to).is_some() || image.colliding_topic(&name).is_some()
            {
                return Err(format!("{from} would collide, as {to}, with a topic that is here."));
            }
        }
        Ok(())
    }
}

fn review<'a>(ours: &'a Topic, mirror: &Mirror, source: &'a Metadata) -> Step<'a> {
    let name = &mirror.source_name;
    let Some(theirs) = source.topic(name).filter(|it| !it.partitions.is_empty()) else {
        return Step::Wait(format!("the source has no topic {name}, or its user may not see it"));
    };
    if is_source_of(mirror, theirs) {
        Step::Keep(ours, theirs)
    } else {
        Step::Stop(ours.id, format!("the source's topic {name} was deleted and created again"))
    }
}

/// Whether the topic that has a mirror's source name is still the one that it began to copy. A source
/// without topic ids cannot tell, and is believed.
pub fn is_source_of(mirror: &Mirror, theirs: &SourceTopic) -> bool {
    mirror.source_id.zip(theirs.id).is_none_or(|(known, found)| known == found)
}
