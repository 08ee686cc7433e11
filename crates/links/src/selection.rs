//! Which of a source's topics and groups a link takes.

use klamm_client::{ListedGroup, Topic};
use klamm_coordinator::Pattern;
use klamm_metadata::{Link, LinkMode, Namespace, TopicName};

const MAX_PATTERN_BYTES: usize = 4_000;
const GROUP_PREFIX: &str = "klamm-link.";

/// The group in which a link commits its position on the source.
pub fn own_group(link: &Link) -> String {
    format!("{GROUP_PREFIX}{}.{:016x}", link.name, link.id)
}

pub struct Selection {
    mode: LinkMode,
    topics: Pattern,
    exclude: Pattern,
    groups: Pattern,
}

impl Selection {
    pub fn new(link: &Link) -> Result<Self, String> {
        let options = &link.options;
        if options.topics.trim().is_empty() {
            return Err("A link needs a pattern of topics, such as .* for all.".into());
        }
        Ok(Self {
            mode: link.mode,
            topics: Self::pattern("topics", &options.topics)?,
            exclude: Self::pattern("topics to exclude", &options.exclude)?,
            groups: Self::pattern("groups", &options.groups)?,
        })
    }

    /// Reads expressions that are separated by commas, as MirrorMaker's are. `what` names it in errors.
    pub fn pattern(what: &str, list: &str) -> Result<Pattern, String> {
        if list.len() > MAX_PATTERN_BYTES {
            return Err(format!("The pattern of {what} has more than {MAX_PATTERN_BYTES} bytes."));
        }
        let parts: Vec<_> = parts(list).collect();
        Pattern::new(&parts.join("|")).map_err(|error| {
            let is_glob = parts.iter().any(|part| part.starts_with('*'));
            format!(
                "The pattern of {what}: {error}{}",
                if is_glob { " For any text, write .*" } else { "" }
            )
        })
    }

    pub fn takes(&self, topic: &Topic) -> bool {
        !topic.is_internal && !topic.partitions.is_empty() && self.takes_name(&topic.name)
    }

    pub fn takes_name(&self, name: &str) -> bool {
        let checked = TopicName::new(&Namespace::public_default(), name);
        checked.is_ok_and(|name| !name.is_internal())
            && !(self.mode == LinkMode::Merge && is_local_state(name))
            && self.topics.matches(name)
            && !self.exclude.matches(name)
    }

    /// Others than consumers, such as Connect's workers, have no offsets.
    pub fn takes_group(&self, group: &ListedGroup) -> bool {
        matches!(&*group.protocol_type, "" | "consumer" | "share" | "streams")
            && !group.name.is_empty()
            && !group.name.starts_with(GROUP_PREFIX)
            && self.groups.matches(&group.name)
    }
}

/// The groups that a link's pattern spells out.
pub fn named_groups(link: &Link) -> impl Iterator<Item = &str> {
    parts(&link.options.groups).filter(|part| TopicName::check(part).is_ok())
}

/// A comma in {2,3} or [a,b] is part of an expression.
fn parts(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let separates = move |letter| {
        is_inside = matches!(letter, '{' | '[') || is_inside && !matches!(letter, '}' | ']');
        letter == ',' && !is_inside
    };
    list.split(separates).map(str::trim)
}

/// An application that runs at each cluster would take the others' copies for its own state.
fn is_local_state(name: &str) -> bool {
    let is_of_join = |part| name.ends_with("-topic") && name.to_ascii_lowercase().contains(part);
    name.starts_with("__")
        || name.ends_with("-changelog")
        || name.ends_with("-repartition")
        || is_of_join("-subscription-registration-")
        || is_of_join("-subscription-response-")
}
