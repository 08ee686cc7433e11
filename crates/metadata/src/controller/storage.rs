//! `klamm.storage` is settled when a topic is created: its logs cannot move between disk and memory.

use super::{ConfigChange, Refusal};
use crate::topic::STORAGE;
use crate::{Image, Overrides, Topic, TopicName};

const MEMORY: &str = "memory";

/// Makes a new topic's choice, or else its namespace's, a setting of its own.
pub(super) fn settle(image: &Image, name: &TopicName, overrides: &mut Overrides) {
    let is_in_memory = would_be_in_memory(image, name, overrides);
    record(overrides, is_in_memory);
}

/// Refuses `changes` if they ask for the other kind. `after` is what they have made of the topic's
/// settings, and gets its kind back.
pub(super) fn keep(
    image: &Image,
    topic: &Topic,
    changes: &[(String, ConfigChange)],
    after: &mut Overrides,
) -> Result<(), Refusal> {
    let is_in_memory = topic.is_in_memory();
    // MirrorMaker 2 deletes every key that its source topic does not set.
    let is_asked = |(key, change): &(String, _)| {
        key == STORAGE && (is_in_memory || *change != ConfigChange::Delete)
    };
    if changes.iter().any(is_asked) && would_be_in_memory(image, &topic.name, after) != is_in_memory
    {
        let kind = if is_in_memory { MEMORY } else { "disk" };
        return Err(Refusal::InvalidConfig(format!(
            "The topic was created with {STORAGE}={kind}, which cannot change. Create another topic."
        )));
    }
    record(after, is_in_memory);
    Ok(())
}

fn would_be_in_memory(image: &Image, name: &TopicName, overrides: &Overrides) -> bool {
    let chosen = overrides.get(STORAGE).or_else(|| image.inherited(name)?.get(STORAGE));
    chosen.is_some_and(|kind| kind == MEMORY) && !name.is_internal()
}

fn record(overrides: &mut Overrides, is_in_memory: bool) {
    overrides.remove(STORAGE);
    overrides.extend(is_in_memory.then(|| (STORAGE.to_owned(), MEMORY.to_owned())));
}
