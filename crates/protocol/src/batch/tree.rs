//! The header by which a record says which roots it derives from.

use super::Record;
use crate::Offset;

/// `group:topic:partition:offset:delivery count`. It may be repeated.
pub(super) const ROOT_HEADER: &str = "klamm-tree-root";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RootName<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub partition: i32,
    pub offset: Offset,
    pub attempt: u16,
}

impl<'a> RootName<'a> {
    /// From the right, since a group's name may hold colons.
    fn parse(text: &'a [u8]) -> Option<Self> {
        let mut parts = str::from_utf8(text).ok()?.rsplitn(5, ':');
        let attempt = parts.next()?.trim_end().parse().ok().filter(|&count| count > 0)?;
        let offset = Offset::new(parts.next()?.parse().ok()?)?;
        let partition = parts.next()?.parse().ok().filter(|&index| index >= 0)?;
        Some(Self { attempt, offset, partition, topic: parts.next()?, group: parts.next()? })
    }
}

impl std::fmt::Display for RootName<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { group, topic, partition, offset, attempt } = self;
        write!(f, "{group}:{topic}:{partition}:{offset}:{attempt}")
    }
}

impl<'a> Record<'a> {
    /// `None` for a header that is malformed.
    pub fn roots(&self) -> impl Iterator<Item = Option<RootName<'a>>> + use<'a> {
        let headers = self.headers().filter(|(name, _)| *name == ROOT_HEADER.as_bytes());
        headers.map(|(_, value)| RootName::parse(value?))
    }
}
